package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/wire"
)

// ServeRequests is the whole of Handler.Serve for a dialect that speaks HTTP. A request's header
// takes the place of a login, so limits.login_timeout and limits.startup_packet bound it. A drain
// closes the connection between two requests. A handler that hijacks the connection must watch
// Draining itself, and close the connection.
func (c *Client) ServeRequests(ctx context.Context, handler http.Handler) error {
	from := report.Origin{Address: c.Address}
	listener, err := c.Listen()
	if errors.Is(err, ErrTLSRequired) {
		c.Report.TurnedAway(from, err.Error())
		_, err = c.Link.Client.WriteString("HTTP/1.0 400 Bad Request\r\n\r\nfenceproxy: this listener requires TLS\n")
		return err
	}
	if err != nil {
		return err
	}
	defer listener.Close()
	limits := c.Policy().Limits
	if c.Surplus {
		limits.LoginTimeout = min(limits.LoginTimeout, SurplusTimeout)
		c.Report.TurnedAway(from, "limits.connections is reached")
		handler = http.HandlerFunc(answerSurplus)
	}
	panics := make(chan error, 1)
	server := &http.Server{
		Handler:           recovering(handler, panics),
		ReadHeaderTimeout: limits.LoginTimeout,
		MaxHeaderBytes:    limits.StartupPacket,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		// The standard logger writes to standard error directly, and could block.
		ErrorLog:  log.New(io.Discard, "", 0),
		Protocols: new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	// net/http sets the read deadline for each request, and would keep the login's for writes.
	err = c.Socket.SetWriteDeadline(time.Time{})
	if err != nil {
		return err
	}
	go func() { _ = server.Serve(listener) }() // It fails only once the listener is closed.

	draining := c.Draining
	for {
		select {
		case <-draining:
			server.SetKeepAlivesEnabled(false)
			draining = nil
		case err := <-panics:
			return err
		case <-listener.Done():
			if len(panics) > 0 { // net/http has closed the connection because of it.
				return <-panics
			}
			return nil
		case <-ctx.Done():
			return wire.ErrAborted
		}
	}
}

func answerSurplus(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Connection", "close")
	http.Error(w, "fenceproxy is at its limits.connections", http.StatusServiceUnavailable)
}

// recovering hands a panic to the process, which counts and logs it, and closes the connection.
func recovering(handler http.Handler, panics chan<- error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			value := recover()
			if value == nil {
				return
			}
			if value != http.ErrAbortHandler { //nolint:errorlint // net/http compares it this way too.
				panics <- &wire.PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
			}
			panic(http.ErrAbortHandler)
		}()
		handler.ServeHTTP(w, r)
	})
}
