package mysqlsession

import (
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// readTable asks the server about a table, for statements under those settings, and leaves the session as it was.
func (s *conn) readTable(name policy.TableName, readUnder *mysqlrewrite.Settings, denied bool) (table *mysqlcatalog.Table, err error) {
	status, err := s.currentStatus()
	if err != nil {
		return nil, err
	}
	dialect, inTransaction := readUnder.Dialect(), status&mysqlwire.StatusInTransaction != 0
	state := mysqlcatalog.Session{Charset: dialect.Charset, InSnapshot: inTransaction && dialect.ListsFromSnapshot(), Denied: denied}
	err = s.apartFromNextTransaction(status, func() error {
		return s.within(readUnder.ForCatalog(), func() error {
			ask, err := s.prefetch(mysqlcatalog.Opening(name, state))
			if err != nil {
				return err
			}
			table, err = mysqlcatalog.Lookup(ask, name, state)
			if err != nil {
				return err
			}
			err = table.TraceCascades(s.askAboutParent, state)
			if err != nil {
				return err
			}
			return table.Trace(s.askAboutParent, state, s.policy, readUnder.NamesCharset())
		})
	})
	return table, err
}

// currentStatus returns the server's status flags, and asks for them if an error has left them unknown.
func (s *conn) currentStatus() (uint16, error) {
	status, known := s.relay.Status()
	if known {
		return status, nil
	}
	_, err := s.call([]byte{mysqlwire.ComPing}, nil, mysqlwire.Single)
	status, _ = s.relay.Status()
	return status, err
}

// apartFromNextTransaction keeps work from starting the client's next transaction, and from using up what
// SET TRANSACTION has set for it. MySQL 8 answers SHOW from InnoDB tables, which does both.
// A transaction that ends by turning autocommit on leaves those characteristics waiting.
func (s *conn) apartFromNextTransaction(status uint16, work func() error) error {
	const off, on = "SET autocommit = 0", "SET autocommit = 1"
	autocommit := status&mysqlwire.StatusAutocommit != 0
	if status&mysqlwire.StatusInTransaction != 0 || autocommit && !s.facts.setsTransaction {
		return work()
	}
	if autocommit {
		return temporarily(s.doing(off), work, s.doing(on))
	}
	return temporarily(s.doing(), work, func() error {
		after, known := s.relay.Status()
		if known && after&mysqlwire.StatusInTransaction == 0 && after&mysqlwire.StatusAutocommit == 0 {
			return nil
		}
		return s.do(on, off)
	})
}

// prefetch sends queries in one write, and returns a Querier that has their answers ready.
func (s *conn) prefetch(queries []string) (mysqlcatalog.Querier, error) {
	ready := map[string]*answer{}
	for _, sql := range queries {
		ready[sql] = s.post(sql)
	}
	// A KILL QUERY counts even where it lands on an answer that turns out not to be needed.
	for _, sql := range queries {
		_, err := ready[sql].wait()
		if endsStatement(err) {
			return nil, err
		}
	}
	return func(sql string) ([][]string, error) {
		a := ready[sql]
		if a == nil {
			return s.askCatalog(sql)
		}
		delete(ready, sql)
		return catalogRows(a)
	}, nil
}

func (s *conn) askCatalog(sql string) ([][]string, error) { return catalogRows(s.post(sql)) }

// askAboutParent marks the error for a table that is not there, which must not become the client's.
func (s *conn) askAboutParent(sql string) ([][]string, error) {
	rows, err := s.askCatalog(sql)
	if hasCode(err, mysqlwire.CodeNoSuchTable, mysqlwire.CodeUnknownDatabase) {
		return nil, mysqlcatalog.ErrMissing
	}
	return rows, err
}

// catalogRows marks the errors that say what the login may not see. Under LOCK TABLES it may read a table by its locked alias only.
func catalogRows(a *answer) ([][]string, error) {
	rows, err := a.rows()
	e, failed := serverError(err)
	if failed && (denies(e) || e.Code == mysqlwire.CodeTableNotLocked) {
		return nil, fmt.Errorf("%w: %w", mysqlcatalog.ErrDenied, e)
	}
	return rows, err
}
