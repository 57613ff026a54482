package pgrewrite

import (
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Caller is who sends a statement, and under which policy.
//
// Deprecated: A Planner works that out.
type Caller struct {
	Policy *policy.Policy
	Tenant tenant.Tenant
}

// Plan fences a statement. targets has one entry for each of the shape's Tables.
//
// Deprecated: Use Planner.Plan.
func (r *Rewriter) Plan(st *pglex.Statement, shape *Shape, targets []*Target, caller Caller) *Plan {
	who := tenant.Caller{Tenant: caller.Tenant}
	for _, t := range targets {
		who.System = who.System || t.System
	}
	return r.build(st, shape, targets, caller.Policy, who)
}

// Opaque returns the plan for a statement that cannot be fenced, for a reason that is not in its shape or its tables.
//
// Deprecated: Give Planner.Plan an UnreadableTarget, so that the table's own rule applies.
func (r *Rewriter) Opaque(shape *Shape, why *rewrite.Rejection, p *policy.Policy) *Plan {
	return r.build(nil, &Shape{problem: why, skeleton: shape.skeleton}, nil, p, tenant.Caller{})
}

// TenantOf works out who a statement speaks for.
//
// Deprecated: Use Planner.Claim and tenant.Sources.
func TenantOf(st *pglex.Statement, p *policy.Policy, role policy.Role) (tenant.Tenant, *rewrite.Rejection) {
	planner := Planner{sources: tenant.SourcesOf(p, role, tenant.Setting)}
	caller := planner.sources.Caller(planner.Claim(st))
	if caller.Err != nil {
		return tenant.Tenant{}, &rewrite.Rejection{Cause: rewrite.Syntax, Why: caller.Err.Error()}
	}
	return caller.Tenant, nil
}

// FencesUpdates reports whether any table has its UPDATE and DELETE fenced.
//
// Deprecated: Use rewrite.FencesUpdates.
func FencesUpdates(p *policy.Policy) bool { return rewrite.FencesUpdates(p) }

// NeedsVerdict reports whether the statement must run in a transaction that stays open for Questions.
//
// Deprecated: Use Trailer and MayRefuse.
func (p *Plan) NeedsVerdict() bool { return len(p.notes) > 0 || p.MayRefuse() }

// A Run is one execution of a plan's statement.
//
// Deprecated: A Trailer is the same for every run.
type Run struct {
	Statement, Execute *pglex.Statement
	Count              int
	Probed             bool
}

// A Question is a query whose rows are for Judge.
//
// Deprecated: Use Trailer and DryRun.
type Question struct {
	SQL string
	// Binds is set if SQL and Setup take the parameters of the statement, Observe if the
	// answer is only to be reported, and Risky if SQL can fail for reasons of its own.
	Binds, Observe, Risky bool
	// Setup, if not empty, must run first, and be rolled back afterwards.
	Setup string

	plan *Plan
}

// Questions returns what to ask about a run.
//
// Deprecated: Use Trailer.
func (p *Plan) Questions(Run) (questions []Question) {
	for _, action := range p.notes {
		questions = append(questions, Question{SQL: p.spellTrailer(action), Observe: action == rewrite.Observed, plan: p})
	}
	return questions
}

// PostMortem returns the question that tells whether a Denial was for a read-only row, which is Clear.
//
// Deprecated: Use DryRun.
func (p *Plan) PostMortem(message string, _ Run) (Question, bool) {
	dry := p.DryRun(message)
	if dry == nil {
		return Question{}, false
	}
	return Question{SQL: dry.Plan.Trailer(), Setup: dry.SQL, Binds: true, Risky: true, plan: dry.Plan}, true
}

// A Finding is what a verdict says.
//
// Deprecated: Use ReadTrailer.
type Finding uint8

// The findings. Judge gives only Clear, where every row was within reach, and Refused.
const (
	Clear Finding = iota
	Unknown
	Refused
	Vanished
	Doubtful
)

// A Verdict is the meaning of the answer to a Question. Violation answers Refused. Probe and Suspected stay empty.
//
// Deprecated: Use ReadTrailer.
type Verdict struct {
	Finding   Finding
	Violation *Violation
	Probe     string
	Suspected *Violation
}

// Judge reads the answer to the question.
func (q *Question) Judge(rows [][]string) Verdict {
	if len(rows) == 0 || len(rows[0]) == 0 || rows[0][0] == "" {
		return Verdict{}
	}
	return Verdict{Finding: Refused, Violation: q.plan.violationOrAny(rows[0][0])}
}
