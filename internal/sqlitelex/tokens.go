package sqlitelex

import (
	"slices"
	"strings"
)

// Tokens is a text cut up whole, with its brackets paired. An index past the last token is valid, and matches nothing.
type Tokens struct {
	Text string
	// Malformed is set if a quote is not closed, or the brackets do not pair up.
	Malformed bool
	list      []entry
}

// An entry is kept small, since a batch has millions. No statement that is read has 2 GiB.
type entry struct {
	kind       Kind
	start, end int32
	// next is the index of the following token or, for an opening bracket, of the one after its partner.
	next int32
}

// A Span is the tokens from First up to, and without, Limit.
type Span struct{ First, Limit int }

// Len counts the span's tokens.
func (s Span) Len() int { return s.Limit - s.First }

// longList is the length at which Cut counts the rest of the tokens, and makes room for them once.
// A slice that grows by steps leaves four times its size behind as garbage.
const longList = 1024

// count returns how many tokens are left. It uses up its own copy of the scanner.
func count(s Scanner) (n int) {
	for s.Next().Kind != End {
		n++
	}
	return n
}

// Cut reads all the tokens of a text.
func Cut(text string) *Tokens {
	t := &Tokens{Text: text, list: make([]entry, 0, min(len(text)/3, longList))}
	var open []int
	s := Scanner{Text: text}
	for token := s.Next(); token.Kind != End; token = s.Next() {
		index := len(t.list)
		if index == longList {
			t.list = slices.Grow(t.list, 1+count(s))
		}
		t.list = append(t.list, entry{token.Kind, int32(token.Start), int32(token.End), int32(index + 1)})
		closes := s.Is(token, ")")
		switch {
		case s.Is(token, "("):
			open = append(open, index)
		case closes && len(open) > 0:
			t.list[open[len(open)-1]].next = int32(index + 1)
			open = open[:len(open)-1]
		case closes, token.Kind == Unclosed:
			t.Malformed = true
		}
	}
	t.Malformed = t.Malformed || len(open) > 0
	return t
}

// All is the span of every token.
func (t *Tokens) All() Span { return Span{0, len(t.list)} }

// Kind returns a token's kind.
func (t *Tokens) Kind(i int) Kind {
	if i < 0 || i >= len(t.list) {
		return End
	}
	return t.list[i].kind
}

// Start returns the offset of a token's first byte.
func (t *Tokens) Start(i int) int { return int(t.list[i].start) }

// End returns the offset just past a token.
func (t *Tokens) End(i int) int { return int(t.list[i].end) }

// Raw returns a token as it is written.
func (t *Tokens) Raw(i int) string {
	if t.Kind(i) == End {
		return ""
	}
	return t.Text[t.list[i].start:t.list[i].end]
}

// Is reports whether the tokens from i on are those keywords, given in lower case, or that punctuation.
func (t *Tokens) Is(i int, words ...string) bool {
	for n, word := range words {
		kind := t.Kind(i + n)
		if kind != Word && kind != Punct || !SameName(t.Raw(i+n), word) {
			return false
		}
	}
	return true
}

// IsAny reports whether the token is one of the keywords.
func (t *Tokens) IsAny(i int, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return t.Is(i, word) })
}

// Name returns the name that a token stands for, where SQLite expects one.
func (t *Tokens) Name(i int) (name string, ok bool) {
	switch t.Kind(i) {
	case Word:
		return t.Raw(i), true
	case Quoted, String:
		return unquote(t.Raw(i)), true
	default:
		return "", false
	}
}

// Skip returns the index of the token after this one or, for an opening bracket, after its partner.
func (t *Tokens) Skip(i int) int {
	if t.Kind(i) == End {
		return i + 1
	}
	return int(t.list[i].next)
}

// Inside returns what lies between an opening bracket and its partner.
func (t *Tokens) Inside(open int) Span { return Span{open + 1, max(open+1, t.Skip(open)-1)} }

// Find returns the first of the keywords in a span that is outside any brackets, or the span's limit.
func (t *Tokens) Find(in Span, words ...string) int {
	for i := in.First; i < in.Limit; i = t.Skip(i) {
		if t.IsAny(i, words...) {
			return i
		}
	}
	return in.Limit
}

// Holds reports whether any of the keywords is in a span, at any depth.
func (t *Tokens) Holds(in Span, words ...string) bool {
	for i := in.First; i < in.Limit; i++ {
		if t.IsAny(i, words...) {
			return true
		}
	}
	return false
}

// Calls reports whether a span calls the function, at any depth. A table's name after INTO has a bracket behind it too.
func (t *Tokens) Calls(in Span, function string) bool {
	for i := in.First; i < in.Limit; i++ {
		if !t.Is(i+1, "(") || t.Is(i-1, "into") {
			continue
		}
		name, _ := t.Name(i)
		if SameName(name, function) {
			return true
		}
	}
	return false
}

// Split cuts a span at the commas that are outside any brackets.
func (t *Tokens) Split(list Span) []Span {
	var items []Span
	for first := list.First; first <= list.Limit; {
		comma := t.Find(Span{first, list.Limit}, ",")
		items = append(items, Span{first, comma})
		first = comma + 1
	}
	return items
}

// Respell returns a span with no comments. spell gives the text for the token at an index, and how many tokens that replaces.
func (t *Tokens) Respell(span Span, spell func(i int) (text string, count int)) string {
	var out strings.Builder
	for i := span.First; i < span.Limit; {
		if i > span.First && t.Start(i) > t.End(i-1) {
			out.WriteByte(' ')
		}
		text, count := spell(i)
		out.WriteString(text)
		i += count
	}
	return out.String()
}
