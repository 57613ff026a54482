package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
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

// clients is the set of links that are being served.
type clients struct {
	running sync.WaitGroup

	mu     sync.Mutex
	links  map[*wire.Link]admission
	counts [dropped]int // by admission
}

// add decides on a new client, and keeps its link unless it is dropped.
func (c *clients) add(link *wire.Link, limit int) admission {
	c.mu.Lock()
	defer c.mu.Unlock()
	var decided admission
	switch {
	case c.counts[admitted] < limit:
		decided = admitted
	case c.counts[surplus] < maxSurplus:
		decided = surplus
	default:
		return dropped
	}
	if c.links == nil {
		c.links = map[*wire.Link]admission{}
	}
	c.links[link] = decided
	c.counts[decided]++
	return decided
}

func (c *clients) remove(link *wire.Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[c.links[link]]--
	delete(c.links, link)
}

// each calls do for every link, and returns how many there were.
func (c *clients) each(do func(*wire.Link)) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for link := range c.links {
		do(link)
	}
	return len(c.links)
}

// admit starts a client's session on a goroutine of its own.
func (p *Proxy) admit(l *listener, conn net.Conn) {
	limits := &p.policy.Load().Limits
	link := wire.NewLink(conn, p.driver)
	link.SetBudget(p.memory)
	applied := &clientPolicy{proxy: p, listener: l}
	applied.identify("", "")
	client := &session.Client{
		Link:     link,
		Socket:   conn,
		Draining: p.draining,
		Endpoint: l.endpoint.Load(),
		Policy:   applied.current,
		Identify: applied.identify,
		Report:   l.report,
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

	l.metrics.accepted.Inc()
	timeout := limits.LoginTimeout
	switch p.clients.add(link, limits.Connections) {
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

	l.metrics.open.Inc()
	p.clients.running.Go(func() {
		err := p.serve(l.handler, client, peer.Addr())
		link.Close()
		link.Memory().Close() // Only a link that has run gives its memory back by itself.
		if _, panicked := errors.AsType[*wire.PanicError](err); panicked {
			l.metrics.panics.Inc()
		}
		if err != nil {
			l.report.Ended(report.Origin{Address: client.Address}, err)
		}
		p.clients.remove(link)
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
func (p *Proxy) serve(handler session.Handler, client *session.Client, peer netip.Addr) (err error) {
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
		}
	}
	return handler.Serve(p.sessions, client)
}
