package sqlitefence

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// maxVariants bounds the plans that a prepared statement keeps, and the texts that it has compiled. A tenant is
// a literal in a plan's text, since a parameter more would shift the arguments of a script.
const maxVariants = 32

// A stmt is a prepared statement. It is planned when it runs, since only then is its tenant known.
type stmt struct {
	conn *conn
	// original is the app's own text, compiled.
	original innerStmt
	// statement is the first of the text. script is the whole text, if the driver would run the others too.
	statement sqliterewrite.Statement
	script    string

	plans    map[tenant.Caller]*sqliterewrite.Plan
	variants map[string]innerStmt // by text
}

// An innerStmt is what the fence needs of a driver's statement.
type innerStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	statement, rest := sqliterewrite.Read(query)
	if statement.Verb == sqliterewrite.Other && rest == "" {
		return c.inner.PrepareContext(ctx, query)
	}
	s := &stmt{conn: c, statement: statement, plans: map[tenant.Caller]*sqliterewrite.Plan{}, variants: map[string]innerStmt{}}
	if rest != "" && !c.countsParams {
		s.script = query
	} else {
		query = statement.Text
	}
	var err error
	s.original, err = c.compile(ctx, query)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *conn) compile(ctx context.Context, sql string) (innerStmt, error) {
	prepared, err := c.inner.PrepareContext(ctx, sql)
	if err != nil {
		return nil, err
	}
	inner, ok := prepared.(innerStmt)
	if !ok {
		return nil, errors.Join(fmt.Errorf("sqlitefence: the driver's %T lacks the methods that take a context", prepared), prepared.Close())
	}
	return inner, nil
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	a, err := s.run(call{ctx: ctx, args: args})
	return a.result, err
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	a, err := s.run(call{ctx: ctx, args: args, wantsRows: true})
	return a.rowsOr(err)
}

func (s *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), numbered(args))
}

func (s *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), numbered(args))
}

func numbered(values []driver.Value) []driver.NamedValue {
	args := make([]driver.NamedValue, len(values))
	for i, value := range values {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return args
}

func (s *stmt) NumInput() int { return s.original.NumInput() }

func (s *stmt) run(call call) (answer, error) {
	if s.script != "" {
		return s.conn.runScript(call, s.script)
	}
	call.prepared = s
	return s.conn.run(call, s.statement)
}

// keep also makes room. It does so before the plan runs, while no rows of the statement are open.
func (s *stmt) keep(caller tenant.Caller, plan *sqliterewrite.Plan) {
	if max(len(s.plans), len(s.variants)) >= maxVariants {
		clear(s.plans)
		s.closeVariants()
	}
	s.plans[caller] = plan
}

func (s *stmt) send(call call, sql string) (a answer, err error) {
	compiled, err := s.variant(call.ctx, sql)
	switch {
	case err != nil:
	case call.wantsRows:
		a.rows, err = compiled.QueryContext(call.ctx, call.args)
	default:
		a.result, err = compiled.ExecContext(call.ctx, call.args)
	}
	return a, err
}

// variant returns one of the texts that the statement is sent as, compiled.
func (s *stmt) variant(ctx context.Context, sql string) (innerStmt, error) {
	if sql == s.statement.Text {
		return s.original, nil
	}
	known, found := s.variants[sql]
	if found {
		return known, nil
	}
	compiled, err := s.conn.compile(ctx, sql)
	if err != nil {
		return nil, err
	}
	s.variants[sql] = compiled
	return compiled, nil
}

func (s *stmt) closeVariants() {
	for _, compiled := range s.variants {
		_ = compiled.Close() // It can only repeat the error of its last run.
	}
	clear(s.variants)
}

func (s *stmt) Close() error {
	s.closeVariants()
	return s.original.Close()
}
