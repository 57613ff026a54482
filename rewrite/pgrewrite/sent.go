package pgrewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file gets the sent rows to a skipCheck, in one of two ways. Where the keys in a VALUES
// list can be evaluated twice, the check copies them, and the list stays as it is. Any
// other source is piped: it runs once, in a WITH query that the INSERT and the check both read.

const (
	sourceName = "fenceproxy_source"
	// voidOID is the type of the NULLs that stand for the columns which a source turns out not to have.
	voidOID = "2278"
)

// A source is what is known of the rows that an INSERT sends.
type source struct {
	// rows holds the cells of a VALUES list, and untyped the first token of each output of a SELECT that has no type, by place.
	rows    [][]cell
	untyped map[int]int
	// fields lists the columns that get a value, by place, and places is its inverse. With open, the source may end sooner.
	fields []Field
	places map[*Column]int
	open   bool
	// pipable is set if the source means the same inside a WITH query.
	pipable bool
}

// readSource reports false for a source that does not fit its columns, which the server
// will reject, and for VALUES with a cell such as record.*, which hides the places of the others.
func (c *skipCheck) readSource() bool {
	in, st := c.write.insert, c.st
	width, known := 0, true
	switch in.form {
	case fromValues:
		st.EachRow(in.rows, func(spans []pglex.Span) bool {
			row := make([]cell, len(spans))
			for i, span := range spans {
				row[i] = readCell(st.Text, span, st.Mode)
				known = known && span.End > span.Start && !expands(st.Text[span.Start:span.End])
			}
			c.rows, width = append(c.rows, row), len(row)
			known = known && width == len(c.rows[0])
			return known
		})
		if !known {
			return false
		}
	case fromQuery:
		width, known = c.width(in.source)
	}
	c.findFields(width, known)
	c.pipable = !slices.ContainsFunc(in.columns, func(listed column) bool { return listed.partial }) && c.valuesArePipable() && c.findItems()
	return !known || width == len(c.fields)
}

func (c *skipCheck) findFields(width int, known bool) {
	for _, listed := range c.write.insert.columns {
		f, _ := c.gate.field(listed.name)
		f.Name = listed.name // The facts may lack it.
		c.fields = append(c.fields, f)
	}
	if c.fields == nil {
		c.fields, c.open = c.gate.Fields, !known
		if known {
			c.fields = c.fields[:min(width, len(c.fields))]
		}
	}
	c.places = map[*Column]int{}
	for place, f := range c.fields {
		c.places[f.Column] = place
	}
}

// valuesArePipable holds unless a cell is a row constructor, or a column is DEFAULT in only some rows.
// A default from the facts must not be stored, since it may have changed.
func (c *skipCheck) valuesArePipable() bool {
	for _, row := range c.rows {
		for i, cell := range row {
			if cell.kind == rowCell || (cell.kind == defaultCell) != (c.rows[0][i].kind == defaultCell) {
				return false
			}
		}
	}
	return true
}

// findItems notes the token of each output of a lone SELECT that takes its column's type.
// It reports false if a star hides which column that is.
func (c *skipCheck) findItems() bool {
	st, in := c.st, c.write.insert
	list, lone := c.selectList(in.source)
	if in.form != fromQuery || !lone || list.empty() {
		// A SELECT in brackets after WITH is a lone one too, but its list was not found.
		return !list.empty() || !st.Is(unbracket(st, in.source).from, "with")
	}
	if st.IsAny(list.from, "distinct", "all") {
		list.from++
	}
	c.untyped = map[int]int{}
	items := c.items(list)
	firstStar, lastStar := len(items), -1
	for i, item := range items {
		if c.isStar(item) {
			firstStar, lastStar = min(firstStar, i), i
		}
	}
	for i, item := range items {
		if item.empty() || !c.isUntyped(item) {
			continue
		}
		place := i
		if firstStar < i {
			if c.open || lastStar >= i {
				return false
			}
			place = len(c.fields) - (len(items) - i)
		}
		c.untyped[place] = item.from
	}
	return true
}

// isUntyped reports whether an output is a string, NULL or a parameter, with or without a name.
func (c *skipCheck) isUntyped(item span) bool {
	rest := c.st.After(item.from)
	if c.st.Is(rest, "as") {
		rest++
	}
	named := rest == item.to-1 && c.st.IsName(rest) && !c.st.IsAny(rest, "isnull", "notnull")
	kind := c.itemCell(item.from).kind
	return (rest == item.to || named) && (kind == literalCell || kind == paramCell)
}

