package pgrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A skipCheck finds out whose rows a DO NOTHING skips for. That clause takes no guard, and as
// DO UPDATE it would fail on a key that the statement repeats. So a subquery in the statement's
// source looks up the sent keys, and does what a guard does at a row out of reach.
type skipCheck struct {
	*builder
	source
	write *write
	gate  *gate
	piped bool
	keys  []*Key
	// columns lists the sent columns that the check reads, and generated those that it computes from them.
	columns, generated []*Column
	// owners lists the columns that say whose a sent row is.
	owners []rewrite.ColumnID
	// onlyCompared lists the tenant columns that no key or policy reads.
	onlyCompared []*Column
	// complete is set if keys holds every key on which a sent row can be expected to collide.
	complete bool
}

// storedRow is the lookup's alias for the table.
const storedRow = "fenceproxy_stored"

// doNothing spells the decision about INSERT ... ON CONFLICT DO NOTHING, stamp and all.
func (b *builder) doNothing(w *write, g *gate) *rewrite.Rejection {
	c := b.skipCheck(w, g)
	if c == nil {
		why := b.admit(w, w.insert, g)
		g.plan.Action = rewrite.Unverified
		return why
	}
	if len(c.keys) == 0 {
		// Each key is NULL or minted, so no row can be skipped.
		return b.admit(w, w.insert, g)
	}
	// A recheck would see a collision where a trigger has dropped a new row, or has given it to another tenant.
	rechecks := b.verifiable() && !g.RevisesRows && len(b.plan.rechecks) < maxRechecks
	why := c.spell(rechecks)
	findsHidden := rechecks && c.findsHidden()
	if !c.complete || g.RowSecurity && !findsHidden {
		g.plan.Action = rewrite.Unverified
	}
	return why
}

// skipCheck returns nil if the sent tenant, or every sent key, cannot be known.
func (b *builder) skipCheck(w *write, g *gate) *skipCheck {
	// The check depends on the values in the statement.
	b.plan.Reusable = false
	lookup := *g
	lookup.row, lookup.exact = storedRow, false
	lookup.sentRow, lookup.meetsNewer = childRow{name: excluded}, false
	b.expectNewParents(&lookup)
	c := &skipCheck{builder: b, write: w, gate: &lookup, owners: g.binding.OwnerColumns()}
	if !g.mayRead() || b.surroundings().changed[w] || b.shape.block.mayRedefine(w.table) || !c.readSource() {
		return nil
	}
	if !c.pickWay(c.mayNeed()) {
		return nil
	}
	c.pickKeys()
	if len(c.keys) == 0 && !c.complete {
		return nil
	}
	c.pickColumns()
	return c
}

// pickWay decides whether the source is piped, and reports whether the check then knows whose each sent row is.
func (c *skipCheck) pickWay(needed []*Column) bool {
	c.piped = c.host() < 0
	if !c.piped && c.pipable {
		c.piped = slices.ContainsFunc(needed, c.hasUnknownCell)
	}
	return (!c.piped || c.pipable) && c.steadiness(c.ownerColumns()...) == steady
}

func (c *skipCheck) ownerColumns() (columns []*Column) {
	for _, id := range c.owners {
		columns = append(columns, c.gate.Columns[id])
	}
	return columns
}

// namesParent reports whether a column is part of the key to a parent.
func (c *skipCheck) namesParent(column *Column) bool {
	id := c.gate.idOf(column)
	return slices.ContainsFunc(c.gate.binding.Lineages, func(l *rewrite.Lineage) bool { return slices.Contains(l.Columns(), id) })
}

// mayNeed lists the columns that the check would read if it could know them all.
func (c *skipCheck) mayNeed() (columns []*Column) {
	g := c.gate
	for _, k := range c.candidates(&c.write.conflict, g.Table) {
		columns = append(columns, g.columnsOf(k, g.mode)...)
	}
	return append(columns, c.ownerColumns()...)
}

func (c *skipCheck) hasUnknownCell(column *Column) bool {
	if column.Generated {
		return slices.ContainsFunc(c.inputs(column), c.hasUnknownCell)
	}
	place := c.place(column)
	return place >= 0 && slices.ContainsFunc(c.rows, func(row []cell) bool { return row[place].steadiness == unknown })
}

// inputs lists the columns from which a generated one may be made.
func (c *skipCheck) inputs(column *Column) []*Column {
	return slices.DeleteFunc(c.gate.columnsIn(column.Default, c.gate.mode), func(input *Column) bool { return input.Generated })
}

