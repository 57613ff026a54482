package libsql_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestOnlyTheListedPathsReachTheServer(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	var reached atomic.Int64
	c := newHTTP(t, startProxy(t, newRelay(t, server, func(*http.Request) { reached.Add(1) })+fence).Addr)
	body := object{
		"statements": []string{foreignUpsert}, "stmt": stmt(foreignUpsert),
		"batch": object{"steps": []object{always(foreignUpsert)}}, "requests": []object{execute(foreignUpsert)},
	}
	for _, route := range []string{
		"POST /", "POST /v1/execute", "POST /v1/batch", "POST /dev/default/v2/pipeline", "POST /v3-protobuf/pipeline",
		"POST /proxy.Proxy/Execute", "POST /sync/1/1/2", "POST /v2/../v1/execute", "POST //v2/pipeline", "POST /v2/pipeline/",
		"PUT /v2/pipeline", "GET /v2/pipeline", "GET /v3-protobuf", "GET /dump", "GET /",
	} {
		method, path, _ := strings.Cut(route, " ")
		response, _ := c.send(method, path, body)
		if response.StatusCode != http.StatusNotFound || reached.Load() != 0 {
			t.Fatalf("%s: %s, and %d requests reached the server", route, response.Status, reached.Load())
		}
	}
	for _, path := range []string{"/v2", "/v3", "/health", "/version"} {
		response, _ := c.send(http.MethodGet, path, "")
		contains(t, response.Status, "200")
	}
	c.with("Origin", "https://app.example").with("Access-Control-Request-Method", "POST")
	response, _ := c.send(http.MethodOptions, "/v2/pipeline", "")
	contains(t, response.Header.Get("Access-Control-Allow-Origin"), "*")
}

func TestJSONThatTheServerWouldReadOtherwiseRunsNothing(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "")
	for body, want := range map[string]string{
		`{"requests":[{"type":"execute","stmt":{"sql":UPSERT,"SQL":"SELECT 1"}}]}`:                        violation,
		`{"requests":[{"type":"execute","stmt":{"s\u0071l":UPSERT}}],"Requests":[]}`:                      violation,
		`{"requests":[{"type":"execute","Type":"describe","stmt":{"sql":UPSERT}}]}`:                       violation,
		`{"requests":[{"type":"sequence","stmt":{"sql":"SELECT 1"},"sql":UPSERT}]}`:                       violation,
		`{"requests":[{"type":"execute","stmt":{"sql":UPSERT,"sql":"SELECT 1"}}]}`:                        "400 ",
		`[null,[{"type":"execute","stmt":{"sql":UPSERT}}]]`:                                               "400 ",
		`{"requests":[["execute",{"sql":UPSERT}]]}`:                                                       "400 ",
		`{"requests":[{"type":"execute","stmt":[UPSERT]}]}`:                                               "400 ",
		`{"requests":[{"type":1,"stmt":{"sql":UPSERT}}]}`:                                                 "400 ",
		`{"requests":[]} {"requests":[{"type":"execute","stmt":{"sql":UPSERT}}]}`:                         "400 ",
		`{"requests":[{"type":"close"},{"type":"execute","stmt":{"sql":UPSERT}}]}`:                        "400 ",
		`{"requests":[{"type":"open_cursor","cursor_id":1,"batch":{"steps":[{"stmt":{"sql":UPSERT}}]}}]}`: "400 ",
	} {
		response, text := newHTTP(t, proxy.Addr).send(http.MethodPost, "/v2/pipeline", strings.ReplaceAll(body, "UPSERT", show(foreignUpsert)))
		contains(t, response.Status+text+body, want)
	}
	foreignRowIsIntact(t, newHTTP(t, server.Addr))

	for message, want := range map[string]string{
		`{"type":"request","request_id":1,"request":["execute",1,{"sql":"SELECT 1"}]}`:                    "StatusInvalidFramePayloadData",
		`{"type":"request","request_id":1,"request":{"type":"fetch_cursor","cursor_id":1,"max_count":1}}`: "Cursor 1 not found",
	} {
		s := dial(t, proxy.Addr, nil, "hrana3").hello(nil)
		must(t, s.conn.Write(t.Context(), websocket.MessageText, []byte(message)))
		contains(t, s.ending(), want)
	}
	s := dial(t, proxy.Addr, nil, "hrana3").hello(nil)
	must(t, s.conn.Write(t.Context(), websocket.MessageBinary, []byte("{}")))
	contains(t, s.ending(), "StatusUnsupportedData")
	_, response, _ := websocket.Dial(t.Context(), "ws://"+proxy.Addr, &websocket.DialOptions{Subprotocols: []string{"hrana3-protobuf"}}) //nolint:bodyclose // Dial owns it.
	contains(t, response.Status, "400")
}

