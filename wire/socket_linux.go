package wire

import (
	"errors"
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An fdSocket is a non-blocking descriptor on a loop.
type fdSocket struct {
	fd     int
	member *member

	// ready is set while bytes may be waiting.
	ready bool
	// hungUp is set once the peer has closed. No further event will announce the end behind those bytes.
	hungUp bool
	// full is set from a short write until epoll reports room.
	full bool
	// watchesRoom is set while the socket is registered for EPOLLOUT.
	watchesRoom bool
}

// duplicate returns a descriptor of our own for conn's socket.
func duplicate(conn net.Conn) (int, error) {
	sys, ok := conn.(syscall.Conn)
	if !ok {
		return 0, errors.New("not a socket")
	}
	raw, err := sys.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(err, dupErr)
}

func (s *fdSocket) notice(events uint32) {
	s.hungUp = s.hungUp || events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0
	s.ready = s.ready || s.hungUp || events&unix.EPOLLIN != 0
	s.full = s.full && events&(unix.EPOLLOUT|unix.EPOLLHUP|unix.EPOLLERR) == 0
}

func (s *fdSocket) readable() bool { return s.ready }
func (s *fdSocket) ended() bool    { return s.hungUp }

// transfer never blocks, so it need not tell the scheduler that it is in a system call. It also
// skips the kernel's file layer. Together that adds about 2% to the rate over unix.Read and unix.Write.
func (s *fdSocket) transfer(call uintptr, p []byte, flags uintptr) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))),
			uintptr(len(p)), flags, 0, 0)
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}

func (s *fdSocket) read(p []byte) (int, error) {
	n, errno := s.transfer(unix.SYS_RECVFROM, p, 0)
	switch {
	case errno == unix.EAGAIN:
		s.ready = false
		return 0, errWouldBlock
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	// A short read empties a stream socket, which spares the read that would fail.
	s.ready = n == len(p) || s.hungUp
	return n, nil
}

func (s *fdSocket) write(p []byte) (int, error) {
	if s.full {
		return 0, errWouldBlock
	}
	n, errno := s.transfer(unix.SYS_SENDTO, p, unix.MSG_NOSIGNAL)
	if errno != 0 && errno != unix.EAGAIN {
		return 0, errno
	}
	n = max(n, 0)
	s.full = n < len(p)
	if s.full != s.watchesRoom {
		var room uint32
		s.watchesRoom = s.full
		if s.watchesRoom {
			room = unix.EPOLLOUT
		}
		if err := s.member.loop.watch(unix.EPOLL_CTL_MOD, s.fd, room); err != nil {
			return n, err
		}
	}
	if s.full {
		return n, errWouldBlock
	}
	return n, nil
}

func (s *fdSocket) closeWrite() { _ = unix.Shutdown(s.fd, unix.SHUT_WR) }
func (s *fdSocket) close()      { _ = unix.Close(s.fd) }
