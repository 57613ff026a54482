package proxy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/proxy"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

const metrics = "[metrics]\nlisten = '127.0.0.1:0'\n"

func TestItServesWithNoServerUp(t *testing.T) {
	p := start(t, anyListener+metrics+fence, describe)
	c := dial(t, "tcp", p.Addr)
	c.expect("address=" + c.LocalAddr().String() + " local=true surplus=false")
	for path, want := range map[string]string{
		"/healthz": "ok", "/readyz": "ok", "/metrics": `fenceproxy_connections{protocol="postgres"} 1`,
	} {
		if status, body := get(t, p, path); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
	c.Close()
	awaitMetric(t, p, 0, "fenceproxy_connections")
	if strings.Contains(p.Log(), "connection ended") {
		t.Error("a client's hanging up was logged")
	}
}

func startError(text string) error {
	p, err := proxy.Start(proxy.Options{
		Load:     func() (*policy.Policy, error) { return policy.Parse("p.toml", []byte(text), nil) },
		Handlers: testbed.Handlers{policy.Postgres: handlerFunc(describe)}, Log: io.Discard,
	})
	if err == nil {
		p.Drain(context.Background())
	}
	return err
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "s"), filepath.Join(dir, "f")
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	must(t, err)
	stale.SetUnlinkOnClose(false)
	must(t, stale.Close())
	must(t, os.WriteFile(file, nil, 0o600))

	p := start(t, listener(socket, "/nowhere")+fence, describe)
	for _, taken := range []string{socket, file} {
		if startError(listener(taken, "/nowhere")+fence) == nil {
			t.Errorf("a second proxy took %s", taken)
		}
	}
	dial(t, "unix", socket).expect("address=local local=true").Close()
	p.Drain()
	if _, err := os.Stat(socket); !os.IsNotExist(err) {
		t.Errorf("the socket is left: %v", err)
	}
}

