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

// A seat is what the connection limit leaves for a new client.
type seat uint8

const (
	regular seat = iota
	surplus      // it is told that there are too many connections
	noSeat       // it is closed without a word
)

// clients is the set of links that are being served.
type clients struct {
	running sync.WaitGroup

	mu    sync.Mutex
	seats map[*wire.Link]seat
	taken [noSeat]int
}

func (c *clients) add(link *wire.Link, limit int) seat {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := regular
	if c.taken[regular] >= limit {
		if s = surplus; c.taken[surplus] >= maxSurplus {
			return noSeat
		}
	}
	if c.seats == nil {
		c.seats = map[*wire.Link]seat{}
	}
	c.seats[link] = s
	c.taken[s]++
	return s
}

func (c *clients) remove(link *wire.Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken[c.seats[link]]--
	delete(c.seats, link)
}

// each calls do for every link, and returns how many there were.
func (c *clients) each(do func(*wire.Link)) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for link := range c.seats {
		do(link)
	}
	return len(c.seats)
}

// admit starts a client's session on a goroutine of its own.
func (p *Proxy) admit(l *listener, conn net.Conn) {
	limits := &p.policy.Load().Limits
	link := wire.NewLink(conn, p.driver)
	client := &session.Client{
		Link:     link,
		Socket:   conn,
		Draining: p.draining,
		Endpoint: l.endpoint.Load(),
		Policy:   p.policy.Load,
		Report:   l.report,
	}
	var peer netip.AddrPort // stays zero on a Unix socket
	client.Address, client.Local = "local", true
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		peer = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
		client.Address, client.Local = peer.String(), peer.Addr().IsLoopback()
	}

	l.metrics.accepted.Inc()
	timeout := limits.LoginTimeout
	switch p.clients.add(link, limits.Connections) {
	case noSeat:
		l.metrics.overLimit.Inc()
		_ = conn.Close()
		return
	case surplus:
		l.metrics.overLimit.Inc()
		client.Surplus, timeout = true, min(timeout, session.SurplusTimeout)
	case regular:
	}
	link.SetDeadline(time.Now().Add(timeout))

	l.metrics.open.Inc()
	p.clients.running.Go(func() {
		err := p.serve(l.handler, client, peer.Addr())
		link.Close()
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
		// A balancer's loopback is not ours unless the balancer is here too, and an unnamed client may be anywhere.
		client.Local = client.Local && source.Addr().IsLoopback()
		if source.IsValid() {
			client.Address = source.String()
		}
	}
	return handler.Serve(p.dials, client)
}
