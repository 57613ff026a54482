package pgwire

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/jackc/pgproto3/v2"
)

// RelayReplies passes on what the server sends, from the end of the login until it fails.
func (r *Relay) RelayReplies() error {
	for !r.loggedIn {
		if r.link.Park() != nil {
			return nil // Login fails too, and knows which side is at fault.
		}
	}
	for {
		h, err := peekHeader(r.server)
		for err == nil && r.speaker == sessionTask {
			err = r.link.Park()
		}
		if err != nil {
			return err
		}
		if err := r.reply(h); err != nil {
			return err
		}
		if r.waiting || r.link.Draining() {
			r.link.Wake()
		}
	}
}

func (r *Relay) reply(h Header) error {
	owed := r.owed.front()
	request := owed.request
	var err error
	switch {
	case h.Type == errorResponse || h.Type == noticeResponse:
		return r.notice(h)
	case h.Type == notificationResponse:
		return r.pass(h)
	case h.Type == parameterStatus:
		return r.parameter(h)
	case h.Type == readyForQuery:
		err = r.ready(h, owed)
	case owed.barrier:
		err = r.drop(h)
	case request == nil:
		err = r.pass(h)
	default:
		err = r.result(h, request)
	}
	if err == nil && owed.sent.endedBy(h.Type) {
		r.settle()
	}
	return err
}

// settle takes the oldest message off the queue.
func (r *Relay) settle() expectation {
	e := r.owed.pop()
	if e.sent.endsBatch() {
		r.batches--
	}
	if e.request != nil {
		e.request.pending--
		if e.request == r.copying {
			r.copying = nil
		}
	}
	r.repay()
	return e
}

// pass streams a message to the client. The whole rows that are buffered behind a row go in the same copy.
func (r *Relay) pass(h Header) error {
	size := headerSize + h.Size
	if h.Type == dataRow || h.Type == CopyData {
		p := r.server.Buffered()
		for len(p)-size >= headerSize && Type(p[size]) == h.Type {
			next := 1 + int(binary.BigEndian.Uint32(p[size+1:]))
			if next < headerSize || next > len(p)-size {
				break
			}
			size += next
		}
	}
	r.speaker = replyTask
	if err := r.server.CopyN(r.client, size); err != nil {
		return err
	}
	r.speaker = nobody
	return nil
}

// tell sends the client whole messages that are in memory. The session may have begun to speak while they were read.
func (r *Relay) tell(message []byte) error {
	for r.speaker == sessionTask {
		if err := r.link.Park(); err != nil {
			return err
		}
	}
	r.speaker = replyTask
	if _, err := r.client.Write(message); err != nil {
		return err
	}
	r.speaker = nobody
	return nil
}

func (r *Relay) drop(h Header) error { return r.server.CopyN(io.Discard, headerSize+h.Size) }

func (r *Relay) ready(h Header, owed expectation) error {
	if !owed.sent.endsBatch() || h.Size != 1 {
		return violation("the server's ReadyForQuery answers no request")
	}
	p, err := r.server.Peek(headerSize + 1)
	if err != nil {
		return err
	}
	r.status = Status(p[headerSize])
	if r.OnReady != nil {
		r.OnReady(r.status)
	}
	if owed.request == nil || !owed.request.OwnReady {
		err = r.tell(p[:headerSize+1])
	}
	r.server.Discard(headerSize + 1)
	return err
}

func (r *Relay) parameter(h Header) error {
	message, err := readMessage(r.server, h)
	if err != nil {
		return err
	}
	r.noteParameter(message[headerSize:])
	return r.tell(message)
}

func (r *Relay) noteParameter(body []byte) {
	var status pgproto3.ParameterStatus
	if status.Decode(body) == nil {
		r.OnParameter(status.Name, status.Value)
	}
}

// result deals with a reply, other than an error, to a message that has a Request.
func (r *Relay) result(h Header, request *Request) (err error) {
	if request.StandsIn != 0 {
		consumed, err := r.standInReply(h, request)
		if consumed || err != nil {
			return err
		}
	}
	if request.belongsToTrailer(h.Type) {
		return r.trailerResult(h, request)
	}
	switch h.Type {
	case copyInResponse, copyBothResponse:
		request.copyStarts++
	case commandComplete:
		request.completed++
		ordinal := request.completed - request.SkipTags // It counts only the client's statements.
		if ordinal <= 0 {
			return r.drop(h)
		}
		if ordinal == request.HoldTag {
			request.Tag, err = readMessage(r.server, h)
			return err
		}
	}
	switch {
	case request.Audience == ToClient:
		return r.pass(h)
	case request.Audience == ToHold:
		return r.hold(h, request)
	case h.Type == dataRow || h.Type == parameterDescription || h.Type == rowDescription:
		return r.collect(h, request)
	}
	return r.drop(h)
}

func (r *Relay) collect(h Header, request *Request) error {
	message, err := readMessage(r.server, h)
	if err != nil {
		return err
	}
	if h.Type == parameterDescription {
		var description pgproto3.ParameterDescription
		err = description.Decode(message[headerSize:])
		request.Types = description.ParameterOIDs
		return err
	}
	if h.Type == rowDescription {
		var description pgproto3.RowDescription
		err = description.Decode(message[headerSize:])
		for _, f := range description.Fields {
			request.Columns += fmt.Sprintf("%q %d %d,", f.Name, f.DataTypeOID, f.TypeModifier)
		}
		return err
	}
	row, err := decodeRow(message[headerSize:])
	request.Rows = append(request.Rows, row)
	return err
}
