package mysqlrewrite

import (
	"fmt"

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
	Screen                // Screens, and then the app's own text
	Ignore                // under a savepoint: First and, if it skipped rows, Screens or Capturing
	Replace               // under a savepoint: each of Rows, deleting the tenant's rows that it meets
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
}

// A Catalog answers for the session that a statement runs in.
type Catalog interface {
	// Target returns the table that a statement names. An error ends the planning.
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

// AppendKey appends bytes that stand for Name and its character set.
func (r Reference) AppendKey(dst []byte) []byte {
	return append(append(r.statement.tableKey(dst, r.path), 0), r.statement.settings.client...)
}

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
	// TrustsKeys is set if only the table's keys keep the statement from deleting a foreign row.
	// The plan then holds for one run, on a catalog that has just been read.
	TrustsKeys bool
	// Kept names the insert-only columns that an observed statement assigns.
	Kept []string

	s      *Statement
	mark   string
	tenant tenant.Tenant

	written  []*targetColumn // the columns of a row; nil where there is no such column
	merged   []*targetColumn // the column of each assignment, likewise
	carrier  *targetColumn   // the column that the guard is assigned to
	tenantAt int             // the first tenant column's place in a row, or -1
	stamps   bool            // the connection's tenant stands in for that column's default
	lists    []selectList    // where a query takes the stamp
	renames  []edit          // of the query's namesake
	bounds   []bound
}

// Make plans a statement. For PREPARE, EXECUTE and EXECUTE IMMEDIATE, give it the statement that they stand for.
func (p *Plan) Make(s *Statement, scope *Scope) error {
	*p = Plan{s: s, mark: scope.Mark, written: p.written[:0], merged: p.merged[:0]}
	switch s.Kind {
	case Unreadable:
		p.opaque(rewrite.OpaqueAnywhere(scope.Policy), &rewrite.Rejection{Cause: rewrite.Syntax, Why: "the proxy cannot read its syntax"})
		if s.settings.dialect.Charset != mysqllex.UTF8 && !isASCII(string(s.Text)) {
			p.Rejection.Cause = rewrite.Encoding
			p.Rejection.Why += " in the character set " + s.settings.client
		}
	case Block:
		return p.makeBlock(scope)
	case Change:
		return p.makeChange(scope)
	case Upsert, Load:
		target, err := scope.Catalog.Target(Reference{s, s.table})
		if err != nil {
			return err
		}
		if p.aim(target) && p.findTenant(scope) {
			p.makeUpsert()
		}
	case Prepare, Execute, ExecuteImmediate:
		p.opaque(rewrite.OpaqueAnywhere(scope.Policy), &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "prepared text runs other text"})
	case Plain, Routine, Deallocate:
	}
	return nil
}

// aim reports whether the target is fenced, and in a way that can be carried out.
func (p *Plan) aim(target *Target) bool {
	p.Target = target
	switch in := &p.s.insert; {
	case target.obscure == nil:
		return target.Decision.Fenced()
	case p.s.Kind != Change && !in.replace && len(in.merges) == 0:
		p.Action = rewrite.Unverified // IGNORE alone writes nothing foreign
	default:
		p.opaque(rewrite.Opaque(target.Decision.Rule), target.obscure)
	}
	return false
}

func (p *Plan) opaque(action rewrite.Action, why *rewrite.Rejection) {
	if p.Action, p.Method = action, AsSent; action != rewrite.Unfenced {
		p.Rejection = why
	}
}

// cannot gives up on a statement whose table is known.
func (p *Plan) cannot(cause rewrite.Cause, format string, args ...any) {
	why := &rewrite.Rejection{Cause: cause, Table: p.Target.Table(), Why: fmt.Sprintf(format, args...)}
	p.opaque(rewrite.Opaque(p.Target.Decision.Rule), why)
}

func (p *Plan) findTenant(scope *Scope) bool {
	sources := &scope.Policy.Tenant
	var comment string
	if sources.Comment != "" && scope.Role.Tenant == "" && scope.Role.Scope != policy.ScopeSystem {
		var err error
		if comment, err = p.s.commentTenant(sources.Comment); err != nil {
			p.cannot(rewrite.Syntax, "%v", err)
			return false
		}
	}
	if p.tenant = tenant.Of(scope.Role, comment, sources.Variable); scope.VariableUnset {
		p.tenant.Variable = ""
	}
	return true
}

// Fallback turns a plan that verifies into one that needs no savepoint and leaves the app's assignments as they are.
func (p *Plan) Fallback() { p.Action, p.Method = rewrite.Inlined, Inline }

// StampsVariable reports whether a row may get NULL from an empty tenant variable where
// the app left out a column that cannot be NULL. Without the stamp the server would answer otherwise.
func (p *Plan) StampsVariable() bool {
	return p.stamps && p.tenant.Variable != "" && !p.Target.tenants[0].Nullable && p.Target.tenants[0].Default == ""
}

// VariableQuery asks whether the tenant variable is set. Its one value is 1 or 0.
func (p *Plan) VariableQuery() string {
	w := writer{Plan: p, q: new(Query)}
	w.put("SELECT CAST(")
	w.hasTenant()
	w.put(" AS BINARY) LIMIT 1")
	return string(w.q.Text)
}
