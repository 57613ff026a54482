package proxy

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/fenceproxy/fenceproxy/policy"
)

// metrics are the process's own. Those about statements are in package report.
type metrics struct {
	registry *prometheus.Registry

	open                                      *prometheus.GaugeVec
	accepted, overLimit, acceptErrors, panics *prometheus.CounterVec

	reloads, failedReloads           prometheus.Counter
	lastReloadOK, loadedAt, draining prometheus.Gauge

	lostLines prometheus.Counter
}

type protocolMetrics struct {
	open                                      prometheus.Gauge
	accepted, overLimit, acceptErrors, panics prometheus.Counter
}

func newMetrics(version string) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: "fenceproxy_" + name + "_total", Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: "fenceproxy_" + name, Help: help}, labels)
	}
	gauge("build_info", "Always 1; the labels name the build.", "version", "goversion").WithLabelValues(version, runtime.Version()).Set(1)
	reloads := counter("reloads", "Attempts to reload the policy.", "result")
	m := &metrics{
		registry:      registry,
		open:          gauge("connections", "Client connections that are open.", "protocol"),
		accepted:      counter("connections_accepted", "Client connections accepted.", "protocol"),
		overLimit:     counter("connections_over_limit", "Clients turned away by limits.connections.", "protocol"),
		acceptErrors:  counter("accept_errors", "Failures to accept a client.", "protocol"),
		panics:        counter("panics", "Connections ended by a bug in the proxy.", "protocol"),
		reloads:       reloads.WithLabelValues("success"),
		failedReloads: reloads.WithLabelValues("failure"),
		lastReloadOK:  gauge("last_reload_successful", "0 while the policy in force is older than a file that failed to load.").WithLabelValues(),
		loadedAt:      gauge("policy_loaded_timestamp_seconds", "When the policy in force was loaded.").WithLabelValues(),
		draining:      gauge("draining", "1 once the proxy is shutting down.").WithLabelValues(),
		lostLines:     counter("log_lines_lost", "Log lines that standard error was too slow for, or failed to take.").WithLabelValues(),
	}
	m.lastReloadOK.Set(1)
	m.loadedAt.SetToCurrentTime()
	return m
}

// watchMemory adds the gauges for limits.memory. They are read at each scrape.
func (m *metrics) watchMemory(used, limit func() int) {
	gauge := func(name, help string, bytes func() int) {
		opts := prometheus.GaugeOpts{Name: name, Help: help}
		m.registry.MustRegister(prometheus.NewGaugeFunc(opts, func() float64 { return float64(bytes()) }))
	}
	gauge("fenceproxy_memory_used_bytes", "What statements and held results have taken of limits.memory.", used)
	gauge("fenceproxy_memory_limit_bytes", "The value of limits.memory.", limit)
}

func (m *metrics) of(protocol policy.Protocol) protocolMetrics {
	name := string(protocol)
	return protocolMetrics{
		open:         m.open.WithLabelValues(name),
		accepted:     m.accepted.WithLabelValues(name),
		overLimit:    m.overLimit.WithLabelValues(name),
		acceptErrors: m.acceptErrors.WithLabelValues(name),
		panics:       m.panics.WithLabelValues(name),
	}
}

func (m *metrics) reloaded(ok bool) {
	if !ok {
		m.failedReloads.Inc()
		m.lastReloadOK.Set(0)
		return
	}
	m.reloads.Inc()
	m.lastReloadOK.Set(1)
	m.loadedAt.SetToCurrentTime()
}
