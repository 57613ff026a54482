package mysqlsession

import (
	"cmp"
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// send sends a text in the statement's place.
func (j *job) send(q *mysqlrewrite.Query) error {
	// Whatever the proxy has sent before it, a statement must read the counts of the client's last one.
	_, mayPrepare := j.channel.(*named)
	if (j.interposed || mayPrepare || j.statement.Kind == mysqlrewrite.Upsert) && mysqlrewrite.MayReadCounts(q.Text) {
		counted := *q
		counted.Text = j.withCounts(q.Text, j.readUnder)
		q = &counted
	}
	err := j.channel.send(j, q)
	j.interposed = j.interposed && err != nil
	return err
}

func (j *job) expectRows(overflow mysqlwire.Overflow) *answer {
	statement := j.expect(mysqlwire.Results)
	statement.overflow = overflow
	return statement
}

// awaitRows waits for the reply to a text that was sent in the statement's place.
func (j *job) awaitRows(statement *answer) (*mysqlwire.Reply, error) {
	reply, err := statement.wait()
	switch {
	case reply == nil || !reply.Overflowed:
	case statement.overflow == mysqlwire.PassRows:
		j.final = true
	case err == nil:
		return nil, j.tooLarge("what the upsert returns", j.holdLimit(), reply.Shortage)
	}
	return reply, err
}

// A launched is a text that has been sent in the statement's place.
type launched struct {
	*job
	statement, warnings *answer
	noise               mysqlrewrite.Noise
	noiseCount          int
}

// launch does not wait. Send nothing behind the statement unless the table's metadata lock is held:
// a server that waits for that lock takes the client for connected while any command is unread.
func (j *job) launch(q *mysqlrewrite.Query, overflow mysqlwire.Overflow) (*launched, error) {
	err := j.send(q)
	if err == nil && j.statement.Kind == mysqlrewrite.Load {
		j.collect()
		err = j.relay.AcceptUpload()
	}
	if err != nil {
		return nil, err
	}
	return &launched{job: j, statement: j.expectRows(overflow), noise: q.Noise, noiseCount: j.noiseOf(q)}, nil
}

// listIfAny waits for the statement, and posts SHOW WARNINGS if that has something to list for the client.
// The caller can send more in the same write.
func (run *launched) listIfAny() (*mysqlwire.Reply, error) {
	reply, err := run.statement.wait()
	appsError := reply != nil && reply.Err != nil && run.tripped(err) == mysqlrewrite.NotTripped
	if run.warnings == nil && (appsError || err == nil && int(reply.OK.Warnings) > run.noiseCount) {
		run.warnings = run.post(showWarnings)
	}
	return reply, err
}

// result waits for the statement, and takes the guard's own warnings out of its reply.
// A KILL QUERY that lands on SHOW WARNINGS has come too late, and only the list is lost.
func (run *launched) result() (result, error) {
	_, _ = run.listIfAny() // awaitRows returns the same error
	reply, err := run.awaitRows(run.statement)
	var conditions [][]string
	var unlisted error
	hidden := run.noiseCount
	if run.warnings != nil {
		conditions, unlisted = run.warnings.rows()
	}
	if len(conditions) > 0 {
		hidden = len(conditions)
		conditions = without(conditions, run.noise)
		hidden -= len(conditions)
		run.engines.keep(conditions)
	}
	if reply != nil && reply.Err != nil && len(conditions) > 0 {
		run.saved = savedDiagnostics{cause: reply.Err, conditions: conditions}
	}
	if err != nil {
		return result{}, err
	}
	reply.OK.HideWarnings(hidden)
	run.interposed = run.interposed || hidden > 0
	return result{reply: reply, conditions: conditions}, ignoreServerError(unlisted)
}

func (j *job) runListed(q *mysqlrewrite.Query, overflow mysqlwire.Overflow) (result, error) {
	run, err := j.launch(q, overflow)
	if err != nil {
		return result{}, err
	}
	out, err := run.result()
	if j.tripped(err) != mysqlrewrite.NotTripped {
		err = cmp.Or(j.listTrip(), err)
	}
	return out, err
}

// noiseOf counts the warnings that a run of the text gets for its guard. A prepared statement had them when it was prepared.
func (j *job) noiseOf(q *mysqlrewrite.Query) int {
	if _, isText := j.channel.(*textChannel); isText {
		return q.Noise.Warnings(j.readUnder)
	}
	return 0
}

// valueWarnings counts the warnings that may say that the server has changed a value. Those about deprecated
// syntax (1287, 1681, 3719), an unsafe statement in the binary log (1592) and mixed engines cannot.
func (out result) valueWarnings() int {
	count := int(out.reply.OK.Warnings)
	for _, condition := range out.conditions {
		if isEngineWarning(condition) || slices.Contains([]string{"1287", "1592", "1681", "3719"}, condition[1]) {
			count--
		}
	}
	return count
}

// written counts the rows that an INSERT has written, as far as its reply tells.
func (out result) written() uint64 { return out.reply.OK.Affected + uint64(out.reply.RowCount()) }
