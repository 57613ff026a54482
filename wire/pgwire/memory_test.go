package pgwire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

func isShortage(err error) bool {
	_, short := errors.AsType[*budget.Shortage](err)
	return short
}

// start runs a relay's task in the background. The test does not end before it has.
func start(t *testing.T, r *Relay, task func() error) <-chan error {
	done, ended := make(chan error, 1), make(chan struct{})
	go func() { done <- r.run(task); close(ended) }()
	t.Cleanup(func() { r.link.Abort(); <-ended })
	return done
}

// feed writes in the background, until the relay has read it all or has gone.
func feed(conn net.Conn, data []byte) { go func() { _, _ = conn.Write(data) }() }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func TestAPipelineThatOutrunsItsRepliesWaitsAndThenGoesOn(t *testing.T) {
	const count = 3 * maxBacklog / 48
	for name, c := range map[string]struct{ request, reply []byte }{
		"Syncs":            {message(Sync, ""), message(readyForQuery, "I")},
		"a batch, no Sync": {message(Close, "P\x00"), message(closeComplete, "")},
	} {
		t.Run(name, func(t *testing.T) {
			r, client, server := newRig(t).connect(t)
			feed(client, bytes.Repeat(c.request, count))
			heaviest := 0
			full := make(chan struct{})
			signalFull := sync.OnceFunc(func() { close(full) })
			done := start(t, r, func() error {
				for range count {
					if err := r.forwardNext(nil); err != nil {
						return err
					}
					heaviest = max(heaviest, r.owed.weight)
					if heaviest >= maxBacklog {
						signalFull()
					}
				}
				return r.AwaitAll()
			})
			// The server reads all that it is sent. It answers once the queue is full, and only when asked to flush.
			go func() {
				owed := 0
				for in := bufio.NewReader(server); ; {
					whole, err := readWhole(in)
					if err != nil {
						return
					}
					if Type(whole[0]) != Flush {
						owed++
					}
					select {
					case <-full:
						if Type(whole[0]) != Close {
							_, _ = server.Write(bytes.Repeat(c.reply, owed))
							owed = 0
						}
					default:
					}
				}
			}()
			received, err := io.ReadAll(client)
			must(t, errors.Join(err, <-done))
			if !bytes.Equal(received, bytes.Repeat(c.reply, count)) || heaviest > maxBacklog+48 {
				t.Errorf("the client got %d replies of %d, and the queue weighed %d", len(received)/len(c.reply), count, heaviest)
			}
		})
	}
}

func TestALargeMessageIsChargedWhileItsWatcherHoldsIt(t *testing.T) {
	const size = 1 << 20
	r, client, server := newRig(t).connect(t)
	memory := budget.New(8 * size)
	r.link.SetBudget(memory)
	feed(client, bytes.Repeat(message(Query, strings.Repeat("x", size)), 2))
	go func() {
		for _, err := readWhole(server); err == nil; _, err = readWhole(server) {
			_, _ = server.Write(message(readyForQuery, "I"))
		}
	}()
	must(t, r.run(func() error {
		for request, pinned := range map[*Request]int{nil: 0, new(Request): budget.Copies * size} {
			h, _ := r.Next()
			body, err := r.Take(h)
			if err != nil {
				return err
			}
			charged := memory.Used()
			err = r.Send(Query, body, request)
			r.EndMessage(0)
			if charged != budget.Copies*size || memory.Used() != pinned {
				t.Errorf("%d bytes were charged, and %d once it was sent", charged, memory.Used())
			}
			if err := errors.Join(err, r.AwaitAll()); err != nil || memory.Used() != 0 {
				t.Errorf("%v, with %d bytes still charged", err, memory.Used())
			}
		}
		return nil
	}))
}

func TestAStalledMessageGivesWayAndLeavesItsSessionInStep(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	g, memory := newRig(t), budget.New(3*size)
	large := message(Query, strings.Repeat("x", size))
	stalled, stalledClient, _ := g.connect(t)
	other, otherClient, _ := g.connect(t)
	stalled.link.SetBudget(memory)
	other.link.SetBudget(memory)

	_, _ = stalledClient.Write(large[:100])
	stalledDone := start(t, stalled, func() error {
		h, _ := stalled.Next()
		if _, err := stalled.Take(h); !isShortage(err) {
			t.Errorf("Take returned %v", err)
		}
		err := stalled.Drop(h)
		if h, _ := stalled.Next(); h.Type != Sync {
			t.Errorf("the next message is %+v", h)
		}
		return err
	})
	eventually(t, "the reservation", func() bool { return memory.Used() > 0 })
	feed(otherClient, large)
	must(t, <-start(t, other, func() error {
		h, _ := other.Next()
		_, err := other.Take(h)
		return err
	}))
	feed(stalledClient, append(large[100:], message(Sync, "")...))
	must(t, <-stalledDone)
	if memory.Used() != 0 {
		t.Errorf("links that have ended hold %d bytes", memory.Used())
	}
}

func TestHeldResultsStopAtTheBudget(t *testing.T) {
	rows := bytes.Repeat(message(dataRow, strings.Repeat("x", 1000)), 200)
	for limit, short := range map[int]bool{1 << 20: false, 400 << 10: true} {
		r, client, server := newRig(t).connect(t)
		memory := budget.New(limit)
		r.link.SetBudget(memory)
		feed(client, message(Query, ""))
		go func() {
			_, _ = readWhole(server)
			_, _ = server.Write(append(bytes.Clone(rows), message(readyForQuery, "I")...))
		}()
		must(t, r.run(func() error {
			request := &Request{Audience: ToHold, OwnReady: true}
			h, _ := r.Next()
			err := errors.Join(r.Forward(h, request), r.Await(request))
			if request.Overflowed != short || isShortage(request.Shortage) != short || memory.Used() < len(request.Held) {
				t.Errorf("within %d bytes, %d are held and %d charged: %v", limit, len(request.Held), memory.Used(), request.Shortage)
			}
			r.EndMessage(0)
			if memory.Used() != 0 {
				t.Errorf("%d bytes are still charged", memory.Used())
			}
			return err
		}))
	}
}

func TestALargeErrorIsCutOnlyIfTheBudgetHasNoRoom(t *testing.T) {
	withText := func(text string) []byte {
		return slices.Concat(message(errorResponse, "SERROR\x00C22P02\x00Mbad: "+text+"\x00P8\x00\x00"), message(readyForQuery, "I"))
	}
	whole := withText(strings.Repeat("é", 200<<10))
	for limit, want := range map[int][]byte{4 << 20: whole, 1 << 20: withText("... (cut by fenceproxy: limits.memory)")} {
		r, client, server := newRig(t).connect(t)
		memory := budget.New(limit)
		r.link.SetBudget(memory)
		feed(client, message(Query, ""))
		go func() {
			_, _ = readWhole(server)
			_, _ = server.Write(whole)
		}()
		done := start(t, r, func() error {
			err := errors.Join(r.forwardNext(nil), r.AwaitAll())
			if memory.Used() != 0 {
				t.Errorf("%d bytes are still charged", memory.Used())
			}
			return err
		})
		received, err := io.ReadAll(client)
		must(t, errors.Join(err, <-done))
		if !bytes.Equal(received, want) {
			t.Errorf("within %d bytes the client got %.99q", limit, received)
		}
	}
}
