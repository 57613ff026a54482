package mysqlcatalog

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// printed is the dialect of what SHOW CREATE prints. Every executable comment in it is code.
var printed = mysqllex.Dialect{Version: math.MaxInt}

// decodeDefinition takes from CREATE TABLE what SHOW COLUMNS leaves out.
func (t *Table) decodeDefinition(sql string) {
	var c mysqllex.Cursor
	for c.Open(printed, []byte(sql), 0, 0); !c.Over() && !c.TakePunct('('); {
		c.Next()
	}
	for more := true; more; more = c.TakePunct(',') {
		if c.IsAny("primary", "unique", "key", "fulltext", "spatial", "vector", "constraint", "check") ||
			c.Is("period") && c.Ahead().Is("for") || !c.Tok.IsName() {
			c.Expr(new(mysqllex.Expr))
			continue
		}
		name := string(mysqllex.Unquote(c.Src, c.Tok))
		if t.column(name) == nil { // the login has no privilege on it
			t.Columns = append(t.Columns, Column{Name: name, StoredName: name, Nullable: true})
		}
		c.Next()
		t.column(name).decodeAttributes(&c)
	}
	if c.SkipTo("engine"); c.Take("engine") && c.TakePunct('=') {
		t.Transactional = rollsBack(string(mysqllex.Unquote(c.Src, c.Tok)))
	}
}

func (col *Column) decodeAttributes(c *mysqllex.Cursor) {
	for !c.Over() && c.Tok.Punct != ',' && c.Tok.Punct != ')' {
		switch {
		case c.Take("default"):
			var value mysqllex.Expr
			c.Expr(&value, "on", "comment", "check", "invisible", "auto_increment", "with", "without", "column_format", "storage")
			switch text := c.Src[value.Start:value.End]; {
			case value.Kind == mysqllex.ExprNull:
				col.Default = ""
			case value.Kind == mysqllex.ExprLiteral && text[0] == '\'':
				col.Default = string(mysqllex.AppendString(nil, string(mysqllex.StringValue(printed, text))))
			case !strings.Contains(string(text), "/*"):
				col.Default = string(text)
			}
		case c.Take("as"):
			inside := *c
			for c.Skip(); inside.Tok.Start < c.Last; inside.Next() {
				if inside.Tok.IsName() {
					col.Sources = append(col.Sources, string(mysqllex.Unquote(c.Src, inside.Tok)))
				}
			}
		default:
			c.Skip()
		}
	}
}

// followView finds the stored table under a view, and which of its columns the view's stand for.
func (t *Table) followView(ask Querier, sql string, depth int) error {
	items, tables, ok := readView(sql, t.Names[0].Schema)
	if t.Sealed = !ok || depth == maxViewDepth; t.Sealed {
		return nil
	}
	for _, name := range tables {
		base, err := lookup(ask, name, depth+1)
		if t.Sealed = errors.Is(err, ErrDenied); t.Sealed {
			t.Joined = nil
			return nil
		} else if err != nil {
			return err
		}
		t.Joined = append(t.Joined, base)
	}
	if len(t.Joined) != 1 {
		return nil
	}
	base := t.Joined[0]
	if t.Joined, t.Sealed = nil, len(items) != len(t.Columns); t.Sealed {
		return nil
	}
	t.Names, t.Stored = slices.Concat(base.Names, t.Names), base.Stored
	t.Transactional, t.Partial, t.Sealed, t.Joined = base.Transactional, base.Partial, base.Sealed, base.Joined
	shownAs := func(name string) string {
		if at := slices.IndexFunc(items, func(item string) bool { return sameName(item, name) }); at >= 0 && name != "" {
			return t.Columns[at].Name
		}
		return ""
	}
	for i, item := range items {
		shown := &t.Columns[i]
		if under := base.column(item); under != nil {
			own := *shown
			*shown = *under
			shown.Name, shown.Readable, shown.Writable, shown.Invisible = own.Name, own.Readable, own.Writable, false
		} else {
			shown.StoredName, shown.Generated = "", true
		}
	}
	for _, k := range base.Keys {
		k.Parts = slices.Clone(k.Parts)
		for i := range k.Parts {
			k.Parts[i].Column = shownAs(k.Parts[i].Column)
		}
		t.Keys = append(t.Keys, k)
	}
	return nil
}

// readView returns the column under each item of a view's SELECT, where it is just a column, and its tables.
func readView(sql, schema string) (items []string, tables []policy.TableName, ok bool) {
	var c mysqllex.Cursor
	c.Open(printed, []byte(sql), 0, 0)
	c.SkipTo("as")
	for c.Take("as"); c.TakePunct('('); {
		continue
	}
	if !c.Take("select") {
		return nil, nil, false
	}
	for more := true; more; more = c.TakePunct(',') {
		var item mysqllex.Expr
		c.Expr(&item, "as", "from")
		name := ""
		if item.Kind == mysqllex.ExprColumn {
			name = string(mysqllex.Unquote(c.Src, item.Ref.Name()))
		}
		if items = append(items, name); c.Take("as") {
			c.Skip()
		}
	}
	if !c.Take("from") {
		return nil, nil, false
	}
	from, _ := c.Tables()
	for _, ref := range from {
		tables = append(tables, mysqllex.TableName(c.Src, ref.Table, schema))
	}
	return items, tables, len(tables) > 0
}
