package pgrewrite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file spells the checks of a child row. rewrite.Lineage says what they mean.

// A childRow is a row whose parents are compared with the stored row's.
type childRow struct {
	name string
	// list is the outputs of a SELECT that makes the row. It is empty if the statement has the row under that name.
	list string
	// exact is set if its keys have the very types and collations of their columns.
	exact bool
	// locks is set if the stored row may move under its parents. The server will then lock them, so the lookup may.
	locks bool
}

// over evaluates an expression that names the row.
func (r childRow) over(sql string) string {
	if r.list == "" {
		return sql
	}
	return "(SELECT " + sql + " FROM (SELECT " + r.list + ") " + r.name + ")"
}

// A lookup spells the ways from a row to its tenant.
type lookup struct {
	*gate
	lineage *rewrite.Lineage
	// typ is the type in which the tenants that the parents give are compared.
	typ string
}

func (g *gate) lookup(lineage *rewrite.Lineage) lookup {
	types := slices.Compact(g.tenantTypes(lineage.Parents))
	if len(types) != 1 {
		return lookup{g, lineage, textType}
	}
	return lookup{g, lineage, types[0]}
}

func (g *gate) tenantTypes(parents []rewrite.Parent) (types []string) {
	for _, parent := range parents {
		if parent.Tenant != rewrite.NoColumn {
			types = append(types, g.typeOf(g.relatives[parent.Parent].fieldAt(parent.Tenant)))
		}
		types = append(types, g.tenantTypes(parent.Parents)...)
	}
	return types
}

// A step is the lookup of one parent.
type step struct {
	rewrite.Parent
	child *Table
	row   string // the child's
	depth int
}

func (s step) alias() string { return fmt.Sprint("fenceproxy_parent", s.depth) }

// steps lists the first step of each way from a row of the written table.
func (l lookup) steps(row string) (steps []step) {
	for _, parent := range l.lineage.Parents {
		steps = append(steps, step{Parent: parent, child: l.Table, row: row})
	}
	return steps
}

// from spells the FROM and WHERE that find a step's parent.
func (l lookup) from(s step) string {
	table := l.relatives[s.Reference.Parent]
	var tests []string
	for i, id := range s.Key {
		key, own := table.fieldAt(id), s.child.fieldAt(s.Columns[i])
		left, right := key.of(s.alias()), own.of(s.row)
		if key.Column.Base != key.Column.Declared {
			left = cast(left, key.Column.Base)
		}
		switch {
		case own.Column.Declared == key.Column.Base, isInteger(own.Column.Base) && isInteger(key.Column.Base):
		case !s.Declared && own.Column.isString() && !key.Column.isString():
			// With no foreign key, the text need not be a value of the key's type.
			left = cast(left, textType)
		default:
			right = cast(right, key.Column.Base)
		}
		if own.Column.Collation != key.Column.Collation && key.Column.isString() {
			right += " COLLATE " + cmp.Or(key.Column.Collation, `pg_catalog."default"`)
		}
		tests = append(tests, left+" OPERATOR("+table.equalsOf(key.Column)+".=) "+right)
	}
	name := table.qualifiedName()
	if s.Declared && !table.Partitioned {
		name = "ONLY " + name
	}
	return " FROM " + name + " " + s.alias() + " WHERE " + strings.Join(tests, " AND ")
}

// equalsOf returns the schema of the operator by which a key compares the column.
func (t *Table) equalsOf(c *Column) string {
	for _, k := range t.Keys {
		for _, part := range k.Parts {
			if part.Column == c && !k.Exclusion {
				return part.Equals
			}
		}
	}
	return "pg_catalog"
}

// gives spells the tenant that a step's parent gives, which is NULL for none.
func (l lookup) gives(s step, locks bool) string {
	table := l.relatives[s.Reference.Parent]
	var tenants []string
	if s.Tenant != rewrite.NoColumn {
		tenants = append(tenants, cast(table.fieldAt(s.Tenant).of(s.alias()), l.typ))
	}
	for _, next := range s.Parents {
		tenants = append(tenants, l.gives(step{Parent: next, child: table, row: s.alias(), depth: s.depth + 1}, false))
	}
	query := coalesce(tenants) + l.from(s)
	switch {
	case locks && l.mayLock(s):
		return "(SELECT " + query + " FOR KEY SHARE)"
	case s.Declared:
		return "(SELECT " + query + ")"
	case l.plan.Observing:
		return "(SELECT " + query + " LIMIT 1)"
	}
	// A parent_key need not be unique. If it names the rows of two tenants, the statement fails.
	return "(SELECT DISTINCT " + query + ")"
}

// mayLock reports whether a lookup may take the lock that the server takes for a foreign key.
// A locking read gives no parent that has been deleted since the snapshot, whose key may be another tenant's by now.
func (l lookup) mayLock(s step) bool {
	table := l.relatives[s.Reference.Parent]
	return s.Declared && !l.plan.Observing && table.Lockable && !table.RowSecurity
}

