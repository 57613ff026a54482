package catalog

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/policy"
)

const ttl = 8 * time.Second

var notes = policy.TableName{Name: "notes"}

// A world is a server, the proxy's cache and a clock.
type world struct {
	*testing.T
	cache  Cache[string]
	policy *policy.Policy
	now    time.Time
	// version is that of the server's tables.
	version int
	// resolves and fetches count the questions since the last call of expect.
	resolves, fetches int
}

func newPolicy() *policy.Policy {
	return &policy.Policy{Limits: policy.Limits{CatalogTTL: ttl, CacheSize: 1 << 20}}
}

func newWorld(t *testing.T) *world { return &world{T: t, policy: newPolicy(), now: time.Unix(1e9, 0)} }

// A client is a session, and what its server would answer.
type client struct {
	Session[string]
	world *world
	scope Scope
	holds Holds
	err   error
	// duringFetch runs while the server is being asked.
	duringFetch func()
}

func (w *world) connect(scope Scope, holds Holds) *client {
	return &client{Session: w.cache.Session("db:1", "app"), world: w, scope: scope, holds: holds}
}

func (c *client) Resolve(policy.TableName) (Scope, error) {
	c.world.resolves++
	return c.scope, c.err
}

func (c *client) Fetch(policy.TableName) (Answer[string], error) {
	c.world.fetches++
	facts := fmt.Sprint(c.scope, c.world.version)
	if c.duringFetch != nil {
		c.duringFetch()
	}
	return Answer[string]{Facts: facts, Holds: c.holds}, c.err
}

