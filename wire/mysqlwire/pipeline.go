package mysqlwire

import "github.com/go-mysql-org/go-mysql/mysql"

// A Ticket stands for a command whose reply is read after further commands have been sent.
type Ticket struct{ running *Statement }

// Ticket returns the ticket of the command that was sent last.
func (r *Relay) Ticket() Ticket { return Ticket{r.running} }

// Redeem says that the next reply answers that command.
func (r *Relay) Redeem(t Ticket) { r.running = t.running }

// An Overflow is what becomes of the rows of a held reply that is larger than its limit.
type Overflow uint8

// The overflows.
const (
	// EndSession fails with ErrTooLong.
	EndSession Overflow = iota
	// DropRows reads the reply to its end, and keeps no further row.
	DropRows
	// PassRows sends the client each row that another has followed. The last row before an error stays held.
	PassRows
)

// endRoom is kept free for the message that ends a result.
const endRoom = 2048

// moveRow is move for a row whose first packet has that size.
func (w *walk) moveRow(size int) error {
	if w.held == nil || w.overflow == EndSession {
		return w.move()
	}
	if !w.held.Overflowed && size < maxPayload && w.admit(size+endRoom) == nil {
		return w.move()
	}
	w.held.Overflowed = true
	if w.overflow == DropRows {
		return w.server.skip()
	}
	for _, message := range w.held.messages {
		w.client.write(message, nil)
	}
	w.held.messages, w.held.rowsAt = nil, 0
	w.held.charge.Release(w.link.Memory())
	return w.move()
}

// AcceptUpload relays the file of a LOAD DATA LOCAL, if the server asks for one. It leaves the rest of the reply unread.
func (r *Relay) AcceptUpload() error {
	lead, size, err := r.server.lead()
	if err != nil || size == 0 || lead[0] != mysql.LocalInFile_HEADER {
		return err
	}
	w := walk{Relay: r}
	return w.upload()
}

// Counts are the numbers that a statement leaves for the next one to read.
type Counts struct {
	// Rows is ROW_COUNT(), which is -1 after an error or a result set.
	Rows     int64
	Warnings uint16
	Failed   bool
}

// Told returns the counts of the last statement's reply that reached the client.
func (r *Relay) Told() Counts { return r.told }

var failedCounts = Counts{Rows: -1, Warnings: 1, Failed: true}

// countsIn reads the start of an OK or an EOF whose status flags are at that place.
func (r *Relay) countsIn(lead []byte, statusAt int) Counts {
	counts := Counts{Rows: -1}
	d := decoder{rest: lead[1:]}
	if lead[0] == mysql.OK_HEADER {
		counts.Rows = int64(d.length())
	}
	if !r.isOldEOF(lead) {
		d.rest = lead[statusAt+2:]
	}
	counts.Warnings = uint16(d.fixed(2))
	return counts
}

func (ok *OK) counts() Counts {
	if ok.header != mysql.OK_HEADER {
		return Counts{Rows: -1, Warnings: ok.Warnings}
	}
	return Counts{Rows: int64(ok.Affected), Warnings: ok.Warnings}
}