func coalesce(values []string) string {
	if len(values) == 1 {
		return values[0]
	}
	return "COALESCE(" + strings.Join(values, ", ") + ")"
}

// lacksKey spells the test that a step's key is NULL, and so names no parent.
func (s step) lacksKey() string {
	var values []string
	for _, id := range s.Columns {
		values = append(values, s.child.fieldAt(id).of(s.row))
	}
	return "pg_catalog.int4gt(pg_catalog.num_nulls(" + strings.Join(values, ", ") + "), 0)"
}

// given adds to list the outputs for what each parent gives a row, and returns their names.
func (l lookup) given(list *[]string, row string, locks bool) (names []string) {
	for _, s := range l.steps(row) {
		name := fmt.Sprint("fenceproxy_tenant", len(*list))
		*list = append(*list, l.gives(s, locks)+" AS "+name)
		names = append(names, name)
	}
	return names
}

// overGiven evaluates a test of such outputs. OFFSET 0 has each lookup run once.
func overGiven(test string, list []string) string {
	return "(SELECT " + test + " FROM (SELECT " + strings.Join(list, ", ") + " OFFSET 0) fenceproxy_given)"
}

// noneOther spells the test that each of some tenants is NULL or the wanted one.
func noneOther(tenants []string, wanted string) string {
	var tests []string
	for _, tenant := range tenants {
		tests = append(tests, "pg_catalog.array_eq(ARRAY[COALESCE("+tenant+", "+wanted+")], ARRAY["+wanted+"])")
	}
	return strings.Join(tests, " AND ")
}

// sameParent spells the test that another row has the stored row's tenant.
func (l lookup) sameParent(other childRow, orUnscoped bool) string {
	var same []string
	for _, id := range l.lineage.Columns() {
		f := l.fieldAt(id)
		same = append(same, l.equal(f, f.of(other.name), other.exact))
	}
	sql := "CASE WHEN " + strings.Join(same, " AND ") + " THEN true"
	if l.unseenParent != "" {
		sql += " WHEN NOT (" + l.seen(l.steps(other.name)) + ") THEN " + l.unseenParent
	}
	return other.over(sql + " ELSE " + l.sameByLookup(other, orUnscoped) + " END")
}

// hasOneParent reports whether one lookup gives the row's tenant, as a value that equalAndSet can take.
func (l lookup) hasOneParent() bool {
	return len(l.lineage.Parents) == 1 && !strings.HasSuffix(l.typ, "]")
}

// equalAndSet spells the test that two values are equal and not NULL. It names each once, and so needs
// no query around their lookups. The server plans every query of a guard, even if no row gets to it.
func equalAndSet(a, b string) string {
	return "pg_catalog.arrayoverlap(ARRAY[" + a + "], ARRAY[" + b + "])"
}

// sameByLookup is sameParent for rows whose keys differ.
func (l lookup) sameByLookup(other childRow, orUnscoped bool) string {
	if l.hasOneParent() && !orUnscoped && l.certain() == "false" {
		return l.ifStanding(equalAndSet(l.gives(l.steps(l.row)[0], false), l.gives(l.steps(other.name)[0], other.locks)))
	}
	var list []string
	stored := l.given(&list, l.row, false)
	others := l.given(&list, other.name, other.locks)
	tenant, othersTenant := coalesce(stored), coalesce(others)
	agree := noneOther(slices.Concat(stored[1:], others), tenant) + " AND " + othersTenant + " IS NOT NULL"
	test := "CASE WHEN " + tenant + " IS NOT NULL THEN " + agree + " ELSE " + othersTenant + " IS NULL AND " + l.certain() + " END"
	test = l.ifStanding(test)
	switch {
	case orUnscoped && l.plan.Tenant.None():
		test += " OR " + othersTenant + " IS NULL"
	case orUnscoped:
		test += " OR " + othersTenant + " IS NULL AND " + l.callersValue() + " IS NULL"
	}
	return overGiven(test, list)
}

// certain spells the test that a stored row to which no parent gives a tenant has none.
func (l lookup) certain() string {
	if l.lineage.Uncertain {
		return "false"
	}
	var tests []string
	for _, s := range l.steps(l.row) {
		switch {
		case !s.Declared:
		case s.Tenant != rewrite.NoColumn && s.Reference.Parent.Columns[s.Tenant].NotNull:
			// Such a parent would have given a tenant, had it been seen.
			if !slices.ContainsFunc(s.Columns, func(id rewrite.ColumnID) bool { return !l.Columns[id].NotNull }) {
				return "false"
			}
			tests = append(tests, s.lacksKey())
		default:
			tests = append(tests, l.seen([]step{s}))
		}
	}
	return cmp.Or(strings.Join(tests, " AND "), "true")
}

