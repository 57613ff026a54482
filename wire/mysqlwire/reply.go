package mysqlwire

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// An Error is an ERR packet.
type Error struct {
	Code    uint16
	State   string // five characters
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("error %d: %s", e.Code, e.Message) }

func (e *Error) encode() []byte {
	return fmt.Appendf(binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, e.Code), "#%-5.5s%s", e.State, e.Message)
}

func parseError(message []byte) (*Error, bool) {
	d := decoder{rest: message[1:]}
	e := &Error{Code: uint16(d.fixed(2)), State: "HY000"}
	if len(d.rest) >= 6 && d.rest[0] == '#' {
		e.State = string(d.bytes(6)[1:])
	}
	e.Message = string(d.rest)
	return e, !d.bad
}

// An OK is the packet that closes a successful result, in any of its forms.
type OK struct {
	Affected, InsertID uint64
	Status, Warnings   uint16
	Info               string

	header  byte
	oldEOF  bool
	changes []byte // of the session's state, undecoded
}

func (r *Relay) parseOK(message []byte) (OK, bool) {
	d := decoder{rest: message[1:]}
	ok := OK{header: message[0], oldEOF: r.isOldEOF(message)}
	if ok.oldEOF {
		ok.Warnings, ok.Status = uint16(d.fixed(2)), uint16(d.fixed(2))
		return ok, !d.bad
	}
	ok.Affected = d.length()
	ok.InsertID = d.length()
	ok.Status = uint16(d.fixed(2))
	ok.Warnings = uint16(d.fixed(2))
	if len(d.rest) > 0 {
		ok.Info = string(d.counted())
		ok.changes = d.rest
	}
	return ok, !d.bad
}

// HideWarnings lowers the count of warnings.
func (ok *OK) HideWarnings(n int) { ok.setWarnings(int(ok.Warnings) - n) }

// AddWarning raises the count of warnings by one.
func (ok *OK) AddWarning() { ok.setWarnings(int(ok.Warnings) + 1) }

// setWarnings changes the count, which the text may end with too.
func (ok *OK) setWarnings(count int) {
	before := int(ok.Warnings)
	ok.Warnings = uint16(min(max(count, 0), math.MaxUint16))
	if ok.Info == "" {
		return
	}
	if info, found := strings.CutSuffix(ok.Info, " "+strconv.Itoa(before)); found {
		ok.Info = info + " " + strconv.Itoa(int(ok.Warnings))
	}
}

func (ok *OK) encode() []byte {
	le := binary.LittleEndian
	p := []byte{ok.header}
	if ok.oldEOF {
		return le.AppendUint16(le.AppendUint16(p, ok.Warnings), ok.Status)
	}
	p = mysql.AppendLengthEncodedInteger(mysql.AppendLengthEncodedInteger(p, ok.Affected), ok.InsertID)
	p = le.AppendUint16(le.AppendUint16(p, ok.Status), ok.Warnings)
	if ok.Info != "" || len(ok.changes) > 0 {
		p = append(appendCounted(p, ok.Info), ok.changes...)
	}
	return p
}

func appendCounted(dst []byte, text string) []byte {
	return append(mysql.AppendLengthEncodedInteger(dst, uint64(len(text))), text...)
}

// A Reply is one that has been held back. The caller may change how it ends before it is delivered.
type Reply struct {
	Outcome
	// Err is set if the reply ends in an error. If not, and it is of the shape Results or Single, it ends in OK.
	Err *Error
	OK  OK
	// Overflowed is set if rows have been dropped or passed on, as HoldRows was asked to.
	Overflowed bool
	// Shortage is set if it was the link's budget that had no room for them, and not the limit.
	Shortage error

	messages        [][]byte // those before the last OK or error
	rowsAt, columns int      // of the last result set
	definitions     [][]byte // of a prepared statement's columns
	hasOK           bool
	charge          budget.Result
}

