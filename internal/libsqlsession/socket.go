package libsqlsession

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

// subprotocols are the versions of Hrana in JSON.
var subprotocols = []string{"hrana3", "hrana2", "hrana1"}

// A socket is a client's WebSocket, and the one to the server that stands behind it.
//
// One goroutine reads each side. The requests of a stream wait in its queue, and a goroutine of that
// queue's own sends them. So a stream that waits for the write lock does not hold up the one that has it.
type socket struct {
	*caller
	client, server *websocket.Conn
	// ctx ends with the socket, and its cause says why.
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// greeted is closed at the first hello_ok.
	greeted chan struct{}

	mu       sync.Mutex
	lastID   int32
	awaited  map[int32]func(hrana.Result, int) // by the id that the server knows
	queues   map[int32]*queue                  // by stream
	cursors  map[int32]*queue
	texts    storedTexts
	account  *budget.Account // for kept
	kept     int             // the bytes of the texts, and of the requests in the queues
	owed     int             // answers to the client
	draining bool
}

// serveWebSocket connects to the server first, so that the client gets its choice of version, or its error.
func (e *exchange) serveWebSocket() error {
	if !strings.EqualFold(e.r.Header.Get("Upgrade"), "websocket") {
		e.serveUnknown()
		return nil
	}
	server, err := e.dialWebSocket()
	if err != nil {
		return err
	}
	defer func() { _ = server.CloseNow() }()
	// A token comes in a message, and never in a cookie, so the page's origin does not matter. sqld checks none either.
	options := &websocket.AcceptOptions{Subprotocols: []string{server.Subprotocol()}, InsecureSkipVerify: true}
	client, err := websocket.Accept(e.w, e.r, options)
	if err != nil {
		return nil //nolint:nilerr // Accept has answered the client.
	}
	defer func() { _ = client.CloseNow() }()
	client.SetReadLimit(-1)
	server.SetReadLimit(-1)
	s := &socket{
		caller: &e.caller, client: client, server: server, greeted: make(chan struct{}), account: e.Memory.Open(func() {}),
		awaited: map[int32]func(hrana.Result, int){}, queues: map[int32]*queue{}, cursors: map[int32]*queue{},
	}
	s.ctx, s.end = context.WithCancelCause(e.ctx)
	s.serve()
	return nil
}

func (e *exchange) dialWebSocket() (*websocket.Conn, error) {
	var offered []string
	lines := e.r.Header.Values("Sec-Websocket-Protocol")
	for name := range strings.SplitSeq(strings.ToLower(strings.Join(lines, ",")), ",") {
		name = strings.TrimSpace(name)
		if slices.Contains(subprotocols, name) {
			offered = append(offered, name)
		}
	}
	if len(lines) > 0 && offered == nil {
		return nil, hrana.Violation("Only these WebSocket subprotocols are supported: " + strings.Join(subprotocols, " "))
	}
	ctx, cancel := context.WithTimeout(e.ctx, e.Policy().Limits.LoginTimeout)
	defer cancel()
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	server, response, err := websocket.Dial(ctx, e.database.Origin.String(), &websocket.DialOptions{ //nolint:bodyclose // Dial owns it.
		HTTPClient: &http.Client{Transport: e.database.Transport, CheckRedirect: stay},
		HTTPHeader: e.database.Header, Host: e.database.Host, Subprotocols: offered,
	})
	if err != nil && response != nil && response.StatusCode >= http.StatusBadRequest {
		body, _ := io.ReadAll(response.Body) // Dial has put its start in memory.
		return nil, &hrana.StatusError{Status: response.StatusCode, Header: response.Header, Body: body}
	}
	return server, err
}

// A closing is a reason to end the socket, and the close frame that the client gets for it.
type closing struct {
	code   websocket.StatusCode
	reason string
}

func (c *closing) Error() string { return c.reason }

// maxReason is the most that a close frame holds.
const maxReason = 123

var (
	errClientLeft = errors.New("the client has left")
	errDrained    = &closing{websocket.StatusGoingAway, "fenceproxy is shutting down"}
	errNoHello    = &closing{websocket.StatusPolicyViolation, "fenceproxy: no hello was accepted within limits.login_timeout"}
)

// A panicked carries a goroutine's panic to the handler's, where the process counts and logs it.
type panicked struct{ text string }

func (p *panicked) Error() string { return p.text }

// spawn runs a task, and ends the socket if it fails.
func (s *socket) spawn(task func() error) {
	s.workers.Go(func() {
		defer func() {
			value := recover()
			if value != nil {
				s.end(&panicked{fmt.Sprintf("%v\n%s", value, debug.Stack())})
			}
		}()
		err := task()
		if err != nil {
			s.end(err)
		}
	})
}

func (s *socket) serve() {
	s.spawn(s.readClient)
	s.spawn(s.readServer)
	s.await()
	cause := context.Cause(s.ctx)
	// The server's socket goes first, so that no transaction waits for the client's closing handshake.
	_ = s.server.CloseNow()
	frame, hasFrame := errors.AsType[*closing](cause)
	if hasFrame {
		_ = s.client.Close(frame.code, strings.ToValidUTF8(frame.reason[:min(len(frame.reason), maxReason)], ""))
	}
	_ = s.client.CloseNow()
	s.workers.Wait()
	s.discardQueues()
	s.account.Close()
	if p, ok := errors.AsType[*panicked](cause); ok {
		panic(p.text)
	}
}

// await returns when the socket has ended.
func (s *socket) await() {
	timeout := time.After(s.Policy().Limits.LoginTimeout)
	greeted, draining := s.greeted, s.Draining
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-timeout:
			s.end(errNoHello)
		case <-greeted:
			greeted, timeout = nil, nil
		case <-draining:
			draining = nil
			s.mu.Lock()
			s.draining = true
			s.endIfDrained()
			s.mu.Unlock()
		}
	}
}

