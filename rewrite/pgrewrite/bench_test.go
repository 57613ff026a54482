package pgrewrite

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// BenchmarkKnownShape is a session's work for an upsert like one that it has sent before.
func BenchmarkKnownShape(b *testing.B) {
	for _, rows := range []int{1, 1000, 10_000} {
		b.Run(fmt.Sprint(rows, "rows"), func(b *testing.B) {
			text := []byte("INSERT INTO docs (id, org_id, slug, body) VALUES " +
				strings.Repeat(", (123456, 'bolt', 'someone@example.com', 'a short title')", rows)[2:] +
				" ON CONFLICT (slug) DO UPDATE SET body = excluded.body, org_id = excluded.org_id RETURNING id")
			r, p := New("MARK"), policyWith(b, "")
			var st pglex.Statement
			st.Scan(text, 0, pglex.Mode{})
			planner, catalog := r.Planner(p, "app"), newCatalog(p)
			var out []byte
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				st.Scan(text, 0, pglex.Mode{})
				EffectOf(&st)
				out = out[:0]
				plan, _ := planner.Plan(&st, tenant.Claim{}, catalog)
				_ = spliced(&st, plan).Each(func(kept []byte, added string) error {
					out = append(append(out, kept...), added...)
					return nil
				})
			}
		})
	}
}

func BenchmarkNewShape(b *testing.B) {
	text, p := []byte("INSERT INTO docs (id, org_id) VALUES (1, 'a') ON CONFLICT (id) DO UPDATE SET body = excluded.body"), policyWith(b, "")
	var st pglex.Statement
	for b.Loop() {
		st.Scan(text, 0, pglex.Mode{})
		planFor(New("MARK"), &st, p)
	}
}

func BenchmarkNoUpsert(b *testing.B) {
	text := []byte("SELECT abalance FROM pgbench_accounts WHERE aid = 12345;")
	var st pglex.Statement
	b.ReportAllocs()
	for b.Loop() {
		st.Scan(text, 0, pglex.Mode{})
		if effect, _ := EffectOf(&st); effect != Plain || MayWrite(&st, false) {
			b.Fatal("took it for more than a read")
		}
	}
}

// BenchmarkDoNothing changes a value each time, so each statement is planned anew.
func BenchmarkDoNothing(b *testing.B) {
	for _, rows := range []int{1, 1000, 10_000} {
		b.Run(fmt.Sprint(rows, "rows"), func(b *testing.B) {
			text := []byte("INSERT INTO docs VALUES " + strings.Repeat(", (123456, 'bolt', 'someone@example.com', 'a title')", rows)[2:] + " ON CONFLICT DO NOTHING")
			p := policyWith(b, "")
			planner, catalog := New("MARK").Planner(p, "app"), newCatalog(p)
			var st pglex.Statement
			b.ReportAllocs()
			digit := bytes.IndexByte(text, '6')
			for b.Loop() {
				text[digit] ^= 1
				st.Scan(text, 0, pglex.Mode{})
				plan, _ := planner.Plan(&st, tenant.Claim{}, catalog)
				spliced(&st, plan)
			}
		})
	}
}
