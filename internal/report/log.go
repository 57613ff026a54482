package report

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A limitedLog keeps clients from flooding the log. It admits so many lines a
// second, and says at the end of that second how many it dropped.
type limitedLog struct {
	log          *slog.Logger
	perSecond    func() int
	droppedTotal prometheus.Counter

	mu               sync.Mutex
	since            time.Time // The current second of the allowance began then.
	written, dropped int
}

// admits reports whether a line may be written, and counts it as written or as dropped.
func (l *limitedLog) admits(level slog.Level) bool {
	if !l.log.Enabled(context.Background(), level) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Sub(l.since) >= time.Second {
		l.since = now
		l.written = 0
	}
	// Lines below a warning get half the allowance, so they cannot crowd out a refusal.
	allowance := l.perSecond()
	if level < slog.LevelWarn {
		allowance /= 2
	}
	if l.written < allowance {
		l.written++
		return true
	}
	l.droppedTotal.Inc()
	l.dropped++
	if l.dropped == 1 {
		time.AfterFunc(time.Second-now.Sub(l.since), l.reportDropped)
	}
	return false
}

func (l *limitedLog) reportDropped() {
	l.mu.Lock()
	dropped := l.dropped
	l.dropped = 0
	l.mu.Unlock()
	l.log.Warn("log lines dropped", "count", dropped)
}

func (l *limitedLog) write(level slog.Level, message string, attrs []slog.Attr) {
	l.log.LogAttrs(context.Background(), level, message, attrs...)
}