func (c *skipCheck) itemCell(token int) cell {
	st := c.st
	return readCell(st.Text, pglex.Span{Start: before(token).offset(st), End: after(st.After(token) - 1).offset(st)}, st.Mode)
}

// place returns where the source gives a column its value, or -1.
func (c *skipCheck) place(column *Column) int {
	place, given := c.places[column]
	if !given {
		return -1
	}
	return place
}

// given reports whether a piped source has a value at that place.
func (c *skipCheck) given(place int) bool {
	return place >= 0 && (c.rows == nil || c.rows[0][place].kind != defaultCell)
}

// host returns the place of the cell that can carry a check which copies the keys, or -1. It is in the
// last row, since the server has given the parameters of the rows before it their types by then.
func (c *skipCheck) host() int {
	if c.rows == nil {
		return -1
	}
	for i, cell := range c.rows[len(c.rows)-1] {
		whole := c.write.insert.columns == nil || !c.write.insert.columns[i].partial
		if cell.kind != defaultCell && cell.steadiness == steady && c.fields[i].Column != nil && whole {
			return i
		}
	}
	return -1
}

// value spells what a row gives a column. It is NULL where that is not steady.
func (c *skipCheck) value(column *Column, row int) (string, steadiness) {
	place := c.place(column)
	switch {
	case c.write.insert.overridesUser && column.Numbering >= IdentityByDefault:
		return "NULL", minted
	case c.piped && c.given(place) && c.open:
		fallback, _ := c.fallback(column)
		missing := "pg_catalog.oideq(pg_catalog.pg_typeof(" + placeName(place) + "), " + voidOID + ")"
		return "CASE WHEN " + missing + " THEN " + cast(fallback, textType) + " ELSE " + cast(placeName(place), textType) + " END", steady
	case c.piped && c.given(place):
		return placeName(place), steady
	case c.piped || place < 0 || c.rows[row][place].kind == defaultCell:
		return c.fallback(column)
	}
	cell := c.rows[row][place]
	switch {
	case cell.steadiness != steady:
		return "NULL", cell.steadiness
	case cell.kind == paramCell && row == len(c.rows)-1:
		return c.inferred(c.cellText(cell), c.fields[place]), steady
	}
	return c.cellText(cell), steady
}

// fallback is value for a row that gives the column none.
func (c *skipCheck) fallback(column *Column) (string, steadiness) {
	g := c.gate
	f, _ := g.fieldFor(column)
	sql := f.Default
	if c.stamps() && column == g.tenants[0].Column {
		sql = g.stamp()
	} else if column.Numbering != NotNumbered {
		return "NULL", minted
	}
	if sql == "" {
		return "NULL", steady
	}
	level := readCell([]byte(sql), pglex.Span{End: len(sql)}, g.mode).steadiness
	if level != steady {
		return "NULL", level
	}
	return "(" + sql + ")", steady
}

func (c *skipCheck) stamps() bool { return c.gate.plan.Stamp == rewrite.Stamped }

func placeName(place int) string { return fmt.Sprint("fenceproxy_c", place) }

// placeNames lists the names of the first n places.
func placeNames(n int) string {
	names := make([]string, n)
	for place := range names {
		names[place] = placeName(place)
	}
	return strings.Join(names, ", ")
}

// sentText spells a query for the sent values of the check's columns, as text.
func (c *skipCheck) sentText() string {
	row := func(n int) string {
		var values []string
		for _, column := range c.columns {
			value, _ := c.value(column, n)
			values = append(values, cast(value, textType))
		}
		return strings.Join(values, ", ")
	}
	if !c.piped {
		rows := make([]string, len(c.rows))
		for n := range rows {
			rows[n] = row(n)
		}
		return "VALUES (" + strings.Join(rows, "), (") + ")"
	}
	// The padding keeps the list of names from being too long for a source of any width.
	padding := strings.Repeat(", "+cast("NULL", "pg_catalog.void"), len(c.fields)+1)
	return "SELECT " + row(0) + " FROM (SELECT *" + padding + " FROM " + sourceName + ") fenceproxy_padded (" + placeNames(len(c.fields)+1) + ")"
}

// carry has the source evaluate a subquery for the permits, and then one for the lookup. Either may be empty.
func (c *skipCheck) carry(permits, lookup string) {
	switch {
	case c.piped:
		c.pipe(permits, lookup)
	case permits == "" || lookup == "":
		c.attach(permits + lookup)
	default:
		c.attach(permits + ", " + lookup)
	}
}

