package mysqlsession

import (
	"sync"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

var malformed = &mysqlwire.Error{Code: mysqlwire.CodeMalformedPacket, State: "HY000", Message: "Malformed communication packet."}

// A workspace is the memory that a command with an upsert needs. Idle sessions have none.
type workspace struct {
	job     job
	text    textChannel
	command []byte
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// borrow returns a workspace, and the command in memory that later reads leave alone.
func borrow(command []byte, own bool) (*workspace, []byte) {
	w := workspaces.Get().(*workspace)
	if !own {
		w.command = append(w.command[:0], command...)
		command = w.command
	}
	return w, command
}

// release lets a workspace that has held a large command go to the collector.
func (w *workspace) release(command []byte) {
	w.job.conn = nil
	if len(command) <= wire.Window {
		workspaces.Put(w)
	}
}

func (s *conn) query(command []byte, own bool) error {
	head, sql, ok := s.relay.QueryText(command)
	if !ok {
		s.relay.Fail(malformed)
		return nil
	}
	hints := s.prescan(sql, s.writes.Updates)
	inserts := s.writes.Inserts && s.mayInsert(sql)
	if hints&mysqlrewrite.MayUpsert == 0 && !inserts {
		_, err := s.pass(head, sql, hints)
		return err
	}
	w, command := borrow(command, own)
	defer w.release(command)
	w.text.head = command[:len(head)]
	err := s.script(w, command[len(head):])
	s.relay.More = false
	return err
}

// pass runs a text that holds no upsert.
func (s *conn) pass(head, sql []byte, hints mysqlrewrite.Hints) (failed bool, err error) {
	return s.passWith((*conn).forwardText, head, sql, hints)
}

// A forwarder sends a text, and streams the reply to the client.
type forwarder func(s *conn, head, sql []byte) (mysqlwire.Outcome, error)

func (s *conn) passWith(forward forwarder, head, sql []byte, hints mysqlrewrite.Hints) (failed bool, err error) {
	var outcome mysqlwire.Outcome
	if s.interposed {
		outcome, err = s.recall(forward, head, sql)
	} else {
		outcome, err = forward(s, head, sql)
	}
	s.apply(hints)
	return outcome.Failed, err
}

func (s *conn) forwardText(head, sql []byte) (mysqlwire.Outcome, error) {
	return s.forward(head, sql, mysqlwire.Results)
}

// forwardUnlessFailed returns a reply that is just an error, and does not pass it on.
func (s *conn) forwardUnlessFailed(head, sql []byte) (mysqlwire.Outcome, error) {
	s.relay.Send(head, sql)
	fails, err := s.relay.ReplyFails()
	if err != nil {
		return mysqlwire.Outcome{}, err
	}
	if !fails {
		return s.relay.Forward(mysqlwire.Results)
	}
	_, err = s.expect(mysqlwire.Results).wait()
	return mysqlwire.Outcome{Failed: true}, err
}

// passPiece runs one statement of a message that has been cut, if it holds no upsert.
// A syntax error quotes the text that comes after the fault, so the server words it again for the whole rest.
func (s *conn) passPiece(j *job, head []byte) (failed bool, err error) {
	text := j.statement.Text
	hints := s.prescan(text, false)
	if len(j.statement.Rest) == 0 {
		return s.pass(head, text, hints)
	}
	failed, err = s.passWith((*conn).forwardUnlessFailed, head, text, hints)
	if hasCode(err, mysqlwire.CodeParseError) {
		return true, j.asOriginal(s.lastError)
	}
	return failed, err
}

// script runs the statements of a message one by one, since each may change what the next
// means. The client gets the results as one chain, which stops at the first error as the server's does.
func (s *conn) script(w *workspace, sql []byte) error {
	j := &w.job
	for {
		settings, err := s.currentSettings()
		if err != nil {
			return s.withoutSettings(w.text.head, sql, err)
		}
		j.start(s, &w.text)
		j.read(sql, settings)
		rest := j.statement.Rest
		if !s.relay.MultiStatements && len(rest) > 0 {
			if !j.statement.Alone() {
				return s.answerError(s.scriptError(sql))
			}
			rest = nil
		}
		s.relay.More = len(rest) > 0
		failed, err := s.statement(j, w.text.head)
		if failed || err != nil || len(rest) == 0 {
			return s.answerError(err)
		}
		sql = rest
		s.facts.statement++
	}
}

// withoutSettings deals with a text that cannot be read, since the server has failed to tell its settings.
func (s *conn) withoutSettings(head, sql []byte, failure error) error {
	if endsStatement(failure) || rewrite.MayEnforce(s.policy, policy.TableName{}) {
		return s.answerError(failure)
	}
	why := &rewrite.Rejection{Cause: rewrite.Syntax, Why: "the server did not tell the session's settings"}
	s.client.Report.Outcome(s.origin(), rewrite.OpaqueOutcome(s.policy, why))
	s.relay.More = false
	_, err := s.pass(head, sql, s.prescan(sql, false)|mysqlrewrite.ChangesTables)
	return err
}

// scriptError is for several statements where only one may stand. The server words the error, and runs nothing.
func (s *conn) scriptError(sql []byte) error {
	e, err := s.prepareError(sql)
	if err != nil {
		return err
	}
	if e == nil {
		e = &mysqlwire.Error{Code: mysqlwire.CodeParseError, State: "42000", Message: "fenceproxy: several statements stand where one may"}
	}
	return e
}

// statement runs one statement of a script. If the error is a server error, the client has yet to hear it.
func (s *conn) statement(j *job, head []byte) (failed bool, err error) {
	statement := &j.statement
	if statement.Kind == mysqlrewrite.Execute || statement.Kind == mysqlrewrite.ExecuteImmediate {
		sources := tenant.SourcesOf(s.policy, s.role, tenant.Variable)
		j.work(len(j.message), func(*job) { s.claim = statement.Claim(sources) })
		defer func() { s.claim = tenant.Claim{} }()
	}
	switch statement.Kind {
	case mysqlrewrite.Prepare, mysqlrewrite.ExecuteImmediate:
		return s.fromSource(statement, head)
	case mysqlrewrite.Execute:
		return s.executeNamed(statement, head)
	case mysqlrewrite.Deallocate:
		failed, err = s.pass(head, statement.Text, 0)
		if !failed {
			s.dropNamed(statement.Name())
		}
		return failed, err
	case mysqlrewrite.Plain:
		if !statement.Compound {
			return s.passPiece(j, head)
		}
	default:
	}
	err = j.makePlan()
	if err != nil {
		return true, err
	}
	if !j.statement.Compound || !s.relay.MultiStatements {
		return j.perform()
	}
	err = s.setMultiStatements(mysqlwire.MultiStatementsOff)
	if err != nil {
		return true, err
	}
	failed, err = j.perform()
	if ignoreServerError(err) == nil {
		broken := mustSucceed(insist(func() error { return s.setMultiStatements(mysqlwire.MultiStatementsOn) }))
		if broken != nil {
			return true, broken
		}
	}
	return failed, err
}

func (s *conn) setMultiStatements(option byte) error {
	_, err := s.call([]byte{mysqlwire.ComSetOption, option, 0}, nil, mysqlwire.Single)
	return err
}

// A textChannel runs statements as COM_QUERY, with the attributes that the client's had.
type textChannel struct{ head []byte }

func (t *textChannel) send(j *job, q *mysqlrewrite.Query) error {
	j.relay.Send(t.head, q.Text)
	return nil
}
