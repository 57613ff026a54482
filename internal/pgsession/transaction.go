package pgsession

import (
	"errors"
	"io"

	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A transaction is what the proxy knows of the session's transaction beyond the server's latest status.
type transaction struct {
	block blockState
	// tainted is set if it has changed what names mean, which its end may change back.
	tainted bool
}

// inBlock reports whether the next statement runs in a transaction block. The relay must be settled.
func (c *conn) inBlock() bool { return c.block.inside(c.relay.Status()) }

// follow notes a statement that is being sent.
func (c *conn) follow(effect pgrewrite.Effect) {
	c.block.follow(effect)
	if c.invalidates(effect) {
		c.facts.forget()
		c.tainted = true
	}
}

func (c *conn) invalidates(effect pgrewrite.Effect) bool {
	return effect == pgrewrite.Disturbs || effect == pgrewrite.Discards ||
		c.tainted && (effect == pgrewrite.Ends || effect == pgrewrite.NeedsBlock)
}

// endBatch notes that a Sync or a Query is being sent, which ends an implicit transaction.
func (c *conn) endBatch() {
	if c.tainted && (!c.relay.Settled() || !c.inBlock()) {
		c.facts.forget()
	}
	c.block.endBatch()
}

func (c *conn) atRest() {
	if c.tainted {
		c.facts.forget()
	}
	c.transaction = transaction{}
	if len(c.portals) > 0 {
		clear(c.portals)
	}
}

func (c *conn) sync(h pgwire.Header) error {
	if !c.block.wrapped() {
		c.endBatch()
		return c.relay.Forward(h, nil)
	}
	if copying, err := c.relay.AwaitCopy(); err != nil || copying {
		return errors.Join(err, c.relay.Drop(h))
	}
	if err := c.relay.Drop(h); err != nil {
		return err
	}
	return c.finishBatch(false, nil)
}

func (c *conn) functionCall(h pgwire.Header) error {
	c.facts.forget() // the function may be set_config
	if c.block.wrapped() {
		c.block.unwrap()
		if _, err := c.start(pgwire.Call{SQL: "COMMIT"}, pgwire.ToProxyWithNotices); err != nil {
			return err
		}
	}
	c.endBatch()
	return c.relay.Forward(h, nil)
}

// finishBatch ends a batch that the proxy has broken up: it closes its own
// transaction, and sends the ReadyForQuery. tag is the last statement's, which the
// server sends only once the commit has succeeded.
func (c *conn) finishBatch(failed bool, tag []byte) error {
	if c.block.wrapped() && !failed {
		if c.link.Client.Gone() {
			return &wire.Error{Side: wire.Client, Err: io.EOF}
		}
		commit, err := c.start(pgwire.Call{SQL: "COMMIT"}, pgwire.ToProxyWithNotices)
		if err == nil {
			err = c.resync()
		}
		if err != nil {
			return err
		}
		failed = commit.Failed
	}
	if err := c.resync(); err != nil {
		return err
	}
	if c.block.wrapped() && c.relay.Status() != pgwire.Idle {
		if err := c.unwrap(); err != nil {
			return err
		}
		if err := c.resync(); err != nil {
			return err
		}
	}
	c.block.unwrap()
	if !failed {
		if err := c.relay.Say(tag); err != nil {
			return err
		}
	}
	return c.relay.SayReady()
}

// unwrap rolls back the proxy's own transaction.
func (c *conn) unwrap() error {
	c.block.unwrap()
	c.follow(pgrewrite.Ends)
	_, err := c.start(pgwire.Call{SQL: "ROLLBACK"}, pgwire.ToNobody)
	return err
}

// resync ends the open batch, if there is one, and waits for the server's status. An error at the Sync is the client's.
func (c *conn) resync() error {
	if c.relay.BatchOpen() {
		c.endBatch()
		if err := c.relay.Send(pgwire.Sync, nil, &pgwire.Request{OwnReady: true}); err != nil {
			return err
		}
	}
	return c.relay.Settle()
}

// start sends a statement of the proxy's own, and does not wait.
func (c *conn) start(call pgwire.Call, audience pgwire.Audience) (*pgwire.Request, error) {
	request := &pgwire.Request{Audience: audience}
	return request, c.relay.Call(call, request)
}

// call runs a statement of the proxy's own. If it fails, so does the client's.
func (c *conn) call(call pgwire.Call) ([][]string, error) {
	request := &pgwire.Request{Audience: pgwire.ToProxy}
	err := c.exchange(request, func() error { return c.relay.Call(call, request) })
	return request.Rows, err
}

// exchange sends a request of the proxy's own, and waits for it. Within a client's
// batch a Sync would commit half of it. Before a Query, going without one would
// leave a snapshot taken, too early for BEGIN ISOLATION LEVEL.
func (c *conn) exchange(request *pgwire.Request, send func() error) error {
	alone := c.simple && !c.relay.BatchOpen()
	err := send()
	if err == nil && alone {
		err = c.resync()
	}
	if err != nil {
		return err
	}
	return c.await(request)
}

// await waits for a request, and stops the client's statement if it failed.
func (c *conn) await(request *pgwire.Request) error {
	if err := c.relay.Await(request); err != nil {
		return err
	}
	if request.Failed {
		return errStopped
	}
	return nil
}
