package pgwire

import (
	"slices"
	"time"
)

// Await waits for all the replies to a request. The client's current message must have been consumed.
func (r *Relay) Await(request *Request) error {
	last := r.owed.back()
	if r.batch.unflushed && last.sent == Execute && last.request == request && !request.MayCopy {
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

// wait parks until done, and has the server flush the replies that it may be holding back.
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

func (r *Relay) needsFlush() bool { return r.batch.unflushed && !r.inCopy() }

func (r *Relay) sendFlush() error {
	r.batch.unflushed = false
	_, err := r.server.Write(appendHeader(r.header[:0], Flush, 0))
	return err
}
