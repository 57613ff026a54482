package postgres_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A counted proxy has a tap between it and the server.
type counted struct {
	*bed
	tap  *testbed.Tap
	addr string
}

func newCounted(b *bed, ttl string) counted {
	tap := testbed.NewTap(b.t, b.server.Addr)
	listener := strings.Replace(b.server.Listener(), b.server.Addr, tap.Addr, 1)
	return counted{b, tap, startProxy(b.t, listener, "[limits]\ncatalog_ttl = '"+ttl+"'").Addr}
}

// added runs statements, and returns how many round trips the proxy added to them.
func (c counted) added(conn *pgconn.PgConn, statements ...string) int {
	c.t.Helper()
	before := c.tap.RoundTrips()
	for _, sql := range statements {
		check(c.t, run(c.t, conn, sql))
	}
	return c.tap.RoundTrips() - before - len(statements)
}

func (c counted) wantAdded(want int, conn *pgconn.PgConn, statements ...string) {
	c.t.Helper()
	got := c.added(conn, statements...)
	if got != want {
		c.t.Errorf("%q took %d added round trips, want %d", statements, got, want)
	}
}

func TestLookupsOfNewConnections(t *testing.T) {
	onEach(t, func(_ *testing.T, b *bed) {
		c := newCounted(b, "1h")
		c.wantAdded(2, b.connect(c.addr), mend)
		conn := b.connect(c.addr)
		c.wantAdded(1, conn, mend)
		c.wantAdded(0, conn, "SELECT pg_backend_pid()", mend, "BEGIN", "SELECT 1; "+mend, "COMMIT", mend)
		c.wantAdded(1, b.connect(c.addr), "BEGIN ISOLATION LEVEL READ COMMITTED", "UPDATE tags SET uses = 2", mend, "COMMIT")
	})
}

func TestLookupsAfterUnseenCode(t *testing.T) {
	b := onOne(t)
	b.exec("CREATE SCHEMA side; CREATE TABLE side.docs (id int)")
	c := newCounted(b, "1h")
	conn := b.connect(c.addr)
	c.added(conn, mend)
	c.wantAdded(0, conn, mend, "BEGIN", "SET LOCAL app.org = 'us'", mend, mend, "COMMIT", mend)
	c.wantAdded(1, conn, "SELECT 1", mend, mend)
	const qualified = "INSERT INTO public.docs (id, org_id) VALUES (2, 'us') ON CONFLICT (id) DO UPDATE SET rev = 1"
	c.added(conn, qualified)
	c.wantAdded(0, conn, "SELECT 1", qualified)

	_, err := conn.Prepare(patience(t), "mend", mend, nil)
	check(t, err)
	execute := func() int {
		before := c.tap.RoundTrips()
		check(t, conn.ExecPrepared(patience(t), "mend", nil, nil, nil).Read().Err)
		return c.tap.RoundTrips() - before - 1
	}
	if got := execute() + execute(); got != 0 {
		t.Errorf("a prepared upsert took %d added round trips with nothing before it", got)
	}
	check(t, conn.ExecParams(patience(t), "SELECT 1", nil, nil, nil, nil).Read().Err)
	if got := execute() + execute(); got != 1 {
		t.Errorf("a prepared upsert took %d added round trips after a SELECT, want 1", got)
	}
}

func TestOnlySharedDDLOutdatesOthers(t *testing.T) {
	b := onOne(t)
	c := newCounted(b, "1h")
	conn, other := b.connect(c.addr), b.connect(c.addr)
	c.added(conn, mend)
	c.added(other, "CREATE TEMP TABLE scratch (n int)", "CREATE INDEX ON scratch (n)", "DROP TABLE scratch", "VACUUM tags", "TRUNCATE tags",
		"SELECT 'see you; drop me a line'", "DO $$ BEGIN RAISE NOTICE 'alter table'; END $$", "SET search_path = public",
		"BEGIN", "ALTER TABLE tags ADD note text")
	c.wantAdded(0, conn, mend)
	c.added(other, "COMMIT")
	c.wantAdded(2, conn, mend)
}

// However many connections a pool has, about one of them asks in each catalog_ttl.
func TestLookupsOfAPool(t *testing.T) {
	b := onOne(t)
	const size, ttl = 20, 200 * time.Millisecond
	c := newCounted(b, ttl.String())
	var pool []*pgconn.PgConn
	for range size {
		pool = append(pool, b.connect(c.addr))
	}
	for _, conn := range pool {
		c.added(conn, mend)
	}
	added, began := 0, time.Now()
	for time.Since(began) < 3*ttl || added == 0 && time.Since(began) < time.Minute {
		for _, conn := range pool {
			added += c.added(conn, mend)
		}
	}
	// A renewal takes two round trips, and starts an eighth of the TTL early.
	renewals := int(time.Since(began)/(ttl-ttl/8)) + 2
	if added == 0 || added > 2*renewals {
		t.Errorf("%d connections added %d round trips in %v, want 1 to %d", size, added, time.Since(began), 2*renewals)
	}
}

