package mysqlsession

import "slices"

// An engineWarning is the one that MySQL 9 gives a transaction that writes to tables of two engines. It comes once, with
// the first statement that locks them, and a rollback to a savepoint does not bring it back. So it can land on a run that
// the client does not hear of, such as one that a guard has stopped. The job carries it over to the client's answer.
type engineWarning struct {
	condition []string // nil until a run has drawn it
	// tripListed is set once a run that a guard stopped has been looked at. Later ones lock the same tables.
	tripListed bool
}

func isEngineWarning(condition []string) bool { return len(condition) > 1 && condition[1] == "6414" }

// keep looks for the warning among the conditions of a run.
func (w *engineWarning) keep(conditions [][]string) {
	i := slices.IndexFunc(conditions, isEngineWarning)
	if i >= 0 {
		w.condition = conditions[i]
	}
}

// addTo returns the conditions with the warning, and whether they lacked it.
func (w *engineWarning) addTo(conditions [][]string) (all [][]string, added bool) {
	if slices.ContainsFunc(conditions, isEngineWarning) {
		return conditions, false
	}
	return slices.Insert(conditions, 0, w.condition), true
}

// askEngineWarning looks for the warning among the conditions of the statement that has just ended.
func (j *job) askEngineWarning() error {
	if j.engines.condition != nil || !j.readUnder.Dialect().WarnsOfMixedEngines() {
		return nil
	}
	conditions, err := j.post(showWarnings).rows()
	j.engines.keep(conditions)
	return ignoreServerError(err)
}

// listTrip is askEngineWarning for a run that a guard has stopped, whose error does not say whether it had warnings.
func (j *job) listTrip() error {
	if j.engines.tripListed {
		return nil
	}
	j.engines.tripListed = true
	return j.askEngineWarning()
}

// restoreEngineWarning gives the warning, if any run has drawn it, to the statement's result or error.
func (j *job) restoreEngineWarning(out *result, err error) {
	if j.engines.condition == nil {
		return
	}
	e, failed := serverError(err)
	if failed {
		if j.saved.cause != e {
			j.saved = savedDiagnostics{cause: e, conditions: [][]string{errorCondition(e)}}
		}
		j.saved.conditions, _ = j.engines.addTo(j.saved.conditions)
		j.lastError = nil // The server's own list may lack the warning, so the proxy must answer SHOW WARNINGS.
		return
	}
	conditions, added := j.engines.addTo(out.conditions)
	if added && out.reply != nil {
		out.conditions = conditions
		out.reply.OK.AddWarning()
		j.interposed = true
	}
}
