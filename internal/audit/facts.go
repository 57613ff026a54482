package audit

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// facts describes a table as the proxy's catalogs do, so that the audit judges by the proxy's own
// decision. Its columns and keys are in the table's order.
func (t *table) facts() *rewrite.Table {
	facts := &rewrite.Table{Names: []policy.TableName{t.name}}
	if t.partition() {
		facts.Names = []policy.TableName{t.root, t.name}
	}
	names := t.columnNames()
	for _, c := range t.columns {
		facts.Columns = append(facts.Columns, rewrite.Column{Name: c.name, Shown: []string{c.name}, NotNull: !c.nullable})
	}
	for _, k := range t.keys {
		var exact rewrite.Key
		for _, part := range k.parts {
			id := slices.Index(names, part.column)
			if id >= 0 && !part.inexact {
				exact.Columns = append(exact.Columns, rewrite.ColumnID(id))
			}
		}
		facts.Keys = append(facts.Keys, exact)
	}
	return facts
}

// factsThrough describes a table as a view reaches it. The audit does not trace a view's columns,
// so one counts as shown only under its own name.
func (t *table) factsThrough(view *table) *rewrite.Table {
	facts := t.facts()
	facts.Names = append(facts.Names, view.name)
	shown := view.columnNames()
	for i, column := range facts.Columns {
		if !containsFold(shown, column.Name) {
			facts.Columns[i].Shown = nil
		}
	}
	return facts
}

// bind applies the policy for a login that has no [[role]].
func (c *Catalog) bind(facts *rewrite.Table, p *policy.Policy) *rewrite.Binding {
	_ = rewrite.Trace(facts, p, relatives{Catalog: c}) // The catalog has been read, so no lookup fails.
	return rewrite.Bind(facts, p, policy.Role{})
}
