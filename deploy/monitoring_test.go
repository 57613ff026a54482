// Package deploy holds what runs around the proxy in production: packages, alert rules and a dashboard.
package deploy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/pgsession"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

var must = testbed.Need

const (
	fence = "[fence]\ntenant_column = 'org_id'\n"
	merge = " ON CONFLICT (id) DO UPDATE SET org_id = EXCLUDED.org_id, note = EXCLUDED.note, created_at = now()"
	own   = "INSERT INTO contacts VALUES (1, 'acme', 'mine')" + merge
	theft = "INSERT INTO contacts VALUES (1, 'bolt', 'stolen')" + merge
)

func newContacts(t *testing.T) (server *testbed.Server, database string) {
	t.Helper()
	server = testbed.Shared(t, testbed.Postgres15)
	database = server.NewDatabase(t)
	must(t, server.Exec(database, "CREATE TABLE contacts (id int PRIMARY KEY, org_id text, note text, created_at date)", own))
	return server, database
}

func wantRefusal(t *testing.T, server *testbed.Server, addr, database string) {
	t.Helper()
	if _, err := server.Open(t, addr, database).Exec(theft); err == nil || !strings.Contains(err.Error(), "23505") {
		t.Fatalf("the theft ended in %v", err)
	}
}

const withMetrics = "[metrics]\nlisten = '127.0.0.1:0'\n" + fence

func startProxy(t *testing.T, server *testbed.Server) *testbed.Proxy {
	t.Helper()
	return testbed.StartProxy(t, server.Listener()+withMetrics, testbed.Handlers{policy.Postgres: pgsession.New()})
}

// observeTheft brings about the series that exist only once observe mode has had something to say.
func observeTheft(t *testing.T, server *testbed.Server, proxy *testbed.Proxy, database string) {
	t.Helper()
	must(t, proxy.Reload(server.Listener()+withMetrics+"mode = 'observe'"))
	_, err := server.Open(t, proxy.Addr, database).Exec(theft)
	must(t, err)
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func promtool(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	path, err := testbed.Program("promtool", "prometheus")
	must(t, err)
	return exec.Command(path, args...)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func get(address string) (string, error) {
	response, err := http.Get(address)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestAlertRules(t *testing.T) {
	run(t, promtool(t, "check", "rules", "alerts.yml"))
	run(t, promtool(t, "test", "rules", "testdata/alerts_test.yml"))
	tests := read(t, "testdata/alerts_test.yml")
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		if !strings.Contains(tests, `alertname="`+match[1]+`"`) {
			t.Errorf("no test fires %s", match[1])
		}
	}
}

func TestRulesDashboardAndDocsNameRealMetrics(t *testing.T) {
	server, database := newContacts(t)
	proxy := startProxy(t, server)
	wantRefusal(t, server, proxy.Addr, database)
	observeTheft(t, server, proxy, database)
	exposition, err := get("http://" + proxy.MetricsAddr + "/metrics")
	must(t, err)

	lint := promtool(t, "check", "metrics")
	lint.Stdin = strings.NewReader(exposition)
	run(t, lint)
	for _, file := range []string{"alerts.yml", "dashboard.json", "../docs/metrics.md", "../docs/rollout.md"} {
		for _, name := range regexp.MustCompile(`fenceproxy_[a-z_]+\b`).FindAllString(read(t, file), -1) {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `\b`).MatchString(exposition) {
				t.Errorf("%s names %s, which the proxy does not have", file, name)
			}
		}
	}
	docs := read(t, "../docs/metrics.md")
	for _, match := range regexp.MustCompile(`# TYPE (fenceproxy_\w+)`).FindAllStringSubmatch(exposition, -1) {
		if !strings.Contains(docs, "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}

// startPrometheus scrapes and evaluates five times a second. It returns what waits until a query has a result.
func startPrometheus(t *testing.T, target string) (await func(query string)) {
	t.Helper()
	program, err := testbed.Program("prometheus", "prometheus")
	must(t, err)
	sandbox, err := testbed.NewSandbox()
	must(t, err)
	t.Cleanup(sandbox.Close)
	rules, err := filepath.Abs("alerts.yml")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(sandbox.Dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 200ms, evaluation_interval: 200ms}
rule_files: [%q]
scrape_configs: [{job_name: fenceproxy, static_configs: [{targets: [%q]}]}]`, rules, target), 0o600))
	addr, err := testbed.FreeAddr()
	must(t, err)
	prometheus, err := sandbox.Start(
		exec.Command(program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+addr), syscall.SIGKILL)
	must(t, err)
	return func(query string) {
		t.Helper()
		must(t, prometheus.Await(func() error {
			answer, err := get("http://" + addr + "/api/v1/query?query=" + url.QueryEscape(query))
			if err == nil && !strings.Contains(answer, `"value"`) {
				err = fmt.Errorf("%s gives %s", query, answer)
			}
			return err
		}))
	}
}

func TestTheFirstRefusalFiresTheAlert(t *testing.T) {
	server, database := newContacts(t)
	proxy := startProxy(t, server)
	await := startPrometheus(t, proxy.MetricsAddr)
	await(`fenceproxy_crossings_total == 0 and on () absent(ALERTS{alertstate="firing"})`)
	wantRefusal(t, server, proxy.Addr, database)
	await(`ALERTS{alertname="FenceproxyUpsertRefused", alertstate="firing"}`)

	observeTheft(t, server, proxy, database)
	await(`ALERTS{alertname="FenceproxyUpsertCrossed", alertstate="firing"}`)

	// By now every panel has something to show.
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	must(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panel")
	}
	variables := strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m", "$__range", "1h")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := variables.Replace(target.Expr)
			if panel.Title == "Refusals" { // Its series was born at 1.
				query += " == 1"
			}
			await(query)
		}
	}
}