func TestAFailedStartLeavesNothingOpen(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	err := startError(listener(socket, "/nowhere") + strings.Replace(anyListener, "postgres", "mysql", 1) + fence)
	if err == nil || !strings.Contains(err.Error(), "mysql") {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(socket); !os.IsNotExist(err) {
		t.Errorf("the first listener is left: %v", err)
	}
}

func TestTheConnectionLimit(t *testing.T) {
	p := start(t, anyListener+fence+"[limits]\nconnections = 1", describe)
	first := dial(t, "tcp", p.Addr).expect("surplus=false")
	for range 128 {
		dial(t, "tcp", p.Addr).expect("surplus=true")
	}
	dial(t, "tcp", p.Addr).expectEnd()
	awaitMetric(t, p, 129, "fenceproxy_connections_over_limit_total")
	first.Close()
	awaitMetric(t, p, 128, "fenceproxy_connections")
	dial(t, "tcp", p.Addr).expect("surplus=false")
}

func TestASilentClientTimesOut(t *testing.T) {
	p := start(t, anyListener+"proxy_protocol = '127.0.0.1'"+fence+"[limits]\nlogin_timeout = '20ms'", describe)
	dial(t, "tcp", p.Addr).expectEnd()
	awaitLog(t, p, "i/o timeout")
}

func TestAPanicEndsOneConnection(t *testing.T) {
	p := start(t, anyListener+fence, describe)
	bystander := dial(t, "tcp", p.Addr).expect("local")
	dial(t, "tcp", p.Addr).expect("local").send("!").expectEnd()
	awaitMetric(t, p, 1, "fenceproxy_panics_total")
	awaitLog(t, p, "panic=boom")
	bystander.send(".").expect("local")
}

func TestTheLogSaysWhoseConnectionHasEnded(t *testing.T) {
	p := start(t, anyListener+fence, func(_ context.Context, c *session.Client) error {
		c.Identify("ann", "shop")
		return errors.New("out of order")
	})
	c := dial(t, "tcp", p.Addr)
	awaitLog(t, p, "login=ann client="+c.LocalAddr().String()+` application="" database=shop error="out of order"`)
}

func TestAPROXYHeaderCountsOnlyFromAListedNetwork(t *testing.T) {
	const remote = "PROXY TCP4 192.0.2.7 127.0.0.1 4000 5432\r\n"
	p := start(t, anyListener+"proxy_protocol = '127.0.0.0/8'\n"+anyListener+"proxy_protocol = '192.0.2.0/24'"+fence, describe)
	listed, unlisted := p.Addrs[0], p.Addrs[1]
	dial(t, "tcp", listed).send(remote).expect("address=192.0.2.7:4000 local=false")
	dial(t, "tcp", listed).send("PROXY TCP4 127.0.0.9 127.0.0.1 4000 5432\r\n").expect("address=127.0.0.9:4000 local=true")
	dial(t, "tcp", listed).send("PROXY UNKNOWN\r\n").expect("local=false")
	dial(t, "tcp", listed).send("hello").expectEnd()
	awaitLog(t, p, "no PROXY header")
	dial(t, "tcp", unlisted).send(remote).expect("address=127.0.0.1:")
}

func TestReload(t *testing.T) {
	p := start(t, anyListener+fence, describe)
	old := dial(t, "tcp", p.Addr).expect("upstream=/nowhere mode=enforce")
	must(t, p.Reload(listener("127.0.0.1:0", "/elsewhere")+fence+"mode = 'observe'\n[log]\nformat = 'json'"))
	old.send(".").expect("upstream=/nowhere mode=observe")
	dial(t, "tcp", p.Addr).expect("upstream=/elsewhere mode=observe")
	awaitLog(t, p, `"msg":"policy reloaded"`)

	bad := map[string]string{
		anyListener + fence + "mode = 'of'":                       "policy.toml:8: mode",
		anyListener + "tls_cert = '/no'\ntls_key = '/no'" + fence: "tls_cert and tls_key",
		listener("localhost:0", "/nowhere") + fence:               "moving or removing",
		anyListener + anyListener + fence:                         "adding a listener",
		anyListener + metrics + fence:                             "[metrics] takes a restart",
	}
	for text, want := range bad {
		if err := p.Reload(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		awaitLog(t, p, want)
		dial(t, "tcp", p.Addr).expect("upstream=/elsewhere mode=observe")
	}
	awaitMetric(t, p, float64(len(bad)), "fenceproxy_reloads_total", "result=failure")
	awaitMetric(t, p, 0, "fenceproxy_last_reload_successful")
	must(t, p.Reload(anyListener+fence))
	awaitMetric(t, p, 1, "fenceproxy_last_reload_successful")
}

// inTransaction says when the drain begins, and ends once its client sends a byte.
func inTransaction(ctx context.Context, c *session.Client) error {
	link := c.Link
	if err := link.Dial(ctx, c.Endpoint.Upstream); err != nil {
		return err
	}
	link.SetDeadline(time.Time{})
	link.Client.WriteString("open\n")
	return link.Run(func() error {
		for !link.Draining() {
			if err := link.Park(); err != nil {
				return err
			}
		}
		link.Client.WriteString("draining\n")
		_, err := link.Client.Peek(1)
		if err == nil {
			link.Client.WriteString("committed\n")
		}
		return err
	})
}

// muteServer completes connections, and never reads from them.
func muteServer(t *testing.T) string {
	t.Helper()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { server.Close() })
	return server.Addr().String()
}

func TestDrainWaitsForSessions(t *testing.T) {
	p := start(t, listener("127.0.0.1:0", muteServer(t))+metrics+fence, inTransaction)
	c := dial(t, "tcp", p.Addr).expect("open")
	go p.Drain()
	c.expect("draining")
	if status, _ := get(t, p, "/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz: %d", status)
	}
	if status, _ := get(t, p, "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz: %d", status)
	}
	if conn, err := net.Dial("tcp", p.Addr); err == nil {
		conn.Close()
		t.Error("it still accepts clients")
	}
	c.send(".").expect("committed").expectEnd()
	awaitLog(t, p, "stopped")
	if strings.Contains(p.Log(), "cut off") {
		t.Error("a session that ended in time was cut off")
	}
}

func TestDrainCutsOffTheRest(t *testing.T) {
	p := start(t, listener("127.0.0.1:0", muteServer(t))+fence+"[limits]\ndrain_timeout = '20ms'", inTransaction)
	c := dial(t, "tcp", p.Addr).expect("open")
	p.Drain()
	if rest, err := io.ReadAll(c.lines); err != nil || strings.Contains(string(rest), "committed") {
		t.Errorf("read %q, %v", rest, err)
	}
	awaitLog(t, p, `msg="connections cut off" count=1`)
}
