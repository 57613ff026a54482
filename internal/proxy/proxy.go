// Package proxy is the running process: its listeners, the clients that they
// accept, and reload and drain. It hands each client to the handler of its
// protocol, and knows no protocol itself.
package proxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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

	listeners   []*listener
	accepting   sync.WaitGroup
	clients     clients
	web         *http.Server // nil with no [metrics]
	webListener net.Listener

	// sessions is the context of every handler. It ends when a drain cuts off the remaining clients.
	sessions context.Context
	cutOff   context.CancelFunc

	reloading sync.Mutex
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
	p := &Proxy{load: opts.Load, metrics: newMetrics(opts.Version), draining: make(chan struct{})}
	p.policy.Store(pol)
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
		if p.webListener != nil {
			_ = p.webListener.Close()
		}
		return nil, err
	}
	p.sessions, p.cutOff = context.WithCancel(context.Background())
	for _, l := range p.listeners {
		endpoint := l.endpoint.Load()
		p.log.Info("listening", "protocol", endpoint.Protocol, "address", l.Addr().String(), "upstream", endpoint.Upstream)
		p.accepting.Go(func() { p.accept(l) })
	}
	if p.webListener != nil {
		p.serveWeb()
	}
	p.log.Info("ready", "version", opts.Version, "mode", pol.Rule().Mode, "memory_bytes", pol.Limits.Memory)
	return p, nil
}

// open takes the sockets and starts the driver. After an error the caller closes the sockets that it got.
func (p *Proxy) open(endpoints []*session.Endpoint, handlers map[policy.Protocol]session.Handler) error {
	hub := report.NewHub(p.metrics.registry, p.log, func() int { return p.policy.Load().Log.LinesPerSecond })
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
			report:   hub.Reporter(endpoint.Protocol),
			metrics:  p.metrics.of(endpoint.Protocol),
		}
		l.endpoint.Store(endpoint)
		p.listeners = append(p.listeners, l)
	}
	var err error
	address := p.policy.Load().Metrics.Listen
	if address != "" {
		p.webListener, err = listen(address)
		if err != nil {
			return err
		}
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
func (p *Proxy) MetricsAddr() string {
	if p.webListener == nil {
		return ""
	}
	return p.webListener.Addr().String()
}

// Metrics returns what /metrics serves.
func (p *Proxy) Metrics() prometheus.Gatherer { return p.metrics.registry }

// FlushLog waits until the log's writer has taken all lines, or for the timeout.
func (p *Proxy) FlushLog(timeout time.Duration) { p.logQueue.flush(timeout) }

// Drain stops accepting, asks each client's session to end at its next
// transaction boundary, and returns when all have ended. Those that are left
// after limits.drain_timeout, or when ctx ends, are cut off.
func (p *Proxy) Drain(ctx context.Context) { p.drainOnce.Do(func() { p.drain(ctx) }) }

func (p *Proxy) drain(ctx context.Context) {
	close(p.draining)
	p.metrics.draining.Set(1)
	p.closeListeners()
	p.accepting.Wait() // From here on the set of clients only shrinks.

	timeout := p.policy.Load().Limits.DrainTimeout
	open := p.clients.each((*wire.Link).Drain)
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
	p.cutOff()
	left := p.clients.each((*wire.Link).Abort)
	if left > 0 {
		p.log.Warn("connections cut off", "count", left)
	}
	<-ended

	p.driver.Close()
	if p.web != nil {
		_ = p.web.Close()
	}
	p.log.Info("stopped")
	p.FlushLog(lastLinesTimeout)
}
