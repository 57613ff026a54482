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
	tap := new(Tap)
	tap.Addr = Relay(t, server, tap.carriers)
	return tap
}

// RoundTrips returns how many times the server has been sent something after it had last spoken.
// Requests that go out in one write count once.
func (t *Tap) RoundTrips() int { return int(t.trips.Load()) }

func (t *Tap) carriers() (up, down Carrier) {
	var answered atomic.Bool
	countTrip := func() {
		if answered.Swap(false) {
			t.trips.Add(1)
		}
	}
	up = func(dst, src net.Conn) { _, _ = io.Copy(noticed{dst, countTrip}, src) }
	down = func(dst, src net.Conn) { _, _ = io.Copy(noticed{dst, func() { answered.Store(true) }}, src) }
	return up, down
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
