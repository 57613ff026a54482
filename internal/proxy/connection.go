package proxy

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/admin"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/wire"
)

// A connection is what the process keeps of one client, beside its session. It is safe for concurrent use.
type connection struct {
	proxy    *Proxy
	listener *listener
	link     *wire.Link
	report   *report.Reporter
	// upstream is the server that the client was given.
	upstream  string
	since     time.Time
	admission admission

	address  atomic.Pointer[string]
	identity atomic.Pointer[identity]

	draining  chan struct{}
	drainOnce sync.Once
}

// An identity is whose a connection is, and what one generation of the policy file makes of that.
type identity struct {
	login, database string
	file, applied   *policy.Policy
}

func (p *Proxy) newConnection(l *listener, link *wire.Link, upstream string) *connection {
	c := &connection{proxy: p, listener: l, link: link, upstream: upstream, since: time.Now(), draining: make(chan struct{})}
	c.report = l.report.For(report.Client{Upstream: upstream})
	c.identity.Store(new(identity))
	return c
}

func (c *connection) setAddress(address string) { c.address.Store(&address) }

// identify says whose the connection is from now on.
func (c *connection) identify(login, database string) {
	c.identity.Store(&identity{login: login, database: database})
	c.report.Identify(report.Client{Upstream: c.upstream, Login: login, Database: database})
}

// policy returns the policy in force, as it applies to this client.
func (c *connection) policy() *policy.Policy {
	file, known := c.proxy.policy.Load(), c.identity.Load()
	if known.file == file {
		return known.applied
	}
	// A reload stores the endpoints before the policy, so this endpoint is no older than the file.
	applied := file.For(policy.Connection{Listener: c.listener.endpoint.Load().Listener, Login: known.login, Database: known.database})
	c.identity.CompareAndSwap(known, &identity{login: known.login, database: known.database, file: file, applied: applied})
	return applied
}

// drain asks the session to end at its next transaction boundary.
func (c *connection) drain() {
	c.drainOnce.Do(func() {
		close(c.draining)
		c.link.Drain()
	})
}

// mustLeave reports whether a reload has replaced the client's server, and the policy wants it gone from there.
func (c *connection) mustLeave() bool {
	endpoint := c.listener.endpoint.Load()
	return endpoint.Upstream != c.upstream && endpoint.UpstreamChange == policy.UpstreamChangeDrain
}

// origin names the client, as far as it has logged in.
func (c *connection) origin() report.Origin {
	who := c.identity.Load()
	return report.Origin{Login: who.login, Address: *c.address.Load(), Database: who.database}
}

func (c *connection) describe() admin.Connection {
	who := c.identity.Load()
	return admin.Connection{
		Listener: c.listener.Addr().String(), Upstream: c.upstream, Client: *c.address.Load(),
		Login: who.login, Database: who.database, Mode: string(c.policy().Rule().Mode), Since: c.since,
	}
}
