// Package sqlitefence fences the upserts of an embedded SQLite database, as fenceproxy does those of a server.
//
// [Open] takes the place of [sql.Open]. An upsert or a REPLACE that meets another tenant's row then writes
// nothing, and fails with the driver's own error for a unique violation. A statement that cannot be
// fenced does not run, and fails with a [*rewrite.Rejection].
//
// The package works over github.com/mattn/go-sqlite3 and modernc.org/sqlite, with SQLite 3.40 or later.
// It imports neither, and needs no cgo.
package sqlitefence

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// Open opens a database through a registered driver, and fences it by a policy file, which needs no [[listener]].
// The file is read once. As with sql.Open, no connection is made until one is needed.
func Open(driverName, dsn, policyFile string, options ...Option) (*sql.DB, error) {
	s := settings{log: slog.Default()}
	for _, option := range options {
		option(&s)
	}
	p, err := policy.LoadEmbedded(policyFile, func(_ policy.Protocol, sql string) error { return sqliterewrite.CheckCondition(sql) })
	if err != nil {
		return nil, fmt.Errorf("sqlitefence: %w", err)
	}
	for _, warning := range p.Warnings() {
		s.log.Warn("the policy may not mean what it says", "warning", warning)
	}
	bare, err := sql.Open(driverName, dsn)
	if err != nil {
		return nil, err
	}
	// Only its driver is wanted, which database/sql gives out in no other way. It has no connection to close.
	_ = bare.Close()

	f := &fence{inner: bare.Driver(), dsn: dsn, mark: rewrite.NewMark(), metrics: &registration{Registerer: s.registry}}
	f.policy = p.For(policy.Connection{Login: s.role})
	f.role = p.Role(s.role)
	f.sources = tenant.SourcesOf(f.policy, f.role, tenant.NoStore)
	f.reporter = report.NewHub(f.metrics, s.log, func() int { return p.Log.LinesPerSecond }).Reporter(policy.SQLite)
	f.reporter.Identify(report.Client{Login: s.role})
	if f.metrics.err != nil {
		f.metrics.undo()
		return nil, fmt.Errorf("sqlitefence: register the metrics: %w; prometheus.WrapRegistererWith can set several databases apart", f.metrics.err)
	}
	return sql.OpenDB(f), nil
}

// An Option adjusts [Open].
type Option func(*settings)

type settings struct {
	registry prometheus.Registerer
	log      *slog.Logger
	role     string
}

// WithMetrics registers the fence's metrics until the database is closed. Without it they are not exported.
func WithMetrics(registry prometheus.Registerer) Option {
	return func(s *settings) { s.registry = registry }
}

// WithLogger sends the fence's log to a logger other than [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(s *settings) { s.log = log } }

// WithRole applies the policy's [[role]] for that user, since SQLite has no logins.
func WithRole(user string) Option { return func(s *settings) { s.role = user } }

// WithTenant returns a context whose statements speak for a tenant. The empty string is none.
// A transaction that is begun with it keeps the tenant for the statements whose own context has none.
func WithTenant(ctx context.Context, name string) context.Context {
	return tenant.NewContext(ctx, name)
}

// Unwrap returns the driver's own connection, given the one that [sql.Conn.Raw] passes to its function.
// What is sent through it is not fenced. Any other value is returned as it is.
func Unwrap(driverConn any) any {
	c, fenced := driverConn.(*conn)
	if !fenced {
		return driverConn
	}
	// The caller may change the schema, or swap the whole database.
	c.session.Facts.Forget()
	return c.inner
}
