package mysqlrewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// cannotPermit gives up on a statement whose rows cannot be held to the connection's tenant.
func (p *Plan) cannotPermit(cause rewrite.Cause, why string) {
	p.cannot(cause, "%s", why)
	p.unpermitted = true
}

// RestsOnVariable reports whether the statement is opaque only if the tenant variable is set. VariableQuery asks that.
func (p *Plan) RestsOnVariable() bool {
	onlyForTenants := p.unpermitted || p.decided.Kind == rewrite.Insert
	return p.Rejection != nil && onlyForTenants && p.caller.Tenant.Variable != ""
}

// deniedSuffix follows the mark in the error of a permit. The number of its rewrite.Reason comes next.
const deniedSuffix = "denied"

// Denied reports whether an error is that of a permit, and why the row failed it.
func (p *Plan) Denied(code uint16, message string) (reason rewrite.Reason, denied bool) {
	if code != codeOverflow {
		return 0, false
	}
	_, rest, denied := strings.Cut(message, p.mark+deniedSuffix)
	if !denied || rest == "" {
		return 0, false
	}
	return rewrite.Reason(rest[0] - '0'), true
}

// DeniedTable is the stored name of the first table that a permit is on.
func (p *Plan) DeniedTable() string {
	for i := range p.bounds {
		if len(p.bounds[i].permits) > 0 {
			return p.bounds[i].target.Table()
		}
	}
	return p.Target.Table()
}

// permitColumns lists the columns that a permit reads.
func (t *Target) permitColumns(permit rewrite.Permit) (columns []*targetColumn) {
	if permit.Lineage == nil {
		return []*targetColumn{t.shown(permit.Column)}
	}
	for _, id := range permit.Lineage.Columns() {
		columns = append(columns, t.shown(id))
	}
	return columns
}

// permitted writes an expression that is true if the row passes the permits. Otherwise it fails the statement or,
// under observe, notes why and is true all the same. doubt may be nil, or tests that the row's values cannot be known.
func (w *writer) permitted(t *Target, permits []rewrite.Permit, row rowValues, doubt func()) {
	w.put("CASE")
	if w.tenant.Variable != "" {
		w.put(" WHEN ")
		w.hasTenant()
		w.put("=0 THEN 1")
	}
	for _, permit := range permits {
		w.put(" WHEN ")
		if doubt != nil {
			doubt()
			w.put(" OR ")
		}
		if permit.Lineage != nil {
			w.ancestry(t, permit.Lineage).givesOther(row)
		} else {
			c := t.shown(permit.Column)
			w.put("NOT (")
			w.compareWithCaller(w.spelt(func() { row(c) }), c, "=")
			w.put(")")
		}
		w.put(" THEN ")
		w.deny(permit.Reason)
	}
	w.put(" ELSE 1 END")
}

func (w *writer) deny(reason rewrite.Reason) {
	if w.decided.Observing {
		w.assign(varVerdict, -1)
		w.put("COALESCE(", varVerdict, ",", strconv.Itoa(int(reason)+1), "))")
		return
	}
	w.put("~0+LENGTH(CONCAT('", w.mark, deniedSuffix, strconv.Itoa(int(reason)), "',")
	if w.s.Kind != Change && w.s.insert.from == fromQuery {
		w.put("RAND()))") // It keeps the server from testing a constant before there is a row.
	} else {
		w.put("1))")
	}
}

