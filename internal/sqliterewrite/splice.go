package sqliterewrite

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
)

// An edit puts text in place of the bytes from start to end.
type edit struct {
	start, end int
	text       string
}

// edits never overlap. Those at one place apply in the order in which they were made.
type edits []edit

func (e edits) apply(text string) string {
	if len(e) == 0 {
		return text
	}
	slices.SortStableFunc(e, func(a, b edit) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	var out strings.Builder
	copied := 0
	for _, edit := range e {
		out.WriteString(text[copied:edit.start])
		out.WriteString(edit.text)
		copied = edit.end
	}
	out.WriteString(text[copied:])
	return out.String()
}

// Changed reports whether the plan's SQL differs from the statement.
func (p *Plan) Changed() bool { return len(p.edits) > 0 }

// OriginalOffset turns a byte offset in the plan's SQL into one in the app's statement.
func (p *Plan) OriginalOffset(offset int) int {
	grown := 0
	for _, e := range p.edits {
		if offset < e.start+grown {
			break
		}
		if offset < e.start+grown+len(e.text) {
			return e.start
		}
		grown += len(e.text) - (e.end - e.start)
	}
	return offset - grown
}

// MayBeStale reports whether a server error may be due to a plan that was spelt for an older schema. Nothing has been written then.
func (p *Plan) MayBeStale(message string) bool {
	return p.Changed() && (IsCompileError(message) || p.statesAbort && strings.Contains(message, "constraint failed"))
}

// IsCompileError reports whether a server error is one of those with which SQLite declines to compile a statement, and whose cause a splice can change.
func IsCompileError(message string) bool {
	phrases := []string{
		"no such table", "no such column", "no such collation", "has no column named", " values for ", " values were supplied",
		"into generated column", "UPDATE generated column", "UPSERT", "syntax error", "incomplete input",
	}
	// A constraint's name is the app's own, and may hold any of them.
	return !strings.Contains(message, "constraint failed") &&
		slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// before and after place text against a token itself, so that no comment can swallow it.
func (p *planner) before(token int, text string) {
	p.edits = append(p.edits, edit{p.Start(token), p.Start(token), text})
}

func (p *planner) after(token int, text string) {
	p.edits = append(p.edits, edit{p.End(token), p.End(token), text})
}

func (p *planner) replace(tokens span, text string) {
	p.edits = append(p.edits, edit{p.Start(tokens.First), p.End(tokens.Limit - 1), text})
}

// surround starts with a space, since the token before may touch the span.
func (p *planner) surround(tokens span, prefix, suffix string) {
	if p.Start(tokens.First) == p.End(tokens.First-1) && p.Kind(tokens.First-1) != sqlitelex.Punct {
		prefix = " " + prefix
	}
	p.before(tokens.First, prefix)
	p.close(tokens.Limit-1, suffix)
}

// close is after for text that may end in a word, which the next token must not touch.
func (p *planner) close(token int, text string) {
	next := p.Kind(token + 1)
	if next != sqlitelex.End && next != sqlitelex.Punct && p.Start(token+1) == p.End(token) {
		text += " "
	}
	p.after(token, text)
}

// paramNumber returns the number of the bare question mark at a token.
func (p *planner) paramNumber(token int) string {
	if p.paramNumbers == nil {
		p.paramNumbers = map[int]int{}
		var numbers paramNumbers
		for i := range p.All().Limit {
			if p.Kind(i) == sqlitelex.Param {
				numbers.add(p.Raw(i))
				p.paramNumbers[i] = numbers.highest
			}
		}
	}
	return strconv.Itoa(p.paramNumbers[token])
}

// numberParams gives every bare question mark its number, so that a copy of one may stand before it.
func (p *planner) numberParams() {
	for i := range p.All().Limit {
		if p.Raw(i) == "?" {
			p.edits = append(p.edits, edit{p.Start(i), p.End(i), "?" + p.paramNumber(i)})
		}
	}
}

// copyOf spells one of the app's expressions again, with the same parameters. sent, which may be nil, stands in for excluded.
// The copy must follow the original in the text, unless numberParams is called.
func (p *planner) copyOf(e span, sent row) string {
	if e.Len() == 0 {
		p.cannotSpell("a value that says whose a row is comes from a subquery with several columns")
		return "NULL"
	}
	if p.isRandom(e) {
		p.cannotSpell("a value that says whose a row is, or the condition that finds it, is random")
	}
	return "(" + p.Respell(e, func(i int) (string, int) {
		if p.Raw(i) == "?" {
			return "?" + p.paramNumber(i), 1
		}
		qualifier, name, isColumn := p.reference(span{First: i, Limit: i + 3})
		if sent != nil && isColumn && sqlitelex.SameName(qualifier, excluded) && p.table.Column(name) >= 0 {
			return " " + sent(p.table.Column(name)) + " ", 3
		}
		return p.Raw(i), 1
	}) + ")"
}

func (p *planner) isRandom(e span) bool { return p.Calls(e, "random") || p.Calls(e, "randomblob") }
