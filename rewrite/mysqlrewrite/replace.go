package mysqlrewrite

import (
	"iter"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// A REPLACE of which no Proof can be made runs row by row. Each row becomes an INSERT whose guard fails
// on any conflict. If that was with the tenant's own row, Delete removes it and the INSERT runs again.

// A Row is one row of a REPLACE. It is valid until the next is yielded.
type Row struct {
	plan *Plan
	row  *row
}

// Rows yields the rows of a REPLACE in order.
func (p *Plan) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for r := range p.s.eachRow() {
			if !yield(Row{p, r}) {
				return
			}
		}
	}
}

// RowCount is the number of rows after VALUES.
func (p *Plan) RowCount() int { return p.s.insert.rows }

// Tries is how many INSERTs one row can need: a row to delete for each unique key, and some for races.
func (p *Plan) Tries() int { return 4*len(p.Target.table.Keys) + 16 }

// Insert spells the guarded INSERT of the row. A retry takes its fleeting values from the
// last try and, if the server has numbered the row, the number that would otherwise go to waste.
func (r Row) Insert(q *Query, retry, numbered bool) {
	w := r.plan.writeTo(q)
	w.guard, w.row, w.retry, q.KeepsID = guardReplace, r.row, retry, retry && numbered
	w.insert()
}

// Fleeting reports whether the row has a value that must be worked out only once.
func (r Row) Fleeting() bool {
	for i := range r.row.values {
		if r.plan.fleeting(r.row, i) {
			return true
		}
	}
	return false
}

// fleeting reports whether a value would come out differently on a retry: it may
// read the row that has been deleted since, or advance a sequence or a variable.
func (p *Plan) fleeting(r *row, i int) bool {
	if r.values[i].Kind != mysqllex.ExprOther || i >= len(p.written) || p.written[i] == nil || !p.written[i].Readable {
		return false
	}
	return p.s.insert.setsVariable || p.s.holds(r.values[i].Span, "select", "nextval", "next")
}

// Numbered reports whether the server will number the row. blank tells whether
// a placeholder is bound to NULL or, if zero is set, to 0.
func (r Row) Numbered(blank func(param int, zero bool) bool) bool {
	p := r.plan
	if p.Target.auto == nil {
		return false
	}
	at := p.place(p.Target.auto)
	if at < 0 || at >= len(r.row.values) {
		return true
	}
	switch value := &r.row.values[at]; value.Kind {
	case mysqllex.ExprNull, mysqllex.ExprDefault:
		return true
	case mysqllex.ExprParam:
		return blank(value.Params.Start, !p.s.settings.dialect.ZeroIsAnID)
	default:
		return !p.s.settings.dialect.ZeroIsAnID && strings.Trim(string(p.s.code[value.Start:value.End]), `'"`) == "0"
	}
}

// InsertIDQuery asks for the id that the row of the last INSERT was numbered with.
func (q *Query) InsertIDQuery() string {
	if q.KeepsID {
		return "SELECT CAST(" + varID + " AS BINARY) LIMIT 1"
	}
	return "SELECT CAST(LAST_INSERT_ID() AS BINARY) LIMIT 1"
}

// ownColumns lists the stored values that Delete finds the row by.
func (p *Plan) ownColumns() []*targetColumn {
	columns := slices.Clone(p.Target.owners)
	for _, k := range p.Target.identity() {
		for _, part := range k.Parts {
			if c := p.Target.named(part.Column); !slices.Contains(columns, c) {
				columns = append(columns, c)
			}
		}
	}
	return columns
}

func (w *writer) noteOwnRow() {
	for i, c := range w.ownColumns() {
		w.comma(i)
		w.assign(varOwn, i)
		w.put(c.stored, ")")
	}
	if auto := w.Target.auto; auto != nil {
		w.put(",")
		w.assign(varID, -1)
		w.inserted(auto)
		w.put(")")
	}
	for i, c := range w.written {
		if w.row != nil && i < len(w.row.values) && w.fleeting(w.row, i) {
			w.put(",")
			w.assign(varValue, i)
			w.inserted(c)
			w.put(")")
		}
	}
	if w.SameRowQuery() == "" {
		return
	}
	w.put(",")
	w.assign(varSame, -1)
	w.put("TRUE")
	for _, c := range w.Target.columns {
		if !c.Generated && c.Readable {
			w.put(" AND CAST(", c.stored, " AS BINARY)<=>CAST(")
			w.inserted(c)
			w.put(" AS BINARY)")
		}
	}
	w.put(")")
}

// Delete spells the DELETE of the own row that an INSERT has just met, and still holds a lock on.
// It tests the tenant again, for engines that keep no locks.
func (p *Plan) Delete() string {
	w := p.writeTo(new(Query))
	columns := p.ownColumns()
	matches := func(c *targetColumn, operator string) {
		w.put(c.quoted, operator)
		w.variable(varOwn, slices.Index(columns, c))
	}
	w.put("DELETE FROM ", mysqlcatalog.Qualified(p.Target.name), " WHERE ")
	for _, c := range p.Target.owners {
		matches(c, "<=>")
		w.put(" AND ")
	}
	w.put("(FALSE")
	for _, k := range p.Target.identity() {
		for i, part := range k.Parts {
			w.put([]string{" OR ", " AND "}[min(i, 1)])
			matches(p.Target.named(part.Column), "=")
		}
	}
	w.put(") LIMIT 1")
	return string(w.q.Text)
}

// SameRowQuery asks whether the server would have left the row that was just met uncounted, and is
// empty if it never would. REPLACE updates in place where only the last key can conflict and no
// trigger or foreign key would notice, and then does not count a row that it did not change.
func (p *Plan) SameRowQuery() string {
	table := p.Target.table
	if len(table.Keys) != 1 || !table.Transactional {
		return ""
	}
	schema, name := mysqllex.QuoteString(table.Names[0].Schema), mysqllex.QuoteString(table.Names[0].Name)
	return "SELECT CAST(IF(" + varSame + ", NOT EXISTS (SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = " +
		schema + " AND EVENT_OBJECT_TABLE = " + name + " AND EVENT_MANIPULATION = 'DELETE') AND NOT EXISTS (SELECT 1 FROM " +
		"information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = " + schema + " AND REFERENCED_TABLE_NAME = " +
		name + "), 0) AS BINARY) LIMIT 1"
}
