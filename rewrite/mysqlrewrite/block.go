package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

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
		isDynamic := c.Is("execute") || c.Is("prepare") && !c.Says(before, "deallocate") && !c.Says(before, "drop")
		before = c.Tok
		if c.Tok.Start >= read && s.blockItems < mysqllex.MaxList && (isInsert || updates && isChange || isDynamic || c.Is("load")) {
			inner := &Statement{settings: s.settings, code: c.Src, depth: s.depth, inserts: s.inserts}
			at := *c
			inner.recognise(&at, updates)
			inner.Text = c.Src[c.Tok.Start:at.Tok.Start]
			if inner.Kind != Plain {
				inner.readLiteral(updates)
				s.inner = append(s.inner, inner)
				s.blockItems += innerItems + inner.items()
			}
			read = at.Tok.Start
		}
	})
	if s.blockItems >= mysqllex.MaxList {
		s.Kind, s.inner = Unreadable, nil
	} else if len(s.inner) > 0 {
		s.Kind = Block
	}
}

// Executed lists the prepared statements that a block executes, each once. It is empty for any other statement.
func (s *Statement) Executed() []string {
	var names []string
	for _, inner := range s.inner {
		for inner.literal != nil {
			inner = inner.literal
		}
		if inner.Kind == Execute {
			names = append(names, inner.Name())
		}
		names = append(names, inner.Executed()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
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
	s.literal.read(mysqllex.StringValue(s.settings.dialect, quoted), s.settings, Writes{Updates: updates, Inserts: s.inserts}, s.depth+1)
	s.literal.readLiteral(updates)
	s.blockItems += innerItems + s.literal.items()
}

// walkCompound visits each token up to the semicolon that ends a statement with blocks in it.
func (s *Statement) walkCompound(c *mysqllex.Cursor, visit func()) {
	var n nesting
	for ; c.Tok.Kind != mysqllex.End; c.Next() {
		if c.Tok.Punct == ';' {
			// Oracle's syntax has semicolons before any block opens, so the whole message is taken for one statement.
			if len(n.open) == 0 && !c.Oracle {
				return
			}
			s.Compound = true
		}
		if !n.follow(c) {
			visit()
		}
		n.before = c.Tok
	}
}

// A nesting follows the blocks that are open at a token.
type nesting struct {
	open   []bool // for each block, whether END may follow an expression, as it does in CASE and REPEAT
	before mysqllex.Token

	depth int // of brackets
	// undecided holds the depth inside the bracket of each IF ( that may yet prove to be the function.
	// Looking ahead from each would take quadratic time where they nest.
	undecided []int
}

// follow reports whether the token opens or closes a block. It steps over the word after END.
func (n *nesting) follow(c *mysqllex.Cursor) bool {
	n.followBrackets(c)
	switch {
	case c.Is("end"):
		n.close(c)
	case c.Is("case"), c.Is("repeat") && c.Ahead().Tok.Punct != '(':
		n.open = append(n.open, true)
	case c.Is("if") && c.Ahead().Tok.Punct == '(':
		n.undecided = append(n.undecided, n.depth+1)
	case c.IsAny("begin", "loop", "while"), c.Is("if") && !atIfExists(c), c.Is("for") && c.Ahead().Ahead().Is("in"):
		n.open = append(n.open, false)
	default:
		return false
	}
	return true
}

// followBrackets tells IF (...) THEN from the function, whose bracket holds a comma before any SELECT.
func (n *nesting) followBrackets(c *mysqllex.Cursor) {
	last := len(n.undecided) - 1
	if last >= 0 && n.undecided[last] == n.depth && (c.Tok.Punct == ',' || c.Tok.Punct == ')' || c.Is("select")) {
		n.undecided = n.undecided[:last]
		if c.Tok.Punct != ',' {
			n.open = append(n.open, false)
		}
	}
	switch c.Tok.Punct {
	case '(':
		n.depth++
	case ')':
		n.depth--
	}
}

func (n *nesting) close(c *mysqllex.Cursor) {
	afterStatement := n.before.Punct == ';' || c.Says(n.before, "begin") || c.Says(n.before, "atomic")
	last := len(n.open) - 1
	if last < 0 || !afterStatement && !n.open[last] {
		return // a column may be named end
	}
	n.open = n.open[:last]
	if c.Ahead().IsAny("if", "case", "loop", "while", "repeat") || afterStatement && c.Ahead().Is("for") {
		c.Next()
	}
}

// atIfExists tells DROP TABLE IF EXISTS t from IF EXISTS (...) THEN.
func atIfExists(at *mysqllex.Cursor) bool {
	c := at.Ahead()
	c.Take("not")
	return c.Take("exists") && c.Tok.Punct != '('
}
