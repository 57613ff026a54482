package mysqlrewrite

import (
	"bytes"
	"encoding/hex"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// dynamicParts are the places in PREPARE, EXECUTE and DEALLOCATE.
type dynamicParts struct {
	name   mysqllex.Token
	source mysqllex.Expr
}

func (s *Statement) readDynamic(c *mysqllex.Cursor) bool {
	d := &s.dynamic
	switch {
	case c.Take("prepare"):
		s.Kind, d.name = Prepare, c.Tok
		c.Skip()
		if !c.Take("from") {
			return false
		}
		c.Expr(&d.source)
		return d.name.IsName() && c.Over() && !d.source.Empty()
	case c.Take("execute"):
		if ahead := c.Ahead(); c.Is("immediate") && !ahead.Over() && !ahead.Is("using") {
			s.Kind = ExecuteImmediate
			c.Next()
			c.Expr(&d.source, "using")
			return (c.Over() || c.Is("using")) && !d.source.Empty()
		}
		s.Kind = Execute
	default:
		s.Kind = Deallocate
		c.Next()
		c.Take("prepare")
	}
	d.name = c.Tok
	return d.name.IsName()
}

// Name is the name in PREPARE, EXECUTE or DEALLOCATE, in a form that can be compared.
func (s *Statement) Name() string {
	return strings.ToLower(string(mysqllex.Unquote(s.code, s.dynamic.name)))
}

// Deallocation returns the statement that drops what this PREPARE names.
func (s *Statement) Deallocation() string {
	return "DEALLOCATE PREPARE " + string(s.code[s.dynamic.name.Start:s.dynamic.name.End])
}

// Using returns the arguments of an EXECUTE, if each is a variable or a literal, which can be read again.
func (s *Statement) Using() (arguments []string) {
	var c mysqllex.Cursor
	c.Open(s.settings.dialect, s.code, max(s.dynamic.name.End, s.dynamic.source.End), 0)
	for more := c.Take("using"); more; more = c.TakePunct(',') {
		variable := c.Tok.Kind == mysqllex.Variable && (c.Ahead().Over() || c.Ahead().Tok.Punct == ',')
		var value mysqllex.Expr
		c.Expr(&value)
		if !variable && value.Kind != mysqllex.ExprLiteral && value.Kind != mysqllex.ExprNull {
			return nil
		}
		arguments = append(arguments, string(s.code[value.Start:value.End]))
	}
	return arguments
}

// ComputesSource reports whether the source of PREPARE or EXECUTE IMMEDIATE is more than one string or variable.
func (s *Statement) ComputesSource() bool {
	var c mysqllex.Cursor
	c.Open(s.settings.dialect, s.code[:s.dynamic.source.End], s.dynamic.source.Start, 0)
	simple := c.Tok.Kind == mysqllex.String || c.Tok.Kind == mysqllex.Variable
	return !simple || !c.Ahead().Over()
}

// Computing returns the statement that works the source out, and leaves it where WithSource finds it.
func (s *Statement) Computing() string {
	return "SET " + varSource + " = (" + string(s.code[s.dynamic.source.Start:s.dynamic.source.End]) + ")"
}

// ComputedQuery is SourceQuery for what Computing has left.
func (s *Statement) ComputedQuery() string { return s.textQuery(varSource) }

func (s *Statement) textQuery(source string) string {
	return "SELECT CAST(CONVERT(" + source + " USING " + s.settings.client + ") AS BINARY) LIMIT 1"
}

// SourceQuery asks for the text that PREPARE or EXECUTE IMMEDIATE would be given.
func (s *Statement) SourceQuery() string {
	return s.textQuery(string(s.code[s.dynamic.source.Start:s.dynamic.source.End]))
}

// varSource holds the text that the statements from Holding and WithSource pass between them.
const varSource = "@fenceproxy_sql"

// Holding returns the statement that puts sql where WithSource finds it.
func (s *Settings) Holding(sql []byte) string {
	return "SET " + varSource + " = _" + s.client + " X'" + hex.EncodeToString(sql) + "'"
}

// WithSource returns this PREPARE or EXECUTE IMMEDIATE with the text that Holding has left for its source.
func (s *Statement) WithSource() []byte {
	source := s.dynamic.source
	return bytes.Join([][]byte{s.code[:source.Start], []byte(varSource), s.code[source.End:]}, []byte(" "))
}
