package hrana

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// lenient is for what a server says. Its rows are the client's to judge, and are only carried.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))

// DecodeReply reads a server's message, or a part of one.
func DecodeReply(data []byte, into any) error {
	if json.Unmarshal(data, into, lenient) != nil {
		return ErrMalformed // The library's error could quote a row.
	}
	return nil
}

// ErrMalformed is the error for a reply that is not Hrana, or does not fit its request.
var ErrMalformed = errors.New("the server's reply is malformed")

// An Error is a server's answer to a request or a step that failed.
type Error struct {
	Message string `json:"message"`
	Code    string `json:"code,omitzero"`
	// ExtendedCode is sent by Turso's hosted service, and not by sqld.
	ExtendedCode string         `json:"extended_code,omitzero"`
	Rest         jsontext.Value `json:",embed"`
}

func (e *Error) Error() string { return e.Message }

// A Result is the answer to one request of a pipeline. It has a response or an error.
type Result struct {
	Type     string         `json:"type"`
	Response jsontext.Value `json:"response,omitzero"`
	Error    *Error         `json:"error,omitzero"`
}

// Success returns the result that holds a response.
func Success(response any) Result { return Result{Type: "ok", Response: Encode(response)} }

// Failure returns the result that holds an error.
func Failure(err *Error) Result { return Result{Type: "error", Error: err} }

// A Response answers a request that succeeded. An execute and a batch have a result.
type Response[R any] struct {
	Type   Type `json:"type"`
	Result R    `json:"result,omitzero"`
}

// Plain returns the result of a request whose response has only its type.
func Plain(t Type) Result { return Success(Response[struct{}]{Type: t}) }

// A Head begins the reply to a pipeline, and is the first line of a cursor.
type Head struct {
	// Baton is nil once the stream has been closed.
	Baton *string `json:"baton"`
	// BaseURL tells the client where to send the stream's later requests.
	BaseURL *string `json:"base_url"`
}

// A PipelineReply has a result for each request.
type PipelineReply struct {
	Head
	Results []Result `json:"results"`
}

// A ServerMessage answers a hello or a request on a WebSocket.
type ServerMessage struct {
	Type      MessageType    `json:"type"`
	RequestID *int32         `json:"request_id,omitzero"`
	Response  jsontext.Value `json:"response,omitzero"`
	Error     *Error         `json:"error,omitzero"`
}

// Result returns what the message says of its request.
func (m *ServerMessage) Result() Result {
	if m.Error != nil {
		return Failure(m.Error)
	}
	return Result{Type: "ok", Response: m.Response}
}

// Message returns the result as the answer to a request on a WebSocket.
func (r Result) Message(requestID int32) *ServerMessage {
	if r.Error != nil {
		return &ServerMessage{Type: ResponseError, RequestID: &requestID, Error: r.Error}
	}
	return &ServerMessage{Type: ResponseOK, RequestID: &requestID, Response: r.Response}
}

// Rows returns the rows of a statement's result as text, with NULL as the empty string.
func Rows(stmtResult jsontext.Value) ([][]string, error) {
	var result struct {
		Rows [][]value `json:"rows"`
	}
	err := DecodeReply(stmtResult, &result)
	if err != nil {
		return nil, err
	}
	rows := make([][]string, len(result.Rows))
	for i, values := range result.Rows {
		for _, v := range values {
			text, err := v.text()
			if err != nil {
				return nil, ErrMalformed
			}
			rows[i] = append(rows[i], text)
		}
	}
	return rows, nil
}

type value struct {
	Type   string `json:"type"`
	Value  any    `json:"value,omitzero"` // a string, or a number for a float
	Base64 string `json:"base64,omitzero"`
}

func (v value) text() (string, error) {
	if v.Value != nil {
		return fmt.Sprint(v.Value), nil
	}
	blob, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(v.Base64, "="))
	return string(blob), err
}

// Query returns a statement that wants its rows, and has arguments of type text.
func Query(sql string, args ...string) *Stmt {
	stmt := NewStmt(sql, true)
	values := make([]value, len(args))
	for i, arg := range args {
		values[i] = value{Type: "text", Value: arg}
	}
	stmt.Args = Encode(values)
	return stmt
}
