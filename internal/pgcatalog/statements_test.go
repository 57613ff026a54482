package pgcatalog

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
)

func scan(sql string) *pglex.Statement {
	st := new(pglex.Statement)
	st.Scan([]byte(sql), 0, pglex.Mode{})
	return st
}

// changes is one session's statements, in order.
var changes = []struct {
	sql  string
	want Change
}{
	{"ALTER TABLE t ADD org_id int", Alters},
	{"CREATE UNIQUE INDEX CONCURRENTLY i ON t (a)", Alters},
	{"CREATE OR REPLACE VIEW v AS SELECT 1", Alters},
	{"CREATE POLICY p ON t USING (true)", Alters},
	{"GRANT r TO app", Alters},
	{"SELECT 1 INTO t", Alters},
	{"SELECT create_distributed_table_concurrently('t', 'id')", Alters},
	{"COMMIT PREPARED 'x'", Alters},
	{"DO $$ BEGIN IF true THEN DROP TABLE t; END IF; END $$", Alters},
	{"DO $$ BEGIN EXECUTE format('ALTER TABLE %I ADD a int', 't'); END $$", Alters},
	{"DROP TABLE scratch", Alters},
	{"CREATE LOCAL TEMP TABLE IF NOT EXISTS scratch (a int)", NoChange},
	{"SELECT 1 INTO TEMP TABLE other", NoChange},
	{"CREATE UNIQUE INDEX ON scratch (a)", NoChange},
	{"ALTER TABLE ONLY scratch ADD b int", NoChange},
	{"DROP TABLE IF EXISTS scratch, pg_temp.x, other", NoChange},
	{"DROP TABLE scratch, t", Alters},
	{"DROP TABLE public.scratch", Alters},
	{"CREATE TABLE pg_temp.y ()", NoChange},
	{"ALTER SEQUENCE s RESTART", NoChange},
	{"VACUUM FULL t", NoChange},
	{"TRUNCATE t", NoChange},
	{"INSERT INTO t VALUES ('see you; drop me a line')", NoChange},
	{"DO $$ BEGIN RAISE NOTICE 'drop table'; CREATE TEMP TABLE z (); END $$", NoChange},
	{"ROLLBACK", NoChange},
	{"COMMIT AND CHAIN", Commits},
	{"END", Commits},
}

func TestChangeOf(t *testing.T) {
	var session Temporaries
	for _, c := range changes {
		got := session.ChangeOf(scan(c.sql))
		if got != c.want {
			t.Errorf("%s: got %d, want %d", c.sql, got, c.want)
		}
	}
}

func TestCallsNothing(t *testing.T) {
	for sql, want := range map[string]bool{
		`INSERT INTO s."t" AS x (a) VALUES ($1), ('f(x)') ON CONFLICT (a) DO UPDATE SET (b) = ROW(COALESCE(x.b, now()))`: true,
		`INSERT INTO t VALUES (1), (f()) ON CONFLICT DO NOTHING`:                                                         false,
		`INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1 RETURNING "f" /* */ (b)`:                           false,
		`INSERT INTO t SELECT * FROM v ON CONFLICT DO NOTHING`:                                                           false,
		`INSERT INTO t TABLE v ON CONFLICT DO NOTHING`:                                                                   false,
		`WITH w AS (DELETE FROM u) INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING`:                                      false,
	} {
		if CallsNothing(scan(sql)) != want {
			t.Errorf("%s: want %v", sql, want)
		}
	}
}

func FuzzStatements(f *testing.F) {
	for _, c := range changes {
		f.Add(c.sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		var session Temporaries
		st := scan(sql)
		if session.ChangeOf(st) == Commits && CallsNothing(st) {
			t.Fatalf("%q is both a COMMIT and an INSERT", sql)
		}
	})
}

func TestDefinitions(t *testing.T) {
	pattern := regexp.MustCompile("(?i)" + ddlPattern)
	for source, want := range map[string]bool{
		`CREATE LOCAL TEMPORARY TABLE IF NOT EXISTS "Docs" (a int)`: true,
		`ALTER TABLE ONLY public.docs ADD org_id int`:               true,
		`EXECUTE 'SELECT 1 INTO TEMP docs'`:                         true,
		`EXECUTE format('CREATE TEMP VIEW %I AS TABLE t', name)`:    true,
		`EXECUTE 'CREATE TABLE pg_temp.do' || suffix`:               true,
		`EXECUTE 'CREATE TEMP TABLE scratch_' || suffix`:            false,
		`EXECUTE format('CREATE TABLE %I PARTITION OF docs', day)`:  false,
		`CREATE TEMP TABLE docs_copy AS TABLE docs`:                 false,
		`INSERT INTO docs VALUES (1); TRUNCATE TABLE docs`:          false,
	} {
		var matches [][]string
		for _, match := range pattern.FindAllString(source, -1) {
			matches = append(matches, []string{match})
		}
		if readDefinitions("", matches).covers("docs") != want {
			t.Errorf("%s: want %v", source, want)
		}
	}
}

var errAsked = errors.New("the server was asked")

type failingServer struct{}

func (failingServer) Ask([]*Query) error       { return errAsked }
func (failingServer) Transaction() Transaction { return Transaction{} }
func (failingServer) Isolate() string          { return "" }

func TestServerVersions(t *testing.T) {
	const text = "[[listener]]\nprotocol = 'postgres'\nlisten = '127.0.0.1:1'\nupstream = '127.0.0.1:2'\n[fence]\ntenant_column = 'org_id'\n"
	p, err := policy.Parse("test.toml", []byte(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, version := range []string{"10.0", "15.18 (Debian 15.18-0+deb12u1)", "19devel", ""} {
		lookup := Lookup{Server: failingServer{}, Policy: p, Version: version}
		_, err := lookup.Fetch(policy.TableName{Name: "t"})
		if !errors.Is(err, errAsked) {
			t.Errorf("%q: got %v, want the server's error", version, err)
		}
	}
	lookup := Lookup{Server: failingServer{}, Policy: p, Version: "9.6.24"}
	answer, err := lookup.Fetch(policy.TableName{Name: "t"})
	if err != nil {
		t.Fatal(err)
	}
	why := answer.Facts.Target.Binding().Obstacle()
	if why == nil || !strings.Contains(why.Why, "9.6.24") || !strings.Contains(why.Why, "10 to 18") {
		t.Errorf("an old server gives %v", why)
	}
}
