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

// renumber changes a buffered packet's sequence number from this leg's to the other's.
func (l *leg) renumber(packet []byte, to *leg) {
	l.seq = packet[3] + 1
	packet[3] = to.seq
	to.seq++
}

// pass streams one message to the other leg, and returns the size of its first packet.
func (l *leg) pass(to *leg) (first int, err error) {
	p := l.Buffered()
	if len(p) >= headerSize && len(p) >= headerSize+payloadSize(p) {
		first = payloadSize(p)
		l.renumber(p, to)
		_, err = to.Write(p[:headerSize+first])
		l.Discard(headerSize + first)
		return first, err
	}
	to.torn = true
	for size := maxPayload; size == maxPayload; {
		size, err = l.open()
		if err != nil {
			return 0, err
		}
		first = max(first, size) // No later packet is longer than the first.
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
		l.renumber(packet, to)
		n += headerSize + size
	}
	_, err := to.Write(p[:n])
	l.Discard(n)
	return err
}
