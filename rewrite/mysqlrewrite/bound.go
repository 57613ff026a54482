package mysqlrewrite

import (
	"bytes"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A bound keeps an UPDATE or a DELETE to one tenant's rows of one table.
type bound struct {
	target    *Target
	qualifier string       // `alias`.
	assigned  []assignedTo // the tenant columns that the statement sets
}

type assignedTo struct {
	column *targetColumn
	value  *mysqllex.Expr
}

// FencesUpdates reports whether the policy has a say in any UPDATE or DELETE.
func FencesUpdates(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Rules(), func(r policy.Rule) bool { return r.Updates == policy.UpdatesFence && r.Mode != policy.Off })
}

func (p *Plan) makeChange(scope *Scope) error {
	// With no tenant, only an assignment to the tenant column calls for a bound.
	sources := &scope.Policy.Tenant
	tenantless := scope.Role.Tenant == "" && sources.Variable == "" && sources.Comment == ""
	if scope.Role.Scope == policy.ScopeSystem || tenantless && len(p.s.change.sets) == 0 {
		return nil
	}
	for _, ref := range p.s.change.tables {
		if !p.s.mayChange(ref, nil) {
			continue
		}
		target, err := scope.Catalog.Target(Reference{p.s, ref.Table})
		if err != nil {
			return err
		}
		rule := &target.Decision.Rule
		if rule.Updates != policy.UpdatesFence || len(target.columns) > 0 && !p.s.mayChange(ref, target) {
			continue
		}
		if tenantless && target.hidesTenant {
			continue
		}
		if !p.aim(target) || !p.findTenant(scope) {
			if p.Action == rewrite.Rejected {
				return nil
			}
			continue
		}
		b := p.s.boundFor(ref, target)
		switch {
		case p.tenant.None() && len(b.assigned) == 0:
		case rule.Mode == policy.Observe:
			p.Action = max(p.Action, rewrite.Unverified)
		default:
			p.bounds = append(p.bounds, b)
		}
	}
	if len(p.bounds) > 0 {
		p.Action, p.Method, p.Rejection, p.Target = rewrite.Inlined, Bound, nil, p.bounds[0].target
	}
	return nil
}

// mayChange reports whether the statement writes to one of its tables. With no target it goes by names alone.
func (s *Statement) mayChange(ref mysqllex.TableRef, target *Target) bool {
	parts := &s.change
	if len(parts.tables) == 1 {
		return true
	}
	return slices.ContainsFunc(parts.deletes, func(name mysqllex.Path) bool { return s.goesBy(ref, name.Name()) }) ||
		slices.ContainsFunc(parts.sets, func(a mysqllex.Assignment) bool {
			if q := a.Column.Qualifier(); q.IsName() {
				return s.goesBy(ref, q)
			}
			name := mysqllex.Unquote(s.code, a.Column.Name())
			return target == nil || target.column(name) != nil || !isASCII(string(name))
		})
}

// goesBy ignores letter case, as some servers do. A table that is bounded needlessly fails closed.
func (s *Statement) goesBy(ref mysqllex.TableRef, name mysqllex.Token) bool {
	return bytes.EqualFold(mysqllex.Unquote(s.code, ref.Alias), mysqllex.Unquote(s.code, name))
}

func (s *Statement) boundFor(ref mysqllex.TableRef, target *Target) bound {
	b := bound{target: target, qualifier: mysqllex.QuoteName(string(mysqllex.Unquote(s.code, ref.Alias))) + "."}
	if schema := ref.Table.Qualifier(); ref.Alias == ref.Table.Name() && schema.IsName() {
		b.qualifier = mysqllex.QuoteName(string(mysqllex.Unquote(s.code, schema))) + "." + b.qualifier
	}
	for i := range s.change.sets {
		a := &s.change.sets[i]
		c := target.column(mysqllex.Unquote(s.code, a.Column.Name()))
		if q := a.Column.Qualifier(); slices.Contains(target.tenants, c) && (!q.IsName() || s.goesBy(ref, q)) {
			b.assigned = append(b.assigned, assignedTo{c, &a.Value})
		}
	}
	return b
}

// change puts the bounds before the app's own condition, which then never sees another tenant's row.
func (w *writer) change() {
	parts := &w.s.change
	var before mysqllex.Cursor
	for before.Open(w.s.settings.dialect, w.s.code[:parts.where.Start], 0, 0); !before.Over(); {
		before.Next()
	}
	w.pick(mysqllex.Span{Start: 0, End: before.Params})
	if w.copyTo(parts.where.Start); parts.where.Empty() {
		w.put(" WHERE")
	}
	for i := range w.bounds {
		w.put([]string{" (", " AND ("}[min(i, 1)])
		w.bound(&w.bounds[i])
		w.put(")")
	}
	w.q.Subset = len(w.q.Params) > before.Params
	w.pick(mysqllex.Span{Start: before.Params, End: w.s.params})
	if !parts.where.Empty() {
		w.put(" AND (")
		w.copyTo(parts.where.End)
		w.put(")")
	}
	w.copyTo(len(w.s.code))
}

func (w *writer) bound(b *bound) {
	if first := b.target.tenants[0]; !w.tenant.None() {
		if w.tenant.Variable != "" {
			w.hasTenant()
			w.put(" AND ")
		}
		w.compare(b.qualifier+first.quoted, first, "=", w.connectionTenant)
	}
	if w.tenant.Value == "" {
		if w.tenant.Variable == "" {
			w.put("TRUE")
		} else {
			w.put(" OR ")
			w.hasTenant()
			w.put("=0")
		}
		for _, a := range b.assigned {
			w.put(" AND ")
			w.compare(b.qualifier+a.column.quoted, a.column, "<=>", func() {
				if a.value.Kind == mysqllex.ExprDefault {
					w.fallback(a.column)
				} else {
					w.repeat(a.value)
				}
			})
		}
	}
	// A row that an outer join makes up is nobody's, and must not hide the rows that it is joined to.
	if at := slices.IndexFunc(b.target.columns, neverNull); w.s.change.outer && at >= 0 {
		w.put(" OR ", b.qualifier, b.target.columns[at].quoted, "<=>NULL")
	}
}

func neverNull(c *targetColumn) bool {
	return !c.Nullable && c.Readable && c.Class != mysqlcatalog.ClassTime
}
