package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// notesReach reports whether the guard keeps its answer in a variable for the later assignments. Only
// the tests of the tenant give the same answer once assignments have run, and not on a blob.
func (p *Plan) notesReach() bool { return p.CanCapture() && p.checksMayChange() }

func (p *Plan) checksMayChange() bool {
	isBlob := func(c *targetColumn) bool { return c.Blob }
	isChild := len(p.Target.binding.Lineages) > 0
	return isChild || p.decided.Has(rewrite.Visible) || p.decided.Has(rewrite.SameKey) || slices.ContainsFunc(p.Target.tenants, isBlob)
}

// withinReach writes all the plan's checks as one test of the stored row, which is never NULL.
func (w *writer) withinReach() {
	for i := range w.decided.Checks {
		w.separate(i, " AND ")
		w.check(&w.decided.Checks[i])
	}
}

// stillWithinReach is withinReach for a later assignment, by when the row may have changed.
// Where the guard's answer cannot be kept, as through a view on MySQL, it tests the tenant alone.
func (w *writer) stillWithinReach() {
	switch {
	case w.notesReach():
		w.put(varReach)
	case !w.checksMayChange():
		w.withinReach()
	case w.decided.Checks[0].Kind == rewrite.SameTenant:
		w.check(&w.decided.Checks[0])
	default:
		w.put("TRUE")
	}
}

// verdict writes 0 for a row within reach, and otherwise one more than the rewrite.Reason.
func (w *writer) verdict() {
	reason := func(r rewrite.Reason) { w.putInt(int(r) + 1) }
	// A guard asks only once a check has failed. Another lookup of the parents could have another answer.
	failed := w.guard != guardNone && len(w.Target.binding.Lineages) > 0
	if w.late {
		reason(rewrite.Foreign)
		return
	}
	w.put("CASE")
	for i := range w.decided.Checks {
		check := &w.decided.Checks[i]
		if failed && i == len(w.decided.Checks)-1 && check.Kind != rewrite.SameTenant {
			w.put(" WHEN TRUE THEN ")
			reason(check.Kind.Reason())
			break
		}
		w.put(" WHEN (")
		w.check(check)
		w.put(")=0 THEN ")
		if check.Kind != rewrite.SameTenant {
			reason(check.Kind.Reason())
			continue
		}
		w.put("IF(")
		w.isUnscoped()
		w.put(",")
		reason(rewrite.Unscoped)
		w.put(",")
		reason(rewrite.Foreign)
		w.put(")")
	}
	w.put(" ELSE 0 END")
}

// check writes one of an upsert's checks.
func (w *writer) check(check *rewrite.Check) {
	switch check.Kind {
	case rewrite.SameTenant:
		w.sameTenant(check)
	case rewrite.CallersTenant:
		w.callersTenant(w.Target.shown(check.Columns[0]))
	case rewrite.SameParent:
		w.put("(")
		if check.OrUnscoped {
			w.isUnscoped()
			w.put(" OR ")
		}
		w.ancestry(w.Target, check.Lineage).sameTenant(w.storedRow, w.sentRow)
		w.put(")")
	case rewrite.KeepsParent:
		if w.comesLate(*check) { // lateGuard has it
			w.put("TRUE")
		} else {
			w.ancestry(w.Target, check.Lineage).sameTenant(w.storedRow, w.mergedRow)
		}
	case rewrite.CallersParent:
		w.ancestry(w.Target, check.Lineage).callers(w.storedRow)
	case rewrite.Visible:
		w.put("(", w.Target.visible[check.Index], ") IS TRUE")
	case rewrite.SameKey:
		w.sameKey(w.conflictKey)
	default: // no upsert on MySQL has such a check, and no row passes one that cannot be spelt
		w.put("FALSE")
	}
}

func (w *writer) sameTenant(check *rewrite.Check) {
	if check.OrUnscoped {
		w.put("(")
		w.isUnscoped()
		w.put(" OR ")
	}
	for i, id := range check.Columns {
		w.separate(i, " AND ")
		w.sameValue(w.Target.shown(id))
	}
	if check.OrUnscoped {
		w.put(")")
	}
}

