package pgrewrite

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

const (
	insertHead = "INSERT INTO docs (id, slug) "
	mergeTail  = " ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	oneUpsert  = insertHead + "VALUES (1, 's')" + mergeTail
)

// growing holds statements of which one part repeats. A # in that part stands for its number.
var growing = []struct{ name, head, part, tail string }{
	{"rows", insertHead + "VALUES (0, 's')", ", (#, 's')", mergeTail},
	{"skipped rows", insertHead + "VALUES (0, 's')", ", (#, 's')", " ON CONFLICT DO NOTHING"},
	{"WITH before skipped rows", "WITH m (k) AS (VALUES (1)) " + insertHead + "VALUES (0, 's')", ", ((SELECT # FROM m LIMIT 1), 's')", " ON CONFLICT DO NOTHING"},
	{"skipped select list", insertHead + "SELECT 0, 's'", ", '#'", " ON CONFLICT DO NOTHING"},
	{"string", insertHead + "VALUES (1, E'", `on conflict \' ''; `, "')" + mergeTail},
	{"comments", oneUpsert, " /*tenant='a'*/", ""},
	{"assignments", oneUpsert, ", id = #", ""},
	{"condition", oneUpsert + " WHERE true", " OR docs.id = #", ""},
	{"union", insertHead + "SELECT 0, 's'", " UNION ALL SELECT #, 's'", mergeTail},
	{"CTEs", "WITH a AS (SELECT)", ", a# AS (" + oneUpsert + ")", " SELECT"},
	{"skipping CTEs", "WITH a AS (SELECT)", ", a# AS (" + insertHead + "VALUES (1, 's') ON CONFLICT DO NOTHING)", " SELECT"},
	{"arms", "MERGE INTO docs USING s ON true", " WHEN NOT MATCHED AND n = # THEN INSERT VALUES (1, '#')", " WHEN MATCHED THEN DELETE"},
	{"script of one shape", "", oneUpsert + ";", ""},
	{"script of new shapes", "", "INSERT INTO docs AS a# VALUES (1)" + mergeTail + ";", ""},
	{"DO block", "DO $$ BEGIN ", oneUpsert + "; ALTER TABLE docs ADD c# int; CREATE RULE r AS ON DELETE TO t DO NOTHING;", " END $$"},
	{"DO block that executes", "DO $$ BEGIN EXECUTE ''", " || 'INSERT INTO tags VALUES (#) ON CONFLICT DO NOTHING;'", "; END $$"},
	{"DO block of words", "DO $$ BEGIN ", "table search_path rename to a. ", "END $$"},
	{"verbs", "", "INSERT INTO DELETE FROM t UPDATE t SET ", "conflict do"},
}

func repeated(head, part, tail string, n int) []byte {
	text := []byte(head)
	for i := range n {
		text = append(text, strings.ReplaceAll(part, "#", fmt.Sprint(i))...)
	}
	return append(text, tail...)
}

func growthPolicy(t testing.TB) *policy.Policy {
	return policyWith(t, "updates = 'fence'\n[tenant]\ncomment = 'tenant'\nsetting = 'app.org'")
}

// fence does all that a session does with a text, with no shape known beforehand.
func fence(text []byte, p *policy.Policy) {
	planner, catalog := New("MARK").Planner(p, "app"), newCatalog(p)
	var st pglex.Statement
	var edits []Edit
	for at := 0; at < len(text) && st.Scan(text, at, pglex.Mode{}); at = st.End {
		EffectOf(&st)
		plan, _ := planner.Plan(&st, tenant.Claim{}, catalog) // this catalog cannot fail
		if plan != nil {
			edits = plan.AppendEdits(edits, &st)
		}
	}
}

// BenchmarkGrowth runs each statement at two sizes. Linear work shows the same time for each part at both.
func BenchmarkGrowth(b *testing.B) {
	p := growthPolicy(b)
	for _, g := range growing {
		for _, n := range []int{500, 5000} {
			b.Run(fmt.Sprintf("%s/%d", g.name, n), func(b *testing.B) {
				text := repeated(g.head, g.part, g.tail, n)
				b.ReportAllocs()
				for b.Loop() {
					fence(text, p)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/part")
			})
		}
	}
}

// A list of assignments that no server would take must not reach the parser, whose tree is some 200 times its size.
func TestLongAssignmentList(t *testing.T) {
	text, p := repeated(oneUpsert, ",a=1", "", 200_000), growthPolicy(t)
	var st pglex.Statement
	st.Scan(text, 0, pglex.Mode{})
	var start, end runtime.MemStats
	runtime.ReadMemStats(&start)
	plan := planFor(New("MARK"), &st, p)
	runtime.ReadMemStats(&end)
	if plan.Rejection == nil || !strings.Contains(plan.Rejection.Why, "too many columns") {
		t.Errorf("its rejection is %v", plan.Rejection)
	}
	allocated := int(end.TotalAlloc - start.TotalAlloc)
	if allocated > 16*len(text) {
		t.Errorf("planning %d bytes allocated %d", len(text), allocated)
	}
}
