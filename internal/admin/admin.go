// Package admin is what a running proxy tells a DBA over its admin socket: its status, and
// whether it is safe to enforce. It has both ends of that socket, which is read-only HTTP with JSON.
package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/fenceproxy/fenceproxy/wire"
)

// MaxConnections bounds the connections that a Status lists.
const MaxConnections = 1000

// A Status is the policy in force, and the live connections.
type Status struct {
	Version  string `json:"version"`
	Stopping bool   `json:"stopping"`
	// Policy is TOML, with the defaults spelt out.
	Policy   string    `json:"policy"`
	LoadedAt time.Time `json:"loaded_at"`
	Warnings []string  `json:"warnings"`
	// ReloadError says why the latest reload failed, if it did.
	ReloadError string `json:"reload_error,omitempty"`

	Open int `json:"open_connections"`
	// Connections lists the oldest, up to MaxConnections.
	Connections []Connection `json:"connections"`
}

// A Connection is one client.
type Connection struct {
	Listener string `json:"listener"`
	// Upstream is the server that it was given, which a reload may since have replaced.
	Upstream string    `json:"upstream"`
	Client   string    `json:"client"`
	Login    string    `json:"login"`
	Database string    `json:"database"`
	Mode     string    `json:"mode"`
	Since    time.Time `json:"since"`
}

// A Proxy is what the socket answers for.
type Proxy interface {
	Status() Status
	Report() Report
}

// Handler serves the socket.
func Handler(proxy Proxy) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /status", answer(proxy.Status))
	mux.Handle("GET /report", answer(proxy.Report))
	return mux
}

func answer[T any](get func() T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(get()) // It fails only if the caller has gone.
	}
}

// AskStatus asks the proxy whose admin socket is at that address.
func AskStatus(ctx context.Context, address string) (Status, error) {
	return ask[Status](ctx, address, "/status")
}

// AskReport asks the proxy whose admin socket is at that address.
func AskReport(ctx context.Context, address string) (Report, error) {
	return ask[Report](ctx, address, "/report")
}

const askTimeout = 10 * time.Second

func ask[T any](ctx context.Context, address, path string) (answer T, err error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, wire.Network(address), address)
	}
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, fmt.Errorf("no answer from %s; is a proxy running with that as its [admin] listen? %w", address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s answers %s, so it is no admin socket; [admin] and [metrics] have different addresses", address, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	if err != nil {
		return answer, fmt.Errorf("read the answer of %s: %w", address, err)
	}
	return answer, nil
}
