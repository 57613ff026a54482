package libsql_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cases"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// TestCases runs SQLite's case files and the portable ones. Package cases describes their format.
func TestCases(t *testing.T) {
	t.Parallel()
	for name, suite := range map[string]cases.Suite{
		"sqlite":   {Dir: "../sqlite/testdata"},
		"portable": {Dir: "../testdata", Portable: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := &dialect{server: testbed.NewSqld(t, testbed.SqldOptions{}), release: testbed.Release{Product: testbed.ProductLibSQL}}
			version := rowsOf(t, newHTTP(t, d.server.Addr).do(execute("SELECT sqlite_version()"), closeStream)[0])[0][0]
			for part := range strings.SplitSeq(version, ".") {
				number, err := strconv.Atoi(part)
				must(t, err)
				d.release.Version = append(d.release.Version, number)
			}
			suite.Run(t, d)
		})
	}
}

func TestObserveTellsTheTruth(t *testing.T) {
	t.Parallel()
	cases.Truth(t, &dialect{server: testbed.NewSqld(t, testbed.SqldOptions{}), release: testbed.Release{Product: testbed.ProductLibSQL}})
}

// As text, a statement goes over HTTP. Prepared, it is stored, and goes over a WebSocket.
const (
	asText     = "text"
	asPrepared = "prepared"
)

type dialect struct {
	server  *testbed.Sqld
	release testbed.Release
}

func (d *dialect) Release() testbed.Release { return d.release }

func (*dialect) Ways() []cases.Way {
	// On SQLite, verify is inline.
	return []cases.Way{{Name: asText, InlineOnly: true}, {Name: asPrepared, InlineOnly: true}}
}

func (*dialect) Translate(sql string) string { return sql }

func (d *dialect) Reset(t testing.TB, setup []string) { reset(t, d.server, setup...) }

func (d *dialect) Dump(t testing.TB) string {
	c := newHTTP(t, d.server.Addr)
	defer c.close()
	return dump(t, c)
}

func (d *dialect) Connect(t testing.TB, way string) cases.Conn {
	return connect(t, d.server.Addr, way, "")
}

// roleOfATenant is a [[role]] of the tests' login that has a tenant, and nothing else.
var roleOfATenant = regexp.MustCompile(`\[\[role\]\]\s+user = "` + testbed.User + `"\s+tenant = "([^"]*)"\s*(\[|$)`)

// StartProxy has a header stand in for a role's tenant, since Hrana has no logins.
func (d *dialect) StartProxy(t testing.TB, policy string) cases.Proxy {
	var tenant string
	role := roleOfATenant.FindStringSubmatch(policy)
	if role != nil && !strings.Contains(policy, "[tenant]") {
		tenant = role[1]
		policy = strings.Replace(policy, role[0], "[tenant]\nheader = 'X-Tenant'\n"+role[2], 1)
	}
	if strings.Contains(policy, "[[role]]") {
		t.Skip("Hrana has no logins")
	}
	return caseProxy{startProxy(t, d.server.Listener()+policy), tenant}
}

type caseProxy struct {
	*testbed.Proxy
	tenant string
}

func (p caseProxy) Connect(t testing.TB, way string) cases.Conn {
	return connect(t, p.Addr, way, p.tenant)
}

type caseConn struct {
	client
	prepared bool
}

func connect(t testing.TB, addr, way, tenant string) cases.Conn {
	if way == asPrepared {
		return caseConn{dial(t, addr, http.Header{"X-Tenant": {tenant}}, "hrana3").hello(nil).open(1), true}
	}
	return caseConn{newHTTP(t, addr).at("/v3/pipeline").with("X-Tenant", tenant), false}
}

func (c caseConn) Close() { c.close() }

func (c caseConn) Ask(statement, counterpart cases.Statement) cases.Answer {
	requests := []object{execute(statement.Text())}
	isScript := strings.Contains(statement.SQL+counterpart.SQL, "; ")
	switch {
	case isScript && statement.Args == nil:
		requests = []object{sequence(statement.Text())}
	case c.prepared || statement.Args != nil:
		text, args := statement.Bind(func(int) string { return "?" })
		for i, arg := range args {
			if text, isText := arg.(sql.NullString); isText {
				args[i], _ = text.Value()
			}
		}
		stored := execute("", args...)
		delete(stored["stmt"].(object), "sql")
		stored["stmt"].(object)["sql_id"] = 1
		requests = []object{{"type": "close_sql", "sql_id": 1}, storeSQL(1, text), stored}
	}
	answers := c.do(append(requests, object{"type": "get_autocommit"})...)[len(requests)-1:]
	result, _ := answers[0]["result"].(object)
	// A statement that changes nothing leaves the last id as it was, and a refused batch may have moved that.
	if result != nil && result["affected_row_count"] == 0.0 {
		delete(result, "last_insert_rowid")
	}
	failure, _ := answers[0]["error"].(object)
	if failure == nil {
		return cases.Answer{Text: fmt.Sprint(plainRows(result), " ", show(answers))}
	}
	code := failure["code"].(string)
	return cases.Answer{Code: code, Rejected: code == "FENCEPROXY_REJECTED", Text: fmt.Sprint(failure, answers[1])}
}

// plainRows spells a result's rows so that a case can name them in an answers line.
func plainRows(result object) string {
	var text strings.Builder
	rows, _ := result["rows"].([]any)
	for _, row := range rows {
		for _, value := range row.([]any) {
			fmt.Fprint(&text, value.(object)["value"], " ")
		}
	}
	return text.String()
}
