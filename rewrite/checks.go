package rewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// checks says which stored rows are within an upsert's reach, or why that cannot be tested.
func (b *Binding) checks(w *Write, who tenant.Tenant) (checks []Check, why string) {
	d := &b.Decision
	if !d.System {
		checks = b.ownerChecks(w, who)
	}
	if d.Rule.OtherTenant != policy.OtherTenantAllow && !who.None() {
		checks = append(checks, b.callerChecks()...)
	}
	if b.Table.RowSecurity {
		checks = append(checks, Check{Kind: RowPolicies})
	}
	for i := range d.Visible {
		checks = append(checks, Check{Kind: Visible, Index: i})
	}
	// A statement with a conflict target has chosen its key itself.
	if len(d.Rule.ConflictKey) == 0 || w.Route != ByAnyKey || w.Kind.writesNoStoredRow() {
		return checks, ""
	}
	key := Check{Kind: SameKey}
	for _, name := range d.Rule.ConflictKey {
		id := b.Table.findFold(name)
		if id == NoColumn || len(b.Table.Columns[id].Shown) == 0 {
			return nil, fmt.Sprintf("%s has no column %s, which the policy names in conflict_key", b.Table.named(), name)
		}
		key.Columns = append(key.Columns, id)
	}
	return append(checks, key), ""
}

// comparesRows reports whether the check asks only that the stored row has the sent row's tenant.
func (c Check) comparesRows() bool { return c.Kind == SameTenant || c.Kind == SameParent }

// ownerChecks asks that the stored row has the sent row's tenant, and that a child row keeps it.
func (b *Binding) ownerChecks(w *Write, who tenant.Tenant) (checks []Check) {
	// A merge leaves the row its owner. REPLACE would not, so it may never take a row that has one.
	orUnscoped := b.Decision.Rule.Unscoped == policy.UnscopedMerge && who.Value == "" && w.Kind != Replace
	if len(b.Tenants) > 0 {
		checks = append(checks, Check{Kind: SameTenant, Columns: b.Tenants, OrUnscoped: orUnscoped})
	}
	for _, lineage := range b.Lineages {
		checks = append(checks, Check{Kind: SameParent, Lineage: lineage, OrUnscoped: orUnscoped})
	}
	for _, lineage := range b.Lineages {
		changed, copied := b.changesKeys(w, lineage)
		// A row that takes all its keys from the sent row gets the parents that SameParent has tested.
		if changed && (!copied || orUnscoped) {
			checks = append(checks, Check{Kind: KeepsParent, Lineage: lineage})
		}
	}
	return checks
}

// changesKeys reports whether the write's assignments may change a key of the lineage, and
// whether they take every column of every such key from the sent row.
func (b *Binding) changesKeys(w *Write, lineage *Lineage) (changed, copied bool) {
	copied = true
	for _, column := range lineage.Columns() {
		value := b.valueOf(w, column)
		changed = changed || value != StoredValue
		copied = copied && value == SentValue
	}
	return changed, copied
}

// valueOf returns what a column of the stored row holds once the write's assignments have run.
func (b *Binding) valueOf(w *Write, column ColumnID) Value {
	value := StoredValue
	if w.Kind == Merge && b.Keeps(column) || b.Table.Columns[column].Generated {
		return value
	}
	for _, a := range w.Assigned {
		if a.Column == column && a.Value != StoredValue && value != OtherValue {
			value = a.Value
		}
	}
	return value
}

// callerChecks asks that the stored row is the connection's tenant's.
func (b *Binding) callerChecks() (checks []Check) {
	if len(b.Tenants) > 0 {
		checks = append(checks, Check{Kind: CallersTenant, Columns: b.Tenants[:1]})
	}
	for _, lineage := range b.callersLineages() {
		checks = append(checks, Check{Kind: CallersParent, Lineage: lineage})
	}
	return checks
}

// callersLineages lists those that end in the column where a connection's tenant belongs.
func (b *Binding) callersLineages() []*Lineage {
	return slices.DeleteFunc(slices.Clone(b.Lineages), func(l *Lineage) bool { return !l.holdsCaller })
}

// boundChecks keeps an UPDATE or a DELETE to the rows of the connection's tenant. With no tenant,
// it keeps an UPDATE that assigns a row's tenant or parent to the rows that have that tenant already.
func (b *Binding) boundChecks(w *Write, who tenant.Tenant) (checks []Check) {
	if !who.None() {
		checks = b.callerChecks()
	}
	if who.Value != "" {
		return checks
	}
	for i, a := range w.Assigned {
		if a.Value != StoredValue && slices.Contains(b.Tenants, a.Column) && !b.Table.Columns[a.Column].Generated {
			checks = append(checks, Check{Kind: AssignedTenant, Columns: []ColumnID{a.Column}, Index: i})
		}
	}
	for _, lineage := range b.Lineages {
		if changed, _ := b.changesKeys(w, lineage); changed {
			checks = append(checks, Check{Kind: AssignedParent, Lineage: lineage})
		}
	}
	return checks
}

// insertPermits holds the sent rows of a strict connection to its tenant.
func (b *Binding) insertPermits(who tenant.Tenant) (permits []Permit) {
	if !b.strict(tenant.Caller{Tenant: who}) {
		return nil
	}
	if len(b.Tenants) > 0 {
		permits = append(permits, Permit{Row: SentRow, Column: b.Tenants[0], Reason: OtherTenant})
	}
	for _, lineage := range b.callersLineages() {
		permits = append(permits, Permit{Row: SentRow, Column: NoColumn, Lineage: lineage, Reason: ForeignParent})
	}
	return permits
}

// movePermits keeps a strict connection's UPDATE from taking a row from another tenant, or giving one away.
func (b *Binding) movePermits(w *Write) (permits []Permit) {
	add := func(column ColumnID, lineage *Lineage) {
		// A bounded UPDATE never reaches another tenant's row.
		if !b.bounds() {
			permits = append(permits, Permit{Row: StoredRow, Column: column, Lineage: lineage, Reason: Move})
		}
		permits = append(permits, Permit{Row: AssignedRow, Column: column, Lineage: lineage, Reason: Move})
	}
	if len(b.Tenants) > 0 && b.valueOf(w, b.Tenants[0]) != StoredValue {
		add(b.Tenants[0], nil)
	}
	for _, lineage := range b.callersLineages() {
		if changed, _ := b.changesKeys(w, lineage); changed {
			add(NoColumn, lineage)
		}
	}
	return permits
}
