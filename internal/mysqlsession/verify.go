package mysqlsession

import (
	"errors"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// errVerdict rolls back a statement that met a row out of reach. No client sees it.
var errVerdict = &mysqlwire.Error{Code: mysqlwire.CodeDuplicateEntry, State: "23000", Message: "Duplicate entry"}

// verify runs a statement whose guard leaves rows out of reach alone, and keeps it only if there were none.
func (j *job) verify() (result, error) {
	out, err := j.atomically(func(savepoint) (result, error) {
		out, _, crossed, err := j.runForVerdict()
		if crossed {
			return out, errVerdict
		}
		return out, err
	})
	switch e, _ := serverError(err); {
	case e == errVerdict:
		return j.capture()
	case e != nil && (errors.Is(err, errNoSavepoint) || mixesCollations(e) || faultsValue(e)):
		return j.fallBack()
	}
	return out, err
}

// faultsValue reports whether an error is about converting a value, which the IF() around it may have caused or reworded.
func faultsValue(e *mysqlwire.Error) bool {
	return e.Code == mysqlwire.CodeDataTruncated || e.Code == mysqlwire.CodeWrongValue || e.Code == mysqlwire.CodeWrongValueForColumn
}

// fallBack gives the statement the inline strategy, for this run.
func (j *job) fallBack() (result, error) {
	j.plan.Fallback()
	j.plan.First(&j.first)
	j.dropPlan()
	return j.inline()
}

// runForVerdict reads the verdict even after an error, which a row out of reach may be the cause of.
// One about the moment wins over the verdict: a deadlock has ended the client's transaction.
func (j *job) runForVerdict() (out result, reason rewrite.Reason, crossed bool, err error) {
	reply, err := j.run(&j.first)
	if err == nil {
		out, err = j.withConditions(reply, j.first.Noise)
	}
	if ignoreServerError(err) != nil {
		return out, reason, false, err
	}
	row, unread := j.row(mysqlrewrite.VerdictQuery)
	if unread != nil && j.plan.Method == mysqlrewrite.Watch { // the statement stands, whatever became of the read
		return out, reason, false, errors.Join(err, ignoreServerError(unread))
	} else if unread != nil {
		return out, reason, false, unread
	}
	verdict, crossed := j.plan.Verdict(row)
	e, _ := serverError(err)
	return out, verdict.Reason, crossed && (e == nil || !transient(e)), err
}

// observe runs a statement as the app meant it, and reports what enforce would have refused.
func (j *job) observe() (result, error) {
	out, reason, crossed, err := j.runForVerdict()
	if crossed {
		j.wouldRefuse(reason)
	}
	if e, ok := serverError(err); ok && (faultsText(e) || mixesCollations(e)) { // perhaps the guard's fault
		j.plan.Action, j.planned = rewrite.Unverified, false
		return j.stream(&mysqlrewrite.Query{Text: j.statement.Text})
	}
	return out, err
}

// estimate reports what enforce would make of an INSERT IGNORE or a REPLACE that is about to run.
func (j *job) estimate() error {
	found, err := j.screen(nil)
	if found.outOfReach {
		j.wouldRefuse(found.reason)
	} else if !found.complete {
		j.plan.Action, j.planned = rewrite.Unverified, false
	}
	if e, ok := serverError(err); ok && !transient(e) {
		return nil
	}
	return err
}

func (j *job) wouldRefuse(reason rewrite.Reason) {
	j.client.Report.Refusal(j.origin(), rewrite.Refusal{Table: j.plan.Target.Table(), Reason: reason}, policy.Observe)
}
