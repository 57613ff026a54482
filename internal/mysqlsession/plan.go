package mysqlsession

import (
	"bytes"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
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
	if j.refreshCatalog(time.Now()); j.era == j.catalog.era && !j.plan.TrustsKeys && j.scope.Claim == j.claim {
		return nil
	}
	fetched, err := j.planWith(false, false)
	if err == nil && (j.plan.Doubt || j.plan.TrustsKeys) && !fetched {
		j.catalog.clear()
		_, err = j.planWith(true, false)
	}
	return err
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
	j.count()
	return &mysqlwire.Error{Code: mysqlwire.CodeNotSupported, State: "42000", Message: why.Error()}
}

// planWith reports whether the plan rests on a lookup that the server has just answered.
func (j *job) planWith(fresh, variableUnset bool) (fetched bool, err error) {
	j.scope = mysqlrewrite.Scope{
		Policy: j.policy, Role: j.role, Catalog: j.conn, Mark: j.mark, VariableUnset: variableUnset, Claim: j.claim, Worker: j,
	}
	j.era, j.catalog.fresh, j.interposed = -1, fresh, false
	err = j.plan.Make(&j.statement, &j.scope)
	if err != nil {
		return false, err
	}
	j.work(len(j.statement.Text), (*job).spell)
	if !variableUnset {
		j.era = j.catalog.era
	}
	if j.statement.Kind == mysqlrewrite.Upsert {
		j.client.Report.Rewrote(j.spent)
	}
	j.spent = 0
	return j.interposed, nil
}

// Work is for the planner.
func (j *job) Work(size int, step func()) { j.work(size, func(*job) { step() }) }

func (j *job) spell() {
	if j.args == nil {
		j.plan.NoSubsets()
	}
	j.plan.First(&j.first)
}

// count reports one run of the statement.
func (j *job) count() {
	switch j.statement.Kind {
	case mysqlrewrite.Routine:
		j.client.Report.Routine(j.origin())
	case mysqlrewrite.Upsert:
		j.client.Report.Outcome(j, j.plan.Outcome())
	default:
		if j.plan.Action != rewrite.Unfenced {
			j.client.Report.Outcome(j, j.plan.Outcome())
		}
	}
}

// Origin is for the reporter.
func (j *job) Origin() report.Origin { return j.origin() }
