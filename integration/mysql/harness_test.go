// Package mysql_test runs the proxy in front of real MariaDB and MySQL servers.
package mysql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"

	"github.com/fenceproxy/fenceproxy/internal/mysqlsession"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// fixture is what most tests start with. The caller is tenant red.
var fixture = []string{
	`CREATE TABLE items (id bigint AUTO_INCREMENT PRIMARY KEY, org varchar(20), sku varchar(100), note varchar(100),
		qty int NOT NULL DEFAULT 0, created_at datetime NOT NULL DEFAULT '2001-01-01', UNIQUE KEY by_sku (sku)) AUTO_INCREMENT = 50`,
	`INSERT INTO items (id, org, sku, note) VALUES (1, 'blue', 'theirs', 'private'), (2, 'red', 'ours', 'old'), (3, NULL, 'shared', 'common')`,
}

const (
	fence = "[fence]\ntenant_column = \"org\"\n"
	steal = "INSERT INTO items (org, sku, note) VALUES ('red', 'theirs', 'taken') ON DUPLICATE KEY UPDATE note = VALUES(note)"
	merge = "INSERT INTO items (org, sku, note) VALUES ('red', 'ours', 'new') ON DUPLICATE KEY UPDATE note = VALUES(note)"

	duplicate, unsupported = 1062, 1235
)

func eachServer(t *testing.T, test func(*testing.T, *testbed.Server)) {
	t.Helper()
	testbed.OnEach(t, policy.MySQL, test)
}

func startProxy(t testing.TB, text string) *testbed.Proxy {
	t.Helper()
	return testbed.StartProxy(t, text, testbed.Handlers{policy.MySQL: mysqlsession.New()})
}

// A bed is a database that holds the fixture, with a proxy in front.
type bed struct {
	testing.TB
	server   *testbed.Server
	proxy    *testbed.Proxy
	database string
	direct   *sql.DB
}

// newBed takes what follows tenant_column in the policy.
func newBed(t testing.TB, server *testbed.Server, rules string) *bed {
	t.Helper()
	b := &bed{TB: t, server: server, database: server.NewDatabase(t), proxy: startProxy(t, server.Listener()+fence+rules)}
	b.direct = server.Open(t, server.Addr, b.database)
	b.admin(fixture...)
	return b
}

func (b *bed) reload(rules string) {
	b.Helper()
	must(b, b.proxy.Reload(b.server.Listener()+fence+rules))
}

func (b *bed) admin(statements ...string) {
	b.Helper()
	must(b, b.server.Exec(b.database, statements...))
}

// connect opens one connection through the proxy. Options are those of a DSN.
func (b *bed) connect(options string) *sql.Conn {
	b.Helper()
	return connect(b.TB, b.server.DSN(b.proxy.Addr, b.database)+options)
}

func connect(t testing.TB, dsn string) *sql.Conn {
	t.Helper()
	db, err := sql.Open("mysql", dsn)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	conn, err := db.Conn(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// expect runs a statement, and checks the code of its error: 0 for none.
func (b *bed) expect(conn *sql.Conn, want uint16, statement string, args ...any) {
	b.Helper()
	if _, err := conn.ExecContext(b.Context(), statement, args...); codeOf(err) != want {
		b.Fatalf("%.200s: got %v, want code %d", statement, err, want)
	}
}

// holds checks what a query returns on a direct connection.
func (b *bed) holds(query, want string) {
	b.Helper()
	got, err := readRows(b.direct.Query(query))
	must(b, err)
	if got != want {
		b.Errorf("%s: got %q, want %q", query, got, want)
	}
}

func (b *bed) untouched() {
	b.Helper()
	b.holds("SELECT org, sku, note FROM items WHERE id = 1", "blue theirs private")
}

func (b *bed) counted(want float64, metric string, labels ...string) {
	b.Helper()
	if err := b.proxy.AwaitMetric(want, "fenceproxy_"+metric+"_total", labels...); err != nil {
		b.Error(err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// broken stands for any error that is not the server's.
const broken = 1

func codeOf(err error) uint16 {
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		return e.Number
	} else if err != nil {
		return broken
	}
	return 0
}

// readRows prints every result set, with a space between values and a semicolon between rows.
func readRows(rows *sql.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var lines []string
	for more := true; more; more = rows.NextResultSet() {
		columns, _ := rows.Columns()
		for rows.Next() {
			values, cells := make([]sql.NullString, len(columns)), make([]any, len(columns))
			for i := range cells {
				cells[i] = &values[i]
			}
			if err := rows.Scan(cells...); err != nil {
				return "", err
			}
			var line strings.Builder
			for _, value := range values {
				if !value.Valid {
					value.String = "NULL"
				}
				fmt.Fprint(&line, " ", value.String)
			}
			lines = append(lines, line.String()[1:])
		}
	}
	return strings.Join(lines, "; "), rows.Err()
}

func (b *bed) isMariaDB() bool { return b.server.Release.Is("mariadb") }
