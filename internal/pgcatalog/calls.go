package pgcatalog

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// harmless holds the words that can stand before a bracket and run no code of the user's.
var harmless = []string{
	"values", "conflict", "set", "where", "and", "or", "not", "in", "when", "then", "else", "row", "returning",
	"cast", "coalesce", "nullif", "greatest", "least", "now", "lower", "upper",
}

// CallsNothing reports whether a statement is an INSERT whose text names no function and reads
// no other relation. If its table is Quiet too, it cannot have changed the role or the search path.
func CallsNothing(st *pglex.Statement) bool {
	if !st.Is(0, "insert", "into") {
		return false
	}
	// The table's name may stand before a bracket, which holds its columns.
	source := 2
	for st.IsName(source) && !st.IsAny(source, "values", "select", "table", "with") || st.Symbol(source) == '.' {
		source++
	}
	if st.Kind(source) == pglex.EOF {
		return false
	}
	l := pglex.Lexer{Text: st.Text[:st.End], Pos: int(st.Tokens[source].Start), Mode: st.Mode}
	var last pglex.Token
	for t := l.Code(); t.Kind != pglex.EOF; t = l.Code() {
		if l.Is(t, "select") || l.Is(t, "table") {
			return false
		}
		calls := l.Symbol(t) == '(' && (last.Kind == pglex.Word || last.Kind == pglex.Quoted)
		if calls && !slices.ContainsFunc(harmless, func(word string) bool { return l.Is(last, word) }) {
			return false
		}
		last = t
	}
	return true
}
