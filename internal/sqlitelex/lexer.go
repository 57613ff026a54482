// Package sqlitelex cuts SQL into tokens where SQLite's own tokenizer cuts it.
package sqlitelex

import "strings"

// A Kind is a class of token.
type Kind uint8

// The kinds.
const (
	End      Kind = iota
	Word          // a keyword or a bare name
	Quoted        // "name", [name] or `name`
	String        // 'text', which SQLite also takes for a name wherever it expects one
	Literal       // a number or a blob
	Param         // ?, ?1, :name, @name or $name
	Punct         // one byte of an operator or of punctuation
	Comment       // only Scanner.NextOrComment returns these
	Unclosed      // a quote that runs to the end of the text
)

// byteOrderMark is white space to SQLite wherever a token could start.
const byteOrderMark = "\xef\xbb\xbf"

// A Token is a stretch of the text.
type Token struct {
	Kind       Kind
	Start, End int
}

// A Scanner reads tokens one at a time, and allocates nothing.
type Scanner struct {
	Text string
	at   int
}

// Next returns the next token that is no comment.
func (s *Scanner) Next() Token {
	for {
		token := s.NextOrComment()
		if token.Kind != Comment {
			return token
		}
	}
}

// NextOrComment returns the next token or comment.
func (s *Scanner) NextOrComment() Token {
	s.skipSpace()
	start := s.at
	if start == len(s.Text) {
		return Token{End, start, start}
	}
	kind := s.scan()
	return Token{kind, start, s.at}
}

// Is reports whether the token is that keyword, given in lower case, or that punctuation.
func (s *Scanner) Is(token Token, word string) bool {
	return (token.Kind == Word || token.Kind == Punct) && SameName(s.Text[token.Start:token.End], word)
}

func (s *Scanner) skipSpace() {
	for s.at < len(s.Text) {
		switch {
		case isSpace(s.Text[s.at]):
			s.at++
			// A vertical tab cannot start a run of white space, but it can continue one.
			s.skipWhile(continuesSpace)
		case strings.HasPrefix(s.Text[s.at:], byteOrderMark):
			s.at += len(byteOrderMark)
		default:
			return
		}
	}
}

func (s *Scanner) scan() Kind {
	first := s.Text[s.at]
	s.at++
	second := s.peek()
	switch {
	case first == '-' && second == '-':
		s.skipWhile(func(c byte) bool { return c != '\n' })
		return Comment
	case first == '/' && second == '*':
		s.at++
		s.skipPast("*/")
		return Comment
	case first == '\'':
		return s.scanQuoted("'", String)
	case first == '"':
		return s.scanQuoted(`"`, Quoted)
	case first == '`':
		return s.scanQuoted("`", Quoted)
	case first == '[':
		return s.scanUntil("]", Quoted)
	case (first == 'x' || first == 'X') && second == '\'':
		s.at++
		return s.scanUntil("'", Literal)
	case isDigit(first), first == '.' && isDigit(second):
		s.scanNumber()
		return Literal
	case first == '?':
		s.skipWhile(isDigit)
		return Param
	case first == '$', first == '@', first == ':', first == '#':
		s.scanParamName()
		return Param
	case isNamePart(first):
		s.skipWhile(isNamePart)
		return Word
	}
	return Punct
}

// scanQuoted reads to the closing quote. A doubled quote stands for itself, and a backslash means nothing.
func (s *Scanner) scanQuoted(quote string, kind Kind) Kind {
	for s.skipPast(quote) {
		if s.peek() != quote[0] {
			return kind
		}
		s.at++
	}
	return Unclosed
}

func (s *Scanner) scanUntil(closer string, kind Kind) Kind {
	if !s.skipPast(closer) {
		return Unclosed
	}
	return kind
}

// scanNumber also takes any letters that touch the number. SQLite makes one illegal token of those,
// except after a hexadecimal number, where they start the next token.
func (s *Scanner) scanNumber() {
	rest := s.Text[s.at-1:]
	if len(rest) > 2 && SameName(rest[:2], "0x") && isHexDigit(rest[2]) {
		s.at++
		s.skipWhile(func(c byte) bool { return isHexDigit(c) || c == '_' })
		return
	}
	s.skipWhile(func(c byte) bool { return isNamePart(c) || c == '.' })
}

// scanParamName follows SQLite in reading Tcl's variables, such as $a::b and $a('), as one parameter.
func (s *Scanner) scanParamName() {
	named := false
	for {
		switch {
		case isNamePart(s.peek()):
			named = true
			s.at++
		case strings.HasPrefix(s.Text[s.at:], "::"):
			s.at += 2
		case named && s.peek() == '(':
			s.skipWhile(func(c byte) bool { return c != ')' && !continuesSpace(c) })
			if s.peek() == ')' {
				s.at++
			}
			return
		default:
			return
		}
	}
}

// peek returns the next byte, or 0 at the end.
func (s *Scanner) peek() byte {
	if s.at == len(s.Text) {
		return 0
	}
	return s.Text[s.at]
}

func (s *Scanner) skipWhile(holds func(byte) bool) {
	for s.at < len(s.Text) && holds(s.Text[s.at]) {
		s.at++
	}
}

// skipPast moves beyond the next closer, or to the end if there is none.
func (s *Scanner) skipPast(closer string) (found bool) {
	distance := strings.Index(s.Text[s.at:], closer)
	if distance < 0 {
		s.at = len(s.Text)
		return false
	}
	s.at += distance + len(closer)
	return true
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\f' || c == '\r' }

func continuesSpace(c byte) bool { return isSpace(c) || c == '\v' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isHexDigit(c byte) bool { return isDigit(c) || 'a' <= lower(c) && lower(c) <= 'f' }

func isNamePart(c byte) bool {
	return 'a' <= lower(c) && lower(c) <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