// seen spells the test that each step's key is NULL, or names a row that the statement sees.
func (l lookup) seen(steps []step) string {
	var tests []string
	for _, s := range steps {
		tests = append(tests, "("+s.lacksKey()+" OR "+exists(l.from(s))+")")
	}
	return strings.Join(tests, " AND ")
}

// exists spells EXISTS for a query from its FROM on. The server would plan that keyword's query twice, unless it has an OFFSET.
func exists(from string) string { return "EXISTS (SELECT" + from + " OFFSET 0)" }

// ifStanding adds to a test that the stored row's parents are still the rows which the snapshot shows. DO UPDATE can
// meet a row that is newer than the snapshot, under a parent that has since been deleted and made anew by
// another tenant. Only a locking read tells, so one is made for such a row alone.
func (l lookup) ifStanding(test string) string {
	var standing []string
	for _, s := range l.steps(l.row) {
		if l.meetsNewer && l.mayLock(s) {
			standing = append(standing, "("+s.lacksKey()+" OR "+exists(l.from(s)+" FOR KEY SHARE")+")")
		}
	}
	if len(standing) == 0 {
		return test
	}
	sql := "CASE WHEN (" + test + ") IS NOT TRUE THEN false"
	if !l.View && l.Readable {
		seen := " FROM " + l.qualifiedName() + " fenceproxy_seen WHERE fenceproxy_seen.ctid OPERATOR(pg_catalog.=) " +
			l.row + ".ctid AND pg_catalog.oideq(fenceproxy_seen.tableoid, " + l.row + ".tableoid)"
		sql += " WHEN " + exists(seen) + " THEN true"
	}
	return sql + " ELSE " + strings.Join(standing, " AND ") + " END"
}

// callersValue spells the connection's tenant in the lookup's type.
func (l lookup) callersValue() string {
	if l.plan.Tenant.Value != "" {
		return cast(pglex.QuoteString(l.plan.Tenant.Value), l.typ)
	}
	return cast(readSetting(l.plan.Tenant.Variable), l.typ)
}

// unlessNoCaller lets a test pass if a setting turns out to hold no tenant.
func (l lookup) unlessNoCaller(test string) string {
	if l.plan.Tenant.Value != "" {
		return test
	}
	return "(" + l.callersValue() + " IS NULL OR " + test + ")"
}

// callersParent spells a CallersParent check.
func (l lookup) callersParent() string {
	if l.hasOneParent() {
		return l.unlessNoCaller(l.ifStanding(equalAndSet(l.gives(l.steps(l.row)[0], false), l.callersValue())))
	}
	var list []string
	tenants := l.given(&list, l.row, false)
	test := overGiven(coalesce(tenants)+" IS NOT NULL AND "+noneOther(tenants, l.callersValue()), list)
	return l.unlessNoCaller(l.ifStanding(test))
}

// noForeignParent spells the test that no parent gives a row another tenant than the connection's.
func (l lookup) noForeignParent(row string) string {
	var tenants []string
	for _, s := range l.steps(row) {
		tenants = append(tenants, l.gives(s, false))
	}
	return l.unlessNoCaller(noneOther(tenants, l.callersValue()))
}

// parentTest spells a check that has a Lineage.
func (g *gate) parentTest(check rewrite.Check) (string, *rewrite.Rejection) {
	l := g.lookup(check.Lineage)
	switch {
	case g.Distributed:
		return "", g.reject("Citus takes no lookup of a row's parent")
	case check.Kind == rewrite.CallersParent:
		return l.callersParent(), nil
	case check.Kind == rewrite.SameParent:
		return l.sameParent(g.sentRow, check.OrUnscoped), nil
	case g.assignedRow.name == "":
		return "", g.reject("the parent that it assigns cannot be known")
	}
	return l.sameParent(g.assignedRow, false), nil
}

// expectNewParents has the guard reject a row whose parent it cannot see, if the statement itself may have inserted
// that parent. No lookup sees such a row, and a refusal could be false.
func (b *builder) expectNewParents(g *gate) {
	isOwnParent := slices.ContainsFunc(g.binding.Lineages, func(l *rewrite.Lineage) bool {
		return slices.ContainsFunc(l.Parents, func(p rewrite.Parent) bool { return g.relatives[p.Parent].Names[0] == g.Names[0] })
	})
	if len(g.binding.Lineages) > 0 && !g.plan.Observing && (isOwnParent || b.surroundings().insertsInWith) {
		marker := b.stop(Violation{Rejection: g.reject(parentIsNew)})
		g.unseenParent = b.miss(rewrite.Inlined, marker)
	}
}

const parentIsNew = "a row names a parent that the same statement may insert, where no check can see it; insert the parent first"
