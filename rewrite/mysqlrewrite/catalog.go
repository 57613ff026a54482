package mysqlrewrite

import (
	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A Querier runs one query in the session that will run the upsert, under Settings.ForCatalog,
// and returns its rows as text, with NULL as the empty string. If the login lacks a
// privilege for the query, the error wraps ErrDenied.
type Querier func(sql string) ([][]string, error)

// ErrDenied marks a catalog query that the login may not run.
var ErrDenied = mysqlcatalog.ErrDenied

// A Table is what the catalog says about a table or a view. It never changes, and holds nothing of the policy.
type Table struct{ facts mysqlcatalog.Table }

// TableOf is for a caller inside this module that has run the lookup itself.
func TableOf(facts *mysqlcatalog.Table) *Table { return &Table{facts: *facts} }

// Size estimates the bytes that the table takes.
func (t *Table) Size() int { return t.facts.Size() }

// Lookup asks the server about a table. It uses SHOW, since information_schema leaves out temporary tables.
func Lookup(ask Querier, name policy.TableName) (*Table, error) {
	facts, err := mysqlcatalog.Lookup(mysqlcatalog.Querier(ask), name, mysqlcatalog.Session{})
	if err != nil {
		return nil, err
	}
	return TableOf(facts), nil
}

// Trace looks up the ancestors of a table that the policy takes for a child. It comes before NewTarget, with the
// same settings and policy, and the table then serves no others. An upsert on a child that is not traced is opaque.
func (t *Table) Trace(ask Querier, settings *Settings, p *policy.Policy) error {
	return t.facts.Trace(mysqlcatalog.Querier(ask), mysqlcatalog.Session{}, p, settings.NamesCharset())
}

// NamesCharset names the character set that the names in statements have, unless that is UTF-8.
func (s *Settings) NamesCharset() string {
	if s.dialect.Charset == mysqllex.UTF8 {
		return ""
	}
	return s.client
}