// placePermits works out what each sent row must pass, and gives up on a statement where that cannot be spelt.
func (p *Plan) placePermits() bool {
	for _, permit := range p.decided.Permits {
		columns := p.Target.permitColumns(permit)
		for _, c := range columns {
			if c.Generated || p.place(c) < 0 && c.Default != "" && !c.ConstantDefault && !p.stampsColumn(c) {
				p.cannotPermit(rewrite.Form, "the server computes "+c.Name+", so it cannot be held to the connection's tenant")
				return false
			}
		}
		if slices.ContainsFunc(columns, func(c *targetColumn) bool { return p.place(c) >= 0 || c.Default != "" && !p.stampsColumn(c) }) {
			p.permits = append(p.permits, permit)
			p.permitKeys = append(p.permitKeys, columns...)
		}
	}
	if len(p.permits) == 0 {
		return true
	}
	if p.s.insert.from == fromQuery {
		if p.mergeReadsSource() {
			p.cannotPermit(rewrite.Form, "its rows cannot be held to the connection's tenant while its assignments name the query's columns; use VALUES()")
		}
		return !p.unpermitted
	}
	for r := range p.s.eachRow() {
		if p.needsPermit(r) && p.permitSite(r) < 0 {
			p.cannotPermit(rewrite.Form, "a row's tenant or parent cannot be checked without computing it twice; list a text or number column after it")
			return false
		}
	}
	return true
}

func (p *Plan) stampsColumn(c *targetColumn) bool { return p.stamps && c == p.Target.tenant }

