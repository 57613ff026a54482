package postgres_test

import (
	"flag"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var soakProxies = flag.Int("soak-proxies", 6, "how many proxies TestLoginsOnFreshProxies starts; each takes 16 logins")

// Every proxy gets its logins the moment it listens, side by side, with TLS on its client's leg or without.
func TestLoginsOnFreshProxies(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.New(t, testbed.Postgres18, testbed.Options{MemoryLimit: 1 << 30}))
	keys := clientTLS(ownCerts(t))
	for range *soakProxies {
		proxy, ctx := startProxy(t, b.server.Listener()+keys, ""), patience(t)
		var clients sync.WaitGroup
		for _, mode := range []string{"disable", "disable", "disable", "require"} {
			clients.Go(func() {
				for range 4 {
					conn, err := pgconn.Connect(ctx, b.url(proxy.Addr, "app", "app", "sslmode="+mode))
					if err != nil {
						t.Error(err)
						return
					}
					if err := conn.Exec(ctx, steal).Close(); code(err) != "23505" {
						t.Errorf("the first upsert got %v", err)
					}
					_ = conn.Close(ctx)
				}
			})
		}
		clients.Wait()
		proxy.Drain()
	}
}

// MariaDB's greeting happens to be a well-formed CopyData message, which must not reach the client.
func TestAnUpstreamThatIsNotPostgreSQL(t *testing.T) {
	t.Parallel()
	server := testbed.Shared(t, testbed.MariaDB)
	proxy := startProxy(t, listenerFor(server.Addr), "")
	_, err := pgconn.Connect(patience(t), "postgres://app:app@"+proxy.Addr+"/app?sslmode=disable")
	wantCode(t, err, "57P03", "cannot connect")
	eventually(t, "the cause in the log", func() bool { return strings.Contains(proxy.Log(), "does not speak PostgreSQL's protocol") })
}
