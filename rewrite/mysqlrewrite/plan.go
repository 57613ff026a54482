package mysqlrewrite

import (
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Method is the sequence of statements that carries out a plan.
type Method uint8

// The methods.
const (
	AsSent  Method = iota // the app's own text; a rejected statement does not run at all
	Inline                // First, whose guard raises an error
	Verify                // under a savepoint: First, whose guard leaves a verdict
	Watch                 // First, whose guard leaves a verdict and changes nothing
	Screen                // the reads of Sent, and then the app's own text
	Ignore                // under a savepoint: First and, if it skipped rows, the reads of Sent or Capturing
	Replace               // under a savepoint: Unguarded with a Proof, or each of Rows, deleting the tenant's rows that it meets
	Bound                 // First, which reaches the tenant's rows only
)

// A Scope is what a plan depends on, apart from the statement.
type Scope struct {
	Policy  *policy.Policy
	Role    policy.Role
	Catalog Catalog
	// Mark is from rewrite.NewMark.
	Mark string
	// VariableUnset says that the tenant variable is known to be empty.
	VariableUnset bool
	// Arms says that the caller sets Arming once a Verify statement can be taken back.
	// If that has not happened, the guard fails the statement as it does under Inline.
	Arms bool
	// Claim is what the comments of an EXECUTE say of the tenant. It outranks those of the statement that is planned.
	Claim tenant.Claim
	// Worker, if there is one, runs the steps whose time grows with the statement. No table is fetched inside those.
	Worker Worker
	// Shapes, if there is one, spares a statement the decision that another with the same skeleton has had.
	Shapes *Shapes
}

// A Worker runs a step on a text of so many bytes, wherever that does not hold up other work.
type Worker interface {
	Work(size int, step func())
}

func (scope *Scope) sources() tenant.Sources {
	return tenant.SourcesOf(scope.Policy, scope.Role, tenant.Variable)
}

// caller returns who a statement speaks for.
func (scope *Scope) caller(s *Statement) tenant.Caller {
	sources := scope.sources()
	caller := sources.Caller(scope.Claim.Over(s.Claim(sources)))
	if scope.VariableUnset {
		caller.Tenant.Variable = ""
	}
	return caller
}

// A Catalog answers for the session that a statement runs in.
type Catalog interface {
	// Target returns the table that a statement names. It is asked once for each table. An error ends the planning.
	Target(Reference) (*Target, error)
	// HoldsUpsert reports whether the statement that PREPARE gave this name is an upsert.
	HoldsUpsert(name string) bool
}

// A Reference is a table's name in a statement.
type Reference struct {
	statement *Statement
	path      mysqllex.Path
}

// Name returns the table's name, in the statement's database if it gives none.
func (r Reference) Name() policy.TableName { return r.statement.tableName(r.path) }

// Settings returns the settings that the statement was read under.
func (r Reference) Settings() *Settings { return r.statement.settings }

// A Plan is what to do with one statement. It refers to that statement, and can be reused for the next Make.
type Plan struct {
	Action rewrite.Action
	Method Method
	// Rejection says why the statement cannot be fenced, whatever Action makes of that.
	Rejection *rewrite.Rejection
	// Target is nil if the statement's table is unknown.
	Target *Target
	// Doubt is set if the statement and the catalog disagree, which a stale catalog would explain.
	Doubt bool
	// TrustsKeys is set if only the table's keys keep the statement from deleting or skipping for a foreign row.
	// The plan then holds only for keys that have been read under the table's metadata lock.
	TrustsKeys bool
	// Kept names the insert-only columns that an observed statement assigns.
	Kept []string

	s      *Statement
	scope  *Scope
	mark   string
	tables tableList
	caller tenant.Caller
	shape  *shape // that the plan shares its slices with; nil if they are its own

	write   rewrite.Write // what the statement does to Target
	decided rewrite.Plan  // and what the policy makes of that
	tenant  tenant.Tenant

	written     []*targetColumn        // the columns of a row; nil where there is no such column
	places      []int                  // for each of the target's columns, its place in written, or -1
	merged      []*targetColumn        // the column of each assignment; nil where there is no such column
	carrier     *targetColumn          // the column that the guard is assigned to
	tenantAt    int                    // the first tenant column's place in a row, or -1
	stamps      bool                   // the connection's tenant stands in for that column's default
	conflictKey []mysqlcatalog.KeyPart // the parts that a SameKey check compares
	lists       []selectList           // where a query takes the stamp
	renames     []edit                 // of the source of a self-join
	bounds      []bound
	searches    []Search
	namesMissed bool             // the searches read a crossing
	permits     []rewrite.Permit // those that a sent row could fail
	permitKeys  []*targetColumn  // the columns that they read
	unpermitted bool             // the statement is opaque only because a permit cannot be put on it
}

// Make plans a statement that has been read: it lists the tables, fetches their facts, and decides.
// For PREPARE, EXECUTE and EXECUTE IMMEDIATE, give it the statement that they stand for.
func (p *Plan) Make(s *Statement, scope *Scope) error {
	if p.shape != nil {
		p.write, p.written, p.places, p.merged = rewrite.Write{}, nil, nil, nil
	}
	*p = Plan{
		s: s, scope: scope, mark: scope.Mark, tables: p.tables.emptied(),
		write:   rewrite.Write{Named: p.write.Named[:0], Assigned: p.write.Assigned[:0]},
		written: p.written[:0], places: p.places[:0], merged: p.merged[:0],
	}
	p.work((*Plan).list)
	err := p.tables.fetch(scope.Catalog)
	if err != nil {
		return err
	}
	if p.hasShape() {
		p.work((*Plan).decideByShape)
	} else {
		p.work((*Plan).decide)
	}
	return nil
}

func (p *Plan) work(step func(*Plan)) {
	if p.scope.Worker == nil {
		step(p)
		return
	}
	p.scope.Worker.Work(len(p.s.Text)+len(p.s.Rest), func() { step(p) })
}

func (p *Plan) list() {
	p.caller = p.scope.caller(p.s)
	if p.s.settings.dialect.Supported() {
		p.tables.addAll(p.s, p.caller)
	}
}

func (p *Plan) decide() {
	s := p.s
	if s.Kind != Plain && s.Kind != Routine && !s.settings.dialect.Supported() {
		p.opaqueAnywhere(rewrite.Form, "the server is "+s.settings.ServerVersion()+", and the fence needs "+mysqllex.SupportedVersions)
		return
	}
	switch s.Kind {
	case Unreadable:
		p.decideUnreadable()
	case Block:
		p.decideBlock()
	case Change:
		p.decideChange()
	case Upsert, Load, Insert:
		if !rewrite.MayGovern(s.insert.kind(), p.caller) {
			return
		}
		p.Target = p.tables.target(Reference{s, s.table})
		p.decideUpsert()
		p.checkCorrelation()
		p.checkGrants()
	case Prepare, Execute, ExecuteImmediate:
		p.opaqueAnywhere(rewrite.Dynamic, "prepared text runs other text")
	case Plain, Routine, Deallocate:
	}
	if s.batched {
		p.leaveAsSent(rewrite.Form, "BATCH runs it in several transactions")
	}
}

// adopt makes a decision the plan's own. The statement runs as it was sent, until a method is picked.
func (p *Plan) adopt(decided rewrite.Plan) {
	p.decided, p.tenant = decided, decided.Tenant
	p.Action, p.Method, p.Rejection = decided.Action, AsSent, decided.Rejection
	p.stamps = decided.Stamp != rewrite.NoStamp
	p.Kept, p.TrustsKeys = nil, false
	if decided.Observing {
		p.Kept = decided.Kept
	}
}

// cannot gives up on a statement whose table is known.
func (p *Plan) cannot(cause rewrite.Cause, format string, args ...any) {
	p.adopt(p.Target.binding.Opaque(p.decided.Kind, cause, fmt.Sprintf(format, args...)))
}

// opaqueAnywhere gives up on a statement whose table is unknown, unless the plan is stricter already.
func (p *Plan) opaqueAnywhere(cause rewrite.Cause, why string) {
	p.adoptIfStricter(rewrite.OpaqueOutcome(p.scope.Policy, &rewrite.Rejection{Cause: cause, Why: why}))
}

func (p *Plan) adoptIfStricter(outcome rewrite.Outcome) {
	if outcome.Action > p.Action {
		p.adopt(rewrite.Plan{Outcome: outcome})
	}
}

// Outcome is what the DBA is told of a run. It follows the changes that a caller has made to Action and Rejection.
func (p *Plan) Outcome() rewrite.Outcome {
	outcome := p.decided.Outcome
	outcome.Action, outcome.Rejection = p.Action, p.Rejection
	return outcome
}

// Fallback turns a plan that verifies into one that needs no savepoint and leaves the app's assignments as they are.
func (p *Plan) Fallback() { p.Action, p.Method = rewrite.Inlined, Inline }

// StampsVariable reports whether a row may get NULL from an empty tenant variable where
// the app left out a column that cannot be NULL. Without the stamp the server would answer otherwise.
func (p *Plan) StampsVariable() bool {
	return p.stamps && p.tenant.Variable != "" && !p.Target.tenant.Nullable && p.Target.tenant.Default == ""
}

// VariableQuery asks whether the tenant variable is set. Its one value is 1 or 0.
func (p *Plan) VariableQuery() string {
	w := writer{Plan: &Plan{tenant: p.caller.Tenant}, q: new(Query)}
	w.put("SELECT CAST(")
	w.hasTenant()
	w.put(" AS BINARY) LIMIT 1")
	return string(w.q.Text)
}

// RestsOnTypes reports whether the text that is sent is only right for the types, collations, defaults and key
// prefixes that the catalog gave. If so, stale facts can explain a refusal or an error about a value.
// It is false unless a run that has failed leaves nothing behind, so that another can follow.
func (p *Plan) RestsOnTypes() bool {
	if p.Method == Bound {
		return p.Target.Transactional()
	}
	rests := p.decided.Has(rewrite.CallersTenant) || p.decided.Has(rewrite.SameKey) || p.stamps && p.tenant.Variable != ""
	return rests && p.Method != AsSent && p.repeatable()
}
