package mysqlrewrite

import (
	"bytes"
	"unicode/utf8"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// Effects lexes a message, and returns what its statements may change. Unlike Glance, it is not misled
// by the words in strings, names and comments. It does not look for upserts.
func Effects(sql []byte, settings *Settings) (hints Hints) {
	var c mysqllex.Cursor
	lexesAlike := false // it is known that no change of sql_mode or character set moves the rest of the tokens
	for c.Open(settings.dialect, sql, 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		start := c.Tok.Start
		effects := statementEffects(&c)
		if c.Doubtful || c.Unclosed {
			return hints | searchWords(sql[start:], false)&^MayUpsert
		}
		hints |= effects
		if effects&ChangesSettings != 0 && !lexesAlike {
			rest := sql[c.Tok.End:]
			if bytes.ContainsAny(rest, `\[`) {
				return hints | searchWords(rest, false)&^MayUpsert
			}
			lexesAlike = true
		}
	}
	return hints
}

// statementEffects reads one statement up to its semicolon.
func statementEffects(c *mysqllex.Cursor) (hints Hints) {
	for c.Is("set") && c.Ahead().Is("statement") {
		c.SkipTo("for")
		c.Take("for")
	}
	switch {
	case c.Is("set"):
		return settingEffects(c)
	case c.Is("use"):
		hints = ChangesSettings
	case c.IsAny("call", "execute"):
		hints = ChangesTables
	case atDefinition(c):
		hints = definitionEffects(c.Ahead())
	case opensBlock(c):
		return blockEffects(c)
	}
	for !c.Over() {
		c.Next()
	}
	return hints
}

func atDefinition(c *mysqllex.Cursor) bool {
	return c.IsAny("create", "alter", "rename", "grant", "revoke") || c.Is("drop") && !c.Ahead().Is("prepare")
}

// definitionEffects takes a cursor on the word after the verb.
func definitionEffects(c *mysqllex.Cursor) Hints {
	if c.Take("or") {
		c.Take("replace")
	}
	switch {
	case c.Is("temporary"):
		return ChangesTables
	case c.IsAny("database", "schema"): // the one in use may go
		return ChangesSchema | ChangesSettings
	}
	return ChangesSchema
}

// settingEffects reads a SET. The names of the server's variables can be quoted, or follow @@.
func settingEffects(c *mysqllex.Cursor) (hints Hints) {
	var buf [keywordLength]byte
	isNotLetter := func(r rune) bool { return r >= utf8.RuneSelf || !mysqllex.IsLetter(byte(r)) }
	for ; !c.Over(); c.Next() {
		text := c.Src[c.Tok.Start:c.Tok.End]
		if c.Tok.IsName() || bytes.HasPrefix(text, []byte("@@")) {
			for word := range bytes.FieldsFuncSeq(text, isNotLetter) {
				hints |= settingHints(lower(&buf, word))
			}
		}
	}
	return hints
}

// blockEffects reads a compound statement, and all that follows it: where a block ends is a good guess only.
func blockEffects(c *mysqllex.Cursor) Hints {
	hints := ChangesSettings | ChangesTables
	for ; c.Tok.Kind != mysqllex.End; c.Next() {
		if atDefinition(c) {
			hints |= definitionEffects(c.Ahead())
		}
	}
	return hints
}
