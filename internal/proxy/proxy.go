// Package proxy is the running process: its listeners, the clients that they
// accept, and reload and drain. It hands each client to the handler of its
// protocol, and knows no protocol itself.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/admin"
	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/wire"
)

// lastLinesTimeout is how long a standard error that is blocked can delay the exit.
const lastLinesTimeout = time.Second

// Options is what a proxy is made from.
type Options struct {
	// Load returns the policy, at the start and at each reload.
	Load     func() (*policy.Policy, error)
	Handlers map[policy.Protocol]session.Handler
	// Log gets the log's lines from a goroutine of their own, so it may block.
	Log     io.Writer
	Version string
}

// A Proxy serves the listeners of a policy, from Start until Drain.
type Proxy struct {
	load     func() (*policy.Policy, error)
	policy   atomic.Pointer[policy.Policy]
	log      *slog.Logger
	logQueue *logQueue
	metrics  *metrics
	driver   wire.Driver
	memory   *budget.Budget
	hub      *report.Hub
	version  string

	listeners  []*listener
	accepting  sync.WaitGroup
	clients    clients
	web, admin webServer

	// sessions is the context of every handler. It ends when a drain cuts off the remaining clients.
	sessions context.Context
	cutOff   context.CancelFunc

	reloading sync.Mutex
	loaded    atomic.Pointer[load]
	// stopping is set at the signal. draining is closed after limits.drain_delay, as the listeners close.
	stopping  atomic.Bool
	draining  chan struct{}
	drainOnce sync.Once
}

// Start loads the policy and listens. It does not contact the servers.
func Start(opts Options) (*Proxy, error) {
	pol, err := opts.Load()
	if err != nil {
		return nil, err
	}
	endpoints, err := Endpoints(pol)
	if err != nil {
		return nil, err
	}
	p := &Proxy{load: opts.Load, version: opts.Version, metrics: newMetrics(opts.Version), draining: make(chan struct{})}
	p.policy.Store(pol)
	p.loaded.Store(&load{at: time.Now()})
	p.memory = budget.New(pol.Limits.Memory)
	p.metrics.watchMemory(p.memory.Used, func() int { return p.policy.Load().Limits.Memory })
	p.logQueue = &logQueue{
		out:        opts.Log,
		lostTotal:  p.metrics.lostLines,
		reportLost: func(count int) { p.log.Error("log lines lost", "count", count) },
	}
	p.log = slog.New(newLogHandler(p.logQueue, func() policy.Log { return p.policy.Load().Log }))
	p.logWarnings()
	err = p.open(endpoints, opts.Handlers)
	if err != nil {
		p.closeListeners()
		p.web.close()
		p.admin.close()
		return nil, err
	}
	p.sessions, p.cutOff = context.WithCancel(context.Background())
	for _, l := range p.listeners {
		endpoint := l.endpoint.Load()
		p.log.Info("listening", "protocol", endpoint.Protocol, "address", l.Addr().String(), "upstream", endpoint.Upstream)
		p.accepting.Go(func() { p.accept(l) })
	}
	p.web.serve("metrics", p.metricsHandler(), p.log)
	p.admin.serve("admin", admin.Handler(p), p.log)
	p.log.Info("ready", "version", opts.Version, "mode", pol.Rule().Mode, "memory_bytes", pol.Limits.Memory)
	return p, nil
}

// open takes the sockets and starts the driver. After an error the caller closes the sockets that it got.
func (p *Proxy) open(endpoints []*session.Endpoint, handlers map[policy.Protocol]session.Handler) error {
	p.hub = report.NewHub(p.metrics.registry, p.log, func() int { return p.policy.Load().Log.LinesPerSecond })
	for _, endpoint := range endpoints {
		handler := handlers[endpoint.Protocol]
		if handler == nil {
			return fmt.Errorf("this build does not serve the %s protocol", endpoint.Protocol)
		}
		socket, err := listen(endpoint.Listen)
		if err != nil {
			return err
		}
		l := &listener{
			Listener: socket,
			handler:  handler,
			report:   p.hub.Reporter(endpoint.Protocol),
			metrics:  p.metrics.of(endpoint.Protocol),
		}
		l.endpoint.Store(endpoint)
		p.listeners = append(p.listeners, l)
	}
	current := p.policy.Load()
	err := errors.Join(p.web.open(current.Metrics.Listen, listen), p.admin.open(current.Admin.Listen, listenAdmin))
	if err != nil {
		return err
	}
	p.driver, err = wire.NewDriver()
	return err
}

func (p *Proxy) closeListeners() {
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

// Addrs returns the address of each listener, in the order of the first policy.
func (p *Proxy) Addrs() []string {
	var addrs []string
	for _, l := range p.listeners {
		addrs = append(addrs, l.Addr().String())
	}
	return addrs
}

// MetricsAddr returns the address of the HTTP listener, or "" if there is none.
func (p *Proxy) MetricsAddr() string { return p.web.addr() }

// Metrics returns what /metrics serves.
func (p *Proxy) Metrics() prometheus.Gatherer { return p.metrics.registry }

// FlushLog waits until the log's writer has taken all lines, or for the timeout.
func (p *Proxy) FlushLog(timeout time.Duration) { p.logQueue.flush(timeout) }

// Drain fails /readyz, and goes on serving for limits.drain_delay. It then stops accepting, asks each
// client's session to end at its next transaction boundary, and returns when all have ended.
// Those that are left after limits.drain_timeout, or when ctx ends, are cut off.
func (p *Proxy) Drain(ctx context.Context) { p.drainOnce.Do(func() { p.drain(ctx) }) }

func (p *Proxy) drain(ctx context.Context) {
	p.stopping.Store(true)
	p.metrics.draining.Set(1)
	p.awaitDrainDelay(ctx)
	close(p.draining)
	p.closeListeners()
	p.accepting.Wait() // From here on the set of clients only shrinks.

	timeout := p.policy.Load().Limits.DrainTimeout
	open := p.clients.each((*connection).drain)
	p.log.Info("draining", "connections", open, "timeout", timeout.String())
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ended := make(chan struct{})
	go func() {
		p.clients.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
	// They are counted before their context ends, since some leave at once then.
	left := p.clients.each(func(c *connection) { c.link.Abort() })
	p.cutOff()
	if left > 0 {
		p.log.Warn("connections cut off", "count", left)
	}
	<-ended

	p.driver.Close()
	p.web.close()
	p.admin.close()
	p.log.Info("stopped")
	p.FlushLog(lastLinesTimeout)
}

// awaitDrainDelay gives a balancer time to see /readyz fail, and a sidecar's app time to finish.
func (p *Proxy) awaitDrainDelay(ctx context.Context) {
	delay := p.policy.Load().Limits.DrainDelay
	if delay == 0 {
		return
	}
	p.log.Info("not ready; the drain follows", "delay", delay.String())
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}
