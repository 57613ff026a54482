package postgres_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func wantMetric(t *testing.T, proxy *testbed.Proxy, want float64, name string, labels ...string) {
	t.Helper()
	if err := proxy.AwaitMetric(want, "fenceproxy_"+name, labels...); err != nil {
		t.Error(err)
	}
}

// unjudgedSkip cannot be judged, since its WITH query may change the table before the lookup sees it.
const unjudgedSkip = "WITH gone AS (DELETE FROM docs WHERE false) INSERT INTO docs (id, org_id) VALUES (2, 'us') ON CONFLICT (id) DO NOTHING"

func TestRefusalsAreCountedAndLoggedWithNoValues(t *testing.T) {
	b := onOne(t)
	b.exec("INSERT INTO docs VALUES (4, 'us', 'archived', '', 1)")
	for _, strategy := range strategies {
		proxy := b.proxy("strategy = \"" + strategy + "\"\n[[table]]\nname = \"docs\"\nvisible = \"rev = 0\"")
		conn := connect(t, b.dsn(proxy.Addr)+"&application_name=billing", nil)
		check(t, run(t, conn, mend))
		wantCode(t, run(t, conn, steal+" WHERE docs.body <> 'confidential' /* confidential */"), "23505")
		wantCode(t, run(t, conn, "INSERT INTO docs (id) VALUES (1) ON CONFLICT DO NOTHING"), "23505")
		wantCode(t, conn.ExecParams(patience(t), upsert, params("us", "archived", "confidential"), nil, nil, nil).Read().Err, "23505")
		check(t, run(t, conn, "INSERT INTO tags VALUES ('go') ON CONFLICT DO NOTHING"))
		check(t, run(t, conn, unjudgedSkip))
		check(t, run(t, conn, "CREATE OR REPLACE PROCEDURE p() LANGUAGE sql AS $$"+steal+"$$"))
		wantCode(t, run(t, conn, "DO $$ BEGIN EXECUTE $q$"+steal+"$q$; END $$"), "0A000")

		for _, reason := range []string{"foreign", "unscoped", "hidden"} {
			wantMetric(t, proxy, 1, "refusals_total", "protocol=postgres", "table=docs", "reason="+reason)
		}
		wantMetric(t, proxy, 7, "upserts_total")
		for _, action := range []string{"unfenced", "unverified", "rejected"} {
			wantMetric(t, proxy, 1, "upserts_total", "action="+action)
		}
		wantMetric(t, proxy, 1, "rejections_total", "cause=dynamic")
		wantMetric(t, proxy, 1, "unreachable_routines_total")
		log := proxy.Log()
		for _, want := range []string{"login=app", "application=billing", "key=docs_slug_key", "VALUES (...) ON CONFLICT (slug)", "docs.body <> ?"} {
			if !strings.Contains(log, want) {
				t.Errorf("the log lacks %s:\n%s", want, log)
			}
		}
		if strings.Count(log, "upsert refused") != 3 || strings.Contains(log, "confidential") || strings.Contains(log, "theirs") {
			t.Errorf("the log has the wrong lines, or a value:\n%s", log)
		}
	}
}

func TestObserveReportsWhatEnforceWouldDo(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("mode = \"observe\"\n[tenant]\nsetting = \"app.org\"")
	conn := connect(t, b.dsn(proxy.Addr)+"&options=-c%20app.org%3Dus", nil)
	for _, sql := range []string{
		mend,
		"INSERT INTO docs (id) VALUES (2) ON CONFLICT (id) DO UPDATE SET created_at = now()", // would be stamped, and keep a column
		steal,
		"BEGIN; " + steal + "; " + mend + "; COMMIT",
		"INSERT INTO docs (id) VALUES (1) ON CONFLICT DO NOTHING",
		unjudgedSkip,
		"DO $$ BEGIN EXECUTE $q$" + steal + "$q$; END $$",
	} {
		check(t, run(t, conn, sql))
	}
	check(t, conn.ExecParams(patience(t), upsert, params("us", "theirs", "stolen"), nil, nil, nil).Read().Err)
	wantMetric(t, proxy, 4, "would_refuse_total", "table=docs", "reason=foreign")
	wantMetric(t, proxy, 1, "would_keep_total", "table=docs")
	wantMetric(t, proxy, 1, "upserts_total", "action=unverified")
	wantMetric(t, proxy, 1, "upserts_total", "action=would_reject")
	wantMetric(t, proxy, 0, "refusals_total")
	if got := b.value("SELECT body FROM docs WHERE id = 1"); got != "stolen" {
		t.Errorf("observing changed the outcome to %q", got)
	}
}

