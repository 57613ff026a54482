package sqlitelex

import "strings"

// SameName reports whether two names are one to SQLite, which ignores the case of ASCII letters only.
func SameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

// Fold returns the one spelling that all names which are the SameName share.
func Fold(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		folded[i] = lower(c)
	}
	return string(folded)
}

// QuoteName spells a name. It uses backticks, since SQLite takes an unknown name in double quotes for a string.
func QuoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// QuoteString spells text that holds no NUL.
func QuoteString(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// unquote returns what a Quoted or String token stands for.
func unquote(token string) string {
	quote, inner := token[:1], token[1:len(token)-1]
	if quote == "[" {
		return inner
	}
	return strings.ReplaceAll(inner, quote+quote, quote)
}

// CommentBody returns a comment without its markers.
func CommentBody(comment string) string {
	if comment[0] == '-' {
		return comment[len("--"):]
	}
	return strings.TrimSuffix(comment[len("/*"):], "*/")
}

// Redact returns a statement for the log: with no comments, and a question mark for each value.
func Redact(sql string, limit int) string {
	var out strings.Builder
	var previous Token
	inValues := false
	s := Scanner{Text: sql}
	for token := s.Next(); token.Kind != End && out.Len() <= limit; token = s.Next() {
		if token.Start > previous.End && out.Len() > 0 {
			out.WriteByte(' ')
		}
		inValues = s.Is(token, "values") || inValues && !s.Is(token, "conflict") && !s.Is(token, "returning")
		// Old apps put text in double quotes. That is told from a name by where it stands.
		quotedValue := sql[token.Start] == '"' && s.peek() != '.' && (inValues || s.Is(previous, "=") || s.Is(previous, "like"))
		if quotedValue || token.Kind == String || token.Kind == Literal || token.Kind == Unclosed {
			out.WriteByte('?')
		} else {
			out.WriteString(sql[token.Start:token.End])
		}
		previous = token
	}
	return out.String()
}
