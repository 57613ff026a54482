// Package pglex splits PostgreSQL text into statements and tokens. It has to
// agree with the server about one thing above all: which bytes are code, and
// which are inside a string, a quoted name or a comment.
package pglex

import "bytes"

// A Kind is a class of token.
type Kind uint8

// The kinds. A Lexer gives those up to Broken, and a Scanner adds the rest.
const (
	EOF      Kind = iota
	Word          // a keyword or a bare name
	Quoted        // "name" or U&"name"
	String        // in any of its spellings
	Number        // unsigned
	Param         // $1
	Symbol        // one byte of punctuation, or of an operator
	Comment       // /* ... */; line comments are skipped
	Broken        // a string, name or comment with no end
	Rows          // all the rows after VALUES
	Brackets      // [ ... ]
)

// A Token is the bytes Text[Start:End].
type Token struct {
	Start, End int32
	// Link is, in a Statement, the index of the ")" for a "(", and the number of rows for Rows.
	Link int32
	Kind Kind
}

// A Lexer reads tokens from Text[Pos:].
type Lexer struct {
	Text []byte
	Pos  int
	Mode Mode
}

const (
	space = 1 << iota
	letter
	digit
	dollar
)

var classes = func() (table [256]uint8) {
	for c := range table {
		switch {
		case c == ' ' || c >= '\t' && c <= '\r':
			table[c] = space
		case c|0x20 >= 'a' && c|0x20 <= 'z' || c == '_' || c >= 0x80:
			table[c] = letter
		case c >= '0' && c <= '9':
			table[c] = digit
		case c == '$':
			table[c] = dollar
		}
	}
	return table
}()

func isDigit(c byte) bool { return classes[c] == digit }

// at returns the byte at i, or zero past the end.
func (l *Lexer) at(i int) byte {
	if i < len(l.Text) {
		return l.Text[i]
	}
	return 0
}

// Next returns the next token.
func (l *Lexer) Next() Token {
	text, i := l.Text, l.Pos
	for i < len(text) {
		if classes[text[i]] == space {
			i++
		} else if text[i] == '-' && l.at(i+1) == '-' {
			i = l.lineEnd(i)
		} else {
			break
		}
	}
	kind, end := Symbol, i+1
	c := l.at(i)
	switch {
	case i >= len(text):
		kind, end = EOF, i
	case c == '\'':
		kind, end = String, l.quotedString(i, l.Mode.Backslashes)
	case classes[c] == letter:
		kind, end = l.word(i)
	case isDigit(c) || c == '.' && isDigit(l.at(i+1)):
		kind, end = Number, l.number(i)
	case c == '"':
		kind, end = Quoted, l.quotedName(i)
	case c == '$':
		kind, end = l.dollar(i)
	case c == '/' && l.at(i+1) == '*':
		kind, end = Comment, l.comment(i)
	}
	if end < 0 {
		kind, end = Broken, len(text)
	}
	l.Pos = end
	return Token{Start: int32(i), End: int32(end), Kind: kind}
}

// Code returns the next token that is not a comment.
func (l *Lexer) Code() Token {
	t := l.Next()
	for t.Kind == Comment {
		t = l.Next()
	}
	return t
}

// The functions below take the index where a token starts, and return where it ends, or -1 if it never does.

func (l *Lexer) lineEnd(i int) int {
	for i < len(l.Text) && l.Text[i] != '\n' && l.Text[i] != '\r' {
		i++
	}
	return i
}

func (l *Lexer) word(i int) (Kind, int) {
	first, second := l.Text[i]|0x20, l.at(i+1)
	switch {
	case second == '\'' && first == 'e':
		return String, l.quotedString(i+1, true)
	case second == '\'' && (first == 'b' || first == 'x'):
		return String, l.bitString(i + 1)
	case second == '&' && first == 'u' && l.at(i+2) == '\'':
		return String, l.quotedString(i+2, false)
	case second == '&' && first == 'u' && l.at(i+2) == '"':
		return Quoted, l.quotedName(i + 2)
	}
	return Word, l.run(i, letter|digit|dollar)
}

func (l *Lexer) run(i int, class uint8) int {
	text := l.Text
	for i < len(text) && classes[text[i]]&class != 0 {
		if text[i] < 0x80 {
			i++
		} else {
			i += l.Mode.Encoding.step(text, i)
		}
	}
	return i
}

