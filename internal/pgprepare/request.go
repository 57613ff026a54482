package pgprepare

import (
	"bytes"
	"encoding/binary"

	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// MaxRequest is the size of the largest request that is prepared. The guard is a small part of a larger one's cost.
const MaxRequest = 8 << 10

// A Request is all the messages with which a client runs one statement and ends its implicit transaction.
// It borrows the bytes that it was read from.
type Request struct {
	// Form is the type of its first message: Query, Parse or Bind.
	Form pgwire.Type
	// Size is how many bytes its messages take.
	Size int
	// Text is nil for a Bind, whose statement the client has prepared before.
	Text []byte
	// Types is the end of the Parse message, from the text's terminator on.
	Types []byte
	// Describes is set if the client is owed a description of the result.
	Describes bool
	// Bind is the body of the client's Bind message, and Execute that of an Execute message that runs it.
	Bind, Execute []byte

	values []value
	// resultFormats is the end of the Bind message.
	resultFormats []byte
}

// A value is what a parameter is bound to.
type value struct {
	data         []byte
	null, binary bool
}

// ExecuteAll is the body of an Execute message that runs the unnamed portal to its end.
var ExecuteAll = []byte{0, 0, 0, 0, 0}

var textResults = []byte{0, 0}

// Read reports whether the bytes are one whole request and nothing more: a Query, or the Bind, optional Describe, Execute
// and Sync of the unnamed portal. A Parse may come first, if it is of the unnamed statement. It reuses the memory of r.
func (r *Request) Read(p []byte) bool {
	*r = Request{Size: len(p), values: r.values[:0]}
	if len(p) == 0 || len(p) > MaxRequest {
		return false
	}
	in := &cursor{rest: p}
	r.Form = pgwire.Type(p[0])
	if r.Form == pgwire.Query {
		body := in.message(pgwire.Query)
		r.Text = body.text()
		r.Describes, r.Execute, r.resultFormats = true, ExecuteAll, textResults
		return body.finished() && in.finished()
	}
	if r.Form == pgwire.Parse && !r.readParse(in.message(pgwire.Parse)) {
		return false
	}
	if !r.readBind(in.message(pgwire.Bind)) {
		return false
	}
	r.Describes = bytes.HasPrefix(in.rest, describePortal)
	if r.Describes {
		in.take(len(describePortal))
	}
	execute := in.message(pgwire.Execute)
	r.Execute = execute.rest
	unnamed := len(r.Execute) == len(ExecuteAll) && r.Execute[0] == 0
	sync := in.message(pgwire.Sync)
	return unnamed && sync.finished() && in.finished()
}

var describePortal = []byte{byte(pgwire.Describe), 0, 0, 0, 6, 'P', 0}

func (r *Request) readParse(body cursor) bool {
	name := body.text()
	start := body.rest
	r.Text = body.text()
	r.Types = start[len(r.Text):]
	body.take(4 * body.count())
	return len(name) == 0 && body.finished()
}

func (r *Request) readBind(body cursor) bool {
	r.Bind = body.rest
	portal := body.text()
	statement := body.text()
	formats := body.take(2 * body.count())
	count := body.count()
	if len(portal) > 0 || len(statement) > 0 && r.Form == pgwire.Parse {
		return false
	}
	if len(formats) > 2 && len(formats) != 2*count {
		return false
	}
	for i := 0; i < count && !body.short; i++ {
		var format uint16
		if len(formats) > 0 {
			// A single format stands for all the values.
			format = binary.BigEndian.Uint16(formats[2*i%len(formats):])
		}
		if format > 1 {
			return false
		}
		v := value{binary: format == 1}
		size := body.size()
		v.null = size == -1
		if !v.null {
			v.data = body.take(size)
		}
		r.values = append(r.values, v)
	}
	r.resultFormats = body.rest
	body.take(2 * body.count())
	return body.finished()
}

// declared returns the parameter types that the client has given, four bytes each.
func (r *Request) declared() []byte { return r.Types[min(3, len(r.Types)):] }

// A cursor reads the fields of messages. Once it has run short, it gives only empty ones.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) finished() bool { return !c.short && len(c.rest) == 0 }

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		*c = cursor{short: true}
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) text() []byte {
	text := c.take(bytes.IndexByte(c.rest, 0))
	c.take(1)
	return text
}

func (c *cursor) count() int {
	p := c.take(2)
	if c.short {
		return 0
	}
	return int(binary.BigEndian.Uint16(p))
}

func (c *cursor) size() int {
	p := c.take(4)
	if c.short {
		return 0
	}
	return int(int32(binary.BigEndian.Uint32(p)))
}

// message returns a cursor over the body of the next message, which must be of that type.
func (c *cursor) message(want pgwire.Type) cursor {
	if len(c.rest) == 0 || pgwire.Type(c.rest[0]) != want {
		*c = cursor{short: true}
		return *c
	}
	c.take(1)
	body := c.take(c.size() - 4)
	return cursor{rest: body, short: c.short}
}
