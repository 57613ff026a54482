package mysqlrewrite

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// lastInsertID matches the form of that function that only reads. Its value stands still during a statement.
var lastInsertID = regexp.MustCompile(`(?i)\blast_insert_id\(\s*\)`)

// steady reports whether a test may work out a column's new value a second time, and get what the column will.
func (s *Statement) steady(value *mysqllex.Expr, c *targetColumn) bool {
	switch {
	case value.Kind == mysqllex.ExprBits: // A column of another class takes it for a number, and IF() for a string.
		return c.Class == mysqlcatalog.ClassText || c.Class == mysqlcatalog.ClassBinary
	case value.Kind == mysqllex.ExprDefault:
		return c.Default == "" || c.ConstantDefault
	case value.Constant():
		return true
	}
	text := lastInsertID.ReplaceAll(s.code[value.Start:value.End], []byte("0"))
	return rereadingOf(s.settings.dialect, text) != sideEffects && !s.holds(value.Span, "rand", "uuid", "sysdate")
}

// again writes a steady value once more. Each placeholder becomes a word with its number, until numberParams has run.
func (w *writer) again(value *mysqllex.Expr, c *targetColumn) {
	if value.Kind == mysqllex.ExprDefault {
		w.fallback(c)
		return
	}
	w.put("(")
	word := func(_, param int, _ string) string { return w.mark + paramSuffix + strconv.Itoa(param) }
	w.putBound(value.Span, value.Params, Arguments{Literal: word}, 0)
	w.put(")")
	w.repeatsParams = w.repeatsParams || !value.Params.Empty()
}

const paramSuffix = "param"

// numberParams turns the words that again has left into placeholders, and lists what every placeholder stands for.
func (w *writer) numberParams() {
	if !w.repeatsParams {
		return
	}
	text, picked, subset := w.q.Text, w.q.Params, w.q.Subset
	w.q.Text, w.q.Params, w.q.Subset = nil, nil, true
	prefix, pos := []byte(w.mark+paramSuffix), 0
	var c mysqllex.Cursor
	for c.Open(w.s.settings.dialect, text, 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		digits, repeated := bytes.CutPrefix(text[c.Tok.Start:c.Tok.End], prefix)
		switch {
		case repeated:
			param, _ := strconv.Atoi(string(digits)) // again has written the number
			w.q.Params = append(w.q.Params, param)
			w.q.Text = append(append(w.q.Text, text[pos:c.Tok.Start]...), '?')
			pos = c.Tok.End
		case c.Tok.Kind == mysqllex.Param && subset:
			w.q.Params = append(w.q.Params, picked[c.ParamsBefore()])
		case c.Tok.Kind == mysqllex.Param:
			w.q.Params = append(w.q.Params, c.ParamsBefore())
		}
	}
	w.q.Text = append(w.q.Text, text[pos:]...)
}

// asStored writes a value that has not been through a column as the column would hold it.
func (w *writer) asStored(c *targetColumn, value func()) {
	cut := func() { w.prefix(mysqlcatalog.KeyPart{Prefix: c.Length}, value) }
	switch {
	case c.Class == mysqlcatalog.ClassInteger:
		w.put("CAST(")
		value()
		w.put(" AS DECIMAL(20))")
	case w.s.settings.dialect.DeprecatesCharset(c.Charset):
		w.put("JSON_UNQUOTE(JSON_QUOTE(CONVERT(")
		cut()
		w.put(" USING utf8mb4)))")
	case c.Charset != "":
		w.put("CONVERT(")
		cut()
		w.put(" USING ", c.Charset, ")")
		if c.Collation != "" {
			w.put(" COLLATE ", c.Collation)
		}
	case c.Class == mysqlcatalog.ClassBinary:
		w.prefix(mysqlcatalog.KeyPart{Prefix: c.Length}, func() {
			w.put("CAST(")
			value()
			w.put(" AS BINARY)")
		})
	default:
		value()
	}
}

// roundsInDoubt tests for a value halfway between two integers. Which of them a column takes depends on the value's type.
func (w *writer) roundsInDoubt(c *targetColumn, value func()) {
	if c.Class != mysqlcatalog.ClassInteger {
		w.put("FALSE")
		return
	}
	w.put("ABS(CAST(")
	value()
	w.put(" AS DECIMAL(40,20))%1)<=>0.5")
}
