package pgwire

import (
	"io"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A Relay carries one session. It takes two tasks of a link. One runs
// RelayReplies. The other, the session's, logs in, and then reads the client's
// messages and calls the remaining methods.
type Relay struct {
	// OnParameter is told of each ParameterStatus.
	OnParameter func(name, value string)
	// OnReady, if not nil, is told of each ReadyForQuery after the login, before the client is.
	OnReady func(Status)
	// Watcher sees the errors of requests that have no watcher of their own.
	Watcher Watcher
	// HoldLimit bounds Request.Held.
	HoldLimit int

	link           *wire.Link
	client, server *wire.Conn

	owed    queue
	batches int // counts the messages in owed that end a batch
	batch   batch
	status  Status
	copying *Request // the latest request that MayCopy, until it is answered

	loan     loan
	consumed int // how much of the client's message a Take that failed has read

	processID uint32

	loggedIn bool
	waiting  bool // the session's task waits for replies
	speaker  speaker
	farewell bool // the client has had a fatal error
	header   [headerSize]byte
}

// NewRelay returns a relay for a link that has both its legs.
func NewRelay(link *wire.Link) *Relay {
	return &Relay{link: link, client: link.Client, server: link.Server, status: Idle}
}

// Status returns the transaction status at the latest ReadyForQuery.
func (r *Relay) Status() Status { return r.status }

// ProcessID returns the process that the server named at login for cancel requests. A pooler makes one up.
func (r *Relay) ProcessID() uint32 { return r.processID }

// Settled reports whether Status is that of the latest batch to have been sent whole.
func (r *Relay) Settled() bool { return r.batches == 0 }

// BatchOpen reports whether extended-protocol messages have been sent that no Sync has followed.
func (r *Relay) BatchOpen() bool { return r.batch.isOpen() }

// BatchExecuted reports whether the open batch has run a statement of the client's.
func (r *Relay) BatchExecuted() bool { return r.batch.stage == executed }

// AtRest reports whether the session is between transactions, with nothing under way.
func (r *Relay) AtRest() bool { return r.status == Idle && !r.batch.isOpen() && r.owed.empty() }

// Skipping reports whether a message of the open batch has failed. Everything
// that is sent up to the next Sync is then dropped, as the server would drop it.
func (r *Relay) Skipping() bool { return r.batch.skipping }

// Skip starts skipping, after an error of the proxy's own.
func (r *Relay) Skip() { r.batch.fail() }

// Next waits for the client's next message, and leaves all of it unread.
// It waits too while the server owes so many replies that the client cannot be reading them.
func (r *Relay) Next() (Header, error) {
	h, err := peekHeader(r.client)
	if err != nil {
		return h, err
	}
	r.loan.inHand = true
	if h.Type == Query || h.Type == Parse {
		// One buffer can hold hundreds of statements that each need planning.
		if err := r.link.Yield(); err != nil {
			return h, err
		}
	}
	return h, r.awaitRoom(h.Type)
}

// Peek returns the body of the next message, or as much of it as one buffer holds.
// It is valid until the message is consumed.
func (r *Relay) Peek(h Header) ([]byte, error) {
	n := min(headerSize+h.Size, wire.Window)
	p, err := r.client.Peek(n)
	if err != nil {
		return nil, err
	}
	return p[headerSize:n], nil
}

// Forward streams the next message to the server. request may be nil.
func (r *Relay) Forward(h Header, request *Request) error {
	if h.Type == Sync && r.copying != nil {
		copying, err := r.AwaitCopy()
		if err != nil {
			return err
		}
		if copying {
			return r.Drop(h)
		}
	}
	if !r.expect(h, request) {
		return r.Drop(h)
	}
	return r.client.CopyN(r.server, headerSize+h.Size)
}

// AwaitCopy reports whether the server is reading COPY data, once that is known.
// The server ignores a Sync during COPY, but answers it if the COPY has just failed.
// The relay drops such a Sync, so that it never has to guess whether a ReadyForQuery is owed.
func (r *Relay) AwaitCopy() (bool, error) {
	err := r.wait(func() bool { return r.copying == nil || r.inCopy() })
	return r.inCopy(), err
}

// A Writer takes the body of a message.
type Writer interface {
	io.Writer
	io.StringWriter
}

// Start sends a header, and returns where to write exactly that much body.
func (r *Relay) Start(h Header, request *Request) Writer {
	if !r.expect(h, request) {
		return io.Discard.(Writer)
	}
	r.server.Write(appendHeader(r.header[:0], h.Type, h.Size))
	return r.server
}

// Send sends a message with that body.
func (r *Relay) Send(t Type, body []byte, request *Request) error {
	_, err := r.Start(Header{t, len(body)}, request).Write(body)
	return err
}

// expect notes what the server will owe for a message, and reports whether to send it.
func (r *Relay) expect(h Header, request *Request) bool {
	t := h.Type
	if r.batch.skipping && t != Sync && t != Terminate {
		request.fail(nil)
		return false
	}
	if (t == Query || t == FunctionCall) && r.batch.isExtended() {
		// An error for the message before makes the server skip this one, and send no ReadyForQuery.
		r.sendBarrier(nil)
	}
	switch t {
	case Sync, Query, FunctionCall:
		r.batches++
		r.batch.end()
	case Flush:
		if !r.inCopy() { // The server ignores a Flush during COPY.
			r.batch.reach(flushed)
		}
		return true
	case Parse, Bind, Describe, Execute, Close:
		r.batch.add(t == Execute && !request.private())
	case CopyDone, CopyFail:
		if r.copying != nil {
			r.copying.copyEnds++
			r.batch.unflushed = r.batch.isOpen()
		}
		return true
	default:
		return true
	}
	r.owed.push(expectation{sent: t, request: request, weight: weigh(h, request)})
	if request != nil {
		request.pending++
		if request.MayCopy {
			r.copying = request
		}
	}
	return true
}

// barrierMessage closes a portal that does not exist, which does nothing and cannot fail by itself.
var barrierMessage = append(appendHeader(nil, Close, len(privateName)+2), "P"+privateName+"\x00"...)

// sendBarrier gives a late error a message to answer.
//
// The server raises a statement_timeout that expired between two messages when it has read the
// second, even if that is a Flush, which is owed no reply. It can also fail a message after its last
// reply. An error that comes before the barrier's reply belongs to what was sent before the barrier.
func (r *Relay) sendBarrier(request *Request) {
	r.owed.push(expectation{sent: Close, request: request, barrier: true})
	if request != nil {
		request.pending++
	}
	r.server.Append(barrierMessage)
}

func (r *Relay) inCopy() bool { return r.copying != nil && r.copying.copyStarts > r.copying.copyEnds }
