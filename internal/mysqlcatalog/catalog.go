// Package mysqlcatalog asks a MySQL or MariaDB server about a table, and decodes the answers. The caller runs the queries.
//
// It uses SHOW, since information_schema leaves out temporary tables. SHOW CREATE TABLE is the first source: its
// one row is whole and current. The listings, SHOW FULL COLUMNS and SHOW INDEX, add the login's privileges and
// serve where the definition is denied. A listing that is killed can come back short with no error.
package mysqlcatalog

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A Querier runs one query in the session that will run the upsert, and returns its rows as text, with
// NULL as the empty string. If the login lacks a privilege for the query, the error wraps ErrDenied.
type Querier func(sql string) ([][]string, error)

// ErrDenied marks a catalog query that the login may not run.
var ErrDenied = errors.New("access denied")

// ErrCutShort is an answer that lacks rows, although the server gave no error.
var ErrCutShort = errors.New("the server's answer was cut short")

// A Session is what a lookup must know of the session that it runs in. The zero value speaks UTF-8, and has no transaction open.
type Session struct {
	// Charset is that of the server's answers.
	Charset mysqllex.Charset
	// InSnapshot is for an open transaction on MySQL 8 and later. There a listing is a consistent read: it shows
	// the table as of the transaction's snapshot, and takes that snapshot if the app has not done so yet.
	// So a login that can read the definition and every column is asked for none, and is taken to have every privilege.
	InSnapshot bool
	// Denied is set if the login has proved to lack a privilege, so that they must be listed in any case.
	Denied bool
}

func (s Session) avoidsListings() bool { return s.InSnapshot && !s.Denied }

// Opening returns the queries that a lookup starts with. A caller may send them in one write.
// They are all that it takes for most tables.
func Opening(name policy.TableName, session Session) []string {
	if session.avoidsListings() {
		return []string{showDefinition(name), selectAll(name)}
	}
	return []string{showColumns(name), showDefinition(name)}
}

func showDefinition(name policy.TableName) string { return "SHOW CREATE TABLE " + Qualified(name) }
func showColumns(name policy.TableName) string    { return "SHOW FULL COLUMNS FROM " + Qualified(name) }
func showKeys(name policy.TableName) string       { return "SHOW INDEX FROM " + Qualified(name) }
func selectAll(name policy.TableName) string      { return "SELECT * FROM " + Qualified(name) + " LIMIT 0" }

// whereTableIs picks a table's rows in a view of information_schema.
func whereTableIs(name policy.TableName) string {
	return " WHERE TABLE_SCHEMA = " + mysqllex.QuoteString(name.Schema) + " AND TABLE_NAME = " + mysqllex.QuoteString(name.Name)
}

// Qualified quotes a table's name, with its database if it has one.
func Qualified(name policy.TableName) string {
	if name.Schema == "" {
		return mysqllex.QuoteName(name.Name)
	}
	return mysqllex.QuoteName(name.Schema) + "." + mysqllex.QuoteName(name.Name)
}

// Lookup asks the server about a table or a view.
func Lookup(ask Querier, name policy.TableName, session Session) (*Table, error) {
	return questions{Session: session, ask: ask}.lookup(name)
}

type questions struct {
	Session
	ask   Querier
	depth int // counts the views that lead to the table
}

func (q questions) lookup(name policy.TableName) (*Table, error) {
	rows, err := q.ask(showDefinition(name))
	switch {
	case errors.Is(err, ErrDenied):
		return q.withoutDefinition(name)
	case err != nil:
		return nil, err
	case len(rows) != 1 || len(rows[0]) < 2:
		return nil, ErrCutShort
	case len(rows[0]) > 2: // a view's definition comes with a character set and a collation
		return q.view(name, rows[0][1])
	}
	t := &Table{Names: []policy.TableName{name}}
	t.decodeDefinition(rows[0][1], q.printed())
	if q.avoidsListings() {
		readable, err := q.readsAll(name)
		if readable || err != nil {
			return t, err
		}
	}
	return t, q.addListings(t)
}

// readsAll reports whether the login may read every column.
func (q questions) readsAll(name policy.TableName) (bool, error) {
	_, err := q.ask(selectAll(name))
	if errors.Is(err, ErrDenied) {
		return false, nil
	}
	return err == nil, err
}

