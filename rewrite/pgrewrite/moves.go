package pgrewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file deals with a SET list that may give a row another tenant or parent.

// A move is what a SET list does to the columns that say whose a row is.
type move struct {
	// row is the stored row as the list would leave it.
	row childRow
	// host is the value of one of those assignments, and hostField its column. It is empty if no value can carry a test.
	host      span
	hostField Field
}

// readMove reads what a SET list gives the columns. Its row has no name if the list leaves them all as they are.
func (b *builder) readMove(sets []assignment, columns []rewrite.ColumnID, g *gate) (move, *rewrite.Rejection) {
	var m move
	values := map[rewrite.ColumnID]string{}
	for _, a := range sets {
		spans, listed := b.assigned(a)
		for i, c := range a.columns {
			id := g.id(c.name)
			if !slices.Contains(columns, id) || g.plan.Kind == rewrite.Merge && g.binding.Keeps(id) {
				continue
			}
			if !listed || c.partial {
				return m, g.reject("it assigns " + c.name + ", which says whose the row is, from a row or in part")
			}
			f, _ := g.field(c.name)
			value := cmp.Or(f.Default, "NULL")
			if !b.isDefault(spans[i]) {
				value, m.host, m.hostField = b.text(spans[i]), spans[i], f
			}
			if !isSteady(value, g.mode) {
				return m, g.reject("it gives " + c.name + ", which says whose the row is, a value that a check could not evaluate again")
			}
			prefix, suffix := g.assigning(f, value)
			values[id] = asAssigned(prefix+value+suffix, f.Column)
		}
	}
	if len(values) == 0 {
		return m, nil
	}
	var list []string
	for _, id := range columns {
		f := g.fieldAt(id)
		list = append(list, cmp.Or(values[id], f.of(g.row))+" AS "+pglex.QuoteName(f.Name))
	}
	m.row = childRow{name: "fenceproxy_assigned", list: strings.Join(list, ", "), locks: g.plan.Kind == rewrite.Merge}
	return m, nil
}

func isSteady(sql string, mode pglex.Mode) bool {
	return readCell([]byte(sql), pglex.Span{End: len(sql)}, mode).steadiness == steady
}

// assigning returns what to put around a value so that it gets the type that an assignment to the field would give it.
func (g *gate) assigning(f Field, value string) (prefix, suffix string) {
	kind := readCell([]byte(value), pglex.Span{End: len(value)}, g.mode).kind
	switch {
	case kind != literalCell && kind != paramCell:
		return "(", ")"
	case f.Column.unifies() && f.Column.Declared == f.Column.Base:
		return "CASE WHEN true THEN ", " ELSE " + f.of(g.row) + " END"
	}
	return "CAST(", " AS " + f.Column.Declared + ")"
}

// asAssigned rounds and trims a value as the column does. A string that this cuts short fails the assignment itself.
func asAssigned(value string, c *Column) string {
	if isInteger(c.Base) {
		return cast(value, "bigint") // The column may have been widened.
	}
	return cast(value, c.Exact)
}

// carry has a move's host evaluate a test. A test in the WHERE could run on rows that the statement does not change.
func (b *builder) carry(m move, test string, g *gate) *rewrite.Rejection {
	if m.host.empty() {
		return g.reject("it gives DEFAULT to the columns that say whose the row is")
	}
	prefix, suffix := g.assigning(m.hostField, b.text(m.host))
	b.wrap(m.host, " CASE WHEN pg_catalog.num_nulls("+test+") IS NOT NULL THEN "+prefix, suffix+" END ")
	return nil
}

// parentKeys lists the columns that the plan's checks of that kind read.
func (g *gate) parentKeys(kind rewrite.CheckKind) (columns []rewrite.ColumnID) {
	for _, check := range g.plan.Checks {
		if check.Kind == kind {
			columns = append(columns, check.Lineage.Columns()...)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// readConflictRows names the rows that the guard of DO UPDATE compares with the stored one.
func (b *builder) readConflictRows(w *write, g *gate) *rewrite.Rejection {
	if len(g.binding.Lineages) == 0 {
		return nil
	}
	keys := g.parentKeys(rewrite.SameParent)
	moves := slices.ContainsFunc(keys, func(id rewrite.ColumnID) bool { return assigns(w.sets, g.Target, g.Columns[id]) })
	g.sentRow, g.meetsNewer = childRow{name: excluded, exact: true, locks: moves}, true
	b.expectNewParents(g)
	m, why := b.readMove(w.sets, g.parentKeys(rewrite.KeepsParent), g)
	g.assignedRow = m.row
	return why
}

// keepParents puts the KeepsParent checks of a MERGE into each arm that may move a row, and takes them out of the gate.
func (b *builder) keepParents(w *write, g *gate, miss func(rewrite.Reason) string) *rewrite.Rejection {
	keeps := func(check rewrite.Check) bool { return check.Kind == rewrite.KeepsParent }
	inArm := *g
	inArm.plan.Checks = slices.DeleteFunc(slices.Clone(g.plan.Checks), func(check rewrite.Check) bool { return !keeps(check) })
	g.plan.Checks = slices.DeleteFunc(slices.Clone(g.plan.Checks), keeps)
	for _, a := range w.arms {
		m, why := b.readMove(a.sets, inArm.parentKeys(rewrite.KeepsParent), &inArm)
		if why != nil {
			return why
		}
		if m.row.name == "" {
			continue
		}
		inArm.assignedRow = m.row
		guard, why := inArm.spell("true", miss, false)
		why = cmp.Or(why, b.carry(m, guard, g))
		if why != nil {
			return why
		}
	}
	return nil
}

// readInsertArms names the row that the INSERT arms of a MERGE would make of the current source row.
func (b *builder) readInsertArms(w *write, g *gate) *rewrite.Rejection {
	var list []string
	typed := *g
	typed.asText = false
	for _, id := range g.parentKeys(rewrite.SameParent) {
		f := g.fieldAt(id)
		for _, a := range w.arms {
			if a.action == insertRow && !isSteady(cmp.Or(b.cell(a.insert, b.position(a.insert, g.Table, f.Column)), f.Default, "NULL"), g.mode) {
				return g.reject("it gives " + f.Name + ", which says whose the row is, a value that a check could not evaluate")
			}
		}
		value, why := b.mergeValue(w, &typed, f)
		if why != nil {
			return why
		}
		list = append(list, asAssigned(value, f.Column)+" AS "+pglex.QuoteName(f.Name))
	}
	g.sentRow = childRow{name: "fenceproxy_new", list: strings.Join(list, ", ")}
	b.expectNewParents(g)
	return nil
}

// boundByParent spells a check of a bound that has a Lineage.
func (b *builder) boundByParent(sets []assignment, check rewrite.Check, g *gate) (string, *rewrite.Rejection) {
	if check.Kind == rewrite.CallersParent {
		return g.parentTest(check)
	}
	if b.surroundings().insertsInWith {
		return "", g.reject(parentIsNew)
	}
	m, why := b.readMove(sets, check.Lineage.Columns(), g)
	if why != nil {
		return "", why
	}
	g.assignedRow = m.row
	test, why := g.parentTest(check)
	if !g.plan.Tenant.None() {
		test = "(" + readSetting(g.plan.Tenant.Variable) + " IS NOT NULL OR " + test + ")"
	}
	return test, why
}
