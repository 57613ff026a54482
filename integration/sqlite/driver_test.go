package sqlite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	mattn "github.com/mattn/go-sqlite3"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

const fixture = `CREATE TABLE docs (id INTEGER PRIMARY KEY, org_id TEXT, slug VARCHAR(20) UNIQUE, rev INTEGER DEFAULT 0, at DATETIME DEFAULT '2020-01-02 03:04:05');
	CREATE UNIQUE INDEX docs_lower ON docs (lower(slug));
	CREATE TABLE pairs (a, b, org_id, PRIMARY KEY (b, a));
	INSERT INTO docs (id, org_id, slug) VALUES (1, 'them', 'theirs'), (2, 'us', 'ours');
	INSERT INTO pairs VALUES (1, 2, 'them')`

// twins returns two databases with the fixture, of which the second is fenced. Each has one connection.
func twins(t *testing.T, f flavor, policy string) (direct, fenced *sql.DB) {
	direct, fenced = f.bare(t, ":memory:"), f.fenced(t, ":memory:", policy)
	for _, db := range []*sql.DB{direct, fenced} {
		db.SetMaxOpenConns(1)
		mustExec(t, db, fixture)
	}
	return direct, fenced
}

// A trace is all that an app can see of one call. An error's place shows whether Query or Rows.Next gave it.
type trace struct {
	Text                         string
	PrepareErr, CallErr, NextErr error
}

// traceCalls sends a statement in each of the four ways, and undoes each.
func traceCalls(t *testing.T, db *sql.DB, query string, args ...any) (traces []trace) {
	for _, way := range []struct{ prepared, wantsRows bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		tx, err := db.Begin()
		check(t, err)
		tr := traceCall(tx, way.prepared, way.wantsRows, query, args)
		tr.Text += "\n" + dump(t, tx)
		check(t, tx.Rollback())
		traces = append(traces, tr)
	}
	return traces
}

func traceCall(tx *sql.Tx, prepared, wantsRows bool, query string, args []any) (tr trace) {
	exec := func(args ...any) (sql.Result, error) { return tx.Exec(query, args...) }
	ask := func(args ...any) (*sql.Rows, error) { return tx.Query(query, args...) }
	if prepared {
		stmt, err := tx.Prepare(query)
		if err != nil {
			return trace{PrepareErr: err}
		}
		exec, ask = stmt.Exec, stmt.Query
	}
	if !wantsRows {
		result, err := exec(args...)
		if err != nil {
			return trace{CallErr: err}
		}
		changes, _ := result.RowsAffected()
		id, _ := result.LastInsertId()
		// With RETURNING, mattn's driver reads the count too early, and gives that of whichever statement came before.
		if strings.Contains(query, "RETURNING") {
			changes = 0
		}
		return trace{Text: fmt.Sprint(changes, id)}
	}
	rows, err := ask(args...)
	if err != nil {
		return trace{CallErr: err}
	}
	types, _ := rows.ColumnTypes()
	lines, err := readRows(rows)
	if err != nil {
		return trace{NextErr: err}
	}
	for _, columnType := range types {
		lines = append(lines, fmt.Sprintf("%+v", *columnType), fmt.Sprint(columnType.ScanType()))
	}
	return trace{Text: strings.Join(lines, "\n")}
}

func compareTraces(t *testing.T, query string, got, want []trace) {
	t.Helper()
	for way := range want {
		if !reflect.DeepEqual(got[way], want[way]) {
			t.Errorf("%s, way %d\n got %#v\nwant %#v", query, way, got[way], want[way])
		}
	}
}

func TestARefusalIsTheDriversOwnError(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		direct, fenced := twins(t, f, byOrg)
		for _, insert := range []string{
			"INTO docs (id, org_id) VALUES (1, 'us')",
			"INTO docs (slug, org_id) VALUES ('THEIRS', 'us')",
			"INTO pairs VALUES (1, 2, 'us')",
			"INTO pairs (rowid, org_id) VALUES (1, 'us')",
		} {
			want := traceCalls(t, direct, "INSERT "+insert+" RETURNING org_id")
			if !isViolation(want[0].CallErr) {
				t.Fatalf("%s: directly, %v", insert, want[0].CallErr)
			}
			for _, upsert := range []string{"REPLACE " + insert, "INSERT OR IGNORE " + insert, "INSERT " + insert + " ON CONFLICT DO UPDATE SET org_id = 'us'"} {
				compareTraces(t, upsert, traceCalls(t, fenced, upsert+" RETURNING org_id"), want)
			}
		}
	})
}

