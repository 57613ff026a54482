package mysqlsession

// settleVariable plans anew a statement that is opaque only for a connection with a tenant, if the variable holds none.
func (j *job) settleVariable() error {
	if !j.plan.RestsOnVariable() {
		return nil
	}
	row, err := j.row(j.plan.VariableQuery())
	if err != nil || row[0] != "0" {
		return err
	}
	return j.planWith(lookup{}, true)
}