// steadiness says how well the check can know what the server would store for the columns, in the worst row.
func (c *skipCheck) steadiness(columns ...*Column) (worst steadiness) {
	in := c.write.insert
	for _, column := range columns {
		_, shown := c.gate.fieldFor(column)
		place := c.place(column)
		switch {
		case column.Generated && shown:
			worst = max(worst, c.steadiness(c.inputs(column)...))
		case !shown, column.Triggered, place >= 0 && in.columns != nil && in.columns[place].partial:
			return unknown
		default:
			for row := range max(1, len(c.rows)) {
				_, level := c.value(column, row)
				worst = max(worst, level)
			}
		}
	}
	return worst
}

// pickKeys finds the keys that the server can skip for, and that can be looked up.
func (c *skipCheck) pickKeys() {
	g, target := c.gate, &c.write.conflict
	candidates := c.candidates(target, g.Table)
	arbiters := c.arbiters(candidates, target)
	c.complete = len(arbiters) > 0
	for _, k := range arbiters {
		columns := g.columnsOf(k, g.mode)
		level := c.steadiness(columns...)
		switch {
		case k.Exclusion || level == unknown || !g.mayRead(columns...) || c.meetsVariable(k):
			c.complete = false
		case c.sendsNull(k):
		case level == steady || !k.NullsEqual && k.isPlain():
			// NULL stands for a minted value, which is sound only where NULL collides with nothing.
			c.keys = append(c.keys, k)
		}
	}
}

// sendsNull reports whether one of the key's columns is NULL or minted in every row, so that no row collides on it.
func (c *skipCheck) sendsNull(k *Key) bool {
	return !k.NullsEqual && slices.ContainsFunc(k.Parts, func(part KeyPart) bool {
		if part.Column == nil || part.Column.Generated {
			return false
		}
		for row := range max(1, len(c.rows)) {
			value, _ := c.value(part.Column, row)
			if value != "NULL" {
				return false
			}
		}
		return true
	})
}

func (k *Key) isPlain() bool {
	return k.Predicate == "" && !slices.ContainsFunc(k.Parts, func(part KeyPart) bool { return part.Column == nil || part.Column.Generated })
}

// meetsVariable reports whether a DO block may declare a variable with the name of
// a column in the key's expressions. PL/pgSQL would call that name ambiguous.
func (c *skipCheck) meetsVariable(k *Key) bool {
	declared := func(column *Column) bool { return c.surroundings().variables[column.Name] }
	return c.shape.block != nil && !k.isPlain() && slices.ContainsFunc(c.gate.Columns, declared)
}

// pickColumns lists the columns in the statement's order, in which the server meets their parameters.
func (c *skipCheck) pickColumns() {
	g := c.gate
	var wanted []*Column
	for _, k := range c.keys {
		wanted = append(wanted, g.columnsOf(k, g.mode)...)
	}
	if c.findsHidden() {
		wanted = append(wanted, c.policyColumns()...)
	}
	for _, column := range c.ownerColumns() {
		if !slices.Contains(wanted, column) && !c.namesParent(column) {
			c.onlyCompared = append(c.onlyCompared, column)
		}
	}
	wanted = append(wanted, c.ownerColumns()...)
	for _, column := range g.Columns {
		if column.Generated && slices.Contains(wanted, column) {
			c.generated, wanted = append(c.generated, column), append(wanted, c.inputs(column)...)
		}
	}
	c.columns = slices.DeleteFunc(slices.Clone(g.Columns), func(column *Column) bool { return column.Generated || !slices.Contains(wanted, column) })
	slices.SortStableFunc(c.columns, func(a, b *Column) int { return c.place(a) - c.place(b) })
}

// findsHidden reports whether a sent row that has no visible match, once the
// statement has run, must have met a row that row-level security hides.
func (c *skipCheck) findsHidden() bool {
	g, given := c.gate, c.write.conflict.given
	if !g.RowSecurity || !c.complete || g.View {
		return false
	}
	// With a conflict target, the server inserts no row that the login could not read.
	return given || !g.Partitioned && g.ReadPolicy != "" && c.steadiness(c.policyColumns()...) == steady
}

// policyColumns lists the columns that tell whether the login could read a row which it has inserted.
func (c *skipCheck) policyColumns() []*Column {
	if c.write.conflict.given {
		return nil
	}
	return c.gate.columnsIn(c.gate.ReadPolicy, c.gate.mode)
}
