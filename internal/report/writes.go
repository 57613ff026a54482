package report

import (
	"log/slog"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// Outcome reports one run of a write, or its rejection.
func (r *Reporter) Outcome(from Source, outcome rewrite.Outcome) {
	if outcome.Rejection != nil {
		r.opaque(from, outcome.Rejection, outcome.Action)
		return
	}
	if outcome.Counted() {
		r.upserts[outcome.Action].Inc()
	}
	if outcome.Counted() || outcome.Action != rewrite.Unfenced {
		r.hub.ledger.Load().count(r.account(outcome.Table), outcome.Action)
	}
	switch {
	case outcome.Action == rewrite.Unverified:
		finding := Finding{Kind: Unjudged, Observed: outcome.Observing, Detail: outcome.Why}
		r.recurring(from, outcome.Table, finding, "write ran unverified", "why")
	case outcome.Action == rewrite.Unfenced && outcome.Counted():
		r.recurring(from, outcome.Table, Finding{Kind: Unfenced, Detail: outcome.Why}, "upsert passed unfenced", "why")
	}
	if len(outcome.Kept) > 0 {
		r.kept(from, outcome)
	}
	if outcome.Unstamped != "" {
		r.recurring(from, outcome.Table, Finding{Kind: Stamped, Observed: true, Detail: outcome.Unstamped}, "tenant would be stamped", "column")
	}
}

func (r *Reporter) kept(from Source, outcome rewrite.Outcome) {
	counters, message := r.hub.kept, "columns kept"
	if outcome.Observing {
		counters, message = r.hub.wouldKeep, "columns would be kept"
	}
	counters.WithLabelValues(r.protocol, r.hub.tableLabel(outcome.Table)).Inc()
	finding := Finding{Kind: Kept, Observed: outcome.Observing, Detail: strings.Join(outcome.Kept, ",")}
	r.recurring(from, outcome.Table, finding, message, "columns")
}

// recurring notes a finding that a correct app may cause with every statement. The log
// gets its first few statements and then one a minute, with the finding's detail under field.
func (r *Reporter) recurring(from Source, table string, finding Finding, message, field string, more ...slog.Attr) {
	ledger := r.hub.ledger.Load()
	n := ledger.note(r.account(table), finding)
	if !ledger.worthALook(n) {
		return
	}
	origin := from.Origin()
	if n.sample(origin.Statement) {
		details := append([]slog.Attr{slog.String("table", table)}, more...)
		r.log(slog.LevelInfo, message, origin, append(details, slog.String(field, finding.Detail), slog.Int64("count", n.count.Load()))...)
	}
}

// Opaque reports a statement that could not be fenced, and what became of it.
func (r *Reporter) Opaque(from Origin, why *rewrite.Rejection, action rewrite.Action) {
	r.opaque(from, why, action)
}

func (r *Reporter) opaque(from Source, why *rewrite.Rejection, action rewrite.Action) {
	ledger := r.hub.ledger.Load()
	// A statement past a limit may be no upsert, and is rejected in every mode.
	pastLimit := why.Cause == rewrite.Limit && action == rewrite.Rejected
	if !pastLimit {
		r.upserts[action].Inc()
		ledger.count(r.account(why.Table), action)
	}
	cause := slog.String("cause", why.Cause.String())
	message := "statement would be rejected"
	switch action {
	case rewrite.Rejected:
		r.hub.rejections.WithLabelValues(r.protocol, why.Cause.String()).Inc()
		message = "statement rejected"
	case rewrite.WouldReject:
	default:
		r.recurring(from, why.Table, Finding{Kind: Unfenced, Detail: why.Why}, "upsert passed unfenced", "why", cause)
		return
	}
	origin := from.Origin()
	if !pastLimit {
		ledger.note(r.account(why.Table), Finding{Kind: Rejected, Observed: action == rewrite.WouldReject, Detail: why.Why}).sample(origin.Statement)
	}
	r.log(slog.LevelWarn, message, origin, slog.String("table", why.Table), cause, slog.String("why", why.Why))
}

// Refusal reports a write that met a row out of its reach. In observe mode it went ahead.
func (r *Reporter) Refusal(from Origin, refusal rewrite.Refusal, mode policy.Mode) {
	observed := mode == policy.Observe
	r.refusalCounters(mode).WithLabelValues(r.protocol, r.hub.tableLabel(refusal.Table), refusal.Reason.String()).Inc()
	r.hub.crossings.WithLabelValues(r.protocol, string(mode)).Inc()
	finding := Finding{Kind: Refused, Observed: observed, Detail: refusal.Reason.String(), Spared: observed && refusal.Spared}
	r.hub.ledger.Load().note(r.account(refusal.Table), finding).sample(from.Statement)

	details := []slog.Attr{slog.String("table", refusal.Table), slog.String("key", refusal.Key), slog.String("reason", refusal.Reason.String())}
	if observed {
		details = append(details, slog.Bool("may_have_changed", !refusal.Spared))
	}
	if observed && !refusal.Spared {
		r.hub.foreignWrites.WithLabelValues(r.protocol).Inc()
	}
	if c := refusal.Crossing; c != nil {
		value := func(key, text string) slog.Attr { return slog.String(key, clip(text, maxValue)) }
		details = append(details, value("schema", c.Schema), value("writer", c.Writer), value("owner", c.Owner),
			value("key_value", c.KeyValue), value("trace", c.Trace))
	}
	r.log(slog.LevelWarn, refusalMessage(refusal.Reason, observed), from, details...)
}

func refusalMessage(reason rewrite.Reason, observed bool) string {
	subject, verb := "upsert", "refused"
	switch reason {
	case rewrite.OtherTenant, rewrite.ForeignParent, rewrite.Move:
		subject = "write"
	case rewrite.Missed:
		subject, verb = "foreign row", "left out"
	default:
	}
	if observed {
		return subject + " would be " + verb
	}
	return subject + " " + verb
}

// Routine reports the creation of a routine, trigger or rule that holds an upsert.
func (r *Reporter) Routine(from Origin) {
	r.hub.routines.WithLabelValues(r.protocol).Inc()
	r.log(slog.LevelWarn, "routine holds an upsert that the proxy cannot fence", from)
}
