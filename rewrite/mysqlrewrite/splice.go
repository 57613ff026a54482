package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// First spells the statement that the plan sends first, which is also the one to prepare.
func (p *Plan) First(q *Query) {
	w := p.writeTo(q)
	if w.firstByShape() {
		return
	}
	switch p.Method {
	case AsSent, Screen:
		q.Text = append(q.Text, p.s.Text...)
		return
	case Bound:
		w.change()
		return
	case Inline:
		w.guard = guardRaise
		if p.FirstCaptures() {
			w.guard = guardCapture
		}
	case Verify:
		w.guard = guardNote
	case Watch:
		w.guard = guardWatch
	case Replace:
		w.guard = guardReplace
	case Ignore:
	}
	w.insert()
}

// Unguarded spells the app's statement with the stamp and no guard. A REPLACE in that form needs a Proof.
func (p *Plan) Unguarded(q *Query) {
	w := p.writeTo(q)
	w.insert()
}

// AsInsert spells a REPLACE as a plain INSERT, which fails at the first row that it meets.
func (p *Plan) AsInsert(q *Query) {
	w := p.writeTo(q)
	w.drop(w.s.verb.Span)
	w.put("INSERT")
	w.insert()
}

// FirstCaptures reports whether First, when its guard fails it, leaves what Verdict and Replay need.
// If not, Capturing does: a second run keeps the guard small for the statements that are not refused.
func (p *Plan) FirstCaptures() bool {
	return p.Method == Replace || (!p.repeatable() || p.ReadsInsertID()) && p.CanCapture()
}

// CanCapture reports whether a guard may set variables. MySQL will not write through a view in a statement that does.
func (p *Plan) CanCapture() bool { return !p.Target.table.View || p.s.settings.dialect.MariaDB }

// Capturing spells the statement with a guard that fails, and leaves what Verdict and Replay need if it can.
func (p *Plan) Capturing(q *Query) {
	w := p.writeTo(q)
	w.guard = guardRaise
	if p.CanCapture() {
		w.guard = guardCapture
	}
	w.insert()
}

// addsTenant reports whether the tenant column is added to those that the statement lists.
func (w *writer) addsTenant() bool { return w.stamps && w.tenantAt < 0 && w.guard != guardWatch }

func (w *writer) addsID() bool { return w.q.KeepsID && !slices.Contains(w.written, w.Target.auto) }

func (w *writer) insert() {
	in := &w.s.insert
	if w.carrier == nil || !w.checks() {
		w.guard = guardNone
	}
	room := len(w.s.code) + 256
	if w.row != nil {
		room -= in.source.End - in.source.Start
	} else if w.stamps {
		room += in.rows * (len(w.tenant.Value) + 2*len(w.tenant.Variable) + 40)
	}
	w.q.Text = slices.Grow(w.q.Text, room+room/64)
	if w.guard == guardReplace {
		w.drop(w.s.verb.Span)
		w.put("INSERT")
	}
	if (w.guard != guardNone || len(w.permits) > 0) && in.delayed.IsName() {
		w.drop(in.delayed.Span)
	}
	w.columnList()
	if in.from == fromQuery {
		w.sourceQuery()
	} else {
		w.rows()
	}
	w.rowAlias()
	if len(in.merges) > 0 {
		w.merges()
		w.lateGuard()
	} else if w.guard != guardNone {
		w.put(" ON DUPLICATE KEY UPDATE ")
		w.guardAssignment()
		w.put(" ")
	}
	w.copyTo(len(w.s.code))
	w.numberParams()
}

func (w *writer) columnList() {
	in := &w.s.insert
	if in.from == fromSet || !w.addsTenant() && !w.addsID() {
		return
	}
	if len(in.columns) > 0 {
		w.copyTo(in.list.End - 1)
		w.pos++
	} else {
		w.drop(mysqllex.Span{Start: in.targetEnd, End: max(in.targetEnd, in.list.End)})
		w.put(" (")
		for i, c := range w.written {
			w.comma(i)
			w.put(c.quoted)
		}
	}
	n := len(w.written)
	if w.addsTenant() {
		w.comma(n)
		w.put(w.Target.tenant.quoted)
		n++
	}
	if w.addsID() {
		w.comma(n)
		w.put(w.Target.auto.quoted)
	}
	w.put(")")
}

func (w *writer) rows() {
	in := &w.s.insert
	switch {
	case w.row != nil:
		w.copyTo(in.source.Start)
		w.q.Subset, w.pos = true, w.row.Start
		w.pick(mysqllex.Span{Start: 0, End: in.sourceParam})
		w.editRow(w.row)
		w.pick(mysqllex.Span{Start: in.tailParam, End: w.s.params})
		w.pos = in.source.End
	case w.stamps && w.guard != guardWatch, len(w.permits) > 0:
		for r := range w.s.eachRow() {
			w.editRow(r)
		}
	}
	w.copyTo(in.source.End)
}

func (w *writer) editRow(r *row) {
	site := -1
	if w.needsPermit(r) {
		site = w.permitSite(r)
	}
	for i := range r.values {
		value := &r.values[i]
		if i == site {
			w.openPermit(r, site)
		}
		switch {
		case i == w.tenantAt && w.stamps && w.guard != guardWatch && value.Kind == mysqllex.ExprDefault:
			w.drop(value.Span)
			w.put(" ")
			w.stampInRow()
			w.put(" ")
		case w.q.KeepsID && i < len(w.written) && w.written[i] == w.Target.auto:
			w.drop(value.Span)
			w.put(" ", varID, " ")
		case w.retry && w.fleeting(r, i):
			w.drop(value.Span)
			w.variable(" "+varValue, i)
			w.put(" ")
		case i == site && value.Kind == mysqllex.ExprDefault && i < len(w.written) && w.written[i] != nil:
			w.drop(value.Span)
			w.fallback(w.written[i])
		case w.q.Subset:
			w.pick(value.Params)
		}
		if i == site {
			w.copyTo(value.End)
			w.put(",NULL) ")
		}
	}
	w.copyTo(r.close)
	n := len(r.values)
	add := func(c *targetColumn) {
		w.comma(n)
		n++
		if w.s.insert.from == fromSet {
			w.put(c.quoted, "=")
		}
	}
	if w.addsTenant() {
		add(w.Target.tenant)
		w.stampInRow()
	}
	if w.addsID() {
		add(w.Target.auto)
		w.put(varID)
	}
	if w.s.insert.from == fromSet && n > len(r.values) {
		w.put(" ")
	}
	w.copyTo(r.End)
}

