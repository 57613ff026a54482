package mysqlsession

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A replacement adds up the statements that stand for one REPLACE into the answer that it would have got.
type replacement struct {
	*job
	result
	query             mysqlrewrite.Query
	rows, deleted     uint64
	warnings          int
	firstID, latestID uint64 // the first that the server gave out, and the last row's
}

func (j *job) replace() (result, error) {
	defer func() { j.set = mysqlwire.AllSets }()
	sets := 1
	if j.args != nil {
		if sets = j.args.Sets(); sets == 0 {
			return result{}, malformed
		}
	}
	return j.atomically(func(savepoint) (result, error) {
		if sets == 1 && j.plan.RowCount() > 1 && j.plan.Target.Transactional() && j.failsForFree() {
			if out, done, err := j.replaceAtOnce(); done {
				return out, err
			}
		}
		if err := j.markInsertID(); err != nil {
			return result{}, err
		}
		r := replacement{job: j}
		for j.set = 0; j.set < sets; j.set++ {
			for row := range j.plan.Rows() {
				if err := r.replaceRow(row); err != nil {
					return result{}, err
				}
			}
		}
		return r.total()
	})
}

func (j *job) blank(param int, zero bool) bool {
	return j.args != nil && j.args.Blank(max(j.set, 0), param, zero)
}

// failsForFree reports whether an INSERT of the batch can fail without using up numbers or values.
func (j *job) failsForFree() bool {
	for row := range j.plan.Rows() {
		if row.Numbered(j.blank) || row.Fleeting() {
			return false
		}
	}
	return true
}

// replaceAtOnce tries a batch as one INSERT, which is all it takes if no row is there yet.
func (j *job) replaceAtOnce() (out result, done bool, err error) {
	reply, err := j.run(&j.first)
	if err != nil {
		return out, j.tripped(err) == mysqlrewrite.NotTripped, err
	}
	out, err = j.withConditions(reply, j.first.Noise)
	return out, true, err
}

func (r *replacement) replaceRow(row mysqlrewrite.Row) error {
	r.rows++
	numbered := row.Numbered(r.blank)
	for try := range r.plan.Tries() {
		row.Insert(&r.query, try > 0, numbered)
		reply, err := r.run(&r.query)
		switch e, _ := serverError(err); r.tripped(err) {
		case mysqlrewrite.OutOfReach:
			return r.refuse()
		case mysqlrewrite.OwnRow:
			if err := r.deleteOwn(); err != nil {
				return err
			}
		case mysqlrewrite.NotTripped:
			if e != nil {
				e.Message = r.renumber(e.Message)
			}
			if err != nil {
				return err
			}
			return r.add(reply, numbered)
		}
	}
	return r.giveUp("other sessions keep inserting the keys of this REPLACE")
}

func (r *replacement) deleteOwn() error {
	if sql := r.plan.SameRowQuery(); sql != "" {
		same, err := r.row(sql)
		if err != nil {
			return err
		} else if same[0] == "1" {
			r.deleted-- // the row is deleted all the same, and counted below
		}
	}
	reply, err := r.exec(r.plan.Delete())
	if err != nil {
		return err
	}
	if r.deleted++; reply.OK.Affected == 0 && r.plan.Target.Transactional() {
		return r.giveUp("REPLACE met a row of the tenant's that DELETE cannot find by its key")
	}
	return nil
}

func (r *replacement) giveUp(why string) error {
	r.plan.Action, r.planned = rewrite.Rejected, false
	r.plan.Rejection = &rewrite.Rejection{Cause: rewrite.Form, Table: r.plan.Target.Table(), Why: why}
	return &mysqlwire.Error{Code: mysqlwire.CodeNotSupported, State: "42000", Message: r.plan.Rejection.Error()}
}

// renumber makes a message about the only row of an INSERT name the row of the REPLACE.
func (r *replacement) renumber(message string) string {
	if before, found := strings.CutSuffix(message, " at row 1"); found {
		return before + " at row " + strconv.FormatUint(r.rows, 10)
	}
	return message
}

func (r *replacement) add(reply *mysqlwire.Reply, numbered bool) error {
	out, err := r.withConditions(reply, r.query.Noise)
	if err != nil {
		return err
	}
	for _, condition := range out.conditions {
		condition[2] = r.renumber(condition[2])
	}
	const mostConditions = 1024
	r.conditions = append(r.conditions, out.conditions[:min(len(out.conditions), mostConditions-len(r.conditions))]...)
	r.warnings += int(reply.OK.Warnings)
	if r.latestID = reply.OK.InsertID; numbered && r.firstID == 0 {
		if r.firstID = r.latestID; reply.HasRows() { // RETURNING leaves the id out of the OK
			if r.firstID, err = r.generatedID(); err != nil {
				return err
			}
		}
	}
	if r.reply == nil {
		r.reply = reply
	} else {
		r.reply.Append(reply)
	}
	return r.rewindInsertID()
}

func (r *replacement) generatedID() (uint64, error) {
	row, err := r.row(r.query.InsertIDQuery())
	if err != nil {
		return 0, err
	}
	id, _ := strconv.ParseUint(row[0], 10, 64) // 0, which is no id, if the server has none
	return id, nil
}

func (r *replacement) total() (result, error) {
	ok := &r.reply.OK
	ok.Warnings = uint16(min(r.warnings, 1<<16-1))
	if !r.reply.HasRows() {
		if ok.Affected, ok.InsertID = r.rows+r.deleted, r.latestID; r.firstID != 0 {
			ok.InsertID = r.firstID
		}
		if r.rows > 1 {
			ok.Info = fmt.Sprintf("Records: %d  Duplicates: %d  Warnings: %d", r.rows, r.deleted, r.warnings)
		}
	}
	if r.firstID == 0 {
		return r.result, nil
	}
	return r.result, r.do("DO LAST_INSERT_ID(" + strconv.FormatUint(r.firstID, 10) + ")")
}
