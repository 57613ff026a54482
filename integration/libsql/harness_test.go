// Package libsql_test runs clients against a real sqld, directly and through the proxy.
// Its clients spell their JSON themselves, and share no code with the proxy.
package libsql_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/fenceproxy/fenceproxy/internal/libsqlsession"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

const (
	fence   = "\n[fence]\ntenant_column = 'org_id'\n"
	fixture = `CREATE TABLE notes (id INTEGER PRIMARY KEY, org_id TEXT, slug TEXT UNIQUE, body TEXT);
		INSERT INTO notes VALUES (1, 'them', 'theirs', 'private'), (2, 'us', 'ours', 'old')`

	foreignUpsert = "INSERT INTO notes (org_id, slug, body) VALUES ('us', 'theirs', 'new') ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	duplicate     = "INSERT INTO notes (slug) VALUES ('theirs')"
	ownUpsert     = "INSERT INTO notes (org_id, slug, body) VALUES ('us', 'ours', 'new') ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	violation     = "UNIQUE constraint failed: notes.slug"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t testing.TB, got any, part string) {
	t.Helper()
	text, isText := got.(string)
	if !isText {
		text = show(got)
	}
	if !strings.Contains(text, part) {
		t.Errorf("got %.2000s\nwant it to hold %s", text, part)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still not so: " + what)
		}
	}
}

// newServer starts a server with the fixture.
func newServer(t testing.TB, opts testbed.SqldOptions) *testbed.Sqld {
	t.Helper()
	server := testbed.NewSqld(t, opts)
	must(t, server.Exec(fixture))
	return server
}

func startProxy(t testing.TB, text string) *testbed.Proxy {
	t.Helper()
	return testbed.StartProxy(t, text, testbed.Handlers{policy.LibSQL: libsqlsession.New()})
}

// fenced starts a server with the fixture, and a proxy whose policy goes on inside [fence].
func fenced(t testing.TB, more string) (*testbed.Sqld, *testbed.Proxy) {
	t.Helper()
	server := newServer(t, testbed.SqldOptions{})
	return server, startProxy(t, server.Listener()+fence+more)
}

// An object is a piece of JSON.
type object = map[string]any

func execute(sql string, args ...any) object {
	return object{"type": "execute", "stmt": stmt(sql, args...)}
}

// stmt takes arguments that are strings, integers or nil.
func stmt(sql string, args ...any) object {
	values := []object{}
	for _, arg := range args {
		switch arg.(type) {
		case nil:
			values = append(values, object{"type": "null"})
		case string:
			values = append(values, object{"type": "text", "value": arg})
		default:
			values = append(values, object{"type": "integer", "value": fmt.Sprint(arg)})
		}
	}
	return object{"sql": sql, "args": values, "want_rows": true}
}

func sequence(sql string) object { return object{"type": "sequence", "sql": sql} }
func storeSQL(id int, sql string) object {
	return object{"type": "store_sql", "sql_id": id, "sql": sql}
}
func executeStored(id int) object  { return object{"type": "execute", "stmt": object{"sql_id": id}} }
func batch(steps ...object) object { return object{"type": "batch", "batch": object{"steps": steps}} }
func always(sql string) object     { return object{"stmt": stmt(sql)} }
func ok(step int) object           { return object{"type": "ok", "step": step} }
func failed(step int) object       { return object{"type": "error", "step": step} }
func not(condition object) object  { return object{"type": "not", "cond": condition} }

func when(condition object, sql string) object {
	return object{"condition": condition, "stmt": stmt(sql)}
}

// transaction is the batch that libSQL's clients make of statements.
func transaction(statements ...string) object {
	steps := []object{always("BEGIN IMMEDIATE")}
	for _, sql := range append(statements, "COMMIT") {
		steps = append(steps, when(ok(len(steps)-1), sql))
	}
	return batch(append(steps, when(not(ok(len(steps)-1)), "ROLLBACK"))...)
}

var closeStream = object{"type": "close"}

// show spells an answer without the members that measure the server's work.
func show(answer any) string {
	var strip func(any) any
	strip = func(value any) any {
		switch value := value.(type) {
		case object:
			stripped := object{}
			for name, member := range value {
				if name != "query_duration_ms" && name != "rows_read" && name != "rows_written" && name != "replication_index" {
					stripped[name] = strip(member)
				}
			}
			return stripped
		case []any:
			stripped := []any{}
			for _, item := range value {
				stripped = append(stripped, strip(item))
			}
			return stripped
		}
		return value
	}
	var plain any
	text, _ := json.Marshal(answer)
	_ = json.Unmarshal(text, &plain)
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(strip(plain))
	return strings.TrimSpace(out.String())
}

