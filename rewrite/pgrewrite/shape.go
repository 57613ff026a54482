package pgrewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/cache"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Rewriter holds what all connections share. It is safe for concurrent use.
type Rewriter struct {
	mark   string
	shapes cache.Cache[*Shape]
}

// New returns a Rewriter whose guards carry mark. See rewrite.NewMark.
func New(mark string) *Rewriter { return &Rewriter{mark: mark} }

// A Shape is the structure of a statement's writes, by token index. It never changes once read.
type Shape struct {
	writes   []*write
	names    []policy.TableName // of each write's table
	problem  *rewrite.Rejection // why the writes could not be read
	routine  bool               // it stores an upsert for later
	block    *block             // it is a DO block, and the indexes are into its body
	skeleton string
}

// Tables lists the table of each write, as the statement names it.
func (s *Shape) Tables() []policy.TableName { return slices.Clone(s.names) }

// Size is about how many bytes the shape takes.
func (s *Shape) Size() int { return 512 + 12*len(s.skeleton) }

// MayWrite reports whether Read could find anything in the statement. Most statements stop here.
func MayWrite(st *pglex.Statement, updates bool) bool {
	return st.Signs.Upsert() || updates && st.Signs&(pglex.Update|pglex.Delete) != 0 || st.Is(0, "do") || st.IsRoutine()
}

// Read returns the shape of a statement, or nil if it holds nothing to fence.
// updates is rewrite.FencesUpdates for the policy whose limits these are.
func (r *Rewriter) Read(st *pglex.Statement, limits *policy.Limits, updates bool) *Shape {
	var buffer [1024]byte
	key := append(buffer[:0], byte(st.Mode.Encoding), 0)
	if updates {
		key[1] = 1
	}
	key = st.AppendSkeleton(key)
	// A skeleton does not show what is in a string or in a list of rows.
	shared := !st.Is(0, "do") && !st.IsRoutine() && !st.Broken && !st.Truncated && st.Depth <= limits.ExpressionDepth
	if shared {
		if shape, ok := r.shapes.Get(key, limits.CacheSize); ok {
			return shape
		}
	}
	shape, size := read(st, limits, updates), 64
	if shape != nil {
		shape.skeleton = string(key[2:])
		size = shape.Size()
	}
	if shared && !st.Contains("uescape") {
		r.shapes.Put(key, shape, size, limits.CacheSize)
	}
	return shape
}

func read(st *pglex.Statement, limits *policy.Limits, updates bool) *Shape {
	shape := new(Shape)
	switch {
	case st.IsRoutine():
		shape.routine = st.Signs.Upsert() || mentionsUpsert(st.Text[st.Start:st.End])
	case st.Is(0, "do"):
		readBlock(shape, st, limits, updates)
	case onlyExplains(st):
	default:
		shape.writes, shape.problem = readWrites(st, limits, updates && !st.IsAny(0, "grant", "revoke", "alter"))
	}
	if len(shape.writes) == 0 && shape.problem == nil && !shape.routine {
		return nil
	}
	for _, w := range shape.writes {
		shape.names = append(shape.names, w.table)
	}
	return shape
}

// onlyExplains reports whether the statement is an EXPLAIN that certainly runs nothing.
func onlyExplains(st *pglex.Statement) bool {
	for i := 1; st.Is(0, "explain") && st.Kind(i) != pglex.EOF && st.Kind(i) != pglex.Quoted && !st.IsAny(i, "analyze", "analyse"); i++ {
		if st.Is(i, "insert", "into") || st.Is(i, "merge", "into") || st.IsAny(i, "with", "select") {
			return true
		}
	}
	return false
}

func readWrites(st *pglex.Statement, limits *policy.Limits, updates bool) ([]*write, *rewrite.Rejection) {
	switch {
	case st.Truncated:
		return nil, &rewrite.Rejection{Cause: rewrite.Syntax, Why: fmt.Sprintf("it has more than %d tokens outside VALUES", pglex.MaxTokens)}
	case st.Broken:
		return nil, &rewrite.Rejection{Cause: rewrite.Syntax, Why: "a quote, comment or bracket is not closed"}
	}
	var writes []*write
	var conflicts int // clauses seen, less those that a write accounts for
	for i := range st.Tokens {
		if st.Is(i, "do") && st.IsAny(i+1, "update", "nothing") && st.Signs.Has(pglex.Insert|pglex.Conflict) {
			conflicts++
		}
		kind, ok := writeAt(st, i, updates)
		if !ok {
			continue
		}
		if st.Depth > limits.ExpressionDepth {
			return nil, &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
				"the statement nests deeper than limits.expression_depth (%d)", limits.ExpressionDepth)}
		}
		w, err := readWrite(st, i, kind)
		if err != nil {
			return nil, &rewrite.Rejection{Cause: rewrite.Syntax, Why: err.Error()}
		}
		writes, conflicts = append(writes, w), conflicts-w.doClauses()
	}
	if conflicts > 0 && st.Contains("on", "conflict") && !st.Contains("create", "rule") {
		return nil, &rewrite.Rejection{Cause: rewrite.Syntax, Why: "its ON CONFLICT clause belongs to no INSERT"}
	}
	return writes, nil
}

// writeAt reports whether a write that concerns the fence starts at token i.
// None of these verbs is reserved, so each needs the words that follow it.
func writeAt(st *pglex.Statement, i int, updates bool) (verb, bool) {
	switch {
	case st.Is(i, "insert", "into"):
		return upsertVerb, conflictAt(st, i, extent(st, i)) >= 0
	case st.Is(i, "merge", "into"):
		return mergeVerb, find(st, i, extent(st, i), func(j int) bool {
			return st.Is(j, "when", "matched") || st.Is(j, "when", "not", "matched")
		}) >= 0
	case !updates || st.IsAny(i-1, "on", "do", "for", "key"):
		return 0, false
	case st.Is(i, "update"):
		head := reader{st: st, at: i + 1, end: len(st.Tokens)}
		head.relation("set")
		return updateVerb, !head.failed && st.Is(head.at, "set")
	case st.Is(i, "delete", "from"):
		return deleteVerb, !inSelectList(st, i)
	}
	return 0, false
}

// inSelectList reports whether a SELECT or RETURNING comes before token i, within the same brackets.
func inSelectList(st *pglex.Statement, i int) bool {
	for depth := 0; i > 0 && depth >= 0; {
		i--
		switch {
		case st.Symbol(i) == ')':
			depth++
		case st.Symbol(i) == '(':
			depth--
		case depth == 0 && (st.Symbol(i) == ';' || st.IsAny(i, "then", "else", "loop", "begin")):
			return false // in a DO block
		case depth == 0 && st.IsAny(i, "select", "returning"):
			return true
		}
	}
	return false
}

// extent returns the end of the command that starts at token i.
func extent(st *pglex.Statement, i int) int {
	for i < len(st.Tokens) && st.Symbol(i) != ')' && st.Symbol(i) != ';' {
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