func TestNoReplyLeadsAroundTheProxy(t *testing.T) {
	t.Parallel()
	const elsewhere = "http://around.invalid"
	server := newServer(t, testbed.SqldOptions{Flags: []string{"--http-self-url", elsewhere}})
	proxy := startProxy(t, server.Listener()+fence)
	for _, sql := range []string{"SELECT 1", ownUpsert} {
		for path, body := range map[string]object{
			"/v2/pipeline": {"requests": []object{execute(sql)}},
			"/v3/cursor":   {"batch": batch(always(sql))["batch"]},
		} {
			_, direct := newHTTP(t, server.Addr).send(http.MethodPost, path, body)
			contains(t, direct, elsewhere)
			_, proxied := newHTTP(t, proxy.Addr).send(http.MethodPost, path, body)
			contains(t, proxied, `"base_url":null`)
		}
	}

	redirecting := httptest.NewServer(http.RedirectHandler(server.URL+"/v2/pipeline", http.StatusTemporaryRedirect))
	defer redirecting.Close()
	proxy = startProxy(t, strings.Replace(server.Listener(), server.URL, redirecting.URL, 1)+fence)
	response, _ := newHTTP(t, proxy.Addr).send(http.MethodPost, "/v2/pipeline", object{"requests": []object{closeStream}})
	if response.StatusCode != http.StatusBadGateway || response.Header.Get("Location") != "" {
		t.Errorf("a redirect came through as %s %v", response.Status, response.Header)
	}
}

func TestTokensAreRelayed(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{Tokens: true})
	proxy := startProxy(t, server.Listener()+fence+longTTL+"[log]\nlevel = 'debug'")
	token, forged := server.Token("{}"), server.Token("{}")[:40]+"hunter2"
	bearer := func(addr, token string) *httpClient { return newHTTP(t, addr).with("Authorization", "Bearer "+token) }
	contains(t, bearer(proxy.Addr, token).do(execute(foreignUpsert), closeStream), violation)
	contains(t, dial(t, proxy.Addr, nil, "hrana2").hello(token).open(1).do(execute(foreignUpsert)), violation)

	// The facts are known by now, and a client with no right to them gets the server's answer whatever they say.
	upserts := proxy.Metric("fenceproxy_upserts_total")
	for _, sql := range []string{foreignUpsert, "REPLACE INTO missing VALUES (1)", "UPDATE OR REPLACE notes SET slug = 'theirs'"} {
		want := bearer(server.Addr, forged).post(execute(sql))
		contains(t, want, "401 ")
		contains(t, bearer(proxy.Addr, forged).post(execute(sql)), want)
	}
	if proxy.Metric("fenceproxy_upserts_total") != upserts {
		t.Error("a statement that the server turned away was counted")
	}
	readOnly := server.Token(`{"a":"ro"}`)
	contains(t, bearer(proxy.Addr, readOnly).post(execute(ownUpsert)), bearer(server.Addr, readOnly).post(execute(ownUpsert)))

	s := dial(t, proxy.Addr, nil, "hrana2")
	s.write(object{"type": "hello", "jwt": forged})
	contains(t, s.read(), "hello_error")
	s.ending()
	for _, secret := range []string{token, forged, "theirs"} {
		if strings.Contains(proxy.Log(), secret) {
			t.Errorf("the log has %s", secret)
		}
	}
	contains(t, proxy.Log(), `msg="upsert refused" protocol=libsql`)
}

