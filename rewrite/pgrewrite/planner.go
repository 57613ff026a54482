package pgrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// What a Planner keeps is bounded by starting afresh.
const (
	maxPlans       = 128
	maxPlannedSize = 64 << 10
	maxPlannedText = 1 << 10
)

// A Catalog gives the facts about the tables that statements name.
type Catalog interface {
	// Target says what a name means to the session. It must give the same
	// Target for as long as the facts are the same, since plans are reused by that.
	Target(name policy.TableName) (*Target, error)
}

// A Planner plans the statements of one login under one policy. It is not safe for concurrent use.
type Planner struct {
	// Offload, if not nil, runs the work that takes long on a large statement.
	Offload func(work func())
	// Reserve, if not nil, is asked for the memory that a step of planning will take, and may wait as the Catalog may.
	// If it fails, the statement is rejected with its error, or passes if no rule enforces.
	Reserve func(bytes int) error

	rewriter *Rewriter
	policy   *policy.Policy
	sources  tenant.Sources
	scope    scope
	plans    map[*Shape]*Plan
}

// Planner returns a Planner for a login.
func (r *Rewriter) Planner(p *policy.Policy, login string) *Planner {
	sources := tenant.SourcesOf(p, p.Role(login), tenant.Setting)
	wanted := scope{updates: rewrite.FencesUpdates(p), inserts: rewrite.FencesInserts(p)}
	return &Planner{rewriter: r, policy: p, sources: sources, scope: wanted}
}

// MayWrite reports whether Plan could find anything in the statement. Most statements stop here.
func (p *Planner) MayWrite(st *pglex.Statement) bool { return p.scope.mayWrite(st) }

// Claim returns what a statement's comments say of its tenant.
func (p *Planner) Claim(st *pglex.Statement) (claim tenant.Claim) {
	if !p.sources.ReadsComments() {
		return claim
	}
	for _, c := range st.Comments {
		claim = p.sources.Read(claim, st.Text[c.Start+2:c.End-2])
	}
	return claim
}

// Plan reads a statement, lists its tables, fetches their facts, decides and spells.
// execute is the Claim of the EXECUTE that runs the statement, if one does. The plan is
// nil if there is nothing to fence. The plan of a DO block borrows the statement's text.
func (p *Planner) Plan(st *pglex.Statement, execute tenant.Claim, catalog Catalog) (*Plan, error) {
	if !p.MayWrite(st) {
		return nil, nil
	}
	// What reading a small statement takes is garbage by the time that the next one is read.
	if p.offloads(st) {
		if short := p.reserve(readWeight(st)); short != nil {
			return short, nil
		}
	}
	shape := p.read(st)
	if shape == nil {
		return nil, nil
	}
	caller := p.sources.Caller(execute.Over(p.Claim(st)))
	caller, err := loader(st, shape, caller, catalog)
	if err != nil {
		return nil, err
	}
	var room [4]*Target
	targets, err := fetch(room[:0], shape, caller, catalog)
	if err != nil {
		return nil, err
	}
	plan := p.planFor(st, shape, targets, caller)
	if shape.runsPrepared {
		p.judgePrepared(plan, catalog)
	}
	if short := p.reserve(plan.editWeight(st)); short != nil {
		return short, nil
	}
	return plan, nil
}

// planFor returns the plan that the shape has had, if that still serves, or a new one.
func (p *Planner) planFor(st *pglex.Statement, shape *Shape, targets []*Target, caller tenant.Caller) *Plan {
	plan := p.plans[shape]
	if plan != nil && plan.caller == caller && slices.Equal(plan.targets, targets) && (plan.Reusable || plan.isFor(st)) && plan.hasTraceOf(st) {
		return plan
	}
	if short := p.reserve(buildWeight(st, shape, targets, p.scope.inserts)); short != nil {
		return short
	}
	plan = p.build(st, shape, slices.Clone(targets), caller)
	if !plan.Reusable && shape.block == nil && st.Start == 0 && st.End <= maxPlannedText && !st.Mode.Backslashes {
		// A driver that binds its values sends the very same text again.
		plan.text = string(st.Text[:st.End])
	}
	if (plan.Reusable || plan.text != "") && shape.Size() < maxPlannedSize {
		if p.plans == nil || len(p.plans) == maxPlans {
			p.plans = map[*Shape]*Plan{}
		}
		p.plans[shape] = plan
	}
	return plan
}

