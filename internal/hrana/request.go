package hrana

import "github.com/go-json-experiment/json/jsontext"

// A Type is the type of a request, and of its response.
type Type string

// The requests that both transports have.
const (
	Execute       Type = "execute"
	RunBatch      Type = "batch"
	Sequence      Type = "sequence"
	Describe      Type = "describe"
	StoreSQL      Type = "store_sql"
	CloseSQL      Type = "close_sql"
	GetAutocommit Type = "get_autocommit"
)

// Close ends a stream over HTTP.
const Close Type = "close"

// The requests that only a WebSocket has.
const (
	OpenStream  Type = "open_stream"
	CloseStream Type = "close_stream"
	OpenCursor  Type = "open_cursor"
	FetchCursor Type = "fetch_cursor"
	CloseCursor Type = "close_cursor"
)

// A Request is one of any type. The members that its type lacks are zero.
type Request struct {
	Type     Type    `json:"type"`
	StreamID *int32  `json:"stream_id,omitzero"`
	CursorID *int32  `json:"cursor_id,omitzero"`
	MaxCount *uint32 `json:"max_count,omitzero"`
	Stmt     *Stmt   `json:"stmt,omitzero"`
	Batch    *Batch  `json:"batch,omitzero"`
	Text
	ReplicationIndex jsontext.Value `json:"replication_index,omitzero"`
}

// A Text is SQL, or the id under which store_sql has stored some.
type Text struct {
	SQL   *string `json:"sql,omitzero"`
	SQLID *int32  `json:"sql_id,omitzero"`
}

// A Stmt is one statement. Its arguments cannot hold SQL, and stay as the client spelt them.
type Stmt struct {
	Text
	Args             jsontext.Value `json:"args,omitzero"`
	NamedArgs        jsontext.Value `json:"named_args,omitzero"`
	WantRows         *bool          `json:"want_rows,omitzero"`
	ReplicationIndex jsontext.Value `json:"replication_index,omitzero"`
}

// NewStmt returns a statement with no arguments.
func NewStmt(sql string, wantRows bool) *Stmt {
	// Version 1 of the protocol requires want_rows.
	return &Stmt{Text: Text{SQL: &sql}, WantRows: &wantRows}
}

// A Batch is statements that run in order, each if its condition holds.
type Batch struct {
	Steps            []Step         `json:"steps"`
	ReplicationIndex jsontext.Value `json:"replication_index,omitzero"`
}

// A Step is one statement of a batch. With no condition it always runs.
type Step struct {
	Condition *Condition `json:"condition,omitzero"`
	Stmt      *Stmt      `json:"stmt"`
}

// Texts yields each text that the request would run or describe. That of a store_sql is not among them.
func (r *Request) Texts(yield func(*Text) bool) {
	switch {
	case r.Stmt != nil:
		yield(&r.Stmt.Text)
	case r.Batch != nil:
		for _, step := range r.Batch.Steps {
			if !yield(&step.Stmt.Text) {
				return
			}
		}
	case r.Type == Sequence || r.Type == Describe:
		yield(&r.Text)
	}
}

// A Pipeline is the body of a POST to /v2/pipeline or /v3/pipeline. With no baton it opens a stream.
type Pipeline struct {
	Baton    *string   `json:"baton"`
	Requests []Request `json:"requests"`
}

// A Cursor is the body of a POST to /v3/cursor.
type Cursor struct {
	Baton *string `json:"baton"`
	Batch *Batch  `json:"batch"`
}

// A MessageType is the type of a message on a WebSocket.
type MessageType string

// The messages of a client, and then those of a server.
const (
	Hello         MessageType = "hello"
	RequestSent   MessageType = "request"
	HelloOK       MessageType = "hello_ok"
	HelloError    MessageType = "hello_error"
	ResponseOK    MessageType = "response_ok"
	ResponseError MessageType = "response_error"
)

// A ClientMessage is a hello, or a request and its id.
type ClientMessage struct {
	Type      MessageType    `json:"type"`
	JWT       jsontext.Value `json:"jwt,omitzero"`
	RequestID *int32         `json:"request_id,omitzero"`
	Request   *Request       `json:"request,omitzero"`
}
