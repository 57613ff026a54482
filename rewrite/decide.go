package rewrite

import (
	"cmp"
	"slices"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// Decide says what to do with a write to the table. It is the one place where the policy gets its meaning.
func (b *Binding) Decide(w *Write, caller tenant.Caller) Plan {
	switch {
	case !b.governs(w.Kind, caller):
		return b.unfenced(w.Kind)
	case b.obstructs(w.Kind, caller):
		return b.obstructed(w.Kind, caller)
	case caller.Err != nil:
		return b.Opaque(w.Kind, Syntax, caller.Err.Error())
	case w.Kind.isUpsert():
		return b.decideUpsert(w, caller.Tenant)
	case w.Kind == Insert:
		return b.decideInsert(w, caller.Tenant)
	}
	return b.decideChange(w, caller.Tenant)
}

// Opaque is the plan for a write that cannot be fenced. A dialect asks for it when it cannot spell what Decide gave.
// why completes "cannot fence this upsert: ".
func (b *Binding) Opaque(kind Kind, cause Cause, why string) Plan {
	plan := Plan{Outcome: b.outcome(kind, Opaque(b.Decision.Rule))}
	if plan.Action == Unfenced {
		return b.unfenced(kind)
	}
	plan.Rejection = &Rejection{Cause: cause, Table: plan.Table, Why: why}
	return plan
}

const (
	modeIsOff     = `the policy has mode = "off" for it`
	skipsMayPass  = `the policy has do_nothing = "pass"`
	formUnchecked = "the proxy has no way to check a statement of that form"
)

func (b *Binding) unfenced(kind Kind) Plan {
	plan := Plan{Outcome: b.outcome(kind, Unfenced)}
	plan.Why = "its table has no tenant column"
	if b.Decision.Rule.Mode == policy.Off {
		plan.Why = modeIsOff
	}
	return plan
}

// fenced starts the plan for a write that the rule has a say in.
func (b *Binding) fenced(kind Kind, who tenant.Tenant) Plan {
	return Plan{Outcome: b.outcome(kind, Inlined), Tenant: who, NamesTenants: b.namesTenants}
}

// unverified lets the write go ahead with none of the plan's checks.
func (p Plan) unverified(why string) Plan {
	p.Action, p.Miss, p.Why = Unverified, Unjudged, why
	return p
}

func (b *Binding) outcome(kind Kind, action Action) Outcome {
	return Outcome{Kind: kind, Action: action, Table: b.Table.stored(), Observing: b.Decision.Rule.Mode == policy.Observe}
}

// MayGovern reports whether any table's rule could have a say in such a write. If not, no facts need be fetched.
func MayGovern(kind Kind, caller tenant.Caller) bool {
	switch kind {
	case Update:
		return !caller.System
	case Delete, Insert:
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
	switch kind {
	case Insert:
		return b.strict(caller)
	case Update:
		return b.bounds() || b.strict(caller)
	case Delete:
		return b.bounds()
	default:
		return true
	}
}

// bounds reports whether UPDATE and DELETE reach only the tenant's rows.
func (b *Binding) bounds() bool { return b.Decision.Rule.Updates == policy.UpdatesFence }

// strict reports whether each row that the caller writes must be its own tenant's.
func (b *Binding) strict(caller tenant.Caller) bool {
	return b.Decision.Rule.OtherTenant == policy.OtherTenantStrict && !caller.None()
}

func (b *Binding) obstructs(kind Kind, caller tenant.Caller) bool {
	if kind == Update && b.tenantHidden && (caller.None() || !b.bounds()) {
		// Such an UPDATE matters only if it assigns a tenant column, and it cannot assign a hidden one.
		return false
	}
	return b.obstacle != nil
}

// obstructed decides for a table that no guard can be put on.
func (b *Binding) obstructed(kind Kind, caller tenant.Caller) Plan {
	maySkip := kind == Ignore || kind == Skip && b.Decision.Rule.DoNothing == policy.DoNothingPass
	if maySkip && !b.strict(caller) {
		return b.fenced(kind, tenant.Tenant{}).unverified(b.obstacle.Why)
	}
	return b.Opaque(kind, b.obstacle.Cause, b.obstacle.Why)
}

func (b *Binding) decideUpsert(w *Write, who tenant.Tenant) Plan {
	plan := b.fenced(w.Kind, who)
	plan.Stamp = b.stamp(w, who)
	if plan.Stamp == Supposed {
		plan.Unstamped = b.Table.Columns[b.Tenants[0]].Name
	}
	plan.Voided, plan.Kept = b.voided(w, who)
	plan.Permits = b.insertPermits(who)

	passes := b.Decision.Rule.DoNothing == policy.DoNothingPass && w.changesNothing()
	if passes && (w.Kind != Merge || plan.Observing) {
		return plan.unverified(skipsMayPass)
	}

	checks, why := b.checks(w, who)
	if why != "" {
		return b.Opaque(w.Kind, TableHidden, why)
	}
	comparesTenant := len(checks) > 0 && checks[0].comparesRows() && !checks[0].OrUnscoped
	if moved := b.movedTenant(w, comparesTenant); moved != NoColumn {
		return b.opaqueForGenerated(w.Kind, moved)
	}
	narrowed := slices.ContainsFunc(checks, func(c Check) bool { return !c.comparesRows() })
	if len(checks) > 0 && !narrowed && b.meetsOnlyOwnRows(w) {
		checks = nil
		plan.TrustsKeys = true
	}
	plan.Checks = checks

	if passes {
		plan.Miss = PassOver
		return plan
	}
	return b.withStrategy(plan, w)
}

func (b *Binding) decideInsert(w *Write, who tenant.Tenant) Plan {
	plan := b.fenced(Insert, who)
	plan.Permits = b.insertPermits(who)
	return b.withStrategy(plan, w)
}

// decideChange decides about an UPDATE or a DELETE.
func (b *Binding) decideChange(w *Write, who tenant.Tenant) Plan {
	plan := b.fenced(w.Kind, who)
	plan.Miss = PassOver
	strict := b.strict(tenant.Caller{Tenant: who})
	if strict || who.Value == "" {
		if moved := b.movedTenant(w, false); moved != NoColumn {
			return b.opaqueForGenerated(w.Kind, moved)
		}
	}
	if b.bounds() {
		plan.Checks = b.boundChecks(w, who)
	}
	if strict {
		plan.Permits = b.movePermits(w)
	}
	switch {
	case len(plan.Checks)+len(plan.Permits) == 0:
		plan.Action = Unfenced
	case plan.Observing:
		return b.withStrategy(plan, w)
	}
	return plan
}

// withStrategy picks how the plan's checks are run, from the ways that the dialect has.
func (b *Binding) withStrategy(plan Plan, w *Write) Plan {
	can := w.Can
	verify := b.Decision.Rule.Strategy == policy.Verify
	unchecked := len(plan.Checks) == 0
	switch {
	case plan.Observing && (unchecked && len(plan.Permits) == 0 || can&CanObserve != 0):
		plan.Action, plan.Miss = Observed, Report
	case plan.Observing:
		return plan.unverified(cmp.Or(w.Unable, formUnchecked))
	case unchecked:
		plan.Action = Inlined
	case can&CanVerify != 0 && (verify || can&CanInline == 0):
		plan.Action, plan.Recovers = Verified, verify
	case can&CanInline != 0:
		plan.Action = Inlined
	case plan.Kind.writesNoStoredRow():
		return plan.unverified(cmp.Or(w.Unable, formUnchecked))
	default:
		return b.Opaque(plan.Kind, Form, cmp.Or(w.Unable, "neither strategy can fence it"))
	}
	return plan
}

func (b *Binding) stamp(w *Write, who tenant.Tenant) Stamp {
	switch {
	case who.None(), len(b.Tenants) == 0, b.Table.Columns[b.Tenants[0]].Generated, slices.Contains(w.Named, b.Tenants[0]):
		return NoStamp
	case b.Decision.Rule.Mode == policy.Observe:
		return Supposed
	}
	return Stamped
}

// voided finds the assignments to insert-only columns, and names the columns where voiding makes a difference.
func (b *Binding) voided(w *Write, who tenant.Tenant) (voided []int, kept []string) {
	// A system login, or a row with no tenant, may merge into a row whose tenant is not the sent one.
	sameTenant := !b.Decision.System && (b.Decision.Rule.Unscoped != policy.UnscopedMerge || who.Value != "")
	for i, a := range w.Assigned {
		if !b.Keeps(a.Column) || a.Value == StoredValue {
			continue
		}
		if b.Decision.Rule.Mode != policy.Observe {
			voided = append(voided, i)
		}
		// A merge that passes the tenant check has nothing to change by copying the sent tenant.
		copiesTenant := sameTenant && a.Value == SentValue && slices.Contains(b.Tenants, a.Column)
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

// meetsOnlyOwnRows reports whether the keys alone keep an upsert from every other tenant's rows.
// A Merge relies on that only if its own text names the tenant, since the keys may have changed since they were read.
func (b *Binding) meetsOnlyOwnRows(w *Write) bool {
	keys := b.Table.Keys
	complete := !b.Table.UnseenKeys && b.Table.Sight == Whole
	if w.Route == ByNamedKey {
		keys = w.Keys
		complete = len(w.Keys) > 0
	}
	// A column that the facts lack may be in a key that they lack too.
	if w.Kind == Merge && !b.HoldsTenant(w.Target) || w.Route == ByJoin || !complete || slices.Contains(w.Named, NoColumn) {
		return false
	}
	return !slices.ContainsFunc(keys, func(key Key) bool { return !b.HoldsTenant(key) })
}
