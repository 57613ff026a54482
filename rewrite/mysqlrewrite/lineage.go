package mysqlrewrite

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// Every lookup of a parent has the form (keys) IN (SELECT ...), and its subquery names nothing outside it.
// MariaDB takes no VALUES() inside a subquery, and MySQL 5.7 no column of the stored row.

// A rowValues writes what some row has in one of its table's columns.
type rowValues func(*targetColumn)

// maxKeys bounds the keys of one child that lead to a tenant, since a guard compares each with each.
const maxKeys = 8

// bindLineages lists the columns that say whose a row is.
func (t *Target) bindLineages() {
	for _, id := range t.binding.OwnerColumns() {
		c := t.shown(id)
		if c != nil && !slices.Contains(t.owners, c) {
			t.owners = append(t.owners, c)
		}
	}
	for _, lineage := range t.binding.Lineages {
		if len(lineage.Parents) > maxKeys {
			why := fmt.Sprintf("more than %d foreign keys of %s lead to a tenant; name the one to follow with parent", maxKeys, t.Table())
			t.binding.Obstruct(rewrite.Form, why)
		}
	}
}

// An ancestry writes the tests of one lineage of a table.
type ancestry struct {
	*writer
	child   *Target
	lineage *rewrite.Lineage
}

func (w *writer) ancestry(child *Target, lineage *rewrite.Lineage) ancestry {
	return ancestry{w, child, lineage}
}

// sameTenant tests that the other row has the stored row's tenant, as rewrite.Lineage defines that.
func (a ancestry) sameTenant(stored, other rowValues) {
	a.put("(")
	for i, id := range a.lineage.Columns() {
		a.separate(i, " AND ")
		stored(a.child.shown(id))
		a.put("<=>")
		other(a.child.shown(id))
	}
	a.put(" OR ")
	a.somePair(stored, other, "=")
	if a.mayDisagree() {
		a.put(" AND NOT ")
		a.somePair(stored, other, "<>")
	}
	if !a.lineage.Uncertain && !slices.ContainsFunc(a.lineage.Parents, a.alwaysGivesTenant) {
		a.put(" OR ")
		a.certainlyNone(stored)
		a.put(" AND NOT ")
		a.givesAny(other)
	}
	a.put(")")
}

// callers tests that some parent gives the connection's tenant, and none another.
func (a ancestry) callers(row rowValues) {
	a.put("(")
	if a.tenant.Variable != "" {
		a.hasTenant()
		a.put("=0 OR ")
	}
	a.someParent(row, func(tenant string, c *targetColumn) { a.compareWithCaller(tenant, c, "=") })
	if a.mayDisagree() {
		a.put(" AND NOT ")
		a.givesOther(row)
	}
	a.put(")")
}

// mayDisagree reports whether one row can have several parents. MySQL lets a foreign key name columns that are not unique.
func (a ancestry) mayDisagree() bool {
	first := &a.lineage.Parents[0]
	unique := slices.ContainsFunc(first.Parent.Keys, func(k rewrite.Key) bool {
		return len(k.Columns) == 1 && slices.Contains(first.Key, k.Columns[0])
	})
	return len(a.lineage.Parents) > 1 || !unique || len(first.Key) > 1
}

func (a ancestry) givesAny(row rowValues) {
	a.someParent(row, func(tenant string, _ *targetColumn) { a.put(tenant, " IS NOT NULL") })
}

// givesOther tests that some parent gives a tenant other than the connection's.
func (a ancestry) givesOther(row rowValues) {
	a.someParent(row, func(tenant string, c *targetColumn) {
		a.put("NOT (")
		a.compareWithCaller(tenant, c, "=")
		a.put(")")
	})
}

// certainlyNone tests that the row has no tenant, and that no parent which the statement cannot see could give it one.
func (a ancestry) certainlyNone(row rowValues) {
	terms := 0
	for _, parent := range a.lineage.Parents {
		if !parent.Declared {
			continue
		}
		a.separate(terms, " AND ")
		terms++
		a.put("(NOT (")
		a.complete(row, &parent)
		a.put(")")
		if !a.tenantNeverNull(&parent) {
			a.put(" OR ")
			a.lookUp(row, &parent, func(tenant string, _ *targetColumn) { a.put(tenant, " IS NULL") })
		}
		a.put(")")
	}
	// A row's one declared parent has been shown to give no tenant already.
	if terms == 0 || a.mayDisagree() {
		a.separate(terms, " AND ")
		a.put("NOT ")
		a.givesAny(row)
	}
}

