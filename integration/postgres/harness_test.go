// Package postgres_test runs the proxy in front of real PostgreSQL servers.
// Most tests do one thing twice, directly and through the proxy, and compare.
package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/pgsession"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// emptyFixture empties the database. It keeps one table with no tenant, which a pipeline writes to around its statement.
const emptyFixture = `DROP SCHEMA IF EXISTS public, side CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC;
CREATE TABLE tags (name text PRIMARY KEY, uses int); INSERT INTO tags VALUES ('go', 1); GRANT ALL ON tags TO PUBLIC`

// fixture is what every database starts with. The caller is the tenant "us".
const fixture = emptyFixture + `;
CREATE TABLE docs (id serial PRIMARY KEY, org_id text, slug text UNIQUE, body text, rev int NOT NULL DEFAULT 0,
	created_at date NOT NULL DEFAULT '2021-03-04');
ALTER SEQUENCE docs_id_seq RESTART 500;
INSERT INTO docs (id, org_id, slug, body) VALUES (1, 'them', 'theirs', 'private'), (2, 'us', 'ours', 'old'), (3, NULL, 'nobodys', 'shared')`

const (
	steal  = "INSERT INTO docs (id, org_id, slug, body) VALUES (7, 'us', 'theirs', 'new') ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	mend   = "INSERT INTO docs (id, org_id, slug, body) VALUES (7, 'us', 'ours', 'new') ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	upsert = "INSERT INTO docs (org_id, slug, body) VALUES ($1, $2, $3) ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
)

var (
	strategies = []string{"inline", "verify"}
	roles      sync.Map // of *testbed.Server to *sync.Once
)

// A bed is a database with the fixture, on a server that has the role "limited".
type bed struct {
	t        testing.TB
	server   *testbed.Server
	database string
	admin    *pgconn.PgConn
}

func newBed(t testing.TB, server *testbed.Server) *bed {
	once, _ := roles.LoadOrStore(server, new(sync.Once))
	once.(*sync.Once).Do(func() {
		// A password with few iterations keeps thousands of logins cheap, where the server allows it.
		if server.Release.Is("postgres>=16") {
			check(t, server.Exec("", "SET scram_iterations = 1", "ALTER ROLE app PASSWORD 'app'"))
		}
		check(t, server.Exec("", "CREATE ROLE limited LOGIN PASSWORD 'app'"))
	})
	b := &bed{t: t, server: server, database: server.NewDatabase(t)}
	b.admin = b.connect(server.Addr)
	b.exec(fixture)
	return b
}

// onEach runs a test on each server version, side by side.
func onEach(t *testing.T, test func(*testing.T, *bed)) {
	t.Parallel()
	testbed.OnEach(t, policy.Postgres, func(t *testing.T, server *testbed.Server) { test(t, newBed(t, server)) })
}

// onOne runs a test that does not depend on the server's version.
func onOne(t *testing.T) *bed {
	t.Parallel()
	return newBed(t, testbed.Shared(t, testbed.Postgres15))
}

// policyText ends inside [fence], so more may add keys there, and further sections.
func policyText(listener, more string) string {
	return listener + "\n[fence]\ntenant_column = \"org_id\"\n" + more
}

func startProxy(t testing.TB, listener, more string) *testbed.Proxy {
	return startProxyFrom(t, policyText(listener, more))
}

func startProxyFrom(t testing.TB, text string) *testbed.Proxy {
	return testbed.StartProxy(t, text, testbed.Handlers{policy.Postgres: pgsession.New()})
}

// in returns the same bed for use in a subtest.
func (b *bed) in(t testing.TB) *bed {
	copied := *b
	copied.t = t
	return &copied
}

func (b *bed) proxy(more string) *testbed.Proxy { return startProxy(b.t, b.server.Listener(), more) }

func (b *bed) dsn(addr string) string { return b.server.DSN(addr, b.database) }

func (b *bed) connect(addr string) *pgconn.PgConn { return connect(b.t, b.dsn(addr), nil) }

func connect(t testing.TB, dsn string, onNotice pgconn.NoticeHandler) *pgconn.PgConn {
	t.Helper()
	config, err := pgconn.ParseConfig(dsn)
	check(t, err)
	config.OnNotice = onNotice
	conn, err := pgconn.ConnectConfig(patience(t), config)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (b *bed) exec(sql string) {
	b.t.Helper()
	check(b.t, b.admin.Exec(patience(b.t), sql).Close())
}

// value returns the first cell of a query's result.
func (b *bed) value(sql string) string { return valueOn(b.t, b.admin, sql) }

func valueOn(t testing.TB, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	results, err := conn.Exec(patience(t), sql).ReadAll()
	check(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

// dump returns every row of every table.
func (b *bed) dump() string {
	return b.value(`SELECT string_agg(c.oid::regclass || ': ' || regexp_replace(
		query_to_xml(format('SELECT t::text FROM %s t ORDER BY 1', c.oid::regclass), false, true, '')::text, '<[^>]*>|[[:space:]]+', '', 'g'),
		E'\n' ORDER BY c.oid::regclass::text)
		FROM pg_class c WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 'side')`)
}

func (b *bed) theirsIsIntact() {
	b.t.Helper()
	if got := b.value("SELECT (org_id, slug, body)::text FROM docs WHERE id = 1"); got != "(them,theirs,private)" {
		b.t.Errorf("the other tenant's row is now %s", got)
	}
}

var eventually = testbed.Eventually

// patience turns a hang into a failure.
func patience(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// code returns an error's SQLSTATE: empty for nil, and its text for one that has none.
func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func wantCode(t testing.TB, err error, want string, words ...string) {
	t.Helper()
	if code(err) != want {
		t.Fatalf("got %v, want the code %q", err, want)
	}
	text := fmt.Sprint(err)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		text += e.Hint
	}
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

func run(t testing.TB, conn *pgconn.PgConn, sql string) error {
	return conn.Exec(patience(t), sql).Close()
}

func params(args ...string) (values [][]byte) {
	for _, arg := range args {
		values = append(values, []byte(arg))
	}
	return values
}
