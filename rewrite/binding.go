package rewrite

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Binding is the policy applied to one table for one login. Once its dialect
// has raised any obstacle of its own it never changes, and connections may share it.
type Binding struct {
	// Decision is for the commands that show a DBA which rule applies. A dialect reads only its Visible.
	Decision Decision
	Table    *Table
	// Tenants lists the tenant columns. A connection's tenant belongs in the first.
	Tenants []ColumnID
	// Lineages says how a child row gets its tenant. A fenced table has one or more of these or of Tenants.
	Lineages []*Lineage

	kept         []bool // by ColumnID
	namesTenants bool
	// obstacle says why no upsert on the table can be fenced.
	obstacle *Rejection
	// tenantHidden is set if that is because a view leaves out a tenant column.
	tenantHidden bool
}

// Bind finds the rule for a table, and the columns that the rule names.
func Bind(table *Table, p *policy.Policy, role policy.Role) *Binding {
	b := bindTenants(table, p, role)
	b.namesTenants = p.Log.Tenants
	for id, c := range table.Columns {
		listed := func(name string) bool { return b.Decision.Keeps(name, c.AutoNumbered) }
		kept := slices.Contains(b.Tenants, ColumnID(id)) || listed(c.Name) || slices.ContainsFunc(c.Shown, listed)
		b.kept = append(b.kept, kept && !c.Generated)
	}
	if b.Decision.Rule.Mode != policy.Off {
		b.checkCharset(p)
		b.bindParents(p)
		b.checkBehind(p, role)
		b.checkSight()
		b.checkTenantsShown()
	}
	return b
}

func bindTenants(table *Table, p *policy.Policy, role policy.Role) *Binding {
	b := &Binding{Table: table, Decision: Decide(p.Rule(table.Names...), role, table.columnNames())}
	for _, name := range b.Decision.Tenant {
		id := table.find(func(have string) bool { return have == name })
		if !slices.Contains(b.Tenants, id) {
			b.Tenants = append(b.Tenants, id)
		}
	}
	return b
}

// BindUnknown stands for a table that the catalog does not show. Its name alone picks the rule.
func BindUnknown(name policy.TableName, p *policy.Policy, why string) *Binding {
	b := &Binding{Table: &Table{Names: []policy.TableName{name}}, Decision: Decision{Rule: p.Rule(name)}}
	b.Obstruct(TableHidden, why)
	return b
}

// Fenced reports whether the table's rows have a tenant, their own or a parent's, that the policy fences by.
func (b *Binding) Fenced() bool { return len(b.Tenants)+len(b.Lineages) > 0 }

// LeftAlone reports whether every write to the table passes as it was sent.
func (b *Binding) LeftAlone() bool { return !b.Fenced() && b.obstacle == nil }

// Keeps reports whether a merge must leave the column as it is stored.
func (b *Binding) Keeps(column ColumnID) bool { return column != NoColumn && b.kept[column] }

// HoldsTenant reports whether two rows that collide on the key are sure to have the same tenant.
func (b *Binding) HoldsTenant(key Key) bool {
	return !slices.ContainsFunc(b.OwnerColumns(), func(id ColumnID) bool { return !slices.Contains(key.Columns, id) })
}

// OwnerColumns lists the columns that say whose a row is: the tenant columns, and the keys to its parents.
// The caller must not change the list.
func (b *Binding) OwnerColumns() []ColumnID {
	columns := slices.Clip(b.Tenants)
	for _, lineage := range b.Lineages {
		columns = append(columns, lineage.Columns()...)
	}
	return columns
}

// Obstacle says why no upsert on the table can be fenced, or is nil.
func (b *Binding) Obstacle() *Rejection { return b.obstacle }

// Obstruct records why no upsert on the table can be fenced. The first reason stays.
func (b *Binding) Obstruct(cause Cause, why string) {
	if b.obstacle == nil && b.Decision.Rule.Mode != policy.Off {
		b.obstacle = &Rejection{Cause: cause, Table: b.Table.stored(), Why: why}
	}
}

