package mysqlrewrite

// This file estimates the memory that the work on a statement takes, which for a dense one is many times its text.
// Each figure is about what is live at the peak, in bytes. Go's garbage comes on top.
const (
	itemWeight = 128
	spotWeight = 192
)

// innerItems is how many items of a list take the memory of one statement in a block.
const innerItems = 8

// items counts the columns and assignments that have been read, and the statements of a block with theirs.
func (s *Statement) items() int {
	in := &s.insert
	return len(in.columns) + len(in.sets) + len(in.aliasColumns) + len(in.merges) + len(s.change.sets) + s.blockItems
}

// Weight is about how many bytes the statement and its plan take, apart from the text.
func (s *Statement) Weight() int { return itemWeight * s.items() }

// SentWeight is about how many bytes Sent takes, with the matches of its reads.
func (p *Plan) SentWeight(args Arguments) int {
	rows := p.RowCount() * max(args.Sets, 1)
	return spotWeight * rows * (1 + len(p.Target.table.Keys))
}
