package mysqlsession

import (
	"cmp"
	"strings"

	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// An undoKind is the way in which a statement's writes can be taken back.
type undoKind uint8

const (
	// noUndo is for a transaction that has no savepoints, such as one that has written to Aria.
	noUndo undoKind = iota
	// bySavepoint is for the client's transaction. The savepoint is never released, since the next one of its name replaces it.
	bySavepoint
	// byRollback is for autocommit, where the proxy opens a transaction of its own. It does
	// that by turning autocommit off, since START TRANSACTION would release LOCK TABLES.
	byRollback
)

// A transaction encloses one statement of the client's, and the proxy's own statements about it.
type transaction struct {
	*job
	kind    undoKind
	opening *answer // to the statement that turns autocommit off, once that has been sent
	commit  *answer // to the statement that turns it on again
	wrote   bool    // the statement has changed a row
}

var errRolledBack = &mysqlwire.Error{
	Code: mysqlwire.CodeDeadlock, State: "40001",
	Message: "fenceproxy: the statement had to be taken back in a transaction that has no savepoints, so all of that is rolled back; try restarting transaction",
}

// atomically runs work in a transaction, and takes its writes back if it fails. Whichever
// of the proxy's statements fails, it leaves autocommit and the client's transaction as they were.
func (j *job) atomically(work func(*transaction) (result, error)) (result, error) {
	// The proxy's transaction can meet deadlocks that one statement would not, and Galera retries only a
	// lone statement that loses to another node. So the proxy does the retrying.
	const tries = 32
	err := j.markInsertID()
	if err != nil {
		return result{}, err
	}
	for try := 1; ; try++ {
		tx, err := j.begin()
		if err != nil {
			return result{}, err
		}
		out, err := tx.end(work(tx))
		lost := hasCode(err, mysqlwire.CodeDeadlock, mysqlwire.CodeRecordChanged)
		if !lost || tx.kind != byRollback || j.final || !j.plan.Repeatable() || try == tries {
			return out, err
		}
		j.deadlock = nil
		err = cmp.Or(j.forgetCrossing(), j.rewindInsertID())
		if err != nil {
			return result{}, err
		}
	}
}

// begin sets the savepoint, if the client is in a transaction. In autocommit it sends nothing, and leaves that to open.
func (j *job) begin() (*transaction, error) {
	tx := &transaction{job: j, kind: byRollback}
	if j.inAutocommit() {
		return tx, nil
	}
	err := j.orDeadlock(j.do("SAVEPOINT fenceproxy"))
	const engineHasNone = 1178
	switch {
	case hasCode(err, engineHasNone, mysqlwire.CodeNotSupported):
		tx.kind = noUndo
	case err != nil:
		return nil, err
	case !j.inAutocommit(): // The status was unknown after an error, and the savepoint's OK has told it.
		tx.kind = bySavepoint
	}
	return tx, nil
}

func (s *conn) inAutocommit() bool {
	status, known := s.relay.Status()
	return known && status&(mysqlwire.StatusInTransaction|mysqlwire.StatusAutocommit) == mysqlwire.StatusAutocommit
}

// open starts the proxy's own transaction, if it needs one, with one SET that makes the other assignments too. It does not wait.
// A statement that is sent before opened has been called runs even if that SET is killed, and then commits.
func (tx *transaction) open(assignments ...string) {
	if tx.kind == byRollback && tx.opening == nil {
		tx.opening = tx.post("SET " + strings.Join(append(assignments, "autocommit = 0"), ", "))
	}
}

// opened waits for what open has sent, and returns its error.
func (tx *transaction) opened() error {
	if tx.opening == nil {
		return nil
	}
	return firstFailure(tx.opening)
}

// undoable reports whether undo takes back the statement's writes, and no others.
func (tx *transaction) undoable() bool { return tx.kind != noUndo && tx.plan.Target.Transactional() }

// overflow is for the statement's rows. A client must not be told that a statement has failed if its writes stay.
func (tx *transaction) overflow() mysqlwire.Overflow {
	if tx.undoable() {
		return mysqlwire.DropRows
	}
	return mysqlwire.PassRows
}

// end commits, or else rolls back and returns the error.
func (tx *transaction) end(out result, err error) (result, error) {
	err = tx.orDeadlock(err)
	committing := err == nil && tx.opening != nil
	if committing {
		err = tx.commitOwn(&out.reply.OK)
	}
	if _, failed := serverError(err); !failed {
		return out, err
	}
	undone := tx.undo()
	switch {
	case ignoreServerError(undone) != nil:
		return result{}, undone
	case tx.opening == nil:
		return result{}, cmp.Or(undone, err)
	case committing && !hasCode(err, mysqlwire.CodeDeadlock, mysqlwire.CodeCommitFailed) && tx.inAutocommit():
		return out, nil // The transaction never opened, or has committed in spite of the error.
	}
	return result{}, cmp.Or(tx.restoreAutocommit(), err)
}

// commitOwn commits the proxy's transaction, and makes the statement's OK the one that it would have got without that.
func (tx *transaction) commitOwn(ok *mysqlwire.OK) error {
	if tx.commit == nil {
		tx.commit = tx.post("SET autocommit = 1")
	}
	commit, err := tx.commit.wait()
	if err != nil {
		return err
	}
	commit.OK.Status |= mysqlwire.StatusAutocommit
	ok.Autocommitted(&commit.OK)
	if tx.inAutocommit() {
		return nil
	}
	// Galera has aborted the commit and then replayed it. It answers OK, but the SET has assigned nothing.
	return tx.restoreAutocommit()
}

func (tx *transaction) restoreAutocommit() error {
	return mustSucceed(insist(func() error { return tx.do("SET autocommit = 1") }))
}

// rollBackAll overrides completion_type, which could make a plain ROLLBACK close the connection.
const rollBackAll = "ROLLBACK AND NO CHAIN NO RELEASE"

// rollback returns the statement that takes back all since begin, or nothing if there is none.
func (tx *transaction) rollback() string {
	switch tx.kind {
	case byRollback:
		return rollBackAll
	case bySavepoint:
		return "ROLLBACK TO SAVEPOINT fenceproxy"
	default:
		return ""
	}
}

// undo takes the statement's writes back. It returns a server error only if the whole transaction has gone with them.
func (tx *transaction) undo() error {
	rollback := tx.rollback()
	whole := rollback == "" && tx.wrote && (tx.plan.Target == nil || tx.plan.Target.Transactional())
	tx.wrote = false
	if whole {
		rollback = rollBackAll
	} else if rollback == "" {
		return nil
	}
	err := insist(func() error { return tx.do(rollback) })
	if whole {
		return cmp.Or(mustSucceed(err), error(errRolledBack))
	}
	// A deadlock or a timeout can end the client's transaction, and the savepoint with it.
	if hasCode(err, mysqlwire.CodeDoesNotExist, mysqlwire.CodeWrongXAState) {
		err = nil
	}
	return tx.orDeadlock(mustSucceed(err))
}

// startOver is undo before the statement runs again.
func (tx *transaction) startOver() error {
	err := tx.undo()
	if err != nil {
		return err
	}
	return tx.rewindInsertID()
}

// markInsertID and rewindInsertID stand in for a savepoint of LAST_INSERT_ID(), if the statement's rows need one.
func (j *job) markInsertID() error {
	if !j.plan.UsesInsertID() {
		return nil
	}
	return j.do("SET @fenceproxy_insert_id = LAST_INSERT_ID()")
}

func (j *job) rewindInsertID() error {
	if !j.plan.UsesInsertID() {
		return nil
	}
	return j.do("DO LAST_INSERT_ID(@fenceproxy_insert_id)")
}