// trustsNotNull reports whether the guard may leave out the lookups that NOT NULL makes needless. The server opens and
// prepares each of them for every statement, whether or not it runs. Should such a column have come to take NULL, the
// guard stops at a row within reach. So it must be one whose miss leads to a run of Capturing, which has every lookup.
func (w *writer) trustsNotNull() bool {
	capturesNext := w.guard == guardRaise && w.CanCapture() || w.guard == guardNote && w.scope.Arms
	return capturesNext && !w.s.insert.returning
}

func (a ancestry) tenantNeverNull(parent *rewrite.Parent) bool {
	return a.trustsNotNull() && parent.Tenant != rewrite.NoColumn && parent.Parent.Columns[parent.Tenant].NotNull
}

// alwaysGivesTenant reports whether every row has that parent, and every such parent a tenant.
func (a ancestry) alwaysGivesTenant(parent rewrite.Parent) bool {
	nullable := func(id rewrite.ColumnID) bool { return a.child.shown(id).Nullable }
	return parent.Declared && a.tenantNeverNull(&parent) && !slices.ContainsFunc(parent.Columns, nullable)
}

// someParent tests that the tenant of one of the row's parents meets a condition.
func (a ancestry) someParent(row rowValues, condition func(tenant string, c *targetColumn)) {
	a.put("(")
	for i := range a.lineage.Parents {
		a.separate(i, " OR ")
		a.lookUp(row, &a.lineage.Parents[i], condition)
	}
	a.put(")")
}

func (a ancestry) lookUp(row rowValues, parent *rewrite.Parent, condition func(tenant string, c *targetColumn)) {
	const alias = aliasPrefix + "a"
	a.put("((")
	a.complete(row, parent)
	a.put(" AND (")
	a.keys(row, parent)
	a.put(") IN (SELECT ", parentKey(parent, alias), " FROM ", a.source(parent, alias), " WHERE ")
	condition(a.tenantOf(parent, alias), a.tenantColumn(parent))
	a.put(a.parentLock(), ")) IS TRUE)")
}

// somePair tests that the tenants of a parent of one row and a parent of the other compare so.
func (a ancestry) somePair(one, other rowValues, operator string) {
	const left, right = aliasPrefix + "a", aliasPrefix + "b"
	parents := a.lineage.Parents
	a.put("(")
	for i := range len(parents) * len(parents) {
		p, q := &parents[i/len(parents)], &parents[i%len(parents)]
		a.separate(i, " OR ")
		a.put("(")
		a.complete(one, p)
		a.put(" AND ")
		a.complete(other, q)
		a.put(" AND (")
		a.keys(one, p)
		a.put(",")
		a.keys(other, q)
		a.put(") IN (SELECT ", parentKey(p, left), ",", parentKey(q, right), " FROM ", a.source(p, left), ",", a.source(q, right))
		a.put(" WHERE ", a.tenantOf(p, left), operator, a.tenantOf(q, right), a.parentLock(), ")) IS TRUE")
	}
	a.put(")")
}

// complete tests that no part of a key is NULL. For such a key IN would read the whole of the parent's table.
func (a ancestry) complete(row rowValues, parent *rewrite.Parent) {
	for i, id := range parent.Columns {
		a.separate(i, " AND ")
		row(a.child.shown(id))
		a.put(" IS NOT NULL")
	}
}

func (a ancestry) keys(row rowValues, parent *rewrite.Parent) {
	for i, id := range parent.Columns {
		a.comma(i)
		row(a.child.shown(id))
	}
}

// parentLock makes a lookup read the parent as it is now, and not as of the transaction's snapshot.
func (a ancestry) parentLock() string {
	if a.peeks {
		return ""
	}
	return string(SharedLock)
}

func columnOf(table *rewrite.Table, id rewrite.ColumnID) string {
	return mysqllex.QuoteName(table.Columns[id].Shown[0])
}

func parentKey(parent *rewrite.Parent, alias string) string {
	var parts []string
	for _, id := range parent.Key {
		parts = append(parts, alias+"."+columnOf(parent.Parent, id))
	}
	return strings.Join(parts, ",")
}

