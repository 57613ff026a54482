package mysqlsession

import (
	"bytes"
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// maxVariants bounds the further statements that one prepared statement keeps on the server.
const maxVariants = 4

// A remembered is a text that the client has prepared, by either protocol.
type remembered struct {
	hints mysqlrewrite.Hints
	calls bool // it may read ROW_COUNT() in a routine
	kept  int  // its part of the connection's
	// The rest is for a text that the policy has a say in, or may have after a reload.
	sql         []byte
	wakers      mysqlrewrite.Writes    // if any is set, the text matters only while the policy fences one of those
	settings    *mysqlrewrite.Settings // at the time; nil if they were not known
	settingsEra int
	job         *job // nil until the policy has a say
}

// A prepared is a statement of the binary protocol. The client knows it by the id of the text that was
// prepared first. Should the plan call for another text, that is prepared beside it.
type prepared struct {
	remembered
	args     mysqlwire.Arguments
	first    variant
	variants []variant            // the one used last comes last
	last     *mysqlwire.Statement // the one that ran last, whose cursor a fetch is for
	scratch  []byte
}

type variant struct {
	*mysqlwire.Statement
	sql []byte
}

// remember returns nil if the proxy may forget the text.
func (s *conn) remember(sql []byte, own bool) (*remembered, error) {
	hints := s.prescan(sql, true)
	wakers := mysqlrewrite.Writes{Updates: hints&mysqlrewrite.MayUpsert != 0}
	// A plain INSERT, which only a reload to strict would fence, must never be what takes a connection to its limit.
	hasRoom := len(s.prepared)+len(s.named) < s.policy.Limits.PreparedStatements/2
	if hasRoom || wakers.Updates || s.writes.Inserts {
		wakers.Inserts = s.mayInsert(sql)
	}
	if wakers.Inserts {
		hints |= mysqlrewrite.MayUpsert
	}
	if mysqlrewrite.MayReadCounts(sql) { // As a job it can be given the counts that the proxy's statements have changed.
		hints |= mysqlrewrite.MayUpsert
	}
	if hints == 0 {
		return nil, nil
	}
	r := &remembered{hints: hints, calls: mysqlrewrite.ReadsCountUnseen(sql, s.lexing()), settings: s.settings, settingsEra: s.settingsEra}
	if limit := s.policy.Limits.PreparedStatements; len(s.prepared)+len(s.named) >= limit {
		return nil, s.overLimit(mysqlwire.CodeTooManyPrepared, "the connection has limits.prepared_statements (%d) open: close some", limit)
	}
	if r.hints&mysqlrewrite.MayUpsert != 0 {
		if e := s.roomToKeep(textCopies * len(sql)); e != nil {
			return nil, e
		}
		if s.prescan(sql, false)&mysqlrewrite.MayUpsert == 0 && !mysqlrewrite.MayReadCounts(sql) {
			r.wakers = wakers
		}
		r.sql = sql
		if !own {
			r.sql = bytes.Clone(sql)
		}
	}
	return r, nil
}

// dormant reports whether a policy that fences those writes has no say in the text.
func (r *remembered) dormant(fenced mysqlrewrite.Writes) bool {
	woken := r.wakers.Updates && fenced.Updates || r.wakers.Inserts && fenced.Inserts
	return r.wakers != mysqlrewrite.Writes{} && !woken
}

// matters reports whether a policy that fences those writes has a say in the text.
func (r *remembered) matters(fenced mysqlrewrite.Writes) bool {
	return r.sql != nil && !r.dormant(fenced)
}

var errPrepareAgain = &mysqlwire.Error{
	Code: mysqlwire.CodePrepareAgain, State: "HY000",
	Message: `fenceproxy: the policy now has updates = "fence" or other_tenant = "strict", and this statement was prepared under settings that are gone: prepare it again`,
}

// wake gives a remembered text a plan that holds now, if the policy has a say in it.
func (s *conn) wake(r *remembered, c channel, args *mysqlwire.Arguments) error {
	err := s.reread(r, c, args)
	if err != nil || r.job == nil {
		return err
	}
	return r.job.makePlan()
}

// reread gives a remembered text a job that was read for the writes which the policy now fences, if the policy has a say in it.
func (s *conn) reread(r *remembered, c channel, args *mysqlwire.Arguments) (err error) {
	if r.job != nil && r.job.readWrites == s.writes {
		return nil
	}
	r.job = nil
	if !r.matters(s.writes) {
		return nil
	}
	if r.settings == nil && r.settingsEra != s.settingsEra {
		return errPrepareAgain
	} else if r.settings == nil {
		r.settings, err = s.currentSettings()
		if err != nil {
			return err
		}
	}
	j := &job{args: args}
	j.start(s, c)
	j.read(r.sql, r.settings)
	if !j.statement.Alone() {
		return s.scriptError(r.sql)
	}
	r.job = j
	return nil
}

func (s *conn) prepare(command []byte, own bool) error {
	s.lastPrepared, s.saved = 0, savedDiagnostics{}
	r, err := s.remember(command[1:], own)
	if err != nil {
		return s.answerError(err)
	}
	if r == nil {
		outcome, err := s.forward(command, nil, mysqlwire.Prepared)
		s.lastPrepared = outcome.Statement
		s.dropPrepared(outcome.Statement) // one that a failed COM_CHANGE_USER has freed
		return err
	}
	p := &prepared{remembered: *r}
	if p.sql == nil {
		s.relay.Send(command, nil)
	}
	return s.answerError(s.prepareRemembered(p))
}

func (s *conn) prepareRemembered(p *prepared) error {
	if err := s.wake(&p.remembered, p, &p.args); err != nil {
		return err
	}
	p.first.sql = p.sql
	j := p.job
	if j != nil && j.plan.Action == rewrite.Rejected && !j.plan.RestsOnVariable() {
		return j.reject()
	}
	if j != nil && !j.first.Subset { // otherwise only the app's own text has the parameters that it must be told of
		p.first.sql = bytes.Clone(j.first.Text)
	}
	if p.sql != nil {
		s.relay.Send([]byte{mysqlwire.ComStmtPrepare}, p.first.sql)
	}
	reply, err := s.expect(mysqlwire.Prepared).wait()
	err = ignoreServerError(err)
	if err == nil && reply.Err != nil && !bytes.Equal(p.first.sql, p.sql) {
		// Let the app's own text speak. If the server takes it, each execution sees to the rest, and never runs it unplanned.
		p.first.sql = p.sql
		reply, err = s.prepareOwn(p.sql)
	}
	if err != nil {
		return err
	}
	if j != nil && !bytes.Equal(p.first.sql, p.sql) {
		reply.HidePrepareWarnings(j.first.Noise.Warnings(j.readUnder))
	}
	s.relay.Deliver(reply)
	if reply.Err == nil {
		if s.prepared == nil {
			s.prepared = map[uint32]*prepared{}
		}
		p.first.Statement, p.args.Params = reply.Prepared(), reply.Params
		s.dropPrepared(p.first.ID)
		s.prepared[p.first.ID], s.lastPrepared = p, p.first.ID
		s.keep(&p.remembered, 0)
	}
	return nil
}

// statementCommand handles the commands that start with a statement's id.
func (s *conn) statementCommand(command []byte, own bool) error {
	kind := command[0]
	id, ok := s.statementID(command)
	if !ok { // a server might read past the end, and find an id there
		s.relay.Fail(malformed)
		return nil
	}
	mysqlwire.SetStatementID(command, id)
	if done, err := s.afterLostLongData(id, kind); done {
		return err
	}
	p := s.prepared[id]
	executes := isExecution(kind)
	if executes && s.interposed && p != nil && p.calls {
		command, own = bytes.Clone(command), true // The reply below may overwrite the connection's buffer.
		err := s.restoreRowCount()
		if err != nil {
			return err
		}
	}
	switch {
	case p == nil:
	case kind == mysqlwire.ComStmtClose:
		s.dropPrepared(id)
		for _, v := range p.variants {
			s.relay.CloseStatement(v.ID)
		}
	case kind == mysqlwire.ComStmtReset:
		s.releaseArguments(p)
	case p.sql == nil:
	case executes:
		return s.answerError(s.execute(p, command, own))
	case kind == mysqlwire.ComStmtFetch && p.last != nil:
		mysqlwire.SetStatementID(command, p.last.ID)
	case kind == mysqlwire.ComStmtSendLongData:
		return s.addLongData(id, p, command)
	}
	_, err := s.forward(command, nil, mysqlwire.ShapeOf(kind))
	if executes {
		s.saved, s.interposed = savedDiagnostics{}, false
		if p != nil {
			s.apply(p.hints)
		}
	}
	return err
}

func (s *conn) execute(p *prepared, command []byte, own bool) error {
	w, command := borrow(command, own)
	defer w.release(command)
	defer s.releaseArguments(p)
	if !s.relay.Bind(&p.args, command) {
		return malformed
	}
	if err := s.wake(&p.remembered, p, &p.args); err != nil {
		return err
	}
	if p.job != nil {
		_, err := p.job.perform()
		return err
	}
	s.saved, s.interposed = savedDiagnostics{}, false
	p.scratch = s.relay.Execute(p.first.Statement, &p.args, p.scratch)
	_, err := s.relay.Forward(mysqlwire.Results)
	s.apply(p.hints)
	return err
}

func (p *prepared) send(j *job, q *mysqlrewrite.Query) error {
	if q.Subset && p.args.Sets() == 0 || j.statement.Params() != p.args.Params {
		return malformed
	}
	statement, err := p.variant(j, q.Text)
	p.last = statement
	switch {
	case err != nil:
	case q.Subset:
		j.relay.ExecuteWith(statement, &p.args, j.set, q.Params)
	default:
		p.scratch = j.relay.Execute(statement, &p.args, p.scratch)
	}
	return err
}

// variant returns the server's statement for a text, which it prepares if need be.
func (p *prepared) variant(j *job, sql []byte) (*mysqlwire.Statement, error) {
	if bytes.Equal(sql, p.first.sql) {
		return p.first.Statement, nil
	}
	if at := slices.IndexFunc(p.variants, func(v variant) bool { return bytes.Equal(v.sql, sql) }); at >= 0 {
		v := p.variants[at]
		p.variants = append(slices.Delete(p.variants, at, at+1), v)
		return v.Statement, nil
	}
	if len(p.variants) == maxVariants {
		j.relay.CloseStatement(p.variants[0].ID)
		p.variants = slices.Delete(p.variants, 0, 1)
	}
	var made *mysqlwire.Statement
	err := j.asOf(j.readUnder, func() error {
		reply, err := j.prepareOwn(sql)
		if err == nil {
			made = reply.Prepared()
			p.variants = append(p.variants, variant{made, bytes.Clone(sql)})
		}
		return err
	})
	return made, err
}
