package sqliterewrite_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// FuzzPlan holds each plan against SQLite itself. A statement that compiles must still compile, as one statement with the
// same parameters, and one that runs must leave the foreign row of docs as it was. No SQL that is fuzzed can spell that row's tenant.
func FuzzPlan(f *testing.F) {
	statements, _ := goldenStatements(f)
	for _, text := range statements {
		f.Add(text)
	}
	b := newBed(f)
	const foreignRow = "SELECT quote(id) || quote(org_id) || quote(slug) || quote(body) FROM docs WHERE id = 1"
	_, err := b.db.Exec("INSERT INTO docs (id, org_id, slug, body) VALUES (1, hex(randomblob(16)), 'theirs', 'private'); PRAGMA max_page_count = 1000")
	check(f, err)
	before, err := b.query(foreignRow)
	check(f, err)

	f.Fuzz(func(t *testing.T, script string) {
		statement, rest := sqliterewrite.Read(script)
		if statement.Text+rest != script {
			t.Fatalf("Read gave %q and %q", statement.Text, rest)
		}
		plan := b.plan(t, statement)
		if statement.Verb != sqliterewrite.Write || strings.ContainsRune(script, 0) {
			return
		}
		alone := strings.TrimRight(statement.Text, "; ")
		if strings.Contains(alone, ";") || b.compile(alone) != nil {
			return
		}
		if plan.Rejection != nil && plan.Rejection.Cause == rewrite.Syntax && !strings.Contains(script, "tenant=") {
			t.Fatalf("SQLite reads it, and the fence does not: %v", plan.Rejection)
		}
		for _, sql := range slices.DeleteFunc([]string{plan.SQL, plan.Probe, plan.IfNoRow}, func(sql string) bool { return sql == "" }) {
			sent, more := sqliterewrite.Read(sql)
			err := b.compile(strings.TrimRight(sql, "; "))
			if err != nil || more != "" || sent.Params() != statement.Params() {
				t.Fatalf("%s\nbecame\n%s\n%v", script, sql, err)
			}
		}

		// A query could copy the foreign tenant, or run for ever.
		lower := strings.ToLower(script)
		if plan.Action != rewrite.Inlined || plan.Kind > rewrite.Replace || statement.Params() > 0 || strings.Contains(lower, "select") || strings.Contains(lower, "with") {
			return
		}
		tx, err := b.db.Begin()
		check(t, err)
		// These fail if the statement is refused, or if its OR ROLLBACK has ended the transaction.
		defer func() { _ = tx.Rollback() }()
		_, _ = tx.Exec(plan.SQL)
		var after string
		err = tx.QueryRow(foreignRow).Scan(&after)
		if err != nil || after != before[0][0] {
			t.Fatalf("%s\nleft the foreign row as %s, %v", plan.SQL, after, err)
		}
	})
}
