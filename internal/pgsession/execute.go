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
	c.dropPortal(string(name))
	s := p.statement
	switch {
	case p.plan == nil || s.effect == pgrewrite.Prepares:
	case p.plan.MayRefuse():
		return c.executeVerified(h, p)
	case p.plan.Trailer() != "":
		return c.executeWithTrailer(h, p)
	default:
		c.count(p.plan)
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

// executeWithTrailer sends the trailer in the same write as the Execute, and waits for neither.
func (c *conn) executeWithTrailer(h pgwire.Header, p portal) error {
	c.count(p.plan)
	c.follow(p.statement.effect)
	request := &pgwire.Request{Watcher: c.portalWatch(p), Trailers: []pgwire.Trailer{c.trailer(p.plan, 1, nil)}}
	if err := c.relay.Forward(h, request); err != nil {
		return err
	}
	return c.relay.Call(pgwire.Call{SQL: p.plan.Trailer()}, request)
}

func (c *conn) executeVerified(h pgwire.Header, p portal) error {
	body, err := c.relay.Take(h)
	if err != nil {
		return err
	}
	run := &execution{plan: p.plan, bound: p.statement, bind: p.bind}
	run.send = func(prelude []string, request *pgwire.Request) error {
		request.Watcher = c.portalWatch(p)
		err := errors.Join(c.startAll(pgwire.ToProxy, prelude...), c.relay.Send(pgwire.Execute, body, request))
		if err != nil || len(request.Trailers) == 0 {
			return err
		}
		return c.relay.Call(pgwire.Call{SQL: p.plan.Trailer()}, request)
	}
	tag, err := c.verify(run, false)
	c.follow(p.statement.effect)
	if err != nil {
		return err
	}
	return c.relay.Say(tag)
}
