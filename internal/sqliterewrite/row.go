package sqliterewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// excluded is SQLite's name for the sent row in a conflict clause.
const excluded = "excluded"

// maxExpression bounds the SQL for one value. Generated columns that build on one another can double it at each step.
const maxExpression = 64 << 10

// A row spells the value of each of its columns, as the table would store it.
type row func(rewrite.ColumnID) string

func (p *planner) columnName(id rewrite.ColumnID) string {
	return sqlitelex.QuoteName(p.table.Columns[id].Name)
}

// stored is the row that the write meets. Its values are bare columns, so one on the left of a
// comparison brings the column's own collation and affinity to it.
func (p *planner) stored(id rewrite.ColumnID) string {
	return sqlitelex.QuoteName(p.rowName) + "." + p.columnName(id)
}

// excludedAsSent is the sent row inside a conflict clause. On a rowid conflict SQLite has not yet
// given its values their affinity, so it is fit only for comparing with the stored row's column.
func (p *planner) excludedAsSent(id rewrite.ColumnID) string {
	return excluded + "." + p.columnName(id)
}

func (p *planner) excludedRow(id rewrite.ColumnID) string {
	return withAffinity(p.excludedAsSent(id), p.table.Columns[id].Affinity)
}

// withAffinity converts a value as a column does when it stores one. CAST alone would also convert what the column leaves be.
func withAffinity(value string, affinity sqlitecatalog.Affinity) string {
	number := "CAST(" + value + " AS NUMERIC)"
	switch affinity {
	case sqlitecatalog.Text:
		return "CASE WHEN typeof(" + value + ") IN ('integer', 'real') THEN CAST(" + value + " AS TEXT) ELSE " + value + " END"
	case sqlitecatalog.Numeric:
		// The column stores 1.0 as 1, which an expression such as lower() can tell apart.
		whole := "CAST(" + number + " AS INTEGER)"
		return "CASE WHEN " + whole + " = +" + value + " THEN " + whole + " WHEN " + number + " = +" + value + " THEN " + number + " ELSE " + value + " END"
	case sqlitecatalog.Real:
		return "CASE WHEN " + number + " = +" + value + " THEN CAST(" + value + " AS REAL) ELSE " + value + " END"
	default:
		return "+" + value
	}
}

func collate(value, collation string) string {
	return value + " COLLATE " + sqlitelex.QuoteName(collation)
}

// computed completes a row that has only its ordinary columns with the generated ones.
func (p *planner) computed(ordinary row) row {
	spelt := map[rewrite.ColumnID]string{}
	var complete row
	complete = func(id rewrite.ColumnID) string {
		column := &p.table.Columns[id]
		if column.Generated == nil {
			return ordinary(id)
		}
		if spelt[id] == "" {
			// A name in the expression may be a keyword that only looks like this column's, so a cycle must end.
			spelt[id] = "NULL"
			value := p.evaluate(column.Generated, complete)
			spelt[id] = "(SELECT " + withAffinity("v", column.Affinity) + " FROM (SELECT " + value + " AS v))"
		}
		return spelt[id]
	}
	return complete
}

// evaluate spells an expression from the schema over a row that is not in the table.
func (p *planner) evaluate(e *sqlitecatalog.Expr, r row) string {
	if len(e.Columns) == 0 {
		return "(" + e.SQL + ")"
	}
	var columns []string
	for _, id := range e.Columns {
		column := &p.table.Columns[id]
		// A compound subquery has the affinity of its last arm, so the expression compares the value as it would the column.
		typed := "(SELECT " + r(id) + " UNION ALL SELECT " + p.columnName(id) + " FROM " + qualifiedName(p.table) + " AS fenceproxy_typed WHERE 0)"
		columns = append(columns, collate(typed, column.Collation)+" AS "+p.columnName(id))
	}
	sql := "(SELECT " + e.SQL + " FROM (SELECT " + strings.Join(columns, ", ") + "))"
	if len(sql) > maxExpression {
		p.cannotSpell("the generated columns in a key of " + p.tableName() + " are too involved")
		return "NULL"
	}
	return sql
}

// qualifiedName spells a table's name with its schema, so that no CTE or temporary table can stand in for it.
func qualifiedName(table *sqlitecatalog.Table) string {
	return sqlitelex.QuoteName(table.Name.Schema) + "." + sqlitelex.QuoteName(table.Name.Name)
}

// keyValue spells one part of a row's key.
func (p *planner) keyValue(part sqlitecatalog.Part, r row) string {
	if part.Expr != nil {
		return "+" + p.evaluate(part.Expr, r)
	}
	return r(part.Column)
}

// storedKeyValue is keyValue for the stored row. That must be the innermost in scope, since the schema's expressions name its columns bare.
func (p *planner) storedKeyValue(part sqlitecatalog.Part) string {
	if part.Expr != nil {
		return "(" + part.Expr.SQL + ")"
	}
	return p.stored(part.Column)
}

// collides spells whether the stored row and the sent one have the same entry in a key.
func (p *planner) collides(key *sqlitecatalog.Key, sent row) string {
	var terms []string
	for _, part := range key.Parts {
		terms = append(terms, collate(p.storedKeyValue(part), part.Collation)+" = "+p.keyValue(part, sent))
	}
	if key.Where != nil {
		terms = append(terms, "("+key.Where.SQL+")", p.evaluate(key.Where, sent))
	}
	return strings.Join(terms, " AND ")
}

// A choice builds a CASE expression.
type choice struct{ arms strings.Builder }

func (c *choice) when(test, value string) { c.arms.WriteString(" WHEN " + test + " THEN " + value) }

// otherwise returns the expression. With no arms that is the value alone.
func (c *choice) otherwise(value string) string {
	if c.arms.Len() == 0 {
		return value
	}
	return "CASE" + c.arms.String() + " ELSE " + value + " END"
}

// around returns what goes before and after a last value that stays in the app's text.
func (c *choice) around() (prefix, suffix string) {
	return "CASE" + c.arms.String() + " ELSE (", ") END"
}

func not(test string) string { return "NOT (" + test + ")" }
