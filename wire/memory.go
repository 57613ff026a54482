package wire

import (
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// A client that sends less than steadyBytes in stallTime loses its reservation if others wait for memory.
const (
	steadyBytes = 16 << 10
	stallTime   = 3 * time.Second
)

// SetBudget makes the link's large messages and held results count against b. It must come before Run.
func (l *Link) SetBudget(b *budget.Budget) { l.memory = b.Open(l.askForTurn) }

// Memory returns the link's account, which is nil if it has no budget. The link closes it when it ends.
func (l *Link) Memory() *budget.Account { return l.memory }

// PeekReserved is Peek within a message for which memory is reserved. It fails with a
// *budget.Shortage, and leaves the Conn usable, if the peer stalls while others wait for memory.
func (c *Conn) PeekReserved(n int) ([]byte, error) {
	checkAt := time.Now().Add(stallTime)
	for len(c.Buffered()) < n && c.readErr == nil {
		if c.fill() {
			continue
		}
		if !time.Now().Before(checkAt) {
			if err := c.link.memory.Stalled(); err != nil {
				return nil, err
			}
			checkAt = time.Now().Add(stallTime / 4)
		}
		if err := c.link.ParkUntil(checkAt); err != nil {
			return nil, err
		}
	}
	return c.Peek(n)
}

// ReadReserved returns the next n bytes, for which memory is reserved, in a slice of their own.
// If it fails as PeekReserved does, it returns those that it has consumed.
func (c *Conn) ReadReserved(n int) ([]byte, error) {
	if c.link.memory == nil {
		return c.AppendN(nil, n)
	}
	read := make([]byte, 0, n)
	for len(read) < n {
		left := n - len(read)
		p, err := c.PeekReserved(min(left, steadyBytes))
		if err != nil {
			return read, err
		}
		p = p[:min(left, len(p))]
		read = append(read, p...)
		c.Discard(len(p))
	}
	return read, nil
}