// attach has one cell evaluate the check, and leaves the cell's value and type as they are.
func (c *skipCheck) attach(check string) {
	if c.stamps() {
		c.stamp(c.write.insert, c.gate)
	}
	place := c.host()
	cell := c.rows[len(c.rows)-1][place]
	prefix, suffix := c.typing(cell, c.fields[place])
	c.wrapCell(cell, " CASE WHEN pg_catalog.num_nulls("+check+") IS NOT NULL THEN "+prefix, suffix+" END ")
}

// pipe moves the source into a WITH query. The other branches of the UNION give no rows. They are
// there to run the permits before the server takes any row, and the lookup once it has taken them all.
func (c *skipCheck) pipe(permits, lookup string) {
	in, st := c.write.insert, c.st
	head := " WITH " + sourceName + " AS ("
	running := func(check string) string {
		return "SELECT * FROM " + sourceName + " WHERE pg_catalog.num_nulls(" + check + ") IS NULL"
	}
	branches := "TABLE " + sourceName
	if permits != "" {
		branches = running(permits) + " UNION ALL " + branches
	}
	if lookup != "" {
		branches += " UNION ALL " + running(lookup)
	}
	tail := ") SELECT " + c.outputs() + " FROM (" + branches + ") fenceproxy_sent "
	switch in.form {
	case fromDefaults:
		c.replace(in.source, head+"SELECT"+tail)
	case fromQuery:
		c.insert(before(in.source.from), head)
		for place, f := range c.fields {
			token, untyped := c.untyped[place]
			if untyped {
				prefix, suffix := c.typing(c.itemCell(token), f)
				c.wrap(span{token, st.After(token)}, prefix, suffix)
			}
		}
		c.insert(after(in.source.to-1), tail)
	case fromValues:
		c.pipeValues(head, tail+"("+placeNames(len(c.fields))+") ")
	}
}

func (c *skipCheck) pipeValues(head, tail string) {
	source, first := c.write.insert.source, c.rows[0]
	start, end := before(source.from).offset(c.st), after(source.to-1).offset(c.st)
	opening, closing := Edit{start, start, head}, Edit{end, end, tail}
	if len(c.rows) == 1 {
		// An INSERT takes set-returning functions in a lone row, as a SELECT does and a VALUES query does not.
		opening, closing = Edit{start, int(first[0].start), head + "SELECT "}, Edit{int(first[len(first)-1].end), end, tail}
	}
	c.plan.cells = append(c.plan.cells, opening)
	for _, row := range c.rows {
		for place, cell := range row {
			f := c.fields[place]
			prefix, suffix := c.typing(cell, f)
			if len(c.rows) > 1 && f.Column != nil && f.Column.isString() {
				// A string column takes values of any types, which need have nothing in common.
				prefix, suffix = " CAST("+prefix, suffix+" AS "+textType+") "
			}
			if cell.kind == defaultCell {
				c.plan.cells = append(c.plan.cells, Edit{int(cell.start), int(cell.end), " NULL "})
			} else {
				c.wrapCell(cell, prefix, suffix)
			}
		}
	}
	c.plan.cells = append(c.plan.cells, closing)
}

// outputs spells what the INSERT takes from a piped source, and makes the column list
// agree. A DEFAULT column is left out, so that the server fills it in, and the stamp is added.
func (c *skipCheck) outputs() string {
	in, tenants := c.write.insert, c.gate.tenants
	var names, values []string
	for place, f := range c.fields {
		if c.given(place) {
			names, values = append(names, pglex.QuoteName(f.Name)), append(values, placeName(place))
		}
	}
	listHolds := len(names) == len(c.fields)
	if listHolds && len(names) > 0 {
		values = []string{"*"}
	}
	if c.stamps() && !c.given(c.place(tenants[0].Column)) {
		names, values = append(names, pglex.QuoteName(tenants[0].Name)), append(values, c.gate.stamp())
		listHolds = false
	}
	list := " "
	if len(names) > 0 {
		list = " (" + strings.Join(names, ", ") + ") "
	}
	switch {
	case listHolds:
	case in.list.empty():
		c.insert(after(in.list.from-1), list)
	default:
		c.replace(in.list, list)
	}
	return strings.Join(values, ", ")
}

func (c *Column) isString() bool {
	return c.Base == "text" || c.Base == "character varying" || c.Base == "bpchar"
}
