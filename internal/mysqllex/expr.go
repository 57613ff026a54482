package mysqllex

import "slices"

// An ExprKind says as much about an expression as the guards need.
type ExprKind uint8

const (
	ExprOther   ExprKind = iota
	ExprLiteral          // a string or a decimal number
	ExprBits             // a hex or bit literal, whose meaning depends on where it stands
	ExprNull
	ExprDefault
	ExprParam
	ExprColumn   // ref
	ExprInserted // VALUES(ref)
	ExprInsertID // LAST_INSERT_ID(ref)
)

type Expr struct {
	Span
	Params Span // the placeholders in it, by number
	Ref    Path
	Kind   ExprKind
}

// Constant reports whether the value is the same whenever it is read, and reading it changes nothing.
func (e *Expr) Constant() bool {
	return e.Kind == ExprLiteral || e.Kind == ExprBits || e.Kind == ExprNull || e.Kind == ExprParam
}

// Expr reads an expression. It ends at a comma, a closing bracket or one of the keywords.
func (c *Cursor) Expr(e *Expr, until ...string) {
	ends := func() bool { return c.Tok.Punct == ',' || c.Tok.Punct == ')' || c.Over() || c.IsAny(until...) }
	e.Start, e.Params.Start, e.Kind = c.Tok.Start, c.ParamsBefore(), ExprOther
	if !ends() {
		c.Primary(e)
	}
	for !ends() {
		e.Kind = ExprOther
		c.Skip()
	}
	e.End, e.Params.End = max(c.Last, e.Start), c.ParamsBefore()
}

// Primary reads the start of an expression, and names its kind should the expression end there.
func (c *Cursor) Primary(e *Expr) {
	first := c.Tok
	switch {
	case first.Kind == String, first.Kind == Number:
		e.Kind = ExprLiteral
	case first.Kind == Param:
		e.Kind = ExprParam
	case first.Punct == '-' && IsDigit(c.At(first.End)):
		c.Next()
		if c.Tok.Kind != Number {
			return
		}
		e.Kind = ExprLiteral
	case c.Is("null"):
		e.Kind = ExprNull
	case c.IsAny("default", "ignore"): // MariaDB's IGNORE, like DEFAULT, can only be a whole value
		e.Kind = ExprDefault
	case c.IsAny("true", "false"):
		e.Kind = ExprLiteral
	case first.Kind == Word && c.Src[first.Start] == '0' && (c.At(first.Start+1) == 'x' || c.At(first.Start+1) == 'b'):
		e.Kind = ExprBits
	case first.IsName():
		c.reference(e)
		return
	default:
		return
	}
	c.Next()
}

func (c *Cursor) reference(e *Expr) {
	first := c.Tok
	e.Ref, _ = c.Path()
	e.Kind = ExprColumn
	switch {
	case c.Last != first.End:
	case c.Tok.Kind == String && (c.Says(first, "x") || c.Says(first, "b")):
		e.Kind = ExprBits
		c.Next()
	case c.Tok.Kind == String && first.Kind == Word && (c.Src[first.Start] == '_' || c.Says(first, "n")):
		e.Kind = ExprLiteral
		c.Next()
	case c.Tok.Punct == '(' && (c.Says(first, "values") || c.Says(first, "value")):
		c.argument(e, ExprInserted)
	case c.Tok.Punct == '(' && c.Says(first, "last_insert_id"):
		c.argument(e, ExprInsertID)
	}
}

// argument reads the brackets of a call, which is of that kind if they hold just a column.
func (c *Cursor) argument(e *Expr, kind ExprKind) {
	c.Next()
	ref, ok := c.Path()
	e.Kind = ExprOther
	if ok && c.Tok.Punct == ')' {
		e.Kind, e.Ref = kind, ref
	}
	for !c.Over() && !c.TakePunct(')') {
		c.Skip()
	}
}

// An Assignment is column = value.
type Assignment struct {
	Column Path
	Value  Expr
}

// MaxList is the length at which the reading of a list gives up. An item takes some thirty times the
// memory of its text, and no table has more than 4,096 columns.
const MaxList = 1 << 18

// longList is the length at which Assignments counts the rest of a list, and makes room for it once.
// A slice that grows by steps leaves four times its size behind as garbage.
const longList = 256

// Assignments reads a list of them into dst.
func (c *Cursor) Assignments(dst []Assignment, until ...string) ([]Assignment, bool) {
	for len(dst) < MaxList {
		if len(dst) == longList {
			dst = slices.Grow(dst, c.countAssignments(until))
		}
		dst = append(dst, Assignment{})
		if !c.assignment(&dst[len(dst)-1], until) {
			return dst, false
		}
		if !c.TakePunct(',') {
			return dst, true
		}
	}
	return dst, false
}

func (c *Cursor) assignment(a *Assignment, until []string) (ok bool) {
	a.Column, ok = c.Path()
	c.TakePunct(':')
	if !ok || !c.TakePunct('=') {
		return false
	}
	c.Expr(&a.Value, until...)
	return !a.Value.Empty()
}

func (c *Cursor) countAssignments(until []string) int {
	ahead, n := *c, 1
	for n < MaxList && ahead.assignment(new(Assignment), until) && ahead.TakePunct(',') {
		n++
	}
	return n
}
