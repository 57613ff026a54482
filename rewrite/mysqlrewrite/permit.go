package mysqlrewrite

import "github.com/fenceproxy/fenceproxy/rewrite"

// cannotPermit gives up on a statement whose rows cannot be held to the connection's tenant.
func (p *Plan) cannotPermit(cause rewrite.Cause, why string) {
	p.cannot(cause, "%s", why)
	p.unpermitted = true
}

// RestsOnVariable reports whether the statement is opaque only if the tenant variable is set. VariableQuery asks that.
func (p *Plan) RestsOnVariable() bool {
	onlyForTenants := p.unpermitted || p.decided.Kind == rewrite.Insert
	return p.Rejection != nil && onlyForTenants && p.caller.Tenant.Variable != ""
}
