package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A result holds one target's figures, one for each round.
type result struct {
	name                string
	rate, p50, p99, cpu []float64 // the last three in microseconds
	peak                string
}

// race runs a load on fresh proxies, and prints its table.
func (s *stack) race(l load) error {
	peer, err := s.startPeer(l.tls)
	defer peer.stop()
	if err != nil {
		return err
	}
	targets := []*target{{name: "direct", addr: s.server.Addr, tls: l.tls}, peer}
	strategies := []policy.Strategy{policy.Inline}
	if l.verify {
		strategies = append(strategies, policy.Verify)
	}
	for _, strategy := range strategies {
		proxy, err := s.startProxy(strategy, l.tls)
		defer proxy.stop()
		if err != nil {
			return err
		}
		targets = append(targets, proxy)
	}

	err = s.runRounds(l, targets)
	if err != nil {
		return err
	}
	if s.profiles == "" {
		return nil
	}
	for i, strategy := range strategies {
		if err := s.profileCPU(l, targets[2+i], l.name+"-"+string(strategy)); err != nil {
			return err
		}
	}
	return nil
}

// runRounds runs a load on each target in turn, and prints its table. The targets are as printResults takes them.
func (s *stack) runRounds(l load, targets []*target) error {
	// One direct run warms the server's caches.
	if _, err := l.generate(s, targets[0], 1); err != nil {
		return err
	}
	results := make([]result, len(targets))
	for round := range s.rounds {
		for turn := range targets {
			i := (round + turn) % len(targets) // The targets take turns to go first.
			if err := results[i].add(s, l, targets[i]); err != nil {
				return fmt.Errorf("%s: %w", targets[i].name, err)
			}
		}
	}
	return printResults(os.Stdout, results)
}

func (r *result) add(s *stack, l load, t *target) error {
	before := usageOf(t)
	got, err := l.generate(s, t, s.seconds)
	if err != nil {
		return err
	}
	after := usageOf(t)
	micros := make([]float64, len(got.latencies))
	for i, latency := range got.latencies {
		micros[i] = float64(latency) / float64(time.Microsecond)
	}
	r.name = t.name
	r.peak = figure("%.1f MiB", after.peak/mib)
	r.rate = append(r.rate, got.rate)
	r.p50 = append(r.p50, quantile(micros, 0.5))
	r.p99 = append(r.p99, quantile(micros, 0.99))
	r.cpu = append(r.cpu, (after.cpuSeconds-before.cpuSeconds)*1e6/float64(len(micros)+got.warmUps))
	return nil
}

func (s *stack) profileCPU(l load, t *target, name string) error {
	saved := make(chan error, 1)
	go func() { saved <- s.saveProfile(t, fmt.Sprint("profile?seconds=", s.seconds), name) }()
	_, err := l.generate(s, t, s.seconds)
	return errors.Join(err, <-saved)
}

// printResults takes the direct connection first, and then the peer.
func printResults(w io.Writer, results []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\t\tper second\tof direct\tof %s\tp50\tp99\tCPU each\tpeak memory\n", results[1].name)
	for _, r := range results {
		fmt.Fprintln(table, strings.Join([]string{
			"", r.name, figure("%.0f", median(r.rate)), ratio(r.rate, results[0].rate), ratio(r.rate, results[1].rate),
			figure("%.0f µs", median(r.p50)), figure("%.0f µs", median(r.p99)), figure("%.1f µs", median(r.cpu)), r.peak,
		}, "\t"))
	}
	return table.Flush()
}

// ratio compares two targets round by round.
func ratio(rates, base []float64) string {
	ratios := make([]float64, len(rates))
	for i := range rates {
		ratios[i] = rates[i] / base[i]
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func figure(format string, value float64) string {
	if math.IsNaN(value) {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at, fraction := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(at)], sorted[min(int(at)+1, len(sorted)-1)]
	return low + fraction*(high-low)
}
