package sqlitefence

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// maxAttempts bounds how often a statement is planned while other connections keep changing its table.
const maxAttempts = 10

var errUnsettled = errors.New("sqlitefence: the table's definition kept changing, and the statement did not run")

// A write is one run of an INSERT, an UPDATE or a DELETE.
type write struct {
	*conn
	call
	statement sqliterewrite.Statement
	caller    tenant.Caller
	// asking is the time that the catalog has taken.
	asking time.Duration
}

func (c *conn) write(call call, statement sqliterewrite.Statement) (answer, error) {
	claim := c.sources.FromContext(call.ctx).Over(c.begunFor)
	w := write{conn: c, call: call, statement: statement, caller: c.sources.Caller(statement.Claim(c.sources, claim))}
	for range maxAttempts {
		plan, err := w.plan()
		if err != nil {
			return answer{}, err
		}
		a, again, err := w.attempt(plan)
		if !again {
			return a, err
		}
		if a.rows != nil {
			_ = a.rows.Close() // They stand for an error, and hold nothing of the driver's.
		}
		c.session.Disprove(plan)
	}
	if !rewrite.MayEnforce(c.policy, statement.Table()) {
		a, _, err := w.attempt(statement.Unplanned())
		return a, err
	}
	return answer{}, errUnsettled
}

// plan returns the statement's plan. A prepared statement keeps its own.
func (w write) plan() (*sqliterewrite.Plan, error) {
	if w.prepared != nil {
		plan := w.prepared.plans[w.caller]
		if plan != nil && w.session.Holds(plan, w.policy) {
			return plan, nil
		}
	}
	plan, err := w.newPlan()
	if err == nil && w.prepared != nil {
		w.prepared.keep(w.caller, plan)
	}
	return plan, err
}

func (w write) newPlan() (*sqliterewrite.Plan, error) {
	started := time.Now()
	plan, err := w.session.Plan(w.statement, w.request())
	if err != nil && !rewrite.MayEnforce(w.policy, w.statement.Table()) {
		return w.statement.Unplanned(), nil
	}
	if err == nil && plan.Counted() {
		w.reporter.Rewrote(time.Since(started) - w.asking)
	}
	return plan, err
}

func (w *write) request() sqliterewrite.Request {
	return sqliterewrite.Request{Policy: w.policy, Role: w.role, Caller: w.caller, Query: w.ask}
}

func (w *write) ask(sql string) ([][]string, error) {
	started := time.Now()
	defer func() { w.asking += time.Since(started) }()
	// A transaction that reads before it writes does not wait for the write lock, and fails with SQLITE_BUSY
	// if another connection has it or has had it since. So the lock comes first, as it would directly.
	if w.transaction == begun {
		err := w.lock()
		if err != nil {
			return nil, err
		}
		w.transaction = writing
	}
	return w.readCatalog(w.ctx, sql)
}

// lock fails only if the lock cannot be had. Any other error, such as a missing table's, is the statement's own to give.
func (w *write) lock() error {
	sql := w.statement.Lock()
	if sql == "" {
		return nil
	}
	_, err := w.inner.ExecContext(w.ctx, sql, nil)
	if err != nil && strings.Contains(err.Error(), "is locked") {
		return err
	}
	return nil
}

func (c *conn) readCatalog(ctx context.Context, sql string) ([][]string, error) {
	rows, err := c.inner.QueryContext(ctx, sql, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all [][]string
	values := make([]driver.Value, len(rows.Columns()))
	for {
		err = rows.Next(values)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = fmt.Sprintf("%s", value)
		}
		all = append(all, row)
	}
}

// attempt runs a plan. again is set if its facts were stale, and then nothing has been written.
func (w write) attempt(plan *sqliterewrite.Plan) (a answer, again bool, err error) {
	outcome := plan.Outcome
	if plan.Action == rewrite.Rejected {
		return w.reject(plan)
	}
	if plan.Probe != "" {
		outcome, again = w.probe(plan)
		if again {
			return a, true, nil
		}
	}
	a, err = w.send(w.call, plan.SQL)
	if plan.Changed() && err == nil && a.rows != nil {
		a.rows, err = readAhead(a.rows)
	}
	if plan.Changed() && err != nil {
		again, err = w.translate(plan, &outcome, err)
	}
	if plan.IfNoRow != "" && err == nil {
		w.checkMissed(plan, a)
	}
	if !again {
		w.reporter.Outcome(w.conn, outcome)
	}
	return a, again, err
}

// reject lets SQLite answer for a statement that it would not have run either.
func (w write) reject(plan *sqliterewrite.Plan) (a answer, again bool, err error) {
	if plan.Rejection.Cause != rewrite.Limit {
		again, err = w.session.Outdated(plan, w.request())
		if err == nil && !again {
			err = w.compileError(w.call, w.statement)
		}
		if again || err != nil {
			return a, again && err == nil, err
		}
	}
	w.reporter.Outcome(w.conn, plan.Outcome)
	return a, false, plan.Rejection
}

// probe reports what enforce would have done.
func (w write) probe(plan *sqliterewrite.Plan) (outcome rewrite.Outcome, again bool) {
	w.wantsRows = false
	_, err := w.send(w.call, plan.Probe)
	if err == nil {
		return plan.Outcome, false
	}
	signal, _ := sqliterewrite.ReadSignal(w.mark, err.Error())
	if signal.Crosses() {
		w.reporter.Refusal(w.Origin(), signal.Refusal, policy.Observe)
	}
	return plan.AfterProbe(signal), signal.Kind == sqliterewrite.Stale
}

// translate turns the error of a statement that the fence has changed into the one that the app gets.
func (w write) translate(plan *sqliterewrite.Plan, outcome *rewrite.Outcome, err error) (again bool, _ error) {
	// The statement has taken its lock, if it came so far.
	w.follow(sqliterewrite.Write, nil)
	signal, found := sqliterewrite.ReadSignal(w.mark, err.Error())
	if signal.Kind == sqliterewrite.Stale {
		return true, nil
	}
	if found || plan.MayBeStale(err.Error()) {
		outdated, lookupErr := w.session.Outdated(plan, w.request())
		if outdated && lookupErr == nil {
			return true, nil
		}
	}
	switch {
	case !found:
		return false, w.inAppsTerms(w.call, w.statement, err)
	case signal.Kind == sqliterewrite.Mixed:
		outcome.Action, outcome.Rejection = rewrite.Rejected, signal.Rejection()
		return false, outcome.Rejection
	}
	w.reporter.Refusal(w.Origin(), signal.Refusal, policy.Enforce)
	if signal.Kind == sqliterewrite.Denied {
		return false, w.denial(signal.Table)
	}
	if signal.Rollback {
		// It fails only where no transaction is open.
		_, _ = w.inner.ExecContext(context.WithoutCancel(w.ctx), "ROLLBACK", nil)
		w.follow(sqliterewrite.Finish, nil)
	}
	return false, w.violation(signal.Violation)
}

// checkMissed reports a foreign row that a bound has left out, if the statement has changed no other.
func (w write) checkMissed(plan *sqliterewrite.Plan, a answer) {
	if a.changedRows() {
		return
	}
	w.wantsRows = false
	_, err := w.send(w.call, plan.IfNoRow)
	if err == nil {
		return
	}
	signal, found := sqliterewrite.ReadSignal(w.mark, err.Error())
	if found {
		w.reporter.Refusal(w.Origin(), signal.Refusal, policy.Enforce)
	}
}