func TestAServerThatAsksForNoTokenIsForLocalClients(t *testing.T) {
	t.Parallel()
	open, guarded := newServer(t, testbed.SqldOptions{}), newServer(t, testbed.SqldOptions{Tokens: true})
	const balanced = "proxy_protocol = '127.0.0.1'\n"
	proxy := startProxy(t, open.Listener()+balanced+open.Listener()+balanced+"passwordless = 'any'\n"+guarded.Listener()+balanced+fence)
	for i, want := range []string{"403 ", "200 ", "200 "} {
		// Such a server takes any token, so to have one does not help.
		c := newHTTP(t, proxy.Addrs[i]).with("Authorization", "Bearer "+guarded.Token("{}"))
		c.transport.DialContext = dialFrom("192.0.2.7")
		contains(t, c.post(execute("SELECT 1"), closeStream), want)
		_, response, _ := websocket.Dial(t.Context(), "ws://"+proxy.Addrs[i], &websocket.DialOptions{HTTPClient: &http.Client{Transport: c.transport}}) //nolint:bodyclose // Dial owns it.
		contains(t, response.Status, strings.Replace(want, "200", "101", 1))
	}
	contains(t, proxy.Log(), "client turned away")
}

// dialFrom names a client in a PROXY header, as a balancer would.
func dialFrom(address string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, proxy string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, proxy)
		if err == nil {
			_, err = fmt.Fprintf(conn, "PROXY TCP4 %s 127.0.0.1 4000 80\r\n", address)
		}
		return conn, err
	}
}

func TestTLSOnBothLegs(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	certs, err := testbed.NewCerts(t.TempDir())
	must(t, err)
	pair, err := tls.LoadX509KeyPair(certs.Cert, certs.Key)
	must(t, err)
	target, err := url.Parse(server.URL)
	must(t, err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	listener := strings.Replace(server.Listener(), server.URL, "libsql://"+front.Listener.Addr().String(), 1)
	proxy := startProxy(t, listener+fmt.Sprintf("tls_cert = %q\ntls_key = %q\nupstream_ca = %q\n", certs.Cert, certs.Key, certs.CA)+listener+fence)

	c := newHTTP(t)
	c.origins, c.transport.TLSClientConfig = []string{"https://" + proxy.Addr}, certs.ClientConfig()
	contains(t, c.do(execute(foreignUpsert)), violation)
	// Over TLS the server's replies come gzipped.
	contains(t, c.do(execute("SELECT hex(zeroblob(5000))")), strings.Repeat("0", 10_000))
	s := dialWith(t, "wss://"+proxy.Addr, &websocket.DialOptions{HTTPClient: &http.Client{Transport: c.transport}})
	contains(t, s.hello(nil).open(1).do(execute(foreignUpsert)), violation)

	contains(t, newHTTP(t, proxy.Addrs[1]).post(execute("SELECT 1")), "502 ")
	contains(t, proxy.Log(), "unknown authority")
}

// A mock stands in for Turso's hosted service, whose specification words errors in another way than sqld.
func TestARefusalKeepsTheUpstreamsSpelling(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	target, err := url.Parse(server.URL)
	must(t, err)
	respelling := httputil.NewSingleHostReverseProxy(target)
	respelling.ModifyResponse = func(response *http.Response) error {
		body, err := io.ReadAll(response.Body)
		text := strings.NewReplacer("SQLite error: ", "", `"code":"SQLITE_UNKNOWN"`, `"code":"SQLITE_ERROR","extended_code":"SQLITE_ERROR"`).Replace(string(body))
		response.Body = io.NopCloser(strings.NewReader(text))
		response.Header.Del("Content-Length")
		return err
	}
	hosted := httptest.NewServer(respelling)
	defer hosted.Close()
	proxy := startProxy(t, strings.Replace(server.Listener(), server.URL, hosted.URL, 1)+fence)
	contains(t, newHTTP(t, proxy.Addr).do(execute(foreignUpsert), closeStream),
		`{"code":"SQLITE_CONSTRAINT","extended_code":"SQLITE_CONSTRAINT_UNIQUE","message":"`+violation+`"}`)
}
