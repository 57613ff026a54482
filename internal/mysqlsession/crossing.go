package mysqlsession

// askCrossing posts the query for the crossing that a guard has noted. It returns nil if the log is not to name tenants.
func (j *job) askCrossing() *answer {
	if !j.plan.NamesTenants() {
		return nil
	}
	return j.post(j.plan.CrossingQuery())
}

// readCrossing waits for askCrossing, and leaves the variable clear whatever has become of that.
func (j *job) readCrossing(asked *answer) (crossing string, broken error) {
	if asked == nil {
		return "", nil
	}
	rows, err := asked.rows()
	if ignoreServerError(err) != nil {
		return "", err
	}
	if len(rows) == 0 {
		return "", j.forgetCrossing()
	}
	return rows[0][0], nil
}

// forgetCrossing clears the crossing, where a guard may have noted one that will not be reported.
func (j *job) forgetCrossing() error {
	if !j.plan.NamesTenants() {
		return nil
	}
	return mustSucceed(insist(func() error { return j.do(j.plan.Forgetting()) }))
}

// forgetAfter is forgetCrossing after an error that can come in place of the guard's. It returns the error to go on with.
func (j *job) forgetAfter(err error) error {
	e, failed := serverError(err)
	if !failed || !transient(e) {
		return err
	}
	return firstError(j.forgetCrossing(), e)
}
