package wire

import (
	"sync/atomic"
	"time"
)

// The portable driver needs nothing but net.Conn. It pays a hand-off between
// goroutines for every read and write.
type portableDriver struct{}

func (portableDriver) Close() {}

func (portableDriver) adopt(l *Link) (schedule, error) {
	s := &portableSchedule{link: l, events: make(chan struct{}, 1)}
	for _, c := range [...]*Conn{l.Client, l.Server} {
		conn := c.netConn()
		_ = conn.SetDeadline(time.Time{}) // It fails only on a closed connection, whose next use fails too.
		sock := &portableSocket{blockingSocket: blockingSocket{conn}, nudge: s.nudge}
		sock.readAhead()
		c.sock = sock
	}
	return s, nil
}

type portableSchedule struct {
	link   *Link
	events chan struct{}
}

func (s *portableSchedule) start() {
	for {
		s.link.beginTurn()
		switch s.link.endTurn() {
		case finished:
			s.link.release()
			return
		case waiting:
			<-s.events
		case runnable:
		}
	}
}

func (s *portableSchedule) nudge() {
	select {
	case s.events <- struct{}{}:
	default:
	}
}

// A portableSocket runs each blocking call on a goroutine, which owns that
// direction's fields while its flag is set.
type portableSocket struct {
	blockingSocket
	nudge func()

	reading atomic.Bool
	buffer  [8 << 10]byte
	unread  []byte
	readErr error

	writing  atomic.Bool
	outbound []byte // a copy of what write was offered, and has yet to report as written
	writeErr error
}

func (s *portableSocket) readAhead() {
	s.reading.Store(true)
	go func() {
		n, err := s.Read(s.buffer[:])
		s.unread, s.readErr = s.buffer[:n], err
		s.reading.Store(false)
		s.nudge()
	}()
}

func (s *portableSocket) readable() bool { return !s.reading.Load() }
func (s *portableSocket) ended() bool    { return s.readable() && s.readErr != nil }

func (s *portableSocket) read(p []byte) (int, error) {
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	if len(s.unread) > 0 {
		return n, nil
	}
	if s.readErr != nil {
		return n, s.readErr
	}
	s.readAhead()
	return n, nil
}

// write relies on its caller offering the same bytes again after errWouldBlock.
func (s *portableSocket) write(p []byte) (int, error) {
	if s.writing.Load() {
		return 0, errWouldBlock
	}
	n := len(s.outbound)
	s.outbound = nil
	if s.writeErr != nil || n == len(p) {
		return n, s.writeErr
	}
	s.outbound = append(s.outbound, p[n:]...)
	s.writing.Store(true)
	go func() {
		_, s.writeErr = s.Write(s.outbound)
		s.writing.Store(false)
		s.nudge()
	}()
	return n, errWouldBlock
}
