package wire

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
)

// sealAtOnce leaves room in one buffer for what encryption adds.
const sealAtOnce = Window * 3 / 4

// StartTLS shakes hands on this leg: as a server towards the client, and as a
// client towards the server. It must come before Run. Bytes that are already
// buffered count as the start of the handshake, never as text from inside it.
func (c *Conn) StartTLS(config *tls.Config) error {
	if err := c.Flush(); err != nil {
		return err
	}
	layer := &tlsLayer{Conn: c.netConn(), leg: c, early: slices.Clone(c.Buffered())}
	c.Discard(len(layer.early))
	if c.side == Client {
		layer.conn = tls.Server(layer, config)
	} else {
		layer.conn = tls.Client(layer, config)
	}
	if err := layer.handshake(); err != nil {
		return &Error{c.side, fmt.Errorf("TLS handshake: %w", err)}
	}
	c.tls = layer
	return nil
}

// A tlsLayer is the connection that crypto/tls sees. A read that would block
// fails with a temporary error, which crypto/tls can resume from. It cannot
// resume a write, so what it writes is kept in sealed, for the leg to send.
type tlsLayer struct {
	net.Conn // for its addresses only
	leg      *Conn
	conn     *tls.Conn
	early    []byte
	sealed   backlog
	// leaveGate frees the handshake's slot. It is nil after the handshake.
	leaveGate func()
}

// handshake holds a slot of the login gate, except while it waits for the peer.
func (t *tlsLayer) handshake() error {
	t.leaveGate = loginGate().enter()
	defer func() {
		t.leaveGate()
		t.leaveGate = nil
	}()
	return t.conn.Handshake()
}

// readHandshake blocks outside the gate. A login that has run out of time at the gate is spared its signature.
func (t *tlsLayer) readHandshake(p []byte) (int, error) {
	t.leaveGate()
	t.leaveGate = func() {}
	n, err := t.leg.sock.read(p)
	if err != nil {
		return n, err
	}
	t.leaveGate = loginGate().enter()
	if err := t.leg.link.overdue(); err != nil {
		return 0, err
	}
	return n, nil
}

func (t *tlsLayer) Read(p []byte) (int, error) {
	if len(t.early) > 0 {
		n := copy(p, t.early)
		t.early = t.early[n:]
		return n, nil
	}
	if t.leaveGate != nil {
		return t.readHandshake(p)
	}
	if !t.leg.sock.readable() {
		return 0, errWouldBlock
	}
	return t.leg.sock.read(p)
}

func (t *tlsLayer) Write(p []byte) (int, error) {
	if t.leg.tls == nil { // The handshake comes before Run, and may block.
		return t.leg.sock.write(p)
	}
	push(&t.sealed, p)
	return len(p), nil
}
