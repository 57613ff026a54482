package hrana

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Violation is a client's message that breaks the protocol. Its text quotes nothing of the message, which may hold a token.
type Violation string

func (v Violation) Error() string { return string(v) }

// DecodePipeline reads a client's pipeline. The error is a Violation.
func DecodePipeline(body []byte) (*Pipeline, error) {
	var p Pipeline
	err := DecodeStrictly(body, &p)
	if err != nil {
		return nil, err
	}
	if p.Requests == nil {
		return nil, Violation("the pipeline has no requests")
	}
	for i := range p.Requests {
		r := &p.Requests[i]
		if r.Type != Close && !r.Type.inBothTransports() {
			return nil, Violation("a request's type is for WebSockets only")
		}
		r.StreamID = nil
	}
	return &p, nil
}

// DecodeCursor reads a client's request for a cursor. The error is a Violation.
func DecodeCursor(body []byte) (*Cursor, error) {
	var c Cursor
	err := DecodeStrictly(body, &c)
	if err != nil {
		return nil, err
	}
	return &c, c.Batch.check()
}

// DecodeClientMessage reads a client's message on a WebSocket. The error is a Violation.
func DecodeClientMessage(data []byte) (*ClientMessage, error) {
	var m ClientMessage
	err := DecodeStrictly(data, &m)
	switch {
	case err != nil:
		return nil, err
	case m.Type == Hello:
		return &ClientMessage{Type: Hello, JWT: m.JWT}, nil
	case m.Type != RequestSent || m.RequestID == nil || m.Request == nil:
		return nil, Violation("the message is neither a hello nor a request with an id")
	case m.Request.Type == Close:
		return nil, Violation("the request's type is for HTTP only")
	case m.Request.Type.hasStream() && m.Request.StreamID == nil:
		return nil, Violation("the request has no stream_id")
	}
	m.JWT = nil
	return &m, nil
}

// DecodeStrictly reads names by their exact case, and refuses a repeated name and text that is not UTF-8, as sqld does.
func DecodeStrictly(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if err == nil {
		return nil
	}
	if violation, ok := errors.AsType[Violation](err); ok {
		return violation
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return Violation(fmt.Sprintf("the JSON is malformed, or repeats a name, at byte %d", syntax.ByteOffset))
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return Violation(fmt.Sprintf("the JSON has a value of the wrong type at byte %d", semantic.ByteOffset))
	}
	return Violation("the JSON cannot be read")
}

// Encode returns a message as JSON. It panics for a value that no decoder of this package returns, such as malformed raw JSON.
func Encode(message any) []byte {
	data, err := json.Marshal(message, lenient)
	if err != nil {
		panic(err)
	}
	return data
}

func (t Type) inBothTransports() bool {
	return t == Execute || t == RunBatch || t == Sequence || t == Describe || t == StoreSQL || t == CloseSQL || t == GetAutocommit
}

// hasStream reports whether a request on a WebSocket names its stream.
func (t Type) hasStream() bool {
	return t != StoreSQL && t != CloseSQL && t != FetchCursor && t != CloseCursor
}

// The elements of lists are checked as they are read. A long list of {} would otherwise take
// many times its size in memory before it was found to be malformed.

// UnmarshalJSONFrom keeps the members that the request's type has.
func (r *Request) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type members Request
	var read members
	err := json.UnmarshalDecode(decoder, &read)
	if err != nil {
		return err
	}
	*r = Request{Type: read.Type}
	if r.Type.hasStream() {
		r.StreamID = read.StreamID
	}
	complete := true
	switch r.Type {
	case Execute:
		r.Stmt, r.ReplicationIndex = read.Stmt, read.ReplicationIndex
		return r.Stmt.check()
	case RunBatch:
		r.Batch = read.Batch
		return r.Batch.check()
	case OpenCursor:
		r.Batch, r.CursorID = read.Batch, read.CursorID
		complete = r.CursorID != nil
		err = r.Batch.check()
	case Sequence, Describe:
		r.Text, r.ReplicationIndex = read.Text, read.ReplicationIndex
		return r.check()
	case StoreSQL:
		r.Text = read.Text
		complete = r.SQL != nil && r.SQLID != nil
	case CloseSQL:
		r.SQLID = read.SQLID
		complete = r.SQLID != nil
	case FetchCursor:
		r.CursorID, r.MaxCount = read.CursorID, read.MaxCount
		complete = r.CursorID != nil && r.MaxCount != nil
	case CloseCursor:
		r.CursorID = read.CursorID
		complete = r.CursorID != nil
	case Close, GetAutocommit, OpenStream, CloseStream:
	default:
		return Violation("a request's type is unknown")
	}
	if !complete {
		return Violation("a " + r.Type + " request lacks one of its members")
	}
	return err
}

// UnmarshalJSONFrom checks that the step has a statement.
func (s *Step) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type members Step
	err := json.UnmarshalDecode(decoder, (*members)(s))
	if err != nil {
		return err
	}
	return s.Stmt.check()
}

// UnmarshalJSONFrom keeps the members that the condition's type has.
func (c *Condition) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type members Condition
	var read members
	err := json.UnmarshalDecode(decoder, &read)
	if err != nil {
		return err
	}
	*c = Condition{Type: read.Type}
	switch c.Type {
	case StepOK, StepError:
		c.Step = read.Step
	case Not:
		c.Cond = read.Cond
	case And, Or:
		c.Conds = read.Conds
	case IsAutocommit:
		return nil
	}
	if c.Step == nil && c.Cond == nil && c.Conds == nil {
		return Violation("a condition's type is unknown, or it lacks its operand")
	}
	return nil
}

func (t *Text) check() error {
	if (t.SQL == nil) == (t.SQLID == nil) {
		return Violation("either sql or sql_id is required, and not both")
	}
	return nil
}

func (s *Stmt) check() error {
	if s == nil {
		return Violation("a stmt is missing")
	}
	return s.Text.check()
}

func (b *Batch) check() error {
	if b == nil || b.Steps == nil {
		return Violation("a batch, or its steps, are missing")
	}
	for i, step := range b.Steps {
		if !step.Condition.refersBefore(i) {
			return Violation("a condition names a step that does not come before its own")
		}
	}
	return nil
}
