package session

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/wire"
)

// tlsHandshakeRecord is the first byte that a TLS client sends.
const tlsHandshakeRecord = 22

// ErrTLSRequired is the error for a client that starts in the clear where tls = "require".
var ErrTLSRequired = errors.New("this listener requires TLS")

// A Listener is a net.Listener whose only connection is one client's. It is for a dialect whose
// server is a library that accepts connections itself. The process has admitted that client like any
// other, so limits, metrics and the drain apply to it, provided that the handler returns only after Done.
type Listener struct {
	addr     net.Addr
	unserved chan net.Conn // holds the connection until Accept takes it
	closed   chan struct{}
	close    func()
	done     chan struct{}
}

// Listen returns the client's connection as a listener, past its PROXY header and its TLS handshake.
// It is for protocols in which TLS comes first. The connection has the login deadline set, and
// the caller may not read from the link or run it.
func (c *Client) Listen() (*Listener, error) {
	start, err := c.Link.Client.Peek(1)
	if err != nil {
		return nil, err
	}
	l := &Listener{
		addr:     c.Socket.LocalAddr(),
		unserved: make(chan net.Conn, 1),
		closed:   make(chan struct{}),
		done:     make(chan struct{}),
	}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	var conn net.Conn = &listenedConn{
		Conn:    c.Socket,
		reader:  io.MultiReader(bytes.NewReader(bytes.Clone(start)), c.Socket),
		address: c.Address,
		onClose: sync.OnceFunc(func() { close(l.done) }),
	}
	switch {
	case c.Endpoint.ClientConfig != nil && start[0] == tlsHandshakeRecord:
		secured := tls.Server(conn, c.Endpoint.ClientConfig)
		err = secured.Handshake()
		if err != nil {
			return nil, &wire.Error{Side: wire.Client, Err: fmt.Errorf("TLS handshake: %w", err)}
		}
		conn = secured
	case c.Endpoint.TLS == policy.TLSRequire:
		return nil, ErrTLSRequired
	}
	l.unserved <- conn
	return l, nil
}

// Accept returns the client's connection. After that it waits until the listener is closed.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.unserved:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close ends any wait in Accept, and leaves the connection open.
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr returns the address that the client connected to.
func (l *Listener) Addr() net.Addr { return l.addr }

// Done is closed when the connection is.
func (l *Listener) Done() <-chan struct{} { return l.done }

// A listenedConn starts with the bytes that the link had read ahead, and has the address that the
// PROXY header gave.
type listenedConn struct {
	net.Conn
	reader  io.Reader
	address string
	onClose func()
}

func (c *listenedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *listenedConn) RemoteAddr() net.Addr { return clientAddr{c.Conn.RemoteAddr(), c.address} }

func (c *listenedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

// CloseWrite lets a server end its last answer without a reset, when a request is still unread.
func (c *listenedConn) CloseWrite() error {
	socket, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	return socket.CloseWrite()
}

type clientAddr struct {
	net.Addr
	address string
}

func (a clientAddr) String() string { return a.address }