// Within one batch, a statement is fenced by the path that an earlier one has set.
func TestPathChangesWithinAPipeline(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		b.exec(`CREATE SCHEMA side; CREATE TABLE side.docs (id int PRIMARY KEY, body text);
			CREATE FUNCTION path(p text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('search_path', p, false) $$`)
		conn := b.connect(b.proxy("").Addr)
		check(t, run(t, conn, "SET search_path = side"))
		_, err := conn.Prepare(patience(t), "put", "INSERT INTO docs (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET body = 'new'", nil)
		check(t, err)
		var batch pgconn.Batch
		batch.ExecPrepared("put", nil, nil, nil)
		batch.ExecParams("SELECT public.path('public')", nil, nil, nil, nil)
		batch.ExecPrepared("put", nil, nil, nil)
		wantCode(t, conn.ExecBatch(patience(t), &batch).Close(), "23505")
		b.theirsIsIntact()
	})
}

// A lookup that is cancelled or times out is the client's error, and leaves nothing behind.
func TestStoppedLookup(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	check(t, run(t, conn, "SELECT 1"))
	blocker := b.connect(b.server.Addr)
	// The first catalog is read to resolve the name, and the second to fetch the facts.
	for _, catalog := range []string{"pg_policy", "pg_depend"} {
		check(t, run(t, blocker, "BEGIN; LOCK "+catalog))
		check(t, run(t, conn, "SET statement_timeout = 50"))
		wantCode(t, run(t, conn, steal), "57014")
		wantCode(t, conn.ExecParams(patience(t), steal, nil, nil, nil, nil).Read().Err, "57014")
		check(t, run(t, blocker, "ROLLBACK"))
		eventually(t, "the end of the timeout", func() bool { return run(t, conn, "RESET statement_timeout") == nil })
	}
	wantCode(t, run(t, conn, steal), "23505")
	b.theirsIsIntact()
}

// A voided assignment and a guard leave every parameter the type that it has directly.
func TestParameterTypes(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		b.exec(`CREATE DOMAIN code AS varchar(5);
			CREATE TABLE a (id int PRIMARY KEY, org_id smallint, created_at timestamp);
			CREATE TABLE b (id code PRIMARY KEY, org_id varchar(9), created_at timestamptz)`)
		proxied := b.connect(b.proxy("updates = 'fence'").Addr)
		for _, table := range []string{"a", "b"} {
			statements := []string{
				"INSERT INTO t VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET id = $3, org_id = ($4), created_at = $5",
				"UPDATE t SET org_id = $1 WHERE id = $2",
			}
			if b.server.Release.Is("postgres>=15") {
				statements = append(statements, "MERGE INTO t USING tags ON false WHEN MATCHED THEN UPDATE SET id = $1 WHEN NOT MATCHED THEN INSERT VALUES ($2, $3)")
			}
			for _, sql := range statements {
				sql = strings.Replace(sql, " t ", " "+table+" ", 1)
				want, err := b.admin.Prepare(patience(t), "", sql, nil)
				check(t, err)
				got, err := proxied.Prepare(patience(t), "", sql, nil)
				check(t, err)
				if !slices.Equal(got.ParamOIDs, want.ParamOIDs) {
					t.Errorf("%s has the parameters %v, want %v", sql, got.ParamOIDs, want.ParamOIDs)
				}
			}
		}
	})
}

// A migration replaces a table between the two round trips of a lookup.
func TestTableReplacedDuringLookup(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	check(t, run(t, conn, "SELECT 1"))
	migration := b.connect(b.server.Addr)
	// The second round trip waits for this lock when it plans its first query, before it takes its snapshot.
	check(t, run(t, migration, "BEGIN; LOCK pg_attrdef"))
	answer := make(chan error, 1)
	go func() { answer <- run(t, conn, steal) }()
	eventually(t, "the lookup wait", func() bool {
		return valueOn(t, migration, "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'pg_attrdef'::regclass "+
			"AND database = (SELECT oid FROM pg_database WHERE datname = current_database())") != "0"
	})
	check(t, run(t, migration, "CREATE TABLE next AS TABLE docs; DROP TABLE docs; ALTER TABLE next RENAME TO docs; ALTER TABLE docs ADD UNIQUE (slug); COMMIT"))
	wantCode(t, <-answer, "23505")
	b.theirsIsIntact()
}
