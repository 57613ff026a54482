package sqlite_test

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/cases"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

// TestCases runs the case files. Package cases describes their format.
func TestCases(t *testing.T) {
	onEach(t, func(t *testing.T, f flavor) {
		d := &dialect{flavor: f, release: testbed.Release{Product: testbed.ProductSQLite, Version: make([]int, 3)}}
		version := mustQuery(t, f.bare(t, ":memory:"), "SELECT sqlite_version() AS v")[0]
		_, err := fmt.Sscanf(version, "v=string:%d.%d.%d", &d.release.Version[0], &d.release.Version[1], &d.release.Version[2])
		check(t, err)
		cases.Suite{Dir: "testdata"}.Run(t, d)
		cases.Suite{Dir: "../testdata", Portable: true}.Run(t, d)
		t.Run("observe tells the truth", func(t *testing.T) { cases.Truth(t, d) })
	})
}

// The ways to send a statement. Exec shows the counts, and Query the rows.
const (
	asText     = "text"
	asPrepared = "prepared"
)

type dialect struct {
	flavor
	release testbed.Release
	dsn     string
}

func (d *dialect) Release() testbed.Release { return d.release }

// Ways leaves the verify strategy out, since SQLite has the same plan for it.
func (*dialect) Ways() []cases.Way {
	return []cases.Way{{Name: asText, InlineOnly: true}, {Name: asPrepared, InlineOnly: true}}
}

func (*dialect) Translate(sql string) string { return sql }

func (d *dialect) Reset(t testing.TB, setup []string) {
	d.dsn = d.newFile(t)
	db := d.bare(t, d.dsn)
	defer db.Close()
	mustExec(t, db, "BEGIN;\n"+strings.Join(append(setup, "COMMIT"), ";\n"))
}

func (d *dialect) Dump(t testing.TB) string {
	db := d.bare(t, d.dsn)
	defer db.Close()
	return dump(t, db)
}

func (d *dialect) Connect(t testing.TB, way string) cases.Conn {
	db := d.bare(t, d.dsn)
	c := connect(t, db, way)
	c.db = db
	return c
}

func (d *dialect) StartProxy(t testing.TB, policy string) cases.Proxy {
	return &wrapper{t: t, dialect: d, policy: policy, registry: prometheus.NewRegistry()}
}

// A wrapper opens its database at the first connection, since the runner resets the dialect only after it starts a proxy.
type wrapper struct {
	t        testing.TB
	dialect  *dialect
	policy   string
	registry *prometheus.Registry
	log      strings.Builder
	db       *sql.DB
}

func (w *wrapper) Connect(t testing.TB, way string) cases.Conn {
	if w.db == nil {
		log := slog.New(slog.NewTextHandler(&w.log, nil))
		w.db = w.dialect.fenced(t, w.dialect.dsn, w.policy, sqlitefence.WithRole(testbed.User), sqlitefence.WithMetrics(w.registry), sqlitefence.WithLogger(log))
		w.db.SetMaxIdleConns(0)
	}
	return connect(t, w.db, way)
}

func (w *wrapper) Metric(name string, labels ...string) float64 {
	return metric(w.t, w.registry, name, labels...)
}

func (w *wrapper) Log() string { return w.log.String() }

func (w *wrapper) Drain() { check(w.t, w.db.Close()) }

// metric sums the series of a counter that have the labels.
func metric(t testing.TB, registry *prometheus.Registry, name string, labels ...string) (sum float64) {
	families, err := registry.Gather()
	check(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := slices.Clone(labels)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(want string) bool { return want == label.GetName()+"="+label.GetValue() })
			}
			if family.GetName() == name && len(missing) == 0 {
				sum += series.GetCounter().GetValue()
			}
		}
	}
	return sum
}

type caseConn struct {
	t    testing.TB
	db   *sql.DB // set if it is this connection's alone
	conn *sql.Conn
	way  string
	// prepared keeps each statement, so that one which a case repeats after DDL runs its old plan.
	prepared map[string]*sql.Stmt
}

func connect(t testing.TB, db *sql.DB, way string) *caseConn {
	conn, err := db.Conn(t.Context())
	check(t, err)
	return &caseConn{t: t, conn: conn, way: way, prepared: map[string]*sql.Stmt{}}
}

func (c *caseConn) Ask(statement, counterpart cases.Statement) cases.Answer {
	both := strings.ToUpper(statement.SQL + " " + counterpart.SQL)
	isScript := strings.Contains(both, "; ")
	wantsRows := strings.Contains(both, "RETURNING") || !isWrite(both) && strings.Contains(both, "SELECT")
	text, err := c.send(statement, c.way == asPrepared && !isScript, wantsRows)
	answer := cases.Answer{Text: text}
	if err != nil {
		var rejection *rewrite.Rejection
		answer = cases.Answer{Code: fmt.Sprint(codeOf(err)), Rejected: errors.As(err, &rejection), Text: fmt.Sprintf("%T %d: %v", err, codeOf(err), err)}
	}
	answer.Text += fmt.Sprintf("; in transaction: %t", c.inTransaction())
	return answer
}

func (c *caseConn) send(statement cases.Statement, prepare, wantsRows bool) (string, error) {
	ctx := c.t.Context()
	text, args := statement.Text(), []any(nil)
	if prepare || statement.Args != nil {
		text, args = statement.Bind(func(int) string { return "?" })
	}
	exec := func() (sql.Result, error) { return c.conn.ExecContext(ctx, text, args...) }
	query := func() (*sql.Rows, error) { return c.conn.QueryContext(ctx, text, args...) }
	if prepare {
		if c.prepared[text] == nil {
			stmt, err := c.conn.PrepareContext(ctx, text)
			if err != nil {
				return "", err
			}
			c.prepared[text] = stmt
		}
		exec = func() (sql.Result, error) { return c.prepared[text].ExecContext(ctx, args...) }
		query = func() (*sql.Rows, error) { return c.prepared[text].QueryContext(ctx, args...) }
	}
	if wantsRows {
		rows, err := query()
		if err != nil {
			return "", err
		}
		lines, err := readRows(rows)
		return strings.Join(lines, " | "), err
	}
	result, err := exec()
	if err != nil || !isWrite(text) {
		return "", err
	}
	changes, _ := result.RowsAffected()
	answer := fmt.Sprintf("%d changed", changes)
	// A statement that changes nothing leaves the last id as it was, and a refused batch may have moved that.
	if changes > 0 {
		id, _ := result.LastInsertId()
		answer += fmt.Sprintf(", last id %d", id)
	}
	return answer, nil
}

func isWrite(sql string) bool {
	return slices.ContainsFunc([]string{"INTO", "UPDATE", "DELETE"}, func(word string) bool { return strings.Contains(strings.ToUpper(sql), word) })
}

// inTransaction tries to begin one.
func (c *caseConn) inTransaction() bool {
	_, err := c.conn.ExecContext(c.t.Context(), "BEGIN")
	if err == nil {
		mustExec(c.t, c.conn, "ROLLBACK")
	}
	return err != nil
}

func (c *caseConn) Close() {
	for _, stmt := range c.prepared {
		check(c.t, stmt.Close())
	}
	check(c.t, c.conn.Close())
	if c.db != nil {
		check(c.t, c.db.Close())
	}
}
