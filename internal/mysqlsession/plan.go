package mysqlsession

import (
	"bytes"
	"errors"
	"time"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// work runs and times a step whose cost grows with the text.
func (j *job) work(size int, step func(*job)) {
	start := time.Now()
	if size < heavyText {
		step(j)
	} else {
		j.client.Link.Offload(func() { step(j) })
	}
	j.spent += time.Since(start)
}

func (j *job) read(sql []byte, settings *mysqlrewrite.Settings) {
	j.message, j.readUnder, j.readUpdates = sql, settings, j.updates
	j.work(len(sql), func(j *job) { j.statement.Read(j.message, j.readUnder, j.readUpdates) })
}

// makePlan plans the statement, unless the plan that it has still holds.
func (j *job) makePlan() error {
	if j.refreshCatalog(time.Now()); j.era == j.catalog.era && !j.plan.TrustsKeys {
		return nil
	}
	fetched, err := j.planWith(false, false)
	if err == nil && (j.plan.Doubt || j.plan.TrustsKeys) && !fetched {
		j.catalog.clear()
		_, err = j.planWith(true, false)
	}
	return err
}

// planWith reports whether the plan rests on a lookup that the server has just answered.
func (j *job) planWith(fresh, variableUnset bool) (fetched bool, err error) {
	j.scope = mysqlrewrite.Scope{Policy: j.policy, Role: j.role, Catalog: j.conn, Mark: j.mark, VariableUnset: variableUnset}
	for j.era = -1; ; {
		if j.work(len(j.statement.Text), (*job).tryPlan); j.era >= 0 {
			break
		}
		j.interposed = false
		if err := j.fetchMissing(fresh); err != nil {
			return false, err
		}
		fetched = j.interposed
	}
	if variableUnset {
		j.era = -1
	}
	if j.statement.Kind == mysqlrewrite.Upsert {
		j.client.Report.Rewrote(j.spent)
	}
	j.spent = 0
	return fetched, nil
}

func (j *job) tryPlan() {
	if errors.Is(j.plan.Make(&j.statement, &j.scope), errMissing) {
		return
	}
	if j.args == nil {
		j.plan.NoSubsets()
	}
	j.plan.First(&j.first)
	j.era = j.catalog.era
}

// reconsider looks at an error that the rewrite may be the cause of. None of these has written anything.
func (j *job) reconsider(e *mysqlwire.Error) (result, error) {
	variableUnset := false
	switch {
	case e.Code == mysqlwire.CodeBadNull && j.plan.StampsVariable():
		row, err := j.row(j.plan.VariableQuery())
		if err != nil || row[0] != "0" {
			return result{}, firstError(ignoreServerError(err), e)
		}
		variableUnset = true
	case faultsText(e):
		j.catalog.clear() // the table may have changed behind the proxy's back
	default:
		return result{}, e
	}
	before := bytes.Clone(j.first.Text)
	if _, err := j.planWith(true, variableUnset); err != nil {
		return result{}, err
	}
	if j.plan.Action != rewrite.Rejected && !bytes.Equal(before, j.first.Text) {
		return j.attempt()
	}
	return result{}, j.asOriginal(e)
}

// reject returns the error for a statement that will not run. One that the server would not have run either gets the server's.
func (j *job) reject() error {
	why := j.plan.Rejection
	if failure := j.catalog.failure; failure != nil && transient(failure) {
		return failure
	}
	if why.Cause != rewrite.Encoding {
		if own, err := j.originalPrepareError(); err != nil || own != nil && faultsText(own) {
			return firstError(err, own)
		}
	}
	j.client.Report.Opaque(j.origin(), why, rewrite.Rejected)
	return &mysqlwire.Error{Code: mysqlwire.CodeNotSupported, State: "42000", Message: why.Error()}
}

func (j *job) count() {
	switch reporter := j.client.Report; {
	case j.statement.Kind == mysqlrewrite.Routine:
		reporter.Routine(j.origin())
	case j.plan.Rejection != nil:
		reporter.Opaque(j.origin(), j.plan.Rejection, j.plan.Action)
	case j.statement.Kind == mysqlrewrite.Upsert || j.plan.Action != rewrite.Unfenced:
		reporter.Upsert(j.plan.Action)
	}
	if len(j.plan.Kept) > 0 {
		j.client.Report.WouldKeep(j.origin(), j.plan.Target.Table(), j.plan.Kept)
	}
}
