package tenant

import (
	"errors"
	"fmt"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Store is where a server's sessions can keep a value of the app's.
type Store uint8

// The stores.
const (
	Setting  Store = iota // a configuration parameter, as on PostgreSQL
	Variable              // a user variable, as on MySQL
	NoStore               // nowhere, as on SQLite
)

// Sources is every place from which one login's tenant may come, in this order:
// its role, what a statement's comments or its request carry, and the session's setting or variable.
type Sources struct {
	role       policy.Role
	commentKey string
	header     string
	variable   string
	// settled is set where the role settles the matter. A claim then has no say, and so cannot be at fault.
	settled bool
}

// SourcesOf returns the sources for a login on a server with that store.
func SourcesOf(p *policy.Policy, role policy.Role, store Store) Sources {
	s := Sources{role: role, settled: role.Tenant != "" || role.Scope == policy.ScopeSystem}
	switch store {
	case Setting:
		s.variable = p.Tenant.Setting
	case Variable:
		s.variable = p.Tenant.Variable
	}
	if !s.settled {
		s.commentKey, s.header = p.Tenant.Comment, p.Tenant.Header
	}
	return s
}

// ReadsComments reports whether a comment can name the tenant. If not, a dialect need not look for any.
func (s Sources) ReadsComments() bool { return s.commentKey != "" }

// A Claim is what the comments of one statement, and the request that it came in, say of its tenant. The zero value says nothing.
type Claim struct {
	value string
	err   error
	// carried is set if a header or a context gave the value or the error.
	carried bool
}

// maxClaim bounds a tenant that a client names, in bytes. A stamp repeats it in every row of a batch.
const maxClaim = 255

var (
	errTwoTenants = errors.New("its comments name two tenants")
	errTooLong    = fmt.Errorf("its tenant is longer than %d bytes", maxClaim)
)

// Read adds the body of one more comment to a statement's claim.
func (s Sources) Read(claim Claim, body []byte) Claim {
	if !s.ReadsComments() {
		return claim
	}
	for value, err := range commentValues(body, s.commentKey) {
		switch {
		case claim.err != nil:
		case err != nil:
			claim = Claim{err: err}
		case value == "":
		case claim.carried && claim.value != value:
			claim = Claim{err: errCommentDisagrees, carried: true}
		case claim.value != "" && claim.value != value:
			claim = Claim{err: errTwoTenants}
		default:
			claim.value = value
		}
	}
	return claim
}

// Over returns the claim of an EXECUTE or, if it makes none, that of the prepared
// statement which it runs. A statement is prepared once, and then serves many requests.
func (c Claim) Over(prepared Claim) Claim {
	if c == (Claim{}) {
		return prepared
	}
	return c
}

// A Caller is who one statement speaks for. Callers can be compared.
type Caller struct {
	Tenant Tenant
	// System is set for a login that works across tenants.
	System bool
	// Err says why there is no telling. Tenant is then the zero value.
	Err error
}

// None reports whether the statement certainly has no tenant.
func (c Caller) None() bool { return c.Tenant.None() && c.Err == nil }

// Caller returns who a statement with that claim speaks for.
func (s Sources) Caller(claim Claim) Caller {
	if s.settled || !s.ReadsComments() && !claim.carried {
		claim = Claim{} // it was read under a policy that a reload has replaced
	}
	if claim.err != nil {
		return Caller{Err: claim.err}
	}
	if len(claim.value) > maxClaim {
		return Caller{Err: errTooLong}
	}
	return Caller{Tenant: Of(s.role, claim.value, s.variable), System: s.role.Scope == policy.ScopeSystem}
}
