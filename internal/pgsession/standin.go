package pgsession

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/internal/pgprepare"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A standIn is one run of a hot statement in the place of a client's request.
//
// All its messages go in one write. Those of parse and bind run nothing. If the server fails one of them, the
// statement is stale or gone, or a value is malformed. The client then hears nothing of that, and its request
// goes to the server as it came. A failure would end a transaction of the client's, so there must be none open.
type standIn struct {
	pgprepare.Template
	c         *conn
	statement *hotStatement
	// sent is the statement that the template was lifted from, or nil for a Bind.
	sent *pglex.Statement
	// watcher sees the errors of the statement itself. For a template it is watch, which lives here so that a run allocates none.
	watcher pgwire.Watcher
	watch   watch
	plans   [1]*pgrewrite.Plan
	// parse is for the messages that prepare the statement, bind for those that show it to be sound, and run and sync for the rest.
	parse, bind, run, sync pgwire.Request
	// resend is set if the request must go as it came.
	resend bool
	body   []byte // of the message that is being made
}

var (
	standIns = sync.Pool{New: func() any { return new(standIn) }}

	// errResend ends a run that has not begun.
	errResend = errors.New("the hot statement cannot be bound")

	unnamedPortal = []byte("P\x00")
)

// runHot runs the client's Query or Parse as a hot statement if it can, and reports whether it has. st is the one statement of m.
func (c *conn) runHot(m *message, st *pglex.Statement) (ran bool, err error) {
	if !st.Signs.Upsert() {
		return false, nil
	}
	return c.standIn(m, func(in *standIn) (bool, error) {
		if !in.Lift(st) {
			return false, nil
		}
		s, err := c.hotTemplate(&in.Template, st)
		if s == nil || s.plan == nil || !s.bounds.Admit(&in.Template) {
			return false, err
		}
		c.client.Report.Rewrote(time.Since(c.now))
		in.plans[0] = s.plan
		in.watch = watch{c: c, plans: in.plans[:], standsIn: in.Form == pgwire.Query}
		in.sent, in.watcher = st, &in.watch
		return in.runAs(s)
	})
}

// runWithHotTrailer is runHot for the Bind of a statement that the client has prepared, and that is fresh.
func (c *conn) runWithHotTrailer(m *message, bound *statement) (ran bool, err error) {
	if bound.plan == nil || bound.plan.Trailer() == "" || bound.effect != pgrewrite.Plain || bound.size() > pgprepare.MaxRequest {
		return false, nil
	}
	return c.standIn(m, func(in *standIn) (bool, error) {
		s, err := c.hotTrailer(bound)
		if s == nil || s.plan == nil {
			return false, err
		}
		in.watcher = bound.request.Watcher
		return in.runAs(s)
	})
}

// standIn calls try if m starts a request that a hot statement may run. The request stays unread in the client's buffer until it has run.
func (c *conn) standIn(m *message, try func(*standIn) (bool, error)) (ran bool, err error) {
	limits := &c.policy.Limits
	if limits.PrepareAfter == 0 || limits.CatalogTTL == 0 || c.hot.process == pooled {
		return false, nil
	}
	if m.owned || !c.relay.AtRest() {
		return false, nil
	}
	in := standIns.Get().(*standIn)
	in.c = c
	// Nothing may follow the request in the buffer: a pipeline would lose a round trip while the session waits.
	if in.Read(c.link.Client.Buffered()) {
		ran, err = try(in)
	}
	if errors.Is(err, errStopped) {
		// A lookup has failed, and with it the client's first message.
		return false, errors.Join(err, c.own(m))
	}
	if err != nil {
		return false, err // The relay may still hold its requests, so it does not go back to the pool.
	}
	in.Forget()
	*in = standIn{Template: in.Template, body: in.body}
	standIns.Put(in)
	return ran, nil
}

// runAs runs the request, unless the server will not bind the statement.
func (in *standIn) runAs(s *hotStatement) (ran bool, err error) {
	c := in.c
	in.statement = s
	var tag []byte
	if s.plan.MayRefuse() {
		tag, err = in.runVerified()
	} else {
		tag, err = in.runInline()
	}
	if err != nil && !errors.Is(err, errStopped) && !errors.Is(err, errResend) {
		return false, err
	}
	if err := c.resyncAs(&in.sync); err != nil {
		return false, err
	}
	if in.bind.Failed {
		in.giveUp()
	}
	if in.resend {
		c.client.Report.Hot(report.Resent)
		c.now = time.Now()
		return false, nil
	}
	c.client.Report.Hot(report.Ran)
	in.consume()
	if err != nil || in.sync.Failed {
		tag = nil
	}
	if err := c.relay.Say(tag); err != nil {
		return false, err
	}
	return true, c.relay.SayReady()
}