// tenantOf spells the tenant of the parent's row that goes by the alias.
func (a ancestry) tenantOf(parent *rewrite.Parent, alias string) string {
	if parent.Tenant != rewrite.NoColumn {
		return alias + "." + columnOf(parent.Parent, parent.Tenant)
	}
	var tenants []string
	for i := range parent.Parents {
		next, inner := &parent.Parents[i], alias+"_"+strconv.Itoa(i)
		var matches []string
		for part, id := range next.Columns {
			matches = append(matches, inner+"."+columnOf(next.Parent, next.Key[part])+"="+alias+"."+columnOf(parent.Parent, id))
		}
		tenants = append(tenants, "(SELECT "+a.tenantOf(next, inner)+" FROM "+a.source(next, inner)+
			" WHERE "+strings.Join(matches, " AND ")+" LIMIT 1"+a.parentLock()+")")
	}
	if len(tenants) == 1 {
		return tenants[0]
	}
	return "COALESCE(" + strings.Join(tenants, ",") + ")"
}

// tenantColumn returns the first column that a parent's tenant can come from, for its type.
func (a ancestry) tenantColumn(parent *rewrite.Parent) *targetColumn {
	for parent.Tenant == rewrite.NoColumn {
		parent = &parent.Parents[0]
	}
	return &targetColumn{Column: a.child.table.Family.Facts[parent.Parent].Stored[parent.Tenant]}
}

// source spells a parent's table. A statement may read a table that it writes only through a copy, or it gets error 1093.
func (a ancestry) source(parent *rewrite.Parent, alias string) string {
	table := parent.Parent
	name := mysqlcatalog.Qualified(table.Names[len(table.Names)-1])
	if a.reads || !a.writes(table) {
		return name + " " + alias
	}
	needed := slices.Clone(parent.Key)
	if parent.Tenant != rewrite.NoColumn {
		needed = append(needed, parent.Tenant)
	}
	for _, next := range parent.Parents {
		needed = append(needed, next.Columns...)
	}
	slices.Sort(needed)
	var columns []string
	for _, id := range slices.Compact(needed) {
		columns = append(columns, columnOf(table, id))
	}
	// A LIMIT would force the copy too, but MySQL 8.4 can then find a key IN it that is not.
	return "(SELECT DISTINCT " + strings.Join(columns, ",") + " FROM " + name + " " + alias + ") " + alias
}

// writes reports whether the statement may write to a table.
func (p *Plan) writes(table *rewrite.Table) bool {
	for _, target := range p.Targets() {
		if strings.EqualFold(target.table.Names[0].String(), table.Names[0].String()) {
			return true
		}
	}
	return false
}

// storedRow is the rowValues of the row that an upsert meets.
func (w *writer) storedRow(c *targetColumn) { w.put(c.stored) }

// sentRow is the rowValues of the row that an upsert sends.
func (w *writer) sentRow(c *targetColumn) {
	if w.guard == guardNone {
		w.asStored(c, func() { w.rowValue(c) })
	} else {
		w.sent(c)
	}
}

// mergedRow is the rowValues of the row that a merge leaves, if each key stays or is the sent one.
func (w *writer) mergedRow(c *targetColumn) {
	if w.mergedValue(c.id) == rewrite.SentValue {
		w.sent(c)
	} else {
		w.storedRow(c)
	}
}

// mergedValue returns what a column holds once a merge's assignments have run.
func (p *Plan) mergedValue(column rewrite.ColumnID) rewrite.Value {
	value := rewrite.StoredValue
	for _, a := range p.write.Assigned {
		if a.Column == column && a.Value != rewrite.StoredValue && value != rewrite.OtherValue && !p.Target.binding.Keeps(column) {
			value = a.Value
		}
	}
	return value
}

// computesKey reports whether a merge gives a key of the lineage a value that is known only once the server has assigned it.
func (p *Plan) computesKey(lineage *rewrite.Lineage) bool {
	return slices.ContainsFunc(lineage.Columns(), func(id rewrite.ColumnID) bool { return p.mergedValue(id) == rewrite.OtherValue })
}

// comesLate reports whether a check runs after the app's assignments.
func (p *Plan) comesLate(check rewrite.Check) bool {
	return check.Kind == rewrite.KeepsParent && p.computesKey(check.Lineage)
}

