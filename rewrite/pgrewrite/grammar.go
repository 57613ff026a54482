package pgrewrite

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

var errUnknownForm = errors.New("it is not in a form that the proxy knows")

// readWrite reads the write that starts at token i. Of a write in a form that it
// does not know it reads only the table, whose rule then says what becomes of it.
func readWrite(st *pglex.Statement, i int, kind verb) (*write, error) {
	r := &reader{st: st, at: i, end: extent(st, i)}
	w := &write{verb: kind, whole: span{i, r.end}}
	switch kind {
	case upsertVerb:
		r.upsert(w)
	case insertVerb:
		r.insert(w)
	case mergeVerb:
		r.merge(w)
	case updateVerb:
		r.update(w)
	case deleteVerb:
		r.delete(w)
	case copyVerb, loadVerb:
		r.take("copy")
		r.take("binary")
		w.name = r.dottedName()
		r.failed = true
	}
	if !r.failed && r.parseOutline(w) == nil {
		return w, nil
	}
	w.tooLong = r.full
	return unknownWrite(st, w)
}

// unknownWrite keeps only the table of a write that could not be read to its end.
func unknownWrite(st *pglex.Statement, partial *write) (*write, error) {
	r := &reader{st: st, at: partial.name.from, end: partial.name.to}
	r.emit("DELETE FROM")
	r.dottedName()
	w := &write{verb: deleteVerb, whole: partial.whole, name: partial.name, unknown: true, tooLong: partial.tooLong}
	if r.failed || r.parseOutline(w) != nil {
		return nil, errUnknownForm
	}
	w.verb = partial.verb
	return w, nil
}

func (r *reader) insertInto(w *write) {
	r.take("insert", "into")
	w.name = r.dottedName()
	if r.take("as") {
		r.identifier()
	}
}

func (r *reader) insert(w *write) {
	r.insertInto(w)
	st := r.st
	end := find(st, r.at, r.end, func(i int) bool { return st.Is(i, "returning") && !st.Is(i-1, "as") && st.Symbol(i-1) != '.' })
	if end < 0 {
		end = r.end
	}
	w.insert = r.insertion(end)
	r.returning(w)
}

func (r *reader) upsert(w *write) {
	r.insertInto(w)
	clause := conflictAt(r.st, r.at, r.end)
	if !r.need(clause >= 0) {
		return
	}
	w.insert = r.insertion(clause)
	r.take("on", "conflict")
	if r.take("on", "constraint") {
		r.identifier()
	} else if r.symbol() == '(' {
		w.conflict.elements = r.list(r.indexElement)
		if r.take("where") {
			w.conflict.predicate = r.expression("do")
		}
	}
	w.do = r.at
	if r.take("do", "nothing") {
		r.returning(w)
		return
	}
	r.need(r.take("do", "update", "set"))
	w.sets = r.assignments("where", "returning")
	r.ending(w)
}

// insertion reads the column list and the source, which ends at token end.
func (r *reader) insertion(end int) *insertion {
	in := &insertion{list: span{r.at, r.at}}
	if r.symbol() == '(' && !startsQuery(r.st, r.at+1) {
		in.list = r.list(func() { in.columns = append(in.columns, r.column()) })
	}
	if !r.take("overriding", "system", "value") {
		in.overridesUser = r.take("overriding", "user", "value")
	}
	in.source = span{r.at, end}
	inner := unbracket(r.st, in.source)
	pair := inner.to == inner.from+2
	switch {
	case pair && r.is("default", "values"):
		in.form = fromDefaults
	case pair && r.st.Is(inner.from, "values") && r.st.Kind(inner.from+1) == pglex.Rows:
		in.form, in.rows = fromValues, inner.from+1
	}
	r.need(!in.source.empty())
	r.emit("VALUES (NULL)")
	r.at = end
	return in
}

func startsQuery(st *pglex.Statement, i int) bool {
	return st.Symbol(i) == '(' || st.IsAny(i, "select", "with", "table") || st.Is(i, "values") && st.Kind(i+1) == pglex.Rows
}

