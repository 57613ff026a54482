package budget

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
)

const MiB = 1 << 20

// A client is an account whose goroutine parks on a channel.
type client struct {
	*Account
	woken chan struct{}
}

func open(b *Budget) *client {
	c := &client{woken: make(chan struct{}, 1)}
	c.Account = b.Open(func() {
		select {
		case c.woken <- struct{}{}:
		default:
		}
	})
	return c
}

func (c *client) park(deadline time.Time) error {
	select {
	case <-c.woken:
	case <-time.After(time.Until(deadline)):
	}
	return nil
}

var errWouldWait = errors.New("it would wait")

func (c *client) try(n int) error { return c.Reserve(n, func(time.Time) error { return errWouldWait }) }

// queue returns once the client waits for n bytes.
func (c *client) queue(n int) <-chan error {
	return c.start(func(park func(time.Time) error) error { return c.Reserve(n, park) })
}

// start returns once ask has parked or returned.
func (c *client) start(ask func(park func(time.Time) error) error) <-chan error {
	done, waiting := make(chan error, 1), make(chan struct{})
	signal := sync.OnceFunc(func() { close(waiting) })
	go func() {
		done <- ask(func(deadline time.Time) error { signal(); return c.park(deadline) })
		signal()
	}()
	<-waiting
	return done
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantShortage(t *testing.T, err error, words string) {
	t.Helper()
	_, short := errors.AsType[*Shortage](err)
	if !short || !strings.Contains(err.Error(), words) || !strings.Contains(err.Error(), "limits.memory") {
		t.Fatalf("got %v, want a shortage that says %q", err, words)
	}
}

func TestWaitersAreServedInOrder(t *testing.T) {
	b := New(80 * MiB)
	holder, large, later := open(b), open(b), open(b)
	must(t, holder.try(40*MiB))
	largeDone := large.queue(68 * MiB)
	laterDone := later.queue(5 * MiB) // It would fit now, and a stream of such would starve the other.
	holder.Release()
	must(t, <-largeDone)
	if b.Used() != 68*MiB {
		t.Fatalf("%d MiB are used", b.Used()/MiB)
	}
	large.Release()
	must(t, <-laterDone)
}

func TestModestStatementsPassAHugeOne(t *testing.T) {
	b := New(80 * MiB)
	holder := open(b)
	must(t, holder.try(70*MiB))
	done := open(b).queue(70 * MiB)
	for range 5 {
		must(t, open(b).try(2*MiB))
	}
	if err := open(b).try(2 * MiB); !errors.Is(err, errWouldWait) {
		t.Fatalf("past the limit: %v", err)
	}
	holder.Release()
	must(t, <-done)
}

func TestModestStatementsCanUseTheWholeBudget(t *testing.T) {
	b := New(80 * MiB)
	for range 40 {
		must(t, open(b).try(2*MiB))
	}
}

func TestWhatCanNeverFitDoesNotWait(t *testing.T) {
	b := New(80 * MiB)
	wantShortage(t, open(b).try(71*MiB), "too large")
	open(b).Keep(30 * MiB)
	wantShortage(t, open(b).try(41*MiB), "prepared statements")
}

func TestAWaitEndsAndLetsTheNextOneIn(t *testing.T) {
	b := New(80 * MiB)
	must(t, open(b).try(40*MiB))
	var behind <-chan error
	err := open(b).Reserve(60*MiB, func(time.Time) error {
		behind = open(b).queue(5 * MiB)
		return errWouldWait
	})
	if !errors.Is(err, errWouldWait) {
		t.Fatal(err)
	}
	must(t, <-behind)
	b.longestWait = time.Millisecond
	wantShortage(t, <-open(b).queue(60*MiB), "too long")
}

func TestARaisedLimitServesTheWaiters(t *testing.T) {
	b := New(80 * MiB)
	must(t, open(b).try(40*MiB))
	done := open(b).queue(60 * MiB)
	b.SetLimit(160 * MiB)
	must(t, <-done)
}

func TestAStallMattersOnlyToWaiters(t *testing.T) {
	b := New(80 * MiB)
	holder := open(b)
	must(t, errors.Join(holder.try(40*MiB), holder.Stalled()))
	done := open(b).queue(60 * MiB)
	wantShortage(t, holder.Stalled(), "stalled")
	holder.Close()
	must(t, <-done)
}

func TestPreparedTextsKeepAtMostHalf(t *testing.T) {
	b := New(80 * MiB)
	first, second := open(b), open(b)
	must(t, first.RoomToKeep(40*MiB))
	first.Keep(40 * MiB)
	must(t, errors.Join(second.RoomToKeep(Free-1), first.RoomToKeep(40*MiB)))
	wantShortage(t, second.RoomToKeep(Free), "half")
	first.Close()
	must(t, second.RoomToKeep(40*MiB))
}

func TestOrdinaryTrafficTakesNoLock(t *testing.T) {
	b := New(80 * MiB)
	c := open(b)
	b.mu.Lock()
	defer b.mu.Unlock()
	allocations := testing.AllocsPerRun(10, func() {
		var result Result
		must(t, result.Cover(c.Account, Free))
		result.Release(c.Account)
		must(t, c.RoomToKeep(Free-1))
		must(t, c.CoverWork(Free, nil))
		c.Keep(Free - 1)
		c.Release()
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestRivalsNeverHoldMoreThanTheLimit(t *testing.T) {
	const limit = 80 * MiB
	b := New(limit)
	var clients sync.WaitGroup
	for seed := range uint64(12) {
		clients.Go(func() {
			c, random := open(b), rand.New(rand.NewPCG(seed, 0))
			for range 300 {
				if err := c.Reserve(random.IntN(64*MiB>>random.IntN(8)), c.park); err != nil {
					t.Error(err)
				}
				var result Result
				_ = result.Cover(c.Account, random.IntN(4*MiB)) // It may find no room.
				if used := b.Used(); used > limit {
					t.Errorf("%d bytes are used", used)
				}
				c.Release()
			}
		})
	}
	clients.Wait()
	if b.Used() != 0 {
		t.Errorf("%d bytes are left", b.Used())
	}
}
