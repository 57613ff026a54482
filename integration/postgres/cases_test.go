package postgres_test

import (
	"database/sql"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/cases"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var allHot = flag.Bool("hot", false, "in the case files, prepare each upsert at its first run on every server")

// TestCases runs the case files. Package cases describes their format.
func TestCases(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		share := b.server.Flavor.Share()
		d := dialect{bed: b, hot: *allHot || b.server.Flavor == testbed.Postgres15}
		cases.Suite{Dir: "testdata", Fixture: []string{fixture}, Policy: `tenant_column = "org_id"`, Share: share}.Run(t, d)
		cases.Suite{Dir: "../testdata", Fixture: []string{emptyFixture}, Portable: true, Share: share}.Run(t, d)
	})
}

type dialect struct {
	bed *bed
	// hot has the proxy prepare each upsert at its first run. Few cases run one often enough for the default.
	hot bool
}

func (d dialect) Release() testbed.Release { return d.bed.server.Release }

func (dialect) Ways() []cases.Way {
	return []cases.Way{{Name: string(simple)}, {Name: string(unnamed), InlineOnly: true}, {Name: string(pipelined)}}
}

func (dialect) Translate(sql string) string { return sql }

// Reset leaves the emptying to the fixture, which starts with it. First it waits for the last
// run's sessions: one that is dropping its temporary tables can make DROP SCHEMA fail.
func (d dialect) Reset(t testing.TB, setup []string) {
	b := d.bed.in(t)
	eventually(t, "the end of the last run's sessions", func() bool {
		return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'") == "1"
	})
	b.exec(strings.Join(setup, ";\n"))
}

func (d dialect) Dump(t testing.TB) string { return d.bed.in(t).dump() }

func (d dialect) Connect(t testing.TB, how string) cases.Conn {
	return d.connect(t, d.bed.server.Addr, how)
}

func (d dialect) StartProxy(t testing.TB, policy string) cases.Proxy {
	if d.hot {
		before, after, _ := strings.Cut(policy, "[limits]")
		policy = before + "\n[limits]\nprepare_after = 1\n" + after
	}
	return caseProxy{startProxyFrom(t, d.bed.server.Listener()+policy), d}
}

type caseProxy struct {
	*testbed.Proxy
	dialect dialect
}

func (p caseProxy) Connect(t testing.TB, how string) cases.Conn {
	return p.dialect.connect(t, p.Addr, how)
}

type caseConn struct {
	t       testing.TB
	conn    *pgconn.PgConn
	how     way
	asked   int
	notices strings.Builder
}

func (d dialect) connect(t testing.TB, addr, how string) *caseConn {
	c := &caseConn{t: t, how: way(how)}
	c.conn = connect(t, d.bed.dsn(addr), func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		fmt.Fprintf(&c.notices, "notice %s %d; ", notice.Message, notice.Position)
	})
	return c
}

func (c *caseConn) Ask(statement, counterpart cases.Statement) cases.Answer {
	how := c.how
	switch {
	case isScript(statement.SQL) || isScript(counterpart.SQL) || counterpart.SQL == "" && statement.Args == nil:
		how = simple
	case how == simple && (statement.Args != nil || counterpart.Args != nil):
		how = unnamed
	}
	text := statement.Text()
	var values []any
	if how != simple {
		text, values = statement.Bind(func(position int) string { return "$" + strconv.Itoa(position) })
	}
	c.asked++
	c.notices.Reset()
	got := askWith(c.t, c.conn, how, fmt.Sprint("s", c.asked), text, textParams(values))
	return cases.Answer{Code: got.code, Rejected: got.code == "0A000", Text: c.notices.String() + got.text}
}

func (c *caseConn) Close() { _ = c.conn.Close(patience(c.t)) }

// isScript reports whether the text has several statements, which only a Query message can carry.
func isScript(sql string) bool { return strings.Contains(sql, "; ") && !strings.HasPrefix(sql, "DO ") }

func textParams(values []any) [][]byte {
	texts := make([][]byte, len(values))
	for i, value := range values {
		switch value := value.(type) {
		case int64:
			texts[i] = strconv.AppendInt(nil, value, 10)
		case sql.NullString:
			if value.Valid {
				texts[i] = []byte(value.String)
			}
		}
	}
	return texts
}
