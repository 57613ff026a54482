package sqliterewrite

import (
	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

type span = sqlitelex.Span

// A write is the outline of an INSERT, an UPDATE or a DELETE. Its expressions stay unread.
type write struct {
	*sqlitelex.Tokens
	// kind is Insert, Update or Delete. What becomes of a conflict depends on the table too.
	kind rewrite.Kind
	// unreadable is set if the rest could not be read. The table's name may have been.
	unreadable bool

	with       span
	resolution sqlitecatalog.Resolution
	table      policy.TableName
	// rowName is what the statement's expressions call the stored row.
	rowName   string
	returning bool
	// callsChanges is set if it calls changes(), whose value any write of ours ahead of it would alter.
	callsChanges bool

	// These are for an INSERT. columnList is inside the brackets, and empty if there are none.
	columnList    span
	columns       []string
	source        span
	defaultValues bool
	// rows has the opening bracket of each row, if the source is VALUES and nothing else.
	rows    []int
	clauses []clause
	merges  bool // one of the clauses is DO UPDATE

	// change is for an UPDATE or a DELETE.
	change change
}

// A change is a SET list, which may be empty, and the condition that goes with it.
type change struct {
	set         span
	assignments []assignment
	// where is without its keyword. If there is none, it is empty and stands where one would go.
	where span
}

// A clause is one ON CONFLICT.
type clause struct {
	// target lists the terms in its brackets. partial is set if a WHERE follows them.
	target  []span
	partial bool
	// nothing is the index of the word NOTHING, or 0 for DO UPDATE.
	nothing int
	change
	limit int
}

type assignment struct {
	column string
	// value is empty for one of several columns that a subquery gives.
	value span
}

func readWrite(text string) *write {
	w := &write{Tokens: sqlitelex.Cut(text), kind: rewrite.Insert}
	w.unreadable = !w.read() || w.Malformed
	w.callsChanges = w.Calls(w.All(), "changes")
	return w
}

func (w *write) read() bool {
	all := w.All()
	for w.Is(all.First, ";") {
		all.First++
	}
	all.Limit = w.Find(all, ";")
	verb := all.First
	// REPLACE can be the name of a CTE, and the other verbs are reserved.
	for verb < all.Limit && !w.IsAny(verb, "insert", "update", "delete") && !w.Is(verb, "replace", "into") {
		verb = w.Skip(verb)
	}
	w.with = span{First: all.First, Limit: verb}

	at := verb + 1
	switch {
	case w.Is(verb, "replace"):
		w.resolution = sqlitecatalog.Replace
	case w.Is(at, "or"):
		w.resolution = sqlitecatalog.ResolutionOf(w.Raw(at + 1))
		at += 2
	}
	switch {
	case w.Is(verb, "update"):
		w.kind = rewrite.Update
	case w.Is(verb, "delete", "from"):
		w.kind = rewrite.Delete
		at++
	case w.Is(at, "into"):
		at++
	default:
		return false
	}
	at, ok := w.readTable(at)
	if !ok || at > all.Limit {
		return false
	}
	rest := span{First: at, Limit: w.Find(span{First: at, Limit: all.Limit}, "returning")}
	w.returning = rest.Limit < all.Limit
	if w.kind == rewrite.Insert {
		return w.readInsert(rest)
	}
	return w.readUpdateOrDelete(rest)
}

func (w *write) readTable(at int) (next int, ok bool) {
	var schema string
	if w.Is(at+1, ".") {
		schema, _ = w.Name(at)
		at += 2
	}
	w.rowName, ok = w.Name(at)
	if !ok {
		return 0, false
	}
	w.table = policy.TableName{Schema: sqlitelex.Fold(schema), Name: sqlitelex.Fold(w.rowName)}
	if !w.Is(at+1, "as") {
		return at + 1, true
	}
	w.rowName, ok = w.Name(at + 2)
	return at + 3, ok
}

func (w *write) readInsert(rest span) bool {
	if w.Is(rest.First, "(") {
		w.columnList = w.Inside(rest.First)
		var ok bool
		w.columns, ok = w.readNames(w.columnList)
		if !ok {
			return false
		}
		rest.First = w.Skip(rest.First)
	}
	starts := w.findClauses(rest)
	w.source = span{First: rest.First, Limit: starts[0]}
	for i := range len(starts) - 1 {
		c, ok := w.readClause(span{First: starts[i], Limit: starts[i+1]})
		if !ok {
			return false
		}
		w.clauses = append(w.clauses, c)
		w.merges = w.merges || c.nothing == 0
	}
	w.defaultValues = w.source.Len() == 2 && w.Is(w.source.First, "default", "values")
	if w.defaultValues {
		return w.columns == nil && w.clauses == nil
	}
	w.rows = w.readRows()
	return w.source.Len() > 0 && w.IsAny(w.source.First, "values", "select", "with")
}

func (w *write) readNames(list span) (names []string, ok bool) {
	for _, item := range w.Split(list) {
		name, isName := w.Name(item.First)
		if !isName || item.Len() != 1 {
			return nil, false
		}
		names = append(names, name)
	}
	return names, true
}

// findClauses returns where each conflict clause starts, and last where they end. CONFLICT and DO can be
// names, as in JOIN b ON conflict. UPDATE and NOTHING cannot, so a clause is known by them.
func (w *write) findClauses(in span) (starts []int) {
	lastOn := in.First
	for i := in.First; i < in.Limit; i = w.Skip(i) {
		switch {
		case w.Is(i, "on"):
			lastOn = i
		case w.IsAny(i, "update", "nothing"):
			starts = append(starts, lastOn)
		}
	}
	return append(starts, in.Limit)
}

func (w *write) readClause(in span) (c clause, ok bool) {
	c.limit = in.Limit
	action := w.Find(in, "update", "nothing")
	if !w.Is(in.First, "on", "conflict") || action == in.Limit || !w.Is(action-1, "do") {
		return c, false
	}
	if w.Is(in.First+2, "(") {
		c.target = w.Split(w.Inside(in.First + 2))
		c.partial = w.Is(w.Skip(in.First+2), "where")
	}
	if w.Is(action, "nothing") {
		c.nothing = action
		return c, action+1 == in.Limit
	}
	if !w.Is(action+1, "set") {
		return c, false
	}
	c.change, ok = w.readChange(span{First: action + 2, Limit: in.Limit})
	return c, ok && c.set.Len() > 0
}

func (w *write) readRows() (rows []int) {
	if !w.Is(w.source.First, "values") {
		return nil
	}
	for at := w.source.First + 1; w.Is(at, "(") && w.Inside(at).Len() > 0; at = w.Skip(at) + 1 {
		rows = append(rows, at)
		if w.Skip(at) == w.source.Limit {
			return rows
		}
		if !w.Is(w.Skip(at), ",") {
			break
		}
	}
	return nil
}

func (w *write) readUpdateOrDelete(rest span) (ok bool) {
	rest.Limit = w.Find(rest, "order", "limit")
	if w.kind == rewrite.Delete {
		rest.First = w.Find(rest, "where")
		w.change, ok = w.readChange(rest)
		return ok
	}
	rest.First = w.Find(rest, "set") + 1
	if rest.Len() <= 0 {
		return false
	}
	w.change, ok = w.readChange(rest)
	return ok && w.change.set.Len() > 0
}

// readChange reads assignments, then any FROM, then any WHERE.
func (w *write) readChange(in span) (c change, ok bool) {
	where := w.Find(in, "where")
	c.where = span{First: min(where+1, in.Limit), Limit: in.Limit}
	if where+1 == in.Limit {
		return c, false
	}
	from := w.Find(span{First: in.First, Limit: where}, "from")
	for from < where && w.Is(from-1, "distinct") {
		from = w.Find(span{First: from + 1, Limit: where}, "from")
	}
	c.set = span{First: in.First, Limit: from}
	if c.set.Len() == 0 {
		return c, true
	}
	for _, item := range w.Split(c.set) {
		assignments := w.readAssignment(item)
		if assignments == nil {
			return c, false
		}
		c.assignments = append(c.assignments, assignments...)
	}
	return c, true
}

// readAssignment reads a = x or (a, b) = (x, y), and returns nil for anything else.
func (w *write) readAssignment(item span) []assignment {
	equals := w.Skip(item.First)
	value := span{First: equals + 1, Limit: item.Limit}
	// SQLite has one token for = and ==.
	if w.Is(value.First, "=") {
		value.First++
	}
	left := span{First: item.First, Limit: equals}
	if w.Is(item.First, "(") {
		left = w.Inside(item.First)
	}
	names, ok := w.readNames(left)
	if !ok || !w.Is(equals, "=") || value.Len() <= 0 {
		return nil
	}
	values := []span{value}
	if len(names) > 1 {
		values = nil
		isList := w.Skip(value.First) == value.Limit && w.Is(value.First, "(") && !w.IsAny(value.First+1, "select", "with", "values")
		if isList {
			values = w.Split(w.Inside(value.First))
		}
	}
	assignments := make([]assignment, len(names))
	for i, name := range names {
		assignments[i].column = name
		if len(values) == len(names) {
			assignments[i].value = values[i]
		}
	}
	return assignments
}

// takesEveryConflict reports whether the last clause has no target. No conflict is then left to OR or to the table.
func (w *write) takesEveryConflict() bool {
	return len(w.clauses) > 0 && w.clauses[len(w.clauses)-1].target == nil
}

// oneRow reports whether an INSERT certainly sends a single row.
func (w *write) oneRow() bool { return len(w.rows) == 1 || w.defaultValues }

// reference reads an expression that is only a column's name, with or without qualifiers. It returns the last qualifier.
func (w *write) reference(e span) (qualifier, column string, ok bool) {
	last := e.Limit - 1
	shaped := e.Len() == 1 || e.Len() == 3 && w.Is(last-1, ".") || e.Len() == 5 && w.Is(last-1, ".") && w.Is(last-3, ".")
	// Alone, these are values even where a column has such a name.
	isValue := e.Len() == 1 && (w.Kind(last) == sqlitelex.String || w.IsAny(last, "null", "current_time", "current_date", "current_timestamp"))
	if !shaped || isValue {
		return "", "", false
	}
	if e.Len() > 1 {
		qualifier, _ = w.Name(last - 2)
	}
	column, ok = w.Name(last)
	return qualifier, column, ok
}
