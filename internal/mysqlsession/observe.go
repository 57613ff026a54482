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
		j.wouldRefuse(j.plan.Refusal("", verdict.Reason, verdict.crossing), j.spared(out, err))
	}
	if verdict.unread != nil {
		j.leaveUnverified("its verdict could not be read")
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
	j.leaveUnverified("the server will not take it with a guard")
	return j.stream(&mysqlrewrite.Query{Text: j.statement.Text})
}

// estimate reports what enforce would make of an INSERT IGNORE or a REPLACE that is about to run.
func (j *job) estimate() error {
	sent := j.sent()
	if sent == nil {
		j.leaveUnverified("its values or its settings cannot be given to a read")
		return nil
	}
	var found []mysqlrewrite.Match
	tx, err := j.begin()
	if err == nil {
		found, err = j.matches(tx.peek(sent))
	}
	if unanswerable(err) || hasCode(err, mysqlwire.CodeLockWaitTimeout) {
		j.leaveUnverified("the server would not answer the read for its keys")
		return nil
	}
	replaces := j.plan.Outcome().Kind == rewrite.Replace
	foreign := j.outOfReach(found, replaces)
	if foreign != nil && err == nil {
		j.wouldRefuse(j.plan.Refusal(sent.KeyName(foreign.Spot), foreign.Reason, foreign.Crossing), !replaces)
	}
	return err
}

// leaveUnverified has this run of the statement counted as one that the proxy could not judge.
func (j *job) leaveUnverified(why string) {
	j.plan.Unverify(why)
	j.dropPlan()
}

// spared reports whether a merge that has ended so cannot have changed the row that it met.
func (j *job) spared(out result, err error) bool {
	_, failed := serverError(err)
	if failed {
		return j.plan.Target.Transactional()
	}
	return out.reply != nil && j.plan.Spares(out.reply.OK.Affected)
}

func (j *job) wouldRefuse(refusal rewrite.Refusal, spared bool) {
	refusal.Spared = spared
	j.client.Report.Refusal(j.Origin(), refusal, policy.Observe)
}
