// Package wire moves bytes between a client and its server. The packages below
// it know the messages of one protocol each. None of them knows SQL.
//
// A Link starts as two ordinary blocking connections, for the handshakes. Run
// then hands it to a Driver, which runs the link's tasks as coroutines: each is
// straight-line code that seems to block, and only one runs at a time. So the
// tasks of a link share state with no locks, and a message crosses the proxy
// with one read, at most one write and no hand-off between threads.
package wire

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

const (
	// workPerTurn keeps a busy link from starving the others on its thread.
	workPerTurn = time.Millisecond
	// linger is how long the last words of a link may take to go out.
	linger = 5 * time.Second
)

// ErrAborted is what a link's tasks get after Abort.
var ErrAborted = errors.New("connection closed by the proxy")

// A Link is a client's connection and the server connection that belongs to it.
// Drain and Abort are for any goroutine. All else is for the goroutine that
// calls Run and, while that waits, for the tasks.
type Link struct {
	Client *Conn
	Server *Conn // nil until Dial

	driver   Driver
	memory   *budget.Account
	running  bool
	tasks    []*task
	current  *task
	alive    int // tasks that have not returned
	woken    bool
	cutOff   bool      // aborted or expired when this turn began
	busyFrom time.Time // when this turn first looked at the clock
	putOff   bool      // a read or a Yield waits for the next turn
	err      error
	deadline time.Time
	timer    *time.Timer
	done     chan struct{}

	draining, aborted, expired atomic.Bool

	mu     sync.Mutex
	nudge  func()     // asks the driver for a turn; nil unless running
	opened []net.Conn // for Abort to close while not running
}

type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	over   bool
}

// NewLink takes over a client's connection.
func NewLink(client net.Conn, driver Driver) *Link {
	l := &Link{driver: driver, opened: []net.Conn{client}}
	l.Client = &Conn{link: l, side: Client, sock: blockingSocket{client}}
	return l
}

// Network returns the network of an address from the policy: a path is a Unix socket.
func Network(address string) string {
	if strings.HasPrefix(address, "/") {
		return "unix"
	}
	return "tcp"
}

// Dial connects the link to its server, within the link's deadline.
func (l *Link) Dial(ctx context.Context, address string) error {
	dialer := net.Dialer{Deadline: l.deadline}
	var conn net.Conn
	var err error
	// Dialling grows a stack, and this goroutine's lasts as long as the link.
	var dialing sync.WaitGroup
	dialing.Go(func() { conn, err = dialer.DialContext(ctx, Network(address), address) })
	dialing.Wait()
	if err != nil {
		return &Error{Server, err}
	}
	l.mu.Lock()
	l.opened = append(l.opened, conn)
	l.mu.Unlock()
	l.Server = &Conn{link: l, side: Server, sock: blockingSocket{conn}}
	if l.aborted.Load() {
		return ErrAborted
	}
	return conn.SetDeadline(l.deadline)
}

// SetDeadline makes every wait fail with os.ErrDeadlineExceeded from t on. The zero time means never.
func (l *Link) SetDeadline(t time.Time) {
	l.deadline = t
	if !l.running {
		for _, conn := range l.opened {
			_ = conn.SetDeadline(t) // fails only on a closed connection, as its next use will
		}
		return
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	l.expired.Store(false)
	if !t.IsZero() {
		l.timer = time.AfterFunc(time.Until(t), func() { l.signal(&l.expired) })
	}
}

// overdue returns the error that a wait before Run would end in at once, if any.
func (l *Link) overdue() error {
	switch {
	case l.aborted.Load():
		return ErrAborted
	case !l.deadline.IsZero() && time.Now().After(l.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Drain makes Draining true, and wakes the tasks to see it.
func (l *Link) Drain() { l.signal(&l.draining) }

// Draining reports whether the link should end at its next transaction boundary.
func (l *Link) Draining() bool { return l.draining.Load() }

// Abort ends the link at once.
func (l *Link) Abort() {
	l.signal(&l.aborted)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.opened {
		_ = conn.Close()
	}
}

func (l *Link) signal(flag *atomic.Bool) {
	flag.Store(true)
	l.askForTurn()
}

// askForTurn is for any goroutine.
func (l *Link) askForTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.nudge != nil {
		l.nudge()
	}
}

// Close sends what is still queued and closes both legs. After Run it has nothing left to do.
func (l *Link) Close() {
	if !l.running {
		l.SetDeadline(time.Now().Add(linger))
		l.flush()
		l.Abort()
	}
}

// Run runs the tasks until all have returned, sends what they left queued, and
// closes both legs. The first error, or panic, fails every wait of the other
// tasks, and is the result.
func (l *Link) Run(tasks ...func() error) error {
	l.flush()
	l.mu.Lock()
	turns, err := l.driver.adopt(l)
	if err != nil {
		l.mu.Unlock()
		return err
	}
	l.opened, l.running, l.done = nil, true, make(chan struct{})
	for _, run := range tasks {
		t := new(task)
		t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
			t.yield = yield
			err := protect(run)
			if l.err == nil {
				l.err = err
			}
		})
		l.tasks = append(l.tasks, t)
	}
	l.SetDeadline(l.deadline)
	l.nudge = turns.nudge // last: from here on a Drain can give the tasks a turn
	l.mu.Unlock()
	turns.start()
	<-l.done
	return l.err
}

func protect(run func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = &PanicError{fmt.Sprint(p), debug.Stack()}
		}
	}()
	return run()
}

