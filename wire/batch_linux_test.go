package wire

import (
	"bytes"
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// A parcel is a leg with bytes queued, and the far end of its socket.
type parcel struct {
	Conn
	sock fdSocket
	far  int
	text []byte
}

func newParcel(t *testing.T, text []byte) *parcel {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(unix.Close(ends[0]), unix.Close(ends[1]))) })
	p := &parcel{sock: fdSocket{fd: ends[0]}, far: ends[1], text: text}
	push(&p.out, text)
	return p
}

// left checks that each byte has either arrived or is still queued, and counts those that are.
func (p *parcel) left(t *testing.T) int {
	t.Helper()
	arrived := make([]byte, 2*len(p.text))
	n, _ := unix.Read(p.far, arrived)
	if !bytes.Equal(append(arrived[:max(n, 0)], p.outgoing()...), p.text) {
		t.Errorf("of %d bytes, %d arrived and %d are queued", len(p.text), n, len(p.outgoing()))
	}
	return len(p.outgoing())
}

func openBatch(t *testing.T) *batch {
	t.Helper()
	b := new(batch)
	b.open()
	if b.context == 0 {
		t.Skip("the kernel allows no io_submit here")
	}
	t.Cleanup(b.close)
	return b
}

func (b *batch) post(parcels ...*parcel) {
	for _, p := range parcels {
		b.add(&p.Conn, &p.sock)
	}
	b.send()
}

func TestABatchTakesAnyNumberOfSockets(t *testing.T) {
	var parcels []*parcel
	for i := range 2*batchSize + 2 {
		parcels = append(parcels, newParcel(t, noise(byte(i), 10+i)))
	}
	openBatch(t).post(parcels...)
	for i, p := range parcels {
		if left := p.left(t); left > 0 {
			t.Errorf("socket %d has %d bytes left", i, left)
		}
	}
}

func TestWhatABatchCannotSendStaysQueued(t *testing.T) {
	narrow, shut, fine := newParcel(t, noise(1, Window)), newParcel(t, noise(2, 10)), newParcel(t, noise(3, 10))
	refused, late := newParcel(t, noise(4, 10)), newParcel(t, noise(5, 10))
	must(t, unix.SetsockoptInt(narrow.sock.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4096))
	must(t, unix.Shutdown(shut.far, unix.SHUT_RD))
	refused.sock.fd = -1 // the kernel takes no request from here on
	openBatch(t).post(narrow, shut, fine, refused, late)

	if left := narrow.left(t); left == 0 || left == Window {
		t.Errorf("a narrow socket has %d bytes left, want some", left)
	}
	if got := [...]int{shut.left(t), fine.left(t), refused.left(t), late.left(t)}; got != [...]int{10, 0, 10, 10} {
		t.Errorf("bytes left: %v", got)
	}
}

func TestWithNoBatchesEverythingStaysQueued(t *testing.T) {
	one, other := newParcel(t, noise(1, 10)), newParcel(t, noise(2, 10))
	new(batch).post(one, other)
	if one.left(t)+other.left(t) != 20 {
		t.Error("bytes were sent")
	}
}
