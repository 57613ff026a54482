package sqliterewrite_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
)

// growing lists scripts that are a head, one part many times over, and a tail.
var growing = []struct{ name, head, part, tail string }{
	{"rows", "INSERT INTO docs (org_id, slug) VALUES (?, ?)", ", (?, ?)", " ON CONFLICT DO UPDATE SET body = 1"},
	{"stamped rows", "/*tenant='us'*/ INSERT OR IGNORE INTO docs (org_id, slug) VALUES (?, ?)", ", (?, ?)", ""},
	{"replaced rows", "REPLACE INTO docs (org_id, slug) VALUES (?, ?)", ", (?, ?)", ""},
	{"observed rows", "REPLACE INTO watched VALUES (?, ?)", ", (?, ?)", ""},
	{"long value", "REPLACE INTO docs (org_id, slug) VALUES ('us', '", "it''s; ", "')"},
	{"columns", "REPLACE INTO docs (org_id", ", slug", ") SELECT * FROM docs"},
	{"assignments", "INSERT INTO docs (id) VALUES (1) ON CONFLICT DO UPDATE SET body = 1", ", id = ?", ""},
	{"clauses", "REPLACE INTO docs (id) VALUES (1)", " ON CONFLICT (slug) DO UPDATE SET body = ?", ""},
	{"skipping clauses", "INSERT INTO docs (id) VALUES (1)", " ON CONFLICT (slug) DO NOTHING", ""},
	{"condition", "/*tenant='us'*/ UPDATE held SET name = 1 WHERE 0", " OR name = ?", ""},
	{"comments", "REPLACE INTO docs (id) VALUES (1)", " /*tenant='us'*/", ""},
	{"script", "", "REPLACE INTO docs (id) VALUES (1);", ""},
}

// BenchmarkGrowth plans each script at two sizes. Linear work shows the same time for each part at both.
func BenchmarkGrowth(b *testing.B) {
	bed := newBed(b)
	for _, g := range growing {
		for _, n := range []int{500, 5000} {
			b.Run(fmt.Sprintf("%s/%d", g.name, n), func(b *testing.B) {
				script := g.head + strings.Repeat(g.part, n) + g.tail
				for b.Loop() {
					for rest := script; rest != ""; {
						var statement sqliterewrite.Statement
						statement, rest = sqliterewrite.Read(rest)
						bed.plan(b, statement)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/part")
			})
		}
	}
}
