package mysql_test

import (
	"database/sql"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cases"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// TestCases runs the case files. Package cases describes their format.
// A case runs in the database scene, and may create scene2.
func TestCases(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		d := dialect{server, connect(t, server.DSN(server.Addr, "")+multiStatements)}
		share := server.Flavor.Share()
		cases.Suite{Dir: "testdata", Fixture: fixture, Policy: `tenant_column = "org"`, Share: share}.Run(t, d)
		cases.Suite{Dir: "../testdata", Portable: true, Share: share}.Run(t, d)
		if share == 0 || server.Flavor == testbed.MariaDB {
			t.Run("observe tells the truth", func(t *testing.T) { cases.Truth(t, d) })
		}
		if server.Exec("", "SELECT 1") != nil {
			t.Errorf("the server is gone:\n%s", server.Log())
		}
	})
}

const multiStatements = "&multiStatements=true"

type dialect struct {
	server *testbed.Server
	admin  *sql.Conn
}

func (d dialect) Release() testbed.Release { return d.server.Release }

func (dialect) Ways() []cases.Way { return []cases.Way{{Name: "text"}, {Name: "prepared"}} }

// respellings turn the SQL of the portable cases into MySQL's, in this order.
var respellings = []struct {
	portable *regexp.Regexp
	mysql    string
}{
	{regexp.MustCompile(`INSERT (INTO .*) ON CONFLICT DO NOTHING`), "INSERT IGNORE $1"},
	{regexp.MustCompile(`ON CONFLICT \([^)]*\) DO UPDATE SET`), "ON DUPLICATE KEY UPDATE"},
	{regexp.MustCompile(`excluded\.(\w+)`), "VALUES($1)"},
	{regexp.MustCompile(`^SET app\.`), "SET @"},
	{regexp.MustCompile(`^PREPARE (\w+) AS (.*)`), `PREPARE $1 FROM "$2"`},
}

func (dialect) Translate(sql string) string {
	for _, r := range respellings {
		sql = r.portable.ReplaceAllString(sql, r.mysql)
	}
	return sql
}

func (d dialect) Reset(t testing.TB, setup []string) {
	empty := []string{"DROP DATABASE IF EXISTS scene2", "DROP DATABASE IF EXISTS scene", "CREATE DATABASE scene", "USE scene"}
	_, err := d.admin.ExecContext(t.Context(), strings.Join(slices.Concat(empty, setup), ";\n"))
	must(t, err)
}

func (d dialect) Dump(t testing.TB) string {
	const listQueries = "SELECT CONCAT('SELECT * FROM `', TABLE_SCHEMA, '`.`', REPLACE(TABLE_NAME, '`', '``'), '` ORDER BY 1') " +
		"FROM information_schema.TABLES WHERE TABLE_SCHEMA IN ('scene', 'scene2') " +
		"AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') ORDER BY 1"
	queries, err := readRows(d.admin.QueryContext(t.Context(), listQueries))
	must(t, err)
	rows, err := readRows(d.admin.QueryContext(t.Context(), queries))
	must(t, err)
	return rows
}

func (d dialect) Connect(t testing.TB, way string) cases.Conn {
	return d.connect(t, d.server.Addr, way)
}

func (d dialect) StartProxy(t testing.TB, policy string) cases.Proxy {
	return caseProxy{startProxy(t, d.server.Listener()+policy), d}
}

type caseProxy struct {
	*testbed.Proxy
	dialect dialect
}

func (p caseProxy) Connect(t testing.TB, way string) cases.Conn {
	return p.dialect.connect(t, p.Addr, way)
}

type caseConn struct {
	t        testing.TB
	db       *sql.DB
	conn     *sql.Conn
	prepared bool
}

func (d dialect) connect(t testing.TB, addr, way string) *caseConn {
	db, err := sql.Open("mysql", d.server.DSN(addr, "scene")+multiStatements)
	must(t, err)
	conn, err := db.Conn(t.Context())
	must(t, err)
	return &caseConn{t: t, db: db, conn: conn, prepared: way == "prepared"}
}

func (c *caseConn) Close() {
	_ = c.conn.Close()
	_ = c.db.Close()
}

var (
	writes      = regexp.MustCompile(`(?i)^(insert|replace|update|delete)\b`)
	deprecation = regexp.MustCompile(`Warning 1287 [^;]*(; )?`)
)

// Ask prepares only writes. After one it also asks for the warnings or, in the prepared
// way, for ROW_COUNT(), since either question wipes out the answer to the other.
func (c *caseConn) Ask(statement, counterpart cases.Statement) cases.Answer {
	prepared := statement.Args != nil || c.prepared && writes.MatchString(statement.SQL)
	text, err := sendStatement(c.t, c.conn, statement, prepared)
	answer := cases.Answer{Text: text}
	if err != nil {
		answer = cases.Answer{Code: strconv.Itoa(int(codeOf(err))), Rejected: codeOf(err) == unsupported, Text: err.Error()}
	}
	if !writes.MatchString(statement.SQL) || !writes.MatchString(counterpart.SQL) || codeOf(err) == broken {
		return answer
	}
	switch {
	case !c.prepared:
		warnings := c.query("SHOW WARNINGS")
		if err != nil || statement.SQL != counterpart.SQL {
			// MySQL 8 warns of each VALUES(), and the statement that stands in for the app's may have fewer.
			warnings = deprecation.ReplaceAllString(warnings, "")
		}
		answer.Text += " | " + warnings
	case err == nil: // A failed prepare leaves ROW_COUNT() as it was.
		answer.Text += " | " + c.query("SELECT ROW_COUNT()")
	}
	return answer
}

func (c *caseConn) query(text string) string {
	rows, err := readRows(c.conn.QueryContext(c.t.Context(), text))
	must(c.t, err)
	return rows
}
