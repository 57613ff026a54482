package mysqlrewrite

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// fixtures covers both servers, the modes that change the lexer, and policies that change the plan.
func fixtures(t testing.TB) []*fixture {
	return []*fixture{
		newFixture(t, mariaDB, "", "utf8mb4", ""),
		newFixture(t, mySQL, "ANSI_QUOTES,NO_BACKSLASH_ESCAPES", "utf8mb4", "strategy = 'verify'"),
		newFixture(t, mariaDB, "ORACLE,ANSI_QUOTES,MSSQL", "sjis", "updates = 'fence'¶[tenant]¶variable = 'v'¶comment = 'tenant'"),
		newFixture(t, mySQL, "", "latin1", "updates = 'fence'¶[[role]]¶user = 'app'¶tenant = 'a'¶visible = 'qty'"),
		newFixture(t, mySQL, "", "utf8mb4", "mode = 'observe'"),
	}
}

func seedStatements(f *testing.F) {
	golden, err := os.ReadFile("testdata/rewrites.golden")
	if err != nil {
		f.Fatal(err)
	}
	for line := range bytes.Lines(golden) {
		if sql, found := bytes.CutPrefix(line, []byte("in ")); found {
			f.Add(sql)
		}
	}
}

func tokensOf(d mysqllex.Dialect, sql []byte) (words []string, c mysqllex.Cursor) {
	for c.Open(d, sql, 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		words = append(words, strings.ToLower(string(sql[c.Tok.Start:c.Tok.End])))
	}
	return words, c
}

// FuzzRewrite checks that no upsert slips past Glance or Read, and that what is sent is one statement with the right placeholders.
func FuzzRewrite(f *testing.F) {
	seedStatements(f)
	all := fixtures(f)
	f.Fuzz(func(t *testing.T, sql []byte) {
		for _, fix := range all {
			s, p := fix.plan(t, sql)
			s.Redacted()
			if s.Kind == Upsert && Glance(sql, false)&MayUpsert == 0 {
				t.Fatal("Glance misses an upsert")
			}
			words, _ := tokensOf(fix.settings.dialect, s.Text)
			for i := range words {
				if s.Kind == Plain && words[0] == "insert" && slices.Equal(words[i:min(i+4, len(words))], []string{"on", "duplicate", "key", "update"}) &&
					!strings.HasSuffix(words[i-1], ".") && !slices.Contains(words[i+4:min(i+5, len(words))], ".") {
					t.Fatal("Read misses an upsert")
				}
			}
			if p.Method != AsSent {
				checkQueries(t, s, p)
			}
		}
	})
}

func checkQueries(t *testing.T, s *Statement, p *Plan) {
	check := func(q *Query, guarded bool) {
		words, c := tokensOf(s.settings.dialect, q.Text)
		params := s.params
		if q.Subset {
			params = len(q.Params)
		}
		if c.Unclosed || c.Params != params || slices.Contains(words, ";") || slices.ContainsFunc(q.Params, func(n int) bool { return n >= s.params }) {
			t.Fatalf("%q with %v is not one statement of %d placeholders", q.Text, q.Params, params)
		}
		if guarded && !slices.Contains(words, "~") {
			t.Fatalf("%q has no guard", q.Text)
		}
	}
	for read := range readsOf(p) {
		check(&Query{Text: []byte(read), Subset: true}, false)
	}
	var q Query
	p.First(&q)
	check(&q, p.Method == Inline && p.Action == rewrite.Inlined && len(s.insert.merges) > 0)
	switch p.Method {
	case Replace:
		for row := range p.Rows() {
			row.Insert(&q, true, row.Numbered(func(int, bool) bool { return true }))
			check(&q, true)
		}
	case Ignore, Screen:
		for q := range p.Screens(&q, nil) {
			check(q, false)
		}
	case Verify:
		p.Capturing(&q)
		check(&q, true)
	default:
	}
}

// FuzzCondition checks that a condition which passes stays inside its brackets, in every mode.
func FuzzCondition(f *testing.F) {
	f.Add(`qty > 0 || items.note = "a\"" AND id IN (SELECT 1) -- c`)
	f.Add(`DATE '2020-01-01' < created_at AND _latin1'a' = x'61'`)
	all := fixtures(f)
	_, plan := all[0].plan(f, []byte("REPLACE items (id) VALUES (1)"))
	f.Fuzz(func(t *testing.T, sql string) {
		if CheckCondition(sql) != nil {
			return
		}
		bound, err := plan.Target.qualify(sql)
		if err != nil {
			t.Fatal(err)
		}
		for _, fix := range all[:2] {
			var c mysqllex.Cursor
			c.Open(fix.settings.dialect, []byte("("+bound+") end"), 0, 0)
			if c.Skip(); !c.Is("end") || c.Ahead().Tok.Kind != mysqllex.End {
				t.Fatalf("%q escapes its brackets", bound)
			}
		}
	})
}

func FuzzTarget(f *testing.F) {
	f.Add("CREATE TABLE `t` (`org` int AS (`id` + 1), `id` char(1) DEFAULT 'a''' COMMENT 'b', KEY (`id`)) ENGINE=InnoDB", "bigint", false)
	f.Add("CREATE VIEW `t` AS select `items`.`org` AS `org`,1 AS `id` from `db`.`items` where 1", "text", true)
	fix := fixtures(f)[3]
	f.Fuzz(func(t *testing.T, definition, field string, view bool) {
		table, err := Lookup(func(sql string) ([][]string, error) {
			switch {
			case !strings.HasSuffix(sql, "`t`"):
				return askFixture(sql)
			case !strings.HasPrefix(sql, "SHOW CREATE"):
				return [][]string{{"org", field, field, field, "org", field, field, field}, {"id", "0", "k", "", field, "", "", "3"}}, nil
			case view:
				return [][]string{{"t", definition, "", ""}}, nil
			}
			return [][]string{{"t", definition}}, nil
		}, policy.TableName{Schema: "db", Name: "t"})
		if err != nil {
			return
		}
		target := NewTarget(table, fix.settings, fix.Policy, fix.Role)
		fix.targets["db\x00t\x00latin1"] = target
		for _, sql := range []string{"REPLACE t (id) VALUES (1)", "INSERT t (id) VALUES (1) ON DUPLICATE KEY UPDATE id = 2"} {
			_, p := fix.plan(t, []byte(sql))
			if p.First(new(Query)); !view && p.Action == rewrite.Unfenced {
				t.Fatal("a table with a tenant column is not fenced")
			}
		}
		_, _ = ParseSettings([]string{definition, field, field, field, field, field, field})
	})
}

func FuzzInquire(f *testing.F) {
	seedStatements(f)
	all := fixtures(f)
	f.Fuzz(func(_ *testing.T, sql []byte) {
		for _, fix := range all {
			Inquire(sql, fix.settings)
			WithCounts(sql, fix.settings, Counts{})
		}
	})
}
