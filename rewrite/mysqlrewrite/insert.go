package mysqlrewrite

import (
	"iter"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A sourceKind is where the rows of an INSERT come from.
type sourceKind uint8

const (
	fromValues sourceKind = iota
	fromSet
	fromQuery
)

// insertParts are the places in an INSERT or a REPLACE. Nothing is kept for each row.
type insertParts struct {
	replace, ignore bool
	delayed         mysqllex.Token

	targetEnd int             // after the table and its partitions
	list      mysqllex.Span   // the column list with its brackets; empty if there is none
	columns   []mysqllex.Path // of that list, or of SET

	from        sourceKind
	source      mysqllex.Span // the rows, the assignments of SET, or the query
	sourceParam int           // placeholders before it
	tailParam   int           // placeholders before what follows the source
	sets        []mysqllex.Assignment
	rows, width int // width is that of the first row
	firstRowEnd int
	hasDefault  bool // some row says DEFAULT

	readsInsertID, setsVariable bool // the first is about the source, the second about the whole statement

	alias        mysqllex.Token
	aliasColumns []mysqllex.Token

	merges    []mysqllex.Assignment // ON DUPLICATE KEY UPDATE
	mergeAt   int                   // where the first of them starts
	returning bool
}

func (p *insertParts) reset() insertParts {
	return insertParts{columns: p.columns[:0], sets: p.sets[:0], aliasColumns: p.aliasColumns[:0], merges: p.merges[:0]}
}

// readInsert reports whether it has read an upsert, or a plain INSERT that matters. For anything else the
// caller checks that the words of one are nowhere, not even in brackets.
func (s *Statement) readInsert(c *mysqllex.Cursor) (ok bool) {
	p := &s.insert
	p.replace = c.Is("replace")
	for c.Next(); c.IsAny("ignore", "low_priority", "high_priority", "delayed"); c.Next() {
		p.ignore = p.ignore || c.Is("ignore")
		if c.Is("delayed") {
			p.delayed = c.Tok
		}
	}
	c.Take("into")
	s.table, ok = c.Path()
	if !ok {
		return false
	}
	if c.Take("partition") {
		c.Skip()
	}
	p.targetEnd = c.Last
	if !p.readColumns(c) || !p.readSource(c) || !p.readAlias(c) {
		return false
	}
	p.readsInsertID = c.SawInsertID
	if c.Take("on") {
		if !c.Take("duplicate") || !c.Take("key") || !c.Take("update") {
			return false
		}
		p.mergeAt = c.Tok.Start
		p.merges, ok = c.Assignments(p.merges, c.ReturningWord())
		if !ok {
			return false
		}
	}
	p.returning = c.Is("returning")
	if p.returning && mentionsUpsert(c) || !c.Over() {
		return false
	}
	s.Kind, p.setsVariable = Upsert, c.SawAssignment
	if s.inserts && p.kind() == rewrite.Insert {
		s.Kind = Insert
		return true
	}
	return p.replace != (p.ignore || len(p.merges) > 0)
}

func opensQuery(c *mysqllex.Cursor) bool {
	return c.Tok.Punct == '(' || c.IsAny("select", "with", "values", "table")
}

func (p *insertParts) readColumns(c *mysqllex.Cursor) bool {
	if c.Tok.Punct != '(' {
		return true
	}
	before := *c
	c.Next()
	if opensQuery(c) {
		*c = before
		return true
	}
	for more := c.Tok.Punct != ')'; more; more = c.TakePunct(',') {
		column, ok := c.Path()
		if !ok || len(p.columns) == mysqllex.MaxList {
			return false
		}
		p.columns = append(p.columns, column)
	}
	p.list = mysqllex.Span{Start: before.Tok.Start, End: c.Tok.End}
	return c.TakePunct(')')
}

func (p *insertParts) readSource(c *mysqllex.Cursor) (ok bool) {
	p.sourceParam = c.ParamsBefore()
	before := *c
	switch {
	case c.Take("values", "value"):
		p.source.Start = c.Tok.Start
		ok = p.readRows(c)
		if ok && c.IsAny("union", "except", "intersect", "order", "limit") {
			*c = before
			ok = p.readQuery(c)
		}
	case c.Take("set"):
		p.from, p.rows, p.source.Start = fromSet, 1, c.Tok.Start
		p.sets, ok = c.Assignments(p.sets, "on", "as", c.ReturningWord())
		p.columns = slices.Grow(p.columns, len(p.sets))
		for i := range p.sets {
			p.columns = append(p.columns, p.sets[i].Column)
			p.hasDefault = p.hasDefault || p.sets[i].Value.Kind == mysqllex.ExprDefault
		}
		p.width = len(p.sets)
	case opensQuery(c):
		ok = p.readQuery(c)
	}
	p.source.End, p.tailParam = c.Last, c.ParamsBefore()
	return ok
}

// readRows is the loop that a large batch spends its time in.
func (p *insertParts) readRows(c *mysqllex.Cursor) bool {
	for {
		if c.Tok.Punct != '(' {
			if !c.Take("row") || c.Tok.Punct != '(' {
				return false
			}
		}
		opened, commas := c.Tok.End, 0
		for depth := 1; depth > 0; {
			c.Next()
			switch c.Tok.Punct {
			case '(':
				depth++
			case ')':
				depth--
			case ',':
				if depth == 1 {
					commas++
				}
			default:
				if c.Over() {
					return false
				}
				p.hasDefault = p.hasDefault || c.Is("default")
			}
		}
		p.rows++
		if p.rows == 1 {
			p.firstRowEnd = c.Tok.End
			if c.Last > opened {
				p.width = commas + 1
			}
		}
		c.Next()
		if !c.TakePunct(',') {
			return true
		}
	}
}

func (p *insertParts) readQuery(c *mysqllex.Cursor) bool {
	p.from, p.rows, p.source.Start = fromQuery, 0, c.Tok.Start
	for returning := c.ReturningWord(); !c.Over() && !c.Is(returning); c.Skip() {
		if c.Is("on") {
			// A join may be ON a column named duplicate.
			ahead := c.Ahead()
			if ahead.Take("duplicate") && ahead.Is("key") {
				break
			}
		}
		if c.Tok.Punct == ')' || c.Is("key") && c.Ahead().Is("update") {
			return false
		}
	}
	return true
}

func (p *insertParts) readAlias(c *mysqllex.Cursor) bool {
	if !c.Take("as") {
		return true
	}
	p.alias = c.Tok
	if !p.alias.IsName() {
		return false
	}
	c.Next()
	if !c.TakePunct('(') {
		return true
	}
	for more := true; more; more = c.TakePunct(',') {
		if !c.Tok.IsName() || len(p.aliasColumns) == mysqllex.MaxList {
			return false
		}
		p.aliasColumns = append(p.aliasColumns, c.Tok)
		c.Next()
	}
	return c.TakePunct(')')
}

// A row is one row of VALUES, or the assignments of SET.
type row struct {
	mysqllex.Span               // with its brackets
	close         int           // where one more value would go
	params        mysqllex.Span // by number
	values        []mysqllex.Expr
}

// widestRow is more values than a table has columns.
const widestRow = 1 << 13

// eachRow lexes the rows again. The row that it yields is overwritten by the next.
// A row of VALUES that is wider than widestRow, which the server will refuse, loses some values before its last.
func (s *Statement) eachRow() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		p := &s.insert
		var r row
		if p.from == fromSet {
			r = row{Span: p.source, close: p.source.End, params: mysqllex.Span{Start: p.sourceParam, End: p.tailParam}}
			for i := range p.sets {
				r.values = append(r.values, p.sets[i].Value)
			}
			yield(&r)
			return
		}
		var c mysqllex.Cursor
		c.Open(s.settings.dialect, s.code, p.source.Start, p.sourceParam)
		for range p.rows {
			r = row{Span: c.Tok.Span, params: mysqllex.Span{Start: c.ParamsBefore()}, values: r.values[:0]}
			c.Take("row")
			c.Next()
			for more := c.Tok.Punct != ')'; more; more = c.TakePunct(',') {
				r.values = append(r.values[:min(len(r.values), widestRow)], mysqllex.Expr{})
				c.Expr(&r.values[len(r.values)-1])
			}
			r.close, r.End, r.params.End = c.Tok.Start, c.Tok.End, c.ParamsBefore()
			if !yield(&r) {
				return
			}
			c.Next()
			c.TakePunct(',')
		}
	}
}
