package libsqlsession

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// The codes of the proxy's own errors.
const (
	codeRejected     = "FENCEPROXY_REJECTED"
	codeNotServed    = "FENCEPROXY_NOT_SERVED"
	codePasswordless = "FENCEPROXY_PASSWORDLESS"
	codeUpstream     = "FENCEPROXY_UPSTREAM"
)

// An exchange is one HTTP request and its answer.
type exchange struct {
	caller
	w      http.ResponseWriter
	r      *http.Request
	memory charge
}

// replyHeaders are all that a client gets of the server's headers. Location, for one, would lead it around the proxy.
var replyHeaders = []string{
	"Content-Type", "Retry-After", "Www-Authenticate", "Vary",
	"Access-Control-Allow-Origin", "Access-Control-Allow-Methods", "Access-Control-Allow-Headers", "Access-Control-Max-Age",
}

func (e *exchange) copyHeaders(server http.Header) {
	for _, name := range replyHeaders {
		values := server[name]
		if values != nil {
			e.w.Header()[name] = values
		}
	}
}

// answer sends a whole reply. A client that has gone is no error of the request's.
func (e *exchange) answer(status int, server http.Header, body []byte) {
	e.copyHeaders(server)
	e.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	e.w.WriteHeader(status)
	_, _ = e.w.Write(body)
}

func (e *exchange) answerError(status int, code, message string) {
	e.answer(status, http.Header{"Content-Type": jsonContent}, hrana.Encode(&hrana.Error{Message: message, Code: code}))
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyRest sends on what is left of the server's reply. If its size is unknown, each part goes out as it comes.
func (e *exchange) copyRest(response *http.Response) {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	for {
		if response.ContentLength < 0 {
			_ = http.NewResponseController(e.w).Flush() // The next write reports a failure.
		}
		n, readErr := response.Body.Read(buffer[:])
		_, writeErr := e.w.Write(buffer[:n])
		if writeErr != nil || readErr == io.EOF {
			return
		}
		if readErr != nil {
			e.reportUpstream(readErr)
			panic(http.ErrAbortHandler) // The client must not take the part for the whole.
		}
	}
}

// serveEmpty relays a request that runs no SQL, and sends no body with it.
func (e *exchange) serveEmpty() error {
	response, err := e.database.Do(e.r.Context(), e.r.Method, e.r.URL.Path, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	e.copyHeaders(response.Header)
	e.copyRest(response)
	return nil
}

// serveUnknown answers 404, from which a client that asks for Protobuf falls back to JSON.
func (e *exchange) serveUnknown() {
	if e.r.Method == http.MethodPost {
		e.Report.TurnedAway(e.origin(), "it posted to a path that the fence does not cover")
	}
	e.answerError(http.StatusNotFound, codeNotServed,
		"fenceproxy serves only Hrana in JSON: /v2/pipeline, /v3/pipeline, /v3/cursor, and a WebSocket on /")
}

// An unreadRequest is a failure to read from the client.
type unreadRequest struct{ error }

func (e unreadRequest) Unwrap() error { return e.error }

// fail answers a request that could not be served. err may be nil.
func (e *exchange) fail(err error) {
	if err == nil {
		return
	}
	relayed, isRelayed := errors.AsType[*hrana.StatusError](err)
	violation, isViolation := errors.AsType[hrana.Violation](err)
	_, isTooLarge := errors.AsType[*tooLarge](err)
	_, isShortage := errors.AsType[*budget.Shortage](err)
	_, isUnread := errors.AsType[unreadRequest](err)
	switch {
	case isRelayed && relayed.Status/100 != 3:
		e.answer(relayed.Status, relayed.Header, relayed.Body)
	case isViolation:
		e.answer(http.StatusBadRequest, http.Header{"Content-Type": {"text/plain"}}, []byte(violation))
	case errors.Is(err, errPasswordless):
		e.Report.TurnedAway(e.origin(), err.Error())
		e.answerError(http.StatusForbidden, codePasswordless, "fenceproxy: "+err.Error())
	case isTooLarge:
		e.answerError(http.StatusRequestEntityTooLarge, codeRejected, e.reportLimit(err).Message)
	case isShortage:
		e.answerError(http.StatusServiceUnavailable, codeRejected, e.reportLimit(err).Message)
	case isUnread || errors.Is(err, e.r.Context().Err()):
		panic(http.ErrAbortHandler)
	default:
		e.answerError(http.StatusBadGateway, codeUpstream, e.reportUpstream(err))
	}
}

// reportLimit counts a request that is past a limit, and returns the error for its client.
func (c *caller) reportLimit(err error) *hrana.Error {
	why := &rewrite.Rejection{Cause: rewrite.Limit, Why: err.Error()}
	c.Report.Opaque(c.origin(), why, rewrite.Rejected)
	return &hrana.Error{Message: why.Error(), Code: codeRejected}
}

// reportUpstream logs the server's failure, and returns words for the client that name no address.
func (c *caller) reportUpstream(err error) string {
	stage, words := report.Session, "fenceproxy lost the server's answer; the request may have run"
	if _, unreached := errors.AsType[*hrana.ConnectError](err); unreached {
		stage, words = report.Connect, "fenceproxy cannot reach the server"
	}
	if c.ctx.Err() == nil {
		c.Report.UpstreamError(c.origin(), stage, err)
	}
	return words
}
