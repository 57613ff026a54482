package pgwire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A step is something that a session does, for a message of the client's or by itself.
type step struct {
	fromClient []byte
	do         func(*play) error
}

// A play is one run of a script against the model.
type play struct {
	*Relay
	model *model
	// requests are all that were made, and forwarded those for a message of the client's.
	requests  []*Request
	forwarded map[string]*Request
	withheld  [][]byte // tags that the session rightly kept from the client
	silent    bool     // errors may have gone to nobody
	paused    bool
	problems  []string
}

func (p *play) request(request Request) *Request {
	request.Watcher = new(passThrough)
	p.requests = append(p.requests, &request)
	return &request
}

// plain forwards a message with no request.
func plain(t Type, body string) step {
	return step{message(t, body), func(p *play) error { return p.forwardNext(nil) }}
}

// watched forwards a message with a request. No two in a script may be alike.
func watched(t Type, body string) step {
	whole := message(t, body)
	return step{whole, func(p *play) error {
		p.forwarded[string(whole)] = p.request(Request{MayCopy: strings.Contains(body, "COPY")})
		return p.forwardNext(p.forwarded[string(whole)])
	}}
}

func statement(forward func(Type, string) step, sql string) []step {
	return []step{forward(Parse, "\x00"+sql), forward(Bind, sql), forward(Describe, "P"+sql), forward(Execute, sql)}
}

// lookup runs a statement of the proxy's own, and waits for it.
var lookup = step{do: func(p *play) error {
	request := p.request(Request{Audience: ToProxy})
	if err := errors.Join(p.Call(Call{SQL: "lookup"}, request), p.Await(request)); err != nil {
		return err
	}
	if !request.Failed && len(request.Rows) != 2 {
		p.problems = append(p.problems, fmt.Sprintf("a lookup succeeded with the rows %q", request.Rows))
	}
	return nil
}}

var trial = step{do: func(p *play) error {
	request := p.request(Request{Audience: ToProxy})
	return errors.Join(p.Try("trial", nil, request), p.Await(request))
}}

func unawaited(audience Audience) step {
	return step{do: func(p *play) error {
		p.silent = p.silent || audience == ToNobody
		return p.Call(Call{SQL: "unawaited"}, p.request(Request{Audience: audience}))
	}}
}

// held keeps back the results of a message until it has succeeded, as a verdict does.
func held(t Type, body string) step {
	return step{message(t, body), func(p *play) error {
		request := p.request(Request{Audience: ToHold, HoldTag: 1, OwnReady: t == Query})
		skipped := p.Skipping()
		if err := errors.Join(p.forwardNext(request), p.Await(request)); err != nil {
			return err
		}
		if request.Failed {
			p.withheld = append(p.withheld, request.Tag)
		} else if err := p.Say(request.Held, request.Tag); err != nil {
			return err
		}
		if t == Query && !skipped && !p.Skipping() {
			return p.SayReady()
		}
		return nil
	}}
}

var (
	syncStep  = plain(Sync, "")
	flushStep = plain(Flush, "")
	awaitAll  = step{do: func(p *play) error { return p.AwaitAll() }}
	copyData  = plain(CopyData, "row")
	copyDone  = plain(CopyDone, "")
)

func steps(s ...step) []step { return s }

var scripts = map[string][]step{
	"queries":       steps(plain(Query, "a;b"), watched(Query, "EMPTY"), plain(FunctionCall, ""), watched(Query, "c")),
	"a pipeline":    slices.Concat(statement(plain, "a"), statement(watched, "b"), steps(syncStep), statement(watched, "LIMIT"), steps(plain(Close, "P"))),
	"flushes":       steps(watched(Parse, "\x00a"), flushStep, flushStep, watched(Bind, "a"), flushStep, watched(Execute, "a"), flushStep, awaitAll),
	"a bare Flush":  steps(plain(Query, "a"), flushStep, watched(Query, "b"), awaitAll),
	"no Sync":       slices.Concat(statement(watched, "a"), steps(watched(Query, "b"), plain(Parse, "\x00c"), flushStep, plain(FunctionCall, ""), awaitAll)),
	"a description": steps(watched(Parse, "s\x00a"), watched(Describe, "Ss"), awaitAll, watched(Close, "Ss")),
	"a lookup":      slices.Concat(statement(watched, "a"), steps(lookup), statement(watched, "b"), steps(syncStep, lookup, watched(Query, "c"))),
	"a trial":       steps(trial, watched(Query, "a"), trial, watched(Parse, "\x00b"), awaitAll),
	"a held Execute": steps(watched(Parse, "\x00a"), watched(Bind, "a"), unawaited(ToProxy), held(Execute, "a"), lookup,
		unawaited(ToProxy), watched(Parse, "\x00b")),
	"a held Query": steps(held(Query, "a"), plain(Parse, "\x00b"), flushStep, held(Query, "c"), lookup),
	"a rollback":   steps(watched(Parse, "\x00a"), unawaited(ToNobody), unawaited(ToNobody), awaitAll, watched(Bind, "a")),
	"a simple COPY": steps(watched(Query, "a;COPY;b"), copyData, flushStep, copyData, copyDone, awaitAll,
		watched(Query, "COPY"), copyData, plain(CopyFail, "")),
	// libpq sends the first Sync, which the server ignores unless the COPY has failed by then.
	"an extended COPY": slices.Concat(statement(watched, "COPY"), steps(syncStep, copyData, copyData, copyDone, syncStep, lookup)),
}

