package mysqlrewrite

import (
	"fmt"
	"strings"
	"testing"
)

func batch(rows int) []byte {
	const row = "(12345, 'tenant-1', 'someone@example.com', 'a short note')"
	return []byte("INSERT INTO items (id, org, sku, note) VALUES " + strings.Repeat(row+", ", rows-1) + row +
		" ON DUPLICATE KEY UPDATE note = VALUES(note)")
}

// rewriter does all that a session does to the text of an upsert.
func rewriter(t testing.TB, version string, sql []byte) func() {
	f := newFixture(t, version, "", "utf8mb4", "")
	f.Shapes = new(Shapes)
	var s Statement
	var p Plan
	var q Query
	return func() {
		if Glance(sql, false)&MayUpsert == 0 {
			t.Fatal("no upsert seen")
		}
		s.Read(sql, f.settings, false)
		if err := p.Make(&s, &f.Scope); err != nil || p.Method != Inline {
			t.Fatal(err, p.Action)
		}
		p.First(&q)
	}
}

func BenchmarkRewrite(b *testing.B) {
	for _, rows := range []int{1, 1000, 10000} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			rewrite := rewriter(b, mySQL, batch(rows))
			b.ReportAllocs()
			for b.Loop() {
				rewrite()
			}
		})
	}
}

func BenchmarkGlance(b *testing.B) {
	sql := []byte("SELECT c FROM sbtest1 WHERE id = 12345")
	for b.Loop() {
		Glance(sql, false)
	}
}

// TestRewriteAllocatesNothingForARow allows for the table's name and the decision's list of checks.
func TestRewriteAllocatesNothingForARow(t *testing.T) {
	for _, version := range []string{mariaDB, mySQL} {
		if n := testing.AllocsPerRun(10, rewriter(t, version, batch(100))); n > 2 {
			t.Errorf("%s: %v allocations", version, n)
		}
	}
}