// sees looks the table up. Its facts spell the scope and the version that they were read in.
func (c *client) sees(want string) {
	c.world.Helper()
	got, err := c.Lookup(notes, c.world.policy, c.world.now, c)
	if err != nil || got != want {
		c.world.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func (w *world) expect(resolves, fetches int) {
	w.Helper()
	if w.resolves != resolves || w.fetches != fetches {
		w.Fatalf("asked for %d scopes and %d tables, want %d and %d", w.resolves, w.fetches, resolves, fetches)
	}
	w.resolves, w.fetches = 0, 0
}

func TestAPoolAsksOnceForEachTTL(t *testing.T) {
	w := newWorld(t)
	var pool []*client
	for i := range 1000 {
		pool = append(pool, w.connect("a", InScope))
		pool[i].sees("a0")
	}
	w.expect(1000, 1)

	w.version++
	w.now = w.now.Add(ttl)
	for _, c := range pool {
		c.sees("a1")
	}
	w.expect(0, 1)
}

func TestOneSessionRenewsWhileTheOthersGoOn(t *testing.T) {
	w := newWorld(t)
	first, second := w.connect("a", InScope), w.connect("a", InScope)
	first.sees("a0")
	second.sees("a0")
	w.expect(2, 1)

	w.version++
	w.now = w.now.Add(ttl - time.Millisecond)
	first.duringFetch = func() { second.sees("a0") }
	first.sees("a1")
	w.expect(0, 1)

	w.now = w.now.Add(time.Millisecond)
	second.sees("a1")
	w.expect(0, 0)
}

func TestARenewalThatHangsDoesNotStretchTheTTL(t *testing.T) {
	w := newWorld(t)
	first, second := w.connect("a", InScope), w.connect("a", InScope)
	first.sees("a0")
	second.sees("a0")

	w.now = w.now.Add(ttl - time.Millisecond)
	first.duringFetch = func() {
		w.version++
		w.now = w.now.Add(time.Millisecond)
		second.sees("a1")
	}
	first.sees("a0")
}

func TestFactsStayWithinTheirScopeLoginAndServer(t *testing.T) {
	w := newWorld(t)
	w.connect("a", InAnyScope).sees("a0")
	w.version++
	w.connect("b", InAnyScope).sees("b1")
	for _, session := range []Session[string]{w.cache.Session("db:1", "admin"), w.cache.Session("db:2", "app")} {
		(&client{Session: session, world: w, scope: "a"}).sees("a1")
	}
}

func TestWhatIsNotShared(t *testing.T) {
	for _, c := range []struct {
		scope Scope
		holds Holds
		// again is how many tables the same session asks for on its second lookup.
		again int
	}{{"a", Once, 1}, {"a", InSession, 0}, {Private, InAnyScope, 0}} {
		w := newWorld(t)
		first := w.connect(c.scope, c.holds)
		first.sees(string(c.scope) + "0")
		w.expect(1, 1)
		first.sees(string(c.scope) + "0")
		w.expect(c.again, c.again)

		w.version++
		w.connect(c.scope, c.holds).sees(string(c.scope) + "1")
		first.Doubt()
		first.sees(string(c.scope) + "1")
	}
}

func TestUnseenCodeMayHaveChangedTheScope(t *testing.T) {
	w := newWorld(t)
	c := w.connect("a", InScope)
	c.sees("a0")
	w.expect(1, 1)

	c.Doubt()
	if facts, known := c.Known(notes, w.policy, w.now); known {
		t.Fatalf("%q is known with no question", facts)
	}
	c.sees("a0")
	c.sees("a0")
	w.expect(1, 0)

	c.scope = "b"
	c.Doubt()
	c.sees("b0")
	w.expect(1, 1)
}

func TestFactsThatHoldInAnyScopeSurviveDoubt(t *testing.T) {
	w := newWorld(t)
	c := w.connect("a", InAnyScope)
	c.sees("a0")
	w.expect(1, 1)
	c.scope = "b"
	c.Doubt()
	c.sees("a0")
	w.expect(0, 0)

	// What the session fetches next must not be filed under the scope that it has left.
	w.now = w.now.Add(ttl)
	c.sees("b0")
	w.connect("a", InAnyScope).sees("a0")

	c.scope = "c"
	c.Forget()
	c.sees("c0")
}

func TestDoubtOutlastsFactsThatHeldInAnyScope(t *testing.T) {
	w := newWorld(t)
	c := w.connect("a", InAnyScope)
	c.sees("a0")
	c.scope = "b"
	c.Doubt()

	w.now = w.now.Add(ttl)
	w.connect("a", InScope).sees("a0")
	c.sees("b0")
}

func TestWhatOutdatesEverySession(t *testing.T) {
	for name, outdate := range map[string]func(w *world, c *client){
		"DDL":           func(w *world, _ *client) { w.cache.Outdate() },
		"a reload":      func(w *world, _ *client) { w.policy = newPolicy() },
		"a stale guard": func(_ *world, c *client) { c.Disprove(notes) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			first, second := w.connect("a", InAnyScope), w.connect("a", InAnyScope)
			first.sees("a0")
			second.sees("a0")
			w.version++
			outdate(w, first)
			second.sees("a1")
			first.sees("a1")
			w.expect(2, 2)
		})
	}
}

func TestDDLDuringAFetchOutdatesItsAnswer(t *testing.T) {
	w := newWorld(t)
	c := w.connect("a", InAnyScope)
	c.duringFetch = func() {
		w.version++
		w.cache.Outdate()
	}
	c.sees("a0")
	w.connect("a", InAnyScope).sees("a1")
}

func TestAFailedLookupIsTheCallersErrorAndLeavesNothing(t *testing.T) {
	killed := errors.New("killed")
	w := newWorld(t)
	c := w.connect("a", InAnyScope)
	for _, fail := range []func(){
		func() { c.err = killed },
		func() { c.duringFetch = func() { c.err = killed } },
	} {
		fail()
		if _, err := c.Lookup(notes, w.policy, w.now, c); !errors.Is(err, killed) {
			t.Fatalf("got %v, want the source's error", err)
		}
		c.err, c.duringFetch = nil, nil
	}
	w.version++
	c.sees("a1")
}

func TestASessionRemembersABoundedNumberOfNames(t *testing.T) {
	w := newWorld(t)
	c := w.connect("a", InScope)
	for i := range 3 * maxNames {
		if _, err := c.Lookup(policy.TableName{Name: fmt.Sprint(i)}, w.policy, w.now, c); err != nil {
			t.Fatal(err)
		}
	}
	if len(c.entries) > maxNames {
		t.Errorf("it holds %d names", len(c.entries))
	}
}

func BenchmarkKnown(b *testing.B) {
	w := &world{policy: newPolicy(), now: time.Now()}
	c := w.connect("a", InScope)
	if _, err := c.Lookup(notes, w.policy, w.now, c); err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		c.Known(notes, w.policy, w.now)
	}
}
