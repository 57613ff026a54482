package mysqlwire

import (
	"github.com/go-mysql-org/go-mysql/mysql"
)

// A Statement is a prepared statement that the proxy runs for the client.
//
// To a client that caches them, MariaDB sends a statement's column definitions only when they
// change. But several Statements can stand for one of the client's, and a reply that is held may
// never reach it. So each keeps the definitions itself, and its results always have them.
type Statement struct {
	ID      uint32
	columns [][]byte // as the server last sent them
}

// Prepared returns the statement that a successful reply of that shape has made.
func (reply *Reply) Prepared() *Statement {
	return &Statement{ID: reply.Statement, columns: reply.definitions}
}

// columns moves the head of a result set, and returns how many columns it has.
func (w *walk) columns(lead []byte) (uint64, error) {
	d := decoder{rest: lead}
	n := d.length()
	if d.bad {
		return 0, w.server.malformed()
	}
	// If the client caches definitions, one more byte says whether they follow.
	caches := len(d.rest) == 1
	omitted := caches && d.rest[0] == 0
	restores := omitted && w.running != nil
	if restores {
		d.rest[0] = 1
		if n != uint64(len(w.running.columns)) {
			return 0, w.server.malformed()
		}
	}
	err := w.move()
	switch {
	case err != nil:
	case restores:
		for _, column := range w.running.columns {
			w.emit(column)
		}
	case omitted:
	case caches && w.running != nil:
		err = w.definitions(n, &w.running.columns)
	default:
		err = w.definitions(n, nil)
	}
	if err != nil {
		return 0, err
	}
	return n, w.endDefinitions(n)
}

// definitions moves the definitions of n columns or parameters, and also stores them in kept unless that is nil.
func (w *walk) definitions(n uint64, kept *[][]byte) error {
	if kept != nil {
		*kept = nil
	}
	for range n {
		lead, size, err := w.server.lead()
		switch {
		case err != nil:
		case size > 0 && lead[0] == mysql.ERR_HEADER:
			return w.fail()
		case kept == nil:
			err = w.move()
		default:
			var message []byte
			message, err = w.server.read(upTo(maxPayload))
			if err == nil {
				*kept = append(*kept, message)
				w.emit(message)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endDefinitions moves the EOF after n definitions, if there is to be one.
func (w *walk) endDefinitions(n uint64) error {
	if n == 0 || w.Failed || w.has(mysql.CLIENT_DEPRECATE_EOF) {
		return nil
	}
	lead, size, err := w.server.lead()
	switch {
	case err != nil:
	case size > 0 && lead[0] == mysql.ERR_HEADER:
		err = w.fail()
	case isEnd(lead, size):
		_, err = w.end(lead, size)
	default:
		err = w.server.malformed()
	}
	return err
}

func (w *walk) prepared(lead []byte) error {
	d := decoder{rest: lead[1:]}
	statement, columns, params := d.fixed(4), d.fixed(2), d.fixed(2)
	if d.bad || lead[0] != mysql.OK_HEADER {
		return w.server.malformed()
	}
	w.Statement, w.Params = uint32(statement), int(params)
	if err := w.move(); err != nil {
		return err
	}
	err := w.describe(params, nil)
	if err != nil || w.Failed {
		return err
	}
	if w.held == nil {
		return w.describe(columns, nil)
	}
	return w.describe(columns, &w.held.definitions)
}

func (w *walk) describe(n uint64, kept *[][]byte) error {
	if err := w.definitions(n, kept); err != nil {
		return err
	}
	return w.endDefinitions(n)
}
