// Package mysqllex cuts text into tokens where a MySQL or MariaDB server would, and reads names and expressions from them.
package mysqllex

import "bytes"

// A Span is a stretch of a statement's text.
type Span struct{ Start, End int }

func (s Span) Empty() bool { return s.Start == s.End }

type Kind uint8

const (
	End    Kind = iota
	Word        // a keyword, or a name that could be one
	Name        // a bare name next to a dot, which is never a keyword
	Quoted      // a quoted name
	String
	Number
	Param
	Variable
	Punct
)

type Token struct {
	Span
	Kind  Kind
	Punct byte // the character, if Kind is Punct
}

func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Name || t.Kind == Quoted }

// A lexer cuts text where the server's lexer would. Copying one saves its place.
type lexer struct {
	Dialect
	Src []byte
	pos int

	Params     int  // placeholders so far
	dot        int  // where the last dot ended
	InCode     bool // inside an executable comment
	SawCode    bool
	SawComment bool // an ordinary /* comment */
	Doubtful   bool // it met text that the server may cut otherwise, such as a byte that some character sets take for a space
	Unclosed   bool // a string or a comment runs off the end

	SawAssignment, SawInsertID bool // @variable := ..., and LAST_INSERT_ID

	// onComment, if set, gets the body of each ordinary comment and the markers of each executable one.
	onComment func(s Span, marker bool)
}

var wordBytes = func() (table [256]bool) {
	for c := range table {
		table[c] = IsLetter(byte(c)) || IsDigit(byte(c)) || c == '_' || c == '$' || c >= 0x80
	}
	return table
}()

func IsWordByte(c byte) bool { return wordBytes[c] }
func IsLetter(c byte) bool   { return (c|0x20)-'a' < 26 }
func IsDigit(c byte) bool    { return c-'0' < 10 }
func IsSpace(c byte) bool    { return c == ' ' || c-'\t' < 5 }

// At returns the byte at i, or NUL past the end.
func (l *lexer) At(i int) byte {
	if i < len(l.Src) {
		return l.Src[i]
	}
	return 0
}

// scan reads the next token into t.
func (l *lexer) scan(t *Token) {
	for l.pos < len(l.Src) {
		c := l.Src[l.pos]
		t.Start, t.Punct = l.pos, 0
		switch {
		case c == ',' || c == '(' || c == ')':
			l.pos++
			t.Kind, t.Punct = Punct, c
		case IsSpace(c):
			l.pos++
			continue
		case c == '\'':
			t.Kind = l.quoted(c, String)
		case IsDigit(c) && (l.dot != l.pos || l.pos == 0):
			t.Kind = l.number()
		case c == '$' && l.dollarQuoted():
			t.Kind = String
		case wordBytes[c]:
			t.Kind = l.word()
		case l.comment(c):
			continue
		default:
			l.symbol(c, t)
		}
		t.End = l.pos
		return
	}
	l.Unclosed = l.Unclosed || l.InCode
	*t = Token{Span: Span{Start: len(l.Src), End: len(l.Src)}}
}

func (l *lexer) symbol(c byte, t *Token) {
	switch {
	case c == '`', c == '"' && l.ANSIQuotes:
		t.Kind = l.quoted(c, Quoted)
	case c == '[' && l.Brackets:
		t.Kind = l.quoted(']', Quoted)
	case c == '"':
		t.Kind = l.quoted(c, String)
	case c == '?', c == ':' && l.Oracle && IsWordByte(l.At(l.pos+1)):
		l.pos++
		for c == ':' && IsWordByte(l.At(l.pos)) {
			l.pos++
		}
		l.Params++
		t.Kind = Param
	case c == '@':
		l.variable()
		l.SawAssignment = l.SawAssignment || bytes.HasPrefix(bytes.TrimLeft(l.Src[l.pos:], " \t\r\n"), []byte(":="))
		t.Kind = Variable
	case c == '\\' && l.At(l.pos+1) == 'N': // NULL, which needs no space after it
		l.pos += 2
		t.Kind = Number
	case c == '.' && IsDigit(l.At(l.pos+1)) && (l.pos == 0 || !IsWordByte(l.Src[l.pos-1])):
		t.Kind = l.number()
	default:
		l.pos++
		t.Kind, t.Punct = Punct, c
		if c == '.' {
			l.dot = l.pos
		}
	}
}

