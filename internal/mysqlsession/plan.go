package mysqlsession

import (
	"bytes"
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
	j.message, j.readUnder, j.readWrites = sql, settings, j.writes
	j.work(len(sql), func(j *job) { j.statement.ReadWrites(j.message, j.readUnder, j.readWrites) })
}

// dropPlan makes the statement's next run plan anew.
func (j *job) dropPlan() { j.planned = false }

// makePlan plans the statement, unless the plan that it has still holds.
// Facts from the cache do not settle a plan that stale ones would explain.
func (j *job) makePlan() error {
	if j.planHolds() {
		return nil
	}
	err := j.planWith(lookup{}, false)
	if err == nil && j.lookup.cached && j.wantsFreshFacts() {
		return j.planWith(lookup{fresh: true}, false)
	}
	return err
}

func (j *job) wantsFreshFacts() bool {
	return j.plan.Doubt || j.plan.Rejection != nil
}

func (j *job) planHolds() bool {
	// A block's plan depends on what PREPARE has named since.
	if !j.planned || j.scope.Policy != j.policy || j.scope.Claim != j.claim || j.wantsFreshFacts() || j.statement.Kind == mysqlrewrite.Block {
		return false
	}
	now := time.Now()
	for name, target := range j.plan.Targets() {
		if j.known(name, now) != target {
			return false
		}
	}
	return true
}

// refreshPlan reads the facts again, plans anew, and reports whether the first statement to send is now another.
func (j *job) refreshPlan() (changed bool, err error) { return j.replan(false) }

func (j *job) replan(variableUnset bool) (changed bool, err error) {
	before := bytes.Clone(j.first.Text)
	err = j.planWith(lookup{fresh: true}, variableUnset)
	return !bytes.Equal(before, j.first.Text), err
}

func (j *job) planWith(l lookup, variableUnset bool) error {
	j.dropPlan()
	err := j.coverPlan()
	if err == nil {
		err = j.planExecuted(&j.statement)
	}
	if err != nil {
		return err
	}
	l.conn = j.conn
	j.lookup = l
	j.scope = mysqlrewrite.Scope{
		Policy: j.policy, Role: j.role, Catalog: &j.lookup, Mark: j.mark, VariableUnset: variableUnset, Claim: j.claim,
		Worker: j, Shapes: &j.shapes, Arms: true,
	}
	err = j.plan.Make(&j.statement, &j.scope)
	if err != nil {
		return err
	}
	// The table may be there by the time that the statement runs. Only a block can create the table that it writes.
	if j.lookup.missing != nil && j.plan.Action != rewrite.Unfenced && j.statement.Kind != mysqlrewrite.Block {
		return j.asOriginal(j.lookup.missing)
	}
	j.work(len(j.statement.Text), (*job).spell)
	j.planned = !variableUnset
	if j.statement.Kind == mysqlrewrite.Upsert {
		j.client.Report.Rewrote(j.spent)
	}
	j.spent = 0
	return nil
}

// reconsider looks at an error that stale facts or the rewrite may be the cause of. None of these has written anything.
func (j *job) reconsider(e *mysqlwire.Error) (result, error) {
	variableUnset := false
	if e.Code == mysqlwire.CodeBadNull && j.plan.StampsVariable() {
		row, err := j.row(j.plan.VariableQuery())
		if err != nil || row[0] != "0" {
			return result{}, firstError(ignoreServerError(err), e)
		}
		variableUnset = true
	} else if !j.mayBeStale(e) {
		return result{}, e
	}
	j.facts.denied = j.facts.denied || denies(e)
	changed, err := j.replan(variableUnset)
	switch {
	case err != nil:
		return result{}, err
	case changed && j.plan.Action != rewrite.Rejected:
		return j.attempt()
	case e.Code == mysqlwire.CodeAmbiguousColumn:
		return result{}, j.originalAmbiguity(e)
	case variableUnset, faultsText(e):
		return result{}, j.asOriginal(e)
	}
	return result{}, e
}

// mayBeStale reports whether a table that has changed behind the proxy's back would explain an error.
func (j *job) mayBeStale(e *mysqlwire.Error) bool {
	const noDefault, mariaGenerated, mysqlGenerated, defaultIsExpression = 1364, 1906, 3105, 3775
	if faultsText(e) || mixesCollations(e) && j.plan.RestsOnTypes() || e.Code == mysqlGenerated {
		return true
	}
	return j.plan.RestsOnTypes() && hasCode(e, mysqlwire.CodeDuplicateEntry, mysqlwire.CodeWrongValue, noDefault, mariaGenerated, defaultIsExpression)
}

// reject returns the error for a statement that will not run. One that the server would not have run either gets the server's.
func (j *job) reject() error {
	const tooManyTables = 1116
	if j.plan.Rejection.Cause != rewrite.Encoding {
		own, err := j.originalPrepareError()
		if err != nil || own != nil && (faultsText(own) || own.Code == tooManyTables) {
			return firstError(err, own)
		}
	}
	j.count()
	return j.rejection()
}

// giveUp rejects a statement whose run has begun.
func (j *job) giveUp(why string) error {
	j.dropPlan()
	j.plan.Action = rewrite.Rejected
	j.plan.Rejection = &rewrite.Rejection{Cause: rewrite.Form, Table: j.plan.Target.Table(), Why: why}
	return j.rejection()
}

// rejection is the client's error for a plan that rejects the statement, which must then not run again.
func (j *job) rejection() error {
	j.final = true
	return &mysqlwire.Error{Code: mysqlwire.CodeNotSupported, State: "42000", Message: j.plan.Rejection.Error()}
}

// noteEffects notes what the statement may have changed, once it has run as it was sent.
func (j *job) noteEffects() {
	switch j.statement.Kind {
	case mysqlrewrite.Upsert, mysqlrewrite.Change, mysqlrewrite.Insert:
	case mysqlrewrite.Unreadable, mysqlrewrite.Block:
		j.apply(j.prescan(j.statement.Text, false) | mysqlrewrite.ChangesTables)
	default:
		j.apply(j.prescan(j.statement.Text, false))
	}
}

// Work is for the planner.
func (j *job) Work(size int, step func()) { j.work(size, func(*job) { step() }) }

func (j *job) spell() {
	if j.args == nil {
		j.plan.NoSubsets()
	}
	if j.plan.Skips() || j.plan.Method == mysqlrewrite.Replace {
		j.plan.Unguarded(&j.first)
	} else {
		j.plan.First(&j.first)
	}
}

// count reports one run of the statement.
func (j *job) count() {
	switch j.statement.Kind {
	case mysqlrewrite.Routine:
		j.client.Report.Routine(j.Origin())
	case mysqlrewrite.Upsert:
		j.client.Report.Outcome(j, j.plan.Outcome())
	default:
		if j.plan.Action != rewrite.Unfenced {
			j.client.Report.Outcome(j, j.plan.Outcome())
		}
	}
}
