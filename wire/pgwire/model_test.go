package pgwire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
)

// A fault is what the model does at its chosen point.
type fault string

const (
	raise  fault = "error"
	hangUp fault = "hang-up"
	tear   fault = "torn message" // It hangs up within the reply.
)

// A model follows the message loop of PostgreSQL's backend. It can fail on reading any message,
// before any reply, and after the last reply to a message of the extended protocol.
type model struct {
	conn  net.Conn
	in    *bufio.Reader
	fault fault
	at    int // the point that fails, from 1

	points    int
	unflushed []byte
	skipping  bool
	// armed is set while a statement_timeout can be running or pending. Only then can a Flush fail.
	armed, executed bool
	parsed          string

	// told is every reply that is not to a message of the proxy's own, and every error.
	told      [][]byte
	completed map[string]bool // the messages that ran with no error
	late      string          // the message of the extended protocol that failed after its last reply
}

// What the model takes from the test, and never fails in.
const (
	lastQuery = "in step"
	// pause is the body of a CopyData that it answers at once, with a parameter of that name.
	pause = "pause"
)

var errRaised = errors.New("the statement failed")

func message(t Type, body string) []byte { return append(appendHeader(nil, t, len(body)), body...) }

func readWhole(in io.Reader) ([]byte, error) {
	whole := make([]byte, headerSize)
	if _, err := io.ReadFull(in, whole); err != nil {
		return nil, err
	}
	whole = append(whole, make([]byte, binary.BigEndian.Uint32(whole[1:])-4)...)
	_, err := io.ReadFull(in, whole[headerSize:])
	return whole, err
}

func (m *model) serve() {
	defer m.conn.Close()
	for {
		whole, err := m.read()
		if err != nil {
			return
		}
		t := Type(whole[0])
		if t == CopyData || t == CopyDone || t == CopyFail || m.skipping && t != Sync {
			continue
		}
		err = m.handle(t, string(whole[headerSize:]))
		m.completed[string(whole)] = err == nil
		if errors.Is(err, errRaised) {
			m.put(message(errorResponse, "SERROR\x00C57014\x00Mcanceled\x00\x00"), false)
			m.flush()
		} else if err != nil {
			return
		}
		m.skipping = err != nil && !t.endsBatch()
		if t.endsBatch() {
			m.put(message(readyForQuery, "I"), false)
			m.flush()
		}
	}
}

func (m *model) read() ([]byte, error) {
	for {
		whole, err := readWhole(m.in)
		if err != nil || !bytes.Equal(whole, message(CopyData, pause)) {
			return whole, err
		}
		m.put(message(parameterStatus, pause+"\x00\x00"), true)
		m.flush()
	}
}

func (m *model) handle(t Type, body string) error {
	if body == lastQuery+"\x00" {
		m.put(message(commandComplete, body), false)
		return nil
	}
	if t != Flush || m.armed {
		if err := m.point(nil); err != nil {
			return err
		}
	}
	private := strings.Contains(body, privateName)
	switch t {
	case Flush:
		m.flush()
		return nil
	case Close:
		m.armed = m.armed && !m.executed
		return m.reply(private, closeComplete)
	case Sync:
		m.armed = true
		return nil
	}
	m.armed, m.executed = true, t == Execute
	if err := m.run(t, body, private); err != nil {
		return err
	}
	err := m.point(nil)
	if err != nil && !t.endsBatch() {
		m.late = string(message(t, body))
	}
	return err
}

func (m *model) run(t Type, body string, private bool) error {
	switch t {
	case Parse:
		m.parsed = body
		return m.reply(private, parseComplete)
	case Bind:
		return m.reply(private, bindComplete)
	case Describe:
		if body[0] == 'S' {
			return m.reply(private, parameterDescription, rowDescription)
		}
		return m.reply(private, noData)
	case Execute:
		return m.execute(m.parsed, private)
	case FunctionCall:
		return m.reply(private, 'V')
	}
	for sql := range strings.SplitSeq(body, ";") {
		if err := m.execute(sql, false); err != nil {
			return err
		}
	}
	return nil
}

func (m *model) execute(sql string, private bool) error {
	switch {
	case strings.Contains(sql, "COPY"):
		return m.copyIn()
	case strings.Contains(sql, "LIMIT"):
		return m.reply(private, dataRow, portalSuspended)
	case strings.Contains(sql, "EMPTY"):
		return m.reply(private, emptyQueryResponse)
	}
	return m.reply(private, noticeResponse, dataRow, dataRow, commandComplete)
}

func (m *model) copyIn() error {
	if err := m.reply(false, copyInResponse); err != nil {
		return err
	}
	m.flush()
	for {
		whole, err := m.read()
		if err != nil {
			return err
		}
		switch Type(whole[0]) {
		case Flush, Sync:
		case CopyData:
			err = m.point(nil)
		case CopyDone:
			return m.reply(false, commandComplete)
		default:
			err = errRaised
		}
		if err != nil {
			return err
		}
	}
}

// reply makes each row and tag differ from all others.
func (m *model) reply(private bool, types ...Type) error {
	for _, t := range types {
		whole := message(t, map[Type]string{
			noticeResponse:       "SNOTICE\x00C00000\x00Mnote\x00\x00",
			dataRow:              fmt.Sprintf("\x00\x01\x00\x00\x00\x03%03d", m.points),
			commandComplete:      fmt.Sprintf("SELECT %d\x00", m.points),
			parameterDescription: "\x00\x00",
			rowDescription:       "\x00\x00",
		}[t])
		if err := m.point(whole); err != nil {
			return err
		}
		m.put(whole, private)
	}
	return nil
}

// point is a place where the model can fail. next is the reply that it is about to send, or nil.
func (m *model) point(next []byte) error {
	m.points++
	switch {
	case m.points != m.at:
		return nil
	case m.fault == raise:
		return errRaised
	case m.fault == tear && next != nil:
		m.unflushed = append(m.unflushed, next[:len(next)-1]...)
	}
	m.flush()
	return io.EOF
}

func (m *model) put(whole []byte, private bool) {
	m.unflushed = append(m.unflushed, whole...)
	if !private {
		m.told = append(m.told, whole)
	}
}

func (m *model) flush() {
	_, _ = m.conn.Write(m.unflushed) // A relay that has left ends the next read.
	m.unflushed = nil
}
