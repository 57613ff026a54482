package rewrite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

const (
	// maxLaps bounds how often one path follows keys back to a table that it has passed.
	maxLaps = 7
	// maxParents bounds the lookups that one check can hold, and so the size of its SQL.
	maxParents = 64
)

// A Lineage is how a child row gets the value of one tenant column from its ancestors.
//
// Each Parent gives a tenant, or none if its key is NULL or names no row. The row's
// tenant is the first that any of them gives. Another row has the stored row's tenant if:
//
//   - every key of every Parent is the same in both, which takes no lookup; or
//   - the stored row has a tenant, no Parent of either row gives any other, and some Parent of the other row gives it; or
//   - the stored row certainly has none, and no Parent of the other row gives one.
//
// It certainly has none only if the lineage is not Uncertain, and each of its Declared keys is NULL or
// names a row that the statement can see. The parent of a row that was committed a moment ago may be unseen.
type Lineage struct {
	// Column is the tenant column's name, in whichever ancestor has it.
	Column  string
	Parents []Parent
	// Uncertain is set if a row may have a tenant that no Parent gives, because a cycle is cut short or row-level security hides an ancestor.
	Uncertain bool

	// holdsCaller is set if a connection's tenant belongs in the column.
	holdsCaller bool
}

// A Parent is one step from a row towards its tenant.
type Parent struct {
	Reference
	// Tenant is the column of the parent's table that holds the tenant.
	// If it is NoColumn, the parent's tenant is the first that any of Parents gives.
	Tenant  ColumnID
	Parents []Parent
}

// Columns lists the child's own columns that the lineage reads.
func (l *Lineage) Columns() (columns []ColumnID) {
	for _, parent := range l.Parents {
		for _, column := range parent.Columns {
			if !slices.Contains(columns, column) {
				columns = append(columns, column)
			}
		}
	}
	return columns
}

// Paths spells each way from the child to its tenant, such as "note_id > notes.contact_id > contacts.org_id".
func (l *Lineage) Paths(child *Table) []string { return paths(l.Parents, child) }

func paths(parents []Parent, child *Table) (all []string) {
	for _, parent := range parents {
		var names []string
		for _, column := range parent.Columns {
			names = append(names, child.Columns[column].Name)
		}
		key := strings.Join(names, ", ")
		if len(names) > 1 {
			key = "(" + key + ")"
		}
		rests := paths(parent.Parents, parent.Parent)
		if parent.Tenant != NoColumn {
			rests = []string{parent.Parent.Columns[parent.Tenant].Name}
		}
		for _, rest := range rests {
			all = append(all, key+" > "+parent.Parent.stored()+"."+rest)
		}
	}
	return all
}

// bindParents works out the lineages of a child table from its traced references.
func (b *Binding) bindParents(p *policy.Policy) {
	if !b.isChild() {
		return
	}
	if !b.Table.traced {
		b.Obstruct(TableHidden, "the foreign keys of "+b.Table.stored()+" cannot be read")
		return
	}
	lineages, broken := findLineages(b.Table, p)
	b.Lineages = lineages
	if len(lineages) == 0 && b.namesParent() {
		broken = cmp.Or(broken, "the parent that the policy names for "+b.Table.stored()+" leads to no tenant column")
	}
	if broken != "" {
		b.Obstruct(TableHidden, broken)
	}
}

// findLineages also says why the lineages cannot be relied on, if they cannot.
func findLineages(child *Table, p *policy.Policy) (lineages []*Lineage, broken string) {
	family := family{policy: p, tenants: map[*Table][]ColumnID{}}
	family.gather(child)
	broken = family.broken
	for _, lineage := range family.lineages {
		finder := pathFinder{family: &family, lineage: lineage}
		lineage.Parents = finder.parents([]*Table{child})
		broken = cmp.Or(broken, finder.broken)
	}
	return family.lineages, broken
}

// A family is a child table's ancestors.
type family struct {
	policy *policy.Policy
	// tenants holds the tenant columns of each ancestor. Most have none.
	tenants map[*Table][]ColumnID
	// lineages has one for each name of a tenant column among them.
	lineages []*Lineage
	broken   string
}

