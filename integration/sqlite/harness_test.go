// Package sqlite_test tests package sqlitefence, and through it the SQLite dialect, on both drivers.
// The drivers are slow to compile, so the tests that need them are all here.
package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	mattn "github.com/mattn/go-sqlite3"
	modernc "modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

// A flavor is one of the drivers.
type flavor struct {
	name, driver string
	// options make a DSN wait for locks, enforce foreign keys and leave out fsync. wal is what adds a write-ahead log.
	options, wal string
}

var flavors = []flavor{
	{"mattn", "sqlite3", "?_busy_timeout=60000&_foreign_keys=1&_sync=0", "&_journal=WAL"},
	{"modernc", "sqlite", "?_pragma=busy_timeout(60000)&_pragma=foreign_keys(1)&_pragma=synchronous(0)", "&_pragma=journal_mode(WAL)"},
}

func onEach(t *testing.T, test func(t *testing.T, f flavor)) {
	for _, f := range flavors {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}

// newFile returns the DSN of a database that does not exist yet.
func (f flavor) newFile(t testing.TB) string { return filepath.Join(t.TempDir(), "app.db") + f.options }

func (f flavor) bare(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(f.driver, dsn)
	check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

const byOrg = "[fence]\ntenant_column = \"org_id\"\n"

func policyFile(t testing.TB, policy string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.toml")
	check(t, os.WriteFile(path, []byte(policy), 0o600))
	return path
}

func (f flavor) fenced(t testing.TB, dsn, policy string, options ...sqlitefence.Option) *sql.DB {
	t.Helper()
	quiet := sqlitefence.WithLogger(slog.New(slog.DiscardHandler))
	db, err := sqlitefence.Open(f.driver, dsn, policyFile(t, policy), append([]sqlitefence.Option{quiet}, options...)...)
	check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A session is a database, a connection or a transaction.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func mustExec(t testing.TB, s session, query string, args ...any) {
	t.Helper()
	_, err := s.ExecContext(t.Context(), query, args...)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
}

// SQLite's result codes.
const (
	codeAuth       = 23
	codeConstraint = 19
)

// codeOf returns the extended result code of either driver's error, or 0.
func codeOf(err error) int {
	var fromMattn mattn.Error
	var fromModernc *modernc.Error
	switch {
	case errors.As(err, &fromMattn):
		return int(fromMattn.ExtendedCode)
	case errors.As(err, &fromModernc):
		return fromModernc.Code()
	}
	return 0
}

func isViolation(err error) bool {
	return codeOf(err)&0xff == codeConstraint && strings.Contains(err.Error(), "UNIQUE constraint failed")
}

// readRows spells each row with its values' types.
func readRows(rows *sql.Rows) (lines []string, err error) {
	defer rows.Close()
	columns, _ := rows.Columns()
	for rows.Next() {
		values := make([]any, len(columns))
		targets := make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		err = rows.Scan(targets...)
		if err != nil {
			return nil, err
		}
		var line []string
		for i, value := range values {
			line = append(line, fmt.Sprintf("%s=%T:%v", columns[i], value, value))
		}
		lines = append(lines, strings.Join(line, " "))
	}
	return lines, rows.Err()
}

func mustQuery(t testing.TB, s session, query string, args ...any) []string {
	t.Helper()
	rows, err := s.QueryContext(t.Context(), query, args...)
	check(t, err)
	lines, err := readRows(rows)
	check(t, err)
	return lines
}

func dump(t testing.TB, s session) string {
	t.Helper()
	var out strings.Builder
	for _, line := range mustQuery(t, s, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY name") {
		table := strings.TrimPrefix(line, "name=string:")
		rows := mustQuery(t, s, `SELECT * FROM "`+strings.ReplaceAll(table, `"`, `""`)+`"`)
		slices.Sort(rows)
		fmt.Fprintf(&out, "%s: %s\n", table, strings.Join(rows, " | "))
	}
	return out.String()
}
