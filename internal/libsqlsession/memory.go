package libsqlsession

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// copies is how many times its size a message is charged: as it came, decoded, rewritten, and encoded again.
const copies = 4

// A client that sends less than steadyBytes in stallTime loses its reservation if others wait for memory.
const (
	steadyBytes = 16 << 10
	stallTime   = 3 * time.Second
)

// A charge is what one message, and the replies that are held for it, take of limits.memory.
// It is for one goroutine at a time. Its first budget.Free bytes cost nothing.
type charge struct {
	budget  *budget.Budget
	account *budget.Account // nil until there is something to charge
	granted chan struct{}
	size    int // of all that has been covered
	work    int // the bytes of its steps and their plans
}

func (c *charge) open() *budget.Account {
	if c.account == nil {
		granted := make(chan struct{}, 1)
		c.granted = granted
		c.account = c.budget.Open(func() {
			select {
			case granted <- struct{}{}:
			default:
			}
		})
	}
	return c.account
}

// cover charges for n more bytes, and does not wait. The error is a *budget.Shortage.
func (c *charge) cover(n int) error {
	c.size += n
	missing := copies*c.size - c.account.Held()
	if c.size <= budget.Free || missing <= 0 {
		return nil
	}
	return c.open().Grow(missing)
}

// coverWork waits for the memory to work on the message: kept more bytes until it is answered, and brief more for the step in hand.
func (c *charge) coverWork(ctx context.Context, kept, brief int) error {
	c.work += kept
	if c.work+brief <= budget.Free {
		return nil
	}
	return c.open().CoverWork(c.work+brief, c.parker(ctx))
}

// reserve waits its turn for a message of that size. It must come before anything is covered.
func (c *charge) reserve(ctx context.Context, size int) error {
	c.size = size
	return c.open().Reserve(copies*size, c.parker(ctx))
}

// parker returns the function by which the account waits.
func (c *charge) parker(ctx context.Context) func(deadline time.Time) error {
	return func(deadline time.Time) error {
		select {
		case <-c.granted:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

func (c *charge) release() {
	c.account.Release()
	c.size, c.work = 0, 0
}

// A tooLarge is the error for a client's message that is past a limit.
type tooLarge struct {
	key   string
	limit int
}

func (e *tooLarge) Error() string {
	return fmt.Sprintf("the request is larger than limits.%s (%d bytes)", e.key, e.limit)
}

// A covered reader charges for what is read through it.
type covered struct {
	io.Reader
	charge *charge
}

func (c covered) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	shortage := c.charge.cover(n)
	if shortage != nil {
		return n, shortage
	}
	return n, err
}

// readAll reads a message whose size is -1 if it is unknown, and charges for it as it comes.
func (c *charge) readAll(r io.Reader, size int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(size, 0), budget.Free)+bytes.MinRead))
	_, err := buffer.ReadFrom(covered{r, c})
	return buffer.Bytes(), err
}

// readAtMost is readAll for a message of unknown size that may not pass a limit.
func (c *charge) readAtMost(r io.Reader, limit *tooLarge) ([]byte, error) {
	data, err := c.readAll(io.LimitReader(r, int64(limit.limit)+1), -1)
	if err == nil && len(data) > limit.limit {
		return nil, limit
	}
	return data, err
}

// readBody reads a request's body. A large one of known size waits for its memory first.
// interrupt must make a read that is under way fail.
func (c *charge) readBody(ctx context.Context, body io.Reader, size int64, limit int, interrupt func()) ([]byte, error) {
	switch {
	case size > int64(limit):
		return nil, &tooLarge{"statement_size", limit}
	case size < 0:
		return c.readAtMost(body, &tooLarge{"statement_size", limit})
	case size <= budget.Free:
		return c.readAll(body, size)
	}
	err := c.reserve(ctx, int(size))
	if err != nil {
		return nil, err
	}
	progress := &countingReader{Reader: body}
	done := make(chan struct{})
	var stalled error
	var watching sync.WaitGroup
	watching.Go(func() {
		stalled = c.awaitStall(progress, done)
		if stalled != nil {
			interrupt()
		}
	})
	data := make([]byte, size)
	_, err = io.ReadFull(progress, data)
	close(done)
	watching.Wait()
	if stalled != nil {
		return nil, stalled
	}
	return data, err
}

// awaitStall returns a *budget.Shortage once the client has stalled while others wait, or nil when done is closed.
func (c *charge) awaitStall(progress *countingReader, done <-chan struct{}) error {
	ticker := time.NewTicker(stallTime)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-ticker.C:
		}
		if progress.count.Swap(0) >= steadyBytes {
			continue
		}
		err := c.account.Stalled()
		if err != nil {
			return err
		}
	}
}

type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}