func (l *lexer) word() Kind {
	start := l.pos
	l.wordRest()
	l.SawInsertID = l.SawInsertID || Spells(l.Src[start:l.pos], "last_insert_id")
	if start > 0 && l.dot == start || l.At(l.pos) == '.' && IsWordByte(l.At(l.pos+1)) {
		return Name
	}
	return Word
}

func (l *lexer) wordRest() {
	i := l.pos
	for i < len(l.Src) && wordBytes[l.Src[i]] {
		if l.Src[i] >= 0x80 && l.Charset != UTF8 {
			if l.wide(i) {
				i++
			} else {
				l.Doubtful = true
			}
		}
		i++
	}
	l.pos = i
}

// wide reports whether a two-byte character whose second byte may look like ASCII starts at i.
func (l *lexer) wide(i int) bool {
	lead, trail := l.Src[i], l.At(i+1)
	low := 0x40 <= trail && trail <= 0x7e
	switch l.Charset {
	case ShiftJIS:
		return (0x81 <= lead && lead <= 0x9f || 0xe0 <= lead && lead <= 0xfc) && (low || 0x80 <= trail && trail <= 0xfc)
	case GBK:
		return 0x81 <= lead && lead <= 0xfe && (low || 0x80 <= trail && trail <= 0xfe)
	case Big5:
		return 0xa1 <= lead && lead <= 0xf9 && (low || 0xa1 <= trail && trail <= 0xfe)
	}
	return false
}

// number reads a number, or a name that starts with digits. A word may follow 1.0 or 1e1 with no space.
func (l *lexer) number() Kind {
	digits := func() {
		for IsDigit(l.At(l.pos)) {
			l.pos++
		}
	}
	start := l.pos
	digits()
	fraction := l.At(l.pos) == '.'
	if fraction {
		l.pos++
		digits()
	}
	if l.At(l.pos)|0x20 == 'e' {
		after := l.pos + 1
		sign := l.At(after)
		if sign == '+' || sign == '-' {
			after++
		}
		if IsDigit(l.At(after)) {
			l.pos = after
			digits()
			return Number
		}
	}
	if fraction || !IsWordByte(l.At(l.pos)) {
		return Number
	}
	l.pos = start
	return l.word() // A hex literal such as 0x1F counts as a word.
}

func (l *lexer) variable() {
	for l.At(l.pos) == '@' {
		l.pos++
	}
	c := l.At(l.pos)
	if c == '\'' || c == '"' || c == '`' {
		l.symbolOrString(c)
		return
	}
	for l.wordRest(); l.At(l.pos) == '.'; l.wordRest() {
		l.pos++
	}
}

func (l *lexer) symbolOrString(quote byte) {
	if quote == '`' || quote == '"' && l.ANSIQuotes {
		l.quoted(quote, Quoted)
	} else {
		l.quoted(quote, String)
	}
}

// quoted reads up to the closing quote. A doubled one stands for itself.
func (l *lexer) quoted(quote byte, kind Kind) Kind {
	escapes := kind == String && !l.NoBackslash
	for i := l.pos + 1; i < len(l.Src); i++ {
		c := l.Src[i]
		switch {
		case c == quote:
			if l.At(i+1) != quote {
				l.pos = i + 1
				return kind
			}
			i++
		case c == '\\' && escapes, c >= 0x80 && l.Charset > ASCIISafe && l.wide(i):
			i++
		}
	}
	l.pos, l.Unclosed = len(l.Src), true
	return kind
}

// dollarQuoted reads $tag$ ... $tag$, if that starts here. MySQL has such strings from 8.1, for the bodies of routines.
func (l *lexer) dollarQuoted() bool {
	if l.MariaDB || l.TiDB || l.Version < 80100 || l.dot == l.pos && l.pos > 0 {
		return false
	}
	end := l.pos + 1
	for wordBytes[l.At(end)] && l.At(end) != '$' {
		end++
	}
	if l.At(end) != '$' {
		return false
	}
	tag, body := l.Src[l.pos:end+1], l.Src[end+1:]
	length := bytes.Index(body, tag)
	if length < 0 {
		l.pos, l.Unclosed = len(l.Src), true
		return true
	}
	l.pos += 2*len(tag) + length
	return true
}

