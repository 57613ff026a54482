package mysqlrewrite

import (
	"bytes"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A bound keeps an UPDATE or a DELETE to one tenant's rows of one table.
type bound struct {
	target    *Target
	qualifier string // `alias`.
	checks    []rewrite.Check
	permits   []rewrite.Permit
	assigned  []rewrite.Assignment
	values    []*mysqllex.Expr // of the assignments to the table, as the checks number them
}

// FencesUpdates reports whether the policy has a say in any UPDATE or DELETE.
func FencesUpdates(p *policy.Policy) bool { return rewrite.FencesUpdates(p) }

func (p *changeParts) kind() rewrite.Kind {
	if len(p.sets) > 0 {
		return rewrite.Update
	}
	return rewrite.Delete
}

// changedTables lists the tables that an UPDATE or a DELETE may write to, if the policy can have a say in it.
func (s *Statement) changedTables(caller tenant.Caller) []mysqllex.TableRef {
	switch {
	case !rewrite.MayGovern(s.change.kind(), caller):
		return nil
	case len(s.change.tables) == 1:
		return s.change.tables
	}
	return slices.DeleteFunc(slices.Clone(s.change.tables), func(ref mysqllex.TableRef) bool { return !s.mayChange(ref, nil) })
}

// decideChange decides for each table that the statement writes to. The strictest outcome is the statement's.
func (p *Plan) decideChange() {
	p.decided.Kind = p.s.change.kind()
	var bounded rewrite.Plan
	for _, ref := range p.s.changedTables(p.caller) {
		target := p.tables.target(Reference{p.s, ref.Table})
		if len(target.columns) > 0 && !p.s.mayChange(ref, target) {
			continue
		}
		write, values := p.s.describeChange(ref, target)
		decided := p.decideTable(ref, target, &write, values)
		b := bound{
			target: target, qualifier: p.s.qualifierOf(ref), checks: decided.Checks, permits: decided.Permits, assigned: write.Assigned, values: values,
		}
		if (decided.Action == rewrite.Inlined || decided.Action == rewrite.Observed) && !p.s.foreseeable(&b) {
			decided = target.binding.Opaque(write.Kind, rewrite.Form, "the new tenant or parent cannot be checked without computing it twice")
			p.unpermitted = true
		}
		if decided.Action == rewrite.Inlined {
			bounded = decided
			p.bounds = append(p.bounds, b)
		} else if decided.Action > p.Action {
			p.Target = target
			p.adopt(decided)
		}
	}
	if len(p.bounds) > 0 && p.Action != rewrite.Rejected {
		p.adopt(bounded)
		p.Method, p.Target = Bound, p.bounds[0].target
	}
}

// describeChange tells the decision what the statement does to one table, and returns the value of each assignment.
func (s *Statement) describeChange(ref mysqllex.TableRef, target *Target) (write rewrite.Write, values []*mysqllex.Expr) {
	write = rewrite.Write{Kind: s.change.kind(), Assigned: make([]rewrite.Assignment, 0, len(s.change.sets))}
	values = make([]*mysqllex.Expr, 0, len(s.change.sets))
	find := func(name mysqllex.Path) *targetColumn {
		if name.Qualifier().IsName() && !s.goesBy(ref, name.Qualifier()) {
			return nil
		}
		return target.column(mysqllex.Unquote(s.code, name.Name()))
	}
	for i := range s.change.sets {
		set := &s.change.sets[i]
		c := find(set.Column)
		if c == nil {
			continue
		}
		assignment := rewrite.Assignment{Column: c.id}
		if len(s.change.tables) == 1 && set.Value.Kind == mysqllex.ExprColumn && find(set.Value.Ref) == c {
			assignment.Value = rewrite.StoredValue
		}
		write.Assigned = append(write.Assigned, assignment)
		values = append(values, &set.Value)
	}
	return write, values
}

// qualifierOf returns what stands before the name of one of the table's columns.
func (s *Statement) qualifierOf(ref mysqllex.TableRef) string {
	quote := func(name mysqllex.Token) string {
		return mysqllex.QuoteName(string(mysqllex.Unquote(s.code, name))) + "."
	}
	if ref.Portion {
		return ""
	}
	if ref.Alias == ref.Table.Name() && ref.Table.Qualifier().IsName() {
		return quote(ref.Table.Qualifier()) + quote(ref.Alias)
	}
	return quote(ref.Alias)
}

// mayChange reports whether the statement writes to one of its tables. With no target it goes by names alone.
func (s *Statement) mayChange(ref mysqllex.TableRef, target *Target) bool {
	parts := &s.change
	if len(parts.tables) == 1 {
		return true
	}
	return slices.ContainsFunc(parts.deletes, func(name mysqllex.Path) bool { return s.goesBy(ref, name.Name()) }) ||
		slices.ContainsFunc(parts.sets, func(a mysqllex.Assignment) bool {
			q := a.Column.Qualifier()
			if q.IsName() {
				return s.goesBy(ref, q)
			}
			name := mysqllex.Unquote(s.code, a.Column.Name())
			return target == nil || target.column(name) != nil || !isASCII(string(name))
		})
}

// goesBy ignores letter case, as some servers do. A table that is bounded needlessly fails closed.
func (s *Statement) goesBy(ref mysqllex.TableRef, name mysqllex.Token) bool {
	return ref.Portion || bytes.EqualFold(mysqllex.Unquote(s.code, ref.Alias), mysqllex.Unquote(s.code, name))
}

// change puts the bounds before the app's own condition, which then never sees another tenant's row.
func (w *writer) change() {
	parts := &w.s.change
	before := w.s.paramsBefore(parts.where.Start)
	w.pick(mysqllex.Span{Start: 0, End: before})
	w.moves()
	w.copyTo(parts.where.Start)
	if parts.where.Empty() {
		w.put(" WHERE")
	}
	for i := range w.bounds {
		w.separate(i, " AND")
		w.put(" (")
		w.bound(&w.bounds[i])
		w.put(")")
	}
	w.q.Subset = len(w.q.Params) > before
	w.pick(mysqllex.Span{Start: before, End: w.s.params})
	if !parts.where.Empty() {
		w.put(" AND (")
		w.copyTo(parts.where.End)
		w.put(")")
	}
	w.copyTo(len(w.s.code))
	w.numberParams()
}

// bound writes the checks on one table. Those of an assigned tenant apply only where the connection has no tenant.
func (w *writer) bound(b *bound) {
	checks := b.checks
	toCaller := slices.IndexFunc(checks, func(c rewrite.Check) bool {
		return c.Kind == rewrite.AssignedTenant || c.Kind == rewrite.AssignedParent
	})
	if toCaller < 0 {
		toCaller = len(checks)
	}
	w.boundToCaller(b, checks[:toCaller])
	for _, check := range checks[toCaller:] {
		if check.Kind == rewrite.AssignedParent {
			w.put(" AND NOT ")
			w.foreseenInDoubt(b, b.target.permitColumns(rewrite.Permit{Lineage: check.Lineage}))
			w.put(" AND ")
			foreseen := func(c *targetColumn) { w.foreseen(b, c) }
			w.ancestry(b.target, check.Lineage).sameTenant(func(c *targetColumn) { w.current(b, c) }, foreseen)
			continue
		}
		c, value := b.target.shown(check.Columns[0]), b.values[check.Index]
		w.put(" AND ")
		w.compare(b.qualifier+c.quoted, c, "<=>", func() {
			if value.Kind == mysqllex.ExprDefault {
				w.fallback(c)
			} else {
				w.repeat(value)
			}
		})
	}
	// A row that an outer join makes up is nobody's, and must not hide the rows that it is joined to.
	at := slices.IndexFunc(b.target.columns, neverNull)
	if w.s.change.outer && at >= 0 {
		w.put(" OR ", b.qualifier, b.target.columns[at].quoted, "<=>NULL")
	}
}

// boundToCaller tests for the connection's tenant. For a variable it ends in the test that there is none.
func (w *writer) boundToCaller(b *bound, checks []rewrite.Check) {
	if len(checks) == 0 {
		w.put("TRUE")
		return
	}
	if w.tenant.Variable != "" {
		w.hasTenant()
		w.put(" AND ")
	}
	for i, check := range checks {
		w.separate(i, " AND ")
		if check.Kind == rewrite.CallersParent {
			w.ancestry(b.target, check.Lineage).callers(func(c *targetColumn) { w.current(b, c) })
		} else {
			c := b.target.shown(check.Columns[0])
			w.compareWithCaller(b.qualifier+c.quoted, c, "=")
		}
	}
	if w.tenant.Variable != "" {
		w.put(" OR ")
		w.hasTenant()
		w.put("=0")
	}
}

func neverNull(c *targetColumn) bool {
	return !c.Nullable && c.Readable && c.Class != mysqlcatalog.ClassTime
}