// A client is one stream. do returns, for each request, its response or {"error": ...}.
type client interface {
	do(requests ...object) []object
	close()
}

// transports opens a stream in each of the ways that the proxy serves.
var transports = map[string]func(t testing.TB, addr string) client{
	"v2":     func(t testing.TB, addr string) client { return newHTTP(t, addr) },
	"v3":     func(t testing.TB, addr string) client { return newHTTP(t, addr).at("/v3/pipeline") },
	"hrana2": func(t testing.TB, addr string) client { return dial(t, addr, nil, "hrana2").hello(nil).open(1) },
	"hrana3": func(t testing.TB, addr string) client { return dial(t, addr, nil, "hrana3").hello(nil).open(1) },
}

type httpClient struct {
	t         testing.TB
	transport *http.Transport
	// origins take the requests in turn.
	origins []string
	path    string
	header  http.Header
	baton   any
}

func newHTTP(t testing.TB, addrs ...string) *httpClient {
	c := &httpClient{t: t, transport: &http.Transport{}, path: "/v2/pipeline", header: http.Header{}}
	for _, addr := range addrs {
		c.origins = append(c.origins, "http://"+addr)
	}
	t.Cleanup(c.transport.CloseIdleConnections)
	return c
}

func (c *httpClient) at(path string) *httpClient {
	c.path = path
	return c
}

func (c *httpClient) with(name, value string) *httpClient {
	c.header.Add(name, value)
	return c
}