// catchUp waits until the model has read all that was sent, and the relay all that came of it.
func (p *play) catchUp() error {
	p.paused = false
	p.server.Append(message(CopyData, pause))
	for !p.paused {
		if err := p.link.Park(); err != nil {
			return err
		}
	}
	return nil
}

// perform plays a script, and then a Sync and a last Query. In lockstep no step starts before the
// replies to the last one have come, so that an error can find the queue empty.
func (g *rig) perform(t *testing.T, script []step, lockstep bool, f fault, at int) (p *play, received []byte, err error) {
	relay, client, server := g.connect(t)
	defer client.Close()
	p = &play{Relay: relay, forwarded: map[string]*Request{}}
	p.model = &model{conn: server, in: bufio.NewReader(server), fault: f, at: at, completed: map[string]bool{}}
	p.OnParameter = func(string, string) { p.paused = true; p.link.Wake() }
	script = append(slices.Clone(script), syncStep, plain(Query, lastQuery+"\x00"), awaitAll)
	for _, s := range script {
		_, err := client.Write(s.fromClient)
		must(t, err)
	}
	var peers sync.WaitGroup
	peers.Go(p.model.serve)
	peers.Go(func() { received, _ = io.ReadAll(client) }) // A relay that leaves input unread resets the connection.
	err = p.run(func() error {
		for _, s := range script {
			err := s.do(p)
			if err == nil && lockstep {
				err = p.catchUp()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	peers.Wait()
	return p, bytes.ReplaceAll(received, message(parameterStatus, pause+"\x00\x00"), nil), err
}

// split cuts a stream into messages. The last may be incomplete.
func split(stream []byte) (messages [][]byte) {
	for len(stream) > 0 {
		n := len(stream)
		if whole, err := readWhole(bytes.NewReader(stream)); err == nil {
			n = len(whole)
		}
		messages, stream = append(messages, stream[:n]), stream[n:]
	}
	return messages
}

// checkInStep compares the client's view and the relay's state with what the model did.
func (p *play) checkInStep(t *testing.T, received []byte) {
	t.Helper()
	hidden := func(whole []byte) bool {
		return p.silent && Type(whole[0]) == errorResponse || slices.ContainsFunc(p.withheld, func(tag []byte) bool { return bytes.Equal(tag, whole) })
	}
	got, want := slices.DeleteFunc(split(received), hidden), slices.DeleteFunc(p.model.told, hidden)
	if !slices.EqualFunc(got, want, bytes.Equal) || !bytes.Contains(received, []byte(lastQuery)) {
		t.Errorf("the client got\n%q, want\n%q", got, want)
	}
	if !p.AtRest() || !p.Settled() || p.Skipping() || p.copying != nil || p.owed.weight != 0 {
		t.Errorf("the relay ended as %+v", p.Relay)
	}
	for _, request := range p.requests {
		if !request.Done() || request.Failed != request.Watcher.(*passThrough).abandoned {
			t.Errorf("a request ended as %+v, with the watcher %+v", request, request.Watcher)
		}
	}
	for whole, request := range p.forwarded {
		// An error after a message's last reply looks like the failure of the next.
		repliedInFull := p.model.completed[whole] || p.model.late == whole
		if request.Failed == repliedInFull {
			t.Errorf("%q has Failed = %v", whole, request.Failed)
		}
	}
	for _, problem := range p.problems {
		t.Error(problem)
	}
}

func eachScript(t *testing.T, test func(t *testing.T, perform func(fault, int) (*play, []byte, error), points int)) {
	g := newRig(t)
	for name, script := range scripts {
		for _, lockstep := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/lockstep=%v", name, lockstep), func(t *testing.T) {
				perform := func(f fault, at int) (*play, []byte, error) { return g.perform(t, script, lockstep, f, at) }
				p, received, err := perform(raise, 0)
				must(t, err)
				p.checkInStep(t, received)
				test(t, perform, p.model.points)
			})
		}
	}
}

func TestAnErrorAtEveryPoint(t *testing.T) {
	eachScript(t, func(t *testing.T, perform func(fault, int) (*play, []byte, error), points int) {
		for at := 1; at <= points; at++ {
			p, received, err := perform(raise, at)
			if err != nil {
				t.Fatalf("point %d: %v, after %q", at, err, split(received))
			}
			p.checkInStep(t, received)
			if t.Failed() {
				t.Fatalf("that was point %d", at)
			}
		}
	})
}

func TestAHangUpAtEveryPoint(t *testing.T) {
	eachScript(t, func(t *testing.T, perform func(fault, int) (*play, []byte, error), points int) {
		_, whole, _ := perform(raise, 0)
		for at := 1; at <= points; at++ {
			for _, f := range []fault{hangUp, tear} {
				p, received, err := perform(f, at)
				if !wire.Blames(err, wire.Server) || !bytes.HasPrefix(whole, received) {
					t.Fatalf("%s at point %d: %v, after %q", f, at, err, split(received))
				}
				// Farewell must not write into the middle of a message.
				if p.speaker == nobody && len(received) > 0 {
					if _, err := readWhole(bytes.NewReader(split(received)[len(split(received))-1])); err != nil {
						t.Fatalf("%s at point %d: the relay does not know that %q is torn", f, at, received)
					}
				}
			}
		}
	})
}