func (w *writer) sourceQuery() {
	if w.guard != guardNone || len(w.merged) > 0 {
		w.edits = w.renames
	}
	if len(w.permits) > 0 {
		w.openPermittedQuery()
	}
	for _, list := range w.lists {
		if !w.addsTenant() {
			break
		}
		if list.table.IsName() {
			w.drop(list.table.Span)
			w.put("SELECT *,")
			w.stamp()
			w.put(" FROM")
		} else {
			w.copyTo(list.end)
			w.put(",")
			w.stamp()
			w.put(" AS ", aliasPrefix, " ")
		}
	}
	if len(w.permits) > 0 {
		w.closePermittedQuery()
	}
	w.copyTo(w.s.insert.source.End)
}

func (w *writer) rowAlias() {
	in := &w.s.insert
	// The stamp gets a name of its own, or the app's word for the stored tenant would become ambiguous.
	n := len(in.aliasColumns)
	switch {
	case !in.alias.IsName() || !w.addsTenant():
	case n > 0:
		w.copyTo(in.aliasColumns[n-1].End)
		w.put(",", aliasPrefix)
	case !w.Doubt:
		w.copyTo(in.alias.End)
		w.put("(")
		for _, c := range w.written {
			w.put(c.quoted, ",")
		}
		w.put(aliasPrefix, ")")
	}
	if in.alias.IsName() && len(in.merges) == 0 {
		w.copyTo(w.s.end)
	}
}

func (w *writer) merges() {
	in := &w.s.insert
	folds := w.guard != guardNone && w.foldsGuard()
	w.copyTo(in.mergeAt)
	if w.guard != guardNone && !folds {
		w.put(" ")
		w.guardAssignment()
		w.put(",")
	}
	if w.guard == guardWatch || len(w.merged) == 0 {
		return
	}
	for i, c := range w.merged {
		value := &in.merges[i].Value
		switch {
		case folds && i == 0:
			w.copyTo(value.Start)
			w.put("IF(")
			w.judgeRow()
			w.put(",")
			w.copyTo(value.End)
			if w.guard == guardNote {
				w.put(",", c.stored, ")")
			} else {
				w.put(",NULL)")
			}
		case c == nil:
			w.wrap(value, "NULL") // the server will not know it either, unless the catalog is stale
		case w.decided.Voids(i):
			w.void(c, value)
		case w.wrapsAssignments() && w.storesTimeAsNumber(value, c):
			w.copyTo(value.Start)
			w.put("IF(")
			w.stillWithinReach()
			w.put(",(")
			w.copyTo(value.End)
			w.put(")+0,", c.stored, ")")
		case w.guard == guardNote && (value.Kind != mysqllex.ExprColumn || !w.keepsValue(value, c)):
			w.wrap(value, c.stored)
		case !value.Constant() && value.Kind != mysqllex.ExprInserted && value.Kind != mysqllex.ExprColumn:
			w.wrap(value, "NULL") // NULL leaves the value its own type
		}
	}
	w.copyTo(in.merges[len(in.merges)-1].Value.End)
	for _, c := range w.Target.columns {
		if c.OnUpdate && w.Target.binding.Keeps(c.id) && c.Writable && !slices.Contains(w.merged, c) {
			w.put(",", c.quoted, "=", c.stored)
		}
	}
}

// wrap keeps one of the app's expressions from running on a row that is out of reach.
func (w *writer) wrap(value *mysqllex.Expr, otherwise string) {
	if !w.wrapsAssignments() || value.Kind == mysqllex.ExprDefault {
		return
	}
	w.copyTo(value.Start)
	w.put("IF(")
	w.stillWithinReach()
	w.put(",")
	w.copyTo(value.End)
	w.put(",", otherwise, ")")
}

// void makes an assignment keep the stored value. The expression stays where it has placeholders
// to take up or an error or a warning to give, and is evaluated only if the app asks something by it.
func (w *writer) void(c *targetColumn, value *mysqllex.Expr) {
	warns := value.Kind == mysqllex.ExprInserted && w.s.settings.dialect.HasRowAlias()
	if value.Kind == mysqllex.ExprDefault || value.Constant() && value.Params.Empty() || w.isSent(value, c) && !warns {
		w.drop(value.Span)
		w.put(c.stored)
		return
	}
	asks := w.asksBy(value, c)
	w.copyTo(value.Start)
	// Under SIMULTANEOUS_ASSIGNMENT a column cannot be assigned twice.
	if !c.survivesIF() && w.carrier.survivesIF() && !w.s.settings.dialect.Simultaneous {
		w.put(c.stored, ",", w.carrier.quoted, "=")
		c = w.carrier
	}
	if asks {
		w.put("IF(LENGTH(")
		w.wrap(value, "NULL")
		w.copyTo(value.End)
		w.put(")")
	} else {
		w.put("IF(FALSE AND (")
		w.copyTo(value.End)
		w.put(") IS NULL")
	}
	w.put(",", c.stored, ",", c.stored, ")")
}
