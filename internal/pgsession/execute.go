package pgsession

import (
	"errors"

	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

func (c *conn) execute(h pgwire.Header) error {
	if len(c.portals) == 0 {
		return c.relay.Forward(h, nil)
	}
	body, err := c.relay.Peek(h)
	if err != nil {
		return err
	}
	name, _, err := pgwire.CutName(body)
	if err != nil {
		return err
	}
	p, ok := c.portals[string(name)]
	if !ok {
		return c.relay.Forward(h, nil)
	}
	// A portal does all its writing on its first Execute. Later ones only fetch.
	delete(c.portals, string(name))
	s := p.statement
	switch {
	case c.block.wrapped() && (s.effect == pgrewrite.Begins || s.effect == pgrewrite.Ends || s.effect == pgrewrite.NeedsBlock):
		return c.executeInWrapper(h, s.effect)
	case p.plan == nil || s.effect == pgrewrite.Prepares:
	case p.plan.NeedsVerdict():
		return c.executeChecked(h, p)
	default:
		c.count(p.plan, false)
	}
	c.follow(s.effect)
	return c.relay.Forward(h, c.executeRequest(p))
}

func (c *conn) executeRequest(p portal) *pgwire.Request {
	s := p.statement
	if s.effect == pgrewrite.Plain && p.plan == s.plan {
		return s.request
	}
	var prepared *statement
	if s.effect == pgrewrite.Prepares {
		copied := *s
		copied.effect, copied.subject, copied.types, copied.described = pgrewrite.Plain, "", nil, nil
		prepared = &copied
	}
	undo := c.statements.apply(s.effect, s.subject, prepared)
	if undo == nil && p.plan == nil && s.effect != pgrewrite.Copies {
		return nil
	}
	w := c.portalWatch(p)
	w.undo = undo
	return &pgwire.Request{Watcher: w, MayCopy: s.effect == pgrewrite.Copies}
}

func (c *conn) portalWatch(p portal) *watch {
	return c.watchOf(&statement{plan: p.plan, splice: p.statement.splice, mode: p.statement.mode})
}

// executeInWrapper runs a client's transaction control while the proxy's own transaction is open.
func (c *conn) executeInWrapper(h pgwire.Header, effect pgrewrite.Effect) error {
	if effect == pgrewrite.NeedsBlock {
		// It would have failed, and taken the implicit transaction with it. Its portal goes too, so a savepoint draws the error.
		return errors.Join(c.relay.Drop(h), c.unwrap(), c.startAll(pgwire.ToProxy, savepoint))
	}
	c.follow(effect)
	request := &pgwire.Request{Watcher: &watch{c: c, begins: true}}
	if err := c.relay.Forward(h, request); err != nil {
		return err
	}
	if err := c.await(request); err != nil {
		return err
	}
	c.block.unwrap()
	c.block.follow(effect)
	return nil
}

func (c *conn) executeChecked(h pgwire.Header, p portal) error {
	body, err := c.relay.Take(h)
	if err != nil {
		return err
	}
	_, name, _ := cutBind(p.bind)
	run := &execution{plan: p.plan, source: p.runs, bind: p.bind, final: c.statements.byName[string(name)] != p.statement}
	if p.runs != p.statement {
		run.execute = p.statement
	}
	run.send = func(prelude []string, request *pgwire.Request, again bool) error {
		for _, sql := range prelude {
			if _, err := c.start(pgwire.Call{SQL: sql}, pgwire.ToProxy); err != nil {
				return err
			}
		}
		if again {
			if err := c.rebind(p); err != nil {
				return err
			}
		}
		request.Watcher = c.portalWatch(p)
		return c.relay.Send(pgwire.Execute, body, request)
	}
	tag, err := c.runChecked(run, false)
	c.follow(p.statement.effect)
	if err != nil {
		return err
	}
	return c.relay.Say(tag)
}

// rebind makes a portal anew, since one that has run cannot run again.
func (c *conn) rebind(p portal) error {
	portalName, _, _ := cutBind(p.bind)
	request := &pgwire.Request{Audience: pgwire.ToProxy}
	if err := c.relay.ClosePortal(string(portalName), request); err != nil {
		return err
	}
	return c.relay.Send(pgwire.Bind, p.bind, request)
}
