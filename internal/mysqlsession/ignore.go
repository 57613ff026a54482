package mysqlsession

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
)

// ignore runs INSERT IGNORE as it is, for it can write nothing foreign and a guard would fire
// update triggers. Only if it skipped rows does the proxy ask whose they were.
func (j *job) ignore() (result, error) {
	out, err := j.atomically(func(sp savepoint) (result, error) {
		if err := j.markInsertID(); err != nil {
			return result{}, err
		}
		out, err := j.runIgnore()
		if err != nil {
			return out, err
		}
		keys, skipped := j.duplicates(out)
		if !skipped {
			return out, nil
		}
		found, err := j.screen(keys)
		if e, ok := serverError(err); err != nil && (!ok || transient(e)) {
			return out, err
		}
		if found.complete && !found.outOfReach && !found.unmatched {
			return out, nil
		}
		return j.probe(sp, out)
	})
	if errors.Is(err, errNoSavepoint) {
		return j.fallBack()
	}
	return out, err
}

func (j *job) runIgnore() (result, error) {
	reply, err := j.run(&j.first)
	if err != nil {
		return result{}, err
	}
	return j.withConditions(reply, j.first.Noise)
}

// duplicates reports whether rows may have been skipped for their keys and, if the warnings tell, which keys.
func (j *job) duplicates(out result) (keys []string, skipped bool) {
	known := len(out.conditions) == int(out.reply.OK.Warnings)
	for _, condition := range out.conditions {
		if condition[1] != "1062" && condition[1] != "1586" {
			continue
		}
		key := j.plan.KeyIn(condition[2])
		if known, skipped = known && key != "", true; !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if !known {
		return nil, true
	}
	// MariaDB has a mode in which duplicates give no warning.
	written := out.reply.OK.Affected + uint64(out.reply.RowCount())
	return keys, skipped || written < uint64(j.plan.RowCount())
}

// A finding is what the screens of one statement have found.
type finding struct {
	complete              bool // every row was read for
	outOfReach, unmatched bool
	reason                rewrite.Reason
}

func (j *job) screen(keys []string) (found finding, err error) {
	if j.args == nil && j.statement.Params() > 0 || j.args != nil && j.args.Bulk() {
		return found, nil
	}
	for q := range j.plan.Screens(new(mysqlrewrite.Query), keys) {
		reply, err := j.run(q)
		if j.interposed = true; err != nil {
			return finding{}, err
		}
		reason, outOfReach, unmatched := mysqlrewrite.ScreenResult(reply.Value(j.args != nil))
		if found = (finding{true, outOfReach, found.unmatched || unmatched, reason}); outOfReach {
			break
		}
	}
	return found, nil
}

// probe lets the server find the rows that were skipped.
func (j *job) probe(sp savepoint, out result) (result, error) {
	crossed, err := j.dryRun()
	if crossed && j.plan.SeesOwnInserts() {
		// The first run's rows may be the cause. Taking them back comes second, since they lose their ids by it.
		if err := j.do(mysqlrewrite.VerdictQuery); err != nil {
			return out, err
		}
		if err := sp.undo(); err != nil {
			return out, err
		}
		if crossed, err = j.dryRun(); !crossed && err == nil {
			return j.rerunIgnore()
		}
	}
	if crossed {
		return out, j.refuse()
	}
	return out, err
}

// dryRun runs the statement again with a guard, and takes that run back. It reports whether the guard stopped it.
func (j *job) dryRun() (crossed bool, err error) {
	if err := j.do("SET @fenceproxy_next_id = LAST_INSERT_ID()", "SAVEPOINT fenceproxy_probe"); err != nil {
		return false, err
	}
	if err := j.rewindInsertID(); err != nil {
		return false, err
	}
	_, _, err = j.runCapturing()
	switch e, ok := serverError(err); {
	case j.tripped(err) == mysqlrewrite.OutOfReach:
		return true, nil
	case err != nil && (!ok || transient(e)):
		return false, err
	case err != nil: // the login may not update, say
		j.plan.Action, j.planned = rewrite.Unverified, false
	}
	return false, j.do("ROLLBACK TO SAVEPOINT fenceproxy_probe", "DO LAST_INSERT_ID(@fenceproxy_next_id)")
}

func (j *job) rerunIgnore() (result, error) {
	if err := j.rewindInsertID(); err != nil {
		return result{}, err
	}
	return j.runIgnore()
}
