package mysqllex

import "slices"

// A Cursor walks the tokens of a text. Copying one saves its place.
type Cursor struct {
	lexer
	Tok  Token
	Last int // where the token before Tok ended
}

// Open puts the cursor on the first token at or after pos, with so many placeholders before it.
func (c *Cursor) Open(d Dialect, src []byte, pos, params int) {
	*c = Cursor{lexer: lexer{Dialect: d, Src: src, pos: pos, Params: params}}
	c.Tok.End = pos
	c.Next()
}

func (c *Cursor) Next() {
	c.Last = c.Tok.End
	c.scan(&c.Tok)
}

// Ahead returns a cursor on the following token.
func (c *Cursor) Ahead() *Cursor {
	ahead := *c
	ahead.Next()
	return &ahead
}

// Over reports whether the statement has ended.
func (c *Cursor) Over() bool { return c.Tok.Kind == End || c.Tok.Punct == ';' }

// ParamsBefore counts the placeholders before the current token.
func (c *Cursor) ParamsBefore() int {
	if c.Tok.Kind == Param {
		return c.Params - 1
	}
	return c.Params
}

// Spells reports whether text is the lower-case keyword, in any case.
func Spells(text []byte, keyword string) bool {
	if len(text) != len(keyword) {
		return false
	}
	for i, c := range text {
		if c != keyword[i] && (c|0x20 != keyword[i] || !IsLetter(c)) {
			return false
		}
	}
	return true
}

func (c *Cursor) Says(t Token, keyword string) bool {
	return t.End-t.Start == len(keyword) && t.Kind == Word && Spells(c.Src[t.Start:t.End], keyword)
}

func (c *Cursor) Is(keyword string) bool { return c.Says(c.Tok, keyword) }

func (c *Cursor) IsAny(keywords ...string) bool {
	return c.Tok.Kind == Word && slices.ContainsFunc(keywords, c.Is)
}

// Take steps over the token if it is one of the keywords.
func (c *Cursor) Take(keywords ...string) bool {
	found := c.IsAny(keywords...)
	if found {
		c.Next()
	}
	return found
}

func (c *Cursor) TakePunct(punct byte) bool {
	found := c.Tok.Punct == punct
	if found {
		c.Next()
	}
	return found
}

// Skip steps over one token, or over a whole group in brackets.
func (c *Cursor) Skip() {
	for depth := 0; !c.Over(); {
		switch c.Tok.Punct {
		case '(':
			depth++
		case ')':
			depth--
		}
		c.Next()
		if depth <= 0 {
			return
		}
	}
}

// SkipTo stops at one of the keywords, outside brackets, or at the statement's end.
func (c *Cursor) SkipTo(keywords ...string) {
	for !c.Over() && !c.IsAny(keywords...) {
		c.Skip()
	}
}

// ReturningWord is RETURNING where that is reserved. To MySQL it is a good name for a column.
func (c *Cursor) ReturningWord() string {
	if c.MariaDB {
		return "returning"
	}
	return ""
}
