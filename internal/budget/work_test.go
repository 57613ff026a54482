package budget

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

func (c *client) tryWork(size int) error {
	return c.CoverWork(size, func(time.Time) error { return errWouldWait })
}

// queueWork returns once the client waits for its work to be covered.
func (c *client) queueWork(size int) <-chan error {
	return c.start(func(park func(time.Time) error) error { return c.CoverWork(size, park) })
}

func TestStatementsThatFillTheBudgetCanBePlanned(t *testing.T) {
	b := New(80 * MiB)
	first, second := open(b), open(b)
	must(t, errors.Join(first.try(35*MiB), second.try(35*MiB), first.tryWork(30*MiB)))
	done := second.queueWork(30 * MiB)
	must(t, open(b).tryWork(MiB)) // What fits does not wait behind what does not.
	first.Release()
	must(t, <-done)
	if b.Used() != 66*MiB {
		t.Errorf("%d MiB are used", b.Used()/MiB)
	}
}

func TestWorkDoesNotWaitForWhatCannotCome(t *testing.T) {
	b := New(80 * MiB)
	wantShortage(t, open(b).tryWork(41*MiB), "in parts")

	first, second := open(b), open(b)
	must(t, errors.Join(first.tryWork(15*MiB), second.tryWork(15*MiB)))
	done := first.queueWork(30 * MiB)
	wantShortage(t, second.tryWork(30*MiB), "other messages")
	second.Release()
	must(t, <-done)
}

func TestWorkThatGivesUpBlocksNothing(t *testing.T) {
	b := New(80 * MiB)
	first, second := open(b), open(b)
	must(t, errors.Join(first.tryWork(15*MiB), second.tryWork(15*MiB)))
	for _, c := range []*client{first, second} {
		if err := c.tryWork(30 * MiB); !errors.Is(err, errWouldWait) {
			t.Fatal(err)
		}
	}
}

func TestRivalsThatGrowTheirWorkNeverDeadlock(t *testing.T) {
	b := New(80 * MiB)
	b.longestWait = time.Hour
	var clients sync.WaitGroup
	for seed := range uint64(12) {
		clients.Go(func() {
			c, random := open(b), rand.New(rand.NewPCG(seed, 0))
			for range 300 {
				for range 4 {
					_ = c.CoverWork(c.Work()+random.IntN(10*MiB), c.park) // It may be told that it cannot wait.
				}
				if used := b.Used(); used > 40*MiB {
					t.Errorf("%d bytes are used", used)
				}
				c.Release()
			}
		})
	}
	clients.Wait()
	if b.Used() != 0 || b.work.blocked != 0 {
		t.Errorf("%d bytes are left, and %d blocked", b.Used(), b.work.blocked)
	}
}
