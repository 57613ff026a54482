package pgrewrite

import (
	"cmp"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// excluded is the server's name for the row that an INSERT proposes.
const excluded = "excluded"

// upsert spells the decision about INSERT ... ON CONFLICT.
func (b *builder) upsert(w *write, g *gate) *rewrite.Rejection {
	decided := &g.plan
	g.exact = true
	for _, f := range g.tenants {
		g.sent = append(g.sent, f.of(excluded))
	}
	if decided.Observing && !decided.Tenant.None() {
		b.suppose(w.insert, g)
	}
	if w.doNothing && decided.Miss != rewrite.Unjudged && len(decided.Checks) > 0 {
		return b.doNothing(w, g)
	}
	why := b.admit(w, w.insert, g)
	if why != nil || w.doNothing || decided.Miss == rewrite.Unjudged {
		return why
	}
	if len(decided.Checks)+len(decided.Voided) > 0 {
		b.unshadow(w, g)
	}
	why = cmp.Or(b.void(w.sets, 0, g), b.readConflictRows(w, g))
	if why != nil {
		return why
	}
	return b.guard(w, g)
}

// suppose has the guard judge an unstamped row by the tenant that a stamp would have given it.
func (b *builder) suppose(in *insertion, g *gate) {
	g.asText, g.exact = true, false
	if g.plan.Stamp != rewrite.Supposed {
		return
	}
	place := b.position(in, g.Table, g.tenants[0].Column)
	defaults, rows := b.countDefaults(in, place)
	switch {
	case place < 0 || defaults > 0 && defaults == rows:
		g.sent[0] = g.stamp()
	case defaults > 0:
		// The guard cannot tell which of the rows it has, so it takes every NULL for a DEFAULT.
		g.sent[0] = "COALESCE(" + cast(g.sent[0], textType) + ", " + g.stamp() + ")"
	}
}

// countDefaults counts the rows of a VALUES list, and those that have DEFAULT at a place.
func (b *builder) countDefaults(in *insertion, place int) (defaults, rows int) {
	if in.form != fromValues || place < 0 {
		return 0, 0
	}
	// Statements of one shape differ in which cells are DEFAULT.
	b.plan.Reusable = false
	b.st.EachRow(in.rows, func(cells []pglex.Span) bool {
		rows++
		if place >= len(cells) || pglex.IsDefault(b.st.Text[cells[place].Start:cells[place].End]) {
			defaults++
		}
		return true
	})
	return defaults, rows
}

// guard puts the checks around the app's own condition of DO UPDATE.
func (b *builder) guard(w *write, g *gate) *rewrite.Rejection {
	decided := &g.plan
	keys := b.candidates(&w.conflict, g.Table)
	miss := func(reason rewrite.Reason) string {
		if decided.Miss == rewrite.PassOver {
			return "false"
		}
		refusal := b.miss(decided.Action, b.markerAmong(keys, g, reason))
		if g.hasPermits() && !decided.Observing {
			// The permits come first, and those of a batch run only with its last row.
			return b.permit(g, excluded, refusal, false)
		}
		return refusal
	}
	guard, why := g.spell("true", miss, !decided.Observing)
	switch {
	case guard == "":
		return why
	case w.where.empty():
		b.insert(after(w.where.from-1), " WHERE "+guard+" ")
	case decided.Action == rewrite.Observed:
		b.observeCondition(w, g, keys, guard)
	default:
		b.wrap(w.where, " CASE WHEN "+guard+" THEN (", ") ELSE false END ")
	}
	b.expectNote(decided.Action)
	if decided.Has(rewrite.RowPolicies) && !decided.Observing {
		b.expectDenial(w, g, keys)
	}
	return nil
}

// miss spells what a guard does with the marker of a row out of reach.
func (b *builder) miss(action rewrite.Action, marker string) string {
	if action == rewrite.Inlined {
		// The cast fails, and quotes the marker. concat is never folded, so only a real conflict gets here.
		return marker + "::pg_catalog.bool"
	}
	if action == rewrite.Observed {
		return b.noteChanged(marker)
	}
	// The first marker stays in a setting that lasts for the transaction.
	setting := noteSetting(action)
	note := "COALESCE(" + readSetting(setting) + ", pg_catalog.set_config('" + setting + "', " + marker + ", true))"
	return note + " IS NULL"
}

// markerAmong spells the marker for whichever of the keys the rows collide on first.
func (b *builder) markerAmong(keys []*Key, g *gate, reason rewrite.Reason) string {
	if len(keys) == 0 {
		return b.marker(g, nil, "", reason)
	}
	marker := b.marker(g, keys[0], excluded, reason)
	stored := func(sql string) (string, bool) { return g.over(g.row, sql, g.mode) }
	if len(keys) > 1 && g.mayRead(g.columnsOf(keys[0], g.mode)...) {
		test, shown := g.collision(keys[0], stored, excluded, g.mode)
		if shown {
			return "CASE WHEN " + test + " THEN " + marker + " ELSE " + b.markerAmong(keys[1:], g, reason) + " END"
		}
	}
	return marker
}
