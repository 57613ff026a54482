package report

import (
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// maxStatement is how much of a statement goes into a log line.
const maxStatement = 2000

// A Reporter takes the reports of one protocol's sessions. It is safe for concurrent use.
type Reporter struct {
	hub            *Hub
	protocol       string
	upserts        []prometheus.Counter // by action
	rewriteSeconds prometheus.Observer
}

// An Origin answers "which app, which statement".
type Origin struct {
	Login, Address, Application, Database string
	// Statement must have had its values and comments removed.
	Statement string
}

// A Stage is when the server failed us.
type Stage string

// The stages.
const (
	Connect Stage = "connect"
	Session Stage = "session"
)

// A Source can say where a statement came from. It is asked only for a log line, since removing a statement's values takes time.
type Source interface{ Origin() Origin }

// Origin makes an Origin its own Source.
func (o Origin) Origin() Origin { return o }

// Outcome reports one run of a write, or its rejection.
func (r *Reporter) Outcome(from Source, outcome rewrite.Outcome) {
	switch {
	case outcome.Rejection != nil:
		r.Opaque(from.Origin(), outcome.Rejection, outcome.Action)
	case outcome.Counted():
		r.Upsert(outcome.Action)
	}
	if outcome.Observing && len(outcome.Kept) > 0 {
		r.WouldKeep(from.Origin(), outcome.Table, outcome.Kept)
	}
}

// Bound notes a table that a session has looked up. If it is fenced, its counters start at zero.
func (r *Reporter) Bound(b *rewrite.Binding) {
	if !b.Fenced() {
		return
	}
	last := rewrite.RivalKey
	if b.Decision.Rule.OtherTenant == policy.OtherTenantStrict {
		last = rewrite.Move
	}
	r.startCounters(b.Table.Names[0].Name, b.Decision.Rule.Mode, last)
}

// Upsert counts one run of an upsert. One that cannot be fenced goes to Opaque instead.
func (r *Reporter) Upsert(action rewrite.Action) { r.upserts[action].Inc() }

// Rewrote records the time that the proxy itself spent on a message with an upsert.
func (r *Reporter) Rewrote(took time.Duration) { r.rewriteSeconds.Observe(took.Seconds()) }

// Table notes that a fenced table exists, which starts its counters at zero.
func (r *Reporter) Table(name string, mode policy.Mode) {
	r.startCounters(name, mode, rewrite.RivalKey)
}

func (r *Reporter) startCounters(table string, mode policy.Mode, last rewrite.Reason) {
	counters, label := r.refusalCounters(mode), r.hub.tableLabel(table)
	for reason := range last + 1 {
		counters.WithLabelValues(r.protocol, label, reason.String())
	}
}

func (r *Reporter) refusalCounters(mode policy.Mode) *prometheus.CounterVec {
	if mode == policy.Observe {
		return r.hub.wouldRefuse
	}
	return r.hub.refusals
}

// Refusal reports an upsert that was refused or, in observe mode, would have been.
func (r *Reporter) Refusal(from Origin, refusal rewrite.Refusal, mode policy.Mode) {
	r.refusalCounters(mode).WithLabelValues(r.protocol, r.hub.tableLabel(refusal.Table), refusal.Reason.String()).Inc()
	r.hub.refused.WithLabelValues(r.protocol, string(mode)).Inc()
	message := "upsert refused"
	if mode == policy.Observe {
		message = "upsert would be refused"
	}
	r.log(slog.LevelWarn, message, from,
		slog.String("table", refusal.Table), slog.String("key", refusal.Key), slog.String("reason", refusal.Reason.String()))
}

// WouldKeep reports an observed upsert that assigns columns which enforce would leave as stored.
func (r *Reporter) WouldKeep(from Origin, table string, columns []string) {
	r.hub.wouldKeep.WithLabelValues(r.protocol, r.hub.tableLabel(table)).Inc()
	r.log(slog.LevelInfo, "columns would be kept", from,
		slog.String("table", table), slog.String("columns", strings.Join(columns, ",")))
}

// Opaque reports a statement that could not be fenced, and what became of it.
func (r *Reporter) Opaque(from Origin, why *rewrite.Rejection, action rewrite.Action) {
	if why.Cause != rewrite.Limit || action != rewrite.Rejected { // a statement past a limit may be no upsert
		r.Upsert(action)
	}
	level, message := slog.LevelDebug, "upsert passed unfenced"
	switch action {
	case rewrite.Rejected:
		r.hub.rejections.WithLabelValues(r.protocol, why.Cause.String()).Inc()
		level, message = slog.LevelWarn, "statement rejected"
	case rewrite.WouldReject:
		level, message = slog.LevelWarn, "statement would be rejected"
	}
	r.log(level, message, from,
		slog.String("table", why.Table), slog.String("cause", why.Cause.String()), slog.String("why", why.Why))
}

// Routine reports the creation of a routine, trigger or rule that holds an upsert.
func (r *Reporter) Routine(from Origin) {
	r.hub.routines.WithLabelValues(r.protocol).Inc()
	r.log(slog.LevelWarn, "routine holds an upsert that the proxy cannot fence", from)
}

// UpstreamError reports that the server could not be reached, or dropped a connection.
func (r *Reporter) UpstreamError(from Origin, stage Stage, err error) {
	r.hub.upstreamErrors.WithLabelValues(r.protocol, string(stage)).Inc()
	r.log(slog.LevelError, "upstream failed", from, slog.String("stage", string(stage)), slog.String("error", err.Error()))
}

// TurnedAway reports a client that the proxy itself would not let in or keep.
func (r *Reporter) TurnedAway(from Origin, why string) {
	r.log(slog.LevelWarn, "client turned away", from, slog.String("why", why))
}

func (r *Reporter) log(level slog.Level, message string, from Origin, details ...slog.Attr) {
	if !r.hub.log.admits(level) {
		return
	}
	attrs := append([]slog.Attr{
		slog.String("protocol", r.protocol), slog.String("login", from.Login), slog.String("client", from.Address),
		slog.String("application", from.Application), slog.String("database", from.Database),
	}, details...)
	if statement := from.Statement; statement != "" {
		if len(statement) > maxStatement {
			statement = strings.ToValidUTF8(statement[:maxStatement], "") + "..."
		}
		attrs = append(attrs, slog.String("statement", statement))
	}
	r.hub.log.write(level, message, attrs)
}
