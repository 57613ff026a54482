package postgres_test

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/jackc/pgx/v5/pgproto3"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func (b *bed) tool(name string, args ...string) (string, error) {
	out, err := exec.CommandContext(patience(b.t), b.server.Tool(name), args...).CombinedOutput()
	return string(out), err
}

func (b *bed) url(addr, user, password, options string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?%s", user, password, addr, b.database, options)
}

func clientTLS(certs testbed.Certs) string {
	return fmt.Sprintf("tls_cert = %q\ntls_key = %q\n", certs.Cert, certs.Key)
}

func upstreamTLS(server *testbed.Server) string {
	return fmt.Sprintf("upstream_ca = %q\n", server.Certs.CA)
}

func ownCerts(t *testing.T) testbed.Certs {
	certs, err := testbed.NewCerts(t.TempDir())
	check(t, err)
	return certs
}

func TestDefaultClientsLogInUnderEveryTLSCombination(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		own := ownCerts(t)
		for name, keys := range map[string]string{
			"neither leg":                    "",
			"the client's leg":               clientTLS(own),
			"the server's leg":               upstreamTLS(b.server),
			"both":                           clientTLS(own) + upstreamTLS(b.server),
			"both, with the server's secret": clientTLS(b.server.Certs) + upstreamTLS(b.server),
		} {
			proxy := startProxy(t, b.server.Listener()+keys, "")
			out, err := b.tool("psql", "-XAt", b.url(proxy.Addr, "app", "app", ""), "-c", `\conninfo`,
				"-c", "SELECT 'upstream ' || ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "-c", steal)
			if !strings.Contains(out, "duplicate key") || strings.Contains(out, "TLSv1") != strings.Contains(keys, "tls_cert") ||
				strings.Contains(out, "upstream true") != strings.Contains(keys, "upstream_ca") {
				t.Errorf("%s: psql said %s (%v)", name, out, err)
			}
			if out, _ := b.tool("psql", "-X", b.url(proxy.Addr, "app", "wrong", ""), "-c", "SELECT 1"); !strings.Contains(out, "password authentication failed") {
				t.Errorf("%s: with a wrong password psql said %s", name, out)
			}
			wantCode(t, run(t, connect(t, b.url(proxy.Addr, "app", "app", ""), nil), steal), "23505")

			if b.server.Release.Is("postgres<13") {
				continue // Its psql has no channel_binding.
			}
			out, err = b.tool("psql", "-X", b.url(proxy.Addr, "app", "app", "channel_binding=require"), "-c", "SELECT 1")
			if (err == nil) != strings.Contains(name, "secret") {
				t.Errorf("%s: with channel binding psql said %s (%v)", name, out, err)
			}
			if name == "both" {
				eventually(t, "the way out in the log", func() bool { return strings.Contains(proxy.Log(), "tls_cert") })
			}
		}
	})
}

func TestTLSPolicy(t *testing.T) {
	b := onOne(t)
	own := ownCerts(t)
	login := func(keys, options string) error {
		conn, err := pgconn.Connect(patience(t), b.url(startProxy(t, b.server.Listener()+keys, "").Addr, "app", "app", options))
		if err == nil {
			defer conn.Close(patience(t))
			wantCode(t, run(t, conn, steal), "23505")
		}
		return err
	}
	verified := "sslmode=verify-full&sslrootcert=" + own.CA
	check(t, login(clientTLS(own), verified+"&sslnegotiation=direct"))
	wantCode(t, login(clientTLS(own)+`tls = "require"`, "sslmode=disable"), "28000", "sslmode=require")
	wantCode(t, login(fmt.Sprintf("upstream_ca = %q", own.CA), "sslmode=disable"), "57P03", "log")
	mutual := clientTLS(own) + fmt.Sprintf("tls_client_ca = %q", own.CA)
	check(t, login(mutual, verified+"&sslcert="+own.ClientCert+"&sslkey="+own.ClientKey))
	if login(mutual, verified) == nil {
		t.Error("a client with no certificate got in")
	}
}

