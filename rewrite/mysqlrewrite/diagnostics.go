package mysqlrewrite

import (
	"bytes"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// An Inquiry is a statement that asks about the one before it.
type Inquiry uint8

// The inquiries.
const (
	NoInquiry Inquiry = iota
	ShowWarnings
	ShowErrors
)

// Inquire reports whether a statement lists the conditions of the one before it, and which of them.
func Inquire(sql []byte, settings *Settings) (inquiry Inquiry, offset, limit int) {
	var c mysqllex.Cursor
	if c.Open(settings.dialect, sql, 0, 0); !c.Take("show") || !c.IsAny("warnings", "errors") {
		return NoInquiry, 0, 0
	}
	if inquiry = ShowWarnings; c.Is("errors") {
		inquiry = ShowErrors
	}
	number := func() int {
		n, _ := strconv.Atoi(string(sql[c.Tok.Start:c.Tok.End]))
		c.Next()
		return n
	}
	limit = 1 << 16
	if c.Next(); c.Take("limit") {
		if limit = number(); c.TakePunct(',') {
			offset, limit = limit, number()
		} else if c.Take("offset") {
			offset = number()
		}
	}
	if c.TakePunct(';'); c.Tok.Kind != mysqllex.End {
		return NoInquiry, 0, 0
	}
	return inquiry, offset, limit
}

// Counts are what a session remembers in numbers of its last statement.
type Counts struct{ Rows, Warnings, Errors int64 }

func mentionsCount(sql []byte) bool {
	const word = "count"
	for i := 0; i+len(word) <= len(sql); i++ {
		if sql[i]|0x20 == 'c' && mysqllex.Spells(sql[i:i+len(word)], word) {
			return true
		}
	}
	return false
}

// WithCounts makes the first statement of a message, if it is a SELECT or a SET, see these
// for ROW_COUNT(), @@warning_count and @@error_count. It returns nil if it reads none of them.
func WithCounts(sql []byte, settings *Settings, counts Counts) []byte {
	if !mentionsCount(sql) {
		return nil
	}
	var c mysqllex.Cursor
	if c.Open(settings.dialect, sql, 0, 0); c.Take("show") && c.Take("count") {
		c.Skip()
		if c.Is("warnings") {
			return append([]byte("SELECT @@warning_count*0+"+strconv.FormatInt(counts.Warnings, 10)+" AS `@@session.warning_count`"), sql[c.Tok.End:]...)
		}
	}
	selects := c.Is("select")
	if !selects && !c.Is("set") {
		return nil
	}
	var out []byte
	var before mysqllex.Token
	for pos, depth := 0, 0; ; c.Next() {
		at, value := c.Tok.Span, counts.Rows
		name := bytes.TrimPrefix(bytes.ToLower(sql[at.Start:min(at.End, at.Start+32)]), []byte("@@session."))
		switch name := string(bytes.TrimPrefix(name, []byte("@@"))); {
		case c.Over() && out == nil:
			return nil
		case c.Over():
			return append(out, sql[pos:]...)
		case c.Is("row_count") && c.Ahead().Tok.Punct == '(' && c.Ahead().Ahead().Tok.Punct == ')':
			c.Next()
			c.Next()
			at.End = c.Tok.End
		case c.Tok.Kind == mysqllex.Variable && name == "warning_count":
			value = counts.Warnings
		case c.Tok.Kind == mysqllex.Variable && name == "error_count":
			value = counts.Errors
		default:
			if before = c.Tok; before.Punct == '(' {
				depth++
			} else if before.Punct == ')' {
				depth--
			}
			continue
		}
		// The sum keeps the type of what it replaces.
		out = append(append(append(out, sql[pos:at.Start]...), '('), sql[at.Start:at.End]...)
		out = append(strconv.AppendInt(append(out, "*0+"...), value, 10), ')')
		after := c.Ahead()
		if selects && depth == 0 && (before.Punct == ',' || c.Says(before, "select")) && (after.Over() || after.Tok.Punct == ',' || after.Is("from")) {
			out = append(append(out, " AS "...), mysqllex.QuoteName(string(sql[at.Start:at.End]))...)
		}
		pos = at.End
	}
}
