package proxy

import (
	"sync/atomic"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A clientPolicy is the policy in force as it applies to one client. It is safe for concurrent use.
type clientPolicy struct {
	proxy    *Proxy
	listener *listener
	latest   atomic.Pointer[appliedPolicy]
}

// An appliedPolicy is what one generation of the file makes of a client.
type appliedPolicy struct {
	login, database string
	file, applied   *policy.Policy
}

// identify says whose the connection is from now on.
func (c *clientPolicy) identify(login, database string) {
	c.latest.Store(&appliedPolicy{login: login, database: database})
}

func (c *clientPolicy) current() *policy.Policy {
	file, latest := c.proxy.policy.Load(), c.latest.Load()
	if latest.file == file {
		return latest.applied
	}
	// A reload stores the endpoints before the policy, so this endpoint is no older than the file.
	connection := policy.Connection{Listener: c.listener.endpoint.Load().Listener, Login: latest.login, Database: latest.database}
	next := &appliedPolicy{login: latest.login, database: latest.database, file: file, applied: file.For(connection)}
	c.latest.CompareAndSwap(latest, next)
	return next.applied
}

func (p *Proxy) logWarnings() {
	for _, warning := range p.policy.Load().Warnings() {
		p.log.Warn("the policy may not mean what it says", "warning", warning)
	}
}
