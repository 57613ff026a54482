package pgrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file reports the rows that a bound leaves out, or under observe would leave out.
// Only a row that the app's own condition picks may count, and that condition keeps its indexes.

// missedMarker spells the marker of such a row, and has the trailer read it.
func (b *builder) missedMarker(g *gate) string {
	var key *Key
	for _, k := range g.Keys {
		if key == nil && k.isPlain() && !k.Exclusion {
			key = k
		}
	}
	b.expectNote(rewrite.Observed)
	return b.marker(g, key, "", rewrite.Missed)
}

// noteIfMissed spells a test that is always true, and notes a row that fails the bound's test.
func (b *builder) noteIfMissed(g *gate, test string) string {
	return "CASE WHEN " + test + " THEN true ELSE " + b.noteChanged(b.missedMarker(g)) + " END"
}

// observeBound notes the rows that an UPDATE or a DELETE changes although they fail the bound's test.
func (b *builder) observeBound(w *write, g *gate, test string) {
	note := b.noteIfMissed(g, test)
	value, f, found := b.hostValue(w, g.Target)
	switch {
	case found:
		// The server evaluates a new value for just the rows that it updates, however it has found them.
		prefix, suffix := (&skipCheck{builder: b, write: w, gate: g}).typing(b.cellOf(value), f)
		b.wrapInnermost(value, " CASE WHEN "+note+" THEN "+prefix, suffix+" END ")
	case w.where.empty():
		b.insert(after(w.where.from-1), " WHERE "+note+" ")
	default:
		// The copy never runs. It makes this the dearest of the conditions, which the server evaluates last.
		b.wrap(w.where, " (", ") AND CASE WHEN "+note+" THEN true ELSE ("+b.text(w.where)+") IS NULL END IS NOT NULL ")
	}
}

// wrapInnermost is wrap for a value that a permit may have wrapped already.
func (b *builder) wrapInnermost(s span, prefix, suffix string) {
	end := after(s.to - 1)
	b.insert(before(s.from), prefix)
	b.plan.patches = slices.Concat([]patch{{end, end, suffix}}, b.plan.patches)
}

// hostValue finds an assigned value that can stand inside a CASE.
func (b *builder) hostValue(w *write, t *Target) (span, Field, bool) {
	for _, a := range w.sets {
		values, listed := b.assigned(a)
		for i, c := range a.columns {
			f, _ := t.field(c.name)
			if !listed || c.partial || f.Column == nil {
				continue
			}
			kind := b.cellOf(values[i]).kind
			if kind != defaultCell && kind != rowCell && !b.hasCollation(values[i]) {
				return values[i], f, true
			}
		}
	}
	return span{}, Field{}, false
}

// hasCollation finds a value that may take its type from the column, although it is more than a literal or a parameter.
func (b *builder) hasCollation(value span) bool {
	value = unbracket(b.st, value)
	return find(b.st, value.from, value.to, func(i int) bool { return b.st.Is(i, "collate") }) >= 0
}

// cellOf classifies a value by its text, which ties the plan to this one statement.
func (b *builder) cellOf(value span) cell {
	st := b.st
	b.plan.Reusable = false
	return readCell(st.Text, pglex.Span{Start: before(value.from).offset(st), End: after(value.to - 1).offset(st)}, st.Mode)
}

// mayObserveBound makes the write an unverified one, unless the rows that it changes can be noted.
func (b *builder) mayObserveBound(w *write, g *gate) bool {
	why := b.unobservableBound(w, g.Target)
	if why != "" {
		g.plan.Action, g.plan.Why = rewrite.Unverified, why
	}
	return why == ""
}

// unobservableBound says why the rows that an UPDATE or a DELETE changes cannot be noted. It is empty if they can.
func (b *builder) unobservableBound(w *write, t *Target) string {
	if b.assignsUnsteadyOwner(w, t) {
		return "the tenant that it assigns cannot be evaluated twice"
	}
	if w.verb == mergeVerb {
		return ""
	}
	if t.RowSecurity && (w.where.empty() || len(t.columnsIn(b.text(w.where), b.st.Mode)) == 0) {
		return "its condition reads no column, so reading the tenant would put it under the table's SELECT policies"
	}
	_, _, hosted := b.hostValue(w, t)
	if !hosted && (t.View || b.joins(w) || b.hasSubquery(w.where)) {
		return "it finds its rows by a join, a subquery or a view, and assigns no value that could note them"
	}
	return ""
}

