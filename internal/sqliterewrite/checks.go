package sqliterewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A meeting is one way in which a statement can meet a stored row, and the decision about it.
type meeting struct {
	rewrite.Plan
	// assigned has the column and the expression for each of the decision's assignments.
	assigned []assigned
	// where is the app's own condition, and may be empty.
	where span
}

type assigned struct {
	column rewrite.ColumnID
	value  span
}

// The rows that a check can name beside the stored one.
type rows struct {
	sent row
	// compared is the sent row for comparing with a stored column, which converts the value itself.
	compared row
	assigned row
}

// assignedRow is the stored row as a meeting's assignments would leave it. sent, which may be nil, stands in for excluded.
func (p *planner) assignedRow(m *meeting, sent row) row {
	return p.computed(func(id rewrite.ColumnID) string {
		at := slices.IndexFunc(m.assigned, func(a assigned) bool { return a.column == id })
		if at < 0 || m.Kind == rewrite.Merge && p.target.Binding.Keeps(id) {
			return p.stored(id)
		}
		value := p.copyOf(m.assigned[at].value, sent)
		column := &p.table.Columns[id]
		if p.replacesNull(column) {
			value = "coalesce(" + value + ", " + column.Default + ")"
		}
		return withAffinity(value, column.Affinity)
	})
}

// passes spells whether the stored row passes a check. It is never NULL.
func (p *planner) passes(m *meeting, check rewrite.Check, r rows) string {
	switch check.Kind {
	case rewrite.SameTenant:
		return p.orUnscoped(m, check, p.equalColumns(check.Columns, r.compared), r)
	case rewrite.SameParent:
		return p.orUnscoped(m, check, p.sameLineage(check.Lineage, r.sent), r)
	case rewrite.KeepsParent, rewrite.AssignedParent:
		return p.sameLineage(check.Lineage, r.assigned)
	case rewrite.CallersTenant:
		return p.stored(check.Columns[0]) + " IS " + sqlitelex.QuoteString(m.Tenant.Value)
	case rewrite.CallersParent:
		return p.hasTenant(check.Lineage, p.stored, m.Tenant.Value)
	case rewrite.AssignedTenant:
		return p.equalColumns(check.Columns, r.assigned)
	case rewrite.Visible:
		return p.isVisible(&p.target.visible[check.Index])
	case rewrite.SameKey:
		return p.equalColumns(check.Columns, r.compared) + " AND " + each(check.Columns, p.stored, " IS NOT NULL")
	default:
		p.cannotSpell("the policy asks for a check that SQLite does not have")
		return "0"
	}
}

func (p *planner) equalColumns(columns []rewrite.ColumnID, other row) string {
	return each(columns, func(id rewrite.ColumnID) string { return p.stored(id) + " IS " + other(id) }, "")
}

// each asks the same of several columns.
func each(columns []rewrite.ColumnID, r row, test string) string {
	var terms []string
	for _, id := range columns {
		terms = append(terms, r(id)+test)
	}
	return strings.Join(terms, " AND ")
}

func (p *planner) orUnscoped(m *meeting, check rewrite.Check, test string, r rows) string {
	if !check.OrUnscoped || !m.Tenant.None() {
		return test
	}
	return "(" + test + " OR " + p.unscoped(check, r) + ")"
}

// unscoped spells whether the sent row has no tenant.
func (p *planner) unscoped(check rewrite.Check, r rows) string {
	if check.Lineage != nil {
		return p.tenantOf(check.Lineage, r.sent) + " IS NULL"
	}
	return each(check.Columns, r.compared, " IS NULL")
}

// reason spells the field of a signal that says why a row failed a check.
func (p *planner) reason(m *meeting, check rewrite.Check, r rows) string {
	if p.kind != rewrite.Insert {
		return reasonPiece(rewrite.Missed)
	}
	var reason choice
	if m.Tenant.None() && (check.Kind == rewrite.SameTenant || check.Kind == rewrite.SameParent) {
		reason.when(p.unscoped(check, r), reasonPiece(rewrite.Unscoped))
	}
	return reason.otherwise(reasonPiece(check.Kind.Reason()))
}

// addChecks adds an arm for each check that the stored row can fail. Only CASE fixes the order, and so keeps
// the app's own expressions from a row out of reach. The row was met through one of the keys, if there are any.
func (p *planner) addChecks(guard *choice, m *meeting, r rows, keys []*sqlitecatalog.Key) {
	for _, check := range m.Checks {
		miss := "0"
		if m.Miss != rewrite.PassOver {
			miss = p.raise(Refused, p.reason(m, check, r), p.sparedPiece(m, r.sent), p.checkCrossing(m, r, keys), p.byKey(keys, r, p.keyPiece))
		}
		guard.when(not(p.passes(m, check, r)), miss)
	}
}

// byKey spells something of the first key on which the rows collide. With no keys, spell gets nil.
func (p *planner) byKey(keys []*sqlitecatalog.Key, r rows, spell func(*sqlitecatalog.Key) string) string {
	if len(keys) == 0 {
		return spell(nil)
	}
	var met choice
	for _, key := range keys[:len(keys)-1] {
		met.when(p.collides(key, r.compared), spell(key))
	}
	return met.otherwise(spell(keys[len(keys)-1]))
}

func (p *planner) isVisible(c *condition) string {
	for i := p.with.First; i < p.with.Limit; i = p.Skip(i) {
		name, isName := p.Name(i)
		startsCTE := p.IsAny(i-1, "with", "recursive", ",")
		if isName && startsCTE && slices.Contains(c.names, sqlitelex.Fold(name)) {
			p.cannotSpell("its WITH defines " + name + ", which the policy's visible names too")
		}
	}
	if sqlitelex.SameName(p.rowName, p.table.Name.Name) || len(c.Columns) == 0 {
		return "CASE WHEN (" + c.SQL + ") THEN 1 ELSE 0 END"
	}
	// The statement has an alias for the table, and the condition may use the table's own name.
	var columns []string
	for _, id := range c.Columns {
		columns = append(columns, p.stored(id)+" AS "+p.columnName(id))
	}
	return "EXISTS (SELECT 1 FROM (SELECT " + strings.Join(columns, ", ") + ") AS " + sqlitelex.QuoteName(p.table.Name.Name) + " WHERE (" + c.SQL + "))"
}

// addPermits adds an arm for each permit that a row can fail.
func (p *planner) addPermits(guard *choice, m *meeting, r rows) {
	for _, permit := range m.Permits {
		subject := [...]row{rewrite.SentRow: r.sent, rewrite.StoredRow: p.stored, rewrite.AssignedRow: r.assigned}[permit.Row]
		var other string
		if permit.Lineage != nil {
			other = p.hasOtherTenant(permit.Lineage, subject, m.Tenant.Value)
		} else {
			column := &p.table.Columns[permit.Column]
			other = collate(subject(permit.Column), column.Collation) + " <> " + tenantAs(m.Tenant.Value, column)
		}
		guard.when(other, p.raise(Denied, reasonPiece(permit.Reason), emptyPiece, p.permitCrossing(m, subject)))
	}
}
