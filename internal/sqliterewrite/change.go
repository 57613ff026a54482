package sqliterewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// planChange plans an UPDATE or a DELETE.
func (p *planner) planChange() {
	if p.target.Binding.LeftAlone() {
		return
	}
	m := p.decide(rewrite.Write{Kind: p.kind}, p.change)
	if p.kind == rewrite.Update {
		replaced := p.decideReplacing(p.target, p.resolutionFor, p.request.Caller, "it can replace another row of "+p.tableName()+" by changing a key")
		if replaced.Rejection != nil {
			p.note(replaced.Outcome)
		}
	}
	r := rows{assigned: p.assignedRow(m, nil)}
	switch {
	case p.plan.Rejection != nil:
	case p.plan.Observing:
		if m.Action == rewrite.Observed {
			p.probeChange(m, r)
			p.dropUnspellableProbe()
		}
	case p.resolution == sqlitecatalog.Replace:
		p.spellChange(m, r, p.pinKeys())
	default:
		p.spellChange(m, r, p.pinResolutions())
	}
}

func (p *planner) spellChange(m *meeting, r rows, pin string) {
	p.permitChange(m, r)
	p.bound(m, r, pin)
	if len(m.Checks) == 0 || p.unspellable != "" {
		return
	}
	// The probe is another text, so it has a planner of its own.
	prober := *p
	prober.edits = nil
	reporting := *m
	reporting.Miss = rewrite.Report
	reporting.Permits = nil
	prober.probeChange(&reporting, r)
	if prober.unspellable == "" {
		p.plan.IfNoRow = prober.edits.apply(p.Text)
	}
}

// decideReplacing decides about the rows that a write would delete through its table's keys, where no guard can stop it.
// The plan has a Rejection unless those rows are sure to be within reach.
func (w *write) decideReplacing(target *Target, resolution func(*sqlitecatalog.Key) sqlitecatalog.Resolution, caller tenant.Caller, why string) rewrite.Plan {
	table, binding := target.Facts, target.Binding
	var keys []rewrite.Key
	for i := range table.Keys {
		key := &table.Keys[i]
		if resolution(key) == sqlitecatalog.Replace && w.mayCollide(table, key) {
			keys = append(keys, binding.Table.Keys[i])
		}
	}
	// A virtual table's module may have keys of its own.
	unseen := table.Type == sqlitecatalog.Virtual && w.resolution == sqlitecatalog.Replace
	if unseen {
		keys = append(keys, rewrite.Key{})
	}
	if len(keys) == 0 {
		return rewrite.Plan{}
	}
	plan := binding.Decide(&rewrite.Write{Kind: rewrite.Replace, Route: rewrite.ByNamedKey, Keys: keys, Can: rewrite.CanInline}, caller)
	if len(plan.Checks) > 0 {
		return binding.Opaque(rewrite.Replace, rewrite.Form, why)
	}
	return plan
}

// mayCollide reports whether the write can bring a row into conflict on a key.
func (w *write) mayCollide(table *sqlitecatalog.Table, key *sqlitecatalog.Key) bool {
	if w.unreadable {
		return true
	}
	if w.kind == rewrite.Insert {
		// A rowid that SQLite picks is a free one.
		return key.Index != "" || slices.Contains(w.listedColumns(table), key.Parts[0].Column)
	}
	assignments, _ := w.describe(table, w.change)
	inputs := table.Inputs(key)
	return slices.ContainsFunc(assignments, func(a rewrite.Assignment) bool {
		return a.Value != rewrite.StoredValue && slices.Contains(inputs, a.Column)
	})
}

// bound narrows the statement to the rows that pass the checks. The terms stand apart, so that an index can serve them.
func (p *planner) bound(m *meeting, r rows, pin string) {
	var terms []string
	if pin != "" {
		var guard choice
		p.addPin(&guard, pin)
		terms = append(terms, guard.otherwise("1"))
	}
	for _, check := range m.Checks {
		terms = append(terms, p.passes(m, check, r))
	}
	if len(terms) > 0 {
		p.addCondition(p.change.where, strings.Join(terms, " AND "))
	}
}

func (p *planner) addCondition(where span, condition string) {
	if where.Len() == 0 {
		p.close(where.First-1, " WHERE "+condition)
		return
	}
	p.surround(where, "(", ") AND "+condition)
}

// permitChange puts the permits into one more assignment, which outranks the app's own to that column.
// In the WHERE they could be tested on a row that the app's condition leaves out.
func (p *planner) permitChange(m *meeting, r rows) {
	if len(m.Permits) == 0 {
		return
	}
	var guard choice
	p.addPermits(&guard, m, r)
	owners := []rewrite.ColumnID{m.Permits[0].Column}
	if m.Permits[0].Lineage != nil {
		owners = m.Permits[0].Lineage.Columns()
	}
	at := slices.IndexFunc(m.assigned, func(a assigned) bool { return slices.Contains(owners, a.column) })
	carrier := m.assigned[max(at, 0)]
	p.close(p.change.set.Limit-1, ", "+p.columnName(carrier.column)+" = "+guard.otherwise(p.copyOf(carrier.value, nil)))
}

// probeChange makes a statement that changes no row, and raises at the first that enforce would pass over or deny.
func (p *planner) probeChange(m *meeting, r rows) {
	var guard choice
	if p.change.where.Len() > 0 {
		// SQLite may test this term before the app's.
		guard.when("CASE WHEN "+p.copyOf(p.change.where, nil)+" THEN 0 ELSE 1 END", "0")
	}
	p.addChecks(&guard, m, r, nil)
	p.addPermits(&guard, m, r)
	p.addCondition(p.change.where, guard.otherwise(dropRow))
}

// dropUnspellableProbe lets an observed statement go without a verdict.
func (p *planner) dropUnspellableProbe() {
	if p.unspellable != "" {
		p.unspellable = ""
		p.giveUp(p.plan.WithoutVerdict())
	}
}