// comment skips a comment, or a marker of an executable one, if one starts here.
func (l *lexer) comment(c byte) bool {
	start, next := l.pos, l.At(l.pos+1)
	switch {
	case c == '#', c == '-' && next == '-' && (l.At(start+2) <= ' ' || l.At(start+2) == 0x7f):
		l.pos++
		for l.pos < len(l.Src) && l.Src[l.pos] != '\n' && l.Src[l.pos] != 0 {
			l.pos++
		}
	case c == '-' && next == '-':
		l.Doubtful = l.Doubtful || l.At(start+2) >= 0x80 && l.Charset != UTF8
		return false
	case c == '*' && next == '/' && l.InCode:
		l.pos, l.InCode = start+2, false
		l.note(Span{Start: start, End: l.pos}, true)
	case c == '/' && next == '*':
		l.blockComment()
	default:
		return false
	}
	return true
}

func (l *lexer) blockComment() {
	start := l.pos
	body := start + 2
	mariaOnly := l.MariaDB && l.At(body) == 'M' && l.At(body+1) == '!'
	tidbOnly := l.TiDB && l.At(body) == 'T' && l.At(body+1) == '!'
	if mariaOnly || tidbOnly {
		body++
	}
	// Whether TiDB runs /*T![feature] ... */ depends on the features that it has.
	l.Doubtful = l.Doubtful || tidbOnly && l.At(body+1) == '['
	if l.At(body) != '!' {
		l.SawComment = true
		l.skipPast(body)
		if !l.Unclosed {
			l.note(Span{Start: body, End: l.pos - 2}, false)
		}
		return
	}
	// MariaDB 13 has /*!!version ... */, which runs on the servers before that version.
	l.Doubtful = l.Doubtful || l.MariaDB && l.At(body+1) == '!' && IsDigit(l.At(body+2))
	code, runs := l.versionGate(body+1, mariaOnly)
	if runs {
		l.pos, l.InCode, l.SawCode = code, true, true
		l.note(Span{Start: start, End: code}, true)
		return
	}
	// A comment for another version may hold one level of comments.
	for l.pos = code; l.pos < len(l.Src); {
		c, next := l.Src[l.pos], l.At(l.pos+1)
		switch {
		case c == '/' && next == '*':
			l.skipPast(l.pos + 2)
		case c == '*' && next == '/':
			l.pos += 2
			return
		default:
			l.pos++
		}
	}
	l.Unclosed = true
}

// versionGate reads the version that may follow /*!, and reports whether this server runs the code after it.
func (l *lexer) versionGate(at int, mariaOnly bool) (code int, runs bool) {
	n := 0
	for n < 6 && IsDigit(l.At(at+n)) {
		n++
	}
	if n < 5 {
		return at, true
	}
	if n == 6 && !l.MariaDB && (l.Version < 80034 || !IsSpace(l.At(at+6))) {
		n = 5
	}
	version := 0
	for _, c := range l.Src[at : at+n] {
		version = version*10 + int(c-'0')
	}
	mysqlOnly := l.MariaDB && !mariaOnly && 50700 <= version && version <= 99999
	return at + n, version <= l.Version && !mysqlOnly || l.TiDB
}

func (l *lexer) skipPast(body int) {
	n := bytes.Index(l.Src[body:], []byte("*/"))
	if n >= 0 {
		l.pos = body + n + 2
	} else {
		l.pos, l.Unclosed = len(l.Src), true
	}
}

func (l *lexer) note(s Span, marker bool) {
	if l.onComment != nil {
		l.onComment(s, marker)
	}
}

// EachComment reports whether the text holds anything but comments.
func EachComment(d Dialect, text []byte, visit func(at Span, marker bool)) (code bool) {
	l := lexer{Dialect: d, Src: text, onComment: visit}
	var t Token
	for l.scan(&t); t.Kind != End; l.scan(&t) {
		code = code || t.Punct != ';'
	}
	return code
}
