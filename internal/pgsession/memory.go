package pgsession

import (
	"errors"
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// outOfMemory returns the rejection for a shortage of limits.memory. For any other error it returns nil.
func outOfMemory(err error) *rewrite.Rejection {
	shortage, ok := errors.AsType[*budget.Shortage](err)
	if !ok {
		return nil
	}
	return &rewrite.Rejection{Cause: rewrite.Limit, Why: shortage.Error()}
}

// rejectIfShort rejects a message whose handling failed because there was no memory to read it into.
func (c *conn) rejectIfShort(h pgwire.Header, err error) error {
	if why := outOfMemory(err); why != nil {
		return c.rejectMessage(h, why)
	}
	return err
}

// noRoomToRemember says why another prepared statement of that size cannot be remembered, or is nil.
func (c *conn) noRoomToRemember(size int) *rewrite.Rejection {
	if why := c.statements.full(size, &c.policy.Limits); why != nil {
		return why
	}
	return outOfMemory(c.link.Memory().RoomToKeep(c.keptBytes() + size))
}

// overflow says why a request's results could not all be held.
func (c *conn) overflow(request *pgwire.Request) *rewrite.Rejection {
	if why := outOfMemory(request.Shortage); why != nil {
		return why
	}
	return &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
		`results that wait for a verdict outgrew limits.statement_size (%d bytes); strategy = "inline" streams them`, c.relay.HoldLimit)}
}

// reserveForPlan waits for that many more bytes. Plans add up, since each is held until its statement is answered.
func (c *conn) reserveForPlan(bytes int) error {
	memory := c.link.Memory()
	return memory.CoverWork(memory.Work()+bytes, c.link.ParkUntil)
}

// keptBytes is how much the session holds between messages, of the client's texts and of what it has added to them.
func (c *conn) keptBytes() int {
	return c.statements.bytes + c.statements.added + c.bindBytes + c.hot.bytes
}

// addedBytes is about how much a prepared statement holds beside its text. A DO NOTHING has edits for every row.
func addedBytes(plan *pgrewrite.Plan, splice *pgrewrite.Splice) int {
	if plan == nil {
		return 0
	}
	const editSize = 32
	added := len(plan.Trailer())
	for _, edit := range splice.Edits {
		added += editSize + len(edit.Text)
	}
	return added
}

// addPortal remembers a portal under a name that is not in use.
func (c *conn) addPortal(name string, p portal) {
	if c.portals == nil {
		c.portals = map[string]portal{}
	}
	c.portals[name] = p
	c.bindBytes += len(p.bind)
}

func (c *conn) dropPortal(name string) {
	c.bindBytes -= len(c.portals[name].bind)
	delete(c.portals, name)
}
