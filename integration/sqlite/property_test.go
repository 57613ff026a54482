package sqlite_test

import (
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	tables = flag.Int("tables", 40, "how many random tables TestAgainstARowByRowOracle tries")
	seed   = flag.Uint64("seed", 1, "its seed")
)

// A generator makes tables and statements from few enough values that they often collide.
type generator struct{ *rand.Rand }

func (g generator) pick(options ...string) string { return options[g.IntN(len(options))] }

func (g generator) value() string {
	return g.pick("1", "'1'", "1.0", "'1.0'", "' 1'", "2", "'2'", "2.5", "'a'", "'A'", "'a '", "x'61'", "NULL", "NULL", "'1x'", "9007199254740993")
}

func (g generator) column(name string) string {
	return name + g.pick("", " TEXT", " INTEGER", " REAL", " NUMERIC", " BLOB", " VARCHAR(9)") +
		g.pick("", "", " COLLATE NOCASE", " COLLATE RTRIM") +
		g.pick("", "", " DEFAULT 1", " DEFAULT 'a'", " NOT NULL DEFAULT '2'", " DEFAULT (1 + 1)")
}

func (g generator) schema() string {
	id, suffix := "id "+g.pick("INTEGER PRIMARY KEY", "INTEGER PRIMARY KEY ON CONFLICT REPLACE", "INT PRIMARY KEY", "INTEGER"), ""
	if g.IntN(5) == 0 {
		id, suffix = "id INTEGER NOT NULL DEFAULT 1 PRIMARY KEY", " WITHOUT ROWID"
	}
	return "CREATE TABLE t (" + id + ", org_id " + g.pick("TEXT", "INTEGER", "TEXT COLLATE NOCASE") + ", " +
		g.column("a") + g.pick("", " UNIQUE", " UNIQUE ON CONFLICT REPLACE", " UNIQUE ON CONFLICT IGNORE") + ", " + g.column("b") + ", " +
		"g " + g.pick("TEXT", "INTEGER", "") + " AS (" + g.pick("a || b", "b + 1", "b = '1'") + "), tag INTEGER, merges INTEGER DEFAULT 0)" + suffix + ";" +
		"CREATE UNIQUE INDEX i ON t (" + g.pick("b", "b COLLATE NOCASE", "a, b", "b COLLATE BINARY DESC", "lower(b)", "a = 1, b", "g", "org_id, b", "b || '' COLLATE RTRIM") + ")" +
		g.pick("", "", " WHERE a = '1'", " WHERE a > 1", " WHERE b <> 'a'")
}

// An upsert can be sent whole, or a row at a time.
type upsert struct {
	verb, columns, clause string
	rows                  []string
	// tenant is that of every row, in one of the ways to spell it.
	tenant string
	source func(rows []string) string
}

func (u upsert) text(rows ...string) string {
	return u.verb + " INTO t (" + u.columns + ") " + u.source(rows) + u.clause
}

func (g generator) upsert(firstTag int) upsert {
	u := upsert{
		verb: g.pick("REPLACE", "REPLACE", "INSERT OR IGNORE", "INSERT"), tenant: g.pick("7", "'7'", "8", "'x'", "'X'", "NULL"),
		clause: g.pick("", "", "", " ON CONFLICT DO NOTHING", " ON CONFLICT DO UPDATE SET merges = merges + 1"),
		source: func(rows []string) string { return "VALUES (" + strings.Join(rows, "), (") + ")" },
	}
	if g.IntN(4) == 0 {
		u.source = func(rows []string) string { return "SELECT " + strings.Join(rows, " UNION ALL SELECT ") + " WHERE 1" }
	}
	columns := slices.DeleteFunc([]string{"id", "a", "b"}, func(string) bool { return g.IntN(4) == 0 })
	if len(columns) > 0 && g.IntN(8) == 0 {
		columns = append(columns, columns[0])
	}
	u.columns = strings.Join(append([]string{"org_id", "tag"}, columns...), ", ")
	for n := range 1 + g.IntN(3) {
		values := []string{u.tenant, fmt.Sprint(firstTag + n)}
		for _, column := range columns {
			if column == "id" {
				values = append(values, g.pick("1", "'2'", "3.0", "4", "5", "'6'"))
			} else {
				values = append(values, g.value())
			}
		}
		u.rows = append(u.rows, strings.Join(values, ", "))
	}
	return u
}