// runInline returns the command tag if the client is still owed it. A Query's tag waits for the commit.
func (in *standIn) runInline() (tag []byte, err error) {
	c, plan := in.c, in.statement.plan
	if in.Form == pgwire.Query {
		in.run.HoldTag = 1
	}
	if plan.Trailer() != "" {
		in.run.Trailers = []pgwire.Trailer{c.trailer(plan, 1, nil)}
	}
	if err := in.send(&in.run); err != nil {
		return nil, err
	}
	if err := c.resyncAs(&in.sync); err != nil {
		return nil, err
	}
	if !in.resend {
		c.count(plan)
	}
	return in.run.Tag, nil
}

// runVerified is runInline for a statement whose Sync must wait for its verdict.
func (in *standIn) runVerified() (tag []byte, err error) {
	c := in.c
	send := func(_ []string, request *pgwire.Request) error {
		err := errors.Join(in.send(request), c.relay.Await(request))
		if err == nil && in.resend {
			return errResend
		}
		return err
	}
	// Whatever the client has sent, the server now commits only at a Sync.
	c.simple = false
	tag, err = c.verify(&execution{plan: in.statement.plan, send: send}, true)
	c.simple = in.Form == pgwire.Query
	if err != nil || c.simple {
		return tag, err
	}
	return nil, c.relay.Say(tag)
}

// send sends all but the Sync. run is the request for the statement and its trailer.
func (in *standIn) send(run *pgwire.Request) error {
	relay, s := in.c.relay, in.statement
	in.parse = pgwire.Request{Audience: pgwire.ToProxy, Watcher: in, StandsIn: in.Form}
	in.bind = in.parse
	run.Watcher, run.StandsIn = in.watcher, in.Form
	// The relay keeps its first failure to write, so the last message reports it.
	var err error
	send := func(t pgwire.Type, body []byte, request *pgwire.Request) { err = relay.Send(t, body, request) }

	if in.Form != pgwire.Bind {
		// The client's own message would have dropped the unnamed statement.
		send(pgwire.Close, in.named(""), &in.parse)
	}
	if s.parses != nil {
		for _, name := range []string{s.canary, s.name, s.trailer} {
			send(pgwire.Close, in.named(name), &in.parse)
		}
		for _, body := range s.parses {
			send(pgwire.Parse, body, &in.parse)
		}
		s.parses = nil
		in.c.client.Report.Hot(report.Prepared)
	}
	if in.Form == pgwire.Bind {
		// This fails if the trailer is gone, and the client's statement is then skipped.
		send(pgwire.Describe, in.named(s.trailer), &in.bind)
		send(pgwire.Bind, in.Bind, run)
	} else {
		in.body = in.AppendBind(in.body[:0], s.name)
		send(pgwire.Bind, in.body, &in.bind)
		send(pgwire.Describe, in.named(s.canary), &in.bind)
	}
	if in.Describes {
		send(pgwire.Describe, unnamedPortal, run)
	}
	send(pgwire.Execute, in.Execute, run)
	if len(run.Trailers) > 0 {
		// The Bind names the unnamed portal and the trailer, and has no formats, values or result formats.
		in.body = append(append(append(in.body[:0], 0), s.trailer...), 0, 0, 0, 0, 0, 0, 0)
		send(pgwire.Bind, in.body, run)
		send(pgwire.Execute, pgprepare.ExecuteAll, run)
	}
	return err
}

// named returns the body of a Close or a Describe of a statement. It is valid until the next message is made.
func (in *standIn) named(name string) []byte {
	in.body = append(append(append(in.body[:0], 'S'), name...), 0)
	return in.body
}

// giveUp stops the use of a statement that could not be bound. One that the server would not prepare keeps its place, so as not to be tried again.
func (in *standIn) giveUp() {
	if in.parse.Failed && in.resend {
		in.statement.plan = nil
		return
	}
	in.c.hot.drop(in.statement)
}

// consume takes the request from the client's buffer.
func (in *standIn) consume() {
	c := in.c
	switch {
	case in.Form == pgwire.Parse && !in.bind.Failed:
		// The client may bind its unnamed statement again. The server is given it only then.
		splice := &pgrewrite.Splice{Text: slices.Clone(in.Text), To: len(in.Text)}
		c.statements.set("", &statement{splice: splice, types: slices.Clone(in.Types), mode: in.sent.Mode, lost: true})
	case in.Form != pgwire.Bind:
		c.statements.set("", nil)
	}
	c.link.Client.Discard(in.Size)
}

// Amend sees the error of a message before the Execute. The client gets it only if its own statement was
// what a cancel, a timeout or a deadlock was meant for.
func (in *standIn) Amend(n *pgwire.Notice) pgwire.Amendment {
	const operatorIntervention, lockNotAvailable, deadlockDetected = "57", "55P03", "40P01"
	switch {
	case strings.HasPrefix(n.Code, operatorIntervention):
		return pgwire.Unchanged
	case in.sent != nil && (n.Code == lockNotAvailable || n.Code == deadlockDetected):
		// The server's parser points at the table whose lock it was waiting for.
		n.Position = int32(pgprepare.TablePosition(in.sent))
		return pgwire.Changed
	}
	in.resend = true
	return pgwire.Dropped
}

// Abandon has nothing to undo.
func (in *standIn) Abandon(int) {}
