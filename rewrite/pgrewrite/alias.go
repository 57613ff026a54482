package pgrewrite

import "github.com/fenceproxy/fenceproxy/internal/pglex"

// storedAlias stands in for a table's name where that is also the name of the proposed row.
const storedAlias = "fenceproxy_excluded"

// unshadow gives another name to a stored row that is called "excluded", as the
// proposed row is. In DO UPDATE the server finds that name ambiguous, so no guard could use it.
func (b *builder) unshadow(w *write, g *gate) {
	if w.row != pglex.QuoteName(excluded) {
		return
	}
	st := b.st
	names := func(i int) bool { return st.IsName(i) && st.Name(i) == excluded }
	if st.Is(w.name.to, "as") {
		b.replace(span{w.name.to + 1, w.name.to + 2}, storedAlias)
	} else {
		b.insert(after(w.name.to-1), " AS "+storedAlias+" ")
	}
	g.row = storedAlias
	for i := w.insert.source.to; i < w.whole.to; i++ {
		// With a schema, or outside DO UPDATE, the name can only mean the table.
		inUpdate := i > w.do && i < w.where.to
		switch {
		case !names(i) || st.Symbol(i+1) != '.':
		case st.Symbol(i-1) == '.':
			b.replace(span{i - 2, i + 1}, storedAlias)
		case !inUpdate:
			b.replace(span{i, i + 1}, storedAlias)
		}
	}
}
