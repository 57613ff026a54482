package wire

import (
	"net"
)

// A Driver waits for sockets, and gives their links turns.
type Driver interface {
	// Close frees the driver. Its links must have ended.
	Close()
	// adopt replaces both of the link's sockets with ones that do not block.
	adopt(*Link) (schedule, error)
}

// A schedule is a driver's hold on one link.
type schedule interface {
	start()
	nudge() // asks for a turn, from any goroutine, without waiting
}

// A socket is a leg's raw bytes. Where read or write cannot go on they return
// errWouldBlock, and the link gets a turn when they can.
type socket interface {
	readable() bool // false only if read would block
	ended() bool    // the peer has hung up, be it only for writing; bytes may still be unread
	read(p []byte) (int, error)
	write(p []byte) (int, error)
	closeWrite()
	close()
}

// errWouldBlock is a temporary net.Error, so that crypto/tls does not take it for the end.
var errWouldBlock error = wouldBlock{}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "operation would block" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

// A blockingSocket serves a link until it runs.
type blockingSocket struct{ net.Conn }

func (s blockingSocket) readable() bool              { return true }
func (s blockingSocket) ended() bool                 { return false }
func (s blockingSocket) read(p []byte) (int, error)  { return s.Read(p) }
func (s blockingSocket) write(p []byte) (int, error) { return s.Write(p) }
func (s blockingSocket) close()                      { _ = s.Close() }

func (s blockingSocket) closeWrite() {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		_ = conn.CloseWrite() // If this fails the connection is broken, and the peer sees its end too.
	}
}
