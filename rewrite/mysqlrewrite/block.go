package mysqlrewrite

import "github.com/fenceproxy/fenceproxy/internal/mysqllex"

// opensBlock reports whether one of MariaDB's compound statements starts here.
func opensBlock(c *mysqllex.Cursor) bool {
	switch {
	case !c.MariaDB:
		return false
	case c.Is("begin"):
		return c.Oracle && !c.Ahead().Over() || c.Ahead().Is("not")
	case c.Tok.IsName() && c.Ahead().Tok.Punct == ':', c.Tok.Punct == '<':
		return true // a label
	}
	return c.IsAny("if", "case", "loop", "while", "repeat", "for", "declare")
}

// readDefinition reads CREATE or ALTER. A stored program's body runs later, out of the proxy's reach.
func (s *Statement) readDefinition(c *mysqllex.Cursor) {
	for !c.Over() && !c.IsAny("procedure", "function", "trigger", "event", "package") {
		if c.IsAny("table", "view", "index", "database", "schema", "user", "role", "sequence", "server") {
			return
		}
		if c.Take("definer") { // whose name may be one of those words
			c.TakePunct('=')
		}
		c.Next()
	}
	s.walkCompound(c, func() {
		if atUpsertWords(c) {
			s.Kind = Routine
		}
	})
}

// readBlock collects the statements in a block that the fence has a say in.
func (s *Statement) readBlock(c *mysqllex.Cursor, updates bool) {
	var before mysqllex.Token
	read := 0 // no text is read for two statements, which keeps the time linear
	s.walkCompound(c, func() {
		isChange := c.IsAny("update", "delete") && !c.Says(before, "key") && !c.Says(before, "for") && !c.Says(before, "on")
		isInsert := c.IsAny("insert", "replace") && c.Ahead().Tok.Punct != '(' && !c.Says(before, "or")
		if before = c.Tok; c.Tok.Start >= read && (isInsert || updates && isChange || c.IsAny("load", "prepare", "execute")) {
			inner := &Statement{settings: s.settings, code: c.Src, Text: c.Src, depth: s.depth}
			at := *c
			if inner.recognise(&at, updates); inner.Kind != Plain {
				inner.readLiteral(updates)
				s.inner = append(s.inner, inner)
			}
			read = at.Tok.Start
		}
	})
	if len(s.inner) > 0 {
		s.Kind = Block
	}
}

// maxNesting bounds how far text that runs text is followed.
const maxNesting = 4

// readLiteral reads the text that a PREPARE or an EXECUTE IMMEDIATE is given, if that is one string.
func (s *Statement) readLiteral(updates bool) {
	source := &s.dynamic.source
	if s.Kind != Prepare && s.Kind != ExecuteImmediate || source.Kind != mysqllex.ExprLiteral || s.depth == maxNesting {
		return
	}
	quoted := s.code[source.Start:source.End]
	if quoted[0] != '\'' && quoted[0] != '"' {
		return
	}
	s.literal = new(Statement)
	s.literal.read(mysqllex.StringValue(s.settings.dialect, quoted), s.settings, updates, s.depth+1)
	s.literal.readLiteral(updates)
}

// walkCompound visits each token up to the semicolon that ends a statement with blocks in it.
func (s *Statement) walkCompound(c *mysqllex.Cursor, visit func()) {
	var open []bool // true where END may follow an expression, as it does in CASE and REPEAT
	var before mysqllex.Token
	for ; c.Tok.Kind != mysqllex.End; c.Next() {
		switch {
		case c.Tok.Punct == ';':
			// Oracle's syntax has semicolons before any block opens, so the whole message is taken for one statement.
			if len(open) == 0 && !c.Oracle {
				return
			}
			s.Compound = true
		case c.Is("end"):
			closes := before.Punct == ';' || c.Says(before, "begin") || c.Says(before, "atomic")
			if n := len(open); n > 0 && (closes || open[n-1]) {
				if open = open[:n-1]; c.Ahead().IsAny("if", "case", "loop", "while", "repeat") || closes && c.Ahead().Is("for") {
					c.Next()
				}
			}
		case c.Is("case"), c.Is("repeat") && c.Ahead().Tok.Punct != '(':
			open = append(open, true)
		case c.IsAny("begin", "loop", "while"), c.Is("if") && isIfStatement(c), c.Is("for") && c.Ahead().Ahead().Is("in"):
			open = append(open, false)
		default:
			visit()
		}
		before = c.Tok
	}
}

// isIfStatement tells IF ... THEN from the function, and from DROP TABLE IF EXISTS t.
func isIfStatement(at *mysqllex.Cursor) bool {
	c := at.Ahead()
	if c.TakePunct('(') {
		for !c.Over() && c.Tok.Punct != ')' && c.Tok.Punct != ',' && !c.Is("select") {
			c.Skip()
		}
		return c.Tok.Punct != ','
	}
	c.Take("not")
	return !c.Take("exists") || c.Tok.Punct == '('
}
