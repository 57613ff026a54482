package pgrewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A skipCheck finds out whose rows a DO NOTHING skipped for. That clause takes
// no guard, and as DO UPDATE it would fail on a key that the statement repeats.
// So after a short result, a read looks up the sent keys.
type skipCheck struct {
	write *write
	gate  *gate
	keys  []keyCheck
	// complete is set if the keys are all that the server could have skipped for.
	complete bool
	// postMortem is set if the statement has failed, and only its error is in question.
	postMortem bool
	// with is the WITH clause that the source may read. outer is set if there is one that it does not hold.
	with  span
	outer bool
	// place is each column's position in the sent rows, or -1.
	place map[*Column]int
	width int // of a query's rows
}

// A keyCheck is the SQL about one key, over the sent row "excluded".
type keyCheck struct {
	columns []*Column
	lookup  string // NULL with no collision, empty for a row within reach, else a marker
	applies string // whether the sent row can collide on it at all
	unseen  string // the marker for a collision that the read cannot see
	// nullsEqual is set if NULL cannot stand for a value that is unknown.
	nullsEqual bool
}

// storedRow is the lookup's alias for the table.
const storedRow = "fenceproxy_stored"

// doNothing plans the check for INSERT ... ON CONFLICT DO NOTHING.
func (b *builder) doNothing(w *write, g *gate) *rewrite.Rejection {
	switch {
	case len(g.plan.Checks) == 0:
	case !b.verifiable():
		return g.reject(`DO NOTHING in a DO block or COPY cannot be checked, which do_nothing = "pass" allows`)
	case !b.checkSkips(w, g):
		g.plan.Outcome = g.plan.WithoutVerdict()
	}
	return nil
}

func (b *builder) checkSkips(w *write, g *gate) bool {
	candidates := b.candidates(&w.conflict, g.Table)
	c := b.skipCheck(w, *g, candidates)
	if c == nil {
		return false
	}
	if w.insert.form == fromQuery && c.steadiness(b.st, []byte(b.text(w.insert.source))) > minted {
		return false
	}
	b.plan.checks = append(b.plan.checks, &check{observe: g.plan.Observing, skips: c})
	return true
}

// skipCheck returns nil if the sent keys or the sent tenant cannot be known.
func (b *builder) skipCheck(w *write, g gate, candidates []*Key) *skipCheck {
	if !b.runs(w) || !g.mayRead() || w.insert.form == fromDefaults || w.insert.overridesUser ||
		slices.ContainsFunc(g.tenants, func(f Field) bool { return !g.sentAsIs(f.Column, w.insert) }) {
		return nil
	}
	g.row, g.exact = storedRow, false
	arbiters := b.arbiters(candidates, &w.conflict)
	c := &skipCheck{write: w, gate: &g, complete: len(arbiters) == len(candidates), place: map[*Column]int{}}
	if b.st.Is(0, "with") && w.whole.to == len(b.st.Tokens) {
		c.with = span{0, w.whole.from}
	} else {
		c.outer = b.st.Contains("with") && w.whole.from > 0
	}
	for _, column := range g.Columns {
		c.place[column] = b.position(w.insert, g.Table, column)
	}
	if w.insert.form == fromQuery {
		var known bool
		if c.width, known = b.width(w.insert.source); w.insert.columns != nil {
			c.width = len(w.insert.columns)
		} else if !known || c.width > len(g.Fields) {
			return nil
		}
	}
	for _, k := range arbiters {
		if key, ok := b.keyCheck(w, &g, k); ok {
			c.keys = append(c.keys, key)
		} else {
			c.complete = false
		}
	}
	if len(c.keys) == 0 {
		return nil
	}
	return c
}

// narrowed reports whether the connection's tenant can put a row out of reach that the written tenant owns.
func (g *gate) narrowed() bool {
	return g.plan.Has(rewrite.CallersTenant)
}

// runs reports whether running the statement, or for PREPARE executing it, runs the write where a check can follow.
func (b *builder) runs(w *write) bool {
	st := b.st
	if !st.Is(0, "explain") {
		return b.verifiable() && !st.Contains("no", "data")
	}
	for i := range w.whole.from {
		if st.IsAny(i, "analyze", "analyse") {
			b.plan.Reusable = false
			return !st.IsAny(i+1, "false", "off") && string(st.Bytes(i+1)) != "0"
		}
	}
	return false
}

// sentAsIs reports whether what the server stores for the column follows from what the statement sends.
func (g *gate) sentAsIs(c *Column, in *insertion) bool {
	if c.Generated {
		return !slices.ContainsFunc(g.sources(c), func(source *Column) bool {
			_, shown := g.fieldFor(source)
			return !shown || !g.sentAsIs(source, in)
		})
	}
	return !c.Triggered && !slices.ContainsFunc(in.columns, func(listed column) bool {
		f, _ := g.field(listed.name)
		return listed.partial && f.Column == c
	})
}

// sources lists the columns from which a generated one may be made.
func (g *gate) sources(c *Column) []*Column {
	if !c.Generated {
		return nil
	}
	return slices.DeleteFunc(g.columnsIn(c.Default, g.mode), func(source *Column) bool { return source.Generated })
}

func (b *builder) keyCheck(w *write, g *gate, k *Key) (keyCheck, bool) {
	key := keyCheck{columns: g.columnsOf(k, g.mode), nullsEqual: k.NullsEqual}
	if k.Exclusion || !g.mayRead(key.columns...) || slices.ContainsFunc(key.columns, func(c *Column) bool { return !g.sentAsIs(c, w.insert) }) {
		return key, false
	}
	// The innermost table takes the bare names, and an index serves only the expression as it stands.
	collision, ok := g.collision(k, func(sql string) (string, bool) {
		if g.View {
			return g.over(storedRow, sql, g.mode)
		}
		return "(" + sql + ")", true
	}, excluded, g.mode)
	verdict, why := g.spell("''", func(reason rewrite.Reason) string { return b.marker(g, k, excluded, reason) }, false)
	if !ok || why != nil {
		return key, false
	}
	table := string(b.st.Between(w.name.from, w.name.to))
	if !g.Partitioned {
		table = "ONLY " + table
	}
	key.lookup = "(SELECT " + cmp.Or(verdict, "''") + " FROM " + table + " " + storedRow + " WHERE " + collision + " LIMIT 1)"

	applies := []string{"true"}
	if values, _ := g.values(k, excluded, g.mode); !k.NullsEqual {
		applies[0] = "pg_catalog.num_nulls(" + strings.Join(values, ", ") + ") OPERATOR(pg_catalog.=) 0"
	}
	if k.Predicate != "" {
		predicate, _ := g.over(excluded, k.Predicate, g.mode)
		applies = append(applies, predicate)
	}
	key.applies = strings.Join(applies, " AND ")

	rowless, reason := *g, rewrite.Foreign
	if rowless.row = ""; g.RowSecurity {
		reason = rewrite.Hidden
	}
	key.unseen = b.marker(&rowless, k, excluded, reason)
	return key, true
}
