package testbed

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/proxy"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
)

// Handlers says what serves each protocol.
type Handlers = map[policy.Protocol]session.Handler

// A Proxy runs inside the test's process.
type Proxy struct {
	Addr        string   // of the first listener
	Addrs       []string // of them all
	AdminAddr   string   // empty with no [admin]
	MetricsAddr string   // empty with no [metrics]

	t     testing.TB
	proxy *proxy.Proxy
	log   lockedBuffer

	reloading sync.Mutex
	text      string
}

// StartProxy starts a proxy from the text of a policy, in which port 0 is any
// free port. When the test ends it cuts off its clients and, if the test failed,
// prints its log.
func StartProxy(t testing.TB, text string, handlers Handlers) *Proxy {
	t.Helper()
	p := &Proxy{t: t, text: text}
	var err error
	p.proxy, err = proxy.Start(proxy.Options{
		Load:     func() (*policy.Policy, error) { return policy.Parse("policy.toml", []byte(p.text), nil) },
		Handlers: handlers, Log: &p.log, Version: "test",
	})
	if err != nil {
		t.Fatal(err)
	}
	p.Addrs, p.MetricsAddr = p.proxy.Addrs(), p.proxy.MetricsAddr()
	p.Addr, p.AdminAddr = p.Addrs[0], p.proxy.AdminAddr()
	t.Cleanup(func() {
		p.proxy.Drain(t.Context()) // which has ended by now
		if t.Failed() {
			t.Logf("the proxy's log:\n%s", p.Log())
		}
	})
	return p
}

// Reload does what SIGHUP does, with text as the file's new content.
func (p *Proxy) Reload(text string) error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	p.text = text
	return p.proxy.Reload()
}

// Drain does what SIGTERM does, and returns when the proxy has stopped.
func (p *Proxy) Drain() { p.proxy.Drain(p.t.Context()) }

// Log returns what the proxy has logged.
func (p *Proxy) Log() string {
	p.proxy.FlushLog(time.Minute)
	return p.log.String()
}

// Metric sums the series of a metric that have all the labels, each given as
// name=value. It is 0 if there are none. A histogram gives its count.
func (p *Proxy) Metric(name string, labels ...string) float64 {
	p.t.Helper()
	families, err := p.proxy.Metrics().Gather()
	if err != nil {
		p.t.Fatal(err)
	}
	var sum float64
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			missing := slices.Clone(labels)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(want string) bool { return want == label.GetName()+"="+label.GetValue() })
			}
			if len(missing) == 0 {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// AwaitMetric waits until Metric gives the value, since a count may follow the answer that it is about.
func (p *Proxy) AwaitMetric(want float64, name string, labels ...string) error {
	return Poll(ReportPatience, func() error {
		got := p.Metric(name, labels...)
		if got != want {
			return fmt.Errorf("%s%v is %v, want %v", name, labels, got, want)
		}
		return nil
	})
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
