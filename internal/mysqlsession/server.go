package mysqlsession

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// The proxy's own statements run on the client's connection. Where the server fails one, the error
// is a *mysqlwire.Error and the session can go on. Any other error ends the session.

func serverError(err error) (*mysqlwire.Error, bool) { return errors.AsType[*mysqlwire.Error](err) }

// ignoreServerError drops an error that came from the server, after which the session can go on.
func ignoreServerError(err error) error {
	if _, ok := serverError(err); ok {
		return nil
	}
	return err
}

// mustSucceed makes even a server error end the session, whose state would not be what the client believes.
func mustSucceed(err error) error {
	if e, ok := serverError(err); ok {
		return fmt.Errorf("the server would not restore the session: error %d", e.Code)
	}
	return err
}

// mariaKilled is MariaDB's error for a connection that has been killed.
const mariaKilled = 1927

// transient reports whether an error is about the moment, not the statement. The client must hear of it.
func transient(e *mysqlwire.Error) bool {
	return interrupted(e) || hasCode(e, mysqlwire.CodeDeadlock, mysqlwire.CodeLockWaitTimeout, mysqlwire.CodeShutdown,
		mysqlwire.CodeCommitFailed, mysqlwire.CodeRecordChanged, mariaKilled)
}

// call sends a command of the proxy's own, and waits for its reply.
func (s *conn) call(head, body []byte, shape mysqlwire.Shape) (*mysqlwire.Reply, error) {
	return s.postCommand(head, body, shape).wait()
}

func (s *conn) exec(sql string) (*mysqlwire.Reply, error) { return s.post(sql).wait() }

// do runs statements until one fails.
func (s *conn) do(statements ...string) error {
	for _, sql := range statements {
		if _, err := s.exec(sql); err != nil {
			return err
		}
	}
	return nil
}

// row returns the first row of a query, which has at least one value.
func (s *conn) row(sql string) ([]string, error) {
	reply, err := s.exec(sql)
	if err != nil {
		return nil, err
	}
	if rows := reply.Rows(); len(rows) > 0 && len(rows[0]) > 0 {
		return rows[0], nil
	}
	return nil, errors.New("the server gave no row for a query of the proxy's")
}

func (s *conn) prepareOwn(sql []byte) (*mysqlwire.Reply, error) {
	return s.call([]byte{mysqlwire.ComStmtPrepare}, sql, mysqlwire.Prepared)
}

// prepareError returns what the server finds wrong with a statement, if anything, without running it.
func (s *conn) prepareError(sql []byte) (*mysqlwire.Error, error) {
	reply, err := s.prepareOwn(sql)
	if err == nil {
		s.relay.CloseStatement(reply.Statement)
	}
	e, _ := serverError(err)
	return e, ignoreServerError(err)
}

// faultsText reports whether an error is one that the server gives a text before it runs any of it.
func faultsText(e *mysqlwire.Error) bool {
	return slices.Contains([]uint16{
		mysqlwire.CodeParseError, mysqlwire.CodeSyntaxError, mysqlwire.CodeNoSuchTable, mysqlwire.CodeUnknownDatabase, mysqlwire.CodeNoDatabase,
		mysqlwire.CodeWrongTableName, mysqlwire.CodeWrongDatabaseName, mysqlwire.CodeUnknownColumn, mysqlwire.CodeAmbiguousColumn,
		mysqlwire.CodeWrongValueCount, mysqlwire.CodeViewWrongList, mysqlwire.CodeTableNotLocked,
	}, e.Code) || denies(e)
}

func denies(e *mysqlwire.Error) bool {
	return slices.Contains([]uint16{
		mysqlwire.CodeTableDenied, mysqlwire.CodeColumnDenied, mysqlwire.CodeDatabaseDenied, mysqlwire.CodeViewDenied,
	}, e.Code)
}

func mixesCollations(e *mysqlwire.Error) bool {
	const impossibleConversion = 3988
	return slices.Contains([]uint16{
		mysqlwire.CodeTwoCollations, mysqlwire.CodeThreeCollations, mysqlwire.CodeManyCollations, impossibleConversion,
	}, e.Code)
}