func TestCallsBehaveAsOnTheBareDriver(t *testing.T) {
	const merge = "INSERT INTO docs (org_id, slug) VALUES ('us', ?) ON CONFLICT (slug) DO UPDATE SET rev = ?"
	named := []any{sql.Named("rev", 5), sql.Named("slug", "ours"), sql.Named("org", "us")}
	calls := []struct {
		query string
		args  []any
	}{
		{merge + " RETURNING *", []any{"ours", 3}},
		{merge + " WHERE 0 RETURNING id", []any{"ours", 3}},
		{merge, []any{"ours"}},
		{merge, []any{"ours", 3, "spare"}},
		{merge, []any{"ours", struct{}{}}},
		{merge + ";  -- the end", []any{"ours", 3}},
		{merge + "; " + merge + " RETURNING slug, rev", []any{"ours", 3, "fresh", 4}},
		{merge + "; " + merge, []any{"ours", 3}},
		{"SELECT ?; " + merge + "; SELECT ?, rev FROM docs", []any{"ours", "ours", 3, 4}},
		{"REPLACE INTO docs (org_id, slug, rev) VALUES (:org, @slug, $rev) RETURNING rev, :rev", named},
		{"UPDATE docs SET rev = :rev WHERE id = 2; REPLACE INTO docs (org_id, slug) VALUES (:org, :slug)", named},
		{"REPLACE INTO docs (org_id, slug, rev) VALUES (?2, ?1, ?), (?2, 'b', ?3) RETURNING *", []any{"ours", "us", 7}},
		{"INSERT INTO docs (id) VALUES (1); INSERT INTO docs (id) VALUES (8)", nil},
		{"INSERT INTO docs (id) VALUES (8); REPLACE INTO docs (id) VALUES (no_column)", nil},
		{"INSERT INTO docs (id) VALUES (8); SELEC 1", nil},
		{"REPLACE INTO docs (id, org_id) VALUES (2, 'us') RETURNING no_column", nil},
		{"UPDATE docs SET rev = abs(-9223372036854775807 - 1) RETURNING rev", nil},
		{"SELECT * FROM docs", nil},
	}
	onEach(t, func(t *testing.T, f flavor) {
		for _, policy := range []string{byOrg, byOrg + `mode = "observe"`} {
			direct, fenced := twins(t, f, policy)
			for _, c := range calls {
				compareTraces(t, c.query, traceCalls(t, fenced, c.query, c.args...), traceCalls(t, direct, c.query, c.args...))
			}
		}
	})
}

func TestAStalePlanIsRunAgainEvenIfNoRowIsRead(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		dsn := f.newFile(t)
		admin, db := f.bare(t, dsn), f.fenced(t, dsn, byOrg)
		mustExec(t, admin, fixture)
		stmt, err := db.Prepare("REPLACE INTO docs (org_id, slug) VALUES ('us', ?) RETURNING id")
		check(t, err)
		for _, slug := range []string{"a", "b"} {
			rows, err := stmt.Query(slug)
			check(t, err)
			check(t, errors.Join(rows.Err(), rows.Close()))
			mustExec(t, admin, "CREATE UNIQUE INDEX by_"+slug+" ON docs (id, rev)")
		}
		got := mustQuery(t, admin, "SELECT slug FROM docs WHERE id > 2")
		if len(got) != 2 {
			t.Errorf("the table got %v", got)
		}
	})
}

func TestAContextCarriesTheTenant(t *testing.T) {
	const upsert = "INSERT INTO docs (slug) VALUES (?) ON CONFLICT (slug) DO UPDATE SET rev = rev + 1"
	onEach(t, func(t *testing.T, f flavor) {
		_, db := twins(t, f, byOrg+"[tenant]\ncomment = 'tenant'")
		as := func(tenant string) context.Context { return sqlitefence.WithTenant(t.Context(), tenant) }
		stmt, err := db.Prepare(upsert)
		check(t, err)
		// There are more tenants than a statement keeps plans for.
		for round := range 100 {
			tenant := fmt.Sprint("o'", round%50)
			_, err = stmt.ExecContext(as(tenant), tenant)
			check(t, err)
			_, err = stmt.ExecContext(as(tenant), "ours")
			if !isViolation(err) {
				t.Fatalf("%s at a foreign row: %v", tenant, err)
			}
		}
		got := mustQuery(t, db, "SELECT id FROM docs WHERE org_id = slug AND rev = 1")
		if len(got) != 50 {
			t.Errorf("%d tenants have their row", len(got))
		}

		tx, err := db.BeginTx(as("us"), nil)
		check(t, err)
		mustExec(t, tx, upsert, "ours")
		_, err = tx.ExecContext(as("them"), upsert, "theirs")
		check(t, errors.Join(err, tx.Commit()))
		_, err = db.Exec(upsert, "ours")
		if !isViolation(err) {
			t.Errorf("the transaction's tenant outlived it: %v", err)
		}

		var rejection *rewrite.Rejection
		_, err = db.ExecContext(as("us"), upsert+" /*tenant='them'*/", "theirs")
		if !errors.As(err, &rejection) {
			t.Errorf("a comment that disagrees: %v", err)
		}
	})
}

