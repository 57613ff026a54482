package pgwire

import (
	"bytes"
	"slices"

	"github.com/jackc/pgproto3/v2"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// notice deals with an ErrorResponse or a NoticeResponse.
func (r *Relay) notice(h Header) error {
	request := r.owed.front().request
	if h.Type == noticeResponse && request == nil {
		return r.pass(h)
	}
	message, err := r.readNotice(h)
	defer r.endNotice()
	if err != nil {
		return err
	}
	notice, err := decodeNotice(message[headerSize:])
	if err != nil {
		return err
	}
	if isFatal(notice) {
		r.farewell = true
		return r.tell(message)
	}
	audience, watcher := ToClient, r.Watcher
	if request != nil {
		audience = request.Audience
		if request.Watcher != nil {
			watcher = request.Watcher
		}
	}
	if audience != ToNobody && (audience != ToProxy || h.Type == errorResponse) {
		message, err = amend(message, notice, watcher)
		if err != nil {
			return err
		}
		if audience == ToHold && h.Type == errorResponse {
			message = append(request.Held, message...)
			request.Held = nil
		}
		if err := r.tell(message); err != nil {
			return err
		}
	}
	if h.Type == errorResponse {
		r.abandon(notice)
	}
	return nil
}

// noticeCopies is how often an error is held at once: as it came, decoded, and encoded again.
const noticeCopies = 3

// readNotice reads an error or a notice, which can quote a whole statement or parameter. A large one
// is charged until endNotice. It can neither wait for memory nor be dropped, so with no room it is cut.
func (r *Relay) readNotice(h Header) ([]byte, error) {
	if h.Size <= budget.Free {
		return readMessage(r.server, h)
	}
	if r.link.Memory().Grow(noticeCopies*h.Size) != nil {
		return r.readCutNotice(h)
	}
	r.loan.notice = noticeCopies * h.Size
	return readMessage(r.server, h)
}

func (r *Relay) endNotice() {
	r.link.Memory().Return(r.loan.notice)
	r.loan.notice = 0
	r.repay()
}

// readCutNotice keeps every field, and only the start of a long one.
func (r *Relay) readCutNotice(h Header) ([]byte, error) {
	const longestField = 4 << 10
	r.server.Discard(headerSize)
	var body, field []byte
	for left := h.Size; left > 0; {
		p, err := r.server.Peek(1)
		if err != nil {
			return nil, err
		}
		text, _, ends := bytes.Cut(p[:min(left, len(p))], []byte{0})
		field = append(field, text[:min(len(text), longestField-len(field))]...)
		consumed := len(text)
		if ends {
			if len(field) == longestField {
				field = cutField(field)
			}
			body = append(append(body, field...), 0)
			field = field[:0]
			consumed++
		}
		r.server.Discard(consumed)
		left -= consumed
	}
	return append(appendHeader(nil, h.Type, len(body)), body...), nil
}

// cutField ends a field after a byte below '0', which is no part of a longer character in any client encoding.
func cutField(field []byte) []byte {
	end := len(field)
	for end > 1 && field[end-1] >= '0' { // The first byte is the field's type.
		end--
	}
	return append(field[:end], "... (cut by fenceproxy: limits.memory)"...)
}

func amend(message []byte, notice *Notice, watcher Watcher) ([]byte, error) {
	switch watcher.Amend(notice) {
	case Dropped:
		return nil, nil
	case Changed:
		if Type(message[0]) == noticeResponse {
			return encode(nil, (*pgproto3.NoticeResponse)(notice))
		}
		return encode(nil, notice)
	default:
		return message, nil
	}
}

// abandon follows the server after an error: in the extended protocol it skips every message up to the next Sync.
func (r *Relay) abandon(err *Notice) {
	if r.owed.empty() {
		// The server failed on a Flush, or after the last reply to a message.
		if r.batch.isExtended() {
			r.Skip()
		}
		return
	}
	failed := r.owed.front()
	if failed.sent.endsBatch() {
		failed.request.fail(err)
		return
	}
	var skipped []*Request
	r.settle()
	for !r.owed.empty() && r.owed.front().sent != Sync {
		skipped = append(skipped, r.settle().request)
	}
	if r.owed.empty() {
		r.Skip()
	}
	// Watchers undo what each message was expected to do, so the last message comes first.
	for _, request := range slices.Backward(skipped) {
		if request != failed.request {
			request.fail(nil)
		}
	}
	failed.request.fail(err)
}
