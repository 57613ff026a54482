package wire

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
)

// Window is the most that Peek can show at once.
const Window = 64 << 10

// A Side is one of a link's two legs.
type Side string

// The sides.
const (
	Client Side = "client"
	Server Side = "server"
)

// An Error is a failure to read from or write to one side.
type Error struct {
	Side Side
	Err  error
}

func (e *Error) Error() string { return string(e.Side) + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Blames reports whether err is an I/O failure on that side.
func Blames(err error, side Side) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Side == side
}

// A Conn is one buffered leg of a link. Its methods block the calling task, and
// only that task. What is written goes out before the link next waits, so the
// replies to one batch share one system call.
type Conn struct {
	// Wait, if not nil, is called in place of Link.Park while a read waits for bytes.
	Wait func() error

	link *Link
	side Side
	sock socket
	tls  *tlsLayer

	in      *[Window]byte // unread bytes are in[r:w]
	r, w    int
	readErr error
	hasRead bool // the leg has been read in this turn

	out      backlog
	writeErr error
	stalled  bool // a task waits for room in out
}

// Buffered returns the bytes that can be read without waiting. They are valid
// until they are discarded, or until the next call that reads from c.
func (c *Conn) Buffered() []byte {
	if c.in == nil {
		return nil
	}
	return c.in[c.r:c.w]
}

// Peek waits until n bytes, at most Window, are buffered, and returns Buffered.
func (c *Conn) Peek(n int) ([]byte, error) {
	for c.w-c.r < n {
		if c.readErr != nil {
			return nil, c.readErr
		}
		if !c.link.running {
			c.link.flush()
		}
		if !c.fill() {
			if err := c.wait(); err != nil {
				return nil, err
			}
		}
	}
	return c.Buffered(), nil
}

func (c *Conn) wait() error {
	if c.Wait != nil && c.link.running {
		return c.Wait()
	}
	return c.link.Park()
}

// Discard drops n of the buffered bytes.
func (c *Conn) Discard(n int) { c.r += n }

// Readable reports, without waiting, whether Peek(1) would return at once. Only a task may call it.
func (c *Conn) Readable() bool { return c.r < c.w || c.readErr != nil || c.fill() }

// Gone reports whether the peer has hung up and left nothing unread. Only a task may call it.
func (c *Conn) Gone() bool { return c.Readable() && c.r == c.w }

// HungUp reports whether the peer will send no more than it has, of which some may be unread.
// It reads nothing, so what Peek returned stays valid. The peer may be dead, or still reading.
func (c *Conn) HungUp() bool { return c.readErr != nil || c.sock.ended() }

// fill reads once, and reports whether that brought bytes or an error.
func (c *Conn) fill() bool {
	if c.tls == nil && !c.sock.readable() || !c.mayRead() {
		c.releaseInput()
		return false
	}
	if c.in == nil {
		c.in = borrow()
	}
	c.w = copy(c.in[:], c.in[c.r:c.w])
	c.r = 0
	var n int
	var err error
	if c.tls != nil {
		n, err = c.tls.conn.Read(c.in[c.w:])
	} else {
		n, err = c.sock.read(c.in[c.w:])
	}
	c.w += n
	if err != nil && !errors.Is(err, errWouldBlock) {
		c.readErr = &Error{c.side, err}
	}
	c.releaseInput()
	return n > 0 || c.readErr != nil
}

// mayRead allows each leg one read in a turn, so that neither direction starves, and more while the turn is young.
func (c *Conn) mayRead() bool {
	if c.hasRead && c.link.running && c.link.turn.isSpent() {
		c.link.turn.putOff = true
		return false
	}
	c.hasRead = true
	return true
}

func (c *Conn) releaseInput() {
	if c.in != nil && c.r == c.w {
		buffers.Put(c.in)
		c.in, c.r, c.w = nil, 0, 0
	}
}

