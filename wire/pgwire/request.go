package pgwire

import (
	"bytes"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/budget"
)

// A Request says how to treat the replies to one or more messages, and collects
// what came of them. A client's message that needs none of this has a nil Request.
type Request struct {
	Audience Audience
	// Watcher, if not nil, sees the errors and notices before the client does.
	Watcher Watcher
	// SkipTags is the number of statements at the start of a Query that are the proxy's.
	SkipTags int
	// HoldTag, if not zero, picks by its number after those the command tag that goes to Tag and not to the client.
	HoldTag int
	// Trailers are in the order that they run. They do not count for SkipTags or HoldTag.
	Trailers []Trailer
	// OwnReady keeps the ReadyForQuery of a Query or Sync from the client.
	OwnReady bool
	// MayCopy must be set if the server could answer with CopyInResponse.
	MayCopy bool
	// StandsIn, if not zero, is the client's message for which the proxy runs statements that it has prepared.
	// The replies then look like those to that message. For a Parse, a request of the proxy's own must end
	// with a Describe, whose RowDescription answers the client's Parse and Bind.
	StandsIn Type

	// Failed is set if the server answered with an error, which is Err, or skipped a message after an earlier one.
	Failed bool
	Err    *Notice
	// Tag and Held are whole messages. Overflowed is set if Held lost some, for want of room.
	Tag, Held  []byte
	Overflowed bool
	// Shortage is set if it was the link's budget that had no room, and not HoldLimit.
	Shortage error
	// Rows, Types and Columns are the results, the parameter types and the names
	// and types of the result columns, of a request that is the proxy's own.
	Rows    [][]string
	Types   []uint32
	Columns string

	pending              int // messages with replies to come
	completed            int // command tags seen
	copyStarts, copyEnds int
	charge               budget.Result // for Held
	trailersRun          int
	ending               []byte // the reply that ended a statement whose trailer is running
	description          []byte // the RowDescription that waits for the statement to have run
}

// An Audience is who gets the replies to a request.
type Audience uint8

// The audiences.
const (
	// ToClient passes all replies on.
	ToClient Audience = iota
	// ToHold keeps the results in Held. Notices go on, and an error takes along what was held.
	ToHold
	// ToProxy passes on only an error.
	ToProxy
	// ToProxyWithNotices passes on notices too, such as a commit's triggers raise.
	ToProxyWithNotices
	// ToNobody passes on nothing.
	ToNobody
)

// A Watcher follows the fate of a request. It is called from the task that reads the server, and must not wait.
type Watcher interface {
	// Amend may change an error or a notice that is on its way to the client.
	Amend(*Notice) Amendment
	// Abandon says that the request failed or was skipped, after so many of its statements had completed.
	Abandon(completed int)
}

// An Amendment is what a Watcher did.
type Amendment uint8

// The amendments.
const (
	Unchanged Amendment = iota
	Changed
	Dropped
)

// Done reports whether all the replies have come.
func (q *Request) Done() bool { return q.pending == 0 }

// Count returns the number of rows in Tag, or -1 if it has none.
func (q *Request) Count() int {
	tag := bytes.TrimSuffix(q.Tag, []byte{0})
	if n, err := strconv.Atoi(string(tag[bytes.LastIndexByte(tag, ' ')+1:])); err == nil {
		return n
	}
	return -1
}

func (q *Request) private() bool { return q != nil && q.Audience >= ToProxy }

func (q *Request) fail(err *Notice) {
	if q == nil {
		return
	}
	if !q.Failed {
		q.Err = err
	}
	q.Failed = true
	if q.Watcher != nil {
		q.Watcher.Abandon(max(0, q.completed-q.SkipTags))
	}
}
