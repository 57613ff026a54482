// Package pgwire speaks PostgreSQL's frontend/backend protocol, versions 3.0 to 3.2.
//
// After the startup packet every message is a type byte, a length and a body.
// This package frames and bounds messages itself, and gives pgproto3 only the
// few whole ones that it must read or write. The rest are copied undecoded.
//
// A client may send many requests before it reads a reply, and the replies
// carry no request id. So a Relay keeps a queue of what the server owes, which
// also lets the proxy slip in requests of its own and take their replies out.
package pgwire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/jackc/pgproto3/v2"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A Type is the first byte of a message. Its meaning depends on the direction.
type Type byte

// What a client sends.
const (
	Bind         Type = 'B'
	Close        Type = 'C'
	CopyData     Type = 'd'
	CopyDone     Type = 'c'
	CopyFail     Type = 'f'
	Describe     Type = 'D'
	Execute      Type = 'E'
	Flush        Type = 'H'
	FunctionCall Type = 'F'
	Parse        Type = 'P'
	Query        Type = 'Q'
	Sync         Type = 'S'
	Terminate    Type = 'X'
	password     Type = 'p'
)

// What a server sends.
const (
	authentication       Type = 'R'
	backendKeyData       Type = 'K'
	bindComplete         Type = '2'
	closeComplete        Type = '3'
	commandComplete      Type = 'C'
	copyBothResponse     Type = 'W'
	copyInResponse       Type = 'G'
	dataRow              Type = 'D'
	emptyQueryResponse   Type = 'I'
	errorResponse        Type = 'E'
	negotiateVersion     Type = 'v'
	noData               Type = 'n'
	noticeResponse       Type = 'N'
	notificationResponse Type = 'A'
	parameterDescription Type = 't'
	parameterStatus      Type = 'S'
	parseComplete        Type = '1'
	portalSuspended      Type = 's'
	readyForQuery        Type = 'Z'
	rowDescription       Type = 'T'
)

// A Status is the transaction status in ReadyForQuery.
type Status byte

// The statuses.
const (
	Idle        Status = 'I'
	InBlock     Status = 'T'
	BlockFailed Status = 'E'
)

const (
	headerSize = 5
	// maxName is where the server cuts the name of a login, statement or portal.
	maxName = 63
)

// A Header is the start of a message.
type Header struct {
	Type Type
	Size int // of the body
}

func parseHeader(p []byte) (Header, error) {
	length := int32(binary.BigEndian.Uint32(p[1:]))
	if length < 4 {
		return Header{}, violation("a message of type %q has the length %d", p[0], length)
	}
	return Header{Type(p[0]), int(length) - 4}, nil
}

// peekHeader waits for the next header, and leaves it unread.
func peekHeader(c *wire.Conn) (Header, error) {
	p, err := c.Peek(headerSize)
	if err != nil {
		return Header{}, err
	}
	return parseHeader(p)
}

// readMessage reads a message whose header was peeked at. It returns all of it, header included.
func readMessage(c *wire.Conn, h Header) ([]byte, error) { return c.AppendN(nil, headerSize+h.Size) }

func appendHeader(dst []byte, t Type, size int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, byte(t)), uint32(size+4))
}

// encode appends messages. pgproto3 fails only on sizes and counts that the server could not have taken from the client either.
func encode(dst []byte, messages ...pgproto3.Message) ([]byte, error) {
	for _, m := range messages {
		var err error
		dst, err = m.Encode(dst)
		if err != nil {
			return nil, fmt.Errorf("encode %T: %w", m, err)
		}
	}
	return dst, nil
}

func send(c *wire.Conn, messages ...pgproto3.Message) error {
	p, err := encode(nil, messages...)
	if err == nil {
		_, err = c.Write(p)
	}
	return err
}

// CutString splits a body after its first string.
func CutString(body []byte) (s, rest []byte, err error) {
	s, rest, ok := bytes.Cut(body, []byte{0})
	if !ok {
		return nil, nil, violation("a string in a message has no end")
	}
	return s, rest, nil
}

// CutName is CutString for a name, of which only as much counts as the server keeps.
func CutName(body []byte) (name, rest []byte, err error) {
	name, rest, err = CutString(body)
	return name[:min(len(name), maxName)], rest, err
}

// decodeRow reads a DataRow in text format. NULL is empty. pgproto3's decoder panics on a negative length.
func decodeRow(body []byte) ([]string, error) {
	if len(body) < 2 {
		return nil, violation("a row has no column count")
	}
	count, body := int(binary.BigEndian.Uint16(body)), body[2:]
	row := make([]string, 0, min(count, len(body)/4))
	for range count {
		if len(body) < 4 {
			return nil, violation("a row ends early")
		}
		size := max(0, int(int32(binary.BigEndian.Uint32(body))))
		if size > len(body)-4 {
			return nil, violation("a value runs past its row")
		}
		row = append(row, string(body[4:4+size]))
		body = body[4+size:]
	}
	return row, nil
}
