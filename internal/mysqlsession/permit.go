package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// orDenial turns the error of a permit into the server's permission error, and reports it.
func (j *job) orDenial(err error) error {
	e, failed := serverError(err)
	if !failed {
		return err
	}
	reason, denied := j.plan.Denied(e.Code, e.Message)
	if !denied {
		return err
	}
	refusal := j.plan.Refusal("", reason, "")
	refusal.Table = j.plan.DeniedTable()
	j.client.Report.Refusal(j.Origin(), refusal, policy.Enforce)
	return &mysqlwire.Error{Code: mysqlwire.CodeTableDenied, State: "42000", Message: rewrite.PermissionDenied(refusal.Table)}
}

// withoutLookups treats a statement as opaque if the server would not let it read its parents. Such a run has written nothing.
func (j *job) withoutLookups(out result, err error) (result, error) {
	e, failed := serverError(err)
	if !failed || !j.plan.BlocksLookups(e.Code, e.Message) {
		return out, err
	}
	j.dropPlan()
	j.final = true
	if j.plan.Action == rewrite.Rejected {
		return result{}, j.rejection()
	}
	j.plan.First(&j.first)
	return j.stream(&j.first)
}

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

// rejectNewParent returns an error if a refusal may be due only to a parent that the same statement has inserted.
func (j *job) rejectNewParent() error {
	sql := j.plan.NewParentQuery()
	if sql == "" {
		return nil
	}
	row, err := j.row(sql)
	if err != nil || row[0] != "1" {
		return err
	}
	return j.giveUp("it may move a row under a parent that it inserts itself; insert the parent first")
}
