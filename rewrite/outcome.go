package rewrite

import (
	"crypto/rand"
	"fmt"

	"github.com/fenceproxy/fenceproxy/policy"
)

// An Action is what the proxy does with one upsert.
type Action uint8

// The actions. The last three are in rising order of strictness.
const (
	Unfenced     Action = iota // its table has no tenant, or the policy exempts it
	Inlined                    // the server raises an error where it meets a foreign row
	Verified                   // it runs under a savepoint, and a verdict follows
	Observed                   // it runs as sent, and a verdict is reported
	Unverified                 // it runs as sent, and no verdict can be had
	PassedOpaque               // it cannot be fenced, and the policy lets it through
	WouldReject                // it cannot be fenced, and the policy only observes
	Rejected                   // it cannot be fenced, and does not run
)

var actionNames = [...]string{
	"unfenced", "inline", "verify", "observed", "unverified", "passed_opaque", "would_reject", "rejected",
}

func (a Action) String() string { return actionNames[a] }

// An Outcome is what the DBA is told of one write each time that it runs.
type Outcome struct {
	Kind   Kind
	Action Action
	// Table is the stored table's name, and empty if that is unknown.
	Table string
	// Rejection says why the write cannot be fenced, whatever Action makes of that.
	Rejection *Rejection
	// Why completes "it ran as sent, since ", for the actions Unfenced and Unverified.
	Why string
	// Kept names the insert-only columns that the write would have changed.
	Kept []string
	// Unstamped names the tenant column that an observed upsert omits, and that enforce would have filled in.
	Unstamped string
	// Observing is set if the table's rule changes nothing and only reports.
	Observing bool
}

// OpaqueOutcome is the outcome of an upsert that cannot be fenced, and whose table is unknown.
func OpaqueOutcome(p *policy.Policy, why *Rejection) Outcome {
	action := OpaqueAnywhere(p)
	if action == Unfenced {
		return Outcome{Why: modeIsOff}
	}
	return Outcome{Action: action, Table: why.Table, Rejection: why}
}

// Counted reports whether the metrics count the write as an upsert. Any other
// write counts only where the fence that the policy asks for is not on it.
func (o Outcome) Counted() bool {
	return o.Kind.isUpsert() || o.Action >= Unverified
}

// WithoutVerdict is the outcome of a run whose verdict could not be had.
func (o Outcome) WithoutVerdict() Outcome {
	if o.Action == Verified || o.Action == Observed {
		o.Action, o.Why = Unverified, "its verdict could not be read"
	}
	return o
}

// A Reason says why a row was out of an upsert's reach. It goes to the DBA, never to the client.
type Reason uint8

// The reasons.
const (
	Foreign  Reason = iota // the row is another tenant's
	Hidden                 // the caller may not read the row
	Unscoped               // the upsert named no tenant, and the row has one
	RivalKey               // the merge would land through a key other than conflict_key

	// The rest are for a failed Permit.

	OtherTenant   // the inserted row is another tenant's
	ForeignParent // the inserted row names another tenant's parent
	Move          // the row would be moved to or from another tenant

	Missed // a bounded UPDATE or DELETE left out a row that its own condition picks
)

var reasonNames = [...]string{"foreign", "hidden", "unscoped", "rival_key", "other_tenant", "foreign_parent", "move", "missed"}

func (r Reason) String() string { return reasonNames[r] }

// A Refusal is a write that met a row out of its reach. It holds no row value, outside Crossing.
type Refusal struct {
	Table  string // with no schema, which may be a tenant's name
	Key    string // the unique key's name, where it is known
	Reason Reason
	// Spared is set if the write would not have changed the row even with no fence:
	// it was DO NOTHING or IGNORE, or the app's own condition left the row out.
	Spared bool
	// Crossing is nil unless the plan has NamesTenants.
	Crossing *Crossing
}

// A Crossing says who met whose row, so that a DBA can find and repair it. It goes to the log alone.
// A field is empty where it is NULL, or cannot be known.
type Crossing struct {
	Schema string
	// Writer is the tenant that the write spoke for, and Owner the stored row's. Several columns are joined by commas.
	Writer, Owner string
	// KeyValue is the value of the unique key on which the rows met.
	KeyValue string
	// Trace is the traceparent in the statement's comment.
	Trace string
}

// A Cause is a kind of statement that the proxy cannot fence or will not carry.
type Cause uint8

// The causes.
const (
	Syntax      Cause = iota // the proxy cannot read the statement
	Dynamic                  // the upsert is in a block, or in text that the server will run
	Form                     // the statement's form has no sound fence
	TableHidden              // the tenant column cannot be seen or reached
	Encoding                 // the connection's character set cannot be followed
	Limit                    // the statement is past one of the [limits]
	Bulk                     // it loads rows that a Permit cannot be put on
)

var causeNames = [...]string{"syntax", "dynamic", "form", "table", "encoding", "limit", "bulk"}

func (c Cause) String() string { return causeNames[c] }

// A Rejection tells the client why its statement did not run.
type Rejection struct {
	Cause Cause
	Table string // empty when unknown
	// Why completes "cannot fence this upsert: ", or for a Limit names the key to raise.
	// It may hold names, and never a value.
	Why string
}

// Error is the message that the client gets: the cause, and the way out.
func (r *Rejection) Error() string {
	if r.Cause == Limit {
		return "fenceproxy: " + r.Why
	}
	return fmt.Sprintf(`fenceproxy cannot fence this upsert: %s; opaque = "pass" in the policy lets it through`, r.Why)
}

// PermissionDenied words the error for a write that failed a Permit. It names no tenant.
func PermissionDenied(table string) string {
	return fmt.Sprintf("permission denied for table %s: the row is not for this connection's tenant", table)
}

// NewMark returns a word of letters and digits that an app's data cannot
// guess. A guard puts it in the error that it raises, which tells that error
// from any of the app's own.
func NewMark() string { return "fp" + rand.Text()[:14] }
