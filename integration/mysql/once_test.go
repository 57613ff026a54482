package mysql_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const (
	verifying = "strategy = 'verify'"
	observing = "mode = 'observe'"
	ownTotals = "CREATE TABLE totals (org varchar(9), day int, n int, PRIMARY KEY (org, day))"
)

// rowsOf spells rows of items, from the id 100 on.
func rowsOf(n int, note string) string {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 'red', 'k%d', '%s')", 100+i, i, note)
	}
	return " items (id, org, sku, note) VALUES " + strings.Join(rows, ", ")
}

func TestAddedRoundTrips(t *testing.T) {
	forms := []struct {
		name, rules, sql string
		args             []any
		added            int
	}{
		{"inline", "", merge, nil, 0},
		{"verify", verifying, merge, nil, 1},
		{"verify, a batch", verifying, "INSERT" + rowsOf(50, "a") + " ON DUPLICATE KEY UPDATE qty = qty + 1", nil, 1},
		{"verify, prepared", verifying, upsertWithParams, []any{"red", "ours", "a"}, 1},
		{"observe", observing, merge, nil, 1},
		{"observe, IGNORE", observing, "INSERT IGNORE" + rowsOf(1, "a"), nil, 1},
		{"observe, REPLACE", observing, "REPLACE items (id, org) VALUES (?, ?)", []any{2, "red"}, 1},
		{"IGNORE, a new row", "", "INSERT IGNORE items (org) VALUES ('red')", nil, 1},
		{"IGNORE, an own row", "", "INSERT IGNORE" + rowsOf(1, "a"), nil, 2},
		{"IGNORE, computed and prepared", "", "INSERT IGNORE items (org, sku) VALUES (?, LOWER(?))", []any{"red", "K1"}, 2},
		{"IGNORE, keys that hold the tenant", "", "INSERT IGNORE totals VALUES ('red', 1, 0)", nil, 1},
		{"REPLACE, a new row", "", "REPLACE items (org) VALUES ('red')", nil, 2},
		{"REPLACE, an own row", "", "REPLACE items (id, org, sku, note) VALUES (100, 'red', 'k0', RAND())", nil, 2},
		{"REPLACE, an equal row", "", "REPLACE" + rowsOf(1, "a"), nil, 2},
		{"REPLACE, prepared", "", "REPLACE items (org, sku) VALUES (?, ?)", []any{"red", "ours"}, 2},
		{"REPLACE, fifty own rows", "", "REPLACE" + strings.ReplaceAll(rowsOf(50, "a"), "'a'", "RAND()"), nil, 3},
		{"REPLACE, fifty equal rows", "", "REPLACE" + rowsOf(50, "a"), nil, 3},
		{"REPLACE, keys that hold the tenant", "", "REPLACE totals SELECT 'red', 1, 1", nil, 2},
	}
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin("INSERT"+rowsOf(50, "a"), ownTotals)
		counter := testbed.NewTap(t, server.Addr)
		proxy := startProxy(t, listener("127.0.0.1:0", counter.Addr)+fence)
		conn := connect(t, server.DSN(proxy.Addr, b.database))
		for _, form := range forms {
			if server.Release.Is("mysql<8.0.18") && strings.HasPrefix(form.name, "REPLACE") && !strings.HasSuffix(form.name, "new row") {
				continue // Own rows are replaced row by row there.
			}
			must(t, proxy.Reload(listener("127.0.0.1:0", counter.Addr)+fence+form.rules+"\n[limits]\ncatalog_ttl = '1h'"))
			b.expect(conn, 0, form.sql, form.args...)
			statement, trips := func() { b.expect(conn, 0, form.sql) }, 1
			if form.args != nil { // A statement that is prepared anew must not need a second one beside it.
				prepared := b.prepare(conn, form.sql)
				statement = func() { prepared(0, form.args...) }
			}
			before := counter.RoundTrips()
			statement()
			if added := counter.RoundTrips() - before - trips; added != form.added {
				t.Errorf("%s adds %d round trips, want %d", form.name, added, form.added)
			}
		}
	})
}

// A saboteur stands between the proxy and the server, and replaces one of the proxy's own queries with another.
type saboteur struct {
	countdown   atomic.Int64 // it strikes at the query that takes this to zero
	replacement atomic.Pointer[string]
}

// appsOwn marks the statements that the saboteur leaves alone.
const appsOwn = "/* app */ "

