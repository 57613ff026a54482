package mysqlsession

import (
	"cmp"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// change runs an UPDATE or a DELETE, and reports the foreign rows that its own condition picks.
func (j *job) change() (result, error) {
	searches := j.plan.Searches()
	var missed []rewrite.Refusal
	var modes []policy.Mode
	for i := range searches {
		search := &searches[i]
		value, err := j.search(search)
		if err != nil {
			return result{}, err
		}
		if value == "" {
			continue
		}
		mode := policy.Enforce
		if search.Observing {
			mode = policy.Observe
		}
		missed, modes = append(missed, search.Found(value)), append(modes, mode)
	}
	var out result
	var err error
	if j.plan.Method == mysqlrewrite.Bound {
		out, err = j.inline()
	} else {
		out, err = j.stream(&j.first)
	}
	if err != nil {
		return out, err
	}
	if !out.failed && j.inAutocommit() && j.plan.Target.Transactional() {
		j.facts.levelUnknown = false
	}
	for i, refusal := range missed {
		refusal.Spared = out.failed && j.plan.Target.Transactional()
		j.client.Report.Refusal(j.Origin(), refusal, modes[i])
	}
	return out, nil
}

// search returns the value of a row that the search has found, or nothing. Its error is the statement's.
func (j *job) search(search *mysqlrewrite.Search) (value string, err error) {
	args, readable := j.arguments()
	if !readable || args.Literal == nil && j.statement.Params() > 0 {
		j.leaveUnsearched("its values or its settings cannot be given to a read")
		return "", nil
	}
	status, err := j.currentStatus()
	if err != nil {
		return "", err
	}
	lock, harmless, err := j.searchLock(search, args)
	if err != nil {
		return "", err
	}
	if !harmless {
		j.leaveUnsearched("a read for its rows would take its transaction's snapshot, or locks of its own")
		return "", nil
	}
	read := func() (err error) {
		value, err = j.readMissed(search, args, lock)
		return err
	}
	if j.facts.levelUnknown && j.inAutocommit() {
		err = j.apartFromNextTransaction(status, read)
	} else {
		err = read()
	}
	return value, err
}

func (j *job) readMissed(search *mysqlrewrite.Search, args mysqlrewrite.Arguments, lock mysqlrewrite.Lock) (value string, err error) {
	var posted reads
	for set := range max(args.Sets, 1) {
		var sql string
		j.work(j.size(), func(*job) { sql = search.Query(args, set, lock) })
		posted = append(posted, j.post(sql))
	}
	for _, read := range posted {
		rows, failure := read.rows()
		timedOut := interrupted(failure) && !hasCode(failure, mysqlwire.CodeInterrupted)
		switch {
		case unanswerable(failure), timedOut:
			j.leaveUnsearched("the server would not answer the read for its rows")
		case failure != nil:
			// The read's warnings may quote a foreign row, and the statement will not run to clear them.
			j.final = true
			return "", cmp.Or(j.clearWarnings(failure), failure)
		case len(rows) > 0:
			value = cmp.Or(value, rows[0][0])
		}
	}
	return value, nil
}

func (j *job) clearWarnings(after error) error {
	if ignoreServerError(after) != nil {
		return nil
	}
	return mustSucceed(insist(func() error { return j.do(mysqlrewrite.ClearingQuery) }))
}

// searchLock picks a way to read that takes no snapshot from the app, and no lock that the statement will not take.
// It reports false if there is none.
func (j *job) searchLock(search *mysqlrewrite.Search, args mysqlrewrite.Arguments) (lock mysqlrewrite.Lock, harmless bool, err error) {
	switch {
	case j.inAutocommit() && !j.facts.levelUnknown, !search.Target.Transactional() && search.ReadsOneTable():
		return mysqlrewrite.NoLock, true, nil
	case args.Sets <= 1 && search.ByPrimaryKey(args):
		return mysqlrewrite.ExclusiveLock, true, nil
	}
	committed, err := j.readsCommitted(search.Target)
	if committed {
		return mysqlrewrite.NoLock, true, nil
	}
	// With no bound, the statement locks all that the read does.
	return mysqlrewrite.ExclusiveLock, j.plan.Method != mysqlrewrite.Bound && search.ReadsOneTable(), err
}

// readsCommitted reports whether the open transaction is known to keep no snapshot. It takes a writer's metadata lock
// on the table too, since a transaction that holds a reader's and then asks for that can deadlock with DDL.
func (j *job) readsCommitted(target *mysqlrewrite.Target) (bool, error) {
	if j.facts.levelUnknown {
		return false, nil
	}
	locked := j.post(target.LockQuery())
	level, err := j.post(j.readUnder.IsolationQuery()).rows()
	err = cmp.Or(firstFailure(locked), err)
	if unanswerable(err) {
		return false, nil
	}
	return err == nil && len(level) == 1 && strings.HasPrefix(level[0][0], "READ"), err
}

// leaveUnsearched counts an observed statement as unverified. One that is bounded is fenced all the same.
func (j *job) leaveUnsearched(why string) {
	if j.plan.Method != mysqlrewrite.Bound {
		j.leaveUnverified(why)
	}
}
