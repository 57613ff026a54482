package mysqlsession

import (
	"errors"
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// textCopies is how often a remembered text is held: as sent, as rewritten, and as the server has it.
const textCopies = 3

// keep counts a remembered text and its long data towards limits.memory, in place of what was counted for it before.
func (s *conn) keep(r *remembered, longData int) {
	s.kept -= r.kept
	r.kept = textCopies*len(r.sql) + longData
	s.kept += r.kept
}

// roomToKeep returns the client's error if limits.memory has no room for that many more bytes between commands.
func (s *conn) roomToKeep(bytes int) *mysqlwire.Error {
	return s.outOfMemory(s.client.Link.Memory().RoomToKeep(s.kept + bytes))
}

// cover waits for the memory to work on a statement, and holds it until the command ends. The statements of a script use the same.
func (s *conn) cover(weight int) error {
	return s.client.Link.Memory().CoverWork(weight, s.client.Link.ParkUntil)
}

// coverPlan is cover for the statement's plan. Where no rule enforces, a shortage must fail nothing, so the plan goes uncharged.
func (j *job) coverPlan() error {
	err := j.cover(j.statement.Weight())
	_, short := errors.AsType[*budget.Shortage](err)
	switch {
	case !short:
		return err
	case rewrite.MayEnforce(j.policy, policy.TableName{}):
		return j.outOfMemory(err)
	}
	return nil
}

// outOfMemory reports a shortage of limits.memory, and returns the client's error. For any other error it returns nil.
func (s *conn) outOfMemory(err error) *mysqlwire.Error {
	shortage, ok := errors.AsType[*budget.Shortage](err)
	if !ok {
		return nil
	}
	why := &rewrite.Rejection{Cause: rewrite.Limit, Why: shortage.Error()}
	s.client.Report.Opaque(s.origin(), why, rewrite.Rejected)
	return &mysqlwire.Error{Code: mysqlwire.CodePacketTooLarge, State: "42000", Message: why.Error()}
}

// tooLarge reports something that the relay had no room for, and returns the client's error.
func (s *conn) tooLarge(what string, limit int, cause error) *mysqlwire.Error {
	if e := s.outOfMemory(cause); e != nil {
		return e
	}
	return s.overLimit(mysqlwire.CodePacketTooLarge, what+" is larger than limits.statement_size (%d bytes)", limit)
}

// dropped answers a command of which the relay has kept only the start.
func (s *conn) dropped(start []byte, cause error) error {
	e := s.tooLarge("the message", s.policy.Limits.StatementSize, cause)
	if id, ok := s.statementID(start); ok && start[0] == mysqlwire.ComStmtSendLongData {
		return s.loseLongData(id, e)
	}
	s.relay.Fail(e)
	if mysqlwire.ShapeOf(start[0]) == mysqlwire.NoReply { // The client is not listening for the error.
		return e
	}
	if id, ok := s.statementID(start); ok && isExecution(start[0]) {
		return s.resetLongData(id)
	}
	s.lastPrepared = 0
	return nil
}

func isExecution(kind byte) bool {
	return kind == mysqlwire.ComStmtExecute || kind == mysqlwire.ComBulkExecute
}

func (s *conn) statementID(command []byte) (uint32, bool) {
	id, ok := mysqlwire.StatementID(command)
	if id == mysqlwire.LastStatement { // The server's last statement may be one of the proxy's.
		id = s.lastPrepared
	}
	return id, ok
}

// addLongData keeps long data until the execution, since the variant that it is for is not known yet.
func (s *conn) addLongData(id uint32, p *prepared, command []byte) error {
	if e := s.roomToKeep(len(command)); e != nil {
		return s.loseLongData(id, e)
	}
	size := p.args.AddLongData(command)
	s.keep(&p.remembered, size)
	if limit := s.policy.Limits.StatementSize; size > limit {
		return s.loseLongData(id, s.tooLarge("the long data", limit, nil))
	}
	return nil
}

// loseLongData makes a statement's next execution fail. The server does the same, since long data has no reply.
func (s *conn) loseLongData(id uint32, e *mysqlwire.Error) error {
	if len(s.lostLongData) >= s.policy.Limits.PreparedStatements {
		return fmt.Errorf("too many statements have lost their long data: %s", e.Message)
	}
	if s.lostLongData == nil {
		s.lostLongData = map[uint32]*mysqlwire.Error{}
	}
	s.lostLongData[id] = e
	s.releaseArguments(s.prepared[id])
	return nil
}

// afterLostLongData deals with a command for a statement that has lost long data, and reports whether it is done with.
func (s *conn) afterLostLongData(id uint32, kind byte) (bool, error) {
	e := s.lostLongData[id]
	switch {
	case e == nil:
	case isExecution(kind):
		s.relay.Fail(e)
		return true, s.resetLongData(id)
	case kind == mysqlwire.ComStmtSendLongData:
		return true, nil
	case kind == mysqlwire.ComStmtReset || kind == mysqlwire.ComStmtClose:
		delete(s.lostLongData, id)
	}
	return false, nil
}

// resetLongData drops the long data of an execution that did not run, which the next would otherwise get.
func (s *conn) resetLongData(id uint32) error {
	delete(s.lostLongData, id)
	s.releaseArguments(s.prepared[id])
	reset := []byte{mysqlwire.ComStmtReset, 0, 0, 0, 0}
	mysqlwire.SetStatementID(reset, id)
	_, err := s.call(reset, nil, mysqlwire.Single)
	return ignoreServerError(err)
}

// releaseArguments drops what is bound to a statement, which may be nil.
func (s *conn) releaseArguments(p *prepared) {
	if p != nil {
		p.args.Release()
		s.keep(&p.remembered, 0)
	}
}

// dropPrepared forgets a statement of the binary protocol, if it is remembered.
func (s *conn) dropPrepared(id uint32) {
	if p := s.prepared[id]; p != nil {
		s.kept -= p.kept
		delete(s.prepared, id)
	}
}

// dropNamed forgets a statement that PREPARE has made, if it is remembered.
func (s *conn) dropNamed(name string) {
	if n := s.named[name]; n != nil {
		s.kept -= n.kept
		delete(s.named, name)
	}
}
