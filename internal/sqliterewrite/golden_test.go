package sqliterewrite_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const goldenFile = "testdata/plans.golden"

// goldenStatements returns the first line of each paragraph.
func goldenStatements(t testing.TB) (statements []string, golden string) {
	text, err := os.ReadFile(goldenFile)
	check(t, err)
	for paragraph := range strings.SplitSeq(string(text), "\n\n") {
		first, _, _ := strings.Cut(paragraph, "\n")
		statements = append(statements, first)
	}
	return statements, string(text)
}

func TestGolden(t *testing.T) {
	b := newBed(t)
	statements, want := goldenStatements(t)
	var paragraphs []string
	for _, text := range statements {
		statement, _ := sqliterewrite.Read(text)
		plan := b.plan(t, statement)
		paragraph := fmt.Sprintf("%s\n=> %s", text, plan.Action)
		switch {
		case plan.Rejection != nil:
			paragraph += ": " + plan.Rejection.Why
		case plan.Probe != "":
			paragraph += ", after\n" + plan.Probe
		case plan.Changed():
			paragraph += "\n" + plan.SQL
		}
		paragraphs = append(paragraphs, paragraph)
		if !*update && !strings.Contains(want, paragraph+"\n") {
			t.Errorf("the plan has changed; -update accepts it\n%s", paragraph)
		}
	}
	if *update {
		check(t, os.WriteFile(goldenFile, []byte(strings.Join(paragraphs, "\n\n")+"\n"), 0o600))
	}
}

func TestAnOffsetIsMappedBack(t *testing.T) {
	const text = "INSERT INTO docs (slug) VALUES (first) ON CONFLICT (slug) DO UPDATE SET id = 1 RETURNING last /*tenant='us'*/"
	statement, _ := sqliterewrite.Read(text)
	plan := newBed(t).plan(t, statement)
	for _, word := range []string{"INSERT", "first", "last"} {
		got := plan.OriginalOffset(strings.Index(plan.SQL, word))
		if got != strings.Index(text, word) {
			t.Errorf("%s is not at %d", word, got)
		}
	}
}

// A lookup that scanned the table would make a batch quadratic.
func TestEveryLookupUsesAnIndex(t *testing.T) {
	b := newBed(t)
	_, err := b.db.Exec(`CREATE TABLE wide (id INTEGER PRIMARY KEY, org_id, a TEXT COLLATE NOCASE, b REAL, c, g AS (b + 1) UNIQUE);
		CREATE UNIQUE INDEX by_columns ON wide (a COLLATE BINARY DESC, b);
		CREATE UNIQUE INDEX by_expression ON wide (lower(a) COLLATE RTRIM, CAST(b AS TEXT));
		CREATE UNIQUE INDEX by_part ON wide (c) WHERE wide.b > 0 AND "a" IS NOT NULL`)
	check(t, err)
	for _, text := range []string{"REPLACE INTO wide VALUES (1, 2, 3, 4, 5), (6, 7, 8, 9, 0)", "REPLACE INTO wide VALUES (1, 2, 3, 4, 5)", "REPLACE INTO parts VALUES (1, 2, 3), (4, 5, 6)"} {
		statement, _ := sqliterewrite.Read(text)
		steps, err := b.query("EXPLAIN QUERY PLAN " + b.plan(t, statement).SQL)
		check(t, err)
		spelt := fmt.Sprint(steps)
		if !strings.Contains(spelt, "SEARCH") || regexp.MustCompile(`SCAN (wide|parts|fenceproxy_parent)|AUTOMATIC`).MatchString(spelt) {
			t.Errorf("%s: %s", text, spelt)
		}
	}
}
