package pgrewrite

import (
	"bytes"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// An Effect is what a statement does to its session, as far as the proxy must follow it.
type Effect uint8

// The effects.
const (
	Plain         Effect = iota
	Sets                 // changes a setting that has no bearing on tables
	Disturbs             // may change what a name means, or what the catalog says of it
	Begins               // opens a transaction block
	Ends                 // closes one
	NeedsBlock           // is an error outside one: savepoints, AND CHAIN
	Copies               // may put the server in COPY mode
	Prepares             // PREPARE name
	Executes             // runs a prepared statement by name
	Deallocates          // DEALLOCATE name
	DeallocateAll        // DEALLOCATE ALL
	Discards             // DISCARD ALL: both DeallocateAll and Disturbs
)

// EffectOf classifies a statement. The name is that of the prepared statement that it concerns, if any.
func EffectOf(st *pglex.Statement) (effect Effect, name string) {
	switch {
	case st.Signs.Has(pglex.Settings) && changesResolution(st), st.Signs.Has(pglex.Distributes) && st.Is(0, "select"):
		return Disturbs, ""
	case st.IsAny(0, "select", "with") || st.Symbol(0) == '(':
		if st.Signs.Has(pglex.Into) && selectsInto(st) {
			return Disturbs, ""
		}
		return Plain, ""
	case st.IsAny(0, "insert", "update", "delete", "merge", "values", "table", "show", "fetch", "move",
		"declare", "close", "listen", "notify", "unlisten"):
		return Plain, ""
	case st.IsAny(0, "begin", "start"):
		return Begins, ""
	case st.IsAny(0, "commit", "end", "rollback", "abort"):
		return ending(st), ""
	case st.IsAny(0, "savepoint", "release"):
		return NeedsBlock, ""
	case st.IsAny(0, "set", "reset", "lock"):
		return setting(st), ""
	case st.Is(0, "copy"):
		return Copies, ""
	case st.Is(0, "discard", "all"):
		return Discards, ""
	}
	return preparedEffect(st)
}

func preparedEffect(st *pglex.Statement) (Effect, string) {
	last := len(st.Tokens) - 1
	switch {
	case st.Is(0, "prepare", "transaction") && st.Kind(2) == pglex.String:
		return Ends, ""
	case st.Is(0, "prepare"):
		return Prepares, st.Name(1)
	case st.Is(0, "deallocate") && st.Is(last, "all"):
		return DeallocateAll, ""
	case st.Is(0, "deallocate"):
		return Deallocates, st.Name(last)
	}
	i := executeAt(st)
	if i >= 0 {
		return Executes, st.Name(i + 1)
	}
	return Disturbs, ""
}

// executeAt finds the EXECUTE of a statement that runs a prepared one, or returns -1.
func executeAt(st *pglex.Statement) int {
	for i := 0; i < len(st.Tokens) && st.IsAny(0, "execute", "explain", "create"); i = st.After(i) {
		if st.Is(i, "execute") && st.IsName(i+1) &&
			(i == 0 || st.IsAny(i-1, "as", "explain", "analyze", "analyse", "verbose") || st.Is(0, "explain") && st.Symbol(i-1) == ')') {
			return i
		}
	}
	return -1
}

func ending(st *pglex.Statement) Effect {
	switch {
	case st.Is(1, "prepared"):
		return Disturbs
	case st.Contains("to") || st.Contains("and", "chain"):
		return NeedsBlock
	}
	return Ends
}

func setting(st *pglex.Statement) Effect {
	for i := 1; i <= 3 && !st.Is(i, "to") && st.Symbol(i) != '=' && !st.Is(0, "lock"); i++ {
		if st.Symbol(i+1) == '.' {
			// A name with a dot is an app's own setting.
			break
		}
		if st.Kind(i) == pglex.Quoted || st.IsAny(i, "search_path", "schema", "role", "authorization",
			"session_authorization", "row_security", "client_encoding", "names", "standard_conforming_strings",
			"quote_all_identifiers", "all") {
			return Disturbs
		}
	}
	return Sets
}

// changesResolution reports whether a statement's set_config, or its update of pg_settings, may change the
// role or the search path. A setting whose name has a dot is an app's own, and changes neither.
func changesResolution(st *pglex.Statement) bool {
	for i := range st.Tokens {
		if st.Kind(i) != pglex.Word {
			continue
		}
		if bytes.EqualFold(st.Bytes(i), []byte("set_config")) &&
			(st.Kind(i+2) != pglex.String || bytes.IndexByte(st.Bytes(i+2), '.') < 0) ||
			st.Signs.Has(pglex.Update) && bytes.EqualFold(st.Bytes(i), []byte("pg_settings")) {
			return st.IsAny(0, "select", "with", "insert", "update", "delete", "values")
		}
	}
	return false
}

func selectsInto(st *pglex.Statement) bool {
	for i := range st.Tokens {
		if st.Is(i, "into") && !st.IsAny(i-1, "insert", "merge") {
			return true
		}
	}
	return false
}
