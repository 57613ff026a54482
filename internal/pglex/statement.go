package pglex

import "slices"

// A Statement is the tokens of Text[Start:End]. It borrows Text.
type Statement struct {
	Text []byte
	Mode Mode
	// Start and End take in the space and comments around it, and its semicolon.
	// The last statement ends with Text.
	Start, End int

	Tokens   []Token
	Comments []Token
	Signs    Signs
	Depth    int // of its deepest brackets
	// Broken is set if a quote, comment or bracket is unbalanced, and Truncated if
	// it has more than MaxTokens. The Link of a "(" means nothing then.
	Broken, Truncated bool
}

// Last reports whether no statement follows.
func (s *Statement) Last() bool { return s.End == len(s.Text) }

// Kind returns the kind of token i. Like the other accessors it takes any index.
func (s *Statement) Kind(i int) Kind {
	if i < 0 || i >= len(s.Tokens) {
		return EOF
	}
	return s.Tokens[i].Kind
}

// Bytes returns the text of token i.
func (s *Statement) Bytes(i int) []byte {
	if s.Kind(i) == EOF {
		return nil
	}
	return s.Text[s.Tokens[i].Start:s.Tokens[i].End]
}

// Between returns the text of the tokens from one index up to another, which must be greater.
func (s *Statement) Between(from, to int) []byte {
	return s.Text[s.Tokens[from].Start:s.Tokens[to-1].End]
}

// Symbol returns the byte of token i, or zero if it is no Symbol.
func (s *Statement) Symbol(i int) byte {
	if s.Kind(i) != Symbol {
		return 0
	}
	return s.Text[s.Tokens[i].Start]
}

// Is reports whether the tokens from i on are these keywords, given in lower case. A word after a dot is no keyword.
func (s *Statement) Is(i int, words ...string) bool {
	for n, word := range words {
		if s.Kind(i+n) != Word || !equalFold(s.Bytes(i+n), word) {
			return false
		}
	}
	return s.Symbol(i-1) != '.'
}

// IsAny reports whether token i is one of the keywords.
func (s *Statement) IsAny(i int, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return s.Is(i, word) })
}

// Contains reports whether the keywords stand together anywhere.
func (s *Statement) Contains(words ...string) bool {
	for i := range s.Tokens {
		if s.Is(i, words...) {
			return true
		}
	}
	return false
}

// IsName reports whether token i could be a name.
func (s *Statement) IsName(i int) bool { return s.Kind(i) == Word || s.Kind(i) == Quoted }

// Name returns token i as the name that it stands for.
func (s *Statement) Name(i int) string { return Name(s.Bytes(i), s.Mode.Encoding) }

// After returns the index that follows token i or, for a "(", its ")".
func (s *Statement) After(i int) int {
	if s.Symbol(i) == '(' && !s.Broken && !s.Truncated {
		return int(s.Tokens[i].Link) + 1
	}
	return i + 1
}

// IsRoutine reports whether the statement stores code for the server to run later.
func (s *Statement) IsRoutine() bool { return s.IsRoutineAt(0) }

// IsRoutineAt is IsRoutine for a command that starts at token i.
func (s *Statement) IsRoutineAt(i int) bool {
	kind := i + 1
	if s.Is(kind, "or", "replace") {
		kind += 2
	}
	return s.Is(i, "create") && s.IsAny(kind, "function", "procedure", "rule")
}

// AppendSkeleton appends the statement with no values or comments. It is safe to
// log, and statements with the same skeleton have the same tokens but for their values.
func (s *Statement) AppendSkeleton(dst []byte) []byte {
	for i, t := range s.Tokens {
		if i > 0 && t.Start > s.Tokens[i-1].End {
			dst = append(dst, ' ')
		}
		text := s.Text[t.Start:t.End]
		switch {
		case t.Kind == Rows:
			dst = append(dst, "(...)"...)
		case t.Kind == Brackets:
			dst = append(dst, "[...]"...)
		case t.Kind == String, t.Kind == Number, t.Kind == Broken,
			t.Kind == Word && (equalFold(text, "true") || equalFold(text, "false")),
			t.Kind == Word && i > 0 && s.Kind(i-1) == Number && t.Start == s.Tokens[i-1].End && text[0]|0x20 == 'x':
			dst = append(dst, '?')
		default:
			dst = append(dst, text...)
		}
	}
	return dst
}

// A Span is the bytes Text[Start:End].
type Span struct{ Start, End int }

// widestRow is more cells than a server takes in a row.
const widestRow = 1 << 12

// EachRow calls visit with the cells of each row of the Rows token i, until it
// returns false. A cell with no tokens is empty. The slice is reused.
// A row that is wider than widestRow loses some cells before its last.
func (s *Statement) EachRow(i int, visit func(cells []Span) bool) {
	l := Lexer{Text: s.Text[:s.Tokens[i].End], Pos: int(s.Tokens[i].Start), Mode: s.Mode}
	var cells []Span
	var cell Span
	for depth := 0; ; {
		t := l.Code()
		symbol := l.Symbol(t)
		switch {
		case t.Kind == EOF:
			return
		case depth == 0 && symbol == ',':
		case depth == 0:
			depth, cells, cell = 1, cells[:0], Span{l.Pos, l.Pos}
		case depth == 1 && (symbol == ',' || symbol == ')' || symbol == ']'):
			cells, cell = append(cells[:min(len(cells), widestRow)], cell), Span{l.Pos, l.Pos}
			if symbol == ',' {
				continue
			}
			depth = 0
			if !visit(cells) {
				return
			}
		default:
			if cell.Start == cell.End {
				cell.Start = int(t.Start)
			}
			cell.End = l.Pos
			switch symbol {
			case '(', '[':
				depth++
			case ')', ']':
				depth--
			}
		}
	}
}

// IsDefault reports whether the bytes are the keyword DEFAULT, with or without brackets.
func IsDefault(text []byte) bool {
	l := Lexer{Text: text}
	t := l.Code()
	for l.Symbol(t) == '(' {
		t = l.Code()
	}
	if !l.Is(t, "default") {
		return false
	}
	for t = l.Code(); l.Symbol(t) == ')'; {
		t = l.Code()
	}
	return t.Kind == EOF
}
