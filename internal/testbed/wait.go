package testbed

import (
	"errors"
	"testing"
	"time"
)

// Patience is how long a test waits for anything. It is long, since only a failing test uses it up.
const Patience = 2 * time.Minute

// ReportPatience is how long it waits for a metric or a log line, which needs no more work of any server.
const ReportPatience = 20 * time.Second

// Poll calls check until it succeeds or the time is up, and returns its last result.
func Poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Eventually waits for a condition that another goroutine or process brings about.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	err := Poll(Patience, func() error {
		if !holds() {
			return errors.New("never saw " + what)
		}
		return nil
	})
	Need(t, err)
}
