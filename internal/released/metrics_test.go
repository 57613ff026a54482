package released

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/internal/dialect"
	"github.com/fenceproxy/fenceproxy/internal/proxy"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

const bothProtocols = `
listener = [
	{ protocol = "postgres", listen = "127.0.0.1:0", upstream = "/nowhere" },
	{ protocol = "mysql", listen = "127.0.0.1:0", upstream = "/nowhere" },
]
metrics.listen = "127.0.0.1:0"
fence.tenant_column = "org_id"
`

var (
	descriptor = regexp.MustCompile(`fqName: "(fenceproxy_\w+)".*variableLabels: (\{.*\})\}`)
	typeLine   = regexp.MustCompile(`(?m)^# TYPE (fenceproxy_.*)`)
	seriesLine = regexp.MustCompile(`(?m)^fenceproxy_\S+`)
)

func TestMetricsAndRoutes(t *testing.T) {
	p, err := proxy.Start(proxy.Options{
		Load:     func() (*policy.Policy, error) { return policy.Parse("policy.toml", []byte(bothProtocols), nil) },
		Handlers: dialect.Handlers(),
		Log:      io.Discard,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Drain(t.Context())

	lines := describeMetrics(p.Metrics().(prometheus.Collector))
	for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
		for _, method := range []string{http.MethodGet, http.MethodHead} {
			status, _ := fetch(t, method, p.MetricsAddr()+path)
			lines = append(lines, fmt.Sprintf("route %s %s: %d", method, path, status))
		}
	}
	_, page := fetch(t, http.MethodGet, p.MetricsAddr()+"/metrics")
	for _, match := range typeLine.FindAllStringSubmatch(page, -1) {
		lines = append(lines, "type "+match[1])
	}
	for _, series := range seriesLine.FindAllString(page, -1) {
		if !strings.HasPrefix(series, "fenceproxy_build_info") { // Its labels' values change with each build.
			lines = append(lines, "series at the start "+series)
		}
	}
	for reason := range rewrite.RivalKey + 1 {
		lines = append(lines, "reason "+reason.String())
	}
	checkListing(t, "testdata/metrics.txt", lines)
}

// describeMetrics lists each metric with its labels, even one that has no series yet.
func describeMetrics(registry prometheus.Collector) []string {
	descriptors := make(chan *prometheus.Desc)
	go func() {
		registry.Describe(descriptors)
		close(descriptors)
	}()
	var lines []string
	for d := range descriptors {
		match := descriptor.FindStringSubmatch(d.String())
		if match != nil {
			lines = append(lines, "metric "+match[1]+match[2])
		}
	}
	return lines
}

func fetch(t *testing.T, method, address string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}
