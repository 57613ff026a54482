package proxy_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/proxy"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A collector is a standard error that can be made to block, by holding its lock, or to fail.
type collector struct {
	sync.Mutex
	text strings.Builder
	err  error
}

func (c *collector) Write(p []byte) (int, error) {
	c.Lock()
	defer c.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	return c.text.Write(p)
}

func (c *collector) failWith(err error) {
	c.Lock()
	defer c.Unlock()
	c.err = err
}

func (c *collector) String() string {
	c.Lock()
	defer c.Unlock()
	return c.text.String()
}

// floodLines of this size are several times what the queue holds.
const floodLines = 1000

func flood(_ context.Context, c *session.Client) error {
	for range floodLines {
		c.Report.TurnedAway(report.Origin{}, strings.Repeat("x", 8000))
	}
	_, err := c.Link.Client.WriteString("flooded\n")
	return err
}

func startLoggingTo(t *testing.T, stderr *collector) *proxy.Proxy {
	t.Helper()
	text := anyListener + fence + "[log]\nlines_per_second = 1000000"
	p, err := proxy.Start(proxy.Options{
		Load:     func() (*policy.Policy, error) { return policy.Parse("p.toml", []byte(text), nil) },
		Handlers: testbed.Handlers{policy.Postgres: handlerFunc(flood)},
		Log:      stderr,
	})
	must(t, err)
	t.Cleanup(func() { p.Drain(t.Context()) })
	p.FlushLog(patience)
	return p
}

func lostLines(t *testing.T, p *proxy.Proxy) int {
	t.Helper()
	families, err := p.Metrics().Gather()
	must(t, err)
	for _, family := range families {
		if family.GetName() == "fenceproxy_log_lines_lost_total" {
			return int(family.GetMetric()[0].GetCounter().GetValue())
		}
	}
	t.Fatal("there is no such metric")
	return 0
}

func TestABlockedLogLosesLinesAndSaysHowMany(t *testing.T) {
	stderr := new(collector)
	p := startLoggingTo(t, stderr)
	stderr.Lock()
	unblock := sync.OnceFunc(stderr.Unlock)
	defer unblock()
	dial(t, "tcp", p.Addrs()[0]).expect("flooded")
	lost := lostLines(t, p)

	unblock()
	p.FlushLog(patience)
	written := strings.Count(stderr.String(), "client turned away")
	if lost == 0 || written == 0 || lost+written != floodLines {
		t.Errorf("of %d lines, %d were written and %d counted as lost", floodLines, written, lost)
	}
	reports := regexp.MustCompile(`msg="log lines lost".*`).FindAllString(stderr.String(), -1)
	if len(reports) != 1 || !strings.HasSuffix(reports[0], fmt.Sprint(" count=", lost)) {
		t.Errorf("%d lines were lost, and the log says %q", lost, reports)
	}
}

func TestABlockedLogHoldsUpNeitherAReloadNorADrain(t *testing.T) {
	stderr := new(collector)
	p := startLoggingTo(t, stderr)
	stderr.Lock()
	defer stderr.Unlock()
	dial(t, "tcp", p.Addrs()[0]).expect("flooded")
	stopped := make(chan error, 1)
	go func() {
		err := p.Reload()
		p.Drain(t.Context())
		stopped <- err
	}()
	select {
	case err := <-stopped:
		must(t, err)
	case <-time.After(patience):
		t.Fatal("the proxy waits for its log")
	}
}

func TestALogThatFailsLosesLinesAndSaysHowMany(t *testing.T) {
	stderr := new(collector)
	p := startLoggingTo(t, stderr)
	stderr.failWith(syscall.ENOSPC)
	for range 3 {
		must(t, p.Reload())
	}
	p.FlushLog(patience)
	stderr.failWith(nil)
	must(t, p.Reload())
	p.FlushLog(patience)
	if lostLines(t, p) != 3 || !strings.Contains(stderr.String(), `msg="log lines lost" count=3`) {
		t.Errorf("%d lines were counted as lost, and the log is:\n%s", lostLines(t, p), stderr)
	}
}
