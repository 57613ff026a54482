package postgres_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/goleak"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A load is clients that write fresh rows and try to steal one, and reconnect when they must.
type load struct {
	acknowledged sync.Map
	writes       atomic.Int64
	failures     sync.Map // error codes other than the expected ones
	stop         func()
}

func startLoad(t *testing.T, dsn string, prepare bool) *load {
	l := new(load)
	ctx := patience(t)
	var stopped atomic.Bool
	var clients sync.WaitGroup
	for n := range 4 {
		clients.Go(func() {
			for round := 0; !stopped.Load() && ctx.Err() == nil; round++ {
				if err := l.session(ctx, dsn, fmt.Sprint(n, "-", round, "-"), prepare, &stopped); err != nil {
					l.failures.Store(code(err), err)
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	l.stop = sync.OnceFunc(func() { stopped.Store(true); clients.Wait() })
	t.Cleanup(l.stop)
	return l
}

func (l *load) session(ctx context.Context, dsn, prefix string, prepare bool, stopped *atomic.Bool) error {
	conn, err := pgconn.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	write := func(slug string) error {
		return conn.ExecParams(ctx, upsert, params("us", slug, "new"), nil, nil, nil).Read().Err
	}
	if prepare {
		if _, err := conn.Prepare(ctx, "up", upsert, nil); err != nil {
			return err
		}
		write = func(slug string) error {
			return conn.ExecPrepared(ctx, "up", params("us", slug, "new"), nil, nil).Read().Err
		}
	}
	for i := 0; !stopped.Load(); i++ {
		if err := write(fmt.Sprint(prefix, i)); err != nil {
			return err
		}
		l.acknowledged.Store(fmt.Sprint(prefix, i), true)
		l.writes.Add(1)
		for _, err := range []error{write("theirs"), conn.Exec(ctx, "INSERT INTO docs (org_id, slug) VALUES ('us', 'theirs') ON CONFLICT DO NOTHING").Close()} {
			if code(err) != "23505" {
				return fmt.Errorf("a theft was not refused: %w", err)
			}
		}
	}
	return nil
}

// goOn waits for some more writes.
func (l *load) goOn(t *testing.T, n int64) {
	t.Helper()
	target := l.writes.Load() + n
	eventually(t, "more writes", func() bool { return l.writes.Load() >= target })
}

// verify stops the load, and checks that it broke no promise. tolerated says which errors the faults explain.
func (l *load) verify(t *testing.T, b *bed, tolerated func(code string) bool) {
	l.stop()
	b.admin = b.connect(b.server.Addr)
	b.theirsIsIntact()
	stored := b.value("SELECT ' ' || string_agg(slug, ' ') || ' ' FROM docs WHERE org_id = 'us'")
	for slug := range l.acknowledged.Range {
		if !strings.Contains(stored, fmt.Sprintf(" %s ", slug)) {
			t.Errorf("the acknowledged row %s is lost", slug)
		}
	}
	for failure, err := range l.failures.Range {
		if text := fmt.Sprint(failure); strings.Contains(text, "%!w(<nil>)") || !tolerated(text) {
			t.Errorf("a client got %v", err)
		}
	}
}

// noLeaks checks, once the test's own clean-ups have run, that no goroutine or socket is left.
// Such a test must not be parallel.
func noLeaks(t *testing.T) {
	sockets := func() (n int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); strings.HasPrefix(target, "socket:") {
				n++
			}
		}
		return n
	}
	goroutines, before := goleak.IgnoreCurrent(), sockets()
	t.Cleanup(func() {
		eventually(t, "every socket closed", func() bool { return sockets() <= before })
		check(t, testbed.Poll(testbed.Patience, func() error { return goleak.Find(goroutines) }))
	})
}

func TestReloadsUnderLoad(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.Postgres15))
	noLeaks(t)
	proxy := b.proxy("")
	l := startLoad(t, b.dsn(proxy.Addr), true)
	for i := range 100 {
		check(t, proxy.Reload(policyText(b.server.Listener(), fmt.Sprintf("strategy = %q", strategies[i%2]))))
		l.goOn(t, 2)
	}
	l.verify(t, b, func(string) bool { return false })
}

func TestServerRestartsUnderLoad(t *testing.T) {
	noLeaks(t)
	b := newBed(t, testbed.New(t, testbed.Postgres15, testbed.Options{}))
	l := startLoad(t, b.dsn(b.proxy("").Addr), true)
	for range 2 {
		l.goOn(t, 30)
		check(t, b.server.Restart())
	}
	l.goOn(t, 30)
	l.verify(t, b, func(string) bool { return true })
}

func TestLegsCutMidMessage(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.Postgres15))
	noLeaks(t)
	// Each connection is cut a little later than the one before, in each of the four directions in turn.
	var cuts atomic.Int64
	cut := func(turn int64) func(io.Writer, io.Reader) {
		var connections atomic.Int64
		return func(dst io.Writer, src io.Reader) {
			n := connections.Add(1)
			if n%4 != turn {
				// The directions count in a race, so a connection may have the turn of none. It must still end.
				_, _ = io.CopyN(dst, src, 32<<10)
			} else if _, err := io.CopyN(dst, src, 50+n*131%9000); err == nil {
				cuts.Add(1)
			}
		}
	}
	proxy := startProxy(t, listenerFor(tap(t, b.server.Addr, cut(0), cut(1))), `strategy = "verify"`)
	l := startLoad(t, b.dsn(tap(t, proxy.Addr, cut(2), cut(3))), false)
	eventually(t, "enough cuts", func() bool { return cuts.Load() >= 80 && l.writes.Load() > 0 })
	l.verify(t, b, func(string) bool { return true })
}

