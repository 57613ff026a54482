package pgcatalog

import (
	"regexp"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// maxTemporaries bounds the names that one session remembers. DDL on any other counts as shared.
const maxTemporaries = 256

// Temporaries holds the names of the temporary tables and views that a session has made. Its zero value is ready.
type Temporaries struct{ names map[string]bool }

// A Change is what a statement does to the catalog that other sessions see.
type Change uint8

// The changes.
const (
	NoChange Change = iota
	Alters          // it may be DDL, which they see once its transaction commits
	Commits         // it commits any such DDL, even if another transaction follows at once
)

// ChangeOf classifies a statement, and notes the temporary tables that it creates.
func (t *Temporaries) ChangeOf(st *pglex.Statement) Change {
	switch {
	case t.alters(st):
		return Alters
	case st.IsAny(0, "commit", "end"):
		return Commits
	}
	return NoChange
}

func (t *Temporaries) alters(st *pglex.Statement) bool {
	switch {
	case st.Is(0, "commit", "prepared"), st.Signs.Has(pglex.Distributes):
		return true
	case st.Is(0, "do"):
		return t.blockAlters(st)
	case st.IsAny(0, "select", "with") || st.Symbol(0) == '(':
		return t.selectAlters(st)
	}
	return t.commandAlters(st, 0)
}

// commandAlters is alters for a command that starts at token i.
func (t *Temporaries) commandAlters(st *pglex.Statement, i int) bool {
	switch {
	case st.IsAny(i, "grant", "revoke", "reassign", "import"):
		return true
	case st.Is(i, "create"):
		return t.createAlters(st, i+1)
	case st.IsAny(i, "alter", "drop") && st.IsAny(i+1, "table", "view"):
		return !t.holdsAll(st, i+2)
	case st.IsAny(i, "alter", "drop"):
		return !bearsOnNoTable(st, i+1)
	}
	return false
}

func bearsOnNoTable(st *pglex.Statement, kind int) bool {
	return st.IsAny(kind, "sequence", "statistics", "system", "publication", "subscription", "tablespace", "database")
}

// createAlters takes the index of the token after CREATE.
func (t *Temporaries) createAlters(st *pglex.Statement, i int) bool {
	i = skipWords(st, i, "or", "replace", "unique", "global", "local")
	switch {
	case st.IsAny(i, "temp", "temporary"):
		t.add(st, skipWords(st, i+1, "recursive", "table", "view", "sequence", "if", "not", "exists"))
		return false
	case st.IsAny(i, "table", "view"):
		return !inTemporarySchema(st, skipWords(st, i+1, "if", "not", "exists"))
	case st.Is(i, "index"):
		for st.Kind(i) != pglex.EOF && st.Symbol(i) != ';' && !st.Is(i, "on") {
			i++
		}
		return !t.holdsAll(st, i+1)
	}
	return !bearsOnNoTable(st, i)
}

// selectAlters looks for SELECT ... INTO, which creates a table.
func (t *Temporaries) selectAlters(st *pglex.Statement) bool {
	for i := range st.Tokens {
		if !st.Is(i, "into") || st.IsAny(i-1, "insert", "merge") {
			continue
		}
		name := skipWords(st, i+1, "global", "local")
		if !st.IsAny(name, "temp", "temporary") {
			return true
		}
		t.add(st, skipWords(st, name+1, "table"))
	}
	return false
}

// ddlWords matches the start of DDL in a string.
var ddlWords = regexp.MustCompile(`(?i)['$]\s*(alter|create|drop|grant|revoke)\s`)

// blockAlters looks for DDL in the code of a DO block and, if that executes text, at the start of its strings.
func (t *Temporaries) blockAlters(st *pglex.Statement) bool {
	var body pglex.Statement
	for _, token := range st.Tokens {
		if token.Kind != pglex.String {
			continue
		}
		body.ScanAll(pglex.Content(st.Text, token, st.Mode), 0, st.Mode)
		for i := range body.Tokens {
			startsCommand := body.Symbol(i-1) == ';' || body.IsAny(i-1, "begin", "then", "else", "loop")
			if startsCommand && t.commandAlters(&body, i) {
				return true
			}
		}
		if body.Signs.Has(pglex.Distributes) || body.Contains("execute") && ddlWords.Match(body.Text) {
			return true
		}
	}
	return false
}

func (t *Temporaries) add(st *pglex.Statement, name int) {
	if t.names == nil {
		t.names = map[string]bool{}
	}
	// The server cuts a name to this length, so a longer one need not be kept.
	const longestName = 63
	if st.IsName(name) && len(t.names) < maxTemporaries && len(st.Bytes(name)) <= longestName {
		t.names[st.Name(name)] = true
	}
}

// holdsAll reports whether each of a list of relations, which starts at token i, is a temporary one.
func (t *Temporaries) holdsAll(st *pglex.Statement, i int) bool {
	for i = skipWords(st, i, "if", "exists", "only"); ; i += 2 {
		if inTemporarySchema(st, i) {
			i += 2
		} else if st.Symbol(i+1) == '.' || !t.names[st.Name(i)] {
			return false
		}
		if st.Symbol(i+1) != ',' {
			return true
		}
	}
}

func inTemporarySchema(st *pglex.Statement, name int) bool {
	return st.Symbol(name+1) == '.' && st.Name(name) == "pg_temp"
}

func skipWords(st *pglex.Statement, i int, words ...string) int {
	for st.IsAny(i, words...) {
		i++
	}
	return i
}
