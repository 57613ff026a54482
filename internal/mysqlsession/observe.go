package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// observe runs a statement as the app meant it, and reports what enforce would have refused.
func (j *job) observe() (result, error) {
	var out result
	var verdict verdict
	run, err := j.launch(&j.first, mysqlwire.PassRows)
	if err == nil {
		out, verdict, err = run.verdict()
	}
	j.final = true
	if verdict.crossed {
		j.wouldRefuse(verdict.Reason)
	}
	if verdict.unread != nil {
		j.leaveUnverified()
	}
	e, failed := serverError(err)
	if !failed || !faultsText(e) && !mixesCollations(e) {
		return out, err
	}
	// The error is the guard's, and nothing has run, if the server will not even prepare the text that has the guard.
	var guarded *mysqlwire.Error
	broken := j.asOf(j.readUnder, func() (err error) {
		guarded, err = j.prepareError(j.first.Text)
		return err
	})
	if ignoreServerError(broken) != nil {
		return result{}, broken
	}
	if guarded == nil || guarded.Code != e.Code {
		return result{}, e
	}
	j.leaveUnverified()
	return j.stream(&mysqlrewrite.Query{Text: j.statement.Text})
}

// estimate reports what enforce would make of an INSERT IGNORE or a REPLACE that is about to run.
func (j *job) estimate() error {
	sent := j.sent()
	if sent == nil {
		j.leaveUnverified()
		return nil
	}
	var found []mysqlrewrite.Match
	tx, err := j.begin()
	if err == nil {
		found, err = tx.peek(sent).matches()
	}
	if unanswerable(err) || hasCode(err, mysqlwire.CodeLockWaitTimeout) {
		j.leaveUnverified()
		return nil
	}
	foreign := outOfReach(found, j.plan.Outcome().Kind == rewrite.Replace)
	if foreign != nil && err == nil {
		j.wouldRefuse(foreign.Reason)
	}
	return err
}

// leaveUnverified has this run of the statement counted as one that the proxy could not judge.
func (j *job) leaveUnverified() {
	j.plan.Action = rewrite.Unverified
	j.dropPlan()
}

func (j *job) wouldRefuse(reason rewrite.Reason) {
	j.client.Report.Refusal(j.origin(), rewrite.Refusal{Table: j.plan.Target.Table(), Reason: reason}, policy.Observe)
}
