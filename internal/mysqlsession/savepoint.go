package mysqlsession

import (
	"errors"
	"io"

	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A savepoint is a place that the session's writes can be taken back to.
type savepoint struct {
	*conn
	// own is set in autocommit, where it is a transaction of the proxy's. That is
	// opened by turning autocommit off, since START TRANSACTION would release LOCK TABLES.
	own bool
}

// atomically runs work under a savepoint, and takes its writes back if it fails.
// errNoSavepoint wraps the server error for setting one.
func (s *conn) atomically(work func(savepoint) (result, error)) (result, error) {
	sp, err := s.begin()
	if e, ok := serverError(err); ok && !transient(e) {
		return result{}, errors.Join(errNoSavepoint, e)
	} else if err != nil {
		return result{}, err
	}
	out, err := work(sp)
	if err == nil {
		err = sp.commit()
	}
	if _, failed := serverError(err); failed {
		if broken := sp.abandon(); broken != nil {
			err = broken
		}
	}
	if err == nil {
		const transaction = mysqlwire.StatusInTransaction | mysqlwire.StatusAutocommit
		status, _ := s.relay.Status()
		out.reply.OK.Status = out.reply.OK.Status&^transaction | status&transaction
	}
	return out, err
}

var errNoSavepoint = errors.New("no savepoint")

func (s *conn) begin() (savepoint, error) {
	alone := func() bool {
		status, known := s.relay.Status()
		return known && status&(mysqlwire.StatusInTransaction|mysqlwire.StatusAutocommit) == mysqlwire.StatusAutocommit
	}
	if !alone() {
		if err := s.do("SAVEPOINT fenceproxy"); err != nil || !alone() { // its OK brings the status up to date
			return savepoint{conn: s}, err
		}
	}
	return savepoint{s, true}, s.do("SET autocommit = 0")
}

func (sp savepoint) commit() error {
	if sp.relay.ClientGone() {
		return &wire.Error{Side: wire.Client, Err: io.EOF} // the server rolls back when the link closes
	}
	if sp.own {
		return sp.do("SET autocommit = 1") // which commits
	}
	return ignoreServerError(sp.do("RELEASE SAVEPOINT fenceproxy"))
}

// undo takes the writes back, and keeps the savepoint.
func (sp savepoint) undo() error {
	if sp.own {
		return mustSucceed(sp.do("ROLLBACK AND NO CHAIN NO RELEASE"))
	}
	err := sp.do("ROLLBACK TO SAVEPOINT fenceproxy")
	// After a deadlock the whole transaction is gone, and the savepoint with it.
	if e, ok := serverError(err); ok && (e.Code == mysqlwire.CodeDoesNotExist || e.Code == mysqlwire.CodeWrongXAState) {
		return nil
	}
	return mustSucceed(err)
}

func (sp savepoint) abandon() error {
	if err := sp.undo(); err != nil {
		return err
	}
	if sp.own {
		return mustSucceed(sp.do("SET autocommit = 1"))
	}
	return ignoreServerError(sp.do("RELEASE SAVEPOINT fenceproxy"))
}

// markInsertID and rewindInsertID stand in for a savepoint of LAST_INSERT_ID(), if the statement's rows need one.
func (j *job) markInsertID() error {
	if !j.plan.ReadsInsertID() {
		return nil
	}
	return j.do("SET @fenceproxy_insert_id = LAST_INSERT_ID()")
}

func (j *job) rewindInsertID() error {
	if !j.plan.ReadsInsertID() {
		return nil
	}
	return j.do("DO LAST_INSERT_ID(@fenceproxy_insert_id)")
}