// checkLateGuard gives up on a merge whose new parent cannot be tested after its assignments.
func (p *Plan) checkLateGuard() bool {
	switch {
	case !slices.ContainsFunc(p.decided.Checks, p.comesLate):
		return true
	case p.s.settings.dialect.Simultaneous:
		p.cannot(rewrite.Form, "under SIMULTANEOUS_ASSIGNMENT the key to a parent can be assigned only its sent value")
	case slices.ContainsFunc(p.decided.Checks, func(c rewrite.Check) bool { return c.OrUnscoped }):
		p.cannot(rewrite.Form, `under unscoped = "merge" the key to a parent can be assigned only its sent value`)
	default:
		return true
	}
	return false
}

// lateGuard adds a last assignment, which sees the keys as the app's assignments have left them. It compares
// them with the sent row's, which the first guard has found to give the tenant that the row had.
func (w *writer) lateGuard() {
	if w.guard == guardNone || !slices.ContainsFunc(w.decided.Checks, w.comesLate) {
		return
	}
	w.copyTo(w.s.insert.merges[len(w.s.insert.merges)-1].Value.End)
	w.put(",", w.carrier.quoted, "=IF(IF(")
	if w.wrapsAssignments() && w.notesReach() {
		w.put("NOT ", varReach, " OR ")
	}
	w.put("TRUE")
	for _, check := range w.decided.Checks {
		if w.comesLate(check) {
			w.put(" AND ")
			w.ancestry(w.Target, check.Lineage).sameTenant(w.sentRow, w.storedRow)
		}
	}
	w.put(",1,")
	w.late = true
	w.miss()
	w.put("),", w.carrier.stored, ",", w.carrier.stored, ") ")
}

// BlocksLookups reports whether a server error says that the statement may not read the tables of its parents.
// If so, the plan becomes that of an opaque statement.
func (p *Plan) BlocksLookups(code uint16, message string) bool {
	const readsTarget, notLocked, usedByTrigger = 1093, 1100, 1442
	if p.Method == AsSent || code != readsTarget && code != notLocked && code != usedByTrigger {
		return false
	}
	for _, target := range p.Targets() {
		if len(target.binding.Lineages) == 0 {
			continue
		}
		if code == notLocked && strings.Contains(message, "'"+aliasPrefix) {
			p.Target = target
			p.cannot(rewrite.Form, "the parents of %s cannot be read under LOCK TABLES", target.Table())
			return true
		}
		if code == readsTarget && p.Method == Bound && len(p.s.change.tables) > 1 { // MySQL 5.7 says so of a prepared one.
			p.Target = target
			p.cannot(rewrite.Form, "the server will not read the parents of %s in a join that changes them", target.Table())
			return true
		}
		for _, facts := range target.table.Family.Facts {
			parent := facts.Names[0].Name
			if code == usedByTrigger && facts != target.table && target.Transactional() && strings.Contains(message, "'"+parent+"'") {
				p.Target = target
				p.cannot(rewrite.Form, "a trigger writes to %s, which the statement must read for the tenant of %s", parent, target.Table())
				return true
			}
		}
	}
	return false
}

// NewParentQuery asks whether the row that a guard has captured names a parent in its own table that is not there.
// The batch may have inserted that parent after the guard took its copy of the table. It is empty if that cannot be.
func (p *Plan) NewParentQuery() string {
	if p.s.insert.rows == 1 || p.decided.Kind != rewrite.Merge {
		return ""
	}
	w := p.writeTo(new(Query))
	w.reads, w.peeks = true, true
	captured := p.replayed()
	row := func(c *targetColumn) {
		at := slices.Index(captured, c)
		if at < 0 {
			w.put("NULL")
		} else {
			w.asStored(c, func() { w.variable(varSent, at) })
		}
	}
	for _, lineage := range p.Target.binding.Lineages {
		a := w.ancestry(p.Target, lineage)
		for _, parent := range lineage.Parents {
			if !p.writes(parent.Parent) {
				continue
			}
			w.put(" OR ")
			a.complete(row, &parent)
			w.put(" AND NOT ")
			a.lookUp(row, &parent, func(string, *targetColumn) { w.put("TRUE") })
		}
	}
	if len(w.q.Text) == 0 {
		return ""
	}
	return "SELECT CAST((FALSE" + string(w.q.Text) + ") AS BINARY) LIMIT 1"
}
