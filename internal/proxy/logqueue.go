package proxy

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// logQueueSize is how many bytes of lines may wait for standard error. As many again may be on
// their way to it.
const logQueueSize = 1 << 20

// A logQueue stands between the log and standard error. Sessions log from the event loop, so a
// write must never wait: a goroutine passes the lines on, and those that find no room are dropped.
type logQueue struct {
	out       io.Writer
	lostTotal prometheus.Counter
	// reportLost logs how many lines were lost, once standard error takes lines again.
	reportLost func(count int)

	mu    sync.Mutex
	lines [][]byte
	size  int
	lost  int // since the last report
	// flushed is nil while no goroutine passes lines on. That goroutine closes it as it ends.
	flushed chan struct{}
}

// Write takes one whole line, as slog's handlers write them.
func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size >= logQueueSize {
		q.lost++
		q.lostTotal.Inc()
		return len(line), nil
	}
	q.lines = append(q.lines, bytes.Clone(line))
	q.size += len(line)
	if q.flushed == nil {
		q.flushed = make(chan struct{})
		go q.passOn()
	}
	return len(line), nil
}

// passOn writes lines until none is left.
func (q *logQueue) passOn() {
	for lines := q.take(); lines != nil; lines = q.take() {
		var err error
		for _, line := range lines {
			_, err = q.out.Write(line)
			if err != nil {
				q.countFailure()
			}
		}
		// A report to a writer that still fails would be lost too, and call for another.
		if err == nil {
			q.report()
		}
	}
}

// take empties the queue. If it is empty already, the calling goroutine must end.
func (q *logQueue) take() [][]byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines := q.lines
	q.lines, q.size = nil, 0
	if lines == nil {
		close(q.flushed)
		q.flushed = nil
	}
	return lines
}

func (q *logQueue) countFailure() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lost++
	q.lostTotal.Inc()
}

func (q *logQueue) report() {
	q.mu.Lock()
	lost := q.lost
	q.lost = 0
	if lost > 0 {
		q.size = 0 // The report itself must find room.
	}
	q.mu.Unlock()
	if lost > 0 {
		q.reportLost(lost)
	}
}

// flush waits until the queue is empty, or for the timeout.
func (q *logQueue) flush(timeout time.Duration) {
	q.mu.Lock()
	flushed := q.flushed
	q.mu.Unlock()
	if flushed == nil {
		return
	}
	select {
	case <-flushed:
	case <-time.After(timeout):
	}
}
