package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only turns a hang into a failure.
const patience = 30 * time.Second

const fence = "\n[fence]\ntenant_column = 'org_id'\n"

var must = testbed.Need

func listener(listen, upstream string) string {
	return fmt.Sprintf("[[listener]]\nprotocol = 'postgres'\nlisten = %q\nupstream = %q\n", listen, upstream)
}

// anyListener is for handlers that never dial.
var anyListener = listener("127.0.0.1:0", "/nowhere")

type handlerFunc func(context.Context, *session.Client) error

func (f handlerFunc) Serve(ctx context.Context, c *session.Client) error { return f(ctx, c) }

func start(t *testing.T, text string, handler handlerFunc) *testbed.Proxy {
	t.Helper()
	return testbed.StartProxy(t, text, testbed.Handlers{policy.Postgres: handler})
}

// describe tells the client what the process knows of it, again for each byte that it sends. It panics at a "!".
func describe(_ context.Context, c *session.Client) error {
	for conn := c.Link.Client; ; conn.Discard(1) {
		fmt.Fprintf(conn, "address=%s local=%t surplus=%t upstream=%s mode=%s\n",
			c.Address, c.Local, c.Surplus, c.Endpoint.Upstream, c.Policy().Rule().Mode)
		p, err := conn.Peek(1)
		if err != nil {
			return err
		}
		if p[0] == '!' {
			panic("boom")
		}
	}
}

type client struct {
	net.Conn
	t     *testing.T
	lines *bufio.Reader
}

func wrap(t *testing.T, conn net.Conn) *client {
	t.Helper()
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return &client{conn, t, bufio.NewReader(conn)}
}

func dial(t *testing.T, network, addr string) *client {
	t.Helper()
	conn, err := net.Dial(network, addr)
	must(t, err)
	return wrap(t, conn)
}

func (c *client) send(text string) *client {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
	return c
}

func (c *client) expect(part string) *client {
	c.t.Helper()
	if line, err := c.lines.ReadString('\n'); !strings.Contains(line, part) {
		c.t.Fatalf("read %q, %v; want %q", line, err, part)
	}
	return c
}

func (c *client) expectEnd() {
	c.t.Helper()
	rest, err := io.ReadAll(c.lines)
	if timeout, ok := err.(net.Error); len(rest) > 0 || ok && timeout.Timeout() { //nolint:errorlint // Read does not wrap it
		c.t.Fatalf("read %q, %v; want the end", rest, err)
	}
}

func awaitMetric(t *testing.T, p *testbed.Proxy, want float64, name string, labels ...string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(name, labels, " = ", want), func() bool { return p.Metric(name, labels...) == want })
}

func awaitLog(t *testing.T, p *testbed.Proxy, part string) {
	t.Helper()
	testbed.Eventually(t, part, func() bool { return strings.Contains(p.Log(), part) })
}

func get(t *testing.T, p *testbed.Proxy, path string) (status int, body string) {
	t.Helper()
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := web.Get("http://" + p.MetricsAddr + path)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}
