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
	c.Open(settings.dialect, sql, 0, 0)
	if !c.Take("show") || !c.IsAny("warnings", "errors") {
		return NoInquiry, 0, 0
	}
	inquiry = ShowWarnings
	if c.Is("errors") {
		inquiry = ShowErrors
	}
	number := func() int {
		n, _ := strconv.Atoi(string(sql[c.Tok.Start:c.Tok.End]))
		c.Next()
		return n
	}
	limit = 1 << 16
	c.Next()
	if c.Take("limit") {
		limit = number()
		if c.TakePunct(',') {
			offset, limit = limit, number()
		} else if c.Take("offset") {
			offset = number()
		}
	}
	c.TakePunct(';')
	if c.Tok.Kind != mysqllex.End {
		return NoInquiry, 0, 0
	}
	return inquiry, offset, limit
}

// Counts are what a session remembers in numbers of its last statement.
type Counts struct{ Rows, Warnings, Errors int64 }

// MayReadCounts reports, without lexing, whether a text may hold ROW_COUNT, warning_count or error_count.
func MayReadCounts(sql []byte) bool {
	const word = "_count"
	for at := 0; ; at++ {
		next := bytes.IndexByte(sql[at:], '_')
		if next < 0 {
			return false
		}
		at += next
		if at < 3 || !mysqllex.Spells(sql[at:min(len(sql), at+len(word))], word) {
			continue
		}
		before := sql[at-3 : at]
		if mysqllex.Spells(before, "row") || mysqllex.Spells(before, "ing") || mysqllex.Spells(before, "ror") {
			return true
		}
	}
}

// ReadsCountUnseen reports whether a statement may read ROW_COUNT where WithCounts cannot reach: in a routine, a block or GET DIAGNOSTICS.
func ReadsCountUnseen(sql []byte, settings *Settings) bool {
	var c mysqllex.Cursor
	c.Open(settings.dialect, sql, 0, 0)
	return c.IsAny("call", "get") || c.IsAny("begin", "if", "case", "while") && MayReadCounts(sql)
}

// Restoring returns a statement that leaves this value in ROW_COUNT() and writes nothing. It is empty for a value above 1, which none does.
func Restoring(rows int64) string {
	switch rows {
	case -1:
		return "SELECT 1 LIMIT 0"
	case 0:
		return "DO 0"
	case 1:
		return "SELECT 1 FROM DUAL LIMIT 1 INTO @fenceproxy_rows"
	}
	return ""
}

// WithCounts makes the first statement of a message read these counts for ROW_COUNT(), @@warning_count and @@error_count.
// It returns nil if the statement reads none of them, or may store its text.
func WithCounts(sql []byte, settings *Settings, counts Counts) []byte {
	var c mysqllex.Cursor
	c.Open(settings.dialect, sql, 0, 0)
	if c.Take("show") && c.Take("count") {
		c.Skip()
		if c.Is("warnings") {
			return append([]byte("SELECT @@warning_count*0+"+strconv.FormatInt(counts.Warnings, 10)+" AS `@@session.warning_count`"), sql[c.Tok.End:]...)
		}
	}
	selects := c.Is("select")
	if !MayReadCounts(sql) || !selects && c.Tok.Punct != '(' && !c.IsAny("set", "insert", "replace", "update", "delete", "do", "call", "with", "values", "execute") {
		return nil
	}
	var out []byte
	var before mysqllex.Token
	for pos, depth := 0, 0; ; c.Next() {
		at, value := c.Tok.Span, counts.Rows
		name := bytes.TrimPrefix(bytes.ToLower(sql[at.Start:min(at.End, at.Start+32)]), []byte("@@session."))
		name = bytes.TrimPrefix(name, []byte("@@"))
		switch {
		case c.Over() && out == nil:
			return nil
		case c.Over():
			return append(out, sql[pos:]...)
		case c.Is("row_count") && c.Ahead().Tok.Punct == '(' && c.Ahead().Ahead().Tok.Punct == ')':
			c.Next()
			c.Next()
			at.End = c.Tok.End
		case c.Tok.Kind == mysqllex.Variable && string(name) == "warning_count":
			value = counts.Warnings
		case c.Tok.Kind == mysqllex.Variable && string(name) == "error_count":
			value = counts.Errors
		default:
			before = c.Tok
			switch before.Punct {
			case '(':
				depth++
			case ')':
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
