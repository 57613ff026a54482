package pgsession

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// heavy is the size from which reading a statement would hold up other connections.
const heavy = 256 << 10

// A message is a client's message that holds SQL. Its body is the link's own
// buffer, and the message is unread, until own is called.
type message struct {
	pgwire.Header
	body  []byte
	owned bool
}

// open looks at a message whole. A small one is neither copied nor consumed.
func (c *conn) open(h pgwire.Header) (m message, err error) {
	m.Header = h
	m.owned = h.Size > wire.Window/2
	if m.owned {
		m.body, err = c.relay.Take(h)
	} else {
		m.body, err = c.relay.Peek(h)
	}
	return m, err
}

// own consumes the message and keeps its body, which must come before any wait for the server.
func (c *conn) own(m *message) (err error) {
	if !m.owned {
		m.owned = true
		m.body, err = c.relay.Take(m.Header)
	}
	return err
}

// pass sends the message as it came.
func (c *conn) pass(m *message, request *pgwire.Request) error {
	if m.owned {
		return c.relay.Send(m.Type, m.body, request)
	}
	return c.relay.Forward(m.Header, request)
}

// sendSplice sends a message whose body is head, the spliced text, and tail.
func (c *conn) sendSplice(t pgwire.Type, head []byte, splice *pgrewrite.Splice, tail []byte, request *pgwire.Request) error {
	w := c.relay.Start(pgwire.Header{Type: t, Size: len(head) + splice.Len() + len(tail)}, request)
	// The writer keeps its first error, so the last write reports it.
	_, _ = w.Write(head)
	_ = splice.Each(func(kept []byte, added string) error {
		_, _ = w.Write(kept)
		_, err := w.WriteString(added)
		return err
	})
	_, err := w.Write(tail)
	return err
}

var scanners = sync.Pool{New: func() any { return new(pglex.Statement) }}

func newScanner() *pglex.Statement { return scanners.Get().(*pglex.Statement) }

func release(st *pglex.Statement) {
	st.Text = nil
	if cap(st.Tokens)+cap(st.Comments) <= 1<<14 {
		scanners.Put(st)
	}
}

// scan reads the statement at text[from:], off the link's thread if it is heavy.
func (c *conn) scan(st *pglex.Statement, text []byte, from int, mode pglex.Mode) bool {
	if len(text)-from < heavy {
		return st.Scan(text, from, mode)
	}
	if st.ScanWithin(text, from, heavy, mode) {
		return true
	}
	var found bool
	c.link.Offload(func() { found = st.Scan(text, from, mode) })
	return found
}

// appendEdits is Plan.AppendEdits, off the link's thread if the statement is heavy. A stamp edits every row.
func (c *conn) appendEdits(edits []pgrewrite.Edit, plan *pgrewrite.Plan, st *pglex.Statement) []pgrewrite.Edit {
	if st.End-st.Start < heavy {
		return plan.AppendEdits(edits, st)
	}
	var all []pgrewrite.Edit
	c.link.Offload(func() { all = plan.AppendEdits(edits, st) })
	return all
}

// modeInDoubt reports whether statements under way could change how text is
// read, in a way that matters. The server reports a change only when a batch ends.
func (c *conn) modeInDoubt(text []byte) bool {
	if c.relay.Settled() && !c.relay.BatchExecuted() || bytes.IndexByte(text, '\\') < 0 {
		return false
	}
	return pglex.Mentions(text, "conflict") || pglex.Mentions(text, "merge") ||
		c.updates && (pglex.Mentions(text, "update") || pglex.Mentions(text, "delete")) ||
		c.inserts && (pglex.Mentions(text, "insert") || pglex.Mentions(text, "copy"))
}

// confirmMode removes that doubt.
func (c *conn) confirmMode() error {
	if err := c.relay.Settle(); err != nil || !c.relay.BatchExecuted() {
		return err
	}
	for _, name := range []string{"standard_conforming_strings", "client_encoding"} {
		rows, err := c.call(pgwire.Call{SQL: "SHOW " + name})
		if err != nil {
			return err
		}
		if len(rows) != 1 || len(rows[0]) != 1 {
			return fmt.Errorf("SHOW %s gave no value", name)
		}
		c.noteParameter(name, rows[0][0])
	}
	return nil
}

// sensitive reports whether text could mean something else in another mode.
func sensitive(text []byte) bool {
	return slices.ContainsFunc(text, func(c byte) bool { return c == '\\' || c >= 0x80 })
}

var modeChanged = &rewrite.Rejection{
	Cause: rewrite.Encoding, Why: "client_encoding or standard_conforming_strings changed after the text was sent",
}

func (c *conn) tooLong() *rewrite.Rejection {
	return &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
		"the statement is longer than limits.statement_size (%d bytes)", c.policy.Limits.StatementSize)}
}

// reject has the server raise a rejection in place of the client's message, so
// that the order of replies and the state of the transaction are real.
func (c *conn) reject(why *rewrite.Rejection) error {
	request := &pgwire.Request{Watcher: c.rejection(why)}
	if c.simple {
		c.endBatch()
		return c.relay.Send(pgwire.Query, append([]byte(c.rewriter.RejectionSQL()), 0), request)
	}
	request.Audience = pgwire.ToProxy
	return c.relay.Call(pgwire.Call{SQL: c.rewriter.RejectionSQL()}, request)
}

// rejectMessage rejects a message without keeping any of it.
func (c *conn) rejectMessage(h pgwire.Header, why *rewrite.Rejection) error {
	if err := c.reject(why); err != nil {
		return err
	}
	return c.relay.Drop(h)
}

func (c *conn) rejection(why *rewrite.Rejection) *watch {
	return &watch{c: c, plans: []*pgrewrite.Plan{c.rewriter.Reject(why)}}
}

// raise stops the client's statement with an error of the server's, which the watch rewords.
func (c *conn) raise(w *watch) error {
	request := &pgwire.Request{Audience: pgwire.ToProxy, Watcher: w}
	return c.exchange(request, func() error { return c.relay.Call(pgwire.Call{SQL: c.rewriter.RejectionSQL()}, request) })
}
