package budget

import (
	"slices"
	"time"
)

// A workLane is the memory for the work on statements that have been read: their tokens, plans and lookups.
//
// It stands beside the other lanes, since statements that filled those could never get room for their plans.
// A statement may ask for more while it holds some, so the waiters are served as they fit, and not in order.
type workLane struct {
	lane
	// blocked is what the waiters hold already. None of that comes back until they are served.
	blocked int
}

// Work returns the size that CoverWork has covered since the last Release.
func (a *Account) Work() int {
	if a == nil {
		return 0
	}
	return a.work.size
}

// CoverWork makes the account's charge for work cover that size, until Release. It waits as Reserve does.
func (a *Account) CoverWork(size int, park func(deadline time.Time) error) error {
	if a == nil || size <= a.work.size {
		return nil
	}
	if size <= max(Free, a.work.charged) {
		a.work.size = size
		return nil
	}
	b := a.budget
	// Rounding up spares most statements of a script the lock.
	w := &waiter{bytes: (size+Free-1)/Free*Free - a.work.charged, holds: a.work.charged, wake: a.wake}
	err := b.enqueueWork(w)
	if err != nil {
		return err
	}
	err = b.await(w, park, b.withdrawWork)
	if w.granted.Load() {
		a.work.size = size
		a.work.charged += w.bytes
	}
	return err
}

// enqueueWork grants a waiter its bytes at once or puts it in the queue. It lets none wait for
// memory that other waiters hold, so the last to join can always be served, and there is no deadlock.
func (b *Budget) enqueueWork(w *waiter) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := &b.work
	switch {
	case l.fits(w.bytes):
		l.used += w.bytes
		w.granted.Store(true)
	case w.holds+w.bytes > l.size:
		return b.shortage("the work on this message would take more than half of %s: send it in parts, or raise the limit")
	case l.blocked+w.holds+w.bytes > l.size && w.holds > 0:
		return b.shortage("the work on this and other messages would take more than half of %s: try again, or raise the limit")
	default:
		l.blocked += w.holds
		l.waiters = append(l.waiters, w)
	}
	return nil
}

// withdrawWork takes a waiter that has not been served out of the queue. The lock is held.
func (b *Budget) withdrawWork(w *waiter) {
	b.work.blocked -= w.holds
	b.work.remove(w)
}

// serve grants each waiter that fits. The lock is held.
func (l *workLane) serve() {
	l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool {
		if !l.fits(w.bytes) {
			return false
		}
		l.blocked -= w.holds
		l.grant(w)
		return true
	})
}

func (a *Account) releaseWork() {
	charged := a.work.charged
	a.work.size, a.work.charged = 0, 0
	if charged == 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.work.used -= charged
	b.work.serve()
}
