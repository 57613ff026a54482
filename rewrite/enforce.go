package rewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/policy"
)

// MayEnforce reports whether a write under that name may fall to a rule that enforces, whatever table or view has
// the name. If not, the write can run when its facts cannot be had. With no name, it answers for every write.
func MayEnforce(p *policy.Policy, name policy.TableName) bool {
	rules := p.Rules()
	if name != (policy.TableName{}) {
		// An entry that lowers the mode for this name does so for any table behind it too.
		own := p.Rule(name).Mode
		if own != policy.Enforce && own != rules[0].Mode {
			return false
		}
	}
	return slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Mode == policy.Enforce })
}

// LimitOutcome is the outcome of a write that a limit of the proxy's keeps it from planning. The write's form may be one
// that can be fenced, and other clients can cause a shortage, so opaque = "pass" does not let it past a rule that enforces.
func LimitOutcome(p *policy.Policy, why string) Outcome {
	rejection := &Rejection{Cause: Limit, Why: why}
	if MayEnforce(p, policy.TableName{}) {
		return Outcome{Action: Rejected, Rejection: rejection}
	}
	return OpaqueOutcome(p, rejection)
}
