package pgsession

import (
	"errors"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

const (
	savepoint  = "SAVEPOINT fenceproxy"
	rollbackTo = "ROLLBACK TO SAVEPOINT fenceproxy"
	releaseIt  = "RELEASE SAVEPOINT fenceproxy"
	// maxAttempts bounds the runs of a statement whose rivals keep being deleted under it.
	maxAttempts = 5
)

// An execution is one run of a statement that needs a verdict.
type execution struct {
	plan *pgrewrite.Plan
	// source is the statement that the plan is for, and execute the EXECUTE that runs it, or nil.
	source, execute *statement
	bind            []byte // the body of its Bind, in the extended protocol
	probed          bool   // a probe has cleared its doubtful rows
	// final is set if it cannot be sent a second time.
	final bool
	// send sends the proxy's statements in prelude, and then the client's.
	send func(prelude []string, request *pgwire.Request, again bool) error
}

// A ruling is the sum of the verdicts on one run.
type ruling struct {
	pgrewrite.Verdict
	// probed is the error to answer with, where the server has raised the right one.
	probed   *pgwire.Notice
	unjudged bool
}

// runChecked runs a statement inside a transaction, asks for its verdict, and
// lets it stand or undoes it. It sends the results, and returns the command tag.
// last says that the batch ends right after it.
func (c *conn) runChecked(run *execution, last bool) ([]byte, error) {
	if err := c.relay.Settle(); err != nil {
		return nil, err
	}
	var prelude []string
	if !c.inBlock() {
		prelude = append(prelude, "BEGIN")
		c.block.wrap()
	}
	guarded, audience := run.plan.MayRefuse(), pgwire.ToClient
	if guarded {
		prelude, audience = append(prelude, savepoint), pgwire.ToHold
	}
	for attempt := 1; ; attempt, prelude = attempt+1, []string{rollbackTo} {
		request := &pgwire.Request{Audience: audience, HoldTag: 1}
		var r ruling
		err := run.send(prelude, request, attempt > 1)
		if err == nil {
			err = c.await(request)
		}
		if err == nil {
			r, err = c.judge(run, request.Count())
		} else if violation := denial(run.plan, request.Err); violation != nil && guarded && errors.Is(err, errStopped) {
			r, err = c.postMortem(run, violation, request.Err)
		}
		if err == nil && r.Finding == pgrewrite.Vanished && attempt < maxAttempts && !run.final {
			continue
		}
		c.count(run.plan, r.unjudged || r.Finding == pgrewrite.Vanished && r.Violation == nil)
		switch {
		case err != nil:
			return nil, err
		case r.Violation != nil:
			c.client.Report.Refusal(c.origin(run.plan.Skeleton), r.Violation.Refusal, policy.Enforce)
			if r.probed == nil {
				r.probed = asViolation(newError(), r.Violation)
			}
			return nil, c.undo(r.probed, r.Violation.Recover)
		case r.probed != nil:
			return nil, c.undo(r.probed, false)
		case request.Overflowed:
			return nil, c.undo(c.asRejection(newError(), c.rewriter.Reject(c.overflow(request))), false)
		}
		if err := c.relay.Say(request.Held); err != nil || !guarded || last && c.block.wrapped() {
			return request.Tag, err
		}
		if c.simple {
			_, err = c.call(pgwire.Call{SQL: releaseIt})
		} else {
			err = errors.Join(c.relay.Say(request.Tag), c.startAll(pgwire.ToProxy, releaseIt))
			request.Tag = nil
		}
		return request.Tag, err
	}
}

func (c *conn) startAll(audience pgwire.Audience, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.start(pgwire.Call{SQL: sql}, audience); err != nil {
			return err
		}
	}
	return nil
}

// undo takes back the statement, and gives the client an error for it. Unless
// it is to recover, the client's transaction fails as it would on a real error.
func (c *conn) undo(failure *pgwire.Notice, recover bool) error {
	var err error
	switch {
	case c.block.wrapped():
		err = c.unwrap()
	case recover:
		err = c.startAll(pgwire.ToNobody, rollbackTo, releaseIt)
	default:
		err = c.startAll(pgwire.ToNobody, rollbackTo, releaseIt, c.rewriter.RejectionSQL())
	}
	if err == nil {
		err = c.relay.AwaitAll()
	}
	if err == nil {
		c.relay.Skip()
		err = c.relay.SayError(failure)
	}
	if err != nil {
		return err
	}
	return errStopped
}
