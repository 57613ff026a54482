package proxy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/wire"
)

// maxSurplus bounds the clients that are being told that there are too many, since that takes a handshake.
const maxSurplus = 128

// An admission is what limits.connections makes of a new client.
type admission uint8

const (
	admitted admission = iota
	surplus            // The client is told that there are too many connections.
	dropped            // The connection is closed with no message.
)

// clients is the set of connections that are being served.
type clients struct {
	running sync.WaitGroup

	mu     sync.Mutex
	open   map[*connection]bool
	counts [dropped]int // by admission
}

// add decides on a new client, and keeps it unless it is dropped.
func (c *clients) add(conn *connection, limit int) admission {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.counts[admitted] < limit:
		conn.admission = admitted
	case c.counts[surplus] < maxSurplus:
		conn.admission = surplus
	default:
		return dropped
	}
	if c.open == nil {
		c.open = map[*connection]bool{}
	}
	c.open[conn] = true
	c.counts[conn.admission]++
	return conn.admission
}

func (c *clients) remove(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[conn.admission]--
	delete(c.open, conn)
}

func (c *clients) all() []*connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.open))
}

// each calls do for every connection, and returns how many there were.
func (c *clients) each(do func(*connection)) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn := range c.open {
		do(conn)
	}
	return len(c.open)
}

// admit starts a client's session on a goroutine of its own.
func (p *Proxy) admit(l *listener, conn net.Conn) {
	limits := &p.policy.Load().Limits
	link := wire.NewLink(conn, p.driver)
	link.SetBudget(p.memory)
	endpoint := l.endpoint.Load()
	c := p.newConnection(l, link, endpoint.Upstream)
	client := &session.Client{
		Link:     link,
		Socket:   conn,
		Draining: c.draining,
		Endpoint: endpoint,
		Policy:   c.policy,
		Identify: c.identify,
		Report:   c.report,
		Memory:   p.memory,
	}
	peer := tcpPeer(conn)
	if peer.IsValid() {
		client.Address = peer.String()
		client.Local = peer.Addr().IsLoopback()
	} else {
		client.Address = "local"
		client.Local = true
	}
	c.setAddress(client.Address)

	l.metrics.accepted.Inc()
	timeout := limits.LoginTimeout
	switch p.clients.add(c, limits.Connections) {
	case dropped:
		l.metrics.overLimit.Inc()
		_ = conn.Close()
		return
	case surplus:
		l.metrics.overLimit.Inc()
		client.Surplus = true
		timeout = min(timeout, session.SurplusTimeout)
	case admitted:
	}
	link.SetDeadline(time.Now().Add(timeout))
	if c.mustLeave() { // A reload came before the client was added.
		c.drain()
	}

	l.metrics.open.Inc()
	p.clients.running.Go(func() {
		err := p.serve(c, client, peer.Addr())
		link.Close()
		if _, panicked := errors.AsType[*wire.PanicError](err); panicked {
			l.metrics.panics.Inc()
		}
		if err != nil {
			l.report.Ended(c.origin(), err)
		}
		p.clients.remove(c)
		l.metrics.open.Dec()
	})
}

// tcpPeer returns the zero value for a Unix socket.
func tcpPeer(conn net.Conn) netip.AddrPort {
	tcp, ok := conn.RemoteAddr().(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	peer := tcp.AddrPort()
	return netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}

// serve reads the PROXY header if the peer owes one, and runs the handler. A panic ends only this client.
func (p *Proxy) serve(c *connection, client *session.Client, peer netip.Addr) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &wire.PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	listed := func(network netip.Prefix) bool { return network.Contains(peer.WithZone("")) }
	if slices.ContainsFunc(client.Endpoint.ProxyProtocol, listed) {
		source, err := client.Link.Client.ReadProxyHeader()
		if err != nil {
			return err
		}
		// The client is local only if both the balancer and the address in its header are. A header
		// with no address says nothing of where the client is.
		client.Local = client.Local && source.Addr().IsLoopback()
		if source.IsValid() {
			client.Address = source.String()
			c.setAddress(client.Address)
		}
	}
	return c.listener.handler.Serve(p.sessions, client)
}
