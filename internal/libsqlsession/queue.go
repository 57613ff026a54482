package libsqlsession

import (
	"context"
	"errors"
	"fmt"

	"github.com/coder/websocket"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

// queueLength is how many requests may wait on one stream. With more, the client's socket is not read, as on sqld.
const queueLength = 16

// A queue holds the requests of one stream of a WebSocket, and is the server's end of that stream.
type queue struct {
	socket *socket
	id     int32
	turns  chan turn

	// The socket's lock guards these. A goroutine serves the queue while waiting is not zero.
	waiting       int
	open          bool
	inTransaction bool

	// Only the queue's goroutine uses these.
	stream *stream
	cursor *heldCursor
}

// A turn is a client's request, and the memory that it takes.
type turn struct {
	id      int32
	request *hrana.Request
	memory  *charge
	kept    int // what it adds to the socket's kept bytes
}

// A heldCursor is one that can write. It has run to its end, and the client fetches from here.
type heldCursor struct {
	entries []hrana.Entry
	failure *hrana.Error // of its open_cursor
	memory  *charge
}

// accept takes a client's request, and the charge for it.
func (s *socket) accept(message *hrana.ClientMessage, memory *charge) error {
	t := turn{id: *message.RequestID, request: message.Request, memory: memory}
	s.mu.Lock()
	s.owed++
	q, err := s.route(&t)
	if q != nil {
		q.waiting++
		if q.waiting == 1 {
			s.spawn(q.serve)
		}
	}
	s.mu.Unlock()

	if q != nil {
		select {
		case q.turns <- t:
			return nil
		case <-s.ctx.Done():
			err = context.Cause(s.ctx)
		}
	}
	defer memory.release()
	switch err := err.(type) { //nolint:errorlint // route wraps nothing.
	case nil:
		return s.storeOrClose(t)
	case *limitError:
		s.answer(t.id, hrana.Failure(s.reportLimit(err)))
		return nil
	default:
		return err
	}
}

// A limitError fails one request, and the socket goes on.
type limitError struct{ error }

// route returns the queue of a request's stream, or nil for a request that has none. The lock is held.
func (s *socket) route(t *turn) (*queue, error) {
	r := t.request
	if r.Type == hrana.StoreSQL || r.Type == hrana.CloseSQL {
		return nil, s.applyText(r)
	}
	err := s.makeRoom(t)
	if err != nil {
		return nil, &limitError{err}
	}
	if r.StreamID == nil {
		q := s.cursors[*r.CursorID]
		if q == nil {
			return nil, &closing{websocket.StatusPolicyViolation, fmt.Sprintf("Cursor %d not found", *r.CursorID)}
		}
		if r.Type == hrana.CloseCursor {
			delete(s.cursors, *r.CursorID)
		}
		return q, nil
	}
	q := s.queues[*r.StreamID]
	if q == nil {
		q = &queue{socket: s, id: *r.StreamID, turns: make(chan turn, queueLength)}
		s.queues[q.id] = q
	}
	s.follow(q, r)
	return q, nil
}

// follow notes the streams and cursors that a request opens and closes. The lock is held.
func (s *socket) follow(q *queue, r *hrana.Request) {
	switch r.Type { //nolint:exhaustive // The others open and close nothing.
	case hrana.OpenStream:
		q.open = true
	case hrana.CloseStream:
		q.open = false
		for id, owner := range s.cursors {
			if owner == q {
				delete(s.cursors, id)
			}
		}
	case hrana.OpenCursor:
		s.cursors[*r.CursorID] = q
	}
}

// queueSize is about how many bytes a stream takes in the proxy while it is open.
const queueSize = 2 << 10

// makeRoom puts the stored texts into a request, and charges for it while it waits. The lock is held.
func (s *socket) makeRoom(t *turn) error {
	limits := &s.Policy().Limits
	err := t.memory.cover(s.texts.inline(t.request))
	if err != nil {
		return err
	}
	if t.memory.size > limits.StatementSize {
		return &tooLarge{"statement_size", limits.StatementSize}
	}
	if t.memory.account == nil { // It is too small to be charged alone, but a client can queue many.
		t.kept = t.memory.size
	}
	err = s.account.RoomToKeep(s.kept + t.kept + (len(s.queues)+len(s.cursors))*queueSize)
	if err != nil && t.request.Type != hrana.CloseStream && t.request.Type != hrana.CloseCursor {
		return err
	}
	s.keep(t.kept)
	return nil
}

// keep changes the bytes that the socket keeps. The lock is held.
func (s *socket) keep(change int) {
	s.kept += change
	s.account.Keep(s.kept + (len(s.queues)+len(s.cursors))*queueSize)
}

// applyText follows a store_sql or a close_sql. Every text is kept here, since a
// request may wait in its queue until after the server has closed its text. The lock is held.
func (s *socket) applyText(r *hrana.Request) error {
	s.forgetText(*r.SQLID)
	if r.Type == hrana.CloseSQL {
		return nil
	}
	err := s.account.RoomToKeep(s.kept + len(*r.SQL))
	if err != nil {
		return &limitError{err}
	}
	err = s.texts.store(r, &s.Policy().Limits)
	if err != nil {
		return &limitError{err}
	}
	s.keep(len(*r.SQL))
	return nil
}

func (s *socket) forgetText(id int32) {
	s.keep(-len(s.texts[id]))
	delete(s.texts, id)
}

// storeOrClose sends a store_sql or a close_sql.
func (s *socket) storeOrClose(t turn) error {
	id := *t.request.SQLID
	return s.post(t.request, func(result hrana.Result, _ int) {
		if result.Error != nil {
			s.mu.Lock()
			s.forgetText(id)
			s.mu.Unlock()
		}
		s.answer(t.id, result)
	})
}

// serve takes the queue's requests in order, until it is empty.
func (q *queue) serve() error {
	s := q.socket
	for waiting := true; waiting; {
		var t turn
		select {
		case t = <-q.turns:
		case <-s.ctx.Done():
			return nil
		}
		err := q.take(t)
		if q.cursor == nil || q.cursor.memory != t.memory {
			t.memory.release()
		}
		if err != nil {
			return err
		}
		s.mu.Lock()
		q.waiting--
		waiting = q.waiting > 0
		if !waiting && !q.open {
			delete(s.queues, q.id)
		}
		s.keep(-t.kept)
		s.mu.Unlock()
	}
	return nil
}

// discardQueues gives back the memory of what is left when the socket has ended, and its goroutines too.
func (s *socket) discardQueues() {
	for _, q := range s.queues {
		q.dropCursor()
		for len(q.turns) > 0 {
			t := <-q.turns
			t.memory.release()
		}
	}
}

func (q *queue) dropCursor() {
	if q.cursor != nil {
		q.cursor.memory.release()
		q.cursor = nil
	}
}

func (q *queue) take(t turn) error {
	s, r := q.socket, t.request
	switch {
	case r.Type == hrana.CloseStream:
		q.dropCursor()
		q.stream = nil
		q.noteTransaction(false)
	case q.cursor != nil && r.Type == hrana.FetchCursor:
		s.answer(t.id, q.cursor.fetch(*r.MaxCount))
		return nil
	case q.cursor != nil && r.Type == hrana.CloseCursor:
		q.dropCursor()
		s.answer(t.id, hrana.Plain(r.Type))
		return nil
	case q.cursor != nil && r.Type == hrana.OpenCursor:
		return &closing{websocket.StatusPolicyViolation, fmt.Sprintf("Stream %d already has an open cursor", q.id)}
	case needsJob(*r):
		return q.runJob(t)
	}
	id := t.id
	return s.post(r, func(result hrana.Result, _ int) { s.answer(id, result) })
}

func (q *queue) runJob(t turn) error {
	s := q.socket
	if q.stream == nil {
		q.stream = newStream(s.caller, q)
	}
	q.stream.memory = t.memory
	j, err := q.stream.newJob(t.request)
	if err == nil {
		err = q.stream.run([]*job{j})
	}
	if _, isShortage := errors.AsType[*budget.Shortage](err); isShortage {
		return &closing{websocket.StatusTryAgainLater, s.reportLimit(err).Message}
	}
	if errors.Is(err, hrana.ErrMalformed) {
		return &closing{websocket.StatusBadGateway, s.reportUpstream(err)}
	}
	if err != nil {
		return err
	}
	q.noteTransaction(q.stream.state.inTransaction())
	if t.request.Type != hrana.OpenCursor {
		s.answer(t.id, j.result())
		return nil
	}
	q.cursor = &heldCursor{entries: j.outcomes.Entries(), memory: t.memory}
	if j.outcomes.Error != nil && len(q.cursor.entries) == 1 {
		q.cursor.failure = j.outcomes.Error
		s.answer(t.id, hrana.Failure(j.outcomes.Error))
		return nil
	}
	s.answer(t.id, hrana.Plain(hrana.OpenCursor))
	return nil
}

func (q *queue) noteTransaction(open bool) {
	q.socket.mu.Lock()
	defer q.socket.mu.Unlock()
	q.inTransaction = open
}

func (c *heldCursor) fetch(maxCount uint32) hrana.Result {
	if c.failure != nil {
		return hrana.Failure(c.failure)
	}
	count := min(int64(maxCount), int64(len(c.entries)))
	fetched := hrana.Fetched{Type: hrana.FetchCursor, Entries: c.entries[:count], Done: count < int64(maxCount)}
	c.entries = c.entries[count:]
	return hrana.Success(&fetched)
}
