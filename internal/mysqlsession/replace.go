package mysqlsession

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// errUnproven says that the app's own REPLACE has not run, or has been taken back. No client sees it.
var errUnproven = errors.New("the deletions of a REPLACE are not accounted for")

// replace runs the app's own REPLACE if it can prove that to delete only rows within reach, and otherwise goes row by row.
func (tx *transaction) replace() (result, error) {
	var found []mysqlrewrite.Match
	if tx.plan.Method == mysqlrewrite.Replace {
		out, err := tx.replaceAsSent(&found)
		if !errors.Is(err, errUnproven) {
			return out, err
		}
	}
	// What follows deletes by the table's keys, or trusts them.
	err := tx.holdKeys()
	switch {
	case err != nil:
		return result{}, err
	case tx.plan.Action == rewrite.Rejected:
		return result{}, tx.rejection()
	case tx.plan.Method != mysqlrewrite.Replace:
		return tx.runListed(&tx.first, tx.overflow())
	}
	foreign := tx.outOfReach(found, true)
	if foreign != nil && tx.kind == noUndo && stored(found) > 1 { // Own rows would be gone before the foreign one is met.
		return tx.refuseAsInsert(foreign)
	}
	out, err := tx.replaceRowByRow()
	if e, ok := serverError(err); ok && denies(e) && foreign != nil { // The guard needs UPDATE, and the refusal does not.
		return tx.refuseAsInsert(foreign)
	}
	return out, err
}

// holdKeys takes the table's metadata lock for the rest of the transaction, and makes the plan hold for the table as it then is.
func (tx *transaction) holdKeys() error {
	tx.open()
	target := tx.plan.Target
	lock := tx.post(tx.readUnder.Impatient(target.LockQuery()))
	definition := tx.post(target.DefinitionQuery())
	err := tx.orDeadlock(cmp.Or(tx.opened(), firstFailure(lock)))
	if hasCode(err, mysqlwire.CodeLockWaitTimeout) {
		// The wait must be the last command of its write, or the server would not notice a client that hangs up.
		definition, err = nil, tx.do(target.LockQuery())
	}
	if err != nil {
		return err
	}
	return tx.checkKeys(definition)
}

// replaceAsSent leaves in found the stored rows that it saw last.
func (tx *transaction) replaceAsSent(found *[]mysqlrewrite.Match) (result, error) {
	// Another round follows only if a further row has come to have the keys.
	const rounds = 8
	for range rounds {
		sent, target := tx.sent(), tx.plan.Target
		if sent == nil || !sent.Provable() {
			break
		}
		tx.open()
		// The snapshot of the client's transaction may be what has hidden a row.
		locks := *found != nil && tx.kind != byRollback
		looked := tx.look(sent, locks)
		err := tx.holdKeys()
		if err != nil {
			return result{}, err
		}
		if tx.plan.Method != mysqlrewrite.Replace {
			break
		}
		seen, err := tx.matches(looked)
		waited := hasCode(err, mysqlwire.CodeLockWaitTimeout) && !locks
		if waited || !target.SameTable(tx.plan.Target) {
			continue
		}
		nothingNew := *found != nil && stored(seen) <= stored(*found)
		*found = seen
		if err != nil || nothingNew || tx.outOfReach(seen, true) != nil {
			return result{}, orUnproven(err)
		}
		var upgrades bool
		tx.workOn(seen, func() { upgrades = sent.UpgradesLocks(seen) })
		if upgrades {
			// Going row by row gives the same result, unless it would fire a BEFORE INSERT trigger twice.
			triggers, err := tx.post(tx.plan.Target.TriggersQuery()).rows()
			if err != nil || len(triggers) == 0 {
				return result{}, orUnproven(err)
			}
		}
		out, err := tx.runProven(sent, seen)
		if !errors.Is(err, errUnproven) {
			return out, err
		}
		err = tx.startOver()
		if err != nil {
			return result{}, err
		}
	}
	return result{}, errUnproven
}

func (tx *transaction) look(sent *mysqlrewrite.Sent, locks bool) reads {
	if !locks {
		return tx.peek(sent)
	}
	return tx.postReads(sent, everywhere, mysqlrewrite.ExclusiveLock)
}

// stored counts the matches that have found a row.
func stored(found []mysqlrewrite.Match) (n int) {
	for _, m := range found {
		if !m.Absent {
			n++
		}
	}
	return n
}

