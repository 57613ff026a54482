package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// kind is what an INSERT, a REPLACE or a LOAD does to a stored row that it meets.
func (p *insertParts) kind() rewrite.Kind {
	switch {
	case p.replace:
		return rewrite.Replace
	case len(p.merges) > 0:
		return rewrite.Merge
	case p.ignore:
		return rewrite.Ignore
	}
	return rewrite.Insert
}

// resolve finds the columns that the statement names. One that is not there is left for the server to report.
// It reports false if the server may take such a name for a column all the same: the server matches
// letters with accents that Unicode's case folding does not.
func (p *Plan) resolve() (certain bool) {
	in, t := &p.s.insert, p.Target
	certain = true
	find := func(name mysqllex.Path) *targetColumn {
		text := mysqllex.Unquote(p.s.code, name.Name())
		c := t.column(text)
		if c == nil {
			p.Doubt = true
			certain = certain && isASCII(string(text))
		}
		return c
	}
	for _, name := range in.columns {
		p.written = append(p.written, find(name))
	}
	if len(in.columns) == 0 && (in.from == fromQuery || in.width > 0) {
		p.written = append(p.written, t.listed...)
	}
	p.merged = slices.Grow(p.merged, len(in.merges))
	for i := range in.merges {
		p.merged = append(p.merged, find(in.merges[i].Column))
	}
	p.Doubt = p.Doubt || in.from == fromValues && in.width != len(p.written)
	p.placeColumns()
	return certain
}

// placeColumns notes where each column stands in a row.
func (p *Plan) placeColumns() {
	t := p.Target
	for range t.columns {
		p.places = append(p.places, -1)
	}
	p.tenantAt = -1
	for at, c := range slices.Backward(p.written) {
		if c == nil {
			continue
		}
		p.places[c.index] = at
		if t.tenant != nil && c.id == t.tenant.id {
			p.tenantAt = at
		}
	}
}

// place returns where a column stands in a row, or -1.
func (p *Plan) place(c *targetColumn) int { return p.places[c.index] }

// describe tells the decision what an upsert does, once its columns have been resolved.
func (p *Plan) describe() {
	in, w := &p.s.insert, &p.write
	mayDefault := in.hasDefault && in.from != fromQuery
	if p.tenantAt >= 0 && !mayDefault || p.s.Kind == Load && p.Target.tenant != nil { // the rows of a file cannot be stamped
		w.Named = append(w.Named, p.Target.binding.Tenants[0])
	}
	if p.Doubt {
		w.Named = append(w.Named, rewrite.NoColumn)
	}
	w.Reveals = in.returning
	w.Assigned = slices.Grow(w.Assigned, len(p.merged))
	for i, c := range p.merged {
		value, assignment := &in.merges[i].Value, rewrite.Assignment{Column: c.storedID()}
		switch {
		case p.keepsValue(value, c):
			assignment.Value = rewrite.StoredValue
			w.Reveals = w.Reveals || value.Kind == mysqllex.ExprInsertID
		case p.isSent(value, c):
			assignment.Value = rewrite.SentValue
		}
		w.Assigned = append(w.Assigned, assignment)
	}
}

// isStored reports whether a name in an assignment certainly means that column of the stored row.
func (p *Plan) isStored(name mysqllex.Path, c *targetColumn) bool {
	table := name.Parent()
	if table.Name().IsName() && mysqllex.TableName(p.s.code, table, p.Target.name.Schema) != p.Target.name {
		return false
	}
	return c != nil && p.Target.column(mysqllex.Unquote(p.s.code, name.Name())) == c
}

// isSent reports whether an expression is the value that the row would have inserted in that column.
func (p *Plan) isSent(e *mysqllex.Expr, c *targetColumn) bool {
	in := &p.s.insert
	byAlias := e.Kind == mysqllex.ExprColumn && in.alias.IsName() && len(in.aliasColumns) == 0 &&
		string(mysqllex.Unquote(p.s.code, e.Ref.Qualifier())) == string(mysqllex.Unquote(p.s.code, in.alias))
	return c != nil && (e.Kind == mysqllex.ExprInserted || byAlias) && p.Target.column(mysqllex.Unquote(p.s.code, e.Ref.Name())) == c
}

// keepsValue reports whether an assignment gives the column its stored value, as id = LAST_INSERT_ID(id) does.
func (p *Plan) keepsValue(value *mysqllex.Expr, c *targetColumn) bool {
	passesInteger := value.Kind == mysqllex.ExprInsertID && c != nil && c.Class == mysqlcatalog.ClassInteger
	return (value.Kind == mysqllex.ExprColumn || passesInteger) && p.isStored(value.Ref, c)
}

// asksBy reports whether an expression hands the app a column's stored value, by LAST_INSERT_ID(id) or @id := id.
func (p *Plan) asksBy(value *mysqllex.Expr, column *targetColumn) bool {
	var c mysqllex.Cursor
	for c.Open(p.s.settings.dialect, p.s.code[:value.End], value.Start, 0); !c.Over(); {
		var e mysqllex.Expr
		switch {
		case c.Is("last_insert_id"):
			c.Primary(&e)
		case c.TakePunct(':') && c.TakePunct('='):
			c.Expr(&e)
		default:
			c.Next()
		}
		if p.keepsValue(&e, column) {
			return true
		}
	}
	return false
}
