// Package session is the contract between the listeners and the code that
// serves one client in one protocol.
package session

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/wire"
)

// SurplusTimeout is the longest that a client past limits.connections may take to hear of it.
const SurplusTimeout = 5 * time.Second

// A Handler serves the clients of one protocol, and holds what they share.
type Handler interface {
	// Serve returns when the client is done, with nil if it left in good order.
	// The caller closes the link and logs the error. ctx ends when a drain cuts off
	// the remaining clients; a link that runs learns of that from Abort.
	Serve(ctx context.Context, client *Client) error
}

// A Client is an accepted connection, and all that its session needs from the process.
type Client struct {
	// Link has its login deadline set. The handler lifts it once the server accepts the login.
	Link *wire.Link
	// Socket is the connection under Link, for Listen. It is gone once the link runs.
	Socket net.Conn
	// Draining is closed when the drain begins. A link that runs has Link.Draining instead.
	Draining <-chan struct{}
	Endpoint *Endpoint
	// Address is the client's own, taken from the PROXY header where there was one.
	Address string
	// Local is set for a loopback address or a Unix socket.
	Local bool
	// Surplus is set past limits.connections. The handler sends the server's own "too many connections".
	Surplus bool
	// Policy returns the policy in force, as it applies to this client. It is cheap, and a new address means a change.
	Policy func() *policy.Policy
	// Identify says whose the connection is, so that Policy follows its [[role]] and its database. See policy.Connection.
	Identify func(login, database string)
	Report   *report.Reporter
	// Memory is for a dialect that does not run the link, and so opens accounts of its own.
	Memory *budget.Budget
}

// An Endpoint is a listener with its certificates loaded.
type Endpoint struct {
	policy.Listener
	// ClientConfig and UpstreamConfig are nil where that leg has no TLS. They are shared: clone before a change.
	ClientConfig, UpstreamConfig *tls.Config
}

// MaySkipPassword reports whether the client may use a login that the server
// granted unasked. The server sees the proxy's address, so its trust in that
// address must not pass to everyone who can reach the proxy.
func (c *Client) MaySkipPassword() bool {
	return c.Local || c.Endpoint.Passwordless == policy.PasswordlessAny
}
