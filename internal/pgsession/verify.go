package pgsession

import (
	"errors"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

const (
	savepoint        = "SAVEPOINT fenceproxy"
	rollbackTo       = "ROLLBACK TO SAVEPOINT fenceproxy"
	releaseSavepoint = "RELEASE SAVEPOINT fenceproxy"
)

// An execution is one run of a statement that the proxy may have to undo.
type execution struct {
	plan *pgrewrite.Plan
	// bound and bind are the prepared statement and the body of its Bind, in the extended protocol.
	bound *statement
	bind  []byte
	// send sends, in one write, the proxy's statements in prelude, the client's statement and its trailer.
	send func(prelude []string, request *pgwire.Request) error
}

// trailer returns the trailer for the client's statement with that number. A row that is only
// observed, or that a bound has left out, is reported from it. It puts a refusal in refused, if the plan may give one.
func (c *conn) trailer(plan *pgrewrite.Plan, after int, refused **pgrewrite.Violation) pgwire.Trailer {
	return pgwire.Trailer{After: after, OnRow: func(row []string) {
		refusal, observed := plan.ReadTrailer(row)
		if observed != nil {
			mode := policy.Observe
			if observed.Enforced {
				mode = policy.Enforce
			}
			c.client.Report.Refusal(c.origin(plan.Skeleton), observed.Refusal, mode)
		}
		if refusal != nil {
			*refused = refusal
		}
	}}
}

// verify runs a statement, waits for its verdict, and lets it stand or undoes it. It sends
// the results, and returns the command tag. last says that the script ends with this statement.
func (c *conn) verify(run *execution, last bool) ([]byte, error) {
	if err := c.relay.Settle(); err != nil {
		return nil, err
	}
	var prelude []string
	if c.simple && !c.inBlock() {
		// The server commits at the end of a Query. In the extended protocol it waits for the Sync.
		prelude = append(prelude, "BEGIN")
		c.block.wrap()
	}
	if c.inBlock() {
		prelude = append(prelude, savepoint)
	}
	var refusal *pgrewrite.Violation
	request := &pgwire.Request{Audience: pgwire.ToHold, HoldTag: 1}
	if run.plan.Trailer() != "" {
		request.Trailers = []pgwire.Trailer{c.trailer(run.plan, 1, &refusal)}
	}
	if err := run.send(prelude, request); err != nil {
		return nil, err
	}
	c.count(run.plan)
	err := c.await(request)
	denied := denial(run.plan, request.Err)
	switch {
	case denied != nil && errors.Is(err, errStopped):
		return nil, c.answerDenial(run, denied, request.Err)
	case err != nil:
		return nil, err
	case refusal != nil:
		return nil, c.refuse(run.plan, refusal)
	case request.Overflowed:
		return nil, c.undo(c.asRejection(newError(), c.rewriter.Reject(c.overflow(request))), false)
	}
	err = c.relay.Say(request.Held)
	if err != nil || !c.inBlock() || last && c.block.wrapped() {
		return request.Tag, err
	}
	if c.simple {
		_, err = c.call(pgwire.Call{SQL: releaseSavepoint})
		return request.Tag, err
	}
	// The tag goes first, so that it cannot follow an error from the RELEASE, for which nobody waits.
	return nil, errors.Join(c.relay.Say(request.Tag), c.startAll(pgwire.ToProxy, releaseSavepoint))
}

func (c *conn) refuse(plan *pgrewrite.Plan, refusal *pgrewrite.Violation) error {
	c.client.Report.Refusal(c.origin(plan.Skeleton), refusal.Refusal, policy.Enforce)
	return c.undo(asViolation(newError(), refusal), refusal.Recover)
}

// answerDenial answers a permission error that may stand for a refusal. In doubt it is a refusal, which tells the client less.
func (c *conn) answerDenial(run *execution, refusal *pgrewrite.Violation, denied *pgwire.Notice) error {
	dry := run.plan.DryRun(denied.Message)
	if dry == nil {
		return c.refuse(run.plan, refusal)
	}
	verdict, err := c.dryRun(run, dry)
	if err != nil {
		return err
	}
	if len(verdict) == 0 {
		return c.refuse(run.plan, refusal)
	}
	refusal, _ = dry.Plan.ReadTrailer(verdict[0])
	if refusal == nil {
		return c.undo(denied, false)
	}
	return c.refuse(run.plan, refusal)
}

// dryRun returns the rows of the trailer, or none if anything has failed. The caller must undo it.
func (c *conn) dryRun(run *execution, dry *pgrewrite.DryRun) ([][]string, error) {
	if err := c.resync(); err != nil {
		return nil, err
	}
	first := rollbackTo
	if !c.inBlock() {
		first = "BEGIN"
		c.block.wrap()
	}
	if err := c.startAll(pgwire.ToNobody, first); err != nil {
		return nil, err
	}
	// The dry run has lost the SET clause, from which the server may have inferred a parameter's type.
	described := &pgwire.Request{Audience: pgwire.ToNobody}
	s := run.bound
	if s != nil && s.described != nil && !s.described.Failed {
		described = s.described
	} else if s != nil {
		err := errors.Join(c.relay.Try(s.splice.String(), pgwire.Declared(s.types), described), c.relay.Await(described))
		if err != nil {
			return nil, err
		}
	}
	if _, err := c.start(pgwire.Call{SQL: dry.SQL, Bind: run.bind, Types: described.Types}, pgwire.ToNobody); err != nil {
		return nil, err
	}
	verdict, err := c.start(pgwire.Call{SQL: dry.Plan.Trailer()}, pgwire.ToNobody)
	if err == nil {
		err = c.relay.Await(verdict)
	}
	return verdict.Rows, err
}

// undo takes back the statement, and gives the client an error for it. Unless
// it is to recover, the client's transaction fails as it would on a real error.
func (c *conn) undo(failure *pgwire.Notice, recover bool) error {
	var err error
	switch {
	case c.block.wrapped() || !c.inBlock():
		err = c.rollBack()
	case recover:
		err = c.insist(pgwire.InBlock, rollbackTo, releaseSavepoint)
	default:
		err = c.insist(pgwire.BlockFailed, c.rewriter.RejectionSQL())
	}
	if err != nil {
		return err
	}
	c.relay.Skip()
	if err := c.relay.SayError(failure); err != nil {
		return err
	}
	return errStopped
}