// endIfDrained ends the socket of a drain once it has no request, cursor or transaction. The lock is held.
func (s *socket) endIfDrained() {
	if !s.draining || s.owed > 0 || len(s.cursors) > 0 {
		return
	}
	for _, q := range s.queues {
		if q.inTransaction {
			return
		}
	}
	s.end(errDrained)
}

// The library closes a connection with no frame when the context of a read or a write ends.
// So they take the process's context, and not the socket's.

func (s *socket) readClient() error {
	for {
		memory := &charge{budget: s.Memory}
		message, err := s.nextMessage(memory)
		if err != nil {
			memory.release()
			return err
		}
		if message.Type == hrana.RequestSent {
			err = s.accept(message, memory)
		} else {
			memory.release()
			err = s.greet(message)
		}
		if err != nil {
			return err
		}
	}
}

func (s *socket) isGreeted() bool {
	select {
	case <-s.greeted:
		return true
	default:
		return false
	}
}

func (s *socket) nextMessage(memory *charge) (*hrana.ClientMessage, error) {
	kind, reader, err := s.client.Reader(s.conn.ctx)
	if err != nil {
		return nil, errClientLeft
	}
	if kind != websocket.MessageText {
		return nil, &closing{websocket.StatusUnsupportedData, "Received a binary WebSocket message, which is not supported in this encoding"}
	}
	limits := &s.Policy().Limits
	limit := &tooLarge{"statement_size", limits.StatementSize}
	if !s.isGreeted() {
		limit = &tooLarge{"startup_packet", limits.StartupPacket}
	}
	data, err := memory.readAtMost(reader, limit)
	_, isShortage := errors.AsType[*budget.Shortage](err)
	switch {
	case errors.Is(err, limit):
		return nil, &closing{websocket.StatusMessageTooBig, s.reportLimit(err).Message}
	case isShortage:
		return nil, &closing{websocket.StatusTryAgainLater, s.reportLimit(err).Message}
	case err != nil:
		return nil, errClientLeft
	}
	message, err := hrana.DecodeClientMessage(data)
	if err != nil {
		return nil, &closing{websocket.StatusInvalidFramePayloadData, err.Error()}
	}
	if message.Type != hrana.Hello && !s.isGreeted() {
		return nil, &closing{websocket.StatusPolicyViolation, "Received a request before hello message"}
	}
	return message, nil
}

// greet relays a hello. Nothing more is read from the client until the server has accepted its first one.
func (s *socket) greet(hello *hrana.ClientMessage) error {
	err := s.writeServer(hello)
	if err != nil {
		return err
	}
	select {
	case <-s.greeted:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
}

// writeServer fails only once the socket has ended. readServer ends it, with the server's own close frame if there is one.
func (s *socket) writeServer(message *hrana.ClientMessage) error {
	if s.server.Write(s.conn.ctx, websocket.MessageText, hrana.Encode(message)) == nil {
		return nil
	}
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

func (s *socket) writeClient(message *hrana.ServerMessage) {
	if s.client.Write(s.conn.ctx, websocket.MessageText, hrana.Encode(message)) != nil {
		s.end(errClientLeft)
	}
}

func (s *socket) readServer() error {
	for {
		err := s.deliver()
		frame, isFrame := errors.AsType[websocket.CloseError](err)
		_, isShortage := errors.AsType[*budget.Shortage](err)
		switch {
		case err == nil:
		case s.ctx.Err() != nil:
			return err
		case isFrame && frame.Code != websocket.StatusNoStatusRcvd:
			return &closing{frame.Code, frame.Reason}
		case isShortage:
			return &closing{websocket.StatusTryAgainLater, s.reportLimit(err).Message}
		default:
			return &closing{websocket.StatusBadGateway, s.reportUpstream(err)}
		}
	}
}

// deliver reads one message of the server's, and hands it to whoever awaits it.
func (s *socket) deliver() error {
	_, reader, err := s.server.Reader(s.conn.ctx)
	if err != nil {
		return err
	}
	memory := &charge{budget: s.Memory}
	defer memory.release()
	data, err := memory.readAll(reader, -1)
	if err != nil {
		return err
	}
	var message hrana.ServerMessage
	err = hrana.DecodeReply(data, &message)
	if err != nil {
		return err
	}
	if message.RequestID == nil {
		s.writeClient(&message)
		if message.Type == hrana.HelloError {
			s.end(&closing{websocket.StatusNormalClosure, ""})
		} else if !s.isGreeted() {
			close(s.greeted)
		}
		return nil
	}
	s.mu.Lock()
	receive := s.awaited[*message.RequestID]
	delete(s.awaited, *message.RequestID)
	s.mu.Unlock()
	if receive == nil {
		return hrana.ErrMalformed
	}
	receive(message.Result(), len(data))
	return nil
}

// post sends a request under an id of the proxy's, since the client's may repeat.
// receive runs on the goroutine that reads the server, with the result and its size.
func (s *socket) post(request *hrana.Request, receive func(result hrana.Result, size int)) error {
	s.mu.Lock()
	s.lastID++
	for s.awaited[s.lastID] != nil {
		s.lastID++
	}
	id := s.lastID
	s.awaited[id] = receive
	s.mu.Unlock()
	return s.writeServer(&hrana.ClientMessage{Type: hrana.RequestSent, RequestID: &id, Request: request})
}

// answer gives the client the result of one of its requests.
func (s *socket) answer(requestID int32, result hrana.Result) {
	s.writeClient(result.Message(requestID))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owed--
	s.endIfDrained()
}