func TestSlowReaderSlowsOnlyItself(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("")
	slow := hijack(t, b.connect(proxy.Addr))
	slow.Send(query("SELECT repeat('x', 100000), generate_series(1, 5000)"))
	check(t, slow.Flush())
	eventually(t, "the server held back", func() bool {
		return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'") == "1"
	})
	wantCode(t, run(t, b.connect(proxy.Addr), steal), "23505")
}

// daemon runs a program with that configuration file, until it listens on addr.
func daemon(t *testing.T, program, addr, config string, flags ...string) {
	path, err := testbed.Program(program, program)
	testbed.Need(t, err)
	sandbox, err := testbed.NewSandbox()
	check(t, err)
	t.Cleanup(sandbox.Close)
	file := filepath.Join(sandbox.Dir, "config")
	check(t, os.WriteFile(filepath.Join(sandbox.Dir, "users"), []byte(`"app" "app"`), 0o644))
	check(t, os.WriteFile(file, []byte(strings.ReplaceAll(config, "$DIR", sandbox.Dir)), 0o644))
	process, err := sandbox.Start(testbed.Unprivileged(exec.Command(path, append(flags, file)...)), syscall.SIGKILL)
	check(t, err)
	check(t, process.Await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			err = conn.Close()
		}
		return err
	}))
}

func TestTwoCopiesBetweenHAProxyAndPgBouncer(t *testing.T) {
	b := onOne(t)
	var addrs [2]string
	for i := range addrs {
		var err error
		addrs[i], err = testbed.FreeAddr()
		check(t, err)
	}
	pooler, balancer := addrs[0], addrs[1]
	_, poolerPort, _ := net.SplitHostPort(pooler)
	_, serverPort, _ := net.SplitHostPort(b.server.Addr)
	daemon(t, "pgbouncer", pooler, "[databases]\n* = host=127.0.0.1 port="+serverPort+"\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = "+poolerPort+
		"\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = $DIR/users\npool_mode = transaction\ndefault_pool_size = 2\n")
	config := "defaults\n mode tcp\n timeout connect 1m\n timeout check 1m\n timeout client 1m\n timeout server 1m\n retries 3\n option redispatch 1\nlisten db\n bind " + balancer + "\n"
	var copies []*testbed.Proxy
	for _, strategy := range strategies {
		proxy := startProxy(t, listenerFor(pooler)+`proxy_protocol = ["127.0.0.1/32"]`,
			fmt.Sprintf("strategy = %q\n[limits]\ncatalog_ttl = \"50ms\"\n[metrics]\nlisten = \"127.0.0.1:0\"", strategy))
		_, port, _ := net.SplitHostPort(proxy.MetricsAddr)
		copies, config = append(copies, proxy), config+fmt.Sprintf(" server %s %s send-proxy-v2 check port %s inter 100ms\n", strategy, proxy.Addr, port)
	}
	daemon(t, "haproxy", balancer, config+" option httpchk GET /readyz\n", "-db", "-f")

	l := startLoad(t, b.dsn(balancer), false)
	eventually(t, "refusals by both copies", func() bool {
		return copies[0].Metric("fenceproxy_refusals_total") > 50 && copies[1].Metric("fenceproxy_refusals_total") > 50
	})
	for _, proxy := range copies {
		if prepared := proxy.Metric(hotUpserts, "event=prepared"); prepared != 0 {
			t.Errorf("%v upserts were prepared behind a pooler", prepared)
		}
	}
	copies[0].Drain()
	l.goOn(t, 100)
	l.verify(t, b, func(failure string) bool { return failure == "57P01" || len(failure) != 5 })
}
