// Package sqliterewrite fences the statements of SQLite and libSQL. It reads a statement, has package rewrite
// decide, and splices the decision into the app's own text. Every plan is one statement with the app's parameters.
//
// A caller cuts a script up with [Read], and gives each [Write] to [Session.Plan]. It sends the plan's SQL, and
// looks for a [Signal] in any error with [ReadSignal].
package sqliterewrite

import (
	"fmt"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Cache holds the facts that sessions share. A nil *Target stands for a table that does not exist.
type Cache = catalog.Cache[*Target]

// A Session plans the statements of one connection. It is not safe for concurrent use.
type Session struct {
	// Facts comes from Cache.Session. Call its Forget, and the cache's Outdate, after a Define, and again when the transaction that held one ends.
	Facts catalog.Session[*Target]
	// Scope is catalog.Private unless other sessions see just the same tables.
	Scope catalog.Scope
	// Mark, from rewrite.NewMark, goes into each signal.
	Mark string
	// Loaded, which may be nil, is told of each table that is read from the catalog.
	Loaded func(*rewrite.Binding)
}

// A Request is all that a plan depends on beside the statement.
type Request struct {
	Policy *policy.Policy
	Role   policy.Role
	Caller tenant.Caller
	// Query is called only for facts that are not known. Its error is returned as it is.
	Query sqlitecatalog.Query
}

// A Plan says how to run one Write. It never changes.
type Plan struct {
	// Outcome is for the report. If its Action is Rejected, nothing is sent and the client gets its Rejection.
	rewrite.Outcome
	// SQL is sent in place of the statement, and may be the same text.
	SQL string
	// Probe, if there is one, is sent just before SQL and with the same arguments, to see what enforce would do.
	// It writes nothing, and its error is only reported: see AfterProbe.
	Probe string
	// IfNoRow, if there is one, is a probe to send after a bounded statement that has changed no row. It signals a
	// foreign row that the bound left out. The tables and changes() are then as they were, so the app cannot tell.
	IfNoRow string
	// Target is the table that the statement names, or nil if there is none.
	Target *Target

	policy *policy.Policy
	basis  []lookup
	edits  edits
	// statesAbort is set if SQL has an OR ABORT that the statement lacks.
	statesAbort bool
}

// Targets lists the tables that the plan was made from: the statement's, and any that its triggers write.
func (p *Plan) Targets() (targets []*Target) {
	for _, l := range p.basis {
		if l.target != nil {
			targets = append(targets, l.target)
		}
	}
	return targets
}

// A lookup is one of the answers that a plan was made from.
type lookup struct {
	name   policy.TableName
	target *Target
}

// Plan decides about one statement, and spells the decision.
func (s *Session) Plan(statement Statement, request Request) (*Plan, error) {
	plan := &Plan{SQL: statement.Text, policy: request.Policy}
	limit := request.Policy.Limits.StatementSize
	switch {
	case statement.Verb != Write:
		plan.Kind = rewrite.Insert
		return plan, nil
	case len(statement.Text) > limit:
		why := fmt.Sprintf("the statement is larger than limits.statement_size, which is %d bytes", limit)
		plan.Outcome = rewrite.Outcome{Action: rewrite.Rejected, Rejection: &rewrite.Rejection{Cause: rewrite.Limit, Why: why}}
		return plan, nil
	case holdsNUL(statement.Text):
		plan.Outcome = rewrite.OpaqueOutcome(request.Policy, &rewrite.Rejection{Cause: rewrite.Syntax, Why: "it holds a NUL byte"})
		return plan, nil
	}
	p := &planner{write: readWrite(statement.Text), session: s, request: request, mark: s.Mark, plan: plan}
	return plan, p.run()
}

// Unplanned is the plan for a Write whose facts cannot be had, where rewrite.MayEnforce lets it run as it is.
func (s Statement) Unplanned() *Plan {
	w := readWrite(s.Text)
	return &Plan{SQL: s.Text, Outcome: rewrite.Outcome{
		Kind: w.statedKind(), Action: rewrite.Unverified, Table: w.table.Name, Observing: true, Why: "its table could not be looked up",
	}}
}

// Holds reports whether a plan can be used again for the same statement and caller, with no question to the server.
func (s *Session) Holds(plan *Plan, p *policy.Policy) bool {
	now := time.Now()
	for _, l := range plan.basis {
		target, known := s.Facts.Known(l.name, p, now)
		if !known || target != l.target {
			return false
		}
	}
	return plan.policy == p
}

// Serves is Holds for a plan that another session may have made. It looks up the facts that this session lacks.
func (s *Session) Serves(plan *Plan, request Request) (bool, error) {
	for _, l := range plan.basis {
		target, err := s.lookup(l.name, request)
		if err != nil || target != l.target {
			return false, err
		}
	}
	return plan.policy == request.Policy, nil
}

// Disprove drops the facts that a plan was made from, for every session.
func (s *Session) Disprove(plan *Plan) {
	for _, l := range plan.basis {
		s.Facts.Disprove(l.name)
	}
}

// Outdated reports whether a plan's facts have changed. If so they are dropped, and the statement should be planned
// and run anew. Ask after a refusal, which may name the wrong key, and after an error for which MayBeStale holds.
func (s *Session) Outdated(plan *Plan, request Request) (bool, error) {
	for _, l := range plan.basis {
		changed, err := s.changed(l, request)
		if changed {
			s.Disprove(plan)
		}
		if changed || err != nil {
			return true, err
		}
	}
	return false, nil
}

func (s *Session) changed(l lookup, request Request) (bool, error) {
	if l.target != nil {
		return l.target.changed(request.Query)
	}
	target, err := s.lookup(l.name, request)
	return target != nil, err
}

func (s *Session) lookup(name policy.TableName, request Request) (*Target, error) {
	return s.Facts.Lookup(name, request.Policy, time.Now(), &fetcher{s, request})
}

// A fetcher is the cache's source.
type fetcher struct {
	session *Session
	request Request
}

func (s *fetcher) Resolve(policy.TableName) (catalog.Scope, error) { return s.session.Scope, nil }

func (s *fetcher) Fetch(name policy.TableName) (catalog.Answer[*Target], error) {
	target, err := Load(s.request.Query, name, s.request.Policy, s.request.Role)
	if err != nil || target == nil {
		return catalog.Answer[*Target]{Holds: catalog.Once}, err
	}
	if s.session.Loaded != nil {
		s.session.Loaded(target.Binding)
	}
	return catalog.Answer[*Target]{Facts: target, Size: target.size(), Holds: catalog.InScope}, nil
}
