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