// assignsUnsteadyOwner reports whether a bound would repeat an expression that may have an effect.
func (b *builder) assignsUnsteadyOwner(w *write, t *Target) bool {
	if b.caller.Tenant.Value != "" {
		return false
	}
	sets, owners := slices.Clip(w.sets), t.binding.OwnerColumns()
	for _, a := range w.arms {
		sets = append(sets, a.sets...)
	}
	for _, a := range sets {
		values, listed := b.assigned(a)
		for i, c := range a.columns {
			if listed && slices.Contains(owners, t.id(c.name)) && b.cellOf(values[i]).steadiness != steady {
				return true
			}
		}
	}
	return false
}

// joins reports whether an UPDATE has FROM, or a DELETE has USING.
func (b *builder) joins(w *write) bool {
	if w.verb == updateVerb {
		return b.st.Is(w.sets[len(w.sets)-1].whole.to, "from")
	}
	return find(b.st, w.name.to, w.where.from, func(i int) bool { return b.st.Is(i, "using") }) >= 0
}

func (b *builder) hasSubquery(s span) bool {
	for i := s.from; i < s.to; i++ {
		if b.st.IsAny(i, "select", "table", "values") {
			return true
		}
	}
	return false
}

// reportsMisses reports whether an enforced bound can try a condition on the rows that it leaves out, and report them.
func (b *builder) reportsMisses(g *gate, condition span) bool {
	return b.verifiable() && !g.Distributed && !g.View && b.isHarmless(condition, g.Target)
}

// reportingBound bounds an UPDATE or a DELETE whose condition is harmless.
func (b *builder) reportingBound(w *write, g *gate, test string) {
	if w.where.empty() {
		b.insert(after(w.where.from-1), " WHERE CASE WHEN "+test+" THEN true ELSE "+b.leaveOut(g, w.where)+" END ")
		return
	}
	b.wrap(w.where, " (", ") AND CASE WHEN "+test+" THEN true ELSE "+b.leaveOut(g, w.where)+" END ")
}

// leaveOut spells a test that is always false, and notes a row that the condition picks, if that can be reported.
func (b *builder) leaveOut(g *gate, condition span) string {
	if !b.reportsMisses(g, condition) {
		return "false"
	}
	note := "NOT (" + noteSpared(b.missedMarker(g)) + ")"
	if condition.empty() {
		return note
	}
	return "CASE WHEN (" + b.text(condition) + ") THEN " + note + " ELSE false END"
}

// isHarmless reports whether a condition has no effect, and cannot fail on one row and not on another.
// It is then made of the table's stored columns, constants, parameters, comparisons and logic.
func (b *builder) isHarmless(condition span, t *Target) bool {
	st := b.st
	for i := condition.from; i < condition.to; i++ {
		switch {
		case st.Kind(i) == pglex.String || st.Kind(i) == pglex.Number || st.Kind(i) == pglex.Param:
			i = b.endOfCast(i)
		case st.IsAny(i, "and", "or", "not", "is", "null", "true", "false", "in", "between", "distinct", "from", "any", "all"):
		case st.IsAny(i, "current_date", "current_timestamp", "localtimestamp"):
		case st.IsName(i) && st.Symbol(i+1) == '(':
			if !st.IsAny(i, "lower", "upper", "coalesce", "now") || st.Symbol(i-1) == '.' {
				return false
			}
		case st.IsName(i) && st.Symbol(i+1) == '.':
			i++
		case st.IsName(i):
			// A view's computed column, or a virtual one, is an expression that may fail.
			f, _ := t.field(st.Name(i))
			if f.Column == nil || f.Column.Generated || st.IsAny(i, "select", "table", "like", "ilike") {
				return false
			}
		case st.Symbol(i) == '-' && st.Kind(i+1) == pglex.Number && b.isComparison(i-1):
		case st.Symbol(i) == '(' || st.Symbol(i) == ')' || st.Symbol(i) == ',':
		case !b.isComparison(i):
			return false
		}
	}
	return true
}

// isComparison reports whether a token is a byte of =, <>, !=, <, <=, > or >=, and of no other operator.
func (b *builder) isComparison(i int) bool {
	isPart := func(i int) bool { return slices.Contains([]byte("=<>!"), b.st.Symbol(i)) }
	const longest = 2
	from, to := i, i
	for from > i-longest && isPart(from-1) {
		from--
	}
	for to <= i+longest && isPart(to) {
		to++
	}
	return isPart(i) && slices.Contains([]string{"=", "<>", "!=", "<", "<=", ">", ">="}, string(b.st.Between(from, to)))
}

// endOfCast returns the last token of a constant or a parameter, together with any ::type or ::type[].
func (b *builder) endOfCast(i int) int {
	st := b.st
	if st.Symbol(i+1) != ':' || st.Symbol(i+2) != ':' || !st.IsName(i+3) || st.Symbol(i+4) == '(' || st.Symbol(i+4) == '.' {
		return i
	}
	if st.Kind(i+4) == pglex.Brackets && string(st.Bytes(i+4)) == "[]" {
		return i + 4
	}
	return i + 3
}
