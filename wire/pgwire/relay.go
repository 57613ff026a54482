package pgwire

import (
	"io"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A Relay carries one session. It takes two tasks of a link. One runs
// RelayReplies. The other logs in, and then reads the client's messages and
// calls the remaining methods.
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

	owed      queue
	batches   int // of the messages in owed, those that end a batch
	status    Status
	open      bool // extended-protocol messages were sent since the last batch ended
	executed  bool // and one of them ran a statement
	unflushed bool // the server may be sitting on replies
	extended  bool // an extended-protocol message, be it only a Flush, was sent since the last batch ended
	skipping  bool
	copying   *Request // the latest that MayCopy

	loan     loan
	consumed int // of the client's message, by a Take that failed

	loggedIn bool
	waiting  bool // the client's task waits for replies
	// replying and saying are set while that task is within a message to the client.
	replying, saying bool
	farewell         bool // the server has said why it is leaving
	header           [headerSize]byte
}

// NewRelay returns a relay for a link that has both its legs.
func NewRelay(link *wire.Link) *Relay {
	return &Relay{link: link, client: link.Client, server: link.Server, status: Idle}
}

// Status returns the transaction status at the latest ReadyForQuery.
func (r *Relay) Status() Status { return r.status }

// Settled reports whether Status is that of the latest batch to have been sent whole.
func (r *Relay) Settled() bool { return r.batches == 0 }

// BatchOpen reports whether extended-protocol messages have been sent that no Sync has followed.
func (r *Relay) BatchOpen() bool { return r.open }

// BatchExecuted reports whether the open batch has run a statement of the client's.
func (r *Relay) BatchExecuted() bool { return r.executed }

// AtRest reports whether the session is between transactions, with nothing under way.
func (r *Relay) AtRest() bool { return r.status == Idle && !r.open && r.owed.empty() }

// Skipping reports whether a message of the open batch has failed. Everything
// that is sent up to the next Sync is then dropped, as the server would drop it.
func (r *Relay) Skipping() bool { return r.skipping }

// Skip starts skipping, after an error of the proxy's own.
func (r *Relay) Skip() { r.skipping, r.open = true, true }

// Next waits for the client's next message, and leaves all of it unread.
// It waits too while the server owes so many replies that the client cannot be reading them.
func (r *Relay) Next() (Header, error) {
	h, err := peekHeader(r.client)
	if err != nil {
		return h, err
	}
	r.loan.inHand = true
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
// It ignores a Sync then, unless the COPY fails first. Never sending one leaves no doubt about what is owed.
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
	if r.skipping && t != Sync && t != Terminate {
		request.fail(nil)
		return false
	}
	if (t == Query || t == FunctionCall) && r.extended {
		// An error for the message before makes the server skip this one, and send no ReadyForQuery.
		r.sendBarrier(nil)
	}
	switch t {
	case Sync, Query, FunctionCall:
		r.batches++
		r.open, r.extended, r.executed, r.unflushed, r.skipping = false, false, false, false, false
	case Flush:
		r.extended = r.extended || !r.inCopy()
		return true
	case Parse, Bind, Describe, Execute, Close:
		r.open, r.extended, r.unflushed = true, true, true
		r.executed = r.executed || t == Execute && !request.private()
	case CopyDone, CopyFail:
		if r.copying != nil {
			r.copying.copyEnds++
			r.unflushed = r.open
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

// Await waits for all the replies to a request. The client's current message must have been consumed.
func (r *Relay) Await(request *Request) error {
	last := r.owed.back()
	if r.unflushed && last.sent == Execute && last.request == request && !request.MayCopy {
		// Otherwise the request could be done, and the Flush behind it then fail its transaction.
		r.sendBarrier(request)
	}
	return r.await(request.Done)
}

// Settle waits until Settled.
func (r *Relay) Settle() error { return r.await(r.Settled) }

// AwaitAll waits until the server owes nothing.
func (r *Relay) AwaitAll() error { return r.await(r.owed.empty) }

// await passes on COPY data meanwhile, without which the replies would never come.
func (r *Relay) await(done func() bool) error {
	for {
		err := r.wait(func() bool { return done() || r.inCopy() })
		if err != nil || done() {
			return err
		}
		if err := r.wait(func() bool { return !r.inCopy() || r.client.Readable() }); err != nil {
			return err
		}
		if !r.inCopy() {
			continue
		}
		h, err := r.Next()
		if err != nil {
			return err
		}
		if !slices.Contains([]Type{CopyData, CopyDone, CopyFail, Flush, Sync}, h.Type) {
			return violation("a message of type %q came during COPY", h.Type)
		}
		if err := r.Forward(h, nil); err != nil {
			return err
		}
	}
}

func (r *Relay) wait(done func() bool) (err error) {
	var probeAt time.Time
	r.waiting = true
	for err == nil && !done() {
		if r.needsFlush() {
			err = r.sendFlush()
			continue
		}
		probeAt, err = r.watchClient(probeAt)
	}
	r.waiting = false
	return err
}

func (r *Relay) needsFlush() bool { return r.unflushed && !r.inCopy() }

func (r *Relay) sendFlush() error {
	r.unflushed = false
	_, err := r.server.Write(appendHeader(r.header[:0], Flush, 0))
	return err
}

// Say sends whole messages to the client, between two of the server's.
func (r *Relay) Say(messages ...[]byte) error {
	if err := r.wait(func() bool { return !r.replying }); err != nil {
		return err
	}
	r.saying = true
	defer r.link.Wake()
	for _, p := range messages {
		if _, err := r.client.Write(p); err != nil {
			return err
		}
	}
	r.saying = false
	return nil
}

// SayError sends an error of the proxy's own.
func (r *Relay) SayError(n *Notice) error {
	p, err := encode(nil, n)
	if err != nil {
		return err
	}
	return r.Say(p)
}

// SayReady ends the answer to a batch whose ReadyForQuery was kept back.
func (r *Relay) SayReady() error {
	return r.Say(append(appendHeader(nil, readyForQuery, 1), byte(r.status)))
}

// Farewell sends a last error, unless the server has sent its own or the client is within a message.
func (r *Relay) Farewell(f *Fatal) {
	if !r.replying && !r.saying && !r.farewell {
		r.farewell = true
		_ = f.Tell(r.client) // the connection ends either way
	}
}

// ServerSaidFarewell reports whether the client has had a fatal error.
func (r *Relay) ServerSaidFarewell() bool { return r.farewell }
