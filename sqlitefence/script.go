package sqlitefence

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
)

// A call is one Exec or Query of the app's.
type call struct {
	ctx       context.Context
	args      []driver.NamedValue
	wantsRows bool
	// prepared is set if the call is on a prepared statement.
	prepared *stmt
	// offset is where the statement in hand starts in the app's script.
	offset int
}

// An answer has a result for an Exec, and rows for a Query.
type answer struct {
	result driver.Result
	rows   driver.Rows
}

// changedRows reports whether a write that has succeeded may have changed a row. Through Query, only RETURNING tells.
func (a answer) changedRows() bool {
	if a.result != nil {
		count, err := a.result.RowsAffected()
		return err != nil || count > 0
	}
	returned, ok := a.rows.(*rows)
	return !ok || !returned.empty || len(returned.first) == 0
}

// send runs SQL as it is, in the manner of the app's call.
func (c *conn) send(call call, sql string) (a answer, err error) {
	switch {
	case call.prepared != nil:
		return call.prepared.send(call, sql)
	case call.wantsRows:
		a.rows, err = c.inner.QueryContext(call.ctx, sql, call.args)
	default:
		a.result, err = c.inner.ExecContext(call.ctx, sql, call.args)
	}
	return a, err
}

// runScript runs the statements one by one, since each may change what the next one's names mean. The last one answers.
func (c *conn) runScript(call call, script string) (answer, error) {
	statement, rest := sqliterewrite.Read(script)
	if rest == "" {
		return c.run(call, statement)
	}
	args := newScriptArgs(call.args)
	for {
		if c.countsParams {
			call.args = args.next(statement.Params())
		}
		a, err := c.run(call, statement)
		if rest == "" {
			return a, err
		}
		if a.rows != nil {
			// The drivers drop the rows of all but a script's last statement, with any error that came in place of one.
			_ = a.rows.Close()
			err = nil
		}
		if err != nil {
			return answer{}, err
		}
		call.offset += len(statement.Text)
		statement, rest = sqliterewrite.Read(rest)
	}
}

// run runs one statement.
func (c *conn) run(call call, statement sqliterewrite.Statement) (a answer, err error) {
	c.running = statement
	if statement.Verb == sqliterewrite.Write {
		a, err = c.write(call, statement)
	} else {
		a, err = c.send(call, statement.Text)
	}
	if err != nil && call.offset > 0 {
		err = c.inAppsTerms(call, statement, err)
	}
	if err == nil && statement.HoldsUpsert {
		c.reporter.Routine(c.Origin())
	}
	c.follow(statement.Verb, err)
	c.running = sqliterewrite.Statement{}
	return a, err
}

// scriptArgs shares a script's arguments out. Each statement takes as many as it has parameters, and sees all that have names.
type scriptArgs struct {
	all, named []driver.NamedValue
	taken      int
}

func newScriptArgs(args []driver.NamedValue) scriptArgs {
	return scriptArgs{all: args, named: slices.DeleteFunc(slices.Clone(args), func(arg driver.NamedValue) bool { return arg.Name == "" })}
}

func (s *scriptArgs) next(count int) []driver.NamedValue {
	first := s.taken
	s.taken = min(first+count, len(s.all))
	args := slices.Clone(s.all[first:s.taken])
	// With too few, the driver must see just those that are left, and says so.
	if count > 0 && len(args) == count {
		args = append(args, s.named...)
	}
	for i := range args {
		args[i].Ordinal = i + 1
	}
	return args
}

// compileError returns the error, if any, with which SQLite declines the statement as the app wrote it.
// The padding makes the error's offset one into the app's whole script.
func (c *conn) compileError(call call, statement sqliterewrite.Statement) error {
	compiled, err := c.inner.PrepareContext(call.ctx, strings.Repeat(" ", call.offset)+statement.Text)
	if err != nil {
		return err
	}
	return compiled.Close()
}

// inAppsTerms replaces an error that is about the text that was sent with the one about the app's own text.
func (c *conn) inAppsTerms(call call, statement sqliterewrite.Statement, err error) error {
	message := err.Error()
	if strings.Contains(message, "constraint failed") {
		return err
	}
	own := c.compileError(call, statement)
	if own != nil && (own.Error() == message || sqliterewrite.IsCompileError(message)) {
		return own
	}
	return err
}
