package sqliterewrite_test

import (
	"database/sql"
	"os"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

const mark = "MARK"

// A bed plans statements against testdata/schema.sql, under testdata/policy.toml.
type bed struct {
	db      *sql.DB
	policy  *policy.Policy
	session sqliterewrite.Session
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBed(t testing.TB) *bed {
	schema, err := os.ReadFile("testdata/schema.sql")
	check(t, err)
	b := &bed{session: sqliterewrite.Session{Facts: new(sqliterewrite.Cache).Session("", ""), Mark: mark}}
	b.policy, err = policy.LoadEmbedded("testdata/policy.toml", nil)
	check(t, err)
	b.db, err = sql.Open("sqlite", ":memory:")
	check(t, err)
	t.Cleanup(func() { _ = b.db.Close() })
	b.db.SetMaxOpenConns(1)
	_, err = b.db.Exec(string(schema))
	check(t, err)
	return b
}

func (b *bed) query(sql string) (all [][]string, err error) {
	rows, err := b.db.Query(sql)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	for rows.Next() {
		row, targets := make([]string, len(columns)), make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		err = rows.Scan(targets...)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

func (b *bed) plan(t testing.TB, statement sqliterewrite.Statement) *sqliterewrite.Plan {
	sources := tenant.SourcesOf(b.policy, policy.Role{}, tenant.NoStore)
	caller := sources.Caller(statement.Claim(sources, tenant.Claim{}))
	plan, err := b.session.Plan(statement, sqliterewrite.Request{Policy: b.policy, Caller: caller, Query: b.query})
	check(t, err)
	return plan
}

// compile returns the error with which SQLite declines a statement. It runs nothing.
func (b *bed) compile(sql string) error {
	stmt, err := b.db.Prepare(sql)
	if err != nil {
		return err
	}
	return stmt.Close()
}
