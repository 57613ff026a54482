package wire

import (
	"os"
	"time"
)

// workPerTurn keeps a busy link from starving the others on its thread.
const workPerTurn = time.Millisecond

// A turn is one run of a link's tasks on its driver's thread.
type turn struct {
	current *task
	alive   int // counts the tasks that have not returned
	// woken is set if the tasks must be resumed again before the turn ends.
	woken bool
	// cutOff is set if the link was aborted or past its deadline when the turn began.
	cutOff bool
	// putOff is set if a read or a Yield waits for the next turn.
	putOff bool
	// busyFrom is when the turn first read the clock.
	busyFrom time.Time
}

// isSpent counts from its first call, so a turn that never asks reads no clock.
func (t *turn) isSpent() bool {
	if t.busyFrom.IsZero() {
		t.busyFrom = time.Now()
		return false
	}
	return time.Since(t.busyFrom) >= workPerTurn
}

// flush sends what it can on both legs, and reports whether nothing is left.
func (l *Link) flush() bool {
	flushed := true
	for _, c := range [...]*Conn{l.Client, l.Server} {
		switch {
		case c == nil:
		case !c.send():
			flushed = false
		case c.stalled:
			c.stalled, l.turn.woken = false, true
		}
	}
	return flushed
}

// A progress is what a link needs from its driver after a turn.
type progress uint8

const (
	waiting  progress = iota // a turn when a socket is ready, or on a nudge
	runnable                 // another turn soon
	finished                 // release, and no more turns
)

// beginTurn runs every task until none can go on. What they write stays queued,
// unless a buffer fills, so that a driver can send for many links at once.
func (l *Link) beginTurn() {
	l.turn = turn{cutOff: l.aborted.Load() || l.expired.Load()}
	l.Client.hasRead, l.Server.hasRead = false, false
	if l.turn.cutOff && l.err == nil {
		l.err = os.ErrDeadlineExceeded
		if l.aborted.Load() {
			l.err = ErrAborted
		}
	}
	l.resumeTasks()
}

func (l *Link) resumeTasks() {
	l.turn.woken = true
	for l.turn.woken {
		l.turn.woken, l.turn.alive = false, 0
		for _, t := range l.tasks {
			if t.over {
				continue
			}
			l.turn.current = t
			_, parked := t.resume()
			if parked {
				l.turn.alive++
			} else {
				t.over, l.turn.woken = true, true
			}
		}
	}
}

// endTurn sends what is still queued, and runs the tasks that were waiting for that.
func (l *Link) endTurn() progress {
	flushed := l.flush()
	for l.turn.woken {
		l.resumeTasks()
		flushed = l.flush()
	}
	switch {
	case l.turn.alive > 0 && l.turn.putOff:
		return runnable
	case l.turn.alive > 0:
		return waiting
	case flushed || l.turn.cutOff:
		return finished
	case l.tasks != nil:
		// The last task has just returned, and the peer has yet to take what is queued.
		l.tasks = nil
		l.SetDeadline(time.Now().Add(linger))
	}
	return waiting
}

// release closes the legs of a finished link, and lets Run return.
func (l *Link) release() {
	l.SetDeadline(time.Time{})
	l.mu.Lock()
	l.nudge = nil
	l.mu.Unlock()
	for _, c := range [...]*Conn{l.Client, l.Server} {
		c.sock.close()
		// Otherwise each short connection would leave a buffer to the collector, and the next would clear a new one.
		c.releaseInput()
	}
	l.memory.Close()
	close(l.done)
}