func TestAuthenticationMethods(t *testing.T) {
	t.Parallel()
	server := testbed.New(t, testbed.Postgres15, testbed.Options{HBA: []string{
		"host all by_md5 127.0.0.1/32 md5", "host all by_password 127.0.0.1/32 password", "host all trusted 127.0.0.1/32 trust",
		"host replication app 127.0.0.1/32 scram-sha-256",
	}})
	b := newBed(t, server)
	b.exec(`SET password_encryption = md5; CREATE ROLE by_md5 LOGIN PASSWORD 'pw'; CREATE ROLE by_password LOGIN PASSWORD 'pw'; CREATE ROLE trusted SUPERUSER LOGIN`)
	proxy := b.proxy("")
	for _, user := range []string{"by_md5", "by_password", "trusted"} {
		if got := valueOn(t, connect(t, b.url(proxy.Addr, user, "pw", "sslmode=disable"), nil), "SELECT current_user"); got != user {
			t.Errorf("logged in as %s, want %s", got, user)
		}
	}
	_, err := pgconn.Connect(patience(t), b.url(proxy.Addr, "by_md5", "wrong", "sslmode=disable"))
	wantCode(t, err, "28P01")

	// A PROXY header is how a client on this machine can stand for one that is not.
	remote := func(keys, user string) string {
		proxy := startProxy(t, server.Listener()+"proxy_protocol = [\"127.0.0.0/8\"]\n"+keys, "")
		r := dial(t, proxy.Addr)
		_, err := io.WriteString(r.conn, "PROXY TCP4 192.0.2.7 127.0.0.1 40000 5432\r\n")
		check(t, err)
		r.Send(&pg.StartupMessage{ProtocolVersion: 3 << 16, Parameters: map[string]string{"user": user, "database": b.database}})
		r.Send(query("INSERT INTO tags VALUES ('eager')"))
		return r.first()
	}
	if got := remote("", "trusted"); !strings.Contains(got, "28000") || b.value("SELECT count(*) FROM tags") != "1" {
		t.Errorf("a remote client with no password got %s", got)
	}
	if got := remote(`passwordless = "any"`, "trusted"); !strings.HasPrefix(got, "AuthenticationOk") {
		t.Errorf("passwordless = any gave %s", got)
	}

	replication := connect(t, b.dsn(proxy.Addr)+"&replication=database", nil)
	check(t, run(t, replication, "IDENTIFY_SYSTEM"))
	wantCode(t, run(t, replication, steal), "0A000", "replication")
	b.theirsIsIntact()
}

func dial(t testing.TB, addr string) *raw {
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &raw{t, conn, pg.NewFrontend(conn, conn)}
}

// first sends what is queued, and spells the next reply.
func (r *raw) first() string {
	check(r.t, r.Flush())
	reply, err := r.Receive()
	check(r.t, err)
	return spell(reply)
}

func TestVersionNegotiation(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		proxy := b.proxy("")
		for _, startup := range []*pg.StartupMessage{
			{ProtocolVersion: 3<<16 | 2, Parameters: map[string]string{"user": "app"}},
			{ProtocolVersion: 3<<16 | 9, Parameters: map[string]string{"user": "app"}},
			{ProtocolVersion: 3 << 16, Parameters: map[string]string{"user": "app", "_pq_.compression": "on"}},
			{ProtocolVersion: 3<<16 | 9, Parameters: map[string]string{"user": "app", "_pq_.compression": "on"}},
		} {
			direct, proxied := dial(t, b.server.Addr), dial(t, proxy.Addr)
			direct.Send(startup)
			proxied.Send(startup)
			if got, want := proxied.first(), direct.first(); got != want {
				t.Errorf("%+v: got %s, want %s", startup, got, want)
			}
		}
		r := dial(t, proxy.Addr)
		r.Send(&pg.GSSEncRequest{})
		check(t, r.Flush())
		var answer [1]byte
		if _, err := r.conn.Read(answer[:]); err != nil || answer[0] != 'N' {
			t.Errorf("GSS encryption got %q, %v", answer, err)
		}
		r.Send(&pg.StartupMessage{ProtocolVersion: 2 << 16})
		if got := r.first(); !strings.Contains(got, "0A000") {
			t.Errorf("protocol 2 got %s", got)
		}
	})
}

func TestCancelThroughAnotherCopy(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		conn := connect(t, b.dsn(b.proxy("").Addr)+"&max_protocol_version=3.2", nil)
		pid, key := conn.PID(), conn.SecretKey()
		if b.server.Release.Is("postgres>=18") && len(key) <= 4 {
			t.Errorf("protocol 3.2 gave a key of %d bytes", len(key))
		}
		result := make(chan error)
		go func() { result <- run(t, conn, "SELECT pg_sleep(100)") }()
		eventually(t, "the query", func() bool {
			return b.value(fmt.Sprintf("SELECT count(*) FROM pg_stat_activity WHERE pid = %d AND wait_event = 'PgSleep'", pid)) == "1"
		})
		other := dial(t, startProxy(t, b.server.Listener()+upstreamTLS(b.server), "").Addr)
		other.Send(&pg.CancelRequest{ProcessID: pid, SecretKey: key})
		check(t, other.Flush())
		wantCode(t, <-result, "57014")
	})
}

func TestUnixSocketsOnBothLegs(t *testing.T) {
	b := onOne(t)
	dir := t.TempDir()
	startProxy(t, fmt.Sprintf("[[listener]]\nprotocol = \"postgres\"\nlisten = %q\nupstream = %q\n", filepath.Join(dir, ".s.PGSQL.5432"), b.server.Socket), "")
	conn := connect(t, fmt.Sprintf("host=%s port=5432 user=app password=app dbname=%s", dir, b.database), nil)
	wantCode(t, run(t, conn, steal), "23505")
	if got := valueOn(t, conn, "SELECT length(repeat('x', 3000000)) || ' ' || (inet_client_addr() IS NULL)"); got != "3000000 true" {
		t.Errorf("got %s", got)
	}
}
