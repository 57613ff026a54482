package pgsession

import (
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A portal is a bound statement that the proxy must remember.
type portal struct {
	// statement is what was bound, and runs is what that runs: itself, or the subject of its EXECUTE.
	statement, runs *statement
	// plan is that of runs when it was bound, or nil.
	plan *pgrewrite.Plan
	// bind is the body of the Bind, kept if the plan has a dry run.
	bind []byte
}

// cutParse splits the body of a Parse. types starts at the text's terminator.
func cutParse(body []byte) (name, text, types []byte, err error) {
	name, rest, err := pgwire.CutName(body)
	if err == nil {
		text, _, err = pgwire.CutString(rest)
	}
	return name, text, rest[len(text):], err
}

func (c *conn) parse(h pgwire.Header) error {
	if h.Size > c.policy.Limits.StatementSize {
		return c.rejectMessage(h, c.tooLong())
	}
	m, err := c.open(h)
	if err != nil {
		return err
	}
	name, text, _, err := cutParse(m.body)
	if err != nil {
		return err
	}
	if c.modeInDoubt(text) {
		if err := c.own(&m); err != nil {
			return err
		}
		if err := c.confirmMode(); err != nil {
			return err
		}
		name, text, _, _ = cutParse(m.body)
	}
	c.now = time.Now()
	st := newScanner()
	defer release(st)
	var s *statement
	// The server fails a text with a second statement, so only the first can matter.
	if c.scan(st, text, 0, c.mode) {
		ran, err := c.runHot(&m, st)
		if ran || err != nil {
			return err
		}
		effect, subject := pgrewrite.EffectOf(st)
		change := c.changeOf(st, effect)
		switch {
		case c.planner.MayWrite(st) || subject != "" || len(name) > 0 && c.worthKeeping(st):
			return c.parseWrite(&m, st, &statement{effect: effect, subject: subject, change: change, mode: c.mode})
		case effect != pgrewrite.Plain && effect != pgrewrite.Sets:
			s = &effectsOnly[effect][change]
		}
	}
	why := c.noRoomToRemember(0)
	if s != nil && len(name) > 0 && why != nil {
		if err := c.own(&m); err != nil {
			return err
		}
		return c.reject(why)
	}
	return c.pass(&m, c.remember(name, s, nil))
}

// remember enters a statement in the registry, and returns the request for its Parse.
func (c *conn) remember(name []byte, s *statement, w *watch) *pgwire.Request {
	old := c.statements.byName[string(name)]
	if old == s {
		return nil
	}
	change := c.statements.set(string(name), s)
	if w == nil {
		if len(name) == 0 && old.size() == 0 {
			// A failed Parse of the unnamed statement leaves the server none, so there is nothing to undo.
			return nil
		}
		w = &watch{c: c}
	}
	w.undo = append(w.undo, change)
	return &pgwire.Request{Watcher: w}
}

func (c *conn) parseWrite(m *message, st *pglex.Statement, s *statement) error {
	if err := c.own(m); err != nil {
		return err
	}
	name, text, types, _ := cutParse(m.body)
	st.Text, s.types = text, types
	why := c.noRoomToRemember(len(text))
	if why != nil && (len(name) > 0 || s.effect == pgrewrite.Prepares) {
		return c.reject(why)
	}
	splice := &pgrewrite.Splice{Text: text, To: len(text)}
	plan, err := c.planner.Plan(st, tenant.Claim{}, c)
	if err != nil {
		return err
	}
	if plan != nil {
		splice.Edits = c.appendEdits(nil, plan, st)
		s.callsNothing = c.callsNothing(st)
		c.client.Report.Rewrote(time.Since(c.now))
	}
	c.adopt(s, plan, splice)
	head := m.body[:len(m.body)-len(text)-len(types)]
	if s.effect == pgrewrite.Executes {
		s.claim = c.planner.Claim(st)
	}
	if err := c.sendSplice(pgwire.Parse, head, splice, types, c.remember(name, s, c.watchOf(s))); err != nil || len(name) == 0 {
		return err
	}
	s.described = &pgwire.Request{Audience: pgwire.ToProxy}
	return c.relay.DescribeStatement(string(name), s.described)
}

func cutBind(body []byte) (portal, statement []byte, err error) {
	portal, rest, err := pgwire.CutName(body)
	if err == nil {
		statement, _, err = pgwire.CutName(rest)
	}
	return portal, statement, err
}

func (c *conn) bind(h pgwire.Header) error {
	c.facts.boundQuiet = false
	if len(c.statements.byName)+len(c.portals) == 0 {
		return c.relay.Forward(h, nil)
	}
	head, err := c.relay.Peek(h)
	if err != nil {
		return err
	}
	portalName, name, err := cutBind(head)
	if err != nil {
		return err
	}
	s := c.statements.byName[string(name)]
	if s == nil {
		c.dropPortal(string(portalName))
		return c.relay.Forward(h, nil)
	}
	m, key := message{Header: h}, string(portalName)
	fresh := c.fresh(s)
	if fresh {
		ran, err := c.runWithHotTrailer(&m, s)
		if ran || err != nil {
			return err
		}
	}
	if !fresh || s.effect == pgrewrite.Executes || s.plan != nil && s.plan.HasDryRun() {
		if h.Size > c.policy.Limits.StatementSize {
			return c.rejectMessage(h, c.tooLong())
		}
		statementName := string(name)
		if err := c.own(&m); err != nil {
			return err
		}
		s, err = c.refresh(statementName)
		if err != nil {
			return err
		}
	}
	p := portal{statement: s, runs: s, bind: m.body}
	if s != nil && s.effect == pgrewrite.Executes {
		c.statements.byName[s.subject].executeAs(s.claim)
		p.runs, err = c.refresh(s.subject)
		if err != nil {
			return err
		}
	}
	var request *pgwire.Request
	if p.runs != nil && p.runs.plan != nil {
		p.plan, request = p.runs.plan, s.request
	}
	if s != nil {
		c.facts.note(s.change)
		c.facts.boundQuiet = !c.facts.doubtsAt(s.effect) || s.callsNothing && c.writesQuietly(s.plan)
	}
	if p.plan == nil || !p.plan.HasDryRun() {
		p.bind = nil
	}
	c.dropPortal(key)
	if s != nil {
		c.addPortal(key, p)
	}
	return c.pass(&m, request)
}

// peekName returns the kind and the name in a Describe or a Close.
func (c *conn) peekName(h pgwire.Header) (isStatement bool, name []byte, err error) {
	body, err := c.relay.Peek(h)
	if err != nil || len(body) == 0 {
		return false, nil, err
	}
	name, _, err = pgwire.CutName(body[1:])
	return body[0] == 'S', name, err
}

func (c *conn) describe(h pgwire.Header) error {
	isStatement, name, err := c.peekName(h)
	if err != nil {
		return err
	}
	s := c.statements.byName[string(name)]
	if !isStatement || s == nil {
		return c.relay.Forward(h, nil)
	}
	m := message{Header: h}
	if s.lost {
		statementName := string(name)
		if err := c.own(&m); err != nil {
			return err
		}
		if _, err := c.refresh(statementName); err != nil {
			return err
		}
	}
	return c.pass(&m, s.request)
}

func (c *conn) close(h pgwire.Header) error {
	isStatement, name, err := c.peekName(h)
	if err != nil {
		return err
	}
	if isStatement {
		return c.relay.Forward(h, c.remember(name, nil, nil))
	}
	c.dropPortal(string(name))
	return c.relay.Forward(h, nil)
}
