package mysqlsession

import (
	"cmp"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// errVerdict rolls back a statement that met a row out of reach. No client sees it.
var errVerdict = &mysqlwire.Error{Code: mysqlwire.CodeDuplicateEntry, State: "23000", Message: "Duplicate entry"}

// verify runs a statement whose guard leaves rows out of reach alone, and keeps it only if there were none.
// The guard does so only once it is armed. Until then it raises its error as under inline, so a failure to arm it is safe.
func (j *job) verify() (result, error) {
	j.armed = !j.inAutocommit()
	if j.armed {
		j.post("SET " + mysqlrewrite.Arming)
	}
	out, err := j.atomically((*transaction).verify)
	e, failed := serverError(err)
	if j.armed && ignoreServerError(err) == nil {
		broken := j.disarm()
		if broken != nil {
			return result{}, broken
		}
	}
	switch {
	case failed && j.deadlock != nil:
	case e == errVerdict:
		return j.capture()
	case failed && j.plan.Method == mysqlrewrite.Verify && (mixesCollations(e) || faultsValue(e)):
		return j.fallBack()
	}
	return out, err
}

func (tx *transaction) verify() (result, error) {
	if tx.armed && tx.kind != bySavepoint {
		err := tx.orDeadlock(tx.disarm())
		if err != nil {
			return result{}, err
		}
	}
	if !tx.undoable() {
		return tx.fallBack()
	}
	tx.open(mysqlrewrite.Arming)
	tx.armed = true
	run, err := tx.launch(&tx.first, mysqlwire.DropRows)
	if err != nil {
		return result{}, err
	}
	reply, err := run.listIfAny()
	if err == nil && !reply.Overflowed && tx.kind == byRollback {
		return tx.commitOnVerdict(run)
	}
	out, verdict, err := run.verdict()
	switch {
	case err != nil && !unanswerable(err): // A deadlock or a timeout is returned in place of the refusal.
		return out, err
	case verdict.crossed, tx.tripped(err) == mysqlrewrite.OutOfReach:
		return out, errVerdict
	}
	return out, cmp.Or(err, verdict.unread)
}

// commitOnVerdict has the server commit unless the guard has noted a row. The status flags then tell which it did.
func (tx *transaction) commitOnVerdict(run *launched) (result, error) {
	tx.commit = tx.post(mysqlrewrite.CommitUnlessNoted)
	out, err := run.result()
	commit, failure := tx.commit.wait()
	tx.armed = failure != nil || !tx.inAutocommit()
	if err == nil && failure == nil && commit.OK.Status&mysqlwire.StatusInTransaction != 0 {
		return out, errVerdict
	}
	return out, err
}

// faultsValue reports whether an error is about converting a value, which the IF() around it may have caused or reworded.
func faultsValue(e *mysqlwire.Error) bool {
	const cannotConvertString = 3854
	return hasCode(e, mysqlwire.CodeDataTruncated, mysqlwire.CodeWrongValue, mysqlwire.CodeWrongValueForColumn, cannotConvertString)
}

// fallBack gives the statement the inline strategy, for this run.
func (j *job) fallBack() (result, error) {
	j.plan.Fallback()
	j.work(len(j.statement.Text), func(j *job) { j.plan.First(&j.first) })
	j.dropPlan()
	return j.inline()
}

// A verdict is what a guard has noted.
type verdict struct {
	mysqlrewrite.Verdict
	crossed  bool   // it met a row out of reach
	crossing string // for Plan.Refusal
	unread   error  // the server error that kept the proxy from learning that
}

// verdict is result, and reads the verdict too. It does so even after an error, which a row out of reach may be the cause of.
func (run *launched) verdict() (result, verdict, error) {
	_, _ = run.listIfAny() // result returns the same error
	asked := run.post(mysqlrewrite.VerdictQuery)
	var crossing *answer
	if run.plan.Method == mysqlrewrite.Watch {
		crossing = run.askCrossing()
	}
	out, err := run.result()
	noted, broken := run.readVerdict(asked, crossing)
	return out, noted, cmp.Or(broken, err)
}

// readVerdict waits for VerdictQuery and askCrossing, and leaves the guard's variables clear whatever has become of that.
func (j *job) readVerdict(asked, crossing *answer) (noted verdict, broken error) {
	noted.crossing, broken = j.readCrossing(crossing)
	if broken != nil {
		return noted, broken
	}
	rows, err := asked.rows()
	if _, failed := serverError(err); failed {
		noted.Verdict, _ = j.plan.Verdict(nil)
		noted.unread = err
		return noted, j.disarm()
	}
	j.armed = false
	var row []string
	if len(rows) > 0 {
		row = rows[0]
	}
	noted.Verdict, noted.crossed = j.plan.Verdict(row)
	return noted, err
}

func (j *job) disarm() error {
	j.armed = false
	return mustSucceed(insist(func() error { return j.do("SET " + mysqlrewrite.Disarming) }))
}