// A PanicError is a panic in a task. It ends that task's link and no other.
type PanicError struct {
	Value string
	Stack []byte
}

func (e *PanicError) Error() string { return "panic: " + e.Value }

// Park suspends the calling task until something may have changed: bytes came
// or left, another task called Wake, or the link began to drain. Callers loop
// on their own condition. It fails once the link is ending.
func (l *Link) Park() error {
	if l.err == nil {
		l.current.yield(struct{}{})
	}
	return l.err
}

// ParkUntil is Park that returns at t at the latest.
func (l *Link) ParkUntil(t time.Time) error {
	alarm := time.AfterFunc(time.Until(t), l.askForTurn)
	defer alarm.Stop()
	return l.Park()
}

// Wake gives the link's other tasks a turn before it next waits.
func (l *Link) Wake() { l.woken = true }

// Yield lets other links run, if this one has been working for a millisecond. Otherwise it costs
// one reading of the clock, so a long loop can call it on every pass. The link's other tasks may
// run meanwhile. It fails once the link is ending.
func (l *Link) Yield() error {
	if l.running && l.hasHadItsTurn() {
		l.putOff = true
		for l.putOff && l.err == nil {
			l.current.yield(struct{}{})
		}
	}
	return l.err
}

// hasHadItsTurn counts from its first call in a turn, so a turn with one message reads no clock.
func (l *Link) hasHadItsTurn() bool {
	if l.busyFrom.IsZero() {
		l.busyFrom = time.Now()
		return false
	}
	return time.Since(l.busyFrom) >= workPerTurn
}

// Offload runs work on a goroutine of its own, so that other links are not kept
// waiting for it. The link's other tasks go on, so work must not share state with them.
// Only so much work runs at once, so it may have to wait its turn.
func (l *Link) Offload(work func()) { l.offload(statementGate(), work) }

// OffloadLogin is Offload for the cryptography of a login. It may be called before Run too.
func (l *Link) OffloadLogin(work func()) {
	if l.running {
		l.offload(loginGate(), work)
		return
	}
	leave := loginGate().enter()
	defer leave()
	work()
}

func (l *Link) offload(g gate, work func()) {
	var finished atomic.Bool
	var failure error
	go func() {
		leave := g.enter()
		failure = protect(func() error { work(); return nil })
		leave()
		l.signal(&finished)
	}()
	for !finished.Load() {
		l.current.yield(struct{}{})
	}
	if p, ok := errors.AsType[*PanicError](failure); ok {
		panic(p.Value + "\n" + string(p.Stack))
	}
}

// flush sends what it can on both legs, and reports whether nothing is left.
func (l *Link) flush() bool {
	clear := true
	for _, c := range [...]*Conn{l.Client, l.Server} {
		switch {
		case c == nil:
		case !c.send():
			clear = false
		case c.stalled:
			c.stalled, l.woken = false, true
		}
	}
	return clear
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
	l.busyFrom, l.putOff = time.Time{}, false
	l.Client.hasRead, l.Server.hasRead = false, false
	l.cutOff = l.aborted.Load() || l.expired.Load()
	if l.cutOff && l.err == nil {
		l.err = os.ErrDeadlineExceeded
		if l.aborted.Load() {
			l.err = ErrAborted
		}
	}
	l.resumeTasks()
}

func (l *Link) resumeTasks() {
	l.woken = true
	for l.woken {
		l.woken, l.alive = false, 0
		for _, t := range l.tasks {
			if t.over {
				continue
			}
			l.current = t
			_, parked := t.resume()
			if parked {
				l.alive++
			} else {
				t.over, l.woken = true, true
			}
		}
	}
}

// endTurn sends what is still queued, and runs the tasks that were waiting for that.
func (l *Link) endTurn() progress {
	flushed := l.flush()
	for l.woken {
		l.resumeTasks()
		flushed = l.flush()
	}
	switch {
	case l.alive > 0 && l.putOff:
		return runnable
	case l.alive > 0:
		return waiting
	case flushed || l.cutOff:
		return finished
	case l.tasks != nil:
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
	l.Client.sock.close()
	l.Server.sock.close()
	l.memory.Close()
	close(l.done)
}
