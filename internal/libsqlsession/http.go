package libsqlsession

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

func (e *exchange) readBody() ([]byte, error) {
	interrupt := func() { _ = http.NewResponseController(e.w).SetReadDeadline(time.Now()) }
	body, err := e.memory.readBody(e.r.Context(), e.r.Body, e.r.ContentLength, e.Policy().Limits.StatementSize, interrupt)
	if err != nil {
		return nil, unreadRequest{err}
	}
	return body, nil
}

// resume returns what is known of the stream that a request names, or of a new one.
func (e *exchange) resume(wrapped *string) (*baton, error) {
	if wrapped == nil {
		return &baton{Database: digestOf(e.key)}, nil
	}
	return unwrapBaton(*wrapped)
}

func (e *exchange) servePipeline() error {
	body, err := e.readBody()
	if err != nil {
		return err
	}
	pipeline, err := hrana.DecodePipeline(body)
	if err != nil {
		return err
	}
	b, err := e.resume(pipeline.Baton)
	if err != nil {
		return err
	}
	requests := pipeline.Requests
	asSent := slices.Clone(requests)
	textsBefore := maps.Clone(b.Texts)
	excesses, err := e.applyTexts(b, requests, len(body))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(asSent, storesWrite) && !slices.ContainsFunc(requests, needsJob) {
		return e.relay(b, &hrana.Pipeline{Baton: b.server(), Requests: requests})
	}

	link := e.newLink(b, e.r.URL.Path)
	s := e.newStream(b, link)
	jobs := make([]*job, len(requests))
	for i := range requests {
		jobs[i], err = s.newJob(&requests[i])
		if err != nil {
			return err
		}
		if excesses[i] != nil {
			jobs[i].finish(hrana.Failure(e.reportLimit(excesses[i])))
		}
	}
	err = s.run(joinWrites(jobs))
	if err != nil {
		link.abandon()
		return err
	}
	reply := hrana.PipelineReply{Results: make([]hrana.Result, len(jobs))}
	for i, j := range jobs {
		reply.Results[i] = j.result()
	}
	b.State = s.state
	b.Texts = textsAfter(textsBefore, asSent, reply.Results)
	reply.Baton = b.wrap(link.Baton)
	e.answer(http.StatusOK, link.Header, hrana.Encode(&reply))
	return nil
}

// storesWrite reports whether a request stores a text that the baton must carry. The server can keep any other.
// A text with a semicolon inside counts too, since a sequence could run it: see needsJob.
func storesWrite(r hrana.Request) bool {
	return r.Type == hrana.StoreSQL && (!onlyReads(*r.SQL) || strings.Contains(strings.TrimRight(*r.SQL, "; \t\r\n"), ";"))
}

// applyTexts follows store_sql and close_sql through a pipeline as if each succeeded, and puts in the texts
// that are named by id. It returns the errors of the requests that are past a limit, by their places.
func (e *exchange) applyTexts(b *baton, requests []hrana.Request, size int) (map[int]error, error) {
	limits := &e.Policy().Limits
	excesses := map[int]error{}
	for i := range requests {
		r := &requests[i]
		switch {
		case storesWrite(*r):
			excesses[i] = b.Texts.store(r, limits)
		case r.Type == hrana.CloseSQL:
			delete(b.Texts, *r.SQLID)
		}
		added := b.Texts.inline(r)
		size += added
		if size > limits.StatementSize {
			return nil, &tooLarge{"statement_size", limits.StatementSize}
		}
		err := e.memory.cover(added)
		if err != nil {
			return nil, err
		}
	}
	return excesses, nil
}

// textsAfter applies to the texts those of the requests that did succeed.
func textsAfter(before storedTexts, requests []hrana.Request, results []hrana.Result) storedTexts {
	texts := storedTexts{}
	maps.Copy(texts, before)
	for i, r := range requests {
		switch {
		case results[i].Error != nil:
		case storesWrite(r):
			texts[*r.SQLID] = *r.SQL
		case r.Type == hrana.CloseSQL:
			delete(texts, *r.SQLID)
		}
	}
	return texts
}

