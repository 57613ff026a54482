package sqliterewrite

import (
	"slices"
	"strings"
	"testing"
)

func TestReadCutsAScript(t *testing.T) {
	want := []Statement{
		{Text: "; /* ; */ SELECT ';', [;], $a(;);"},
		{Text: "WITH replace AS (SELECT 1) SELECT replace(1, 2, 3);"},
		{Text: "WITH a AS (SELECT 1) REPLACE INTO t VALUES (1);", Verb: Write},
		{Text: "EXPLAIN QUERY PLAN DELETE FROM t;"},
		{Text: "EXPLAIN CREATE TRIGGER g DELETE ON t BEGIN SELECT 1; REPLACE INTO t VALUES (1); END;"},
		{Text: "CREATE TEMP TRIGGER g DELETE ON t BEGIN SELECT CASE WHEN 1 THEN 2 END; INSERT OR IGNORE INTO t VALUES (1); END;", Verb: Define, HoldsUpsert: true},
		{Text: "CREATE TABLE trigger (end);", Verb: Define},
		{Text: "SAVEPOINT s;", Verb: Begin},
		{Text: "ROLLBACK TRANSACTION TO s;", Verb: RollbackTo},
		{Text: "RELEASE s;", Verb: Release},
		{Text: "end; ; -- the last one keeps what follows", Verb: Finish},
	}
	var script strings.Builder
	for _, statement := range want {
		script.WriteString(statement.Text)
	}
	var got []Statement
	for rest := script.String(); rest != ""; {
		var statement Statement
		statement, rest = Read(rest)
		got = append(got, Statement{Text: statement.Text, Verb: statement.Verb, HoldsUpsert: statement.HoldsUpsert})
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	if testing.AllocsPerRun(10, func() { Read(script.String()) }) > 0 {
		t.Error("Read allocates")
	}
}

func TestParamsAreNumberedAsSQLiteDoes(t *testing.T) {
	for text, want := range map[string]int{"'?' -- ?": 0, "?, ?": 2, "?5, ?, ?2": 6, ":a, @a, :a, ?": 3, "$2, $1, $2": 2} {
		got := Statement{Text: text}.Params()
		if got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

func TestCheckCondition(t *testing.T) {
	for _, sound := range []string{
		"deleted_at IS NULL", "NOT gone AND a NOT IN (1, 2) -- why", "a ISNULL OR -b >= 2", "x ->> '$.a' IS NOT DISTINCT FROM 'b' COLLATE NOCASE",
		"EXISTS (SELECT 1 FROM grants g WHERE g.id = t.id)", "CASE WHEN lower(a) = 'b' THEN 1 ELSE 0 END", "a NOT NULL", "false",
	} {
		err := CheckCondition(sound)
		if err != nil {
			t.Errorf("%s: %v", sound, err)
		}
	}
	for _, unsound := range []string{"", "-- a", "a) OR (b", "a = 'b", "a = ?", "a::int = 1", "a; DROP TABLE t", "a, b", "a AND", "OR a", "a ILIKE b", "SELECT 1"} {
		if CheckCondition(unsound) == nil {
			t.Errorf("%q passes", unsound)
		}
	}
}

func TestAnErrorThatQuotesTheStatementIsNoSignal(t *testing.T) {
	for _, message := range []string{
		"bad JSON path: 'OTHER:stale:t;'", "bad JSON path: 'MARK:stale:t", "bad JSON path: 'MARK:unknown:t;'",
		"no such column: x in UPDATE t SET a = json_extract('0', 'MARK:stale:t;') at offset 9",
	} {
		_, found := ReadSignal("MARK", message)
		if found {
			t.Error(message)
		}
	}
}
