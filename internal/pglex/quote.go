package pglex

import (
	"bytes"
	"fmt"
	"strings"
)

// Name returns the name that a Word or Quoted token stands for. It leaves the escapes of U&"..." as they are.
func Name(token []byte, encoding Encoding) string {
	open := bytes.IndexByte(token, '"')
	if open >= 0 && open < len(token)-1 {
		return strings.ReplaceAll(string(token[open+1:len(token)-1]), `""`, `"`)
	}
	name := bytes.Clone(token)
	for i := 0; i < len(name); i += encoding.step(name, i) {
		name[i] = toLower(name[i])
	}
	return string(name)
}

// QuoteName spells a name so that it stays that name.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteString spells UTF-8 text as a literal. The result is plain ASCII with no
// dollar sign, so it means the same in every mode and inside a dollar-quoted body.
func QuoteString(text string) string {
	var b strings.Builder
	b.WriteString("E'")
	for _, r := range text {
		switch {
		case r == '\'' || r == '\\':
			b.WriteRune(r)
			b.WriteRune(r)
		case r < ' ' || r == '$' || r > '~':
			fmt.Fprintf(&b, `\U%08X`, r)
		default:
			b.WriteRune(r)
		}
	}
	return b.String() + "'"
}

// DollarBody returns the part of a dollar-quoted token between its tags.
func DollarBody(text []byte, t Token) (body Span, ok bool) {
	if t.Kind != String || text[t.Start] != '$' {
		return Span{}, false
	}
	tag := bytes.IndexByte(text[t.Start+1:t.End], '$') + 2
	return Span{int(t.Start) + tag, int(t.End) - tag}, true
}

// Content returns about what a String token holds: near enough to look for SQL
// in it. Escapes by number stay as they are, and pieces on several lines stay apart.
func Content(text []byte, t Token, mode Mode) []byte {
	body, dollarQuoted := DollarBody(text, t)
	if dollarQuoted {
		return text[body.Start:body.End]
	}
	token := text[t.Start:t.End]
	escapes := mode.Backslashes || token[0]|0x20 == 'e'
	token = token[bytes.IndexByte(token, '\'')+1 : len(token)-1]
	content := make([]byte, 0, len(token))
	for i := 0; i < len(token); {
		c := token[i]
		switch {
		case c == '\'' && i+1 < len(token) && token[i+1] == '\'':
			i++
		case c == '\'':
			i++
			continue
		case c == '\\' && escapes && i+1 < len(token):
			i++
			if strings.IndexByte("nrtf", token[i]) >= 0 {
				content, i = append(content, '\n'), i+1
				continue
			}
		}
		n := mode.Encoding.step(token, i)
		content, i = append(content, token[i:i+n]...), i+n
	}
	return content
}

// Mentions reports whether text holds the word, given in lower case, in any letter case and any context.
func Mentions(text []byte, word string) bool {
	for i := 0; i+len(word) <= len(text); i++ {
		if toLower(text[i]) == word[0] && equalFold(text[i:i+len(word)], word) {
			return true
		}
	}
	return false
}
