package mysqlsession

import (
	"cmp"
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// ignore runs INSERT IGNORE as it is, for it can write nothing foreign, and a guard would fire update
// triggers and take exclusive locks. Only if it has skipped rows does the proxy ask whose they were.
func (j *job) ignore() (result, error) {
	if j.plan.TrustsKeys && j.oneRow() { // It is refused only if the keys have changed, and then it has written nothing.
		tx := transaction{job: j, kind: noUndo}
		return tx.ignore()
	}
	return j.atomically((*transaction).ignore)
}

func (tx *transaction) ignore() (result, error) {
	if !tx.oneRow() && !tx.undoable() && !tx.plan.TrustsKeys {
		safe, err := tx.looksSafe()
		if err != nil {
			return result{}, err
		}
		if !safe { // Only a guard stops a batch at the foreign row.
			return tx.fallBack()
		}
	}
	tx.open()
	if !tx.oneRow() {
		err := tx.opened()
		if err != nil {
			return result{}, err
		}
	}
	run, err := tx.launch(&tx.first, tx.overflow())
	if err != nil {
		return result{}, err
	}
	// Where rows may have been skipped, what the next step needs is asked for in one write with the warnings.
	reply, err := run.listIfAny()
	var early earlyReads
	if err == nil && run.warnings != nil && (!tx.oneRow() || (result{reply: reply}).written() == 0) {
		early = tx.readEarly()
	}
	out, err := run.result()
	if err != nil {
		return out, err
	}
	tx.wrote = out.written() > 0
	keys, skipped := tx.duplicates(out)
	if !skipped {
		return out, nil
	}
	err = tx.opened()
	if err == nil && tx.plan.TrustsKeys {
		err = tx.checkKeys(early.definition)
	}
	if err != nil || tx.plan.TrustsKeys || !tx.plan.Skips() {
		return out, err
	}
	own, err := tx.skippedOwnRows(keys, early)
	if own || err != nil && !unanswerable(err) {
		return out, err
	}
	return tx.probe(out)
}

// earlyReads are the questions that can be asked before the warnings have told which keys collided.
type earlyReads struct {
	definition *answer
	sent       *mysqlrewrite.Sent
	posted     reads
}

func (tx *transaction) readEarly() (early earlyReads) {
	switch {
	case tx.plan.TrustsKeys:
		early.definition = tx.post(tx.plan.Target.DefinitionQuery())
	case tx.kind == byRollback: // Its snapshot is newer than the rows that were met, so these reads need no lock.
		early.sent = tx.sent()
	}
	if early.sent != nil {
		early.posted = tx.postReads(early.sent, everywhere, mysqlrewrite.NoLock)
	}
	return early
}

// looksSafe reports whether a read before the statement finds no row out of reach in its way.
func (tx *transaction) looksSafe() (bool, error) {
	sent := tx.sent()
	if sent == nil || !sent.Whole {
		return false, nil
	}
	found, err := tx.matches(tx.peek(sent))
	if unanswerable(err) || hasCode(err, mysqlwire.CodeLockWaitTimeout) {
		return false, nil
	}
	return tx.outOfReach(found, false) == nil, err
}

// duplicates reports whether rows may have been skipped for their keys and, if the warnings tell, which keys.
func (j *job) duplicates(out result) (keys []string, skipped bool) {
	if j.oneRow() && out.written() > 0 {
		return nil, false
	}
	known := len(out.conditions) == int(out.reply.OK.Warnings)
	for _, condition := range out.conditions {
		if condition[1] != "1062" && condition[1] != "1586" {
			continue
		}
		key := j.plan.KeyIn(condition[2])
		known, skipped = known && key != "", true
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if !known {
		return nil, true
	}
	// MariaDB has a mode in which duplicates give no warning.
	return keys, skipped || out.written() < uint64(j.plan.RowCount())
}

// skippedOwnRows reports whether a read by the keys that collided, or by all if those are unknown, finds a row within reach for each sent row.
func (tx *transaction) skippedOwnRows(keys []string, early earlyReads) (bool, error) {
	sent := early.sent
	if sent == nil {
		sent = tx.sent()
	}
	if sent == nil || len(keys) == 0 && !sent.Whole || slices.ContainsFunc(keys, func(key string) bool { return !sent.Covers(key) }) {
		return false, nil
	}
	collided := func(at mysqlrewrite.Spot) bool { return len(keys) == 0 || slices.Contains(keys, sent.KeyName(at)) }
	if early.posted == nil {
		// The client's snapshot may be older than the rows that the statement has met. It holds shared locks on those already.
		early.posted = tx.postReads(sent, collided, mysqlrewrite.SharedLock)
	}
	found, err := tx.matches(early.posted)
	if err != nil {
		return false, err
	}
	var own bool
	tx.workOn(found, func() {
		found = slices.DeleteFunc(found, func(m mysqlrewrite.Match) bool { return !collided(m.Spot) })
		own = len(found) > 0 && firstOutOfReach(found, true) == nil && explainsEachRow(found)
	})
	return own, nil
}

// explainsEachRow reports whether each sent row has met a stored one.
func explainsEachRow(found []mysqlrewrite.Match) bool {
	// The rows of a query share their spots, so a spot can have both a row and none.
	absent := map[mysqlrewrite.Spot]bool{}
	for _, m := range found {
		absent[m.Spot] = absent[m.Spot] || m.Absent
	}
	explained := map[int]bool{}
	for at := range absent {
		explained[at.Row] = explained[at.Row] || !absent[at]
	}
	return !slices.ContainsFunc(found, func(m mysqlrewrite.Match) bool { return !explained[m.Row] })
}

// probe lets the server find the rows that were skipped.
func (tx *transaction) probe(out result) (result, error) {
	crossed, err := tx.dryRun(&out)
	if crossed && tx.plan.SeesOwnInserts() && tx.undoable() {
		// The first run's rows may be the cause. Taking them back comes second, since they lose their ids by it.
		err = cmp.Or(tx.disarm(), tx.forgetCrossing())
		if err == nil {
			err = tx.undo()
		}
		if err != nil {
			return out, err
		}
		crossed, err = tx.dryRun(&out)
		if !crossed && err == nil {
			return tx.rerunIgnore()
		}
	}
	if crossed {
		return out, tx.refuse()
	}
	return out, err
}

// dryRun runs the statement again with a guard, and takes that run back if it can. It reports whether the guard stopped it.
func (tx *transaction) dryRun(out *result) (crossed bool, err error) {
	before := []string{"SET @fenceproxy_next_id = LAST_INSERT_ID()", "SAVEPOINT fenceproxy_probe"}
	after := []string{"ROLLBACK TO SAVEPOINT fenceproxy_probe", "DO LAST_INSERT_ID(@fenceproxy_next_id)"}
	if !tx.undoable() {
		before, after = nil, nil
	}
	err = tx.do(before...)
	if err == nil {
		err = tx.rewindInsertID()
	}
	if err != nil {
		return false, err
	}
	second, err := tx.runCapturing(mysqlwire.DropRows)
	switch {
	case tx.tripped(err) == mysqlrewrite.OutOfReach:
		return true, nil
	case unanswerable(err): // The login may not update, for one.
		tx.leaveUnverified("the login may not run the guard that tells whose rows it skipped: that needs UPDATE, and SELECT on the tenant column")
	case err != nil:
		return false, err
	case !tx.undoable() && tx.oneRow() && second.written() > 0: // The row in its way has gone, and the insert stays.
		*out = second
	}
	return false, tx.do(after...)
}

func (tx *transaction) rerunIgnore() (result, error) {
	err := tx.rewindInsertID()
	if err != nil {
		return result{}, err
	}
	return tx.runListed(&tx.first, mysqlwire.DropRows)
}
