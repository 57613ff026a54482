package mysqlwire

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

const (
	headerSize = 4
	maxPayload = 1<<24 - 1
	// leadSize covers every field of an OK packet up to its warning count.
	leadSize = 23
)

// ErrTooLong is a message past the limit that the caller gave.
var ErrTooLong = errors.New("message too long")

var errMalformed = errors.New("malformed packet")

// A leg frames messages on one connection.
type leg struct {
	*wire.Conn
	side   wire.Side
	seq    byte // of the next packet, in either direction
	header [headerSize]byte
	torn   bool // a message is half written
}

func (l *leg) malformed() error { return &wire.Error{Side: l.side, Err: errMalformed} }

func payloadSize(header []byte) int { return int(header[0]) | int(header[1])<<8 | int(header[2])<<16 }

// lead waits for a packet, and returns its size and the start of its payload, in place.
func (l *leg) lead() (lead []byte, size int, err error) {
	p, err := l.Peek(headerSize)
	if err != nil {
		return nil, 0, err
	}
	size = payloadSize(p)
	end := headerSize + min(size, leadSize)
	if len(p) < end {
		p, err = l.Peek(end)
		if err != nil {
			return nil, 0, err
		}
	}
	return p[headerSize:end], size, nil
}

// open consumes a packet's header.
func (l *leg) open() (size int, err error) {
	p, err := l.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	l.seq = p[3] + 1
	l.Discard(headerSize)
	return payloadSize(p), nil
}

// read returns a message in memory of its own. Before each packet's payload it gives admit
// the size that the message will then have, and stops at an error.
func (l *leg) read(admit func(size int) error) (message []byte, err error) {
	for size := maxPayload; size == maxPayload; {
		size, err = l.open()
		if err == nil {
			err = admit(len(message) + size)
		}
		if err == nil {
			message, err = l.AppendN(message, size)
		}
		if err != nil {
			return nil, err
		}
	}
	return message, nil
}

// upTo admits messages of at most limit bytes.
func upTo(limit int) func(size int) error {
	return func(size int) error {
		if size > limit {
			return ErrTooLong
		}
		return nil
	}
}

// skip drops the next message.
func (l *leg) skip() (err error) {
	for size := maxPayload; size == maxPayload && err == nil; {
		size, err = l.open()
		if err == nil {
			err = l.CopyN(io.Discard, size)
		}
	}
	return err
}

func (l *leg) writeHeader(size int) {
	binary.LittleEndian.PutUint32(l.header[:], uint32(size)|uint32(l.seq)<<24)
	l.seq++
	l.Write(l.header[:])
}

// write sends head and body as one message. The Conn keeps a failure for its next use.
func (l *leg) write(head, body []byte) {
	for size := maxPayload; size == maxPayload; {
		size = min(len(head)+len(body), maxPayload)
		n := min(len(head), size)
		l.writeHeader(size)
		l.Write(head[:n])
		l.Write(body[:size-n])
		head, body = head[n:], body[size-n:]
	}
}

// pass streams one message to the other leg, and returns the size of its first packet.
func (l *leg) pass(to *leg) (first int, err error) {
	p := l.Buffered()
	if len(p) >= headerSize && len(p) >= headerSize+payloadSize(p) {
		first = payloadSize(p)
		l.seq, p[3] = p[3]+1, to.seq
		to.seq++
		_, err = to.Write(p[:headerSize+first])
		l.Discard(headerSize + first)
		return first, err
	}
	to.torn = true
	for size := maxPayload; size == maxPayload; first = max(first, size) {
		size, err = l.open()
		if err != nil {
			return 0, err
		}
		to.writeHeader(size)
		err = l.CopyN(to.Conn, size)
		if err != nil {
			return 0, err
		}
	}
	to.torn = false
	return first, nil
}

// passRows passes, in one write, the whole rows that are buffered. It stops at any packet that could end a result.
func (l *leg) passRows(to *leg) error {
	p, n := l.Buffered(), 0
	for len(p)-n > headerSize {
		packet := p[n:]
		size := payloadSize(packet)
		if size == 0 || headerSize+size > len(packet) || packet[headerSize] == mysql.EOF_HEADER || packet[headerSize] == mysql.ERR_HEADER {
			break
		}
		l.seq, packet[3] = packet[3]+1, to.seq
		to.seq++
		n += headerSize + size
	}
	_, err := to.Write(p[:n])
	l.Discard(n)
	return err
}

// A decoder takes fields from the front of a payload. Once it runs short, it gives zeros and stays bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

// fixed reads a little-endian integer of n bytes.
func (d *decoder) fixed(n uint64) (value uint64) {
	for i, c := range d.bytes(n) {
		value |= uint64(c) << (8 * i)
	}
	return value
}

// length reads a length-encoded integer.
func (d *decoder) length() uint64 {
	first := d.fixed(1)
	switch first {
	case 0xfc:
		return d.fixed(2)
	case 0xfd:
		return d.fixed(3)
	case 0xfe:
		return d.fixed(8)
	case 0xfb, 0xff:
		d.rest, d.bad = nil, true
		return 0
	default:
		return first
	}
}

// counted reads a length-encoded string.
func (d *decoder) counted() []byte { return d.bytes(d.length()) }

// terminated reads up to a NUL, or to the end.
func (d *decoder) terminated() []byte {
	n := 0
	for n < len(d.rest) && d.rest[n] != 0 {
		n++
	}
	field := d.bytes(uint64(n))
	d.bytes(uint64(min(1, len(d.rest))))
	return field
}
