package proxy_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/session"
)

// serveHTTP is a whole dialect that leaves its connections to net/http.
func serveHTTP(ctx context.Context, c *session.Client) error {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "address=%s tls=%t mode=%s\n", r.RemoteAddr, r.TLS != nil, c.Policy().Rule().Mode)
	})
	mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("boom") })
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s\n", body)
	})
	mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		defer conn.Close()
		fmt.Fprintln(conn, "hijacked")
		<-c.Draining
		fmt.Fprintln(conn, "goodbye")
	})
	return c.ServeRequests(ctx, mux)
}

func (c *client) request(path string) *client {
	c.t.Helper()
	return c.send("GET " + path + " HTTP/1.1\r\nHost: proxy\r\n\r\n")
}

// startEcho returns once the handler waits for a body of four bytes.
func (c *client) startEcho() *client {
	c.t.Helper()
	c.send("POST /echo HTTP/1.1\r\nHost: proxy\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n")
	return c.expectResponse(http.StatusContinue, "")
}

func (c *client) expectResponse(status int, part string) *client {
	c.t.Helper()
	response, err := http.ReadResponse(c.lines, nil)
	must(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != status || !strings.Contains(string(body), part) {
		c.t.Fatalf("read %d %q, %v; want %d %q", response.StatusCode, body, err, status, part)
	}
	return c
}

func TestHTTPGetsThePROXYHeaderAndTLS(t *testing.T) {
	const header = "PROXY TCP4 192.0.2.7 127.0.0.1 4000 443\r\n"
	certs := newCerts(t, t.TempDir())
	offering := tlsListener(certs) + "proxy_protocol = '127.0.0.1'\n"
	requiring := tlsListener(certs) + "tls = 'require'\n"
	p := start(t, offering+requiring+fence, serveHTTP)

	dial(t, "tcp", p.Addrs[0]).send(header+"GET / HTTP/1.0\r\n\r\n").expectResponse(http.StatusOK, "address=192.0.2.7:4000 tls=false")
	secured := wrap(t, tls.Client(dial(t, "tcp", p.Addrs[0]).send(header), certs.ClientConfig()))
	secured.request("/").expectResponse(http.StatusOK, "address=192.0.2.7:4000 tls=true")

	wrap(t, tls.Client(dial(t, "tcp", p.Addrs[1]), certs.ClientConfig())).request("/").expectResponse(http.StatusOK, "tls=true")
	dial(t, "tcp", p.Addrs[1]).request("/").expectResponse(http.StatusBadRequest, "requires TLS")
	awaitLog(t, p, "client turned away")
}

func TestHTTPSeesAReloadAtItsNextRequest(t *testing.T) {
	p := start(t, anyListener+fence, serveHTTP)
	c := dial(t, "tcp", p.Addr).request("/").expectResponse(http.StatusOK, "mode=enforce")
	must(t, p.Reload(anyListener+fence+"mode = 'observe'"))
	c.request("/").expectResponse(http.StatusOK, "mode=observe")
}

func TestHTTPKeepsToTheLimits(t *testing.T) {
	p := start(t, anyListener+fence+"[limits]\nconnections = 1\nstartup_packet = 256", serveHTTP)
	first := dial(t, "tcp", p.Addr).request("/").expectResponse(http.StatusOK, "")
	dial(t, "tcp", p.Addr).request("/").expectResponse(http.StatusServiceUnavailable, "limits.connections").expectEnd()
	awaitMetric(t, p, 1, "fenceproxy_connections_over_limit_total")
	awaitMetric(t, p, 1, "fenceproxy_connections")
	first.request("/"+strings.Repeat("x", 10_000)).expectResponse(http.StatusRequestHeaderFieldsTooLarge, "")
	awaitMetric(t, p, 0, "fenceproxy_connections")

	must(t, p.Reload(anyListener+fence+"[limits]\nlogin_timeout = '20ms'"))
	dial(t, "tcp", p.Addr).expectEnd()
	dial(t, "tcp", p.Addr).send("GET / HTTP/1.1\r\n").expectEnd()
}

func TestAnHTTPPanicEndsOneConnection(t *testing.T) {
	p := start(t, anyListener+fence, serveHTTP)
	bystander := dial(t, "tcp", p.Addr).request("/").expectResponse(http.StatusOK, "")
	dial(t, "tcp", p.Addr).request("/panic").expectEnd()
	awaitMetric(t, p, 1, "fenceproxy_panics_total")
	awaitLog(t, p, "panic=boom")
	bystander.request("/").expectResponse(http.StatusOK, "")
}

func TestHTTPDrainsBetweenRequests(t *testing.T) {
	p := start(t, anyListener+fence, serveHTTP)
	idle := dial(t, "tcp", p.Addr).request("/").expectResponse(http.StatusOK, "")
	busy := dial(t, "tcp", p.Addr).startEcho()
	hijacked := dial(t, "tcp", p.Addr).request("/hijack").expect("hijacked")
	go p.Drain()
	idle.expectEnd()
	hijacked.expect("goodbye").expectEnd()
	busy.send("done").expectResponse(http.StatusOK, "done").expectEnd()
	awaitLog(t, p, "stopped")
	if strings.Contains(p.Log(), "cut off") {
		t.Error("a request that ended in time was cut off")
	}
}

func TestHTTPIsCutOffAfterTheDrainTimeout(t *testing.T) {
	p := start(t, anyListener+fence+"[limits]\ndrain_timeout = '20ms'", serveHTTP)
	busy := dial(t, "tcp", p.Addr).startEcho()
	p.Drain()
	_, err := io.ReadAll(busy.lines)
	must(t, err)
	awaitLog(t, p, `msg="connections cut off" count=1`)
}
