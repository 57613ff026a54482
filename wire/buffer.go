package wire

import "sync"

// Buffers are borrowed only while they hold bytes, so an idle connection has none.
var buffers = sync.Pool{New: func() any { return new([Window]byte) }}

func borrow() *[Window]byte { return buffers.Get().(*[Window]byte) }

// A backlog holds bytes that wait to be sent.
type backlog struct {
	loan   *[Window]byte
	queued []byte // in loan, unless more than room was pushed
	sent   int
}

func (b *backlog) bytes() []byte { return b.queued[b.sent:] }
func (b *backlog) empty() bool   { return b.sent == len(b.queued) }
func (b *backlog) room() int     { return max(0, Window-len(b.queued)) }

func push[T string | []byte](b *backlog, p T) {
	if b.loan == nil && len(p) > 0 {
		b.loan = borrow()
		b.queued = b.loan[:0]
	}
	b.queued = append(b.queued, p...)
}

func (b *backlog) drop(n int) {
	b.sent += n
	if b.empty() {
		b.release()
	}
}

func (b *backlog) release() {
	if b.loan != nil {
		buffers.Put(b.loan)
	}
	*b = backlog{}
}
