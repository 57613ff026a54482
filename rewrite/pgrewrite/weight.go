package pgrewrite

import (
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file estimates the memory that planning takes, which for a dense statement is many times its text.
// Each figure is about what is live at the peak, in bytes. Go's garbage comes on top.
const (
	tokenWeight      = 32
	bodyByteWeight   = 8 // of a DO block, which is one token until it is read
	writeWeight      = 2 << 10
	checkWeight      = 4 << 10 // of a write whose rows are looked at, apart from those
	checkedRowWeight = 256
	cellWeight       = 16
	stampWeight      = 64
)

// readWeight is for a statement that has yet to be read.
func readWeight(st *pglex.Statement) int {
	weight := tokenWeight * len(st.Tokens)
	if st.Is(0, "do") {
		weight += bodyByteWeight * (st.End - st.Start)
	}
	return weight
}

// buildWeight is for the plan of a shape. Only DO NOTHING and strict look at each row of VALUES.
func buildWeight(st *pglex.Statement, shape *Shape, targets []*Target, strict bool) int {
	if shape.block != nil {
		st = &shape.block.body
	}
	weight := writeWeight * len(shape.writes)
	for i, w := range shape.writes {
		t := targets[i]
		fenced := t != nil && t.Table != nil && t.binding.Fenced()
		if !fenced || w.insert == nil || w.insert.form != fromValues || !w.doNothing && !strict {
			continue
		}
		width := len(w.insert.columns)
		if width == 0 {
			width = len(t.Columns)
		}
		weight += checkWeight + rowCount(st, w.insert.rows)*(checkedRowWeight+cellWeight*width)
	}
	return weight
}

// editWeight is for the edits that AppendEdits makes anew for each statement.
func (p *Plan) editWeight(st *pglex.Statement) (weight int) {
	if p.body != nil {
		st = p.body
	}
	for _, stamp := range p.stamps {
		weight += stampWeight * rowCount(st, stamp.rows)
	}
	return weight
}

func rowCount(st *pglex.Statement, rows int) int { return int(st.Tokens[rows].Link) }

// reserve returns nil if there is room for that many more bytes, and otherwise the plan for a statement that cannot be planned.
func (p *Planner) reserve(weight int) *Plan {
	if weight == 0 || p.Reserve == nil {
		return nil
	}
	err := p.Reserve(weight)
	if err == nil {
		return nil
	}
	b := builder{plan: &Plan{mark: p.rewriter.mark, Provisional: true}}
	b.record(rewrite.LimitOutcome(p.policy, err.Error()))
	return b.plan
}
