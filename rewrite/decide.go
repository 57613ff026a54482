package rewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// Decide says what to do with a write to the table. It is the one place where the policy gets its meaning.
func (b *Binding) Decide(w *Write, caller tenant.Caller) Plan {
	switch {
	case !b.governs(w.Kind, caller):
		return Plan{Outcome: b.outcome(w.Kind, Unfenced)}
	case b.obstructs(w.Kind, caller):
		return b.obstructed(w.Kind)
	case caller.Err != nil:
		return b.Opaque(w.Kind, Syntax, caller.Err.Error())
	case w.Kind.isUpsert():
		return b.decideUpsert(w, caller.Tenant)
	}
	return b.decideBound(w, caller.Tenant)
}

// Opaque is the plan for a write that cannot be fenced. A dialect asks for it when it cannot spell what Decide gave.
// why completes "cannot fence this upsert: ".
func (b *Binding) Opaque(kind Kind, cause Cause, why string) Plan {
	plan := Plan{Outcome: b.outcome(kind, Opaque(b.Decision.Rule))}
	if plan.Action != Unfenced {
		plan.Rejection = &Rejection{Cause: cause, Table: plan.Table, Why: why}
	}
	return plan
}

func (b *Binding) outcome(kind Kind, action Action) Outcome {
	return Outcome{Kind: kind, Action: action, Table: b.Table.stored(), Observing: b.Decision.Rule.Mode == policy.Observe}
}

// MayGovern reports whether any table's rule could have a say in such a write. If not, no facts need be fetched.
func MayGovern(kind Kind, caller tenant.Caller) bool {
	switch kind {
	case Update:
		return !caller.System
	case Delete:
		return !caller.System && !caller.None()
	default:
		return true
	}
}

// governs reports whether this table's rule has a say in such a write.
func (b *Binding) governs(kind Kind, caller tenant.Caller) bool {
	if b.LeftAlone() || !MayGovern(kind, caller) {
		return false
	}
	return kind.isUpsert() || b.Decision.Rule.Updates == policy.UpdatesFence
}

func (b *Binding) obstructs(kind Kind, caller tenant.Caller) bool {
	if kind == Update && caller.None() && b.tenantHidden {
		// Such an UPDATE is bounded only by the tenant columns that it assigns, and it cannot assign a hidden one.
		return false
	}
	return b.obstacle != nil
}

// obstructed decides for a table that no guard can be put on.
func (b *Binding) obstructed(kind Kind) Plan {
	if kind == Ignore || kind == Skip && b.Decision.Rule.DoNothing == policy.DoNothingPass {
		return Plan{Outcome: b.outcome(kind, Unverified), Miss: Unjudged}
	}
	return b.Opaque(kind, b.obstacle.Cause, b.obstacle.Why)
}

func (b *Binding) decideUpsert(w *Write, who tenant.Tenant) Plan {
	plan := Plan{Outcome: b.outcome(w.Kind, Inlined), Tenant: who}
	plan.Stamp = b.stamp(w, who)
	plan.Voided, plan.Kept = b.voided(w)

	passes := b.Decision.Rule.DoNothing == policy.DoNothingPass && w.changesNothing()
	if passes && (w.Kind != Merge || plan.Observing) {
		plan.Action, plan.Miss = Unverified, Unjudged
		return plan
	}

	checks, why := b.checks(w, who)
	if why != "" {
		return b.Opaque(w.Kind, TableHidden, why)
	}
	comparesTenant := len(checks) > 0 && checks[0].Kind == SameTenant && !checks[0].OrUnscoped
	if moved := b.movedTenant(w, comparesTenant); moved != NoColumn {
		return b.opaqueForGenerated(w.Kind, moved)
	}
	if len(checks) == 1 && checks[0].Kind == SameTenant && b.meetsOnlyOwnRows(w) {
		checks, plan.TrustsKeys = nil, true
	}
	plan.Checks = checks

	if passes {
		plan.Miss = PassOver
		return plan
	}
	return b.withStrategy(plan, w.Can)
}

// withStrategy picks how the plan's checks are run, from the ways that the dialect has.
func (b *Binding) withStrategy(plan Plan, can Abilities) Plan {
	verify := b.Decision.Rule.Strategy == policy.Verify
	unchecked := len(plan.Checks) == 0
	switch {
	case plan.Observing && (unchecked || can&CanObserve != 0):
		plan.Action, plan.Miss = Observed, Report
	case plan.Observing:
		plan.Action, plan.Miss = Unverified, Unjudged
	case unchecked:
		plan.Action = Inlined
	case can&CanVerify != 0 && (verify || can&CanInline == 0):
		plan.Action, plan.Recovers = Verified, verify
	case can&CanInline != 0:
		plan.Action = Inlined
	case plan.Kind.writesNoStoredRow():
		plan.Action, plan.Miss = Unverified, Unjudged
	default:
		return b.Opaque(plan.Kind, Form, "neither strategy can fence it")
	}
	return plan
}

func (b *Binding) stamp(w *Write, who tenant.Tenant) Stamp {
	column := b.Tenants[0]
	switch {
	case who.None(), b.Table.Columns[column].Generated, slices.Contains(w.Named, column):
		return NoStamp
	case b.Decision.Rule.Mode == policy.Observe:
		return Supposed
	}
	return Stamped
}

