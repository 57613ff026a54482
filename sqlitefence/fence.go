package sqlitefence

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/cache"
	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A fence is what the connections of one database share. It is both their driver.Connector and their driver.Driver.
type fence struct {
	inner driver.Driver
	dsn   string

	policy   *policy.Policy
	role     policy.Role
	sources  tenant.Sources
	mark     string
	facts    sqliterewrite.Cache
	reporter *report.Reporter
	metrics  *registration
	// samples holds the driver's own errors, by what they stand for.
	samples cache.Cache[error]
}

func (f *fence) Connect(ctx context.Context) (driver.Conn, error) { return f.connect(ctx, f.dsn) }

// Driver returns the fence itself, so that a library which opens its own connections through it gets fenced ones.
func (f *fence) Driver() driver.Driver { return f }

func (f *fence) Open(dsn string) (driver.Conn, error) { return f.connect(context.Background(), dsn) }

// Close is called by sql.DB.Close.
func (f *fence) Close() error {
	f.metrics.undo()
	return nil
}

func (f *fence) connect(ctx context.Context, dsn string) (driver.Conn, error) {
	inner, err := f.openInner(dsn)
	if err != nil {
		return nil, err
	}
	// Facts are a connection's own: it may have temporary tables, attached databases, or a database in memory.
	c := &conn{fence: f, inner: inner}
	c.session = sqliterewrite.Session{Facts: f.facts.Session(dsn, f.role.User), Scope: catalog.Private, Mark: f.mark, Loaded: f.reporter.Bound}
	err = sqlitecatalog.CheckVersion(func(sql string) ([][]string, error) { return c.readCatalog(ctx, sql) })
	if err == nil {
		c.countsParams, err = countsParams(ctx, inner)
	}
	if err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return c, nil
}

// An innerConn is what the fence needs of a driver's connection.
type innerConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

func (f *fence) openInner(dsn string) (innerConn, error) {
	opened, err := f.inner.Open(dsn)
	if err != nil {
		return nil, err
	}
	inner, ok := opened.(innerConn)
	if !ok {
		return nil, errors.Join(fmt.Errorf("sqlitefence: the driver's %T lacks the methods that take a context", opened), opened.Close())
	}
	return inner, nil
}

func countsParams(ctx context.Context, inner innerConn) (bool, error) {
	stmt, err := inner.PrepareContext(ctx, "SELECT 1")
	if err != nil {
		return false, err
	}
	counts := stmt.NumInput() >= 0
	return counts, stmt.Close()
}

// A registration puts metrics into the caller's registry, which may be nil, and keeps an error in place of a panic.
type registration struct {
	prometheus.Registerer
	registered []prometheus.Collector
	err        error
}

func (r *registration) MustRegister(collectors ...prometheus.Collector) {
	for _, collector := range collectors {
		if r.Registerer == nil || r.err != nil {
			return
		}
		r.err = r.Register(collector)
		if r.err == nil {
			r.registered = append(r.registered, collector)
		}
	}
}

func (r *registration) undo() {
	for _, collector := range r.registered {
		r.Unregister(collector)
	}
}
