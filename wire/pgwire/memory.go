package pgwire

import (
	"io"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

const (
	// maxBacklog bounds the weight of the queue, which a client that writes and does not read would
	// grow. Not reading such a client leaves it the socket buffers that a direct connection has, so
	// a pipeline that works directly works here.
	maxBacklog = 1 << 20
	// maxPipelined is how much memory a client's earlier messages may hold while it reserves more.
	maxPipelined = 8 << 20
)

// weigh estimates the bytes that a message keeps alive until it is answered, unless the budget counts them.
func weigh(h Header, request *Request) uint32 {
	const entry, watcher = 48, 512
	if request == nil || h.Type != Query && h.Type != Parse {
		return entry
	}
	// Its watcher keeps the text, to map the positions in errors.
	return uint32(entry + watcher + min(h.Size, budget.Free))
}

// awaitRoom waits until the queue can take a message of that type.
func (r *Relay) awaitRoom(t Type) error {
	if r.owed.weight < maxBacklog || t == CopyData || t == CopyDone || t == CopyFail {
		return nil
	}
	return r.wait(func() bool { return r.owed.weight < maxBacklog/2 || r.inCopy() })
}

// A loan says how long the link's account must stay charged.
type loan struct {
	// inHand is set from Next to EndMessage. The session may hold the message, and its results.
	inHand bool
	// taken is set if the message in hand is charged.
	taken bool
	// until is how many expectations must have left the queue, since their watchers hold charged texts.
	until uint64
	// notice is the charge for the error or notice that is being relayed.
	notice int
}

// Take consumes the next message, and returns its body for the caller to keep.
//
// A large one is charged to the link's budget until EndMessage, and may have to wait for it. If the error
// is a *budget.Shortage, the session can go on once Drop has consumed the rest of the message.
func (r *Relay) Take(h Header) ([]byte, error) {
	if h.Size <= budget.Free {
		r.client.Discard(headerSize)
		return r.client.AppendN(nil, h.Size)
	}
	charge := budget.Copies * h.Size
	if err := r.reserve(charge); err != nil {
		return nil, err
	}
	r.client.Discard(headerSize)
	body, err := r.client.ReadReserved(h.Size)
	if err != nil {
		r.link.Memory().Return(charge)
		r.consumed = headerSize + len(body)
		return nil, err
	}
	r.loan.taken = true
	return body, nil
}

// Drop consumes the next message.
func (r *Relay) Drop(h Header) error {
	left := headerSize + h.Size - r.consumed
	r.consumed = 0
	return r.client.CopyN(io.Discard, left)
}

func (r *Relay) reserve(charge int) error {
	memory := r.link.Memory()
	// The replies to earlier messages may free their memory meanwhile.
	r.loan.inHand = false
	r.repay()
	err := r.wait(func() bool { return memory.Held() <= maxPipelined })
	if err == nil {
		err = memory.Reserve(charge, r.parkForMemory)
	}
	r.loan.inHand = true
	return err
}

func (r *Relay) parkForMemory(deadline time.Time) error {
	if r.link.Memory().Held() > 0 && r.needsFlush() {
		return r.sendFlush()
	}
	return r.link.ParkUntil(deadline)
}

// EndMessage says that the caller is done with the client's message, and with the results that were held
// for it. kept is how many bytes of the client's texts it holds on to in all, for prepared statements.
func (r *Relay) EndMessage(kept int) {
	if r.loan.taken && r.owed.back().request != nil {
		r.loan.until = r.owed.pushed()
	}
	r.loan.inHand, r.loan.taken = false, false
	r.link.Memory().Keep(kept)
	r.repay()
}

// repay releases the link's charges if nothing needs them any more.
func (r *Relay) repay() {
	if !r.loan.inHand && r.loan.notice == 0 && r.owed.popped >= r.loan.until {
		r.link.Memory().Release()
	}
}

// hold keeps a reply in Held, if there is room for it.
func (r *Relay) hold(h Header, request *Request) (err error) {
	size := len(request.Held) + h.Size
	if !request.Overflowed && size <= r.HoldLimit {
		request.Shortage = request.charge.Cover(r.link.Memory(), size)
	}
	request.Overflowed = request.Overflowed || size > r.HoldLimit || request.Shortage != nil
	if request.Overflowed {
		return r.drop(h)
	}
	request.Held, err = r.server.AppendN(request.Held, headerSize+h.Size)
	return err
}
