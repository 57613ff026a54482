package libsqlsession

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A replayer asks the server once for each body, so that a benchmark measures the proxy alone.
type replayer struct {
	server  http.RoundTripper
	replies map[string][]byte
}

func (r *replayer) RoundTrip(request *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(request.Body)
	if r.replies[string(body)] == nil {
		request.URL.Scheme = "http"
		request.Body = io.NopCloser(bytes.NewReader(body))
		response, err := r.server.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		r.replies[string(body)], _ = io.ReadAll(response.Body)
	}
	reply := r.replies[string(body)]
	return &http.Response{StatusCode: http.StatusOK, ContentLength: int64(len(reply)), Body: io.NopCloser(bytes.NewReader(reply))}, nil
}

func BenchmarkPipeline(b *testing.B) {
	server := testbed.NewSqld(b, testbed.SqldOptions{})
	testbed.Need(b, server.Exec("CREATE TABLE notes (id INTEGER PRIMARY KEY, org_id TEXT, body TEXT)"))
	p, err := policy.Parse("policy.toml", []byte(server.Listener()+"[fence]\ntenant_column = 'org_id'\n[limits]\ncatalog_ttl = '1h'"), nil)
	testbed.Need(b, err)
	hub := report.NewHub(prometheus.NewRegistry(), slog.New(slog.DiscardHandler), func() int { return 1 })
	client := &session.Client{
		Endpoint: &session.Endpoint{Listener: p.Listeners[0]}, Local: true, Memory: budget.New(p.Limits.Memory),
		Policy: func() *policy.Policy { return p }, Report: hub.Reporter(policy.LibSQL),
	}
	c := &conn{Client: client, ctx: b.Context(), fence: New().(*handler).fence, upstream: newUpstream(client.Endpoint, &p.Limits)}
	c.upstream.origin.Scheme = "replay"
	c.upstream.transport.RegisterProtocol("replay", &replayer{&http.Transport{DisableKeepAlives: true}, map[string][]byte{}})
	for name, sql := range map[string]string{
		"select":  "SELECT * FROM notes WHERE id = ?",
		"upsert":  "INSERT INTO notes VALUES (?, 'us', 'new') ON CONFLICT (id) DO UPDATE SET body = excluded.body",
		"replace": "REPLACE INTO notes VALUES (?, 'us', 'new')",
	} {
		body := `{"baton":null,"requests":[{"type":"execute","stmt":{"sql":"` + sql + `","args":[{"type":"integer","value":"1"}]}},{"type":"close"}]}`
		request := httptest.NewRequest(http.MethodPost, "/v2/pipeline", nil)
		request.ContentLength = int64(len(body))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				request.Body = io.NopCloser(strings.NewReader(body))
				answer := httptest.NewRecorder()
				c.ServeHTTP(answer, request)
				if !bytes.Contains(answer.Body.Bytes(), []byte("affected_row_count")) {
					b.Fatal(answer.Body)
				}
			}
		})
	}
}
