package cases

import (
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A Dialect runs cases on one database of one server, one case at a time.
type Dialect interface {
	Release() testbed.Release
	// Ways lists how a client can send a statement. The first is named "text".
	Ways() []Way
	// Translate respells a statement of a portable suite, which is written as PostgreSQL and SQLite have it.
	Translate(sql string) string
	// Reset empties the database, and then runs the statements directly.
	Reset(t testing.TB, setup []string)
	// Dump returns every row of every table.
	Dump(t testing.TB) string
	// Connect opens a direct connection.
	Connect(t testing.TB, way string) Conn
	// StartProxy starts a proxy from a policy that has no listener yet.
	StartProxy(t testing.TB, policy string) Proxy
}

// A Way is how a client sends a statement, such as prepared or as text.
type Way struct {
	Name string
	// InlineOnly saves time where another way covers this one under the verify strategy.
	InlineOnly bool
}

// A Proxy fences the connections that it opens.
type Proxy interface {
	Connect(t testing.TB, way string) Conn
	Metric(name string, labels ...string) float64
	Log() string
	// Drain stops the proxy, whose connections have been closed.
	Drain()
}

// A Conn is one session.
type Conn interface {
	// Ask sends a statement. The counterpart is what the other run sends at this step,
	// so that both runs can send theirs in the same manner.
	Ask(statement, counterpart Statement) Answer
	Close()
}

// An Answer is all that a client can see of a statement's outcome.
type Answer struct {
	Code     string // the error's code, or empty
	Rejected bool   // whether that is the code of the proxy's rejections
	Text     string // rows, counts, notices, the error's fields and the state of the session
}