// AppendN appends the next n bytes to dst. It grows dst as the bytes arrive, so
// a length that a peer merely claims allocates nothing.
func (c *Conn) AppendN(dst []byte, n int) ([]byte, error) {
	for n > 0 {
		p, err := c.Peek(1)
		if err != nil {
			return dst, err
		}
		p = p[:min(n, len(p))]
		if cap(dst)-len(dst) < len(p) {
			dst = slices.Grow(dst, min(n, max(len(p), 3*len(dst))))
		}
		dst = append(dst, p...)
		c.Discard(len(p))
		n -= len(p)
	}
	return dst, nil
}

// CopyN streams the next n bytes to dst, which may be io.Discard.
func (c *Conn) CopyN(dst io.Writer, n int) error {
	for n > 0 {
		p, err := c.Peek(1)
		if err != nil {
			return err
		}
		p = p[:min(n, len(p))]
		if _, err := dst.Write(p); err != nil {
			return err
		}
		c.Discard(len(p))
		n -= len(p)
	}
	return nil
}

// Write queues p. It waits only while more than Window bytes are unsent, and
// another task may run then: tasks that share a Conn must take turns by message.
func (c *Conn) Write(p []byte) (int, error) { return write(c, p) }

// Append queues a few bytes and never waits, so no other task runs before the caller's next step.
func (c *Conn) Append(p []byte) {
	if c.writeErr == nil {
		push(&c.out, p)
	}
}

// WriteString is Write for a string.
func (c *Conn) WriteString(s string) (int, error) { return write(c, s) }

func write[T string | []byte](c *Conn, p T) (int, error) {
	done := 0
	for c.writeErr == nil {
		n := min(len(p)-done, c.out.room())
		push(&c.out, p[done:done+n])
		done += n
		if done == len(p) {
			return done, nil
		}
		if err := c.Flush(); err != nil {
			return done, err
		}
		// A peer that keeps up never makes Flush wait. The last words of a link that is ending still go out.
		_ = c.link.Yield()
	}
	return done, c.writeErr
}

// Flush waits until the kernel has all that was written.
func (c *Conn) Flush() error {
	for !c.send() {
		c.stalled = true
		if err := c.link.Park(); err != nil {
			return err
		}
	}
	return c.writeErr
}

// send writes what it can, and reports whether nothing is left to write.
func (c *Conn) send() bool {
	for p := c.outgoing(); len(p) > 0; p = c.outgoing() {
		n, err := c.sock.write(p)
		c.advance(n)
		if errors.Is(err, errWouldBlock) {
			return false
		}
		if err != nil {
			c.failWrites(err)
		}
	}
	return true
}

// outgoing returns the next bytes for the socket. They are valid until advance, or until a task runs.
func (c *Conn) outgoing() []byte {
	if c.tls == nil {
		return c.out.bytes()
	}
	// Nothing more is encrypted until the last records are sent, so that a full socket stalls the writer.
	text := c.out.bytes()
	if len(text) > 0 && c.tls.sealed.empty() {
		n, err := c.tls.conn.Write(text[:min(len(text), sealAtOnce)])
		c.out.drop(n)
		if err != nil {
			c.failWrites(err)
		}
	}
	return c.tls.sealed.bytes()
}

// advance drops the first n of the outgoing bytes, which the socket has taken.
func (c *Conn) advance(n int) {
	if c.tls == nil {
		c.out.drop(n)
	} else {
		c.tls.sealed.drop(n)
	}
}

func (c *Conn) failWrites(err error) {
	c.writeErr = &Error{c.side, err}
	c.out.release()
	if c.tls != nil {
		c.tls.sealed.release()
	}
}

// CloseWrite flushes, and then tells the peer that no more will come.
func (c *Conn) CloseWrite() error {
	err := c.Flush()
	c.sock.closeWrite()
	return err
}

// TLS returns the state of the leg's encryption, or nil if it has none.
func (c *Conn) TLS() *tls.ConnectionState {
	if c.tls == nil {
		return nil
	}
	state := c.tls.conn.ConnectionState()
	return &state
}

// netConn returns the connection as it was accepted or dialled. It is gone once the link runs.
func (c *Conn) netConn() net.Conn { return c.sock.(blockingSocket).Conn }
