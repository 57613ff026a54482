package hrana

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"
)

// A ConnectError is a failure to reach the server, so the request has not run.
type ConnectError struct{ Err error }

func (e *ConnectError) Error() string { return e.Err.Error() }
func (e *ConnectError) Unwrap() error { return e.Err }

// NewTransport returns a pool of connections that goes through no HTTP proxy. config is nil for a
// server with no TLS. The timeout bounds connecting, with its handshake.
func NewTransport(config *tls.Config, timeout time.Duration) *http.Transport {
	plain := &net.Dialer{Timeout: timeout}
	secure := &tls.Dialer{NetDialer: plain, Config: config}
	return &http.Transport{
		DialContext:    markingErrors(plain.DialContext),
		DialTLSContext: markingErrors(secure.DialContext),
		// A server with no TLS is near, where gzip costs more than it saves.
		DisableCompression: config == nil,
	}
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func markingErrors(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, &ConnectError{err}
		}
		return conn, nil
	}
}