func (s *saboteur) carry(dst, src net.Conn, back bool) {
	if back {
		_, _ = io.Copy(dst, src)
		return
	}
	for {
		header := make([]byte, 4)
		_, err := io.ReadFull(src, header)
		payload := make([]byte, int(header[0])|int(header[1])<<8|int(header[2])<<16)
		if err == nil {
			_, err = io.ReadFull(src, payload)
		}
		if err != nil {
			return
		}
		own := header[3] == 0 && payload[0] == mysql.COM_QUERY && !bytes.Contains(payload, []byte(appsOwn))
		if own && s.countdown.Add(-1) == 0 {
			payload = append(payload[:1], *s.replacement.Load()...)
			header = []byte{byte(len(payload)), 0, 0, 0}
		}
		_, _ = dst.Write(append(header, payload...))
	}
}

func TestEachOwnStatementMayFail(t *testing.T) {
	const state = "SELECT id, org, sku, note FROM items UNION ALL SELECT day, org, '', n FROM totals ORDER BY 1, 2"
	forms := []struct {
		rules, sql string
		code       uint16
	}{
		{verifying, merge, 0},
		{verifying, "INSERT items (id, org) VALUES (8, 'red'), (1, 'red') ON DUPLICATE KEY UPDATE note = 'taken'", duplicate},
		{observing, merge, 0},
		{observing, "REPLACE items (id, org) VALUES (2, 'red')", 0},
		{"", steal, duplicate},
		{"", "INSERT IGNORE items (id, org) VALUES (8, 'red')", 0},
		{"", "INSERT IGNORE items (id, org) VALUES (8, 'red'), (2.2, 'red')", 0},
		{"", "INSERT IGNORE items (id, org) VALUES (8, 'red'), (1, 'red')", duplicate},
		{"", "REPLACE items (id, org, sku, note) VALUES (2, 'red', 'ours', 'new')", 0},
		{"", "REPLACE items (id, org, sku, note) VALUES (2, 'red', 'ours', 'old'), (8, 'red', 'a', '')", 0},
		{"", "REPLACE items (id, org) VALUES (2, 'red'), (1.2, 'red')", duplicate},
		{"", "REPLACE totals VALUES ('red', 1, 1)", 0},
	}
	faults := []string{"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1041", "KILL QUERY CONNECTION_ID()"}
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin(ownTotals)
		var enemy saboteur
		upstream := listener("127.0.0.1:0", tap(t, server.Addr, enemy.carry))
		proxy := startProxy(t, upstream+fence)
		conn, direct := connect(t, server.DSN(proxy.Addr, b.database)), connect(t, server.DSN(server.Addr, b.database))
		read := func(conn *sql.Conn, query string) string {
			got, err := readRows(conn.QueryContext(t.Context(), appsOwn+query))
			must(t, err)
			return got
		}
		// try reports the rows that the statement leaves, and whether the fault struck.
		try := func(statement string, inTransaction bool, at int64) (rows string, code uint16, struck bool) {
			committed := read(direct, state)
			if inTransaction {
				b.expect(conn, 0, appsOwn+"BEGIN")
				b.expect(conn, 0, appsOwn+"INSERT INTO totals VALUES ('earlier', 0, 0)")
			}
			enemy.countdown.Store(at)
			_, err := conn.ExecContext(t.Context(), appsOwn+statement)
			struck = enemy.countdown.Swap(0) <= 0
			rows = read(conn, state)
			if !inTransaction {
				committed = rows
			}
			if read(direct, state) != committed || read(conn, "SELECT @@autocommit") != "1" {
				t.Fatalf("%s, fault %d: the transaction is not as it was", statement, at)
			}
			if inTransaction {
				b.expect(conn, 0, appsOwn+"ROLLBACK")
			} else {
				for _, reset := range []string{"DELETE FROM totals", "DELETE FROM items", fixture[1]} {
					b.expect(direct, 0, reset)
				}
			}
			return rows, codeOf(err), struck
		}
		for _, form := range forms {
			must(t, proxy.Reload(upstream+fence+form.rules+"\n[limits]\ncatalog_ttl = '1h'"))
			for _, inTransaction := range []bool{false, true} {
				before, _, _ := try("DO 0", inTransaction, 0)
				want, code, _ := try(form.sql, inTransaction, 0)
				if code != form.code {
					t.Fatalf("%s: error %d with no fault", form.sql, code)
				}
				for _, fault := range faults {
					enemy.replacement.Store(&fault)
					for at, struck := int64(1), true; struck; at++ {
						var rows string
						rows, code, struck = try(form.sql, inTransaction, at)
						stood, failed := code == form.code && rows == want, code != 0 && code != broken && rows == before
						if !stood && !failed {
							t.Errorf("%s, in a transaction %v, %s as statement %d: error %d and rows %s", form.sql, inTransaction, fault, at, code, rows)
						}
					}
				}
			}
		}
	})
}
