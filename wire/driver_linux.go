package wire

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// NewDriver returns the fastest driver that this system has.
//
// On Linux that is a few epoll loops. With 16 busy clients a loop relays about 15% more selects
// than a goroutine for each direction, and 7% more than turns given by the runtime's own poller,
// since one wake-up and one send serve many links.
//
// The loops take half the processors: the rest do handshakes and heavy statements, and while one
// is idle the runtime leaves a loop its processor during epoll_wait. On two processors a second
// loop adds nothing to the rate of selects and up to 5% to that of upserts, but it costs a sixth
// more CPU time for each, and the slowest statements take a quarter longer or more.
func NewDriver() (Driver, error) {
	d := new(epollDriver)
	for range max(1, runtime.GOMAXPROCS(0)/2) {
		l, err := newLoop()
		if err != nil {
			d.Close()
			return nil, fmt.Errorf("set up epoll: %w", err)
		}
		d.loops = append(d.loops, l)
		d.running.Go(l.run)
	}
	return d, nil
}

type epollDriver struct {
	loops   []*loop
	next    atomic.Uint32
	running sync.WaitGroup
}

func (d *epollDriver) Close() {
	for _, l := range d.loops {
		l.post(nil)
	}
	d.running.Wait()
	for _, l := range d.loops {
		_, _ = unix.Close(l.epoll), unix.Close(l.wakeFD)
		l.batch.close()
	}
}

func (d *epollDriver) adopt(link *Link) (schedule, error) {
	m := &member{loop: d.loops[int(d.next.Add(1))%len(d.loops)], link: link}
	for i, c := range [...]*Conn{link.Client, link.Server} {
		fd, err := duplicate(c.netConn())
		if err != nil {
			if i > 0 {
				m.socks[0].close()
			}
			return nil, &Error{c.side, err}
		}
		m.socks[i] = fdSocket{fd: fd, member: m}
	}
	for i, c := range [...]*Conn{link.Client, link.Server} {
		c.sock.close() // This takes the socket off the runtime's poller, which would wake a second thread.
		c.sock = &m.socks[i]
	}
	return m, nil
}

// A member is a link on a loop.
type member struct {
	loop               *loop
	link               *Link
	socks              [2]fdSocket
	joined, due, ended bool
}

func (m *member) start() { m.loop.post(m) }
func (m *member) nudge() { m.loop.post(m) }

// A loop gives turns to its members, all on one goroutine.
type loop struct {
	epoll, wakeFD int
	socks         map[int32]*fdSocket
	due           []*member
	batch         batch
	stopped       bool

	mu     sync.Mutex
	posted []*member // A nil member asks the loop to stop.
}

func newLoop() (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(err, unix.Close(epoll))
	}
	l := &loop{epoll: epoll, wakeFD: wakeFD, socks: map[int32]*fdSocket{}}
	if err := l.watch(unix.EPOLL_CTL_ADD, wakeFD, 0); err != nil {
		return nil, errors.Join(err, unix.Close(epoll), unix.Close(wakeFD))
	}
	l.batch.open()
	return l, nil
}

// watch is edge-triggered, so a socket that nobody is reading costs no wake-ups.
func (l *loop) watch(op, fd int, more uint32) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET | more, Fd: int32(fd)}
	return unix.EpollCtl(l.epoll, op, fd, &event)
}

func (l *loop) post(m *member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.posted = append(l.posted, m)
	if len(l.posted) == 1 {
		// Each write to the eventfd is an event of its own, so its counter is never read. Only 2^64 writes would fill it.
		_, _ = unix.Write(l.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}

// rescheduleEvery is less than the 10 ms after which the runtime preempts a goroutine. Its monitor
// thread would also take the loop's processor during epoll_wait, and then poll every 20 µs for a
// while. That costs a lone client about 2.5% of its rate.
const rescheduleEvery = 5 * time.Millisecond

func (l *loop) run() {
	var events [128]unix.EpollEvent
	var round []*member
	rescheduled := time.Now()
	for !l.stopped {
		if time.Since(rescheduled) > rescheduleEvery {
			runtime.Gosched()
			rescheduled = time.Now()
		}
		timeout := -1
		if len(l.due) > 0 {
			timeout = 0
		}
		n, err := unix.EpollWait(l.epoll, events[:], timeout)
		if err != nil && !errors.Is(err, unix.EINTR) {
			panic(fmt.Sprintf("epoll_wait: %v", err)) // Any error but EINTR means a bad argument.
		}
		for _, event := range events[:max(n, 0)] {
			if sock := l.socks[event.Fd]; sock != nil {
				sock.notice(event.Events)
				l.markDue(sock.member)
			} else if int(event.Fd) == l.wakeFD {
				l.takePosted()
			}
		}
		round, l.due = l.due, round[:0]
		l.runRound(round)
		clear(round)
	}
}

func (l *loop) takePosted() {
	l.mu.Lock()
	posted := l.posted
	l.posted = nil
	l.mu.Unlock()
	for _, m := range posted {
		if m == nil {
			l.stopped = true
		} else {
			l.markDue(m)
		}
	}
}

// markDue gives m a turn in the next round.
func (l *loop) markDue(m *member) {
	if !m.due && !m.ended {
		m.due = true
		l.due = append(l.due, m)
	}
}

// runRound gives each member a turn. None sends until all have run, so that one system call sends for all.
func (l *loop) runRound(round []*member) {
	for _, m := range round {
		m.due = false
		if !m.joined {
			l.join(m)
		}
		m.link.beginTurn()
	}
	for _, m := range round {
		l.batch.add(m.link.Client, &m.socks[0])
		l.batch.add(m.link.Server, &m.socks[1])
	}
	l.batch.send()
	for _, m := range round {
		l.endTurn(m)
	}
}

func (l *loop) endTurn(m *member) {
	switch m.link.endTurn() {
	case runnable:
		l.markDue(m)
	case finished:
		m.ended = true
		for i := range m.socks {
			delete(l.socks, int32(m.socks[i].fd))
		}
		m.link.release()
	case waiting:
	}
}

func (l *loop) join(m *member) {
	m.joined = true
	for i := range m.socks {
		sock := &m.socks[i]
		l.socks[int32(sock.fd)] = sock
		if err := l.watch(unix.EPOLL_CTL_ADD, sock.fd, 0); err != nil {
			m.link.err = fmt.Errorf("epoll_ctl: %w", err)
		}
	}
}