// send takes a body that is a reader, a string, or a value to spell as JSON.
func (c *httpClient) send(method, path string, body any) (http.Response, string) {
	c.t.Helper()
	reader, isReader := body.(io.Reader)
	if text, isText := body.(string); isText {
		reader = strings.NewReader(text)
	} else if !isReader {
		data, err := json.Marshal(body)
		must(c.t, err)
		reader = bytes.NewReader(data)
	}
	origin := c.origins[0]
	c.origins = append(c.origins[1:], origin)
	request, err := http.NewRequest(method, origin+path, reader)
	must(c.t, err)
	request.Header, request.Host = c.header, c.header.Get("Host")
	response, err := c.transport.RoundTrip(request)
	must(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(c.t, err)
	return *response, string(text)
}

// post returns the status and the body of a pipeline's reply, and leaves the baton be.
func (c *httpClient) post(requests ...object) string {
	c.t.Helper()
	response, text := c.send(http.MethodPost, c.path, object{"baton": c.baton, "requests": requests})
	return fmt.Sprint(response.StatusCode, " ", text)
}

func (c *httpClient) do(requests ...object) []object {
	c.t.Helper()
	text, isOK := strings.CutPrefix(c.post(requests...), "200 ")
	if !isOK {
		c.t.Fatal(text)
	}
	var reply struct {
		Baton   any
		Results []object
	}
	must(c.t, json.Unmarshal([]byte(text), &reply))
	c.baton = reply.Baton
	for i, result := range reply.Results {
		reply.Results[i] = answerOf(result)
	}
	return reply.Results
}

// cursor runs a batch request's steps, and returns the entries.
func (c *httpClient) cursor(request object) (entries []object) {
	c.t.Helper()
	response, text := c.send(http.MethodPost, "/v3/cursor", object{"baton": c.baton, "batch": request["batch"]})
	if response.StatusCode != http.StatusOK {
		c.baton = nil
		return []object{{"status": response.StatusCode, "body": text}}
	}
	for line := range strings.Lines(text) {
		var entry object
		must(c.t, json.Unmarshal([]byte(line), &entry))
		entries = append(entries, entry)
	}
	c.baton = entries[0]["baton"]
	return entries[1:]
}

func (c *httpClient) close() {
	if c.baton != nil {
		c.post(closeStream)
		c.baton = nil
	}
	c.transport.CloseIdleConnections()
}

func answerOf(result object) object {
	if result["error"] != nil {
		return object{"error": result["error"]}
	}
	return result["response"].(object)
}

type socket struct {
	t      testing.TB
	conn   *websocket.Conn
	lastID int
	early  map[int]object // answers that have overtaken the one that was awaited
}

func dial(t testing.TB, addr string, header http.Header, subprotocols ...string) *socket {
	t.Helper()
	return dialWith(t, "ws://"+addr, &websocket.DialOptions{HTTPHeader: header, Subprotocols: subprotocols})
}

func dialWith(t testing.TB, url string, options *websocket.DialOptions) *socket {
	t.Helper()
	conn, _, err := websocket.Dial(t.Context(), url, options) //nolint:bodyclose // Dial owns it.
	must(t, err)
	conn.SetReadLimit(-1)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return &socket{t: t, conn: conn, early: map[int]object{}}
}

func (s *socket) write(message any) {
	s.t.Helper()
	must(s.t, wsjson.Write(s.t.Context(), s.conn, message))
}

func (s *socket) read() (message object) {
	s.t.Helper()
	must(s.t, wsjson.Read(s.t.Context(), s.conn, &message))
	return message
}

// ending reads until the socket is closed, and returns the error that says how.
func (s *socket) ending() string {
	for {
		_, _, err := s.conn.Read(s.t.Context())
		if err != nil {
			return err.Error()
		}
	}
}

func (s *socket) hello(token any) *socket {
	s.t.Helper()
	s.write(object{"type": "hello", "jwt": token})
	contains(s.t, s.read(), "hello_ok")
	return s
}

// start sends a request on a stream, and returns its id.
func (s *socket) start(stream int, request object) int {
	s.t.Helper()
	addressed := object{"stream_id": stream}
	for name, value := range request {
		addressed[name] = value
	}
	s.lastID++
	s.write(object{"type": "request", "request_id": s.lastID, "request": addressed})
	return s.lastID
}

func (s *socket) await(id int) object {
	s.t.Helper()
	for s.early[id] == nil {
		message := s.read()
		s.early[int(message["request_id"].(float64))] = answerOf(message)
	}
	defer delete(s.early, id)
	return s.early[id]
}

type socketStream struct {
	*socket
	id int
}

func (s *socket) open(id int) socketStream {
	stream := socketStream{s, id}
	contains(s.t, stream.do(object{"type": "open_stream"}), "open_stream")
	return stream
}

// do sends all the requests before it reads an answer.
func (s socketStream) do(requests ...object) (answers []object) {
	s.t.Helper()
	var ids []int
	for _, request := range requests {
		ids = append(ids, s.start(s.id, request))
	}
	for _, id := range ids {
		answers = append(answers, s.await(id))
	}
	return answers
}

// cursor runs a batch request's steps, and fetches the entries two at a time.
func (s socketStream) cursor(request object) (entries []object) {
	s.t.Helper()
	opened := s.do(object{"type": "open_cursor", "cursor_id": 7, "batch": request["batch"]})
	if opened[0]["error"] != nil {
		return opened
	}
	for done := false; !done; {
		fetched := s.do(object{"type": "fetch_cursor", "cursor_id": 7, "max_count": 2})[0]
		for _, entry := range fetched["entries"].([]any) {
			entries = append(entries, entry.(object))
		}
		done = fetched["done"].(bool)
	}
	return append(entries, s.do(object{"type": "close_cursor", "cursor_id": 7})...)
}

func (s socketStream) close() {
	s.do(object{"type": "close_stream"})
	_ = s.conn.CloseNow()
}

// rowsOf returns each row of a query's answer, with its values as text.
func rowsOf(t testing.TB, answer object) (rows [][]string) {
	t.Helper()
	if answer["error"] != nil {
		t.Fatal(answer)
	}
	for _, row := range answer["result"].(object)["rows"].([]any) {
		var values []string
		for _, value := range row.([]any) {
			values = append(values, fmt.Sprint(value.(object)["value"]))
		}
		rows = append(rows, values)
	}
	return rows
}

const listObjects = `SELECT type, '"' || replace(name, '"', '""') || '"' FROM pragma_table_list
	WHERE schema = 'main' AND type <> 'shadow' AND substr(name, 1, 7) <> 'sqlite_' ORDER BY 2`

// dump returns every row of every table.
func dump(t testing.TB, c client) string {
	t.Helper()
	var all strings.Builder
	for _, listed := range rowsOf(t, c.do(execute(listObjects))[0]) {
		if listed[0] != "view" {
			rows := c.do(execute("SELECT * FROM " + listed[1] + " ORDER BY 1"))[0]["result"].(object)["rows"]
			fmt.Fprintln(&all, listed[1], show(rows))
		}
	}
	return all.String()
}

// reset empties the database, and runs scripts in it.
func reset(t testing.TB, server *testbed.Sqld, scripts ...string) {
	t.Helper()
	c := newHTTP(t, server.Addr)
	defer c.close()
	all := []string{"PRAGMA foreign_keys = 0", "BEGIN"}
	for _, listed := range rowsOf(t, c.do(execute(listObjects))[0]) {
		all = append(all, "DROP "+strings.Replace(listed[0], "virtual", "table", 1)+" "+listed[1])
	}
	must(t, server.Exec(append(append(all, scripts...), "COMMIT")...))
}

// foreignRowIsIntact checks the fixture's first row.
func foreignRowIsIntact(t testing.TB, c client) {
	t.Helper()
	contains(t, fmt.Sprint(rowsOf(t, c.do(execute("SELECT id, org_id, slug, body FROM notes WHERE id = 1"))[0])), "[[1 them theirs private]]")
}
