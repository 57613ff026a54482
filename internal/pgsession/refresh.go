package pgsession

import (
	"errors"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// This file keeps the server's copy of a prepared statement fenced as the policy and the facts now ask.

// worthKeeping reports whether this policy, or one that a reload brings, could fence the statement.
// A plain INSERT, which only strict would fence, must never be what takes a connection to its limits.
func (c *conn) worthKeeping(st *pglex.Statement) bool {
	plainInsert := st.Signs&(pglex.Update|pglex.Delete) == 0 && !st.Signs.Upsert()
	if plainInsert && !c.planner.MayWrite(st) && c.statements.halfFull(st.End-st.Start, &c.policy.Limits) {
		return false
	}
	return pgrewrite.MayWriteUnderAnyPolicy(st) && !st.Is(0, "select")
}

// adopt records the plan and the edits with which the server has the statement.
func (c *conn) adopt(s *statement, plan *pgrewrite.Plan, splice *pgrewrite.Splice) {
	if s.splice == nil {
		s.added = addedBytes(plan, splice)
	}
	s.plan, s.splice, s.policy = plan, splice, c.policy
	s.reclaimed, s.lost = false, false
	s.request = nil
	if plan != nil {
		s.request = &pgwire.Request{Watcher: c.watchOf(s)}
	}
}

func (c *conn) watchOf(s *statement) *watch {
	w := &watch{c: c, splice: s.splice, encoding: s.mode.Encoding}
	if s.plan != nil {
		w.plans = []*pgrewrite.Plan{s.plan}
	}
	return w
}

// fresh reports whether a statement can run as the server has it.
func (c *conn) fresh(s *statement) bool {
	switch {
	case s == nil || s.splice == nil:
		return true
	case s.policy != c.policy || s.reclaimed || s.lost:
		return false
	case s.plan == nil:
		return true
	}
	c.now = time.Now()
	return !s.plan.Provisional && c.holds(s.plan)
}

// refresh fences a prepared statement anew if it is due, and returns it.
func (c *conn) refresh(name string) (*statement, error) {
	if c.fresh(c.statements.byName[name]) {
		return c.statements.byName[name], nil
	}
	// Its Parse may be under way, and may fail.
	if err := c.relay.AwaitAll(); err != nil {
		return nil, err
	}
	if c.relay.Skipping() {
		return nil, errStopped
	}
	s := c.statements.byName[name]
	if c.fresh(s) {
		return s, nil
	}
	plan, next, err := c.planAgain(s)
	if err != nil {
		return nil, err
	}
	if s.lost || !slices.Equal(next.Edits, s.splice.Edits) {
		if err := c.replace(name, s, plan, next); err != nil {
			return nil, err
		}
	}
	c.adopt(s, plan, next)
	return s, nil
}

// planAgain returns a statement's plan as of now, which may be nil, and its text under that plan.
func (c *conn) planAgain(s *statement) (*pgrewrite.Plan, *pgrewrite.Splice, error) {
	st := newScanner()
	defer release(st)
	next := &pgrewrite.Splice{Text: s.splice.Text, From: s.splice.From, To: s.splice.To}
	c.now = time.Now()
	if !c.scan(st, next.Text[:next.To], next.From, s.mode) {
		return nil, next, nil
	}
	plan, err := c.planner.Plan(st, s.claim, c)
	if plan != nil {
		next.Edits = c.appendEdits(nil, plan, st)
	}
	return plan, next, err
}

// HasPreparedWrite makes the conn a pgrewrite.PreparedWrites. A statement with no plan may need one under a newer policy.
func (c *conn) HasPreparedWrite() bool {
	for name, s := range c.statements.byName {
		if name == "" || s.splice == nil {
			continue
		}
		if s.policy != c.policy || s.plan != nil && len(s.plan.Decided) > 0 {
			return true
		}
	}
	return false
}

// executeAs readies a prepared statement for an EXECUTE whose comments make that claim.
func (s *statement) executeAs(claim tenant.Claim) {
	if s != nil && s.splice != nil && s.claim != claim {
		s.claim, s.reclaimed = claim, true
	}
}

// resultChanged is the server's own error, after which drivers prepare the statement again.
var resultChanged = &pgwire.Notice{
	Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: pgwire.FeatureNotSupported,
	Message: "cached plan must not change result type", File: "plancache.c", Routine: "RevalidateCachedQuery",
}

// replace gives the server a new text for a statement. The client still has its
// old description, so the parameter types stay and the result must not change.
func (c *conn) replace(name string, s *statement, plan *pgrewrite.Plan, next *pgrewrite.Splice) error {
	if s.mode != c.mode && sensitive(next.Text[next.From:next.To]) {
		return c.raise(c.rejection(modeChanged))
	}
	w, text := c.watchOf(&statement{plan: plan, splice: next, mode: s.mode}), next.String()
	exchange := func(send func(*pgwire.Request) error) (*pgwire.Request, error) {
		request := &pgwire.Request{Audience: pgwire.ToProxy, Watcher: w}
		return request, c.exchange(request, func() error { return send(request) })
	}
	if plan != nil && plan.Rejection != nil {
		// The server keeps the old text, which cannot run while it is due. If the table is gone, this says so.
		_, err := exchange(func(r *pgwire.Request) error { return c.relay.Call(pgwire.Call{SQL: text}, r) })
		return err
	}
	if s.types == nil {
		s.lost = true
		_, err := exchange(func(r *pgwire.Request) error {
			return errors.Join(c.relay.CloseStatement(name, r), c.relay.Call(pgwire.Call{SQL: text}, r))
		})
		return err
	}
	types := pgwire.Declared(s.types)
	// A cancel can stop the Describe that follows a Parse, and leave the statement with no description.
	described := s.described != nil && !s.described.Failed
	if described {
		types = s.described.Types
	}
	trial, err := exchange(func(r *pgwire.Request) error { return c.relay.Try(text, types, r) })
	if err != nil {
		return err
	}
	if described && trial.Columns != s.described.Columns {
		return c.raise(&watch{c: c, instead: resultChanged})
	}
	s.lost = true
	_, err = exchange(func(r *pgwire.Request) error { return c.relay.ReplaceStatement(name, text, types, r) })
	return err
}
