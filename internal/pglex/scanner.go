package pglex

// MaxTokens is the most tokens that a Statement keeps. Rows and Brackets count
// as one each, so only a statement that no server would plan gets near it.
const MaxTokens = 1 << 20

// Signs is a set of the words that make a statement worth a closer look.
type Signs uint16

// The signs.
const (
	Insert Signs = 1 << iota
	Conflict
	Do
	Merge
	Matched
	Update
	Delete
	Into
	Settings // set_config or pg_settings
	Copy
	Distributes // a function that hands a table to Citus
)

// Has reports whether s holds all of want.
func (s Signs) Has(want Signs) bool { return s&want == want }

// Upsert reports whether the words of an upsert are all there.
func (s Signs) Upsert() bool { return s.Has(Insert|Conflict|Do) || s.Has(Merge|Matched) }

func signOf(word []byte) Signs {
	var sign Signs
	var want string
	first := word[0] | 0x20
	switch {
	case first == 'i' && len(word) == 4:
		sign, want = Into, "into"
	case first == 'i':
		sign, want = Insert, "insert"
	case first == 'c' && len(word) == 4:
		sign, want = Copy, "copy"
	case first == 'c' && len(word) == len("create_reference_table"):
		sign, want = Distributes, "create_reference_table"
	case first == 'c' && len(word) >= len("create_distributed_table"):
		// The name may go on with _concurrently.
		sign, want = Distributes, "create_distributed_table"
		word = word[:len(want)]
	case first == 'c':
		sign, want = Conflict, "conflict"
	case first == 'd' && len(word) == 2:
		sign, want = Do, "do"
	case first == 'd':
		sign, want = Delete, "delete"
	case first == 'm' && len(word) == 5:
		sign, want = Merge, "merge"
	case first == 'm':
		sign, want = Matched, "matched"
	case first == 'u':
		sign, want = Update, "update"
	case first == 's':
		sign, want = Settings, "set_config"
	case first == 'p':
		sign, want = Settings, "pg_settings"
	}
	if equalFold(word, want) {
		return sign
	}
	return 0
}

// Scan reads the statement that starts at from, and reports whether there is
// one. It reuses the memory of s.
func (s *Statement) Scan(text []byte, from int, mode Mode) bool {
	s.scan(text, from, mode, true)
	for len(s.Tokens) == 0 {
		if s.End == len(text) {
			return false
		}
		s.scan(text, s.End, mode, true)
	}
	s.takeTrailingComments()
	return true
}

// ScanWithin is Scan for a statement that is not the last. It reads no more than size
// bytes, and reports whether those were enough to show that another statement follows.
func (s *Statement) ScanWithin(text []byte, from, size int, mode Mode) bool {
	window := text[:min(from+size, len(text))]
	if !s.Scan(window, from, mode) {
		return false
	}
	l := Lexer{Text: window, Pos: s.End, Mode: mode}
	next := l.Code()
	for l.Symbol(next) == ';' {
		next = l.Code()
	}
	s.Text = text
	// A token that reaches the end of the window may be the start of a comment.
	return int(next.End) < len(window)
}

// ScanAll reads all of text[from:] as one run of tokens, semicolons included.
func (s *Statement) ScanAll(text []byte, from int, mode Mode) { s.scan(text, from, mode, false) }

