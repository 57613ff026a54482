package mysqlsession

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A pipeline is the commands that have been sent, and whose replies are unread.
// They go out in one write, and each of them runs even if the one before it has failed.
type pipeline struct {
	owed   []*answer
	behind int // the bytes that were sent after the first of them
}

// pipelineBytes is as much as a socket takes while its peer is not reading. A server does not read
// while it writes a reply, so a longer write could wait for a server that is waiting for the proxy.
const pipelineBytes = 32 << 10

// An answer is the reply to one command of a pipeline.
type answer struct {
	session  *conn
	ticket   mysqlwire.Ticket
	shape    mysqlwire.Shape
	overflow mysqlwire.Overflow

	reply *mysqlwire.Reply
	err   error
}

// post sends a statement of the proxy's own, and does not wait.
// The caller must wait for it, or for a later one, before anything is relayed to the client.
func (s *conn) post(sql string) *answer {
	return s.postCommand(s.relay.QueryHead(), []byte(sql), mysqlwire.Results)
}

func (s *conn) postCommand(head, body []byte, shape mysqlwire.Shape) *answer {
	if len(s.pipeline.owed) > 0 {
		s.pipeline.behind += len(body)
	}
	if s.pipeline.behind > pipelineBytes {
		s.collect()
	}
	s.interposed = true
	s.relay.Send(head, body)
	return s.expect(shape)
}

// expect adds the command that has just been sent to the pipeline.
func (s *conn) expect(shape mysqlwire.Shape) *answer {
	a := &answer{session: s, ticket: s.relay.Ticket(), shape: shape}
	s.pipeline.owed = append(s.pipeline.owed, a)
	return a
}

// wait reads every reply that is owed, and returns this one. After a server error it returns the reply too.
func (a *answer) wait() (*mysqlwire.Reply, error) {
	a.session.collect()
	return a.reply, a.err
}

// rows is wait for a query.
func (a *answer) rows() ([][]string, error) {
	reply, err := a.wait()
	if err != nil {
		return nil, err
	}
	return reply.Rows(), nil
}

// firstFailure waits, and returns the error of the first of these commands that failed.
func firstFailure(answers ...*answer) error {
	for _, a := range answers {
		_, err := a.wait()
		if err != nil {
			return err
		}
	}
	return nil
}

// collect reads the replies that are owed. If the connection fails, that is the error of them all.
func (s *conn) collect() {
	owed := s.pipeline.owed
	s.pipeline = pipeline{}
	for _, a := range owed {
		broken := a.read()
		if broken == nil {
			continue
		}
		for _, a := range owed {
			a.err = broken
		}
		return
	}
}

func (a *answer) read() (broken error) {
	s := a.session
	limit := s.holdLimit()
	s.relay.Redeem(a.ticket)
	a.reply, broken = s.relay.HoldRows(a.shape, limit, a.overflow)
	if errors.Is(broken, mysqlwire.ErrTooLong) {
		s.relay.Fail(s.tooLarge("a reply", limit, broken))
	}
	if broken != nil {
		return broken
	}
	s.lastError = a.reply.Err
	if a.reply.Err != nil {
		a.err = a.reply.Err
	}
	if hasCode(a.err, mysqlwire.CodeDeadlock) {
		s.deadlock = a.reply.Err
	}
	return nil
}

func (s *conn) holdLimit() int { return max(s.policy.Limits.StatementSize, 1<<20) }

// orDeadlock returns the deadlock that any command of the job has met, in place of success or of another server error.
// That has rolled the transaction back, and Galera tells it to whichever statement comes next.
func (s *conn) orDeadlock(err error) error {
	if s.deadlock == nil || ignoreServerError(err) != nil {
		return err
	}
	return s.deadlock
}

// insist runs a step that puts the session back as the client believes it to be. A KILL QUERY, a timeout
// or a deadlock that lands on it is meant for the client's statement, so the step runs again.
// If it returns a server error, the caller must deal with that or pass it to mustSucceed.
func insist(step func() error) error {
	const tries, otherTries = 100, 3
	for try := 1; ; try++ {
		err := step()
		_, failed := serverError(err)
		if !failed || try == tries || try >= otherTries && !interrupted(err) {
			return err
		}
	}
}

// interrupted reports whether a statement was stopped by KILL QUERY or by a limit on its time.
func interrupted(err error) bool {
	const mariaTimeout, mysqlTimeout = 1969, 3024
	return hasCode(err, mysqlwire.CodeInterrupted, mariaTimeout, mysqlTimeout)
}

// hasCode reports whether err is a server error with one of these codes.
func hasCode(err error, codes ...uint16) bool {
	e, ok := serverError(err)
	return ok && slices.Contains(codes, e.Code)
}