// PreparedWrites is a Catalog that knows what its session has prepared.
type PreparedWrites interface {
	// HasPreparedWrite reports whether some named statement may hold a write that the policy has a say in.
	HasPreparedWrite() bool
}

// judgePrepared ends the plan of a DO block that may execute a prepared statement. The server has that statement as it
// was fenced for its last run, and from within a block it cannot be fenced anew. No other statement shares a block's plan.
func (p *Planner) judgePrepared(plan *Plan, catalog Catalog) {
	session, knows := catalog.(PreparedWrites)
	if plan.Rejection == nil && knows && session.HasPreparedWrite() {
		why := &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "a DO block executes a prepared statement, and the connection has prepared a write"}
		b := builder{plan: plan}
		b.record(rewrite.OpaqueOutcome(p.policy, why))
	}
	plan.Provisional = true
}

// Settings is a Catalog that can tell what a setting will hold when the statement in hand runs.
type Settings interface {
	Setting(name string) (string, error)
}

// loader returns who a COPY FROM speaks for. No guard can read a setting there, so the session is asked whether it holds a tenant.
func loader(st *pglex.Statement, shape *Shape, caller tenant.Caller, catalog Catalog) (tenant.Caller, error) {
	if caller.Tenant.Variable == "" || caller.Tenant.Value != "" || !st.Is(0, "copy") || len(shape.writes) != 1 || shape.writes[0].verb != loadVerb {
		return caller, nil
	}
	settings, asks := catalog.(Settings)
	if !asks {
		return caller, nil
	}
	value, err := settings.Setting(caller.Tenant.Variable)
	if value == "" {
		caller.Tenant = tenant.Tenant{}
	}
	return caller, err
}

func (p *Plan) isFor(st *pglex.Statement) bool {
	return st.Start == 0 && !st.Mode.Backslashes && p.text == string(st.Text[:st.End])
}

// fetch appends the target of each write. It is nil where no rule can govern the write.
func fetch(targets []*Target, shape *Shape, caller tenant.Caller, catalog Catalog) ([]*Target, error) {
	fetched := map[policy.TableName]*Target{}
	for _, w := range shape.writes {
		if !rewrite.MayGovern(w.kind(), caller) {
			targets = append(targets, nil)
			continue
		}
		if fetched[w.table] == nil {
			target, err := catalog.Target(w.table)
			if err != nil {
				return nil, err
			}
			fetched[w.table] = target
		}
		targets = append(targets, fetched[w.table])
	}
	return targets, nil
}

func (p *Planner) read(st *pglex.Statement) *Shape {
	if !p.offloads(st) {
		return p.rewriter.read(st, &p.policy.Limits, p.scope)
	}
	var shape *Shape
	p.Offload(func() { shape = p.rewriter.read(st, &p.policy.Limits, p.scope) })
	return shape
}

func (p *Planner) build(st *pglex.Statement, shape *Shape, targets []*Target, caller tenant.Caller) *Plan {
	if !p.offloads(st) {
		return p.rewriter.build(st, shape, targets, p.policy, caller)
	}
	var plan *Plan
	p.Offload(func() { plan = p.rewriter.build(st, shape, targets, p.policy, caller) })
	return plan
}

// offloads reports whether work on a statement takes long. A DO block is one token, with any number of writes inside.
func (p *Planner) offloads(st *pglex.Statement) bool {
	const manyTokens, longBody, longText = 4 << 10, 16 << 10, 256 << 10
	size, hasBody := st.End-st.Start, st.Is(0, "do") || st.IsRoutine()
	return p.Offload != nil && (len(st.Tokens) >= manyTokens || size >= longText || hasBody && size >= longBody)
}
