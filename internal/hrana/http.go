package hrana

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The paths that run SQL.
const (
	PipelineV2 = "/v2/pipeline"
	PipelineV3 = "/v3/pipeline"
	CursorV3   = "/v3/cursor"
)

// maxErrorBody is how much is kept of a reply whose status is an error.
const maxErrorBody = 64 << 10

// A Database is where requests go over HTTP, and in whose name.
type Database struct {
	// Transport follows no redirect, which could lead a token elsewhere.
	Transport http.RoundTripper
	// Origin has a scheme and a host.
	Origin *url.URL
	// Host and Header go with each request. They pick the database, and carry the token.
	Host   string
	Header http.Header
}

// A StatusError is a reply whose status is not 200. The stream that it was for has ended.
type StatusError struct {
	Status int
	Header http.Header
	Body   []byte
}

// Error leaves the body out, since that can quote a statement.
func (e *StatusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", e.Status, http.StatusText(e.Status))
}

// Do sends a request. The caller closes the body of the reply, whose status is 200. Any other is a *StatusError.
func (d *Database) Do(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	target := *d.Origin
	target.Path = path
	request := &http.Request{Method: method, URL: &target, Host: d.Host, Header: d.Header, ContentLength: int64(len(body))}
	if body != nil {
		// With GetBody, the transport sends it again if an idle connection had died before a byte was written.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	response, err := d.Transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
	if err != nil {
		return nil, err
	}
	return nil, &StatusError{Status: response.StatusCode, Header: response.Header, Body: text}
}

// A Stream sends requests over HTTP, and hands each baton on to the next.
type Stream struct {
	Database *Database
	// Path is PipelineV2 or PipelineV3.
	Path string
	// Baton is nil before the stream has been opened and after it has ended. The next request then opens a new one.
	Baton *string
	// ReadAll reads a reply's body, whose size is -1 if it is unknown.
	ReadAll func(body io.Reader, size int64) ([]byte, error)
	// Header is that of the latest reply.
	Header http.Header
}

// Pipeline returns a result for each request.
func (s *Stream) Pipeline(ctx context.Context, requests []Request) ([]Result, error) {
	body, err := s.post(ctx, s.Path, &Pipeline{Baton: s.Baton, Requests: requests})
	if err != nil {
		return nil, err
	}
	var reply PipelineReply
	if DecodeReply(body, &reply) != nil || len(reply.Results) != len(requests) {
		return nil, ErrMalformed
	}
	s.Baton = reply.Baton
	return reply.Results, nil
}

// Cursor runs a batch, and reads its cursor to the end.
func (s *Stream) Cursor(ctx context.Context, batch *Batch) (*Outcomes, error) {
	body, err := s.post(ctx, CursorV3, &Cursor{Baton: s.Baton, Batch: batch})
	if err != nil {
		return nil, err
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient)
	var head Head
	if json.UnmarshalDecode(decoder, &head) != nil {
		return nil, ErrMalformed
	}
	s.Baton = head.Baton
	var entries []Entry
	for {
		var entry Entry
		err := json.UnmarshalDecode(decoder, &entry)
		if err == io.EOF { //nolint:errorlint // Only a bare EOF comes between two values.
			return OutcomesOfCursor(batch, entries)
		}
		if err != nil {
			return nil, ErrMalformed
		}
		entries = append(entries, entry)
	}
}

func (s *Stream) post(ctx context.Context, path string, message any) ([]byte, error) {
	body := Encode(message)
	s.Baton = nil // It works once, whatever becomes of the request.
	response, err := s.Database.Do(ctx, http.MethodPost, path, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	s.Header = response.Header
	return s.ReadAll(response.Body, response.ContentLength)
}

// RewriteHead reads the start of a pipeline's reply or of a cursor, and returns what it has read, with no
// base_url and with the baton that wrap returns. The rest is left in the reader, and need not be decoded.
// sqld sends those two first. A member that comes before them is held, so the caller should bound the reader.
func RewriteHead(reply io.Reader, wrap func(baton *string) *string) (start []byte, err error) {
	decoder := jsontext.NewDecoder(reply, lenient)
	opening, err := decoder.ReadToken()
	if err != nil || opening.Kind() != '{' {
		return nil, malformedUnlessUnread(err)
	}
	var baton *string
	var others []byte
	var hasBaton, hasBaseURL bool
	for (!hasBaton || !hasBaseURL) && decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, malformedUnlessUnread(err)
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, malformedUnlessUnread(err)
		}
		switch name {
		case "baton":
			hasBaton = true
			err = DecodeReply(value, &baton)
		case "base_url":
			hasBaseURL = true
		default:
			others = fmt.Appendf(others, ",%s:%s", Encode(name), value)
		}
		if err != nil {
			return nil, err
		}
	}
	start = bytes.TrimSuffix(Encode(Head{Baton: wrap(baton)}), []byte("}"))
	start = append(start, others...)
	return append(start, decoder.UnreadBuffer()...), nil
}

// malformedUnlessUnread keeps an error of the reader's, and hides one that could quote the reply.
func malformedUnlessUnread(err error) error {
	if _, isSyntax := err.(*jsontext.SyntacticError); isSyntax || err == nil { //nolint:errorlint // The decoder does not wrap it.
		return ErrMalformed
	}
	return err
}
