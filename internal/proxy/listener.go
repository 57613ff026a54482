package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/wire"
)

// A listener is one open [[listener]]. A reload replaces its endpoint, and nothing else.
type listener struct {
	net.Listener
	endpoint atomic.Pointer[session.Endpoint]
	handler  session.Handler
	report   *report.Reporter
	metrics  protocolMetrics
}

// listen opens a socket for clients. As with the servers' own Unix sockets, the directory decides who may connect.
func listen(address string) (net.Listener, error) { return listenWithMode(address, 0o777) }

func listenWithMode(address string, mode fs.FileMode) (net.Listener, error) {
	if wire.Network(address) == "tcp" {
		return net.Listen("tcp", address)
	}
	if isStaleSocket(address) {
		if err := os.Remove(address); err != nil {
			return nil, fmt.Errorf("remove a stale socket: %w", err)
		}
	}
	socket, err := net.Listen("unix", address)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(address, mode); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// isStaleSocket reports whether path is a socket that a killed process left behind.
func isStaleSocket(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// accept runs until the listener closes. It retries after any other error, since the usual one, a
// lack of file descriptors, ends when some client leaves.
func (p *Proxy) accept(l *listener) {
	var pause time.Duration
	for {
		conn, err := l.Accept()
		if err == nil {
			pause = 0
			p.admit(l, conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		l.metrics.acceptErrors.Inc()
		if pause == 0 {
			p.log.Error("cannot accept; will keep trying", "address", l.Addr().String(), "error", err.Error())
		}
		pause = min(max(2*pause, 5*time.Millisecond), time.Second)
		select {
		case <-time.After(pause):
		case <-p.draining:
			return
		}
	}
}