func TestReloadFencesPreparedStatementsAnew(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(`mode = "off"`)
	conn, ctx := b.connect(proxy.Addr), patience(t)
	for name, sql := range map[string]string{"up": upsert, "save": "UPDATE docs SET org_id = $1 WHERE id = 1"} {
		_, err := conn.Prepare(ctx, name, sql, nil)
		check(t, err)
	}
	check(t, run(t, conn, "PREPARE by_sql AS "+steal))
	for _, strategy := range strategies {
		check(t, proxy.Reload(policyText(b.server.Listener(), "updates = \"fence\"\nstrategy = \""+strategy+"\"")))
		wantCode(t, conn.ExecPrepared(ctx, "up", params("us", "theirs", "new"), nil, nil).Read().Err, "23505")
		wantCode(t, run(t, conn, "EXECUTE by_sql"), "23505")
		wantCode(t, run(t, conn, "EXECUTE up ('us', 'theirs', 'new')"), "23505")
		check(t, conn.ExecPrepared(ctx, "save", params("us"), nil, nil).Read().Err)
		b.theirsIsIntact()
	}
	if proxy.Reload("nonsense") == nil {
		t.Error("a bad file was taken")
	}
	wantCode(t, run(t, conn, steal), "23505")
	check(t, proxy.Reload(policyText(b.server.Listener(), `mode = "off"`)))
	check(t, conn.ExecPrepared(ctx, "up", params("us", "theirs", "new"), nil, nil).Read().Err)
}

func TestAnotherSessionsDDLIsSeenWithinTheTTL(t *testing.T) {
	b := onOne(t)
	conn, ctx := b.connect(b.proxy("[limits]\ncatalog_ttl = \"20ms\"").Addr), patience(t)
	_, err := conn.Prepare(ctx, "up", "INSERT INTO tags (name) VALUES ('go') ON CONFLICT (name) DO UPDATE SET uses = 2", nil)
	check(t, err)
	check(t, conn.ExecPrepared(ctx, "up", nil, nil, nil).Read().Err)
	b.exec("ALTER TABLE tags ADD org_id text; UPDATE tags SET org_id = 'them'")
	eventually(t, "the fence", func() bool { return code(conn.ExecPrepared(ctx, "up", nil, nil, nil).Read().Err) == "23505" })
	b.exec("ALTER TABLE tags DROP org_id")
	eventually(t, "the fence lifted", func() bool { return conn.ExecPrepared(ctx, "up", nil, nil, nil).Read().Err == nil })
}

func TestTableNewerThanTheSnapshotFailsClosed(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	check(t, run(t, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"))
	b.exec("CREATE TABLE late (id int PRIMARY KEY, org_id text)")
	wantCode(t, run(t, conn, "INSERT INTO late VALUES (1, 'us') ON CONFLICT (id) DO UPDATE SET id = 2"), "0A000", "snapshot")
	check(t, run(t, conn, "ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"))
	const tag = "INSERT INTO tags VALUES ('go') ON CONFLICT (name) DO UPDATE SET uses = 2"
	b.exec("ALTER TABLE tags ADD colour text")
	check(t, run(t, conn, "SAVEPOINT s; "+tag+"; ROLLBACK TO s"))
	b.exec("ALTER TABLE tags ADD org_id text")
	wantCode(t, run(t, conn, tag), "0A000", "snapshot")
}

func TestDrainWaitsForTransactions(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("")
	idle, busy := b.connect(proxy.Addr), b.connect(proxy.Addr)
	check(t, run(t, busy, "BEGIN"))
	drained := make(chan struct{})
	go func() { proxy.Drain(); close(drained) }()
	_, err := idle.ReceiveMessage(patience(t))
	wantCode(t, err, "57P01")
	check(t, run(t, busy, mend))
	check(t, run(t, busy, "COMMIT"))
	_, err = busy.ReceiveMessage(patience(t))
	wantCode(t, err, "57P01")
	<-drained
	if b.value("SELECT body FROM docs WHERE id = 2") != "new" {
		t.Error("the transaction was lost")
	}

	proxy = b.proxy("[limits]\ndrain_timeout = \"50ms\"")
	stuck := b.connect(proxy.Addr)
	check(t, run(t, stuck, "BEGIN; DELETE FROM docs"))
	proxy.Drain()
	if _, err := stuck.ReceiveMessage(patience(t)); err == nil {
		t.Error("the deadline left a connection open")
	}
	b.theirsIsIntact()
}

func TestServerDownOrDropping(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.New(t, testbed.Postgres15, testbed.Options{}))
	proxy := b.proxy("")
	killed := b.connect(proxy.Addr)
	b.exec("SELECT pg_terminate_backend(" + valueOn(t, killed, "SELECT pg_backend_pid()") + ")")
	_, err := killed.ReceiveMessage(patience(t))
	wantCode(t, err, "57P01")

	dropped := b.connect(proxy.Addr)
	b.server.Kill()
	wantCode(t, run(t, dropped, mend), "08006")
	_, err = pgconn.Connect(patience(t), b.dsn(proxy.Addr))
	wantCode(t, err, "57P03", "cannot connect")
	wantMetric(t, proxy, 1, "upstream_errors_total", "stage=connect")
	wantMetric(t, proxy, 1, "upstream_errors_total", "stage=session")

	check(t, b.server.Restart())
	wantCode(t, run(t, b.connect(proxy.Addr), steal), "23505")
}
