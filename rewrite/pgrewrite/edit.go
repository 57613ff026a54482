package pgrewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// An Edit replaces the bytes from Start up to End with Text.
type Edit struct {
	Start, End int
	Text       string
}

// An edge is the start or the end of a token. It holds for every statement of a shape.
type edge int

func before(token int) edge { return edge(2 * token) }
func after(token int) edge  { return edge(2*token + 1) }

func (e edge) offset(st *pglex.Statement) int {
	if e%2 == 0 {
		return int(st.Tokens[e/2].Start)
	}
	return int(st.Tokens[e/2].End)
}

// A patch is an Edit between edges. Patches at one edge apply in the order that they were made.
type patch struct {
	from, to edge
	text     string
}

func (b *builder) insert(at edge, text string) { b.patch(at, at, text) }
func (b *builder) replace(s span, text string) { b.patch(before(s.from), after(s.to-1), text) }

func (b *builder) wrap(s span, prefix, suffix string) {
	b.insert(before(s.from), prefix)
	b.insert(after(s.to-1), suffix)
}

func (b *builder) patch(from, to edge, text string) {
	b.plan.patches = append(b.plan.patches, patch{from, to, text})
}

// AppendEdits appends, in order, the edits for a statement of the plan's shape.
func (p *Plan) AppendEdits(edits []Edit, st *pglex.Statement) []Edit {
	if p.Rejection != nil && len(p.patches) == 0 {
		// The statement stays, behind one that fails: the server still finds its syntax errors, and never runs it.
		return append(edits, Edit{st.Start, st.Start, "SELECT " + failure(p.mark) + ";"})
	}
	if p.body != nil {
		st = p.body
	}
	first := len(edits)
	for _, patch := range p.patches {
		edits = append(edits, Edit{patch.from.offset(st), patch.to.offset(st), patch.text})
	}
	edits = append(edits, p.cells...)
	for _, stamp := range p.stamps {
		st.EachRow(stamp.rows, func(cells []pglex.Span) bool {
			edit, needed := stamp.edit(st.Text, cells)
			if needed {
				edits = append(edits, edit)
			}
			return true
		})
	}
	if len(p.stamps)+len(p.cells) > 0 {
		slices.SortStableFunc(edits[first:], func(a, b Edit) int { return cmp.Compare(a.Start, b.Start) })
	}
	return edits
}

// A Splice is the part Text[From:To] of what a client sent, with edits to it in order.
type Splice struct {
	Text     []byte
	From, To int
	Edits    []Edit
}

// Len is the length of the edited part.
func (s *Splice) Len() int {
	n := s.To - s.From
	for _, e := range s.Edits {
		n += len(e.Text) - (e.End - e.Start)
	}
	return n
}

// Each calls visit with the edited part in pieces: some of the client's text, then some of ours.
func (s *Splice) Each(visit func(kept []byte, added string) error) error {
	at := s.From
	for _, e := range s.Edits {
		if err := visit(s.Text[at:e.Start], e.Text); err != nil {
			return err
		}
		at = e.End
	}
	return visit(s.Text[at:s.To], "")
}

// String returns the edited part.
func (s *Splice) String() string {
	text := make([]byte, 0, s.Len())
	_ = s.Each(func(kept []byte, added string) error { // this visit cannot fail
		text = append(append(text, kept...), added...)
		return nil
	})
	return string(text)
}

// Position maps an error's position in the edited part to the client's whole
// text. Both count characters from 1. Within an edit it is where the edit starts.
func (s *Splice) Position(position int, encoding pglex.Encoding) int {
	left, passed, at := position-1, encoding.Count(s.Text[:s.From]), s.From
	for _, e := range s.Edits {
		kept, added := encoding.Count(s.Text[at:e.Start]), encoding.Count([]byte(e.Text))
		if left < kept+added {
			return passed + min(left, kept) + 1
		}
		left -= kept + added
		passed += kept + encoding.Count(s.Text[e.Start:e.End])
		at = e.End
	}
	return passed + left + 1
}

// Restore takes the edits out of a text that quotes the edited part, as an error's context does.
func (s *Splice) Restore(quoted string) string {
	var restored strings.Builder
	for _, e := range s.Edits {
		// The quote of a statement ends at its last token.
		for _, added := range []string{e.Text, strings.TrimRight(e.Text, " ")} {
			head, tail, found := strings.Cut(quoted, added)
			if found && len(added) > 2 {
				restored.WriteString(head + string(s.Text[e.Start:e.End]))
				quoted = tail
				break
			}
		}
	}
	return restored.String() + quoted
}
