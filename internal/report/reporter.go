package report

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// These bound how much of a statement, and of a tenant or a key's value, goes into a log line.
const (
	maxStatement = 2000
	maxValue     = 256
)

// A Reporter takes the reports of one client's session. It is safe for concurrent use.
type Reporter struct {
	*protocolReporter
	client atomic.Pointer[Client]
}

// A protocolReporter is what the reporters of one protocol share.
type protocolReporter struct {
	hub            *Hub
	protocol       string
	upserts        []prometheus.Counter // by action
	hot            []prometheus.Counter // by event, for PostgreSQL
	rewriteSeconds prometheus.Observer
}

// A Client is whose writes a Reporter takes, and where they go.
type Client struct{ Upstream, Login, Database string }

// For returns a reporter for another client of the same protocol.
func (r *Reporter) For(c Client) *Reporter {
	other := &Reporter{protocolReporter: r.protocolReporter}
	other.Identify(c)
	return other
}

// Identify says whose writes follow.
func (r *Reporter) Identify(c Client) { r.client.Store(&c) }

func (r *Reporter) account(table string) accountKey {
	return accountKey{protocol: r.protocol, table: clip(table, maxName), login: clip(r.client.Load().Login, maxName)}
}

// An Origin answers "which app, which statement".
type Origin struct {
	Login, Address, Application, Database string
	// Statement must have had its values and comments removed.
	Statement string
}

// A Source can say where a statement came from. It is asked only now and then, since removing a statement's values takes time.
type Source interface{ Origin() Origin }

// Origin makes an Origin its own Source.
func (o Origin) Origin() Origin { return o }

// A Stage is when the server failed us.
type Stage string

// The stages.
const (
	Connect Stage = "connect"
	Session Stage = "session"
)

// Rewrote records the time that the proxy itself spent on a message with an upsert.
func (r *Reporter) Rewrote(took time.Duration) { r.rewriteSeconds.Observe(took.Seconds()) }

// A HotEvent is what has happened to an upsert that the proxy prepares.
type HotEvent uint8

// The events.
const (
	Prepared HotEvent = iota // It was prepared on a connection.
	Ran                      // It took the place of a client's statement.
	Resent                   // The server would not bind it, and got the client's statement after all.
)

var hotEventNames = [...]string{Prepared: "prepared", Ran: "ran", Resent: "resent"}

// Hot counts an event. Only PostgreSQL has them.
func (r *Reporter) Hot(event HotEvent) { r.hot[event].Inc() }

// UpstreamError reports that the server could not be reached, or dropped a connection.
func (r *Reporter) UpstreamError(from Origin, stage Stage, err error) {
	r.hub.upstreamErrors.WithLabelValues(r.protocol, string(stage)).Inc()
	r.log(slog.LevelError, "upstream failed", from, slog.String("stage", string(stage)), slog.String("error", err.Error()))
}

// TurnedAway reports a client that the proxy itself would not let in or keep.
func (r *Reporter) TurnedAway(from Origin, why string) {
	r.log(slog.LevelWarn, "client turned away", from, slog.String("why", why))
}

// log writes a line unless log.lines_per_second is used up.
func (r *Reporter) log(level slog.Level, message string, from Origin, details ...slog.Attr) {
	if r.hub.log.admits(level) {
		r.write(level, message, from, details...)
	}
}

func (r *Reporter) write(level slog.Level, message string, from Origin, details ...slog.Attr) {
	attrs := append([]slog.Attr{
		slog.String("protocol", r.protocol), slog.String("login", from.Login), slog.String("client", from.Address),
		slog.String("application", from.Application), slog.String("database", from.Database),
	}, details...)
	if from.Statement != "" {
		attrs = append(attrs, slog.String("statement", clip(from.Statement, maxStatement)))
	}
	r.hub.log.write(level, message, attrs)
}

// clip returns a text of at most so many bytes as it is. Of a longer one it returns a copy of the start.
func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
