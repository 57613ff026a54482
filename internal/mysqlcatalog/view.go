package mysqlcatalog

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// maxViewDepth bounds the views that a lookup follows from one name.
const maxViewDepth = 16

// followView finds the stored table under a view, and which of its columns the view's stand for.
func (t *Table) followView(q questions, sql string) error {
	items, tables, ok := readView(sql, t.Names[0].Schema, q.printed())
	if !ok || q.depth == maxViewDepth {
		t.Sealed = true
		return nil
	}
	q.depth++
	for _, name := range tables {
		base, err := q.lookup(name)
		if errors.Is(err, ErrDenied) {
			t.Joined, t.Sealed = nil, true
			return nil
		}
		if err != nil {
			return err
		}
		// The view reads the stored table, and SHOW has described a temporary one that goes by its name.
		if base.Temporary {
			t.Joined, t.Sealed, t.Temporary = nil, true, true
			return nil
		}
		t.Joined = append(t.Joined, base)
	}
	if len(t.Joined) != 1 {
		return nil
	}
	base := t.Joined[0]
	t.Joined = nil
	if len(items) != len(t.Columns) {
		t.Sealed = true
		return nil
	}
	t.keysFromSnapshot = base.keysFromSnapshot
	t.foreignKeys, t.foreignKeysKnown = base.foreignKeys, base.foreignKeysKnown
	t.Names = slices.Concat(base.Names, t.Names)
	t.setStored(base.Stored)
	t.Transactional, t.Partial, t.Sealed, t.Joined = base.Transactional, base.Partial, base.Sealed, base.Joined
	shownAs := func(name string) string {
		if at := slices.IndexFunc(items, func(item string) bool { return sameName(item, name) }); at >= 0 && name != "" {
			return t.Columns[at].Name
		}
		return ""
	}
	for i, item := range items {
		shown := &t.Columns[i]
		under := base.column(item)
		if under != nil {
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
func readView(sql, schema string, printed mysqllex.Dialect) (items []string, tables []policy.TableName, ok bool) {
	var c mysqllex.Cursor
	c.Open(printed, []byte(sql), 0, 0)
	c.SkipTo("as")
	c.Take("as")
	for c.TakePunct('(') {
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
		items = append(items, name)
		if c.Take("as") {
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
