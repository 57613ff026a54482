package pgrewrite

import (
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
	// hidesInsert is set if a DO block may run an INSERT whose table is not plain to see.
	hidesInsert bool
	// runsPrepared is set if a DO block may execute a prepared statement.
	runsPrepared bool
}

// Tables lists the table of each write, as the statement names it.
func (s *Shape) Tables() []policy.TableName { return slices.Clone(s.names) }

// Size is about how many bytes the shape takes.
func (s *Shape) Size() int { return 512 + 12*len(s.skeleton) }

// A scope is the writes, besides upserts, in which a policy has a say.
type scope struct{ updates, inserts bool }

// MayWrite reports whether Read could find anything in the statement. Most statements stop here.
func MayWrite(st *pglex.Statement, updates bool) bool { return scope{updates: updates}.mayWrite(st) }

// MayWriteUnderAnyPolicy reports whether some Planner could find anything in the statement.
func MayWriteUnderAnyPolicy(st *pglex.Statement) bool {
	return scope{updates: true, inserts: true}.mayWrite(st)
}

func (s scope) mayWrite(st *pglex.Statement) bool {
	changes := s.updates && st.Signs&(pglex.Update|pglex.Delete) != 0
	inserts := s.inserts && st.Signs&(pglex.Insert|pglex.Copy) != 0
	return st.Signs.Upsert() || changes || inserts || st.Is(0, "do") || st.IsRoutine() || st.Signs.Has(pglex.Copy) && mentionsReplace(st)
}

// Read returns the shape of a statement, or nil if it holds nothing to fence.
// updates is rewrite.FencesUpdates for the policy whose limits these are.
func (r *Rewriter) Read(st *pglex.Statement, limits *policy.Limits, updates bool) *Shape {
	return r.read(st, limits, scope{updates: updates})
}

func (r *Rewriter) read(st *pglex.Statement, limits *policy.Limits, wanted scope) *Shape {
	var buffer [1024]byte
	key := append(buffer[:0], byte(st.Mode.Encoding), 0)
	if wanted.updates {
		key[1] |= 1
	}
	if wanted.inserts {
		key[1] |= 2
	}
	key = st.AppendSkeleton(key)
	// A skeleton does not show what is in a string or in a list of rows, so a shape that depends on those is not shared.
	shared := !st.Is(0, "do") && !st.IsRoutine() && !st.Broken && !st.Truncated && st.Depth <= limits.ExpressionDepth
	if shared {
		shape, found := r.shapes.Get(key, limits.CacheSize)
		if found {
			return shape
		}
	}
	shape, size := read(st, limits, wanted), 64
	if shape != nil {
		shape.skeleton = string(key[2:])
		size = shape.Size()
	}
	if shared && !st.Contains("uescape") {
		r.shapes.Put(key, shape, size, limits.CacheSize)
	}
	return shape
}

func read(st *pglex.Statement, limits *policy.Limits, wanted scope) *Shape {
	shape := new(Shape)
	switch {
	case st.IsRoutine():
		shape.routine = st.Signs.Upsert() || mentionsUpsert(st.Text[st.Start:st.End])
	case st.Is(0, "do"):
		readBlock(shape, st, limits, wanted)
	case onlyExplains(st):
	case st.IsAny(0, "grant", "revoke", "alter"):
		shape.writes, shape.problem = readWrites(st, limits, scope{})
	default:
		shape.writes, shape.problem = readWrites(st, limits, wanted)
	}
	if len(shape.writes) == 0 && shape.problem == nil && !shape.routine && !shape.hidesInsert && !shape.runsPrepared {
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
