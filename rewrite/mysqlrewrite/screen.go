package mysqlrewrite

import (
	"iter"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A screen is a read by the keys that were sent. It cannot prove that a write is safe, so no write
// rests on it. It clears an INSERT IGNORE that skipped only the tenant's own rows, without the
// exclusive locks and the triggers that a guard would bring. In observe mode it is the estimate.

// screenRows is how many rows one screen reads for.
const screenRows = 100

// screenable reports whether the statement's text gives every row's tenant and keys.
func (p *Plan) screenable() bool {
	t := p.Target
	if p.s.insert.from == fromQuery || p.Doubt || len(t.table.Keys) == 0 {
		return false
	}
	needed := slices.Clone(t.tenants)
	for _, parts := range append([]mysqlcatalog.Key{{Parts: p.conflictKey}}, t.table.Keys...) {
		for _, part := range parts.Parts {
			if part.Column == "" || part.Prefix > 0 {
				return false
			}
			needed = append(needed, t.named(part.Column))
		}
	}
	if slices.ContainsFunc(needed, func(c *targetColumn) bool { return c.Generated || !c.Readable }) {
		return false
	}
	for r := range p.s.eachRow() {
		if len(r.values) != len(p.written) {
			return false
		}
		for i, c := range p.written {
			if value := &r.values[i]; !value.Constant() && value.Kind != mysqllex.ExprDefault && slices.Contains(needed, c) {
				return false
			}
		}
	}
	return true
}

// rowValue writes what the row gives a column.
func (w *writer) rowValue(c *targetColumn) {
	switch at := w.place(c); {
	case at >= 0 && w.row.values[at].Kind != mysqllex.ExprDefault:
		w.repeat(&w.row.values[at])
	case w.stamps && c == w.Target.tenants[0]:
		w.stamp()
	default:
		w.fallback(c)
	}
}

// Screens yields the queries that read for the statement's rows, or none if its keys cannot be known.
// Each returns one value for ScreenResult. Under the Ignore method the statement has run, and holds shared
// locks on the duplicates that it met. Given the names of those keys, the read locks no other rows.
func (p *Plan) Screens(q *Query, keys []string) iter.Seq[*Query] {
	return func(yield func(*Query) bool) {
		if !p.screenable() {
			return
		}
		var w writer
		n := 0
		for r := range p.s.eachRow() {
			if n%screenRows == 0 {
				w = p.writeTo(q)
				w.put("SELECT CAST(CONCAT(")
			}
			w.comma(n % screenRows)
			w.row, q.Subset = r, true
			w.screenRow(keys)
			if n++; n%screenRows == 0 || n == p.s.insert.rows {
				if w.put(") AS BINARY) LIMIT 1"); !yield(q) {
					return
				}
			}
		}
	}
}

func (w *writer) screenRow(keys []string) {
	w.put("COALESCE((SELECT MAX(")
	w.verdict()
	w.put(") FROM ", mysqlcatalog.Qualified(w.Target.name), " WHERE FALSE")
	for _, k := range w.Target.table.Keys {
		if len(keys) > 0 && !slices.Contains(keys, k.Name) {
			continue
		}
		for i, part := range k.Parts {
			w.put([]string{" OR ", " AND "}[min(i, 1)])
			c := w.Target.named(part.Column)
			w.compare(c.stored, c, "=", func() { w.rowValue(c) })
		}
	}
	if w.Method == Ignore {
		w.put(" LOCK IN SHARE MODE")
	}
	w.put("),9)")
}

// ScreenResult decodes a screen's value. It has a digit for each row: a verdict, or 9 if no stored row has its keys.
func ScreenResult(value string) (reason rewrite.Reason, outOfReach, unmatched bool) {
	for i := range len(value) {
		if reason, outOfReach = decodeReason(value[i : i+1]); outOfReach {
			return reason, true, unmatched
		}
		unmatched = unmatched || value[i] != '0'
	}
	return reason, false, unmatched || value == ""
}

// SeesOwnInserts reports whether the rows that one run inserts may trip the guard of a second:
// they may be out of its reach, or among those that it reads.
func (p *Plan) SeesOwnInserts() bool {
	return p.decided.Has(rewrite.Visible) || p.decided.Has(rewrite.CallersTenant) || p.s.holds(p.s.insert.source, "select", "table")
}
