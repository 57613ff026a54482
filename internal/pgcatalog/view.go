package pgcatalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// maxViewDepth bounds a stack of views, which can be a cycle.
const maxViewDepth = 16

// throughView returns the table under a view, with the view's columns as its fields.
func (l *Lookup) throughView(view *relation, definition string, depth int) (*relation, error) {
	name, sources, simple := readView([]byte(definition), l.Mode)
	if !simple || len(sources) != len(view.Fields) || depth == maxViewDepth {
		return view, l.behind(view)
	}
	h, err := l.askHead(name)
	if err != nil {
		return nil, err
	}
	if h == nil {
		return view, l.behind(view)
	}
	base, err := l.relation(h, depth+1)
	if err != nil {
		return nil, err
	}
	if base == nil {
		return view, l.behind(view)
	}
	for i, source := range sources {
		field := &view.Fields[i]
		field.Column = nil
		at := slices.IndexFunc(base.Fields, func(f pgrewrite.Field) bool { return f.Name == source })
		if at >= 0 {
			field.Column = base.Fields[at].Column
			if field.Default != "" && field.Column != nil {
				base.defaultsByPath = append(base.defaultsByPath, field.Column)
			}
			field.Default = cmp.Or(field.Default, base.Fields[at].Default)
		}
	}
	base.View = true
	base.Fields = view.Fields
	base.Names = append(base.Names, view.Stored)
	base.named = view.named
	base.invokerRights = base.invokerRights && hasInvokerRights(view.named)
	base.runsCode = true
	base.redefined = base.redefined || view.redefined
	base.byRole = base.byRole || view.byRole
	return base, nil
}

func hasInvokerRights(view head) bool {
	return slices.ContainsFunc([]string{"true", "on", "yes", "1"}, func(word string) bool {
		return strings.Contains(view[relOptions], "security_invoker="+word)
	})
}

// behind completes a view that does not rest on one table, with the names and columns of the tables that it reads.
func (l *Lookup) behind(view *relation) error {
	view.View, view.Complex = true, true
	var asking round
	columns := asking.add(3, behindQuery, view.named[relOID])
	err := asking.ask(l.Server)
	var table *pgrewrite.Table
	for _, row := range columns.Rows {
		name := policy.TableName{Schema: row[0], Name: row[1]}
		if table == nil || table.Stored != name {
			table = &pgrewrite.Table{Names: []policy.TableName{name}, Stored: name}
			view.Behind = append(view.Behind, table)
		}
		c := &pgrewrite.Column{Name: row[2]}
		table.Columns = append(table.Columns, c)
		table.Fields = append(table.Fields, pgrewrite.Field{Name: c.Name, Column: c})
	}
	return err
}

// readView reads a definition as the server prints it. For a view of one
// relation it returns that relation, and the column behind each of the view's, or "" where it is computed.
func readView(definition []byte, mode pglex.Mode) (base policy.TableName, sources []string, simple bool) {
	var st pglex.Statement
	if !st.Scan(definition, 0, mode) || st.Broken || st.Truncated || !st.Is(0, "select") {
		return base, nil, false
	}
	sources, i := selectList(&st)
	if st.Is(i, "only") {
		i++
	}
	if st.IsName(i) && st.Symbol(i+1) == '.' {
		base.Schema = st.Name(i)
		i += 2
	}
	if !st.IsName(i) {
		return base, nil, false
	}
	base.Name = st.Name(i)
	i++
	ends := func() bool { return st.Kind(i) == pglex.EOF || st.IsAny(i, "where", "order", "for") }
	if st.IsName(i) && !ends() {
		i++ // an alias
	}
	for j := i; j < len(st.Tokens); j = st.After(j) {
		if st.IsAny(j, "union", "intersect", "except") {
			return base, nil, false
		}
	}
	return base, sources, ends()
}

// selectList returns the source of each item of a SELECT, and the index of the token that follows FROM.
func selectList(st *pglex.Statement) (sources []string, next int) {
	item := 1
	for i := 1; st.Kind(i) != pglex.EOF; i = st.After(i) {
		last := st.Is(i, "from") && !st.Is(i-1, "distinct")
		if last || st.Symbol(i) == ',' {
			sources = append(sources, sourceOf(st, item, i))
			item = i + 1
		}
		if last {
			return sources, item
		}
	}
	return sources, len(st.Tokens)
}

// sourceOf returns the column that an item of the form [table.]column [AS name] shows.
func sourceOf(st *pglex.Statement, from, to int) string {
	if st.Is(to-2, "as") {
		to -= 2
	}
	if to-from == 3 && st.Symbol(from+1) == '.' && st.IsName(from) {
		from += 2
	}
	if to-from != 1 || !st.IsName(from) || st.IsAny(from, "user", "current_user", "true", "false", "null") {
		return ""
	}
	return st.Name(from)
}
