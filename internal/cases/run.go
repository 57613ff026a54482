package cases

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// secret is what fixtures store in the foreign row.
const secret = "private"

var strategies = []string{"inline", "verify"}

// reportTimeout bounds the wait for a metric or a log line, which may follow the answer that it is about.
var reportTimeout = testbed.ReportPatience

// A runner runs one case on one dialect.
type runner struct {
	testCase
	t       testing.TB
	dialect Dialect
	reset   []string // the suite's fixture and the case's setup
}

// A record is what the direct run saw.
type record struct {
	answers []Answer // by step
	rows    string
}

// check runs a case in each way and under each strategy, and returns the first difference.
func (s Suite) check(t testing.TB, dialect Dialect, c *testCase) error {
	r := &runner{testCase: c.forRelease(dialect.Release()), t: t, dialect: dialect, reset: slices.Clone(s.Fixture)}
	r.policy = s.Policy + "\n" + r.policy
	if s.Portable {
		r.translate(dialect.Translate)
	}
	for _, line := range r.setup {
		r.reset = append(r.reset, line.direct.Text())
	}
	ways := s.share(r.chosen(wayNames(dialect)), len(c.name))
	for _, way := range dialect.Ways() {
		if !slices.Contains(ways, way.Name) {
			continue
		}
		want := r.record(way.Name)
		if way.Name == ways[0] && r.needsProxy() && r.compare(nil, way.Name, want) == nil {
			return fmt.Errorf("%s: the case passes with no proxy", r.place)
		}
		under := r.chosen(strategies)
		if way.InlineOnly && len(r.only) == 0 {
			under = []string{"inline"}
		}
		for _, strategy := range s.share(under, strings.Count(c.name, " ")) {
			proxy := dialect.StartProxy(t, fmt.Sprintf("[fence]\nstrategy = %q\n%s", strategy, r.policy))
			if err := r.compare(proxy, way.Name, want); err != nil {
				return fmt.Errorf("%s, %s: %w", way.Name, strategy, err)
			}
			proxy.Drain()
		}
	}
	return nil
}

// share returns the options that fall to this suite. offset differs from case to case.
func (s Suite) share(options []string, offset int) []string {
	if s.Share == 0 {
		return options
	}
	return []string{options[(offset+s.Share)%len(options)]}
}

// record makes the direct run.
func (r *runner) record(way string) record {
	sessions := r.begin(nil, way)
	defer sessions.close()
	answers := make([]Answer, len(r.steps))
	for i, s := range r.steps {
		if s.direct.SQL != "" {
			answers[i] = sessions.of(s.action).Ask(s.direct, s.proxied)
		}
	}
	sessions.close()
	return record{answers, r.dialect.Dump(r.t)}
}

// compare sends the app's statements, through the proxy unless that is nil, and returns the first difference.
func (r *runner) compare(proxy Proxy, way string, want record) error {
	sessions := r.begin(proxy, way)
	defer sessions.close()
	for i, s := range r.steps {
		var err error
		switch {
		case s.proxied.SQL != "":
			err = s.judge(sessions.of(s.action).Ask(s.proxied, s.direct), want.answers[i])
		case s.action == actionMetric && proxy != nil:
			err = testbed.Poll(reportTimeout, func() error { return s.metric.check(proxy) })
		case s.action == actionLogs && proxy != nil:
			err = testbed.Poll(reportTimeout, func() error { return s.checkLog(proxy.Log()) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.place, err)
		}
	}
	sessions.close()
	rows := r.dialect.Dump(r.t)
	if rows != want.rows {
		return fmt.Errorf("%s: the tables differ\n got %s\nwant %s", r.place, rows, want.rows)
	}
	return nil
}

// judge compares the answer to the app's statement with that of the direct run.
func (s *step) judge(got, direct Answer) error {
	var want string
	switch {
	case s.expect != expectSame && got.Code != "" && strings.Contains(got.Text, secret):
		want = "no word of the foreign row"
	case s.expect == expectRejected && (!got.Rejected || !s.words.in(got.Text)):
		want = "a rejection that says " + s.words.String()
	case s.expect == expectAnswers && !s.words.in(got.Text):
		want = "an answer that says " + s.words.String()
	case s.expect == expectLike && got.Code != direct.Code:
		want = "the code of " + direct.Text
	case (s.expect == expectSame || s.expect == expectAs) && got != direct:
		want = direct.Text
	default:
		return nil
	}
	return fmt.Errorf("%s\n got %s\nwant %s", s.proxied.SQL, got.Text, want)
}

func (m metric) check(proxy Proxy) error {
	got := proxy.Metric(m.name, m.labels...)
	if got != m.value {
		return fmt.Errorf("%s%v is %v, want %v", m.name, m.labels, got, m.value)
	}
	return nil
}

func (s *step) checkLog(log string) error {
	if !slices.ContainsFunc(strings.Split(log, "\n"), s.words.in) {
		return fmt.Errorf("no line of the log says %s", s.words)
	}
	return nil
}

// sessions are the connections of one run. Each opens at its first step.
type sessions struct {
	*runner
	proxy Proxy // nil in a run with none
	way   string
	open  map[action]Conn
}

func (r *runner) begin(proxy Proxy, way string) *sessions {
	r.dialect.Reset(r.t, r.reset)
	return &sessions{runner: r, proxy: proxy, way: way, open: map[action]Conn{}}
}

func (s *sessions) of(sender action) Conn {
	if sender == actionDirect {
		sender = actionRun
	}
	switch {
	case s.open[sender] != nil:
	case sender == actionAdmin:
		s.open[sender] = s.dialect.Connect(s.t, s.dialect.Ways()[0].Name)
	case s.proxy == nil:
		s.open[sender] = s.dialect.Connect(s.t, s.way)
	default:
		s.open[sender] = s.proxy.Connect(s.t, s.way)
	}
	return s.open[sender]
}

// close ends the sessions, and with them their transactions and locks.
func (s *sessions) close() {
	for _, conn := range s.open {
		conn.Close()
	}
	clear(s.open)
}
