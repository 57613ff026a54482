package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A body may be in any language, and may build its SQL in strings. So this
// goes by the words alone, and errs on the side of a finding.
var (
	upsertWords = regexp.MustCompile(`(?i)\b(ON\s+CONFLICT|MERGE\s+INTO|ON\s+DUPLICATE\s+KEY|INSERT\s+(\w+\s+)?IGNORE|` +
		`REPLACE\s+((LOW_PRIORITY|DELAYED)\s+)?(INTO\b|[^\s(]+\s*(\([^()]*\)\s*)?\b(VALUES?|SET|SELECT)\b))`)
	stringOrComment = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"[^"]*"|/\*M?!|/\*.*?\*/|--\s[^\n]*`)
)

func withoutComments(body string) string {
	return stringOrComment.ReplaceAllStringFunc(body, func(match string) string {
		if match[0] == '\'' || match[0] == '"' {
			return match
		}
		return " "
	})
}

func (a *auditor) checkRoutine(r routine) {
	if r.body == "" {
		a.add(Finding{
			Severity: Low,
			Kind:     Unreadable,
			Name:     r.name,
			Problem:  fmt.Sprintf("this login may not see the body of %s %s", r.kind, r.name),
			Advice:   "Run the audit as its definer, or as an administrator.",
		})
		return
	}
	body := withoutComments(r.body)
	if !upsertWords.MatchString(body) {
		return
	}
	words := strings.FieldsFunc(body, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	f := Finding{
		Severity: Low,
		Kind:     StoredUpsert,
		Name:     r.name,
		Problem:  fmt.Sprintf("%s %s holds an upsert, which runs where the proxy cannot fence it", r.kind, r.name),
		Advice:   "It names no tenant table. Make sure that it cannot reach one.",
	}
	if slices.ContainsFunc(a.tables, func(t *table) bool { return a.bindings[t].Fenced() && containsFold(words, t.name.Name) }) {
		f.Severity = Medium
		f.Advice = "Make it compare the stored row's tenant with the written one's, or move the upsert into the app."
	}
	a.add(f)
}
