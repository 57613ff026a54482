package rewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Plan is the decision about one write, as data for a dialect to spell.
type Plan struct {
	Outcome
	// Tenant is the connection's, for the stamp and the checks.
	Tenant tenant.Tenant
	Stamp  Stamp
	// Voided lists, as indexes into Write.Assigned, the assignments that must leave the stored value.
	Voided []int
	// Checks lists what a stored row must pass to be within reach. The first that it fails gives the reason.
	// It is empty if the write can meet no row out of reach.
	Checks []Check
	// Miss is what becomes of a row that fails a check.
	Miss Miss
	// Permits lists what other_tenant = "strict" asks of each row that is written. They come before the
	// checks, and hold whatever Miss says. While Observing they are reported, if the Action is Observed.
	Permits []Permit
	// TrustsKeys is set if Checks is empty only because every key holds the tenant. The dialect
	// must not let the write change a stored row unless it knows that the keys are still those.
	TrustsKeys bool
	// Recovers is set if the caller's transaction must stay usable after a refusal.
	Recovers bool
	// NamesTenants is set if the DBA is to be told the Crossing of each refusal. The client must hear none of it.
	NamesTenants bool
}

// A Stamp is what happens to a sent row that omits the first tenant column, or gives DEFAULT.
type Stamp uint8

// The stamps.
const (
	// NoStamp leaves the row to the column's default.
	NoStamp Stamp = iota
	// Stamped gives it the connection's tenant or, if a variable turns out to hold none, that default.
	Stamped
	// Supposed sends the row as it is, and checks it as though it had been Stamped.
	Supposed
)

// A Miss is what a write does at a stored row that is out of its reach.
type Miss uint8

// The misses.
const (
	Refuse   Miss = iota // the whole statement fails with a unique violation
	PassOver             // the row stays as it is, and the statement goes on
	Report               // the write goes ahead, and the DBA is told
	Unjudged             // the write goes ahead, since the dialect has no way to run the checks
)

// A Check is one test of a stored row. Equality is always the column's own, and takes NULL to equal NULL.
type Check struct {
	Kind    CheckKind
	Columns []ColumnID
	// Lineage stands in for Columns in the checks of a child row.
	Lineage *Lineage
	// OrUnscoped lets a SameTenant or SameParent check pass too if neither the connection nor the sent row has a tenant.
	// The sent row is the one that the server would insert, so a default or a trigger can give it one.
	OrUnscoped bool
	// Index is into Decision.Visible for a Visible check, and into Write.Assigned for an AssignedTenant check.
	Index int
}

// A CheckKind is what a Check asks of the stored row.
type CheckKind uint8

// The kinds of check, in the order that a plan lists them.
const (
	// SameTenant asks that each of Columns equals the sent row's.
	SameTenant CheckKind = iota
	// SameParent asks that the sent row's parents give the stored row's tenant. Lineage says what that means.
	SameParent
	// KeepsParent asks the same of the row as the assignments would leave it.
	KeepsParent
	// CallersTenant asks that the one column equals the connection's tenant, unless a variable turns out to hold none.
	CallersTenant
	// CallersParent asks that some parent gives the connection's tenant and none another, unless a variable turns out to hold none.
	CallersParent
	// AssignedTenant asks that the one column equals the value being assigned to it, unless the connection has a tenant.
	AssignedTenant
	// AssignedParent is KeepsParent, unless the connection has a tenant.
	AssignedParent
	// RowPolicies asks that the server's row-level security lets the login read it.
	RowPolicies
	// Visible asks that it meets a condition of the policy's.
	Visible
	// SameKey asks that each of Columns equals the sent row's, and is not NULL.
	SameKey
)

// Reason is what the DBA is told of a row that fails such a check.
// A dialect says Unscoped in place of Foreign if it finds that the upsert had no tenant.
func (k CheckKind) Reason() Reason {
	switch k {
	case RowPolicies, Visible:
		return Hidden
	case SameKey:
		return RivalKey
	default:
		return Foreign
	}
}

// A Permit asks that a row has no tenant other than the connection's. It passes if the row has none,
// or if a variable turns out to hold none. A write that fails one gets the server's permission error,
// worded by PermissionDenied, and writes nothing.
type Permit struct {
	Row Row
	// Column holds the tenant, unless Lineage is set. Then no parent may give another tenant.
	Column  ColumnID
	Lineage *Lineage
	Reason  Reason
}

// A Row is one of the rows that a write has in hand.
type Row uint8

// The rows.
const (
	SentRow     Row = iota // as the server would insert it, with its stamp and defaults
	StoredRow              // as it is before an UPDATE
	AssignedRow            // as that UPDATE's assignments would leave it
)

// Has reports whether the plan has a check of that kind.
func (p *Plan) Has(kind CheckKind) bool {
	return slices.ContainsFunc(p.Checks, func(c Check) bool { return c.Kind == kind })
}

// Voids reports whether the assignment with that index must leave the stored value.
func (p *Plan) Voids(assignment int) bool {
	_, found := slices.BinarySearch(p.Voided, assignment)
	return found
}
