package pgrewrite

import (
	"bytes"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// A rowStamp puts the connection's tenant into each row of a VALUES list that does not name one.
type rowStamp struct {
	rows int // the Rows token
	// cell is the tenant's place in a row, or -1 if the stamp goes after the last value.
	cell int
	// pads is set with no column list, where a row may end before the tenant's place.
	pads  bool
	value string
}

func (s *rowStamp) edit(text []byte, cells []pglex.Span) (Edit, bool) {
	// A cell such as (record).* stands for any number of values, so the places behind it are unknown.
	if slices.ContainsFunc(cells[:min(s.cell+1, len(cells))], func(cell pglex.Span) bool { return expands(text[cell.Start:cell.End]) }) {
		return Edit{}, false
	}
	if s.cell >= 0 && s.cell < len(cells) {
		cell := cells[s.cell]
		return Edit{cell.Start, cell.End, " " + s.value}, pglex.IsDefault(text[cell.Start:cell.End])
	}
	end := cells[len(cells)-1].End
	return Edit{end, end, strings.Repeat(", DEFAULT", max(0, s.cell-len(cells))) + ", " + s.value}, s.cell < 0 || s.pads
}

// expands reports whether a cell ends in a star, within any brackets.
func expands(cell []byte) bool {
	const space = " \t\r\n"
	rest, starred := bytes.CutSuffix(bytes.TrimRight(cell, ")"+space), []byte("*"))
	return starred && bytes.HasSuffix(bytes.TrimRight(rest, space), []byte("."))
}

// position returns the place of a column among the values of an insertion, or -1 if it has none.
// With no column list, the place may be past the end of the rows.
func (b *builder) position(in *insertion, t *Table, c *Column) int {
	if in.form == fromDefaults {
		return -1
	}
	if in.columns == nil {
		return slices.IndexFunc(t.Fields, func(f Field) bool { return f.Column == c })
	}
	return slices.IndexFunc(in.columns, func(listed column) bool {
		f, _ := t.field(listed.name)
		return f.Column == c
	})
}

// stamp gives the connection's tenant to the rows that omit the column or give DEFAULT.
func (b *builder) stamp(in *insertion, g *gate) {
	value := g.stamp()
	name, at := pglex.QuoteName(g.tenants[0].Name), b.position(in, g.Table, g.tenants[0].Column)
	if in.form == fromDefaults {
		b.replace(in.source, " ("+name+") VALUES ("+value+") ")
		return
	}
	omitted := at < 0
	if omitted {
		b.insert(before(in.list.to-1), ", "+name)
	}
	if in.form == fromValues {
		b.plan.stamps = append(b.plan.stamps, rowStamp{rows: in.rows, cell: at, pads: in.columns == nil, value: value})
		return
	}
	width, known := b.width(in.source)
	if in.columns == nil && known && width <= at {
		var names []string
		for _, f := range g.Fields[:width] {
			names = append(names, pglex.QuoteName(f.Name))
		}
		b.insert(after(in.list.from-1), " ("+strings.Join(append(names, name), ", ")+") ")
		omitted = true
	}
	if omitted {
		b.stampQuery(in.source, value)
	}
}

// stampQuery adds a column to a query. The server gives the literals and
// parameters of a lone SELECT their columns' types, which a query around it would spoil.
func (b *builder) stampQuery(source span, value string) {
	list, lone := b.selectList(source)
	switch {
	case !lone || b.st.Is(list.from, "distinct"):
		// DISTINCT would make text of a stamp that has no type.
		b.wrap(source, " SELECT *, "+value+" FROM (", ") fenceproxy_sent ")
	case list.empty():
		b.insert(after(list.to-1), " "+value+" ")
	default:
		b.insert(after(list.to-1), ", "+value+" ")
	}
}

// selectList returns the output list of a query's first SELECT, and whether that SELECT is the whole query.
func (b *builder) selectList(query span) (list span, lone bool) {
	st := b.st
	keyword := func(words ...string) func(int) bool {
		return func(i int) bool { return st.IsAny(i, words...) && !st.Is(i-1, "as") }
	}
	lone = find(st, query.from, query.to, keyword("union", "intersect", "except")) < 0
	if st.Symbol(query.from) == '(' {
		list, inner := b.selectList(span{query.from + 1, st.After(query.from) - 1})
		return list, lone && inner
	}
	at := find(st, query.from, query.to, keyword("select"))
	if at < 0 {
		return span{}, false
	}
	list.from = at + 1
	if st.Is(list.from, "distinct", "on") {
		list.from = st.After(list.from + 2)
	}
	ends := keyword("from", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "for",
		"union", "intersect", "except")
	list.to = find(st, list.from, query.to, func(i int) bool {
		return ends(i) && !st.IsAny(i-1, "distinct", "within", "collation")
	})
	if list.to < 0 {
		list.to = query.to
	}
	return list, lone
}

// width returns how many columns a query gives, if its text shows that.
func (b *builder) width(query span) (int, bool) {
	list, _ := b.selectList(query)
	if list.empty() {
		return 0, false
	}
	items := b.items(list)
	return len(items), !slices.ContainsFunc(items, b.isStar)
}
