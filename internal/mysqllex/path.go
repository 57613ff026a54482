package mysqllex

import "github.com/fenceproxy/fenceproxy/policy"

// A Path is a name of up to three parts, such as db.table.column. Missing parts come first, and are empty.
// A statement can hold a great many, so it is packed: no statement is longer than 1 GiB.
type Path struct {
	starts, ends [3]uint32
	kinds        [3]Kind
}

func (p Path) part(i int) Token {
	return Token{Span: Span{Start: int(p.starts[i]), End: int(p.ends[i])}, Kind: p.kinds[i]}
}

// Name is the last part.
func (p Path) Name() Token { return p.part(2) }

// Qualifier is the part before the name: a column's table, or a table's database.
func (p Path) Qualifier() Token { return p.part(1) }

// Parent is the path without its last part.
func (p Path) Parent() Path { return Path{}.With(p.part(0)).With(p.part(1)) }

// With returns the path with one more part at its end.
func (p Path) With(t Token) Path {
	return Path{
		starts: [3]uint32{p.starts[1], p.starts[2], uint32(t.Start)},
		ends:   [3]uint32{p.ends[1], p.ends[2], uint32(t.End)},
		kinds:  [3]Kind{p.kinds[1], p.kinds[2], t.Kind},
	}
}

// Path reads a dotted name. It stops before the * of t.*, with the dot taken.
func (c *Cursor) Path() (p Path, ok bool) {
	c.TakePunct('.') // ODBC's .table
	for n := 0; n < 3 && c.Tok.IsName(); n++ {
		p, ok = p.With(c.Tok), true
		c.Next()
		if !c.TakePunct('.') {
			break
		}
	}
	return p, ok
}

// TableName returns the table that a path names, in the given database if the path has none.
func TableName(src []byte, p Path, database string) policy.TableName {
	schema := p.Qualifier()
	if schema.IsName() {
		database = string(Unquote(src, schema))
	}
	return policy.TableName{Schema: database, Name: string(Unquote(src, p.Name()))}
}
