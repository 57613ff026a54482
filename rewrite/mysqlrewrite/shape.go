package mysqlrewrite

import (
	"bytes"
	"encoding/binary"

	"github.com/fenceproxy/fenceproxy/internal/cache"
)

// Shapes holds the plans of merges by their skeletons, for all sessions, within limits.cache_size.
// A skeleton is a statement's text without its rows. The zero value is ready, and it is safe for concurrent use.
type Shapes struct{ cache cache.Cache[*shape] }

// A shape is a plan that depends on no value of a row. It never changes.
type shape struct {
	plan Plan // with no statement, tables or scope
	// tail is what First writes after the rows. It is nil if First edits the rows, or what comes before them.
	tail  []byte
	noise Noise
}

// maxShapedText bounds the statements that have a shape. A longer one spends its time in the lexer.
const maxShapedText = 2 << 10

// hasShape reports whether the statement is a merge whose skeleton is likely to come again.
// A comment, or a string among the assignments, tends to differ each time.
func (p *Plan) hasShape() bool {
	s, in := p.s, &p.s.insert
	if p.scope.Shapes == nil || s.Kind != Upsert || in.from != fromValues || len(in.merges) == 0 || len(p.tables.tables) != 1 {
		return false
	}
	return len(s.Text) <= maxShapedText && !s.hasNote && bytes.IndexByte(s.code[in.source.End:], '\'') < 0
}

// appendShapeKey appends the lexer's mode, the skeleton, and all that a plan knows of the rows.
// The account and the database only keep sessions with different targets from replacing one another's shapes.
func (p *Plan) appendShapeKey(key []byte) []byte {
	s, in := p.s, &p.s.insert
	key = s.settings.dialect.AppendKey(key)
	for _, fact := range [...]bool{in.rows == 1, in.hasDefault, in.readsInsertID, in.setsVariable, p.scope.Arms} {
		if fact {
			key = append(key, 1)
		} else {
			key = append(key, 0)
		}
	}
	key = binary.AppendUvarint(key, uint64(in.width))
	for _, text := range [...]string{s.settings.account, s.settings.Database} {
		key = binary.AppendUvarint(key, uint64(len(text)))
		key = append(key, text...)
	}
	key = binary.AppendUvarint(key, uint64(in.source.Start))
	key = append(key, s.code[:in.source.Start]...)
	return append(key, s.code[in.source.End:]...)
}

// decideByShape takes over the plan of the last statement with the same skeleton, target and caller, or else decides.
// A target stands for the policy and the role too.
func (p *Plan) decideByShape() {
	var room [512]byte
	key := p.appendShapeKey(room[:0])
	shapes, budget := &p.scope.Shapes.cache, p.scope.Policy.Limits.CacheSize
	known, found := shapes.Get(key, budget)
	if found && known.plan.Target == p.tables.tables[0].target && known.plan.caller == p.caller && known.plan.mark == p.mark {
		s, scope, tables := p.s, p.scope, p.tables
		*p = known.plan
		p.s, p.scope, p.tables, p.shape = s, scope, tables, known
		return
	}
	p.decide()
	guarded := p.Method == Inline || p.Method == Verify || p.Method == Watch
	if !guarded || len(p.decided.Permits) > 0 { // A permit is placed by the values of each row.
		return
	}
	p.shape = p.newShape()
	// A shape keeps its target from the collector after the catalog has dropped that.
	const planSize = 1 << 10
	shapes.Put(key, p.shape, planSize+cap(p.shape.tail)+3*p.Target.table.Size(), budget)
}

// newShape takes over the plan's slices, which Make then no longer reuses.
func (p *Plan) newShape() *shape {
	made := &shape{plan: *p}
	made.plan.s, made.plan.scope, made.plan.tables = nil, nil, tableList{}
	if p.stamps {
		return made
	}
	var q Query
	p.First(&q)
	tail, onlyTail := bytes.CutPrefix(q.Text, p.s.code[:p.s.insert.source.End])
	if onlyTail {
		made.tail, made.noise = bytes.Clone(tail), q.Noise
	}
	return made
}

// firstByShape spells First from the shape, and reports false if there is none for the method.
func (w *writer) firstByShape() bool {
	if w.shape == nil || w.shape.tail == nil || w.shape.plan.Method != w.Method {
		return false
	}
	w.copyTo(w.s.insert.source.End)
	w.q.Text, w.q.Noise = append(w.q.Text, w.shape.tail...), w.shape.noise
	return true
}
