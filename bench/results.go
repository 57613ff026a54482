package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A result holds one target's figures.
type result struct {
	name           string
	rates          []float64 // statements a second, in each round
	latencies      []float64 // in microseconds
	cpu, serverCPU float64   // microseconds for each statement
	peakBytes      float64
}

// newResult shares out a target's statements among its turns, by when they ended.
func newResult(name string, peakBytes float64, turns []turn, statements []statement) result {
	r := result{name: name, peakBytes: peakBytes}
	slices.SortFunc(statements, func(a, b statement) int { return a.end.Compare(b.end) })
	endedBefore := func(t time.Time) int {
		count, _ := slices.BinarySearchFunc(statements, t, func(s statement, t time.Time) int { return s.end.Compare(t) })
		return count
	}
	var all int
	for _, turn := range turns {
		timed := statements[endedBefore(turn.settled):endedBefore(turn.paused)]
		r.rates = append(r.rates, float64(len(timed))/turn.paused.Sub(turn.settled).Seconds())
		for _, s := range timed {
			// The latency of a statement that began in an earlier turn would include the pause.
			if s.end.Add(-s.latency).After(turn.resumed) {
				r.latencies = append(r.latencies, float64(s.latency)/float64(time.Microsecond))
			}
		}
		all += endedBefore(turn.stopped) - endedBefore(turn.resumed)
		r.cpu += turn.cpuSeconds
		r.serverCPU += turn.serverCPUSeconds
	}
	r.cpu *= 1e6 / float64(all)
	r.serverCPU *= 1e6 / float64(all)
	return r
}

// none stands for a row that a table does not have.
const none = -1

// A table is the results of one load.
type table struct {
	results []result
	// peer, direct and firstBinary are the rows that the others are compared with.
	peer, direct, firstBinary int
}

func (t table) print(w io.Writer) error {
	bases := slices.DeleteFunc([]int{t.peer, t.direct, t.firstBinary}, func(row int) bool { return row == none })
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	heading := []string{"", "", "per second"}
	for _, base := range bases {
		heading = append(heading, "of "+t.results[base].name)
	}
	heading = append(heading, "p50", "p99", "CPU each", "server's CPU", "peak memory")
	fmt.Fprintln(out, strings.Join(heading, "\t"))
	for row, r := range t.results {
		cells := []string{"", r.name, figure("%.0f", mean(r.rates))}
		for _, base := range bases {
			if base == row {
				cells = append(cells, "1")
			} else {
				cells = append(cells, pairedRatio(r.rates, t.results[base].rates).String())
			}
		}
		cells = append(cells,
			figure("%.0f µs", quantile(r.latencies, 0.5)), figure("%.0f µs", quantile(r.latencies, 0.99)),
			figure("%.1f µs", r.cpu), figure("%.1f µs", r.serverCPU), figure("%.1f MiB", r.peakBytes/mib))
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

func figure(format string, value float64) string {
	if math.IsNaN(value) {
		return "-"
	}
	return fmt.Sprintf(format, value)
}
