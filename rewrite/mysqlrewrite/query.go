package mysqlrewrite

import "github.com/fenceproxy/fenceproxy/internal/mysqllex"

// A selectList is the end of the values that one arm of a query yields.
type selectList struct {
	end   int
	table mysqllex.Token // the keyword, if the arm is TABLE t
}

// selectLists finds where each arm of the source query could yield one more value.
// It fails for an arm of another form.
func (s *Statement) selectLists() (lists []selectList, ok bool) {
	var c mysqllex.Cursor
	c.Open(s.settings.dialect, s.code[:s.insert.source.End], s.insert.source.Start, 0)
	for {
		for c.TakePunct('(') || skipWith(&c) {
			continue // brackets and WITH nest in any order
		}
		switch {
		case c.Is("table"):
			lists = append(lists, selectList{table: c.Tok})
		case c.Take("select"):
			for !c.Over() && c.Tok.Punct != ')' && !atListEnd(&c) {
				if c.Take("next", "previous") && c.Take("value") {
					c.Take("for")
				} else if !c.Over() && c.Tok.Punct != ')' && !atListEnd(&c) {
					c.Skip()
				}
			}
			lists = append(lists, selectList{end: c.Last})
		default:
			return nil, false
		}
		c.SkipTo("union", "except", "intersect")
		if c.Over() {
			return lists, true
		}
		c.Next()
		c.Take("all", "distinct")
	}
}

func atListEnd(c *mysqllex.Cursor) bool {
	return c.IsAny("from", "where", "group", "having", "order", "limit", "union", "except", "intersect", "for", "lock")
}

// skipWith steps over a WITH clause, if one starts here.
func skipWith(c *mysqllex.Cursor) bool {
	_, found := readWith(c)
	return found
}

// readWith returns the names that a WITH clause defines.
func readWith(c *mysqllex.Cursor) (names []mysqllex.Token, found bool) {
	if !c.Take("with") {
		return nil, false
	}
	c.Take("recursive")
	for more := true; more; more = c.TakePunct(',') {
		names = append(names, c.Tok)
		c.SkipTo("as")
		c.Take("as")
		c.Skip()
		if c.Is("cycle") {
			c.SkipTo("restrict")
			c.Take("restrict")
		}
	}
	return names, true
}
