package libsqlsession

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// sharedScope is the one scope of all streams on a database that see only its committed tables.
const sharedScope catalog.Scope = "main"

// errOutOfTurn says that a lookup must wait until the statements before it have run.
var errOutOfTurn = errors.New("a lookup would overtake earlier statements")

// maxLoaded bounds the list of a stream's loaded tables. One that is left out is only read once more.
const maxLoaded = 64

func (s *stream) noteLoaded(table *rewrite.Binding) {
	s.Report.Bound(table)
	s.loaded = append(s.loaded[max(0, len(s.loaded)-maxLoaded):], table)
}

// isFresh reports whether a plan's facts were read for the jobs in hand, so that there is no need to read them again.
func (s *stream) isFresh(plan *sqliterewrite.Plan) bool {
	return !slices.ContainsFunc(plan.Targets(), func(t *sqliterewrite.Target) bool { return !slices.Contains(s.loaded, t.Binding) })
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
	if err := s.memory.coverWork(s.ctx, planSize, next.statement.Weight()); err != nil {
		return err
	}
	began := time.Now()
	request := s.planRequest(next.statement, behind)
	lookups := s.lookups
	plan, err := s.plan(next.statement, request)
	if err == nil && plan.Action == rewrite.Rejected && !s.isFresh(plan) {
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
	if plan.Counted() && s.lookups == lookups {
		s.Report.Rewrote(time.Since(began))
	}
	return s.memory.cover(max(0, len(plan.SQL)+len(plan.Probe)-len(next.statement.Text)))
}

// plan returns a plan that any stream has made for the same text and caller, if that still serves, and else a new one.
func (s *stream) plan(statement sqliterewrite.Statement, request sqliterewrite.Request) (*sqliterewrite.Plan, error) {
	text := statement.Text
	if len(text) > budget.Free || !strings.ContainsAny(text, "?:@$") || request.Caller.Err != nil {
		return s.planner.Plan(statement, request)
	}
	// Only the last part can hold a NUL.
	key := []byte(strings.Join([]string{s.Endpoint.Listen, s.key, request.Caller.Tenant.Value, text}, "\x00"))
	limit := request.Policy.Limits.CacheSize
	plan, found := s.fence.plans.Get(key, limit)
	if found {
		serves, err := s.planner.Serves(plan, request)
		if serves || err != nil {
			return plan, err
		}
	}
	plan, err := s.planner.Plan(statement, request)
	// A plan for a missing table never serves again, and to find that out would take a lookup.
	if err == nil && plan.Target != nil {
		s.fence.plans.Put(key, plan, planSize+len(text)+2*len(plan.SQL)+len(plan.Probe)+len(plan.IfNoRow), limit)
	}
	return plan, err
}

// planSize is about how many bytes a plan takes beside its texts.
const planSize = 512

// planWithoutFacts decides about a statement whose lookup has failed. It runs only if no enforced rule can apply to it.
func planWithoutFacts(statement sqliterewrite.Statement, request sqliterewrite.Request, err error) (*sqliterewrite.Plan, error) {
	if broken, ok := errors.AsType[linkError](err); ok {
		return nil, broken.error
	}
	failure, isServers := errors.AsType[*hrana.Error](err)
	// The stream's transaction is gone, and the client hears of that only once.
	if isServers && failure.Code == codeTimeout {
		return nil, failure
	}
	if !rewrite.MayEnforce(request.Policy, statement.Table()) {
		return statement.Unplanned(), nil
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
	if statusOf(err) == http.StatusTooManyRequests && isAside && !s.closed {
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
