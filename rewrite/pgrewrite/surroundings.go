package pgrewrite

import "github.com/fenceproxy/fenceproxy/internal/pglex"

// Surroundings are what a skipCheck must know of the text around its write.
// They are read once, since a statement or a DO block may hold any number of writes.
type surroundings struct {
	hasWith bool
	// insertsInWith is set if a WITH query may insert rows.
	insertsInWith bool
	// changed holds the writes whose own command may first update or delete rows of their table.
	// The check would see those rows as they were, and the INSERT meets them as they are.
	changed map[*write]bool
	// variables holds the names that a DO block may declare.
	variables map[string]bool
}

func (b *builder) surroundings() *surroundings {
	if b.around != nil {
		return b.around
	}
	st := b.st
	b.around = &surroundings{hasWith: st.Contains("with"), changed: map[*write]bool{}, variables: map[string]bool{}}
	starts := map[int]*write{}
	for _, w := range b.shape.writes {
		if !w.dynamic {
			starts[w.whole.from] = w
		}
	}
	// The name of a table follows its verb within this many tokens, as in DELETE FROM ONLY s.t.
	const reach = 5
	tables, lastVerb := map[string]bool{}, -reach
	for i := range st.Tokens {
		if st.Is(i, "as") || st.Is(i, "materialized") {
			b.around.insertsInWith = b.around.insertsInWith || opensInsert(st, i+1)
		}
		w := starts[i]
		if w != nil {
			b.around.changed[w] = tables[w.table.Name]
		}
		switch {
		case st.Symbol(i) == ';':
			tables, lastVerb = map[string]bool{}, -reach
		case st.IsAny(i, "update", "delete", "merge") && !st.IsAny(i-1, "do", "for"):
			lastVerb = i
		case !st.IsName(i):
		case st.IsAny(i-1, "declare", "for") || st.Symbol(i-1) == ';':
			b.around.variables[st.Name(i)] = true
		case lastVerb >= 0 && i-lastVerb <= reach:
			tables[st.Name(i)] = true
		}
	}
	return b.around
}

// opensInsert reports whether token i is a bracket around an INSERT or a MERGE.
func opensInsert(st *pglex.Statement, i int) bool {
	inserts := func(j int) bool { return st.Is(j, "insert", "into") || st.Is(j, "merge", "into") }
	return st.Symbol(i) == '(' && find(st, i+1, st.After(i), inserts) >= 0
}
