package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// sent returns the keys of the statement's rows, or nil if they cannot be read for, or limits.memory has no room for the reads.
func (j *job) sent() (sent *mysqlrewrite.Sent) {
	args, readable := j.arguments()
	if readable && j.cover(j.statement.Weight()+j.plan.SentWeight(args)) == nil {
		j.work(j.size(), func(j *job) { sent = j.plan.Sent(args) })
	}
	return sent
}

// arguments returns the statement's values for a read, and reports false if no read can be made of its text.
func (j *job) arguments() (args mysqlrewrite.Arguments, readable bool) {
	// A read is sent as a query, so it must be lexed as the statement was when it was prepared.
	now, err := j.currentSettings()
	if err != nil || now.Database != j.readUnder.Database || now.SwitchTo(j.readUnder) != "" {
		return args, false
	}
	if j.args != nil && j.args.Sets() > 0 && j.args.Params == j.statement.Params() {
		args = mysqlrewrite.Arguments{Sets: j.args.Sets(), Literal: j.args.Literal}
	}
	if n, ok := j.channel.(*named); ok && len(n.using) == j.statement.Params() {
		args.Literal = func(_, param int, _ string) string { return n.using[param] }
	}
	return args, true
}

// size is that of the statement's text, or heavyText for a bulk execute, whose rows are in its arguments.
func (j *job) size() int {
	if j.args != nil && j.args.Bulk() {
		return heavyText
	}
	return len(j.statement.Text)
}

// oneRow reports whether the statement sends one row and no more.
func (j *job) oneRow() bool { return j.plan.RowCount() == 1 && (j.args == nil || !j.args.Bulk()) }

// reads are the answers to the queries that look for stored rows by the sent keys.
type reads []*answer

func everywhere(mysqlrewrite.Spot) bool { return true }

func (j *job) postReads(sent *mysqlrewrite.Sent, wanted func(mysqlrewrite.Spot) bool, lock mysqlrewrite.Lock) (posted reads) {
	for sql := range sent.Reads(wanted, lock) {
		posted = append(posted, j.post(sql))
	}
	return posted
}

// matches waits for the reads. The matches of one row come in the order in which the server checks its keys.
func (j *job) matches(posted reads) (found []mysqlrewrite.Match, err error) {
	var replies []*mysqlwire.Reply
	for _, a := range posted {
		reply, failure := a.wait()
		if failure == nil {
			replies = append(replies, reply)
		} else if err == nil || !unanswerable(failure) {
			err = failure
		}
	}
	found = []mysqlrewrite.Match{} // Nil would say that no read has been made.
	j.Work(matchCost*j.plan.RowCount()+j.size(), func() {
		for _, reply := range replies {
			for _, row := range reply.Rows() {
				for _, value := range row {
					found = append(found, mysqlrewrite.DecodeMatch(value))
				}
			}
		}
	})
	return found, err
}

// matchCost is how many bytes of a text take as long to work on as one match.
const matchCost = 64

// workOn runs a step whose cost grows with the matches.
func (j *job) workOn(found []mysqlrewrite.Match, step func()) { j.Work(matchCost*len(found), step) }

// unanswerable reports whether the server has found fault with a question of the proxy's, so that the proxy must do without the answer.
func unanswerable(err error) bool {
	e, failed := serverError(err)
	return failed && !transient(e)
}

// peek reads for every sent key before the statement runs. It takes no lock, since a lock on
// a key that no row has would be on the gap, and two sessions that insert there would deadlock.
func (tx *transaction) peek(sent *mysqlrewrite.Sent) reads {
	var posted reads
	for sql := range sent.Reads(everywhere, mysqlrewrite.NoLock) {
		posted = append(posted, tx.post(tx.readUnder.Impatient(sql)))
	}
	if tx.kind == bySavepoint || tx.opening != nil {
		// The rollback drops the read's snapshot, unless the client's transaction had used the engine before.
		posted = append(posted, tx.post(tx.rollback()))
	}
	return posted
}

// outOfReach returns a match that the statement would be refused for, or nil.
// REPLACE deletes the rows of all keys, and INSERT IGNORE stops at the first key that has one.
func (j *job) outOfReach(found []mysqlrewrite.Match, allKeys bool) (foreign *mysqlrewrite.Match) {
	j.workOn(found, func() { foreign = firstOutOfReach(found, allKeys) })
	return foreign
}

func firstOutOfReach(found []mysqlrewrite.Match, allKeys bool) *mysqlrewrite.Match {
	metBy := map[int]int{}
	for i, m := range found {
		key, met := metBy[m.Row]
		if m.Absent || met && key != m.Key && !allKeys {
			continue
		}
		if m.OutOfReach {
			return &found[i]
		}
		metBy[m.Row] = m.Key
	}
	return nil
}

// checkKeys makes the plan anew unless the table is as its facts say. The caller holds the table's metadata lock.
// asked is the answer to the table's DefinitionQuery, if the caller has posted that.
func (j *job) checkKeys(asked *answer) error {
	target := j.plan.Target
	if asked == nil {
		asked = j.post(target.DefinitionQuery())
	}
	definition, err := asked.rows()
	if err != nil && !unanswerable(err) || target.Unchanged(definition) {
		return err
	}
	_, err = j.refreshPlan()
	j.final = j.final || err != nil // The plan is half made.
	return err
}
