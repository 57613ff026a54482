package audit

import "slices"

// A Report is the result of an audit.
type Report struct {
	// Database is the MySQL database that qualifies every name in the findings, if only one was read.
	Database string `json:"database,omitempty"`

	Tables       int       `json:"tables"`
	TenantTables int       `json:"tenant_tables"` // those that the policy fences or observes
	Findings     []Finding `json:"findings"`      // worst first

	// Baseline is set if known findings have been left out.
	Baseline *BaselineCounts `json:"baseline,omitempty"`
}

// A Finding is one thing to look at.
type Finding struct {
	Severity Severity `json:"severity"`
	Kind     Kind     `json:"kind"`
	Table    string   `json:"table,omitempty"` // or view
	Name     string   `json:"name,omitempty"`  // of the key, column, routine or policy entry
	Problem  string   `json:"problem"`
	Advice   string   `json:"advice"`
	Policy   string   `json:"policy,omitempty"` // the lines to add to the policy
}

// A Severity says how bad a finding is.
type Severity string

// The severities.
const (
	High   Severity = "high"   // a key that users choose can reach another tenant's row, or the policy fences nothing
	Medium Severity = "medium" // a surrogate key can, or the fence holds less than one would think
	Low    Severity = "low"
)

// rank is 0 for the worst severity.
func (s Severity) rank() int { return slices.Index([]Severity{High, Medium, Low}, s) }

// A Kind is a class of findings.
type Kind string

// The kinds.
const (
	GlobalKey      Kind = "global-key"
	UnfencedChild  Kind = "unfenced-child"
	NullableTenant Kind = "nullable-tenant"
	CaselessTenant Kind = "case-insensitive-tenant"
	NoRollback     Kind = "no-rollback"
	HidingView     Kind = "view-hides-tenant"
	MissingGrant   Kind = "missing-grant"
	StoredUpsert   Kind = "stored-upsert"
	Unmatched      Kind = "unmatched-policy"
	Unreadable     Kind = "unreadable"
)

// Kinds lists the kinds, in the order that they have within a severity.
var Kinds = []Kind{GlobalKey, UnfencedChild, NullableTenant, CaselessTenant, NoRollback, HidingView, MissingGrant, StoredUpsert, Unmatched, Unreadable}
