// Package report tells the DBA what the proxy did, in metrics, the log and a ledger for the admin socket.
// None of them holds a password. None holds a tenant or a row value, but for a crossing's line under log.tenants.
package report

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// maxTables bounds the table label.
const maxTables = 500

// Other stands for all the tables, logins or details that come after a bound is reached.
const Other = "(other)"

// A Hub holds the metrics and the log that all sessions report to.
type Hub struct {
	log *limitedLog

	refusals, wouldRefuse, wouldKeep *prometheus.CounterVec
	upserts, crossings, rejections   *prometheus.CounterVec
	kept, foreignWrites, fencesLost  *prometheus.CounterVec
	routines, upstreamErrors, hot    *prometheus.CounterVec
	rewriteSeconds                   *prometheus.HistogramVec

	ledger atomic.Pointer[ledger]

	mu sync.RWMutex
	// labelled holds the values that the table label has.
	labelled map[string]bool
	// fenced holds the tables that were fenced when they were last looked up.
	fenced map[tableIdentity]bool
}

// NewHub registers the sessions' metrics. linesPerSecond is asked each time, so that a reload can change it.
func NewHub(registry prometheus.Registerer, log *slog.Logger, linesPerSecond func() int) *Hub {
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		opts := prometheus.CounterOpts{Name: "fenceproxy_" + name + "_total", Help: help}
		return factory.NewCounterVec(opts, append([]string{"protocol"}, labels...))
	}
	h := &Hub{
		log: &limitedLog{log: log, perSecond: linesPerSecond, droppedTotal: factory.NewCounter(prometheus.CounterOpts{
			Name: "fenceproxy_log_lines_dropped_total", Help: "Log lines left out by log.lines_per_second.",
		})},
		refusals:       counter("refusals", "Writes that were kept from a row out of their reach.", "table", "reason"),
		wouldRefuse:    counter("would_refuse", "Writes that observe mode let through and enforce would keep from a row.", "table", "reason"),
		wouldKeep:      counter("would_keep", "Observed upserts that assign an insert-only column.", "table"),
		kept:           counter("kept", "Enforced upserts that assign an insert-only column.", "table"),
		foreignWrites:  counter("foreign_writes", "Observed writes that may have changed a row out of their reach."),
		fencesLost:     counter("fences_lost", "Tables that were fenced, and were then found to have no tenant."),
		crossings:      counter("crossings", "Writes that met a row out of their reach, on any table.", "mode"),
		upserts:        counter("upserts", "Upserts, by what was done with them.", "action"),
		rejections:     counter("rejections", "Statements that were not run.", "cause"),
		routines:       counter("unreachable_routines", "Routines, triggers and rules created with an upsert inside."),
		upstreamErrors: counter("upstream_errors", "Failures to reach the server, and connections that it dropped.", "stage"),
		hot:            counter("hot_upserts", "Upserts that the proxy prepared, ran as prepared, or had to send again as they came.", "event"),
		rewriteSeconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "fenceproxy_rewrite_seconds", Help: "Time to read and rewrite a message with an upsert, catalog lookups aside.",
			Buckets: prometheus.ExponentialBuckets(1e-6, 4, 11),
		}, []string{"protocol"}),
		labelled: map[string]bool{},
		fenced:   map[tableIdentity]bool{},
	}
	h.StartAfresh()
	return h
}

// Reporter returns a reporter for one protocol, from which For makes its clients'. Its counters that have no
// table exist from now on, so that increase() sees their first step.
func (h *Hub) Reporter(protocol policy.Protocol) *Reporter {
	name := string(protocol)
	r := &Reporter{protocolReporter: &protocolReporter{hub: h, protocol: name, rewriteSeconds: h.rewriteSeconds.WithLabelValues(name)}}
	r.Identify(Client{})
	for action := range rewrite.Rejected + 1 {
		r.upserts = append(r.upserts, h.upserts.WithLabelValues(name, action.String()))
	}
	if protocol == policy.Postgres {
		for _, event := range hotEventNames {
			r.hot = append(r.hot, h.hot.WithLabelValues(name, event))
		}
	}
	for cause := range rewrite.Bulk + 1 {
		h.rejections.WithLabelValues(name, cause.String())
	}
	for _, stage := range []Stage{Connect, Session} {
		h.upstreamErrors.WithLabelValues(name, string(stage))
	}
	for _, mode := range []policy.Mode{policy.Enforce, policy.Observe} {
		h.crossings.WithLabelValues(name, string(mode))
	}
	for _, counters := range []*prometheus.CounterVec{h.routines, h.foreignWrites, h.fencesLost} {
		counters.WithLabelValues(name)
	}
	return r
}
