package wire

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A batch sends on many sockets in one system call. Sent one by one, each message wakes its
// reader, which takes the processor from the loop and leaves the loop's caches cold. With 16
// busy clients, batches add 3 to 6% to the rate and save up to a tenth of the proxy's CPU time.
//
// It uses io_submit, which on a socket that does not block has finished when it returns.
// io_uring does the same, but container runtimes forbid it by default.
//
// A batch is only a short cut. What it does not send stays queued for the
// ordinary write, and that alone deals with errors and full sockets.
type batch struct {
	context  uintptr // 0 where the kernel gives none
	conns    []*Conn
	requests [batchSize]aioRequest
	pointers [batchSize]*aioRequest
	results  [batchSize]aioResult
}

const (
	batchSize = 64
	aioWrite  = 1 // IOCB_CMD_PWRITE
)

// aioRequest is the kernel's struct iocb.
type aioRequest struct {
	tag            uint64
	_              [2]uint32
	opcode, _      uint16
	fd             uint32
	buffer, length uint64
	_              [3]uint64
}

// aioResult is the kernel's struct io_event.
type aioResult struct {
	tag, _  uint64
	sent, _ int64 // a negative count is an errno
}

// open does without batches if a sandbox forbids the calls, or fs.aio-max-nr is used up.
func (b *batch) open() {
	_, _, errno := unix.Syscall(unix.SYS_IO_SETUP, batchSize, uintptr(unsafe.Pointer(&b.context)), 0)
	if errno != 0 {
		return
	}
	_, errno = b.collect(0)
	if errno != 0 {
		b.close()
	}
	for i := range b.requests {
		b.pointers[i] = &b.requests[i]
	}
}

func (b *batch) close() {
	if b.context != 0 {
		// The call takes tens of milliseconds, for which nobody need wait.
		go func(context uintptr) { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, context, 0, 0) }(b.context)
		b.context = 0
	}
}

// add takes on what c has queued. No task of c's link may run until send.
func (b *batch) add(c *Conn, sock *fdSocket) {
	if b.context == 0 || sock.full {
		return
	}
	p := c.outgoing()
	if len(p) == 0 {
		return
	}
	// c keeps the bytes alive, and they are on the heap, where nothing moves.
	address := uintptr(unsafe.Pointer(unsafe.SliceData(p)))
	i := len(b.conns)
	b.requests[i] = aioRequest{tag: uint64(i), opcode: aioWrite, fd: uint32(sock.fd), buffer: uint64(address), length: uint64(len(p))}
	b.conns = append(b.conns, c)
	if len(b.conns) == batchSize {
		b.send()
	}
}

func (b *batch) send() {
	for owed := b.submit(); owed > 0; {
		n, errno := b.collect(owed)
		if errno != 0 && errno != unix.EINTR {
			panic(fmt.Sprintf("io_getevents: %v", errno)) // The call worked in open, so an argument is bad.
		}
		for _, result := range b.results[:n] {
			if result.sent > 0 {
				b.conns[result.tag].advance(int(result.sent))
			}
		}
		owed -= n
	}
	clear(b.conns)
	b.conns = b.conns[:0]
}

// submit returns how many requests the kernel took.
func (b *batch) submit() int {
	if len(b.conns) < 2 { // A lone write is cheaper the ordinary way.
		return 0
	}
	n, _, errno := unix.RawSyscall(unix.SYS_IO_SUBMIT, b.context, uintptr(len(b.conns)), uintptr(unsafe.Pointer(&b.pointers)))
	if errno != 0 {
		return 0
	}
	return int(n)
}

func (b *batch) collect(owed int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_GETEVENTS, b.context, uintptr(owed), uintptr(owed), uintptr(unsafe.Pointer(&b.results)), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