// needsPermit is false for a row whose text shows that it has the connection's tenant, or none.
func (p *Plan) needsPermit(r *row) bool {
	return slices.ContainsFunc(p.permitKeys, func(c *targetColumn) bool {
		at := p.place(c)
		if at < 0 || at >= len(r.values) || r.values[at].Kind == mysqllex.ExprDefault {
			return c.Default != "" && !p.stampsColumn(c)
		}
		value := &r.values[at]
		text := string(p.s.code[value.Start:value.End])
		own := p.tenant.Value
		spellsOwn := text == "'"+own+"'" && !strings.ContainsAny(own, `'\`) && isASCII(own) || text == own && isShortInteger(own)
		onlyTenant := len(p.Target.binding.Lineages) == 0
		plainlyOwn := own != "" && spellsOwn && onlyTenant
		return value.Kind != mysqllex.ExprNull && !plainlyOwn
	})
}

// lastKey returns the place of the last value in a row that a permit reads, or -1.
func (p *Plan) lastKey(r *row) int {
	last := -1
	for _, c := range p.permitKeys {
		last = max(last, p.place(c))
	}
	return min(last, len(r.values)-1)
}

// permitSite picks the value of a row that its permits go around, or returns -1. A value can read the columns
// that come before it as the server has stored them, so a later one is best. Failing that, the last key is computed twice.
func (p *Plan) permitSite(r *row) int {
	if len(r.values) != len(p.written) || slices.Contains(p.written, nil) { // The server will report that.
		return len(r.values) - 1
	}
	last, computed := p.lastKey(r), -1
	for at := last + 1; at < len(r.values); at++ {
		value, c := &r.values[at], p.written[at]
		switch {
		case value.Kind == mysqllex.ExprNull:
			return at
		case c.Class == mysqlcatalog.ClassOther, value.Kind == mysqllex.ExprDefault, value.Kind == mysqllex.ExprBits:
		case !value.Constant() && !p.storesTimeAsNumber(value, c):
			computed = at
		case value.Constant() && c.Class != mysqlcatalog.ClassTime:
			return at
		}
	}
	if last >= 0 && p.s.steady(&r.values[last], p.written[last]) && (computed < 0 || r.values[last].Constant()) {
		return last
	}
	return computed
}

// openPermit starts the IF() that goes around one value of a row.
func (w *writer) openPermit(r *row, site int) {
	value := &r.values[site]
	w.copyTo(value.Start)
	w.put(" IF(")
	if len(r.values) != len(w.written) || slices.Contains(w.written, nil) {
		w.deny(w.permits[0].Reason)
		w.put(",")
		return
	}
	own := w.written[site]
	repeated := func() { w.again(value, own) }
	var doubt func()
	if slices.Contains(w.permitKeys, own) {
		doubt = func() { w.roundsInDoubt(own, repeated) }
	}
	w.permitted(w.Target, w.permits, func(c *targetColumn) {
		at := w.place(c)
		switch {
		case w.stampsColumn(c) && (at < 0 || r.values[at].Kind == mysqllex.ExprDefault):
			w.put("NULL")
		case at < 0:
			w.asStored(c, func() { w.fallback(c) })
		case at == site:
			w.asStored(c, repeated)
		default:
			w.put(c.stored)
		}
	}, doubt)
	w.put(",")
}

// mergeReadsSource reports whether an assignment certainly names a column of the query that gives the rows.
func (p *Plan) mergeReadsSource() bool {
	for _, merge := range p.s.insert.merges {
		if p.s.holds(merge.Value.Span, "select") {
			continue
		}
		var c mysqllex.Cursor
		for c.Open(p.s.settings.dialect, p.s.code[:merge.Value.End], merge.Value.Start, 0); !c.Over(); {
			if !c.Tok.IsName() {
				c.Next()
				continue
			}
			name, _ := c.Path()
			isColumn := c.Tok.Punct != '(' && name.Qualifier().IsName()
			if isColumn && !p.isStored(name, p.Target.column(mysqllex.Unquote(p.s.code, name.Name()))) {
				return true
			}
		}
	}
	return false
}

// openPermittedQuery starts a query that takes the rows of the app's, and names their columns.
func (w *writer) openPermittedQuery() {
	w.copyTo(w.s.insert.source.Start)
	width := len(w.written)
	if w.addsTenant() {
		width++
	}
	names := func(before string) {
		for i := range width {
			w.comma(i)
			w.variable(before+aliasPrefix, i)
		}
	}
	if w.hasWith() {
		w.put(" WITH ", aliasPrefix, "s(")
		names("")
		w.put(") AS (")
		return
	}
	w.put(" SELECT * FROM (SELECT ")
	names("NULL ")
	w.put(" FROM DUAL WHERE FALSE UNION ALL ")
	if !w.s.holdsOutside(w.s.insert.source, "union") {
		w.put("(")
	}
}

func (w *writer) hasWith() bool {
	return w.s.settings.dialect.MariaDB || w.s.settings.dialect.Version >= 80000
}

// holdsOutside reports whether a stretch of the statement has one of the keywords outside all brackets.
func (s *Statement) holdsOutside(at mysqllex.Span, keywords ...string) bool {
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.code[:at.End], at.Start, 0); !c.Over() && !c.IsAny(keywords...); {
		c.Skip()
	}
	return !c.Over()
}

// noLimit makes the server compute a derived table once, instead of merging it into the query around it.
const noLimit = " LIMIT 18446744073709551615"

// closePermittedQuery gives the app's query a limit, so that it runs once and keeps its order, and tests each of its rows.
func (w *writer) closePermittedQuery() {
	source := w.s.insert.source
	if !w.s.holdsOutside(source, "limit", "fetch", "offset") {
		w.copyTo(max(w.pos, w.s.lockingClause(source)))
		w.put(noLimit, " ")
	}
	w.copyTo(source.End)
	switch {
	case w.hasWith():
		w.put(") SELECT * FROM ")
	case w.s.holdsOutside(source, "union"):
		w.put(") ")
	default:
		w.put(")) ")
	}
	w.put(aliasPrefix, "s WHERE ")
	sent := func(c *targetColumn) {
		if w.place(c) < 0 {
			w.omitted(c)
		} else {
			w.variable(aliasPrefix, w.place(c))
		}
	}
	w.permitted(w.Target, w.permits, func(c *targetColumn) { w.asStored(c, func() { sent(c) }) }, func() {
		for i, c := range w.permitKeys {
			w.separate(i, " OR ")
			w.roundsInDoubt(c, func() { sent(c) })
		}
	})
	w.put(" ")
}

// lockingClause returns where a query's FOR UPDATE or the like starts, or else its end.
func (s *Statement) lockingClause(query mysqllex.Span) int {
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.code[:query.End], query.Start, 0); !c.Over(); c.Skip() {
		if c.Is("for") && c.Ahead().IsAny("update", "share") || c.Is("lock") && c.Ahead().Is("in") {
			return c.Tok.Start
		}
	}
	return query.End
}