// indexElement reads a column or an expression, and passes its collation and operator class.
func (r *reader) indexElement() {
	next := r.st.Symbol(r.at + 1)
	switch {
	case r.symbol() == '(' && r.st.After(r.at) == r.at+3 && r.st.IsName(r.at+1):
		// The server takes a name in brackets for the column.
		r.at++
		r.identifier()
		r.at++
	case r.st.IsName(r.at) && next != '(' && next != '.':
		r.identifier()
	default:
		r.emit("(NULL)")
	}
	r.skip(func() bool { return r.symbol() == ',' })
}

func (r *reader) merge(w *write) {
	r.take("merge", "into")
	w.name = r.relation("using")
	r.need(r.take("using"))
	// A join in the source has ON clauses too. The last one is the MERGE's.
	head := r.skip(func() bool { return r.is("when") })
	on := -1
	for i := head.from; i < head.to; i = r.st.After(i) {
		if r.st.Is(i, "on") {
			on = i
		}
	}
	if !r.need(on > head.from && on+1 < head.to) {
		return
	}
	w.where, w.sources = span{on + 1, head.to}, relationNames(r.st, span{head.from, on})
	r.emit("source ON NULL")
	for !r.failed && r.is("when") {
		w.arms = append(w.arms, r.arm())
	}
	r.returning(w)
}

// relationNames returns the alias, or else the name, of each relation of a join. It is nil if one has neither.
func relationNames(st *pglex.Statement, join span) []string {
	names, inCondition := []string{""}, false
	for i := join.from; i < join.to; i = st.After(i) {
		switch {
		case st.Is(i, "join"):
			names, inCondition = append(names, ""), false
		case st.IsAny(i, "on", "using", "left", "right", "full", "inner", "cross", "natural"):
			inCondition = true
		case !inCondition && st.IsName(i) && !st.Is(i, "lateral"):
			names[len(names)-1] = string(st.Bytes(i))
		}
	}
	if slices.Contains(names, "") {
		return nil
	}
	return names
}

// unbracket returns a span without the brackets that enclose all of it.
func unbracket(st *pglex.Statement, s span) span {
	for !s.empty() && st.Symbol(s.from) == '(' && st.After(s.from) == s.to {
		s = span{s.from + 1, s.to - 1}
	}
	return s
}

func (r *reader) arm() arm {
	a := arm{start: r.at}
	switch {
	case r.is("when", "not", "matched", "by", "source"):
		// The parser is older than BY. These arms take what a MATCHED arm takes.
		a.match = notInSource
		r.emit("WHEN MATCHED")
		r.at += 5
	case r.take("when", "not", "matched"):
		a.match = notInTarget
		if r.is("by", "target") {
			r.at += 2
		}
	default:
		r.need(r.take("when", "matched"))
	}
	a.head = span{a.start, r.at}
	if r.take("and") {
		a.condition = r.expression("then")
	}
	r.need(r.take("then"))
	switch {
	case r.take("update", "set"):
		a.sets = r.assignments("when", "returning")
	case r.take("insert"):
		from := r.at
		body := r.skip(func() bool { return r.is("when") || r.is("returning") })
		r.at = from
		a.insert = r.insertion(body.to)
		r.need(a.insert.form != fromQuery)
	default:
		r.need(r.take("delete") || r.take("do", "nothing"))
	}
	return a
}

func (r *reader) update(w *write) {
	r.take("update")
	w.name = r.relation("set")
	r.need(r.take("set"))
	w.sets = r.assignments("from", "where", "returning")
	r.skip(func() bool { return r.is("where") || r.is("returning") })
	r.ending(w)
}

func (r *reader) delete(w *write) {
	r.take("delete", "from")
	w.name = r.relation("using", "where", "returning")
	r.skip(func() bool { return r.is("where") || r.is("returning") })
	r.ending(w)
}