func TestADenialHasTheCodeOfAnAuthorizer(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		_, db := twins(t, f, byOrg+`other_tenant = "strict"`)
		_, err := db.ExecContext(sqlitefence.WithTenant(t.Context(), "us"), "INSERT INTO docs (org_id) VALUES ('them')")
		if codeOf(err) != codeAuth || !strings.HasPrefix(err.Error(), rewrite.PermissionDenied("docs")) {
			t.Errorf("got %d, %v", codeOf(err), err)
		}
	})
}

func TestInputThatCannotBeReadIsRejected(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		_, db := twins(t, f, byOrg+"[limits]\nstatement_size = '1KiB'")
		before := dump(t, db)
		for query, want := range map[string]rewrite.Cause{
			"REPLACE INTO docs (id, org_id) VALUES (1, 'us') -- \x00 more":                 rewrite.Syntax,
			"REPLACE INTO docs (id, slug) VALUES (1, '" + strings.Repeat("x", 1024) + "')": rewrite.Limit,
		} {
			var rejection *rewrite.Rejection
			_, err := db.Exec(query)
			if !errors.As(err, &rejection) || rejection.Cause != want {
				t.Errorf("got %v, want a rejection for %s", err, want)
			}
		}
		if dump(t, db) != before {
			t.Error("a rejected statement ran")
		}
	})
}

func TestTheDriversConnectionCanBeReached(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		direct, fenced := twins(t, f, byOrg)
		raw := func(db *sql.DB) (driverConn any) {
			conn, err := db.Conn(t.Context())
			check(t, err)
			check(t, errors.Join(conn.Raw(func(c any) error { driverConn = c; return nil }), conn.PingContext(t.Context()), conn.Close()))
			return driverConn
		}
		bare, wrapper := reflect.TypeOf(raw(direct)), raw(fenced)
		if reflect.TypeOf(sqlitefence.Unwrap(wrapper)) != bare || reflect.TypeOf(sqlitefence.Unwrap(raw(direct))) != bare {
			t.Errorf("Unwrap gave a %T", sqlitefence.Unwrap(wrapper))
		}
		for _, optional := range []reflect.Type{
			reflect.TypeFor[driver.Pinger](), reflect.TypeFor[driver.SessionResetter](), reflect.TypeFor[driver.Validator](),
			reflect.TypeFor[driver.NamedValueChecker](), reflect.TypeFor[driver.ConnBeginTx](), reflect.TypeFor[driver.ConnPrepareContext](),
			reflect.TypeFor[driver.ExecerContext](), reflect.TypeFor[driver.QueryerContext](),
		} {
			if bare.Implements(optional) && !reflect.TypeOf(wrapper).Implements(optional) {
				t.Errorf("the wrapper is no %s", optional)
			}
		}

		opened, err := fenced.Driver().Open(":memory:")
		check(t, err)
		defer opened.Close()
		if reflect.TypeOf(opened) != reflect.TypeOf(wrapper) {
			t.Errorf("DB.Driver opens a %T", opened)
		}
	})
}

func init() {
	sql.Register("mattn with a function", &mattn.SQLiteDriver{ConnectHook: func(conn *mattn.SQLiteConn) error {
		return errors.Join(conn.RegisterFunc("shout", strings.ToUpper, true), conn.RegisterCollation("reverse", func(a, b string) int { return strings.Compare(b, a) }))
	}})
}

func TestAKeyMayUseTheAppsOwnFunctions(t *testing.T) {
	db := flavor{driver: "mattn with a function"}.fenced(t, ":memory:", byOrg)
	db.SetMaxOpenConns(1)
	mustExec(t, db, "CREATE TABLE t (org_id, name); CREATE UNIQUE INDEX loud ON t (shout(name) COLLATE reverse); INSERT INTO t VALUES ('them', 'a')")
	mustExec(t, db, "REPLACE INTO t VALUES ('them', 'A')")
	_, err := db.Exec("REPLACE INTO t VALUES ('us', 'a')")
	if !isViolation(err) {
		t.Errorf("got %v", err)
	}
}
