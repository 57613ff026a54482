package mysqlsession

import (
	"bytes"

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

	head, execute []byte // of the EXECUTE in hand
}

// HoldsUpsert is for the planner.
func (s *conn) HoldsUpsert(name string) bool {
	n := s.named[name]
	return n != nil && n.job != nil && n.job.plan.NeedsProxy()
}

// fromSource runs PREPARE or EXECUTE IMMEDIATE. Only the server can say what their source comes to.
func (s *conn) fromSource(outer *mysqlrewrite.Statement, head []byte) (failed bool, err error) {
	source, err := s.row(outer.SourceQuery())
	if err != nil {
		return true, err
	}
	immediate, name := outer.Kind == mysqlrewrite.ExecuteImmediate, outer.Name()
	if old := s.named[name]; old != nil && !immediate { // even a PREPARE that fails drops the old statement
		s.dropNamed(name)
		if err := s.do(outer.Deallocation()); ignoreServerError(err) != nil {
			return true, err
		}
	}
	r, err := s.remember([]byte(source[0]), true)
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
		if n.execute = outer.WithSource(); n.job != nil {
			return n.job.perform()
		}
		return s.pass(head, outer.Text, n.hints)
	}
	n.prepare = outer.WithSource()
	if failed, err = s.prepareNamed(n, outer); !failed && err == nil && len(s.named) < s.policy.Limits.PreparedStatements {
		if s.named == nil {
			s.named = map[string]*named{}
		}
		s.named[name] = n
		s.keep(&n.remembered, 0)
	}
	return failed, err
}

func (s *conn) prepareNamed(n *named, outer *mysqlrewrite.Statement) (failed bool, err error) {
	if n.job == nil {
		return s.pass(n.head, outer.Text, 0)
	}
	if n.job.plan.Action == rewrite.Rejected {
		return true, n.job.reject()
	}
	n.current = bytes.Clone(n.job.first.Text)
	if err := s.do(n.settings.Holding(n.current)); err != nil {
		return true, err
	}
	reply, err := s.call(n.head, n.prepare, mysqlwire.Results)
	if e, ok := serverError(err); ok {
		return true, n.job.asOriginal(e)
	} else if err == nil {
		s.saved = savedDiagnostics{}
		s.relay.Deliver(reply)
	}
	return false, err
}

func (s *conn) executeNamed(outer *mysqlrewrite.Statement, head []byte) (failed bool, err error) {
	n := s.named[outer.Name()]
	if n == nil { // a routine has prepared it, out of the proxy's sight
		return s.pass(head, outer.Text, mysqlrewrite.ChangesSettings|mysqlrewrite.ChangesTables)
	}
	if err := s.wake(&n.remembered, n, nil); err != nil {
		return true, err
	}
	if n.job == nil {
		return s.pass(head, outer.Text, n.hints)
	}
	n.head, n.execute = head, outer.Text
	defer func() { n.head, n.execute = nil, nil }()
	return n.job.perform()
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
