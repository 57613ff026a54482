package mysqlwire

import (
	"encoding/binary"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A Shape is how the reply to a command is framed.
type Shape uint8

// The shapes.
const (
	Unknown  Shape = iota // the command must not be relayed
	NoReply               // there is none
	Single                // one packet
	Results               // OK, an error, or result sets
	Rows                  // packets up to an EOF
	Prepared              // a statement's id, parameters and columns
)

// ShapeOf returns the shape of the reply to a command. COM_QUIT and COM_CHANGE_USER have none of them.
func ShapeOf(command byte) Shape {
	switch command {
	case mysql.COM_QUERY, mysql.COM_STMT_EXECUTE, ComBulkExecute, mysql.COM_PROCESS_INFO:
		return Results
	case mysql.COM_STMT_PREPARE:
		return Prepared
	case mysql.COM_STMT_CLOSE, mysql.COM_STMT_SEND_LONG_DATA:
		return NoReply
	case mysql.COM_STMT_FETCH, mysql.COM_FIELD_LIST, mysql.COM_BINLOG_DUMP, mysql.COM_BINLOG_DUMP_GTID:
		return Rows
	case mysql.COM_PING, mysql.COM_INIT_DB, mysql.COM_STMT_RESET, mysql.COM_RESET_CONNECTION, mysql.COM_SET_OPTION,
		mysql.COM_STATISTICS, mysql.COM_PROCESS_KILL, mysql.COM_REFRESH, mysql.COM_DEBUG, mysql.COM_SHUTDOWN,
		mysql.COM_REGISTER_SLAVE:
		return Single
	}
	return Unknown
}

// An Outcome is what is known of a reply that has been streamed.
type Outcome struct {
	Failed bool
	// Statement and Params describe a statement that was prepared.
	Statement uint32
	Params    int
}

// A walk follows the framing of one reply, and moves its messages to the client or into memory.
type walk struct {
	*Relay
	Outcome
	held *Reply // nil if the messages go to the client
	// size is what the held messages take, and limit what they may.
	size, limit int

	overflow Overflow
	counts   Counts // of the last OK or EOF
}

// Forward streams the server's reply to the client.
func (r *Relay) Forward(shape Shape) (Outcome, error) {
	w := walk{Relay: r}
	r.hangup.lastReply = !r.More
	err := w.reply(shape)
	r.hangup.lastReply = false
	if w.Failed {
		r.told = failedCounts
	} else if shape == Results || shape == Single {
		r.told = w.counts
	}
	return w.Outcome, err
}

// ForwardOK streams the reply to a statement if it starts with an OK, and otherwise leaves it for Hold.
// It lowers the count of warnings by hide, and returns the counts that the client got.
func (r *Relay) ForwardOK(hide int) (counts OK, streamed bool, err error) {
	lead, size, err := r.server.lead()
	if err != nil || size == 0 || lead[0] != mysql.OK_HEADER {
		return counts, false, err
	}
	if hide > 0 {
		at := r.statusAt(lead) + 2 // The count of warnings follows the status flags.
		if at+2 != size {          // The OK has a text, which may repeat the count.
			return counts, false, nil
		}
		counts, _ = r.parseOK(lead)
		counts.HideWarnings(hide)
		binary.LittleEndian.PutUint16(lead[at:], counts.Warnings)
	}
	_, err = r.Forward(Results)
	return counts, true, err
}

// ReplyFails waits for the start of the server's reply, and reports whether it is an error. The reply stays unread.
func (r *Relay) ReplyFails() (bool, error) {
	lead, size, err := r.server.lead()
	return err == nil && size > 0 && lead[0] == mysql.ERR_HEADER, err
}

// Hold reads the server's reply into memory. If that would take more than limit bytes,
// it fails with ErrTooLong, and the connection cannot go on. A large reply is charged to the link's
// budget until it is delivered, or until EndCommand. With no room there, the error is a *budget.Shortage too.
func (r *Relay) Hold(shape Shape, limit int) (*Reply, error) {
	return r.HoldRows(shape, limit, EndSession)
}

// HoldRows is Hold with a choice of what becomes of the rows past the limit.
func (r *Relay) HoldRows(shape Shape, limit int, overflow Overflow) (*Reply, error) {
	w := walk{Relay: r, held: new(Reply), limit: limit, overflow: overflow}
	if err := w.reply(shape); err != nil {
		return nil, err
	}
	w.held.Outcome = w.Outcome
	return w.held, w.held.decodeEnd(r, shape)
}

func (w *walk) reply(shape Shape) error {
	if shape == NoReply {
		return nil
	}
	for more := true; more; {
		lead, size, err := w.server.lead()
		switch {
		case err != nil:
		case size == 0:
			err = w.server.malformed()
		case shape == Rows:
			_, err = w.rows()
			return err
		case lead[0] == mysql.ERR_HEADER:
			return w.fail()
		case shape == Prepared:
			return w.prepared(lead)
		case lead[0] == mysql.OK_HEADER, shape == Single && isEnd(lead, size):
			more, err = w.end(lead, size)
		case shape == Single:
			return w.move()
		case lead[0] == mysql.LocalInFile_HEADER:
			err = w.upload()
		default:
			more, err = w.resultSet(lead)
		}
		if err != nil || shape == Single {
			return err
		}
	}
	return nil
}

// move sends the server's next message to the client, or holds it.
func (w *walk) move() error {
	if w.held == nil {
		_, err := w.server.pass(&w.client)
		return err
	}
	message, err := w.server.read(w.admit)
	w.emit(message)
	return err
}

// admit fails if there is no room to hold a further message of that size.
func (w *walk) admit(size int) error {
	switch {
	case w.held.Overflowed: // From here on only the end of the reply is held, and at most one row.
		return nil
	case w.size+size > w.limit:
		return ErrTooLong
	}
	w.held.Shortage = w.held.charge.Cover(w.link.Memory(), w.size+size)
	return tooLongIfShort(w.held.Shortage)
}

// emit is move for a message that is in memory already, and that nobody will change.
func (w *walk) emit(message []byte) {
	if w.held == nil {
		w.client.write(message, nil)
		return
	}
	const overhead = 32 // Each message costs a slice header, and some rounding.
	w.size += len(message) + overhead
	w.held.messages = append(w.held.messages, message)
}

func (w *walk) fail() error {
	w.Failed, w.statusKnown = true, false
	return w.move()
}

// isEnd tells an EOF, or the OK that stands for one, from a row whose first value is 16 MiB or more.
func isEnd(lead []byte, size int) bool {
	return size > 0 && lead[0] == mysql.EOF_HEADER && size < maxPayload
}

// statusAt returns where the status flags are in an OK or an EOF, or -1.
func (r *Relay) statusAt(lead []byte) int {
	d := decoder{rest: lead[1:]}
	if r.isOldEOF(lead) {
		d.bytes(2)
	} else {
		d.length()
		d.length()
	}
	if len(d.rest) < 2 {
		return -1
	}
	return len(lead) - len(d.rest)
}

// isOldEOF goes by size too, because servers answer some commands with the old five-byte EOF even under DEPRECATE_EOF.
func (r *Relay) isOldEOF(lead []byte) bool {
	return lead[0] == mysql.EOF_HEADER && (!r.has(mysql.CLIENT_DEPRECATE_EOF) || len(lead) < 7)
}

// end moves the OK or EOF that closes a result, and reports whether another follows.
func (w *walk) end(lead []byte, size int) (more bool, err error) {
	at := w.statusAt(lead)
	if at < 0 && size > 1 {
		return false, w.server.malformed()
	}
	if at >= 0 {
		w.status, w.statusKnown = binary.LittleEndian.Uint16(lead[at:]), true
		w.counts = w.countsIn(lead, at)
		more = w.status&mysql.SERVER_MORE_RESULTS_EXISTS != 0
		if w.More && w.held == nil {
			lead[at] |= byte(mysql.SERVER_MORE_RESULTS_EXISTS)
		}
	}
	return more, w.move()
}

func (w *walk) rows() (more bool, err error) {
	for {
		if w.held == nil {
			if err := w.server.passRows(&w.client); err != nil {
				return false, err
			}
		}
		lead, size, err := w.server.lead()
		switch {
		case err != nil:
			return false, err
		case isEnd(lead, size):
			return w.end(lead, size)
		case size > 0 && lead[0] == mysql.ERR_HEADER:
			return false, w.fail()
		}
		if err := w.moveRow(size); err != nil {
			return false, err
		}
	}
}

func (w *walk) resultSet(lead []byte) (more bool, err error) {
	columns, err := w.columns(lead)
	if err != nil || w.Failed {
		return false, err
	}
	if !w.has(mysql.CLIENT_DEPRECATE_EOF) && opensCursor(w.status) {
		return false, nil // The rows come only with COM_STMT_FETCH.
	}
	if w.held != nil {
		w.held.rowsAt, w.held.columns = len(w.held.messages), int(columns)
	}
	return w.rows()
}

// opensCursor reports whether the EOF after a result's columns says that the rows stay on the server.
// A procedure's own open cursor sets the same flag on results whose rows do follow. Those always
// announce a further result, the CALL's own, and a client's cursor never does.
func opensCursor(status uint16) bool {
	return status&mysql.SERVER_STATUS_CURSOR_EXISTS != 0 && status&mysql.SERVER_MORE_RESULTS_EXISTS == 0
}

// upload relays the request of LOAD DATA LOCAL, and the file up to the empty message that ends it.
func (w *walk) upload() error {
	if w.held != nil {
		return errors.New("the server asked the proxy for a file")
	}
	err := w.move()
	for size := 1; size > 0 && err == nil; {
		size, err = w.client.pass(&w.server)
	}
	return err
}
