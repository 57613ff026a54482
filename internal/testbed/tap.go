package testbed

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// A Tap passes connections on to a server, and counts their round trips in any protocol.
type Tap struct {
	Addr  string
	trips atomic.Int64
}

// NewTap listens on loopback until the test ends.
func NewTap(t testing.TB, server string) *Tap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	tap := &Tap{Addr: listener.Addr().String()}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go tap.serve(near, server)
		}
	}()
	return tap
}

// RoundTrips returns how many times the server has been sent something after it had last spoken.
// Requests that go out in one write count once.
func (t *Tap) RoundTrips() int { return int(t.trips.Load()) }

func (t *Tap) serve(near net.Conn, server string) {
	defer near.Close()
	far, err := net.Dial("tcp", server)
	if err != nil {
		return
	}
	defer far.Close()
	var answered atomic.Bool
	go func() {
		_, _ = io.Copy(noticed{near, func() { answered.Store(true) }}, far)
		_ = near.Close()
	}()
	_, _ = io.Copy(noticed{far, func() {
		if answered.Swap(false) {
			t.trips.Add(1)
		}
	}}, near)
}

// A noticed writer calls before ahead of each write.
type noticed struct {
	w      io.Writer
	before func()
}

func (n noticed) Write(p []byte) (int, error) {
	n.before()
	return n.w.Write(p)
}
