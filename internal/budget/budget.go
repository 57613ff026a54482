// Package budget bounds the memory that all connections hold together: limits.memory.
//
// A connection reserves all that a statement will need before it reads the statement, and never waits
// while it holds a part of that. So half-read statements cannot wait for each other. Waiters are served
// in order, so none starves. An eighth of the budget is set aside for modest statements, with a queue
// of its own, so they never wait behind a huge one.
//
// The memory for planning a statement is known only once the statement has been read. It comes from
// a separate allowance, half as large as the limit, so the proxy can hold 1.5 times the limit in all.
package budget

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Free is how large a message, a held result or a connection's prepared texts may be without a
	// charge. It keeps ordinary traffic away from the budget's lock.
	Free = 64 << 10
	// Copies is how many times its size a statement or a held result is charged. A statement has a
	// rewritten copy, and a result that grows is copied.
	Copies = 2

	// maxModest is the largest charge that may use the lane that is set aside.
	maxModest = 2 << 20
	// longestWait is how long a statement waits for memory.
	longestWait = 30 * time.Second
)

// A Budget is shared by all connections. Its methods are for any goroutine.
type Budget struct {
	longestWait time.Duration

	mu    sync.Mutex
	limit int
	lanes [laneCount]lane
	work  workLane
	kept  int // the part of the general lane's use that outlasts a statement
}

type laneID uint8

const (
	general laneID = iota
	setAside
	laneCount
)

// A lane is a part of the budget, and those who wait for it.
type lane struct {
	size, used int
	waiters    []*waiter
}

type waiter struct {
	bytes   int
	holds   int // what it already has of the workLane, and keeps while it waits there
	wake    func()
	granted atomic.Bool
}

func (l *lane) fits(n int) bool { return l.used+n <= l.size }

func (l *lane) grant(w *waiter) {
	l.used += w.bytes
	w.granted.Store(true)
	w.wake()
}

func (l *lane) remove(w *waiter) {
	l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w })
}

// New returns a budget of that many bytes.
func New(limit int) *Budget {
	b := &Budget{longestWait: longestWait}
	b.SetLimit(limit)
	return b
}

// SetLimit changes the limit. What is held already stays, even if it is more.
func (b *Budget) SetLimit(limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit
	b.lanes[setAside].size = limit / 8
	b.lanes[general].size = limit - limit/8
	b.work.size = limit / 2
	b.work.serve()
	b.serve()
}

// Used returns the bytes that are charged.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lanes[general].used + b.lanes[setAside].used + b.work.used
}

// serve grants what now fits, in each lane up to the first waiter that does not. The lock is held.
func (b *Budget) serve() {
	for id := range b.lanes {
		l := &b.lanes[id]
		for len(l.waiters) > 0 && l.fits(l.waiters[0].bytes) {
			w := l.waiters[0]
			l.waiters = slices.Delete(l.waiters, 0, 1)
			l.grant(w)
		}
	}
}

// isModest reports whether a charge may use the lane that is set aside. The lock is held.
func (b *Budget) isModest(n int) bool { return n <= min(maxModest, b.lanes[setAside].size/2) }

// A Shortage says why there is no memory for something. The connection can go on.
type Shortage struct{ why string }

func (s *Shortage) Error() string { return s.why }

// shortage takes a format with one verb, for the key and its value. The lock is held.
func (b *Budget) shortage(format string) *Shortage {
	return &Shortage{fmt.Sprintf(format, fmt.Sprintf("limits.memory (%d bytes)", b.limit))}
}
