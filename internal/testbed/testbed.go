// Package testbed starts throwaway database servers, and proxies in front of
// them, for the tests, the demo and the benchmark.
//
//	server := testbed.Shared(t, testbed.Postgres15)
//	database := server.NewDatabase(t)
//	proxy := testbed.StartProxy(t, server.Listener()+`
//		[fence]
//		tenant_column = "org_id"`, testbed.Handlers{policy.Postgres: pgsession.New()})
//	db := server.Open(t, proxy.Addr, database)
//
// A server that is not on the machine is installed: by apt, or by micromamba
// from conda-forge. Where that cannot be done its tests are skipped, or fail if
// CI is set. Servers and their files go when the process ends, however it ends,
// so no TestMain is needed.
package testbed

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

// Every server has this superuser, who needs the password on TCP and on the Unix socket.
const (
	User     = "app"
	Password = "app"
)

// Need ends the test if err is not nil: with a skip where a program is missing
// and CI is not set, and otherwise with a failure.
func Need(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// New starts a server for one test, which may then kill it or change its settings.
func New(t testing.TB, flavor Flavor, opts Options) *Server {
	t.Helper()
	s, err := Start(flavor, opts)
	Need(t, err)
	t.Cleanup(s.Stop)
	return s
}

var shared sync.Map // Flavor to func() (*Server, error)

// Shared returns the server that all tests of this process share, starting it on first use.
func Shared(t testing.TB, flavor Flavor) *Server {
	t.Helper()
	start, _ := shared.LoadOrStore(flavor, sync.OnceValues(func() (*Server, error) { return Start(flavor, Options{}) }))
	s, err := start.(func() (*Server, error))()
	Need(t, err)
	return s
}

var databases atomic.Int64

// NewDatabase creates an empty database, which goes with the server, and returns its name.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test_%d", databases.Add(1))
	if err := s.Exec("", "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return name
}

// Open returns a pool to a database at addr, which is the server's or a proxy's. It closes with the test.
func (s *Server) Open(t testing.TB, addr, database string) *sql.DB {
	t.Helper()
	db, err := sql.Open(s.Driver(), s.DSN(addr, database))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}
