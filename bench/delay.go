package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A delayRelay stands before a server, and adds a delay to each round trip by holding the replies.
// Unlike netem it needs no privilege and no kernel module, but it takes CPU time from every target alike.
// The TCP handshake is not delayed.
type delayRelay struct {
	listener net.Listener
	server   string
	delay    time.Duration
	// held has the replies of all connections. The delay is constant, so they fall due in this order.
	held chan heldReply
}

// A heldReply is bytes on their way to a client. With none, it is the end of the connection.
type heldReply struct {
	client net.Conn
	bytes  []byte
	due    time.Time
}

// startDelayRelay listens on loopback.
func startDelayRelay(server string, delay time.Duration) (*delayRelay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &delayRelay{listener: listener, server: server, delay: delay, held: make(chan heldReply, 1024)}
	go r.accept()
	go r.deliver()
	return r, nil
}

func (r *delayRelay) addr() string { return r.listener.Addr().String() }

// close lets the connections that are open run to their end.
func (r *delayRelay) close() { _ = r.listener.Close() }

func (r *delayRelay) accept() {
	var carrying sync.WaitGroup
	for {
		client, err := r.listener.Accept()
		if err != nil {
			break
		}
		carrying.Go(func() { r.carry(client) })
	}
	carrying.Wait()
	close(r.held)
}

func (r *delayRelay) carry(client net.Conn) {
	server, err := net.Dial("tcp", r.server)
	if err != nil {
		_ = client.Close()
		return
	}
	go func() {
		// The wrappers keep io.Copy from splice(2), which costs more than it saves on small messages.
		_, _ = io.Copy(struct{ io.Writer }{server}, struct{ io.Reader }{client})
		_ = server.Close()
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, _ := server.Read(buffer) // A TCP connection gives either bytes or an error.
		r.held <- heldReply{client, bytes.Clone(buffer[:n]), time.Now().Add(r.delay)}
		if n == 0 {
			return
		}
	}
}

func (r *delayRelay) deliver() {
	for reply := range r.held {
		sleepUntil(reply.due)
		if len(reply.bytes) == 0 {
			_ = reply.client.Close()
		} else {
			_, _ = reply.client.Write(reply.bytes) // If the client has gone, the copy of its requests ends too.
		}
	}
}

// sleepUntil asks the kernel, because time.Sleep in an idle process takes a millisecond at least.
func sleepUntil(t time.Time) {
	for left := time.Until(t); left > 0; left = time.Until(t) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // After a signal the loop sleeps again.
	}
}

// delayServer puts a relay before the server if -delay asks for one, and prints what that adds to a ping.
// It returns the function that closes the relay.
func (s *stack) delayServer(timePing func(addr string) (micros float64, err error)) (closeRelay func(), err error) {
	if s.delay == 0 {
		return func() {}, nil
	}
	relay, err := startDelayRelay(s.upstream, s.delay)
	if err != nil {
		return nil, err
	}
	near, nearErr := timePing(s.upstream)
	far, farErr := timePing(relay.addr())
	if err := errors.Join(nearErr, farErr); err != nil {
		relay.close()
		return nil, err
	}
	fmt.Printf("\nA relay delays the %s server for every target. A round trip takes %.0f µs, and without it %.0f µs.\n", s.protocol, far, near)
	s.upstream = relay.addr()
	return relay.close, nil
}

// medianTime is in microseconds.
func medianTime(step func() error) (float64, error) {
	micros := make([]float64, 200)
	for i := range micros {
		began := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		micros[i] = float64(time.Since(began).Microseconds())
	}
	return quantile(micros, 0.5), nil
}