func (w *writer) callersTenant(c *targetColumn) {
	w.put("(")
	if w.tenant.Variable != "" {
		w.hasTenant()
		w.put("=0 OR ")
	}
	w.compareWithCaller(c.stored, c, "<=>")
	w.put(")")
}

// isUnscoped tests that neither the connection nor the sent row has a tenant. The row is
// the one that the server would insert, so a default or a trigger can give it a tenant.
func (w *writer) isUnscoped() {
	switch {
	case w.tenant.Value != "":
		w.put("FALSE")
		return
	case w.tenant.Variable != "":
		w.hasTenant()
		w.put("=0")
	default:
		w.put("TRUE")
	}
	for _, c := range w.Target.tenants {
		w.put(" AND ")
		w.lacksValue(c)
	}
	for _, lineage := range w.Target.binding.Lineages {
		w.put(" AND NOT ")
		w.ancestry(w.Target, lineage).givesAny(w.sentRow)
	}
}

// lacksValue tests that the sent row has nothing in a tenant column. Where a row omits a column
// that has no default and cannot be NULL, the server fills in zero or an empty string, and that is no tenant.
func (w *writer) lacksValue(c *targetColumn) {
	filledIn := !c.Nullable && c.Default == "" && !c.Generated && w.place(c) < 0
	switch {
	case w.guard == guardNone:
		w.rowValue(c)
		w.put(" IS NULL")
	case !filledIn:
		w.sent(c)
		w.put(" IS NULL")
	case c.Class == mysqlcatalog.ClassInteger, c.Class == mysqlcatalog.ClassDecimal:
		w.put("(")
		w.sent(c)
		w.put("<>0) IS NOT TRUE")
	default:
		w.put("(LENGTH(TRIM(LEADING X'00' FROM CAST(")
		w.sent(c)
		w.put(" AS BINARY)))>0) IS NOT TRUE")
	}
}

func (w *writer) sameValue(c *targetColumn) {
	switch {
	case w.guard == guardNone:
		w.compare(c.stored, c, "<=>", func() { w.rowValue(c) })
	case w.guard == guardWatch && w.stamps && c == w.Target.tenant: // judge the row that enforce would send
		w.put("IF(")
		w.sent(c)
		w.put("<=>")
		w.fallback(c)
		w.put(",")
		w.compare(c.stored, c, "<=>", w.stamp)
		w.put(",", c.stored, "<=>")
		w.sent(c)
		w.put(")")
	default:
		w.put(c.stored, "<=>")
		w.sent(c)
	}
}

// sameKey tests that the stored row has the key that was sent.
func (w *writer) sameKey(parts []mysqlcatalog.KeyPart) {
	w.put("(")
	for i, part := range parts {
		w.separate(i, " AND ")
		c := w.Target.named(part.Column)
		if w.guard == guardNone {
			w.compare(c.stored, c, "=", func() { w.rowValue(c) })
			continue
		}
		w.prefix(part, func() { w.put(c.stored) })
		w.put("=")
		w.prefix(part, func() { w.sent(c) })
	}
	w.put(") IS TRUE")
}

func (w *writer) prefix(part mysqlcatalog.KeyPart, value func()) {
	if part.Prefix == 0 {
		value()
		return
	}
	w.put("LEFT(")
	value()
	w.put(",")
	w.putInt(part.Prefix)
	w.put(")")
}

// checkCorrelation gives up on a guard that MySQL 5.7 cannot run: there a subquery in ON DUPLICATE KEY UPDATE does not see the stored row.
func (p *Plan) checkCorrelation() {
	d := p.s.settings.dialect
	if p.Target.correlated && !d.MariaDB && d.Version < 80000 && p.decided.Has(rewrite.Visible) && p.decided.Kind == rewrite.Merge {
		p.cannot(rewrite.Form, "visible names a column of %s inside a subquery, which MySQL 5.7 cannot test; use IN (SELECT ...)", p.Target.name.Name)
	}
}