func (s *Statement) scan(text []byte, from int, mode Mode, split bool) {
	*s = Statement{Text: text, Mode: mode, Start: from, Tokens: s.Tokens[:0], Comments: s.Comments[:0]}
	l := Lexer{Text: text, Pos: from, Mode: mode}
	var before, last Token
	// Until it is closed, a "(" links to the one around it. open is the innermost.
	depth, open := 0, int32(-1)
	// atomic is set inside the BEGIN ATOMIC body of a routine, where a semicolon ends no statement.
	atomic := false
	for {
		t := l.Next()
		symbol := l.Symbol(t)
		switch {
		case t.Kind == Comment:
			if len(s.Comments) < MaxTokens {
				s.Comments = append(s.Comments, t)
			}
			continue
		case t.Kind == EOF, symbol == ';' && split && depth == 0 && !atomic:
			s.End, s.Broken = l.Pos, s.Broken || depth > 0
			return
		case t.Kind == Word:
			s.Signs |= signOf(text[t.Start:t.End])
			if atomic {
				// END also closes a CASE, but never right where a statement would start.
				atomic = !l.Is(t, "end") || l.Symbol(last) != ';' && (!l.Is(last, "atomic") || !l.Is(before, "begin"))
			} else if depth == 0 && l.Is(t, "atomic") && l.Is(last, "begin") {
				atomic = s.IsRoutine()
			}
		case t.Kind == Broken:
			s.Broken = true
		case symbol == '[':
			t = s.group(&l, t, Brackets, depth)
		case symbol == '(' && l.Is(last, "values") && !l.Is(before, "into") && !l.Is(before, "as") && l.Symbol(before) != '.':
			t = s.rows(&l, t, depth)
		case symbol == '(':
			depth++
			s.Depth = max(s.Depth, depth)
			t.Link, open = open, int32(len(s.Tokens))
		case symbol == ')' && depth == 0:
			s.Broken = true
		case symbol == ')':
			depth--
			if !s.Truncated {
				opener := &s.Tokens[open]
				open, opener.Link = opener.Link, int32(len(s.Tokens))
			}
		}
		s.Truncated = len(s.Tokens) == MaxTokens
		if !s.Truncated {
			s.makeRoom(len(text) - l.Pos)
			s.Tokens = append(s.Tokens, t)
		}
		before, last = last, t
	}
}

// makeRoom grows a long list of tokens in few steps. append would grow it by a
// quarter at a time, and leave several times its size as garbage. unread bounds the tokens to come.
func (s *Statement) makeRoom(unread int) {
	n := len(s.Tokens)
	if n == cap(s.Tokens) && n >= 4096 {
		grown := make([]Token, n, min(8*n, n+1+unread, MaxTokens))
		copy(grown, s.Tokens)
		s.Tokens = grown
	}
}

// rows folds "(...), (...)" into one token, so that memory and the statement's
// shape do not depend on the number of rows. The server allows no write in there.
func (s *Statement) rows(l *Lexer, first Token, depth int) Token {
	rows := s.group(l, first, Rows, depth)
	for rows.Link = 1; l.Symbol(l.Code()) == ','; rows.Link++ {
		next := l.Code()
		if l.Symbol(next) != '(' {
			break
		}
		rows.End = s.group(l, next, Rows, depth).End
	}
	l.Pos = int(rows.End)
	return rows
}

// group stretches an opening bracket to the one that closes it.
func (s *Statement) group(l *Lexer, opener Token, kind Kind, outer int) Token {
	for depth := 1; depth > 0; {
		t := l.Next()
		symbol := l.Symbol(t)
		switch {
		case symbol == '(' || symbol == '[':
			depth++
			s.Depth = max(s.Depth, outer+depth)
		case symbol == ')' || symbol == ']':
			depth--
		case t.Kind == EOF || t.Kind == Broken:
			s.Broken, depth = true, 0
		}
	}
	return Token{Start: opener.Start, End: int32(l.Pos), Kind: kind}
}

// takeTrailingComments gives the last statement what follows its semicolon,
// which is where some sqlcommenter libraries write.
func (s *Statement) takeTrailingComments() {
	l := Lexer{Text: s.Text, Pos: s.End, Mode: s.Mode}
	own := len(s.Comments)
	for {
		t := l.Next()
		switch {
		case t.Kind == EOF:
			s.End = l.Pos
			return
		case t.Kind == Comment && len(s.Comments) < MaxTokens:
			s.Comments = append(s.Comments, t)
		case t.Kind != Comment && l.Symbol(t) != ';':
			s.Comments = s.Comments[:own]
			return
		}
	}
}