func (e *exchange) serveCursor() error {
	body, err := e.readBody()
	if err != nil {
		return err
	}
	cursor, err := hrana.DecodeCursor(body)
	if err != nil {
		return err
	}
	b, err := e.resume(cursor.Baton)
	if err != nil {
		return err
	}
	requests := []hrana.Request{{Type: hrana.OpenCursor, Batch: cursor.Batch}}
	_, err = e.applyTexts(b, requests, len(body))
	if err != nil {
		return err
	}
	if !needsJob(requests[0]) {
		return e.relay(b, &hrana.Cursor{Baton: b.server(), Batch: cursor.Batch})
	}

	link := e.newLink(b, hrana.PipelineV3)
	s := e.newStream(b, link)
	j, err := s.newJob(&requests[0])
	if err != nil {
		return err
	}
	err = s.run([]*job{j})
	if err != nil {
		link.abandon()
		return err
	}
	b.State = s.state
	lines := append(hrana.Encode(hrana.Head{Baton: b.wrap(link.Baton)}), '\n')
	for _, entry := range j.outcomes.Entries() {
		lines = append(lines, hrana.Encode(&entry)...)
		lines = append(lines, '\n')
	}
	e.answer(http.StatusOK, link.Header, lines)
	return nil
}

// relay sends a message that only reads, and streams the reply to the client.
func (e *exchange) relay(b *baton, message any) error {
	response, err := e.database.Do(e.r.Context(), http.MethodPost, e.r.URL.Path, hrana.Encode(message))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	head := &countingReader{Reader: covered{response.Body, &e.memory}}
	start, err := hrana.RewriteHead(head, b.wrap)
	if err != nil {
		return err
	}
	e.copyHeaders(response.Header)
	if response.ContentLength >= 0 {
		length := int64(len(start)) + response.ContentLength - head.count.Load()
		e.w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	}
	_, _ = e.w.Write(start) // The next write reports a failure.
	e.memory.release()
	e.copyRest(response)
	return nil
}

func (e *exchange) newStream(b *baton, link link) *stream {
	s := newStream(&e.caller, link)
	s.state = b.State
	s.memory = &e.memory
	s.replaceable = b.Server == ""
	// sqld takes a baton whichever database the request names, so the key may not be the stream's.
	s.misaddressed = !bytes.Equal(b.Database, digestOf(e.key))
	return s
}

// An httpLink is the server's end of a stream over HTTP.
type httpLink struct {
	hrana.Stream
	exchange *exchange
}

func (e *exchange) newLink(b *baton, path string) *httpLink {
	return &httpLink{hrana.Stream{Database: e.database, Path: path, Baton: b.server(), ReadAll: e.memory.readAll}, e}
}

func (l *httpLink) send(requests []hrana.Request) ([]hrana.Result, error) {
	return l.Pipeline(l.exchange.ctx, requests)
}

func (l *httpLink) sendCursor(request *hrana.Request) (*hrana.Outcomes, error) {
	return l.Cursor(l.exchange.ctx, request.Batch)
}

func (l *httpLink) sendAside(requests []hrana.Request) ([]hrana.Result, error) {
	aside := hrana.Stream{Database: l.Database, Path: l.Path, ReadAll: l.ReadAll}
	results, err := aside.Pipeline(l.exchange.ctx, append(slices.Clip(requests), hrana.Request{Type: hrana.Close}))
	if err != nil {
		return nil, err
	}
	return results[:len(requests)], nil
}

// abandon closes a stream whose client is about to get an error, and so will never use it again.
// Its transaction would otherwise hold the write lock until the server's timeout.
func (l *httpLink) abandon() {
	if l.Baton != nil {
		_, _ = l.send([]hrana.Request{{Type: hrana.Close}})
	}
}