// Failure returns a reply that is just an error.
func Failure(e *Error) *Reply { return &Reply{Outcome: Outcome{Failed: true}, Err: e} }

func (reply *Reply) decodeEnd(r *Relay, shape Shape) error {
	if len(reply.messages) == 0 || !reply.Failed && shape == Prepared {
		return nil
	}
	n := len(reply.messages) - 1
	var sound bool
	if reply.Failed {
		reply.Err, sound = parseError(reply.messages[n])
	} else {
		reply.OK, sound = r.parseOK(reply.messages[n])
		reply.hasOK = true
	}
	reply.messages = reply.messages[:n]
	if !sound {
		return r.server.malformed()
	}
	return nil
}

// Deliver sends a reply that was held to the client.
func (r *Relay) Deliver(reply *Reply) {
	for _, message := range reply.messages {
		r.client.write(message, nil)
	}
	reply.charge.Release(r.link.Memory())
	ok := reply.OK
	switch {
	case reply.Err != nil:
		r.Fail(reply.Err)
	case reply.hasOK:
		r.told = ok.counts()
		if r.More {
			ok.Status |= mysql.SERVER_MORE_RESULTS_EXISTS
		}
		r.client.write(ok.encode(), nil)
	}
}

// DeliverConditions is Deliver for the reply to SHOW WARNINGS. That counts no warnings of its own,
// and leaves @@warning_count as the statement before it set it.
func (r *Relay) DeliverConditions(reply *Reply) {
	warnings := r.told.Warnings
	r.Deliver(reply)
	r.told.Warnings = warnings
}

// HasRows reports whether the reply holds a result set, even an empty one.
func (reply *Reply) HasRows() bool { return reply.columns > 0 }

// RowCount counts the rows of the result set.
func (reply *Reply) RowCount() int {
	if !reply.HasRows() {
		return 0
	}
	return len(reply.messages) - reply.rowsAt
}

// Rows decodes a result set of the text protocol, with NULL as the empty string.
func (reply *Reply) Rows() [][]string {
	rows := make([][]string, reply.RowCount())
	for i := range rows {
		for d := (decoder{rest: reply.messages[reply.rowsAt+i]}); len(d.rest) > 0; {
			const null = 0xfb
			if d.rest[0] == null {
				d.bytes(1)
				rows[i] = append(rows[i], "")
			} else {
				rows[i] = append(rows[i], string(d.counted()))
			}
		}
	}
	return rows
}

// Value returns the one string that a query gave, in the binary protocol or the text one. It is empty if there is none.
func (reply *Reply) Value(binary bool) string {
	if reply.RowCount() == 0 {
		return ""
	}
	d := decoder{rest: reply.messages[reply.rowsAt]}
	if binary {
		d.bytes(2) // a header, and the bitmap of NULLs
	}
	return string(d.counted())
}

// SetRows replaces the rows of a result set of the text protocol.
func (reply *Reply) SetRows(rows [][]string) {
	if !reply.HasRows() {
		return
	}
	reply.messages = reply.messages[:reply.rowsAt]
	for _, row := range rows {
		var message []byte
		for _, value := range row {
			message = appendCounted(message, value)
		}
		reply.messages = append(reply.messages, message)
	}
}

// Append adds the rows of a later reply that has the same columns, and takes over how it ends.
func (reply *Reply) Append(next *Reply) {
	reply.messages = append(reply.messages, next.messages[len(next.messages)-next.RowCount():]...)
	reply.OK = next.OK
}

// HidePrepareWarnings lowers the count of warnings in the reply to COM_STMT_PREPARE.
func (reply *Reply) HidePrepareWarnings(n int) {
	const at = 10
	if len(reply.messages) > 0 && len(reply.messages[0]) >= at+2 {
		field := reply.messages[0][at:]
		binary.LittleEndian.PutUint16(field, uint16(max(0, int(binary.LittleEndian.Uint16(field))-n)))
	}
}