// checkCharset covers a session whose names are not in UTF-8. Only ASCII reads the same to it and to the policy.
func (b *Binding) checkCharset(p *policy.Policy) {
	if b.Table.Charset == "" {
		return
	}
	rule := &b.Decision.Rule
	unreadable := slices.ContainsFunc(slices.Concat(rule.TenantColumns, rule.InsertOnly, rule.ConflictKey, rule.Parent), beyondASCII)
	if slices.ContainsFunc(b.Table.Names, func(name policy.TableName) bool { return beyondASCII(name.String()) }) {
		// A [[table]] entry that is meant for this table would not have matched its name.
		unreadable = unreadable || slices.ContainsFunc(p.Rules(), func(r policy.Rule) bool {
			return beyondASCII(r.Entry) || strings.ContainsAny(r.Entry, "?[")
		})
	}
	if unreadable {
		b.Obstruct(Encoding, "a name in the policy or the table is not ASCII, and the connection's character set is "+b.Table.Charset)
	}
}

func beyondASCII(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// checkBehind rejects a view over a table with tenants, where no column of the view is known to be that table's tenant.
func (b *Binding) checkBehind(p *policy.Policy, role policy.Role) {
	if b.Table.Sight == Sealed && b.Fenced() {
		return
	}
	for _, behind := range b.Table.Behind {
		reached := *behind
		reached.Names = slices.Concat(behind.Names, b.Table.Names)
		inner := Bind(&reached, p, role)
		if inner.LeftAlone() {
			continue
		}
		// The rule of the table that holds the tenants says what becomes of an upsert that cannot be fenced.
		if b.obstacle == nil || Opaque(inner.Decision.Rule) > Opaque(b.Decision.Rule) {
			b.Decision.Rule = inner.Decision.Rule
		}
		b.Obstruct(TableHidden, fmt.Sprintf("the view %s joins %s, which may hold tenants", b.Table.named(), behind.stored()))
	}
}

// checkSight keeps a catalog that looks emptier than it is from failing open.
func (b *Binding) checkSight() {
	table, wanted := b.Table, b.Decision.Rule.TenantColumns
	untraced := table.Sight >= Sealed && len(table.Behind) == 0
	switch {
	case b.Decision.Misnamed():
		b.Obstruct(TableHidden, fmt.Sprintf("%s has no column %s, which the policy names as its tenant_column",
			table.named(), strings.Join(wanted, " or ")))
	case table.Sight == Partial && len(b.Tenants) < len(wanted):
		b.Obstruct(TableHidden, fmt.Sprintf("the login cannot see every column of %s, and needs SELECT on the tenant column", table.named()))
	case untraced && !b.Fenced() && len(wanted) > 0:
		b.Obstruct(TableHidden, fmt.Sprintf("the view %s shows no tenant column, and the table under it cannot be seen", table.named()))
	}
}

func (b *Binding) checkTenantsShown() {
	for _, id := range b.OwnerColumns() {
		column := b.Table.Columns[id]
		if len(column.Shown) == 0 && b.obstacle == nil {
			b.tenantHidden = true
			b.Obstruct(TableHidden, fmt.Sprintf("the view %s hides the tenant column %s", b.Table.named(), column.Name))
		}
	}
}

// FencesUpdates reports whether the policy has a say in any UPDATE or DELETE.
func FencesUpdates(p *policy.Policy) bool {
	return anyActiveRule(p, func(r policy.Rule) bool { return r.Updates == policy.UpdatesFence }) || FencesInserts(p)
}

// FencesInserts reports whether the policy has a say in any plain INSERT or bulk load.
func FencesInserts(p *policy.Policy) bool {
	return anyActiveRule(p, func(r policy.Rule) bool { return r.OtherTenant == policy.OtherTenantStrict })
}

// FencesChildren reports whether a table with no tenant column can be fenced. MayBeTenant then clears no table.
func FencesChildren(p *policy.Policy) bool {
	return anyActiveRule(p, func(r policy.Rule) bool { return r.Children == policy.ChildrenFence || len(r.Parent) > 0 })
}

func anyActiveRule(p *policy.Policy, holds func(policy.Rule) bool) bool {
	return slices.ContainsFunc(p.Rules(), func(r policy.Rule) bool { return r.Mode != policy.Off && holds(r) })
}

// MayBeTenant reports whether a column of that name would be the tenant column of some table.
func MayBeTenant(p *policy.Policy, column string) bool {
	return slices.ContainsFunc(p.Rules(), func(r policy.Rule) bool {
		return slices.ContainsFunc(r.TenantColumns, func(name string) bool { return strings.EqualFold(name, column) })
	})
}
