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
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// linger is how long a link that has ended may take to send what is still queued.
const linger = 5 * time.Second

// ErrAborted is what a link's tasks get after Abort.
var ErrAborted = errors.New("connection closed by the proxy")

// A Link is a client's connection and the server connection that belongs to it.
// Drain and Abort are for any goroutine. All else is for the goroutine that
// calls Run and, while that waits, for the tasks.
type Link struct {
	Client *Conn
	Server *Conn // nil until Dial

	driver  Driver
	memory  *budget.Account
	running bool
	tasks   []*task
	turn    turn
	// err is the first error of a task, or why the link was cut off. Every wait fails with it.
	err      error
	deadline time.Time
	timer    *time.Timer
	done     chan struct{}

	draining, aborted, expired atomic.Bool

	mu     sync.Mutex
	nudge  func()     // asks the driver for a turn; nil unless running
	opened []net.Conn // for Abort to close while not running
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
	// Dialling needs a large stack. On a goroutine of its own, that is freed long before the link ends.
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
			_ = conn.SetDeadline(t) // It fails only on a closed connection, whose next use fails too.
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

// askForTurn may be called from any goroutine.
func (l *Link) askForTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.nudge != nil {
		l.nudge()
	}
}

// Close sends what is still queued, closes both legs and gives back the link's memory.
// After Run it has nothing left to do.
func (l *Link) Close() {
	if !l.running {
		l.SetDeadline(time.Now().Add(linger))
		l.flush()
		l.Abort()
		l.memory.Close()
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
		l.tasks = append(l.tasks, l.newTask(run))
	}
	l.SetDeadline(l.deadline)
	// This comes last, because from here on a Drain can give the tasks a turn.
	l.nudge = turns.nudge
	l.mu.Unlock()
	turns.start()
	<-l.done
	return l.err
}
