package proxy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/session"
)

// Reload reads the policy and the certificates again. Open connections get the
// new rules at their next statement, and keep their TLS. They keep their
// server too, unless the listener has upstream_change = "drain".
//
// It is all or nothing: after an error the old policy stays in force. A change
// to the set of listening sockets is such an error, since that takes a restart.
func (p *Proxy) Reload() error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	err := p.reload()
	p.metrics.reloaded(err == nil)
	if err != nil {
		p.loaded.Store(&load{at: p.loaded.Load().at, failure: err.Error()})
		p.log.Error("reload failed; the old policy stays in force", "error", err.Error())
		return err
	}
	p.loaded.Store(&load{at: time.Now()})
	p.logWarnings()
	p.leaveOldUpstreams()
	current := p.policy.Load()
	p.log.Info("policy reloaded", "mode", current.Rule().Mode, "memory_bytes", current.Limits.Memory)
	return nil
}

func (p *Proxy) reload() error {
	next, err := p.load()
	if err != nil {
		return err
	}
	old := p.policy.Load()
	if next.Metrics != old.Metrics {
		return errors.New("a change to [metrics] takes a restart")
	}
	if next.Admin != old.Admin {
		return errors.New("a change to [admin] takes a restart")
	}
	unmatched, err := Endpoints(next)
	if err != nil {
		return err
	}
	// Each open listener must find its own entry in the new file, in any order, and none may be left over.
	endpoints := make([]*session.Endpoint, len(p.listeners))
	for i, l := range p.listeners {
		open := l.endpoint.Load()
		at := slices.IndexFunc(unmatched, func(e *session.Endpoint) bool { return e.Listen == open.Listen && e.Protocol == open.Protocol })
		if at < 0 {
			return fmt.Errorf("moving or removing the %s listener on %s takes a restart", open.Protocol, open.Listen)
		}
		endpoints[i] = unmatched[at]
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	if len(unmatched) > 0 {
		return fmt.Errorf("adding a listener on %s takes a restart", unmatched[0].Listen)
	}
	for i, l := range p.listeners {
		l.endpoint.Store(endpoints[i])
	}
	p.memory.SetLimit(next.Limits.Memory)
	p.policy.Store(next)
	if next.String() != old.String() { // A reload that only renews a certificate keeps the evidence.
		p.hub.StartAfresh()
	}
	return nil
}

func (p *Proxy) logWarnings() {
	for _, warning := range p.policy.Load().Warnings() {
		p.log.Warn("the policy may not mean what it says", "warning", warning)
	}
}

func (p *Proxy) leaveOldUpstreams() {
	leaving := 0
	p.clients.each(func(c *connection) {
		if c.mustLeave() {
			c.drain()
			leaving++
		}
	})
	if leaving > 0 {
		p.log.Info("draining the connections to a replaced upstream", "connections", leaving)
	}
}
