package libsqlsession

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// sharedScope is the one scope of all streams on a database that see only its committed tables.
const sharedScope catalog.Scope = "main"

// errOutOfTurn says that a lookup must wait until the statements before it have run.
var errOutOfTurn = errors.New("a lookup would overtake earlier statements")

type plannedStatement struct {
	text string
	plan *sqliterewrite.Plan
}

// planRequest returns what a statement is planned with. behind is set if earlier statements have yet to be sent.
func (s *stream) planRequest(statement sqliterewrite.Statement, behind bool) sqliterewrite.Request {
	scope := sharedScope
	if s.state.seesOwnTables() || s.misaddressed {
		scope = catalog.Private
	}
	if scope != s.planner.Scope {
		s.planner.Scope = scope
		s.planner.Facts.Forget()
	}
	p := s.Policy()
	role := p.Role("")
	sources := tenant.SourcesOf(p, role, tenant.NoStore)
	caller := sources.Caller(statement.Claim(sources, sources.FromHeader(s.header.Values)))
	query := func(sql string) ([][]string, error) { return s.queryCatalog(sql, behind) }
	return sqliterewrite.Request{Policy: p, Role: role, Caller: caller, Query: query}
}

// planStep plans a write. A *hrana.Error is the answer that its request gets; any other error ends the stream.
func (s *stream) planStep(next *step, behind bool) error {
	began := time.Now()
	request := s.planRequest(next.statement, behind)
	lookups := s.lookups
	plan, err := s.plan(next.statement, request)
	if err == nil && plan.Action == rewrite.Rejected && s.lookups == lookups {
		// Nothing in the statement will test the facts by which it is rejected.
		s.planner.Disprove(plan)
		plan, err = s.planner.Plan(next.statement, request)
	}
	if err != nil {
		plan, err = planWithoutFacts(next.statement, request, err)
	}
	if err != nil {
		return err
	}
	next.plan = plan
	next.fresh = s.lookups != lookups
	if plan.Counted() && !next.fresh {
		s.Report.Rewrote(time.Since(began))
	}
	return s.memory.cover(max(0, len(plan.SQL)+len(plan.Probe)-len(next.statement.Text)))
}

func (s *stream) plan(statement sqliterewrite.Statement, request sqliterewrite.Request) (*sqliterewrite.Plan, error) {
	if s.latest.text == statement.Text && s.planner.Holds(s.latest.plan, request.Policy) {
		return s.latest.plan, nil
	}
	plan, err := s.planner.Plan(statement, request)
	if err == nil && len(statement.Text) <= budget.Free {
		s.latest = plannedStatement{statement.Text, plan}
	}
	return plan, err
}

// planWithoutFacts decides about a statement whose lookup has failed. It runs only where no rule is enforced.
func planWithoutFacts(statement sqliterewrite.Statement, request sqliterewrite.Request, err error) (*sqliterewrite.Plan, error) {
	if broken, ok := errors.AsType[linkError](err); ok {
		return nil, broken.error
	}
	failure, isServers := errors.AsType[*hrana.Error](err)
	// The stream's transaction is gone, and the client hears of that only once.
	if isServers && failure.Code == codeTimeout {
		return nil, failure
	}
	if !slices.ContainsFunc(request.Policy.Rules(), func(rule policy.Rule) bool { return rule.Mode == policy.Enforce }) {
		return &sqliterewrite.Plan{SQL: statement.Text, Outcome: rewrite.Outcome{Action: rewrite.Unverified}}, nil
	}
	if isServers {
		return nil, failure
	}
	return nil, &hrana.Error{Message: "fenceproxy cannot read the catalog: " + err.Error(), Code: codeRejected}
}

// A linkError keeps a lookup from being answered at all.
type linkError struct{ error }

// queryCatalog asks with the client's own token, and on its own stream unless that could change what the client sees.
//
// A read gives a transaction that was begun as DEFERRED its snapshot. Its first write then fails with SQLITE_BUSY
// if another has committed in between, where without the read it would have waited and succeeded.
func (s *stream) queryCatalog(sql string, behind bool) ([][]string, error) {
	send := s.link.send
	canAskAside := s.planner.Scope == sharedScope && !s.crowded
	isAside := s.closed || s.state.inTransaction() && canAskAside
	switch {
	case isAside:
		send = s.link.sendAside
	case s.state.inTransaction() && behind:
		// If the transaction has timed out, the first of those statements must hear of it.
		return nil, linkError{errOutOfTurn}
	}
	s.lookups++
	requests := []hrana.Request{{Type: hrana.Execute, Stmt: hrana.Query(sql)}}
	results, err := send(requests)
	answer, answered := errors.AsType[*hrana.StatusError](err)
	if answered && answer.Status == http.StatusTooManyRequests && isAside && !s.closed {
		s.crowded = true
		return s.queryCatalog(sql, behind)
	}
	if err != nil {
		return nil, linkError{err}
	}
	outcomes, err := hrana.OutcomesOf(&requests[0], results[0])
	if err != nil {
		return nil, linkError{err}
	}
	if outcomes.Steps[0].Error != nil {
		return nil, outcomes.Steps[0].Error
	}
	return hrana.Rows(outcomes.Steps[0].Result)
}
