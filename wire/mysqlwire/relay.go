package mysqlwire

import (
	"fmt"
	"io"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A Relay carries one client's commands to its server, and the replies back.
type Relay struct {
	// Product describes the server, once Login has read its greeting.
	Product Product
	// Identity is that of the last login that was granted.
	Identity Identity
	// MultiStatements says whether the server takes several statements in one message.
	// The caller keeps it in step with COM_SET_OPTION.
	MultiStatements bool
	// More makes the replies that reach the client announce a further result,
	// for a message that the caller runs piece by piece.
	More bool

	link           *wire.Link
	client, server leg
	options        Options
	capabilities   uint32
	nonce          []byte
	status         uint16
	statusKnown    bool
	running        *Statement // the statement being executed, if the proxy prepared it
	hangup         hangup
	told           Counts
}

// NewRelay returns the relay for a link that has been dialled.
func NewRelay(link *wire.Link) *Relay {
	r := &Relay{link: link, client: leg{Conn: link.Client, side: wire.Client}, server: leg{Conn: link.Server, side: wire.Server}}
	r.server.Wait = r.watchClient
	return r
}

func (r *Relay) has(capability uint32) bool { return r.capabilities&capability != 0 }

// Status returns the server's last status flags. An error carries none, and may have
// ended or begun a transaction, so after one they are not known.
func (r *Relay) Status() (flags uint16, known bool) { return r.status, r.statusKnown }

// Send starts a command, made of head and body, on the server's leg.
func (r *Relay) Send(head, body []byte) {
	r.server.seq, r.running = 0, nil
	r.hangup.passAt = time.Time{}
	r.server.write(head, body)
}

// QueryHead returns what goes before the text in a COM_QUERY of the proxy's own. The caller must not change it.
func (r *Relay) QueryHead() []byte {
	if r.has(mysql.CLIENT_QUERY_ATTRIBUTES) {
		return queryHead
	}
	return queryHead[:1]
}

var queryHead = []byte{mysql.COM_QUERY, 0, 1} // no attributes, in one set

// Fail answers the client with an error, unless a message to the client is half sent.
func (r *Relay) Fail(e *Error) {
	r.told = failedCounts
	if !r.client.torn {
		r.client.write(e.encode(), nil)
	}
}

// Dismiss leaves an error for an idle client to find as the answer to its next command, and logs out of the server.
func (r *Relay) Dismiss(e *Error) {
	r.client.seq = 1
	r.Fail(e)
	r.Quit()
}

// Quit logs out of the server.
func (r *Relay) Quit() { r.Send([]byte{mysql.COM_QUIT}, nil) }

// LastWords passes on what a server sends unasked, which it does only before it hangs up. The result is never nil.
func (r *Relay) LastWords() error {
	p, err := r.server.Peek(1)
	if err != nil {
		return err
	}
	r.client.Write(p)
	r.client.torn = true
	return &wire.Error{Side: wire.Server, Err: fmt.Errorf("it ended an idle connection: %w", io.EOF)}
}
