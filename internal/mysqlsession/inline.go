package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// inline runs a statement whose guard fails it where it meets a row out of reach.
func (j *job) inline() (result, error) {
	err := j.send(&j.first)
	if err != nil {
		return result{}, err
	}
	noise := j.noiseOf(&j.first)
	_, streamed, err := j.relay.ForwardOK(noise)
	if streamed || err != nil {
		j.hideNoise(noise)
		return result{}, err
	}
	// RETURNING's rows come before the guard's error, and the last of them must not be seen.
	reply, err := j.awaitRows(j.expectRows(mysqlwire.PassRows))
	switch {
	case err == nil:
		reply.OK.HideWarnings(noise)
		j.relay.Deliver(reply)
		j.hideNoise(noise)
		return result{}, nil
	case j.tripped(err) == mysqlrewrite.NotTripped:
		return result{}, err
	}
	err = j.listTrip()
	if err != nil {
		return result{}, err
	}
	if j.plan.FirstCaptures() || !j.plan.CanCapture() || j.final {
		return result{}, j.refuse()
	}
	return j.capture()
}

func (j *job) tripped(err error) mysqlrewrite.Trip {
	if e, ok := serverError(err); ok {
		return j.plan.Tripped(e.Code, e.Message)
	}
	return mysqlrewrite.NotTripped
}

func (j *job) runCapturing(overflow mysqlwire.Overflow) (result, error) {
	var q mysqlrewrite.Query
	j.work(len(j.statement.Text), func(j *job) { j.plan.Capturing(&q) })
	return j.runListed(&q, overflow)
}

// capture runs a statement that was refused, and has left nothing, a second time: to learn which row it
// stopped at. The row in its way may have gone meanwhile, and then the statement simply succeeds.
func (j *job) capture() (result, error) {
	out, err := j.runCapturing(mysqlwire.PassRows)
	if unanswerable(err) {
		return result{}, j.refuse()
	}
	return out, err
}

// refuse reports the row that a guard has captured, and returns the error that a plain INSERT of it gets.
func (j *job) refuse() error {
	verdict, err := j.readVerdict(j.post(mysqlrewrite.VerdictQuery), j.askCrossing())
	if err != nil {
		return err
	}
	if verdict.crossed {
		err = j.rejectNewParent()
		if err != nil {
			return err
		}
	}
	answer := &mysqlwire.Error{Code: mysqlwire.CodeDuplicateEntry, State: "23000", Message: verdict.Message}
	if e, ok := serverError(verdict.unread); ok && transient(e) {
		answer = e
	}
	// On an engine that cannot roll back the row would stay, should a trigger or a race make it new.
	if verdict.crossed && j.plan.Target.Transactional() {
		err = j.do(j.plan.Replay())
		if ignoreServerError(err) != nil {
			return err
		}
		if e, ok := serverError(err); ok && (e.Code == mysqlwire.CodeDuplicateEntry || transient(e)) {
			answer = e
		}
	}
	key := j.plan.KeyIn(answer.Message)
	if key == "" && verdict.crossed {
		key = j.plan.KeyIn(verdict.Message)
	}
	j.reportRefusal(key, verdict.Reason, verdict.crossing)
	return answer
}

func (j *job) reportRefusal(key string, reason rewrite.Reason, crossing string) {
	j.client.Report.Refusal(j.Origin(), j.plan.Refusal(key, reason, crossing), policy.Enforce)
}