// crosses is the oracle. It sends the rows one at a time with no fence, and has SQLite itself show which rows each meets.
// A row that is skipped is sent again as a merge, which marks the row that it meets.
func (u upsert) crosses(t *testing.T, db *sql.DB, declaresIgnore bool) bool {
	mustExec(t, db, "BEGIN")
	defer mustExec(t, db, "ROLLBACK")
	foreign := func() []string {
		return mustQuery(t, db, "SELECT * FROM t WHERE org_id IS NOT "+u.tenant+" ORDER BY tag")
	}
	before := foreign()
	for _, row := range u.rows {
		result, err := db.Exec(u.text(row))
		if err != nil {
			return false
		}
		changes, _ := result.RowsAffected()
		if changes == 0 {
			marking := u
			marking.clause = " ON CONFLICT DO UPDATE SET merges = merges + 1"
			if declaresIgnore && u.verb == "INSERT" && u.clause == "" {
				marking.clause = " ON CONFLICT (a) DO UPDATE SET merges = merges + 1"
			}
			mustExec(t, db, marking.text(row))
		}
		if !slices.Equal(foreign(), before) {
			return true
		}
	}
	return false
}

// crossesUnskipped allows for the one refusal that the oracle does not foresee. A batch is refused if a row meets a
// foreign one through a key that declares REPLACE, even if another key's IGNORE would have passed that row by.
func (u upsert) crossesUnskipped(t *testing.T, db *sql.DB, schema string) bool {
	declaresBoth := strings.Contains(schema, "IGNORE") && strings.Contains(schema, "REPLACE")
	if !declaresBoth || u.verb != "INSERT" || u.clause != "" || len(u.rows) == 1 {
		return false
	}
	u.verb = "REPLACE"
	return u.crosses(t, db, false)
}

// A statement is refused if the oracle sees it meet a foreign row. Otherwise it does just what it does directly.
func TestAgainstARowByRowOracle(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		g := generator{rand.New(rand.NewPCG(*seed, 0))}
		direct, fenced := f.bare(t, ":memory:"), f.fenced(t, ":memory:", byOrg)
		direct.SetMaxOpenConns(1)
		fenced.SetMaxOpenConns(1)
		refusals, passes := 0, 0
		for range *tables {
			schema := "DROP TABLE IF EXISTS t; " + g.schema()
			mustExec(t, direct, schema)
			mustExec(t, fenced, schema)
			for n := range 15 {
				u := g.upsert(n * 10)
				query, before := u.text(u.rows...), dump(t, direct)
				_, err := fenced.Exec(query)
				var agrees bool
				if u.crosses(t, direct, strings.Contains(schema, "IGNORE")) || isViolation(err) && u.crossesUnskipped(t, direct, schema) {
					refusals++
					agrees = codeOf(err)&0xff == codeConstraint
				} else {
					passes++
					_, directErr := direct.Exec(query)
					// Where a statement has two faults, the fence may name the other.
					agrees = codeOf(err)&0xff == codeOf(directErr)&0xff && (err == nil) == (directErr == nil)
				}
				if !agrees || dump(t, fenced) != dump(t, direct) {
					t.Fatalf("%s\nwith %s\n%s\ngave %v\n got %s\nwant %s", schema, before, query, err, dump(t, fenced), dump(t, direct))
				}
			}
		}
		t.Logf("%d statements were refused, and %d were not", refusals, passes)
		if refusals < *tables || passes < *tables {
			t.Error("the statements do not cover both outcomes")
		}
	})
}
