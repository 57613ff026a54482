package budget

import "time"

// An Account is what one connection holds of a budget. It is for one goroutine at a time.
// A nil Account has no limit.
type Account struct {
	budget *Budget
	wake   func()
	held   [laneCount]int // for the statements in hand, and their results
	kept   int            // for what outlasts them
	work   struct{ size, charged int }
}

// Open returns a connection's account. wake is called from any goroutine when a wait in Reserve is
// over. It must neither block nor use the budget.
func (b *Budget) Open(wake func()) *Account { return &Account{budget: b, wake: wake} }

// Held returns the bytes that Reserve and Grow have charged.
func (a *Account) Held() int {
	if a == nil {
		return 0
	}
	return a.held[general] + a.held[setAside]
}

// Reserve charges n bytes, once those who asked before have theirs. It waits by calling park, which
// must return after wake has been called, or at the deadline. The error is park's, or a *Shortage.
func (a *Account) Reserve(n int, park func(deadline time.Time) error) error {
	if a == nil {
		return nil
	}
	w := &waiter{bytes: n, wake: a.wake}
	id, err := a.budget.enqueue(w)
	if err != nil {
		return err
	}
	err = a.budget.await(w, park, a.budget.lanes[id].remove)
	if w.granted.Load() {
		a.held[id] += n
	}
	return err
}

// enqueue grants a waiter its bytes at once or puts it in a queue, and returns the lane.
func (b *Budget) enqueue(w *waiter) (laneID, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	isOpen := func(id laneID) bool { return len(b.lanes[id].waiters) == 0 && b.lanes[id].fits(w.bytes) }
	id := general
	switch {
	case b.isModest(w.bytes) && (isOpen(setAside) || !isOpen(general)):
		id = setAside
	case w.bytes > b.lanes[general].size:
		return id, b.shortage("the statement and its rewritten copy are too large for %s: send it in parts, or raise the limit")
	case w.bytes > b.lanes[general].size-b.kept:
		return id, b.shortage("prepared statements leave too little of %s for this statement: close some, or raise the limit")
	}
	l := &b.lanes[id]
	if isOpen(id) {
		l.used += w.bytes
		w.granted.Store(true)
	} else {
		l.waiters = append(l.waiters, w)
	}
	return id, nil
}

// await parks until a waiter has been served. If park fails or the time is up, it calls withdraw with the lock held.
func (b *Budget) await(w *waiter, park func(deadline time.Time) error, withdraw func(*waiter)) (err error) {
	deadline := time.Now().Add(b.longestWait)
	for !w.granted.Load() && err == nil && time.Now().Before(deadline) {
		err = park(deadline)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.granted.Load() {
		return err
	}
	withdraw(w)
	b.serve()
	if err != nil {
		return err
	}
	return b.shortage("other statements have held too much of %s for too long: try again, or raise the limit")
}

// Grow charges n more bytes for a statement that is under way. Waiting could deadlock with others
// that grow, so it goes ahead of the queues, and fails with a *Shortage if the bytes are not free.
func (a *Account) Grow(n int) error {
	if a == nil {
		return nil
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	id := general
	if b.isModest(a.held[setAside]+n) && b.lanes[setAside].fits(n) {
		id = setAside
	}
	if !b.lanes[id].fits(n) {
		return b.shortage("the statement or its held result needs more than is free of %s: try again with less, or raise the limit")
	}
	b.lanes[id].used += n
	a.held[id] += n
	return nil
}

// Share returns what to reserve for a statement of unknown size. Two such can be read at once.
func (a *Account) Share() int {
	if a == nil {
		return 0
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return (b.lanes[general].size - b.kept) / 2
}

// Stalled is for a connection whose client has stopped sending the statement that it has reserved
// memory for. It returns a *Shortage if others wait for that memory.
func (a *Account) Stalled() error {
	if a == nil {
		return nil
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, held := range a.held {
		if held > 0 && len(b.lanes[id].waiters) > 0 {
			return b.shortage("the client stalled within the statement while others waited for %s: send it again")
		}
	}
	return nil
}

// Return gives back n of the bytes that are held.
func (a *Account) Return(n int) {
	if a == nil || n <= 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range a.held {
		part := min(n, a.held[id])
		a.held[id] -= part
		b.lanes[id].used -= part
		n -= part
	}
	b.serve()
}

// Release gives back all that Reserve, Grow and CoverWork have charged. With none, it takes no lock.
func (a *Account) Release() {
	if a != nil {
		a.Return(a.Held())
		a.releaseWork()
	}
}

// keptCharge rounds down, so that most changes of a connection's total take no lock.
func keptCharge(total int) int { return total / Free * Free }

// RoomToKeep returns a *Shortage unless the connection may keep that many bytes in all.
// Nothing makes a connection give them back, so all together may keep only half of the budget.
func (a *Account) RoomToKeep(total int) error {
	if a == nil || keptCharge(total) <= a.kept {
		return nil
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept+keptCharge(total)-a.kept > b.limit/2 {
		return b.shortage("the prepared statements of all connections would take more than half of %s: close some, or raise the limit")
	}
	return nil
}

// Keep sets how many bytes the connection holds between statements: prepared texts, and long data.
// They exist already, so they are charged whether or not they fit.
func (a *Account) Keep(total int) {
	if a == nil || keptCharge(total) == a.kept {
		return
	}
	change := keptCharge(total) - a.kept
	a.kept += change
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept += change
	b.lanes[general].used += change
	b.serve()
}

// Close gives everything back.
func (a *Account) Close() {
	a.Release()
	a.Keep(0)
}

// A Result is the charge for one held result.
type Result struct{ charged int }

// Cover charges a for a result that has grown to that size. The error is a *Shortage.
func (r *Result) Cover(a *Account, size int) error {
	if size <= Free || Copies*size <= r.charged {
		return nil
	}
	// Charging a little ahead spares most rows the lock.
	more := Copies*(size+Free) - r.charged
	err := a.Grow(more)
	if err == nil {
		r.charged += more
	}
	return err
}

// Release gives the result's charge back to a.
func (r *Result) Release(a *Account) {
	a.Return(r.charged)
	r.charged = 0
}