// number must take the dot of "1.", or the next keyword would look like a field.
// It stops at the x of 0x1F, and the rest reads as a word, which does no harm.
func (l *Lexer) number(i int) int {
	i = l.digits(i)
	if l.at(i) == '.' && l.at(i+1) != '.' {
		i = l.digits(i + 1)
	}
	if l.at(i)|0x20 == 'e' {
		exponent := i + 1
		if l.at(exponent) == '+' || l.at(exponent) == '-' {
			exponent++
		}
		if isDigit(l.at(exponent)) {
			return l.digits(exponent)
		}
	}
	return i
}

func (l *Lexer) digits(i int) int {
	for start := i; isDigit(l.at(i)) || i > start && l.at(i) == '_' && isDigit(l.at(i+1)); {
		i++
	}
	return i
}

func (l *Lexer) quotedName(i int) int {
	for {
		n := bytes.IndexByte(l.Text[i+1:], '"')
		if n < 0 {
			return -1
		}
		i += n + 2
		if l.at(i) != '"' {
			return i
		}
	}
}

func (l *Lexer) quotedString(i int, escapes bool) int {
	for {
		i = l.closingQuote(i+1, escapes)
		if i < 0 {
			return -1
		}
		if l.at(i+1) == '\'' {
			i++
			continue
		}
		next := l.continuation(i + 1)
		if next < 0 {
			return i + 1
		}
		i = next
	}
}

// bitString reads B'...' or X'...'. Two quotes in a row end such a string, and start another.
func (l *Lexer) bitString(i int) int {
	for {
		i = l.closingQuote(i+1, false)
		if i < 0 {
			return -1
		}
		next := l.continuation(i + 1)
		if next < 0 {
			return i + 1
		}
		i = next
	}
}

func (l *Lexer) closingQuote(i int, escapes bool) int {
	text := l.Text
	if !escapes {
		n := bytes.IndexByte(text[i:], '\'')
		if n < 0 {
			return -1
		}
		return i + n
	}
	for i < len(text) {
		if text[i] == '\'' {
			return i
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		i += l.Mode.Encoding.step(text, i)
	}
	return -1
}

// continuation finds a quote that carries on the string before i, under that
// string's own escape rules. Only space with a line break may come between.
func (l *Lexer) continuation(i int) int {
	for broke := false; ; {
		c := l.at(i)
		switch {
		case c == '\'' && broke:
			return i
		case classes[c] == space:
			broke = broke || c == '\n' || c == '\r'
			i++
		case c == '-' && l.at(i+1) == '-':
			i = l.lineEnd(i)
		default:
			return -1
		}
	}
}

func (l *Lexer) dollar(i int) (Kind, int) {
	if isDigit(l.at(i + 1)) {
		return Param, l.run(i+1, digit)
	}
	open := l.run(i+1, letter|digit)
	if l.at(open) != '$' {
		return Symbol, i + 1
	}
	tag := l.Text[i : open+1]
	n := bytes.Index(l.Text[open+1:], tag)
	if n < 0 {
		return String, -1
	}
	return String, open + 1 + n + len(tag)
}

func (l *Lexer) comment(i int) int {
	for depth := 0; i < len(l.Text); {
		switch {
		case l.Text[i] == '/' && l.at(i+1) == '*':
			depth, i = depth+1, i+2
		case l.Text[i] == '*' && l.at(i+1) == '/':
			depth, i = depth-1, i+2
			if depth == 0 {
				return i
			}
		default:
			i++
		}
	}
	return -1
}

// Symbol returns the byte of a Symbol token, and zero for any other.
func (l *Lexer) Symbol(t Token) byte {
	if t.Kind != Symbol {
		return 0
	}
	return l.Text[t.Start]
}

// Is reports whether t is the word, which must be in lower case.
func (l *Lexer) Is(t Token, word string) bool {
	return t.Kind == Word && equalFold(l.Text[t.Start:t.End], word)
}

// equalFold folds ASCII only, as the server does for keywords.
func equalFold(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, c := range text {
		if toLower(c) != lower[i] {
			return false
		}
	}
	return true
}

func toLower(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c | 0x20
	}
	return c
}