// addListings adds what SHOW FULL COLUMNS says to a table that has been read from its definition.
func (q questions) addListings(t *Table) error {
	name := t.Names[0]
	rows, err := q.ask(showColumns(name))
	if err != nil {
		return err
	}
	var listed Table
	err = listed.decodeColumns(rows)
	if err != nil {
		return err
	}
	if len(listed.Columns) < len(t.Columns) {
		// The listing leaves out the columns on which the login has no privilege, or it was killed.
		err = q.confirm(showColumns(name), rows)
		if err != nil {
			return err
		}
	}
	t.overlay(listed.Columns)
	t.FromSnapshot = q.InSnapshot
	if len(t.Keys) > 0 || q.InSnapshot {
		return nil
	}
	return q.listKeys(t)
}

// confirm asks for a listing again, since nothing else can tell whether it was whole.
func (q questions) confirm(sql string, first [][]string) error {
	second, err := q.ask(sql)
	if err == nil && len(second) != len(first) {
		return ErrCutShort
	}
	return err
}

func (q questions) listTwice(sql string) ([][]string, error) {
	rows, err := q.ask(sql)
	if err != nil {
		return nil, err
	}
	return rows, q.confirm(sql, rows)
}

// listColumns starts a table for which the listing is the only source of columns.
func (q questions) listColumns(name policy.TableName) (*Table, error) {
	rows, err := q.listTwice(showColumns(name))
	if err != nil {
		return nil, err
	}
	t := &Table{Names: []policy.TableName{name}, FromSnapshot: q.InSnapshot}
	err = t.decodeColumns(rows)
	t.setStored(t.Columns)
	return t, err
}

func (q questions) listKeys(t *Table) error {
	rows, err := q.listTwice(showKeys(t.Names[0]))
	if errors.Is(err, ErrDenied) {
		return nil
	}
	if err != nil {
		return err
	}
	t.keysFromSnapshot = q.InSnapshot
	return t.decodeKeys(rows)
}

func (q questions) view(name policy.TableName, definition string) (*Table, error) {
	t, err := q.listColumns(name)
	if err != nil {
		return nil, err
	}
	t.View = true
	return t, t.followView(q, definition)
}

// withoutDefinition serves a login that may not see the definition: one with column grants, or without SHOW VIEW.
func (q questions) withoutDefinition(name policy.TableName) (*Table, error) {
	t, err := q.listColumns(name)
	if err != nil {
		return nil, err
	}
	rows, err := q.listTwice("SELECT TABLE_TYPE, ENGINE FROM information_schema.TABLES" + whereTableIs(name))
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) < 2 || rows[0][0] == "VIEW" {
		t.View, t.Sealed = true, true
		return t, nil
	}
	t.Transactional = rollsBack(rows[0][1])
	readable, err := q.readsAll(name)
	if err != nil {
		return nil, err
	}
	t.Partial = !readable
	return t, q.listKeys(t)
}

func rollsBack(engine string) bool {
	return slices.Contains([]string{"innodb", "rocksdb", "tokudb"}, strings.ToLower(engine))
}

// DDLCounts asks how many statements that define a table the session has run, those inside routines too.
// The answer changes when the session may have got a temporary table or changed a stored one.
const DDLCounts = "SHOW SESSION STATUS WHERE Variable_name IN ('Com_alter_table', 'Com_create_index', 'Com_create_table'," +
	" 'Com_create_temporary_table', 'Com_create_view', 'Com_drop_db', 'Com_drop_index', 'Com_drop_table'," +
	" 'Com_drop_temporary_table', 'Com_drop_view', 'Com_rename_table')"

// SumDDLCounts adds up the rows of DDLCounts. It reports false if some are missing or cannot be read.
func SumDDLCounts(rows [][]string, d mysqllex.Dialect) (sum uint64, whole bool) {
	for _, row := range rows {
		if len(row) != 2 {
			return 0, false
		}
		count, err := strconv.ParseUint(row[1], 10, 64)
		if err != nil {
			return 0, false
		}
		sum += count
	}
	// Only MariaDB counts the statements on temporary tables apart.
	if d.MariaDB {
		return sum, len(rows) == 11
	}
	return sum, len(rows) == 9
}
