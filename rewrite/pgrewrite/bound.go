package pgrewrite

import (
	"cmp"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// bound adds the checks to the condition of an UPDATE or a DELETE. A row out of reach answers as a missing one.
func (b *builder) bound(w *write, g *gate) *rewrite.Rejection {
	test, why := b.reach(w.sets, g)
	why = cmp.Or(why, b.permitMove(w.sets, g))
	switch {
	case why != nil || test == "":
		return why
	case b.st.Is(w.where.from, "current", "of"):
		return g.reject("WHERE CURRENT OF takes no other condition")
	case g.plan.Miss == rewrite.Unjudged:
	case g.plan.Miss == rewrite.Report:
		if b.mayObserveBound(w, g) {
			b.observeBound(w, g, test)
		}
	case !b.joins(w) && b.reportsMisses(g, w.where):
		b.reportingBound(w, g, test)
	case w.where.empty():
		b.insert(after(w.where.from-1), " WHERE "+test+" ")
	default:
		// Under CASE, the app's condition could not use an index.
		b.wrap(w.where, " "+test+" AND (", ") ")
	}
	return nil
}

// boundMerge bounds each arm that changes a row. With no INSERT arm, a row that meets no arm is as good as missing.
func (b *builder) boundMerge(w *write, whole *gate) *rewrite.Rejection {
	observes := whole.plan.Miss == rewrite.Report && b.mayObserveBound(w, whole)
	for _, a := range w.arms {
		described := &rewrite.Write{Kind: rewrite.Update, Assigned: b.describeSets(a.sets, whole.Target, w.row, "")}
		described.Can, described.Unable = b.abilities(w, whole.Target)
		if a.action == deleteRow {
			described.Kind = rewrite.Delete
		}
		g := b.gate(w, whole.Target, described)
		if g.plan.Rejection != nil {
			return g.plan.Rejection
		}
		test, why := b.reach(a.sets, g)
		why = cmp.Or(why, b.permitMove(a.sets, g))
		switch {
		case why != nil:
			return why
		case test == "" || a.action == skipRow:
		case observes:
			b.whenTaken(a, b.noteIfMissed(g, test))
		case g.plan.Observing:
		case a.condition.empty():
			// The arm stays unconditional, so that the server still finds any arm behind it unreachable.
			b.insert(before(a.start), " "+b.text(a.head)+" AND CASE WHEN "+test+" THEN false ELSE NOT ("+b.leaveOut(g, a.condition)+") END THEN DO NOTHING ")
		default:
			b.wrap(a.condition, " CASE WHEN "+test+" THEN (", ") ELSE "+b.leaveOut(g, a.condition)+" END ")
		}
	}
	return nil
}

// reach spells the checks of a bound. It is empty if there are none.
//
// The server runs the cheapest condition first, and of equals the one that is written first. So each
// test is one call, with the setting read once in a subquery, and the app's conditions come after it.
func (b *builder) reach(sets []assignment, g *gate) (string, *rewrite.Rejection) {
	var tests []string
	g.asText = g.plan.Observing && !g.plan.Tenant.None()
	current := g.connection()
	if g.plan.Tenant.Value == "" && !g.Distributed {
		current = "(SELECT " + current + ")"
	}
	for _, check := range g.plan.Checks {
		if check.Lineage != nil {
			test, why := b.boundByParent(sets, check, g)
			if why != nil {
				return "", why
			}
			tests = append(tests, test)
			continue
		}
		if check.Kind == rewrite.CallersTenant {
			tests = append(tests, g.callersTenant(current))
			continue
		}
		test, why := b.assignedTenant(sets, check, g)
		if why != nil {
			return "", why
		}
		if !g.plan.Tenant.None() {
			test = "(" + current + " IS NOT NULL OR " + test + ")"
		}
		tests = append(tests, test)
	}
	return strings.Join(tests, " AND "), nil
}

// assignedTenant spells the test that the stored row already has the tenant that is being assigned.
func (b *builder) assignedTenant(sets []assignment, check rewrite.Check, g *gate) (string, *rewrite.Rejection) {
	a, i := nthColumn(sets, check.Index)
	values, listed := b.assigned(a)
	if !listed || a.columns[i].partial {
		return "", g.reject("it assigns the tenant column from a row, or in part")
	}
	f, _ := g.field(a.columns[i].name)
	value := b.text(values[i])
	if b.isDefault(values[i]) {
		value = cmp.Or(f.Default, "NULL")
	}
	// The value goes into this column anyway, and a parameter must keep the column's type.
	typed := *g
	typed.asText = false
	return typed.equal(f, value, false), nil
}
