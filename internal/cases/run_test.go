package cases

import (
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A toyServer stores each statement that starts with "write", and fails each that starts with "fail".
// Its proxy stands in for a product with faults: it replaces the statements that the test says.
type toyServer struct {
	rows    []string
	replace func(policy, way, sql string) string
}

func (*toyServer) Release() testbed.Release {
	return testbed.Release{Product: testbed.ProductMySQL, Version: []int{8, 4, 2}}
}
func (*toyServer) Ways() []Way                          { return []Way{{Name: "text"}, {Name: "prepared"}} }
func (*toyServer) Translate(sql string) string          { return strings.ReplaceAll(sql, "portable", "write") }
func (s *toyServer) Reset(_ testing.TB, setup []string) { s.rows = slices.Clone(setup) }
func (s *toyServer) Dump(testing.TB) string             { return strings.Join(s.rows, ",") }
func (s *toyServer) Connect(testing.TB, string) Conn {
	return toyConn{s, func(sql string) string { return sql }}
}
func (s *toyServer) StartProxy(_ testing.TB, policy string) Proxy { return toyProxy{s, policy} }

type toyProxy struct {
	server *toyServer
	policy string
}

func (p toyProxy) Connect(_ testing.TB, way string) Conn {
	return toyConn{p.server, func(sql string) string { return p.server.replace(p.policy, way, sql) }}
}
func (toyProxy) Metric(string, ...string) float64 { return 1 }
func (toyProxy) Log() string                      { return "upsert refused\ntable=docs" }
func (toyProxy) Drain()                           {}

type toyConn struct {
	server  *toyServer
	replace func(string) string
}

func (c toyConn) Ask(statement, _ Statement) Answer {
	sql := c.replace(statement.SQL)
	switch words := strings.Fields(sql); words[0] {
	case "write":
		c.server.rows = append(c.server.rows, sql)
		return Answer{Text: "ok"}
	case "fail":
		return Answer{Code: words[1], Rejected: words[1] == "rejection", Text: sql}
	}
	return Answer{Text: sql}
}
func (toyConn) Close() {}

func checkToy(t *testing.T, steps string, replace func(policy, way, sql string) string) error {
	server := &toyServer{replace: replace}
	cases, err := parse("x.cases", "case a\n"+steps, wayNames(server))
	if err != nil {
		t.Fatal(err)
	}
	return Suite{Portable: true}.check(t, server, cases[0])
}

func TestEachCheckCanFail(t *testing.T) {
	timeout := reportTimeout
	reportTimeout = 0
	t.Cleanup(func() { reportTimeout = timeout })

	for _, test := range []struct {
		steps    string
		proxyRun string // what the proxy runs in place of "write 1"
		want     string // in the error, or empty for none
	}{
		{"run write 1", "write 1", ""},
		{"run write 1", "fail 7", "x.cases:2: write 1\n got fail 7\nwant ok"},
		{"run write 1", "write 2", "the tables differ"},
		{"run portable 1", "write 2", "the tables differ"},
		{"other write 1", "write 2", "the tables differ"},
		{"admin write 1", "write 2", ""},
		{"direct write 2\nrun read", "", "the tables differ"},

		{"run write 1\nas fail 7 a", "fail 7 a", ""},
		{"run write 1\nas fail 7 a", "fail 7 b", "want fail 7 a"},
		{"run write 1\nlike fail 7 a", "fail 7 b", ""},
		{"run write 1\nlike fail 7 a", "fail 8 a", "want the code of fail 7 a"},
		{"run write 1\nlike fail 7 a", "fail 7 private", "no word of the foreign row"},
		{"run write 1\nrejected a ... b", "fail rejection a x b", ""},
		{"run write 1\nrejected x ... y", "fail rejection y x", "a rejection that says x ... y"},
		{"run write 1\nrejected a", "fail 7 a", "a rejection that says a"},
		{"run write 1\nanswers x", "fail 7 x", ""},
		{"run write 1\nanswers x", "fail 7 y", "an answer that says x"},

		{"run write 1\nas write 1", "write 1", "passes with no proxy"},
		{"run fail 7 a\nlike fail 7 b", "", "passes with no proxy"},

		{"metric refusals_total 1", "", ""},
		{"metric refusals_total table=docs 2", "", "fenceproxy_refusals_total[table=docs] is 1, want 2"},
		{"logs upsert ... refused", "", ""},
		{"logs refused ... docs", "", "no line of the log"},

		{"run write 1\non mysql>=8.4.3 mariadb\nrun read", "write 2", ""},
		{"run write 1\non mysql<8.4\nrun read", "write 2", ""},
		{"run write 1\non postgres mysql>=8.4<9", "write 2", "the tables differ"},
	} {
		t.Run(test.steps+"/"+test.proxyRun, func(t *testing.T) {
			err := checkToy(t, test.steps, func(_, _, sql string) string { return strings.ReplaceAll(sql, "write 1", test.proxyRun) })
			if test.want != "" {
				wantError(t, err, test.want)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestACaseRunsInEachWayUnderEachStrategy(t *testing.T) {
	for _, faultyWay := range []string{"text", "prepared"} {
		for _, faultyStrategy := range strategies {
			replace := func(policy, way, sql string) string {
				if way == faultyWay && strings.Contains(policy, faultyStrategy) {
					return "fail 7"
				}
				return sql
			}
			wantError(t, checkToy(t, "run read", replace), faultyWay+", "+faultyStrategy+": ")

			err := checkToy(t, "only text verify\nrun read", replace)
			if (err != nil) != (faultyWay == "text" && faultyStrategy == "verify") {
				t.Errorf("limited to text and verify, a fault under %s and %s gives %v", faultyWay, faultyStrategy, err)
			}
		}
	}
}