// gather visits every table that a child's references lead to.
func (f *family) gather(child *Table) {
	for _, reference := range child.References {
		f.broken = cmp.Or(f.broken, reference.broken)
		parent := reference.Parent
		if _, visited := f.tenants[parent]; visited || parent == nil {
			continue
		}
		tenants := bindTenants(parent, f.policy, policy.Role{}).Tenants
		f.tenants[parent] = tenants
		for i, id := range tenants {
			lineage := f.lineage(parent.Columns[id].Name)
			lineage.holdsCaller = lineage.holdsCaller || i == 0
		}
		if len(tenants) == 0 {
			f.gather(parent)
		}
	}
}

func (f *family) lineage(column string) *Lineage {
	at := slices.IndexFunc(f.lineages, func(l *Lineage) bool { return strings.EqualFold(l.Column, column) })
	if at < 0 {
		at = len(f.lineages)
		f.lineages = append(f.lineages, &Lineage{Column: column})
	}
	return f.lineages[at]
}

// A pathFinder finds the ways from a child to one tenant column.
type pathFinder struct {
	family  *family
	lineage *Lineage
	count   int
	broken  string
}

// parents returns the ways to the tenant from the last table of a path.
func (f *pathFinder) parents(path []*Table) (parents []Parent) {
	child := path[len(path)-1]
	for _, reference := range f.references(child, len(path) == 1) {
		if laps(append(path, reference.Parent)) > f.lapsAllowed() {
			f.lineage.Uncertain = true
			continue
		}
		f.count++
		if f.count > maxParents {
			f.broken = fmt.Sprintf("more than %d foreign keys lie between %s and its tenant; name the one to follow with parent", maxParents, path[0].stored())
			return parents
		}
		parent := Parent{Reference: reference, Tenant: f.tenantOf(reference.Parent)}
		if parent.Tenant == NoColumn {
			parent.Parents = f.parents(append(slices.Clip(path), reference.Parent))
		}
		if parent.Tenant != NoColumn || len(parent.Parents) > 0 {
			f.checkReadable(child, parent)
			f.lineage.Uncertain = f.lineage.Uncertain || reference.Parent.RowSecurity
			parents = append(parents, parent)
		}
	}
	return parents
}

// lapsAllowed gives up on cycles once they have used half of the room, since a table with two keys to itself doubles its paths on each lap.
func (f *pathFinder) lapsAllowed() int {
	if f.count >= maxParents/2 {
		return 0
	}
	return maxLaps
}

func laps(path []*Table) (n int) {
	for i, table := range path {
		if slices.Contains(path[:i], table) {
			n++
		}
	}
	return n
}

// references returns those of a table that lead to the tenant column. All of the written table's must agree.
// An ancestor's agree already, so one that every row has is enough.
func (f *pathFinder) references(table *Table, written bool) []Reference {
	leading := slices.DeleteFunc(slices.Clone(table.References), func(r Reference) bool { return !f.reaches(r.Parent, nil) })
	if written {
		return leading
	}
	for _, r := range leading {
		nullable := slices.ContainsFunc(r.Columns, func(id ColumnID) bool { return !table.Columns[id].NotNull })
		if !nullable && r.Declared && f.reaches(r.Parent, []*Table{table}) {
			return []Reference{r}
		}
	}
	return leading
}

// reaches reports whether a table, which may be nil, has the tenant column or an ancestor with it, by a way that avoids some tables.
func (f *pathFinder) reaches(table *Table, avoided []*Table) bool {
	queue := []*Table{table}
	for i := 0; i < len(queue); i++ {
		next := queue[i]
		switch {
		case next == nil || slices.Contains(avoided, next) || slices.Contains(queue[:i], next):
		case f.tenantOf(next) != NoColumn:
			return true
		case len(f.family.tenants[next]) == 0:
			for _, r := range next.References {
				queue = append(queue, r.Parent)
			}
		}
	}
	return false
}

func (f *pathFinder) tenantOf(table *Table) ColumnID {
	for _, id := range f.family.tenants[table] {
		if strings.EqualFold(table.Columns[id].Name, f.lineage.Column) {
			return id
		}
	}
	return NoColumn
}

// checkReadable keeps a guard that the login may not run from failing every upsert with the server's permission error.
func (f *pathFinder) checkReadable(child *Table, parent Parent) {
	check := func(table *Table, columns ...ColumnID) {
		for _, id := range columns {
			if id != NoColumn && table.Columns[id].Unreadable {
				f.broken = cmp.Or(f.broken, fmt.Sprintf("the login needs SELECT on %s.%s, by which a row's tenant is found", table.stored(), table.Columns[id].Name))
			}
		}
	}
	check(child, parent.Columns...)
	check(parent.Parent, parent.Key...)
	check(parent.Parent, parent.Tenant)
}
