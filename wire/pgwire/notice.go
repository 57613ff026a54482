package pgwire

import (
	"slices"

	"github.com/jackc/pgproto3/v2"
)

// notice deals with an ErrorResponse or a NoticeResponse.
func (r *Relay) notice(h Header) error {
	request := r.owed.front().request
	if h.Type == noticeResponse && request == nil {
		return r.pass(h)
	}
	message, err := readMessage(r.server, h)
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
