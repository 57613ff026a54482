package sqlitefence

import (
	"context"
	"database/sql/driver"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A conn is one fenced connection. database/sql uses it from one goroutine at a time.
type conn struct {
	*fence
	inner   innerConn
	session sqliterewrite.Session
	// countsParams is set for a driver that tells a statement's parameter count, as mattn's does and modernc's does not.
	// Such a driver shares a script's arguments out among its statements, and prepares only a script's first.
	countsParams bool

	// running is the statement in hand.
	running     sqliterewrite.Statement
	transaction transactionState
	// defined is set while the transaction holds DDL, which its end publishes or undoes.
	defined bool
	// begunFor is the tenant of the context that the transaction was begun with.
	begunFor tenant.Claim
}

// A transactionState errs towards an open transaction, since SQLite can end one without being told to.
type transactionState uint8

const (
	autocommit transactionState = iota
	begun                       // a transaction may be open, and not hold the write lock yet
	writing
)

// Origin describes the statement in hand. It leaves the DSN out, since that may hold a key.
func (c *conn) Origin() report.Origin {
	return report.Origin{Login: c.role.User, Statement: c.running.Redacted()}
}

// follow notes the effect of a statement that has run, or has failed with err.
func (c *conn) follow(verb sqliterewrite.Verb, err error) {
	// Any error may have rolled the transaction back.
	mayEnd := err != nil || verb == sqliterewrite.Release || verb == sqliterewrite.RollbackTo || verb == sqliterewrite.Finish
	if verb == sqliterewrite.Define || c.defined && mayEnd {
		c.session.Facts.Forget()
		c.facts.Outdate()
	}
	switch {
	case verb == sqliterewrite.Define:
		c.defined = c.transaction != autocommit
	case verb == sqliterewrite.Write && c.transaction == begun:
		c.transaction = writing
	case verb == sqliterewrite.Begin && err == nil:
		c.transaction = begun
	case verb == sqliterewrite.Finish && err == nil:
		c.transaction, c.defined = autocommit, false
	}
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	a, err := c.runScript(call{ctx: ctx, args: args}, query)
	return a.result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	a, err := c.runScript(call{ctx: ctx, args: args, wantsRows: true}, query)
	return a.rowsOr(err)
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	inner, err := c.inner.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	c.transaction, c.begunFor = begun, c.sources.FromContext(ctx)
	return &tx{c, inner}, nil
}

type tx struct {
	conn  *conn
	inner driver.Tx
}

func (t *tx) Commit() error { return t.end(t.inner.Commit()) }

func (t *tx) Rollback() error { return t.end(t.inner.Rollback()) }

// end takes the transaction for over even after an error, as database/sql does.
func (t *tx) end(err error) error {
	t.conn.follow(sqliterewrite.Finish, nil)
	t.conn.begunFor = tenant.Claim{}
	return err
}

func (c *conn) Close() error { return c.inner.Close() }

// Where the driver lacks one of the methods below, the answer is the one that database/sql would assume.

func (c *conn) Ping(ctx context.Context) error {
	pinger, ok := c.inner.(driver.Pinger)
	if !ok {
		return nil
	}
	return pinger.Ping(ctx)
}

func (c *conn) ResetSession(ctx context.Context) error {
	resetter, ok := c.inner.(driver.SessionResetter)
	if !ok {
		return nil
	}
	return resetter.ResetSession(ctx)
}

func (c *conn) IsValid() bool {
	validator, ok := c.inner.(driver.Validator)
	return !ok || validator.IsValid()
}

func (c *conn) CheckNamedValue(value *driver.NamedValue) error {
	checker, ok := c.inner.(driver.NamedValueChecker)
	if !ok {
		return driver.ErrSkip
	}
	return checker.CheckNamedValue(value)
}
