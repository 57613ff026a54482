package pgrewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file finds where the writes of a statement start.

func unreadable(why string) *rewrite.Rejection {
	return &rewrite.Rejection{Cause: rewrite.Syntax, Why: why}
}

func readWrites(st *pglex.Statement, limits *policy.Limits, wanted scope) ([]*write, *rewrite.Rejection) {
	switch {
	case st.Truncated:
		return nil, unreadable(fmt.Sprintf("it has more than %d tokens outside VALUES", pglex.MaxTokens))
	case st.Broken:
		return nil, unreadable("a quote, comment or bracket is not closed")
	}
	var writes []*write
	var unclaimed int // the DO clauses seen, less those that a write accounts for
	f := finder{st: st, scope: wanted}
	for i := range st.Tokens {
		if isDoClause(st, i) {
			unclaimed++
		}
		kind, found := f.writeAt(i)
		if f.exhausted() {
			return nil, unreadable(errUnknownForm.Error())
		}
		if !found {
			continue
		}
		if st.Depth > limits.ExpressionDepth {
			return nil, &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
				"the statement nests deeper than limits.expression_depth (%d)", limits.ExpressionDepth)}
		}
		w, err := readWrite(st, i, kind)
		if err != nil {
			return nil, unreadable(err.Error())
		}
		writes = append(writes, w)
		if kind != insertVerb {
			unclaimed -= doClauses(st, w.whole)
		}
	}
	if unclaimed > 0 && st.Signs.Has(pglex.Insert) && st.Contains("on", "conflict") && !st.Contains("create", "rule") {
		return nil, unreadable("its ON CONFLICT clause belongs to no INSERT")
	}
	return writes, nil
}

func isDoClause(st *pglex.Statement, i int) bool {
	return st.Is(i, "do") && st.IsAny(i+1, "update", "nothing")
}

// doClauses counts the DO NOTHING and DO UPDATE in a span, outside brackets.
func doClauses(st *pglex.Statement, s span) (n int) {
	for i := s.from; i < s.to; i = st.After(i) {
		if isDoClause(st, i) {
			n++
		}
	}
	return n
}

// A finder tells the start of a write from words that only look like one.
type finder struct {
	st *pglex.Statement
	scope
	// steps counts the tokens that it has passed while looking ahead and back.
	steps int
}

// exhausted reports whether the work has stopped being linear. In SQL that a server takes,
// each verb starts a command of its own, and no token is passed more than a few times.
func (f *finder) exhausted() bool { return f.steps > 1024+16*len(f.st.Tokens) }

// writeAt reports whether a write that concerns the fence starts at token i.
// None of these verbs is reserved, so each needs the words that follow it.
func (f *finder) writeAt(i int) (verb, bool) {
	st := f.st
	switch {
	case st.Is(i, "insert", "into"):
		if conflictAt(st, i, f.extent(i)) >= 0 {
			return upsertVerb, true
		}
		// SELECT ... AS insert INTO makes a table.
		return insertVerb, f.inserts && (!st.Is(i-1, "as") || !f.inSelectList(i))
	case st.Is(i, "merge", "into"):
		startsArm := func(j int) bool { return st.Is(j, "when", "matched") || st.Is(j, "when", "not", "matched") }
		return mergeVerb, find(st, i, f.extent(i), startsArm) >= 0
	case st.Is(i, "copy") && startsCommand(st, i) && st.IsName(i+1):
		end := f.extent(i)
		if copyReplaces(st, span{i, end}) {
			return copyVerb, true
		}
		return loadVerb, f.inserts && find(st, i, end, func(j int) bool { return st.Is(j, "from") }) >= 0
	case !f.updates || st.IsAny(i-1, "on", "do", "for", "key"):
		return 0, false
	case st.Is(i, "update"):
		head := reader{st: st, at: i + 1, end: len(st.Tokens)}
		head.relation("set", "for")
		found := !head.failed && (st.Is(head.at, "set") || st.Is(head.at, "for", "portion"))
		if found {
			f.extent(i) // reading the write will pass its tokens
		}
		return updateVerb, found
	case st.Is(i, "delete", "from"):
		f.extent(i)
		return deleteVerb, !f.inSelectList(i)
	}
	return 0, false
}

// extent is the function of that name, with its steps counted.
func (f *finder) extent(i int) int {
	for ; !endsCommand(f.st, i); i = f.st.After(i) {
		f.steps++
	}
	return i
}

// inSelectList reports whether a SELECT or RETURNING comes before token i, within the same brackets.
func (f *finder) inSelectList(i int) bool {
	st := f.st
	for depth := 0; i > 0 && depth >= 0; f.steps++ {
		if depth == 0 && startsCommand(st, i) {
			return false
		}
		i--
		switch {
		case st.Symbol(i) == ')':
			depth++
		case st.Symbol(i) == '(':
			depth--
		case depth == 0 && st.IsAny(i, "select", "returning"):
			return true
		}
	}
	return false
}

// startsCommand reports whether token i can be the first of a statement, or of a command in a DO block.
func startsCommand(st *pglex.Statement, i int) bool {
	return i == 0 || st.Symbol(i-1) == ';' || st.IsAny(i-1, "then", "else", "loop", "begin")
}

func endsCommand(st *pglex.Statement, i int) bool {
	return i >= len(st.Tokens) || st.Symbol(i) == ')' || st.Symbol(i) == ';'
}

// mentionsReplace reports whether REPLACE stands anywhere in a statement.
func mentionsReplace(st *pglex.Statement) bool {
	return slices.ContainsFunc(st.Tokens, func(t pglex.Token) bool {
		return (t.Kind == pglex.Word || t.Kind == pglex.Quoted) && pglex.Mentions(st.Text[t.Start:t.End], "replace")
	})
}

// copyReplaces reports whether a COPY has YugabyteDB's option REPLACE, which overwrites the rows that it meets.
func copyReplaces(st *pglex.Statement, command span) bool {
	from := find(st, command.from, command.to, func(i int) bool { return st.Is(i, "from") })
	if from < 0 {
		return false
	}
	for i := from; i < command.to && !st.Is(i, "where"); i = st.After(i) {
		startsOption := func(j int) bool { return j == i+1 || st.Symbol(j-1) == ',' }
		isReplace := func(j int) bool { return startsOption(j) && st.IsName(j) && st.Name(j) == "replace" }
		if st.Is(i, "replace") || st.Symbol(i) == '(' && find(st, i+1, st.After(i), isReplace) >= 0 {
			return true
		}
	}
	return false
}

// extent returns the end of the command that starts at token i.
func extent(st *pglex.Statement, i int) int {
	for !endsCommand(st, i) {
		i = st.After(i)
	}
	return i
}

// find returns the first token in [from, to), outside brackets, that matches, or -1.
func find(st *pglex.Statement, from, to int, match func(int) bool) int {
	for i := from; i < to; i = st.After(i) {
		if match(i) {
			return i
		}
	}
	return -1
}

// conflictAt returns the index of an INSERT's ON CONFLICT, or -1. A join can be
// ON a column named conflict, so the clause is the last one before a DO.
func conflictAt(st *pglex.Statement, from, to int) int {
	clause := -1
	for i := from; i < to; i = st.After(i) {
		if st.Is(i, "on", "conflict") {
			clause = i
		} else if clause >= 0 && st.Is(i, "do") && st.Kind(i+1) == pglex.Word && !st.IsAny(i+1, "from", "on") {
			return clause
		}
	}
	return -1
}
