package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// inline runs a statement whose guard fails it where it meets a row out of reach.
func (j *job) inline() (result, error) {
	if err := j.channel.send(j, &j.first); err != nil {
		return result{}, err
	}
	noise := 0
	if _, isText := j.channel.(*textChannel); isText { // a prepared statement had them when it was prepared
		noise = j.first.Noise.Warnings(j.readUnder)
	}
	counts, streamed, err := j.relay.ForwardOK(noise)
	if streamed || err != nil {
		j.hideNoise(noise, &counts)
		return result{}, err
	}
	reply, err := j.await() // RETURNING's rows come before the guard's error, and must not be seen
	switch {
	case err == nil:
		reply.OK.HideWarnings(noise)
		j.hideNoise(noise, &reply.OK)
		return result{reply: reply}, nil
	case j.tripped(err) == mysqlrewrite.NotTripped:
		return result{}, err
	case j.plan.FirstCaptures() || !j.plan.CanCapture():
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

func (j *job) runCapturing() (*mysqlwire.Reply, mysqlrewrite.Noise, error) {
	var q mysqlrewrite.Query
	j.work(len(j.statement.Text), func(j *job) { j.plan.Capturing(&q) })
	reply, err := j.run(&q)
	return reply, q.Noise, err
}

// capture runs a statement that was refused, and has left nothing, a second time: to learn which row it
// stopped at. The row in its way may have gone meanwhile, and then the statement simply succeeds.
func (j *job) capture() (result, error) {
	reply, noise, err := j.runCapturing()
	if err == nil {
		return j.withConditions(reply, noise)
	}
	if e, ok := serverError(err); !ok || transient(e) {
		return result{}, err
	}
	return result{}, j.refuse()
}

// refuse reports the row that a guard has captured, and returns the error that a plain INSERT of it gets.
func (j *job) refuse() error {
	row, err := j.row(mysqlrewrite.VerdictQuery)
	if ignoreServerError(err) != nil {
		return err
	}
	verdict, captured := j.plan.Verdict(row)
	duplicate := &mysqlwire.Error{Code: mysqlwire.CodeDuplicateEntry, State: "23000", Message: verdict.Message}
	answer := duplicate
	if captured && j.plan.Target.Transactional() { // elsewhere the row would stay, should a trigger or a race make it new
		_, err := j.exec(j.plan.Replay())
		if e, ok := serverError(err); ok && (e.Code == mysqlwire.CodeDuplicateEntry || transient(e)) {
			answer = e
		} else if ignoreServerError(err) != nil {
			return err
		}
	}
	key := j.plan.KeyIn(answer.Message)
	if key == "" && captured {
		key = j.plan.KeyIn(duplicate.Message)
	}
	j.client.Report.Refusal(j.origin(), rewrite.Refusal{Table: j.plan.Target.Table(), Key: key, Reason: verdict.Reason}, policy.Enforce)
	return answer
}
