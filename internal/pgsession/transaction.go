package pgsession

import (
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// inBlock reports whether the next statement runs in a transaction block. The relay must be settled.
func (c *conn) inBlock() bool { return c.block.inside(c.relay.Status()) }

// follow notes a statement that is being sent.
func (c *conn) follow(effect pgrewrite.Effect) {
	c.block.follow(effect)
	c.facts.follow(effect)
	c.hot.follow(effect)
}

// endBatch notes that a Sync or a Query is being sent, which ends an implicit transaction.
func (c *conn) endBatch() {
	if !c.relay.Settled() || !c.inBlock() {
		c.facts.mayEnd()
	}
	c.block.endBatch()
}

func (c *conn) atRest() {
	c.facts.rest()
	c.block = asReported
	if len(c.portals) > 0 {
		clear(c.portals)
		c.bindBytes = 0
	}
}

func (c *conn) sync(h pgwire.Header) error {
	c.endBatch()
	return c.relay.Forward(h, nil)
}

func (c *conn) functionCall(h pgwire.Header) error {
	c.facts.doubt()
	return c.sync(h)
}

// finishBatch ends a script that the proxy has cut: it ends the wrapper, and sends the
// ReadyForQuery. tag is the last statement's, which the server sends only once the commit has succeeded.
func (c *conn) finishBatch(failed bool, tag []byte) error {
	commit := &pgwire.Request{Audience: pgwire.ToProxyWithNotices, OwnReady: true}
	if c.block.wrapped() && !failed {
		if err := c.relay.Send(pgwire.Query, []byte("COMMIT\x00"), commit); err != nil {
			return err
		}
	}
	if err := c.resync(); err != nil {
		return err
	}
	if c.block.wrapped() && c.relay.Status() != pgwire.Idle {
		if err := c.rollBack(); err != nil {
			return err
		}
	}
	c.block.unwrap()
	if failed || commit.Failed {
		tag = nil
	}
	if err := c.relay.Say(tag); err != nil {
		return err
	}
	return c.relay.SayReady()
}

// rollBack rolls back what the client takes for an implicit transaction.
func (c *conn) rollBack() error {
	if !c.block.wrapped() {
		// Outside a block, ROLLBACK would log a warning. If BEGIN fails, that rolls back as well.
		if err := c.startAll(pgwire.ToNobody, "BEGIN"); err != nil {
			return err
		}
	}
	c.block.unwrap()
	c.follow(pgrewrite.Ends)
	return c.insist(pgwire.Idle, "ROLLBACK")
}

// maxTries bounds how often one cancel after another can stop the same statements.
const maxTries = 100

// insist runs statements of the proxy's own until the server has that status.
//
// Any statement of the proxy's can fail, by a cancel or a timeout if by nothing else. Most
// run on behalf of the client's statement, which then fails with their error. The rest clean
// up after a statement that has failed already, and all of those go through here.
func (c *conn) insist(status pgwire.Status, statements ...string) error {
	for range maxTries {
		if err := c.startAll(pgwire.ToNobody, statements...); err != nil {
			return err
		}
		if err := c.resync(); err != nil || c.relay.Status() == status {
			return err
		}
	}
	return &pgwire.Fatal{Code: pgwire.ConnectionFailure, Message: "fenceproxy: the server would not roll back a failed statement"}
}

// resync ends the open batch, if there is one, and waits for the server's status. An error at the Sync is the client's.
func (c *conn) resync() error { return c.resyncAs(new(pgwire.Request)) }

// resyncAs is resync for a caller that owns the Sync's request, and can learn from it whether the commit has failed.
func (c *conn) resyncAs(sync *pgwire.Request) error {
	if c.relay.BatchOpen() {
		c.endBatch()
		sync.OwnReady = true
		if err := c.relay.Send(pgwire.Sync, nil, sync); err != nil {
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

func (c *conn) startAll(audience pgwire.Audience, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.start(pgwire.Call{SQL: sql}, audience); err != nil {
			return err
		}
	}
	return nil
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
