package mysqlsession

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A replacement adds up the statements that stand for one REPLACE into the answer that it would have got.
type replacement struct {
	*transaction
	result
	query             mysqlrewrite.Query
	rows, deleted     uint64
	warnings          int
	firstID, latestID uint64 // the first that the server gave out, and the last row's
}

// replaceRowByRow lets the server find each row in the way with a guarded INSERT, deletes that row if it is within reach, and tries again.
func (tx *transaction) replaceRowByRow() (result, error) {
	defer func() { tx.set = mysqlwire.AllSets }()
	sets := 1
	if tx.args != nil {
		sets = tx.args.Sets()
	}
	if sets == 0 {
		return result{}, malformed
	}
	r := replacement{transaction: tx}
	if sets == 1 && tx.plan.RowCount() > 1 && tx.plan.Target.Transactional() && tx.failsForFree() {
		// One INSERT is all that a batch takes if no row is there yet.
		tx.work(len(tx.statement.Text), func(j *job) { j.plan.First(&r.query) })
		out, err := tx.runListed(&r.query, tx.overflow())
		if tx.tripped(err) == mysqlrewrite.NotTripped {
			return out, err
		}
		err = cmp.Or(tx.disarm(), tx.rewindInsertID())
		if err != nil {
			return result{}, err
		}
	}
	for tx.set = 0; tx.set < sets; tx.set++ {
		for row := range tx.plan.Rows() {
			err := r.replaceRow(row)
			if err != nil {
				return result{}, err
			}
		}
	}
	return r.total()
}

func (j *job) blank(param int, zero bool) bool {
	return j.args != nil && j.args.Blank(max(j.set, 0), param, zero)
}

// failsForFree reports whether an INSERT of the batch can fail without using up numbers or values.
func (j *job) failsForFree() bool {
	free := true
	j.work(len(j.statement.Text), func(j *job) {
		for row := range j.plan.Rows() {
			if row.Numbered(j.blank) || row.Fleeting() {
				free = false
				return
			}
		}
	})
	return free
}

func (r *replacement) replaceRow(row mysqlrewrite.Row) error {
	r.rows++
	numbered := row.Numbered(r.blank)
	for try := range r.plan.Tries() {
		row.Insert(&r.query, try > 0, numbered)
		out, err := r.runListed(&r.query, mysqlwire.DropRows)
		e, failed := serverError(err)
		trip := r.tripped(err)
		switch {
		case trip == mysqlrewrite.OutOfReach:
			return r.refuse()
		case trip == mysqlrewrite.OwnRow:
			err = r.deleteOwn()
		case failed:
			e.Message, r.saved = r.renumber(e.Message), savedDiagnostics{}
		case err == nil:
			return r.add(out, numbered)
		}
		if err != nil {
			return err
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
	r.deleted++
	r.wrote = true
	if reply.OK.Affected == 0 && r.plan.Target.Transactional() {
		return r.giveUp("REPLACE met a row of the tenant's that DELETE cannot find by its key")
	}
	if reply.OK.Warnings > 0 { // A DELETE trigger may be what writes to the second engine.
		return r.askEngineWarning()
	}
	return nil
}

// renumber makes a message about the only row of an INSERT name the row of the REPLACE.
func (r *replacement) renumber(message string) string {
	if before, found := strings.CutSuffix(message, " at row 1"); found {
		return before + " at row " + strconv.FormatUint(r.rows, 10)
	}
	return message
}

func (r *replacement) add(out result, numbered bool) (err error) {
	reply := out.reply
	r.wrote = true
	for _, condition := range out.conditions {
		condition[2] = r.renumber(condition[2])
	}
	const mostConditions = 1024
	r.conditions = append(r.conditions, out.conditions[:min(len(out.conditions), mostConditions-len(r.conditions))]...)
	r.warnings += int(reply.OK.Warnings)
	r.latestID = reply.OK.InsertID
	if numbered && r.firstID == 0 {
		r.firstID = r.latestID
		if reply.HasRows() { // RETURNING leaves the id out of the OK.
			r.firstID, err = r.generatedID()
		}
	}
	if err != nil {
		return err
	}
	if r.reply == nil {
		r.reply = reply
	} else {
		r.reply.Append(reply)
	}
	if !r.plan.ReadsInsertID() {
		return nil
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
	r.interposed = true // The server has the counts and the warnings of the last row only.
	ok := &r.reply.OK
	ok.Warnings = uint16(min(r.warnings, 1<<16-1))
	if !r.reply.HasRows() {
		ok.Affected, ok.InsertID = r.rows+r.deleted, cmp.Or(r.firstID, r.latestID)
		if r.rows > 1 {
			ok.Info = fmt.Sprintf("Records: %d  Duplicates: %d  Warnings: %d", r.rows, r.deleted, r.warnings)
		}
	}
	if r.firstID == 0 {
		return r.result, nil
	}
	return r.result, r.do("DO LAST_INSERT_ID(" + strconv.FormatUint(r.firstID, 10) + ")")
}
