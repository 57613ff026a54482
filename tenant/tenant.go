// Package tenant works out who a statement speaks for. Every source of a tenant,
// and which outranks which, is here. A dialect only finds a statement's comments.
package tenant

import "github.com/fenceproxy/fenceproxy/policy"

// A Tenant is a connection's tenant for one statement. The zero value is no tenant.
// At most one field is set.
type Tenant struct {
	// Value is a tenant that the proxy knows, from a role or a comment. It is
	// valid UTF-8 with no NUL, and must reach SQL only as a literal.
	Value string
	// Variable names the setting or variable that holds the tenant. The statement
	// itself must read it, since only the server knows what a rollback or a reset
	// has left there. Empty or unset is no tenant.
	Variable string
}

// None reports whether the connection certainly has no tenant.
func (t Tenant) None() bool { return t == Tenant{} }

// Of picks the tenant: the role's, else the comment's, else whatever the
// variable holds. A system role has none.
func Of(role policy.Role, comment, variable string) Tenant {
	switch {
	case role.Scope == policy.ScopeSystem:
		return Tenant{}
	case role.Tenant != "":
		return Tenant{Value: role.Tenant}
	case comment != "":
		return Tenant{Value: comment}
	}
	return Tenant{Variable: variable}
}