// voided finds the assignments to insert-only columns, and names the columns where voiding makes a difference.
func (b *Binding) voided(w *Write) (voided []int, kept []string) {
	for i, a := range w.Assigned {
		if !b.Keeps(a.Column) || a.Value == StoredValue {
			continue
		}
		if b.Decision.Rule.Mode != policy.Observe {
			voided = append(voided, i)
		}
		// A merge that passes the tenant check has nothing to change by copying the sent tenant.
		copiesTenant := a.Value == SentValue && slices.Contains(b.Tenants, a.Column)
		name := b.Table.Columns[a.Column].Name
		if !copiesTenant && !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return voided, kept
}

// changesNothing reports whether a row that the write meets stays as it is, and stays unknown to the client.
func (w *Write) changesNothing() bool {
	if w.Kind != Merge {
		return w.Kind.writesNoStoredRow()
	}
	changes := slices.ContainsFunc(w.Assigned, func(a Assignment) bool { return a.Value != StoredValue })
	return !changes && !w.Reveals && w.Route != ByJoin
}

// checks says which stored rows are within an upsert's reach, or why that cannot be tested.
func (b *Binding) checks(w *Write, who tenant.Tenant) (checks []Check, why string) {
	d := &b.Decision
	if !d.System {
		// A merge leaves the row its owner. REPLACE would not, so it may never take a row that has one.
		orUnscoped := d.Rule.Unscoped == policy.UnscopedMerge && who.Value == "" && w.Kind != Replace
		checks = append(checks, Check{Kind: SameTenant, Columns: b.Tenants, OrUnscoped: orUnscoped})
	}
	if d.Rule.OtherTenant == policy.OtherTenantRefuse && !who.None() {
		checks = append(checks, Check{Kind: CallersTenant, Columns: b.Tenants[:1]})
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
		id := b.Table.find(func(have string) bool { return strings.EqualFold(have, name) })
		if id == NoColumn || len(b.Table.Columns[id].Shown) == 0 {
			return nil, fmt.Sprintf("%s has no column %s, which the policy names in conflict_key", b.Table.named(), name)
		}
		key.Columns = append(key.Columns, id)
	}
	return append(checks, key), ""
}

// meetsOnlyOwnRows reports whether the keys alone keep an upsert from every other tenant's rows.
// A Merge never relies on that: its guard is cheap, and still holds when a key has been added.
func (b *Binding) meetsOnlyOwnRows(w *Write) bool {
	keys, complete := b.Table.Keys, !b.Table.UnseenKeys && b.Table.Sight == Whole
	if w.Route == ByNamedKey {
		keys, complete = w.Keys, len(w.Keys) > 0
	}
	// A column that the facts lack may be in a key that they lack too.
	if w.Kind == Merge || w.Route == ByJoin || !complete || slices.Contains(w.Named, NoColumn) {
		return false
	}
	return !slices.ContainsFunc(keys, func(key Key) bool { return !b.HoldsTenant(key) })
}

// movedTenant returns a generated tenant column that the write's assignments could change, or NoColumn.
// Where the stored tenant has been compared with the sent row's, taking every input from that row changes nothing.
func (b *Binding) movedTenant(w *Write, comparesTenant bool) ColumnID {
	for _, id := range b.Tenants {
		inputs := b.Table.inputs(id)
		var copied []ColumnID
		for _, a := range w.Assigned {
			voided := w.Kind == Merge && b.Keeps(a.Column)
			switch {
			case voided, a.Value == StoredValue, !slices.Contains(inputs, a.Column), a.Value == SentValue && slices.Contains(copied, a.Column):
			case a.Value == SentValue && comparesTenant:
				copied = append(copied, a.Column)
			default:
				return id
			}
		}
		if len(copied) > 0 && len(copied) < len(inputs) {
			return id
		}
	}
	return NoColumn
}

func (b *Binding) opaqueForGenerated(kind Kind, column ColumnID) Plan {
	return b.Opaque(kind, Form, fmt.Sprintf("it assigns a column from which the tenant column %s is generated", b.Table.Columns[column].Name))
}

// decideBound keeps an UPDATE or a DELETE to the rows of the connection's tenant. With no
// tenant, it keeps an UPDATE that assigns the tenant column to the rows that have that value already.
func (b *Binding) decideBound(w *Write, who tenant.Tenant) Plan {
	plan := Plan{Outcome: b.outcome(w.Kind, Inlined), Tenant: who, Miss: PassOver}
	if !who.None() {
		plan.Checks = append(plan.Checks, Check{Kind: CallersTenant, Columns: b.Tenants[:1]})
	}
	if who.Value == "" {
		if moved := b.movedTenant(w, false); moved != NoColumn {
			return b.opaqueForGenerated(w.Kind, moved)
		}
		for i, a := range w.Assigned {
			if a.Value != StoredValue && slices.Contains(b.Tenants, a.Column) && !b.Table.Columns[a.Column].Generated {
				plan.Checks = append(plan.Checks, Check{Kind: AssignedTenant, Columns: []ColumnID{a.Column}, Index: i})
			}
		}
	}
	switch {
	case len(plan.Checks) == 0:
		plan.Action = Unfenced
	case plan.Observing:
		plan.Action, plan.Miss = Unverified, Unjudged
	}
	return plan
}
