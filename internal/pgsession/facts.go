package pgsession

import (
	"cmp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/pgcatalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// sharedFacts is what all sessions know of their servers' catalogs.
type sharedFacts struct {
	cache    catalog.Cache[pgcatalog.Facts]
	routines pgcatalog.Routines
	// commits counts the DDL that has been committed through this proxy.
	commits atomic.Uint64
	// isolated counts the transactions that have had facts of their own.
	isolated atomic.Uint64
}

func (s *sharedFacts) outdate() {
	s.commits.Add(1)
	s.cache.Outdate()
}

// facts is one session's view of the shared facts. It follows what the session does that could make them wrong.
type facts struct {
	shared      *sharedFacts
	view        catalog.Session[pgcatalog.Facts]
	temporaries pgcatalog.Temporaries
	// scoped is set once the session has used facts that a doubt outdates. Until then no statement need be examined for calls.
	scoped bool
	// boundQuiet is set between the Bind of a statement that runs no unseen code and the next Execute.
	boundQuiet bool
	factsInTransaction
}

// factsInTransaction is the part of facts that starts afresh with each transaction.
type factsInTransaction struct {
	// unseen is set if unseen code may have changed how names resolve, and changed if a statement
	// certainly has. The end of the transaction, or of a savepoint, may change that back.
	unseen, changed bool
	// altering is set from DDL until its COMMIT is sent, and committing from then until the server has answered.
	altering, committing bool
	// commits is the shared count from before the transaction began.
	commits uint64
	// isolation is the word that keeps the transaction's own facts from other sessions, once it needs one.
	isolation string
}

// doubt notes that code which the proxy cannot see may run.
func (f *facts) doubt() {
	f.view.Doubt()
	f.unseen = true
}

// forget has every name resolved again.
func (f *facts) forget() {
	f.view.Forget()
	f.isolation = ""
}

// forgetsAt reports whether a statement with that effect may change what any name means.
func (f *facts) forgetsAt(effect pgrewrite.Effect) bool {
	return effect == pgrewrite.Disturbs || effect == pgrewrite.Discards || f.changed && revertsSettings(effect)
}

// doubtsAt reports whether a statement with that effect may change how names resolve, in a way that its text does not show.
func (f *facts) doubtsAt(effect pgrewrite.Effect) bool {
	switch effect {
	case pgrewrite.Begins, pgrewrite.Sets, pgrewrite.Prepares, pgrewrite.Deallocates, pgrewrite.DeallocateAll:
		return false
	default:
		return f.unseen || !revertsSettings(effect)
	}
}

func revertsSettings(effect pgrewrite.Effect) bool {
	return effect == pgrewrite.Ends || effect == pgrewrite.NeedsBlock
}

// follow notes a statement that is being sent.
func (f *facts) follow(effect pgrewrite.Effect) {
	switch {
	case f.forgetsAt(effect):
		f.forget()
		f.changed = true
	case revertsSettings(effect) && f.unseen:
		f.doubt()
	}
}

// note records what a statement that is about to be sent does to the catalog of other sessions.
func (f *facts) note(change pgcatalog.Change) {
	switch {
	case change == pgcatalog.Alters:
		f.altering = true
	case change == pgcatalog.Commits && f.altering:
		f.altering, f.committing = false, true
	}
}

// executed notes an Execute message.
func (f *facts) executed() {
	if !f.boundQuiet {
		f.doubt()
	}
	f.boundQuiet = false
}

// ready is told of a ReadyForQuery before the client is, so no client hears that its DDL is done while old facts are in use.
func (f *facts) ready(status pgwire.Status) {
	if f.committing || f.altering && status == pgwire.Idle {
		f.shared.outdate()
	}
}

// settled notes that the server has answered all that was sent.
func (f *facts) settled() { f.committing = false }

// mayEnd notes that the transaction may be ending.
func (f *facts) mayEnd() {
	switch {
	case f.changed:
		f.forget()
	case f.unseen:
		f.view.Doubt()
	}
}

// rest notes that the session is between transactions.
func (f *facts) rest() {
	f.mayEnd()
	f.factsInTransaction = factsInTransaction{commits: f.shared.commits.Load()}
}

// The SQLSTATE codes that a guard can cause once a column has been dropped or given another type.
const (
	outOfRange        = "22003"
	undefinedColumn   = "42703"
	undefinedObject   = "42704"
	datatypeMismatch  = "42804"
	cannotCoerce      = "42846"
	undefinedFunction = "42883"
)

// suspect deals with a server error that stale facts could have caused, in a statement with those plans.
func (f *facts) suspect(code string, plans []*pgrewrite.Plan) {
	switch {
	case len(plans) == 0:
	case code == undefinedColumn, code == undefinedObject, code == datatypeMismatch, code == cannotCoerce, code == undefinedFunction,
		code == pgwire.FeatureNotSupported:
		for _, plan := range plans {
			for name := range plan.Tables() {
				f.view.Disprove(name)
			}
		}
		f.forget()
	case code == pgwire.NoPrivilege, code == pgwire.InvalidText, code == outOfRange:
		// These are mostly the app's own, so other sessions keep their facts. Any DDL gives this one a new scope.
		f.forget()
	}
}

// known returns the facts about a name, if they can be had with no question to the server.
func (c *conn) known(name policy.TableName) (pgcatalog.Facts, bool) {
	return c.facts.view.Known(name, c.policy, c.now)
}

// holds reports whether the facts that a plan was made from are still the session's.
func (c *conn) holds(plan *pgrewrite.Plan) bool {
	for name, target := range plan.Tables() {
		facts, _ := c.known(name)
		if facts.Target != target {
			return false
		}
	}
	return true
}

// changeOf classifies a statement with that effect for note.
func (c *conn) changeOf(st *pglex.Statement, effect pgrewrite.Effect) pgcatalog.Change {
	if effect == pgrewrite.Plain {
		return pgcatalog.NoChange
	}
	return c.facts.temporaries.ChangeOf(st)
}

// callsNothing reports whether a statement's text is known to run no code of the user's.
// It is examined only where that could spare a question, and is quicker than one.
func (c *conn) callsNothing(st *pglex.Statement) bool {
	return c.facts.scoped && st.End-st.Start < heavy && pgcatalog.CallsNothing(st)
}

// writesQuietly reports whether the tables of a plan, which may be nil, are known to run no code of the user's.
func (c *conn) writesQuietly(plan *pgrewrite.Plan) bool {
	if plan == nil {
		return false
	}
	quiet := false
	for name := range plan.Tables() {
		facts, _ := c.known(name)
		quiet = facts.Quiet
		if !quiet {
			break
		}
	}
	return quiet
}

// Target makes the session a pgrewrite.Catalog. A failed lookup stops the client's statement with the server's error.
func (c *conn) Target(name policy.TableName) (*pgrewrite.Target, error) {
	if c.replication {
		return pgrewrite.UnreadableTarget(name, c.policy, "a replication connection cannot ask the catalog"), nil
	}
	facts, known := c.known(name)
	if !known {
		var err error
		facts, err = c.lookUp(name)
		if err != nil {
			return nil, err
		}
	}
	c.facts.scoped = c.facts.scoped || facts.Scoped
	return facts.Target, nil
}

func (c *conn) lookUp(name policy.TableName) (pgcatalog.Facts, error) {
	asked := time.Now()
	lookup := &pgcatalog.Lookup{
		Server: (*catalogServer)(c), Policy: c.policy, Login: c.from.Login, Mode: c.mode, Version: c.serverVersion,
		Routines: &c.facts.shared.routines, Database: c.client.Endpoint.Upstream + "/" + cmp.Or(c.from.Database, c.from.Login),
	}
	facts, err := c.facts.view.Lookup(name, c.policy, asked, lookup)
	c.now = c.now.Add(time.Since(asked))
	c.hot.noteProcess(lookup.ProcessID(), c.relay.ProcessID())
	if err == nil {
		c.client.Report.Bound(facts.Target.Binding())
	}
	return facts, err
}

// A catalogServer is a session as package pgcatalog asks it.
type catalogServer conn

func (s *catalogServer) Ask(queries []*pgcatalog.Query) error {
	c := (*conn)(s)
	requests := make([]pgwire.Request, len(queries))
	// After an error the server skips the rest, so the last request fails if any does.
	err := c.exchange(&requests[len(requests)-1], func() error {
		for i, query := range queries {
			requests[i].Audience = pgwire.ToProxy
			if err := c.relay.Call(pgwire.Call{SQL: query.SQL, Args: query.Args}, &requests[i]); err != nil {
				return err
			}
		}
		return nil
	})
	for i, query := range queries {
		query.Rows = requests[i].Rows
	}
	return err
}

func (s *catalogServer) Transaction() pgcatalog.Transaction {
	f := &s.facts
	return pgcatalog.Transaction{Altering: f.altering, Overtaken: f.commits != f.shared.commits.Load()}
}

func (s *catalogServer) Isolate() string {
	f := &s.facts
	if f.isolation == "" {
		f.isolation = strconv.FormatUint(f.shared.isolated.Add(1), 10)
	}
	f.changed = true
	return f.isolation
}