// runProven locks the rows that have been seen, runs the statement, and reads those rows again.
func (tx *transaction) runProven(sent *mysqlrewrite.Sent, seen []mysqlrewrite.Match) (result, error) {
	taken := map[mysqlrewrite.Spot]bool{}
	tx.workOn(seen, func() {
		for _, m := range seen {
			if m.Absent {
				delete(taken, m.Spot)
			} else {
				taken[m.Spot] = true
			}
		}
	})
	wanted := func(at mysqlrewrite.Spot) bool { return taken[at] }
	// A deadlock ends the client's transaction, and what had been sent behind it would then run in autocommit.
	// The proxy's own transaction has autocommit off, so nothing there commits by itself.
	own := tx.kind == byRollback
	before := tx.postReads(sent, wanted, mysqlrewrite.ExclusiveLock)
	if !own || sent.Rows > 1 {
		locked, err := tx.matches(before)
		if err != nil || tx.outOfReach(locked, true) != nil {
			return result{}, orUnproven(err)
		}
	}
	tallyBefore := tx.askTally(before)
	run, err := tx.launch(&tx.first, mysqlwire.DropRows)
	if err != nil {
		return result{}, err
	}
	run.warnings = tx.post(showWarnings)
	tallyAfter := tx.askTally(before)
	var after reads
	var triggers reads
	if own || firstFailure(run.statement) == nil {
		after = tx.postReads(sent, wanted, mysqlrewrite.ExclusiveLock)
	}
	if own && len(after) > 0 && sent.MayNeedTriggers() {
		triggers = tx.askTriggers()
	}
	var proof mysqlrewrite.Proof
	proof.Before, err = tx.matches(before)
	if err != nil || tx.outOfReach(proof.Before, true) != nil {
		return result{}, orUnproven(err)
	}
	out, err := run.result()
	if err != nil {
		return out, err
	}
	tx.wrote = true
	proof.After, err = tx.matches(after)
	if err != nil {
		return out, orUnproven(err)
	}
	if tallyBefore != nil {
		err = firstFailure(tallyBefore, tallyAfter)
		if err != nil {
			return out, orUnproven(err)
		}
		proof.TallyBefore, proof.TallyAfter = tallyBefore.reply.Rows(), tallyAfter.reply.Rows()
	}
	ok := &out.reply.OK
	proof.Affected, proof.InsertID, proof.Warnings = ok.Affected, strconv.FormatUint(ok.InsertID, 10), out.valueWarnings()
	var finding mysqlrewrite.Finding
	tx.workOn(proof.Before, func() { finding = sent.Judge(&proof) })
	if finding == mysqlrewrite.ProvenIfUntriggered {
		return out, tx.proveUntriggered(triggers)
	}
	if finding != mysqlrewrite.Proven {
		return out, errUnproven
	}
	return out, nil
}

// askTally posts the table's TallyQuery. It returns nil if there is none, or no row is locked that a cascade could reach.
func (tx *transaction) askTally(locked reads) *answer {
	sql := tx.plan.Target.TallyQuery()
	if sql == "" || len(locked) == 0 {
		return nil
	}
	return tx.post(sql)
}

// orUnproven keeps an error that the client must hear of.
func orUnproven(err error) error {
	if err == nil || unanswerable(err) {
		return errUnproven
	}
	return err
}

func (tx *transaction) askTriggers() reads {
	return reads{tx.post(tx.plan.Target.TriggersQuery()), tx.post(mysqlrewrite.GrantsQuery)}
}

// proveUntriggered asks now, unless that has been done.
func (tx *transaction) proveUntriggered(asked reads) error {
	// MySQL 8 lists triggers as of the snapshot. Only the proxy's own transaction is sure to take that under the metadata lock.
	if tx.kind != byRollback && tx.readUnder.Dialect().ListsFromSnapshot() {
		return errUnproven
	}
	if asked == nil {
		asked = tx.askTriggers()
	}
	triggers, err := asked[0].rows()
	grants, unlisted := asked[1].rows()
	err = cmp.Or(err, unlisted)
	if err != nil || len(triggers) > 0 || !tx.plan.Target.SeesTriggers(grants) {
		return orUnproven(err)
	}
	return nil
}

// refuseAsInsert has the server word the refusal of a REPLACE that has been seen to meet a row out of reach.
// The key that it names is the first that has any row. If every row has gone meanwhile, the statement succeeds.
func (tx *transaction) refuseAsInsert(foreign *mysqlrewrite.Match) (result, error) {
	var q mysqlrewrite.Query
	tx.work(len(tx.statement.Text), func(j *job) { j.plan.AsInsert(&q) })
	out, err := tx.runListed(&q, tx.overflow())
	if e, ok := serverError(err); ok && e.Code == mysqlwire.CodeDuplicateEntry {
		tx.reportRefusal(tx.plan.KeyIn(e.Message), foreign.Reason, foreign.Crossing)
	}
	return out, err
}
