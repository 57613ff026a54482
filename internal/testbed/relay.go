package testbed

import (
	"net"
	"testing"
)

// A Carrier moves the bytes of one direction of a connection. When it returns, both ends are closed.
type Carrier func(dst, src net.Conn)

// Relay listens on loopback until the test ends, and returns its address. It joins
// each client to the target, with the carriers that it gets for that connection.
func Relay(t testing.TB, target string, carriers func() (up, down Carrier)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Need(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			up, down := carriers()
			go up.run(far, near)
			go down.run(near, far)
		}
	}()
	return listener.Addr().String()
}

func (carry Carrier) run(dst, src net.Conn) {
	carry(dst, src)
	_ = dst.Close()
	_ = src.Close()
}
