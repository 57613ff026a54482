package pgprepare

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// longestName is where the server cuts a name, with a notice that a prepared statement would give only once.
const longestName = 63

var (
	// wordsOnly matches a string with no digit or escape. No setting bears on how such a string is read, as TimeZone does on a time.
	wordsOnly = regexp.MustCompile(`^'[\pL _{}\[\]-]*'$`)
	// relativeTime matches the words that the server reads as a time when it parses them. It does not match the call now().
	relativeTime = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b[^(]`)
)

// Check reports whether a template's statement means as a prepared one what it would mean afresh,
// given that its values are within the bounds. edits are those that fence it, and table is the one that it writes.
func Check(st *pglex.Statement, edits []pgrewrite.Edit, table *pgrewrite.Table) (Bounds, bool) {
	var o outline
	if !o.read(st) || hasLongName(st.Tokens) || hasLongName(o.tokens) {
		return nil, false
	}
	if slices.ContainsFunc(edits, func(e pgrewrite.Edit) bool { return relativeTime.MatchString(e.Text) }) {
		return nil, false
	}
	columns, listed := insertedColumns(st, o.list, table)
	if !listed {
		return nil, false
	}
	var bounds Bounds
	filled := map[int]bool{}
	for _, s := range o.slots {
		if o.kind(s.from) != pglex.Param {
			continue
		}
		var column *pgrewrite.Column
		switch {
		case s.place < 0:
			column = columnNamed(table, pglex.Name(o.bytes(s.from-2), st.Mode.Encoding))
		case s.place < len(columns):
			column = columns[s.place]
		}
		b, known := boundOf(column)
		if !known {
			return nil, false
		}
		b.parameter = parameterNumber(o.bytes(s.from))
		bounds = append(bounds, b)
		filled[s.from] = true
	}
	for i, t := range o.tokens {
		switch {
		case t.Kind == pglex.String && (!wordsOnly.Match(o.bytes(i)) || relativeTime.Match(o.bytes(i))):
			return nil, false
		case t.Kind == pglex.Param && !filled[i] && !o.meetsColumn(i):
			return nil, false
		}
	}
	return bounds, true
}

func hasLongName(tokens []pglex.Token) bool {
	return slices.ContainsFunc(tokens, func(t pglex.Token) bool {
		return (t.Kind == pglex.Word || t.Kind == pglex.Quoted) && t.End-t.Start > longestName
	})
}

// insertedColumns returns the column for each place in a row. It fails on a subscript or a field in the list.
func insertedColumns(st *pglex.Statement, list int, table *pgrewrite.Table) (columns []*pgrewrite.Column, listed bool) {
	if list == 0 {
		return table.Columns, true
	}
	for i := list + 1; st.IsName(i); i += 2 {
		columns = append(columns, columnNamed(table, st.Name(i)))
		if st.Symbol(i+1) != ',' {
			return columns, st.Symbol(i+1) == ')'
		}
	}
	return nil, false
}

func columnNamed(table *pgrewrite.Table, name string) *pgrewrite.Column {
	i := slices.IndexFunc(table.Columns, func(c *pgrewrite.Column) bool { return c.Name == name })
	if i < 0 {
		return nil
	}
	return table.Columns[i]
}

// meetsColumn reports whether token i, within DO UPDATE, is the whole right operand in "row.column + $1" or a
// comparison like it. The planner has nothing to fold there, so no value fails sooner in one kind of plan.
func (o *outline) meetsColumn(i int) bool {
	if i < o.update || i > o.returning {
		return false
	}
	operator := i
	for bytes.IndexByte([]byte("=<>!+-"), o.symbol(operator-1)) >= 0 {
		operator--
	}
	next := o.symbol(i + 1)
	ends := next == 0 || next == ',' || next == ')'
	return ends && operator < i && o.isName(operator-1) && o.symbol(operator-2) == '.'
}

// Canary returns a query for the columns of the template's table. It is never executed, so it needs no privilege.
//
// It is described between each Bind of the template and its Execute, which fails if a column
// has changed since both were prepared. The Bind has locked the table by then, so none can change after.
func Canary(st *pglex.Statement) string {
	var o outline
	o.read(st)
	return "SELECT * FROM " + string(st.Between(tableAt, o.nameEnd))
}

// TablePosition returns where the statement names its table, as an error counts characters.
func TablePosition(st *pglex.Statement) int {
	return st.Mode.Encoding.Count(st.Text[:st.Tokens[tableAt].Start]) + 1
}
