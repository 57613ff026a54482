package mysqlsession

import (
	"bytes"
	"cmp"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A named is a statement that was made by PREPARE, or that EXECUTE IMMEDIATE runs once.
// The server is given the fenced text through a variable, and given it anew when the plan changes.
type named struct {
	remembered
	prepare []byte // the PREPARE that takes its text from that variable; nil for EXECUTE IMMEDIATE
	current []byte // the text that the server has under the name

	// These are of the EXECUTE in hand.
	head, execute []byte
	using         []string
}

// planExecuted plans the statements that a block executes by name. The policy or the table may have changed since they last ran.
func (s *conn) planExecuted(block *mysqlrewrite.Statement) error {
	for _, name := range block.Executed() {
		n := s.named[name]
		if n == nil {
			continue
		}
		err := s.reread(&n.remembered, n, nil)
		// A prepared block could execute itself, so it is not followed.
		if err == nil && n.job != nil && n.job.statement.Kind != mysqlrewrite.Block {
			err = n.job.makePlan()
		}
		if endsStatement(err) {
			return err
		}
	}
	return nil
}

// HoldsUpsert is for the planner. A statement that planExecuted has left with no plan may hold one.
func (s *conn) HoldsUpsert(name string) bool {
	n := s.named[name]
	switch {
	case n == nil:
		return false
	case n.job == nil:
		return n.matters(s.writes)
	}
	return !n.job.planned || n.job.statement.Kind == mysqlrewrite.Block || n.job.plan.NeedsProxy()
}

// fromSource runs PREPARE or EXECUTE IMMEDIATE. Only the server can say what their source comes to.
func (s *conn) fromSource(outer *mysqlrewrite.Statement, head []byte) (failed bool, err error) {
	source, text, err := s.readSource(outer)
	if err != nil {
		return true, err
	}
	immediate, name := outer.Kind == mysqlrewrite.ExecuteImmediate, outer.Name()
	if s.named[name] != nil && !immediate { // Even a PREPARE that fails drops the old statement.
		s.dropNamed(name)
		err = s.deallocate(outer)
		if err != nil {
			return true, err
		}
	}
	r, err := s.remember(source, true)
	if err != nil {
		return true, err
	} else if r == nil {
		r = new(remembered)
	}
	n := &named{remembered: *r, current: r.sql, head: head}
	if err := s.wake(&n.remembered, n, nil); err != nil {
		return true, err
	}
	if immediate {
		n.execute, n.using = outer.WithSource(), outer.Using()
		return s.runNamed(n, head, text)
	}
	n.prepare = outer.WithSource()
	failed, err = s.prepareNamed(n, text)
	if n.job != nil && interrupted(err) {
		return true, cmp.Or(s.deallocate(outer), err)
	}
	if !failed && err == nil && len(s.named) < s.policy.Limits.PreparedStatements {
		if s.named == nil {
			s.named = map[string]*named{}
		}
		s.named[name] = n
		s.keep(&n.remembered, 0)
	}
	return failed, err
}

// deallocate makes sure that the server has no statement of a PREPARE's name. The proxy would not fence the run of one that it has forgotten.
func (s *conn) deallocate(outer *mysqlrewrite.Statement) error {
	const unknownStatement = 1243
	return mustSucceed(insist(func() error {
		err := s.do(outer.Deallocation())
		if hasCode(err, unknownStatement) {
			return nil
		}
		return err
	}))
}

// readSource returns what the source comes to, and the statement in a form that does not compute it a second time.
func (s *conn) readSource(outer *mysqlrewrite.Statement) (source, text []byte, err error) {
	query, text := outer.SourceQuery(), outer.Text
	if outer.ComputesSource() {
		// SET takes expressions that the statement does not. Preparing it has the server say so, and runs nothing.
		const subqueryNotAllowed = 1970
		_, err = s.prepareOwn(outer.Text)
		if !unanswerable(err) || hasCode(err, mysqlwire.CodeParseError, subqueryNotAllowed) {
			return nil, nil, cmp.Or(err, error(malformed))
		}
		err = s.do(string(s.withCounts([]byte(outer.Computing()), s.lexing())))
		if err != nil {
			return nil, nil, err
		}
		query, text = outer.ComputedQuery(), outer.WithSource()
	}
	row, err := s.row(query)
	if err != nil {
		return nil, nil, err
	}
	return []byte(row[0]), text, nil
}

// runNamed runs an EXECUTE or an EXECUTE IMMEDIATE.
func (s *conn) runNamed(n *named, head, text []byte) (failed bool, err error) {
	if n.calls && s.interposed {
		err = s.restoreRowCount()
	}
	switch {
	case err != nil:
		return true, err
	case n.job == nil:
		return s.pass(head, text, n.hints)
	}
	return n.job.perform()
}

func (s *conn) prepareNamed(n *named, text []byte) (failed bool, err error) {
	if n.job == nil {
		return s.pass(n.head, text, 0)
	}
	if n.job.plan.Action == rewrite.Rejected && !n.job.plan.RestsOnVariable() {
		return true, n.job.reject()
	}
	n.current = bytes.Clone(n.job.first.Text)
	if err := s.do(n.settings.Holding(n.current)); err != nil {
		return true, err
	}
	reply, err := s.call(n.head, n.prepare, mysqlwire.Results)
	if e, ok := serverError(err); ok {
		return true, n.job.asOriginal(e)
	} else if err != nil {
		return true, err
	}
	noise := n.job.first.Noise.Warnings(n.job.readUnder)
	reply.OK.HideWarnings(noise)
	s.relay.Deliver(reply)
	n.job.hideNoise(noise)
	return false, nil
}

func (s *conn) executeNamed(outer *mysqlrewrite.Statement, head []byte) (failed bool, err error) {
	n := s.named[outer.Name()]
	if n == nil { // a routine has prepared it, out of the proxy's sight
		return s.pass(head, outer.Text, mysqlrewrite.ChangesSettings|mysqlrewrite.ChangesTables)
	}
	if err := s.wake(&n.remembered, n, nil); err != nil {
		return true, err
	}
	n.head, n.execute, n.using = head, outer.Text, outer.Using()
	defer func() { n.head, n.execute, n.using = nil, nil, nil }()
	return s.runNamed(n, head, outer.Text)
}

func (n *named) send(j *job, q *mysqlrewrite.Query) error {
	var err error
	if n.prepare == nil {
		err = j.do(n.settings.Holding(q.Text))
	} else if !bytes.Equal(q.Text, n.current) {
		n.current = nil
		if err = j.asOf(n.settings, func() error { return j.do(n.settings.Holding(q.Text), string(n.prepare)) }); err == nil {
			n.current = bytes.Clone(q.Text)
		}
	}
	if err == nil {
		j.relay.Send(n.head, n.execute)
	}
	return err
}
