package rewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Decision is what the policy asks of one login's writes to one table.
type Decision struct {
	Rule policy.Rule
	// Tenant lists the table's tenant columns as the catalog spells them. A merge
	// needs all of them equal, and a connection's tenant belongs in the first.
	// It is empty when the table is not fenced.
	Tenant []string
	// System lifts the tenant test and the stamp.
	System bool
	// Visible lists the conditions that a stored row must meet.
	Visible []string
}

// Decide applies a rule and a role to a table with the given columns.
func Decide(rule policy.Rule, role policy.Role, columns []string) Decision {
	d := Decision{Rule: rule, System: role.Scope == policy.ScopeSystem}
	if rule.Mode == policy.Off {
		return d
	}
	for _, want := range rule.TenantColumns {
		for _, have := range columns {
			if strings.EqualFold(want, have) && !slices.Contains(d.Tenant, have) {
				d.Tenant = append(d.Tenant, have)
			}
		}
	}
	for _, visible := range []string{role.Visible, rule.Visible} {
		if visible != "" {
			d.Visible = append(d.Visible, visible)
		}
	}
	return d
}

// Fenced reports whether writes to the table are the proxy's business.
func (d *Decision) Fenced() bool { return len(d.Tenant) > 0 }

// Misnamed reports whether the policy names a tenant column for this very table
// and the table lacks it. That is a slip of the pen, which must not fail open.
func (d *Decision) Misnamed() bool {
	return !d.Fenced() && d.Rule.OwnTenantColumn && d.Rule.Mode != policy.Off
}

// Keeps reports whether a merge must leave the column as it is stored.
func (d *Decision) Keeps(column string, autoNumbered bool) bool {
	same := func(name string) bool { return strings.EqualFold(name, column) }
	return slices.ContainsFunc(d.Tenant, same) || slices.ContainsFunc(d.Rule.InsertOnly, same) ||
		autoNumbered && !d.Rule.OwnInsertOnly
}

// Action picks what to do with a statement on a fenced table, given the
// strategies that can fence it. At least one of them must.
//
// Deprecated: Binding.Decide picks the action, and also knows whether any check is needed.
func (d *Decision) Action(canInline, canVerify bool) Action {
	switch {
	case d.Rule.Mode == policy.Observe && canVerify:
		return Observed
	case d.Rule.Mode == policy.Observe:
		return Unverified
	case canVerify && (d.Rule.Strategy == policy.Verify || !canInline):
		return Verified
	}
	return Inlined
}

// Opaque picks what to do with an upsert that falls under the rule and cannot be fenced.
func Opaque(rule policy.Rule) Action {
	switch {
	case rule.Mode == policy.Off:
		return Unfenced
	case rule.Opaque == policy.OpaquePass:
		return PassedOpaque
	case rule.Mode == policy.Observe:
		return WouldReject
	}
	return Rejected
}

// OpaqueAnywhere is Opaque for an upsert whose table is unknown: the strictest rule decides.
func OpaqueAnywhere(p *policy.Policy) Action {
	action := Unfenced
	for _, rule := range p.Rules() {
		action = max(action, Opaque(rule))
	}
	return action
}
