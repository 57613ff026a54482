package mysql_test

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestTheServerLearnsOfAClientThatDiesWhileItWaits(t *testing.T) {
	server := testbed.Shared(t, testbed.MariaDB)
	for name, sql := range map[string]string{
		"an upsert":       merge,
		"a REPLACE":       "REPLACE items (id, org) VALUES (2, 'red')",
		"an IGNORE":       "INSERT IGNORE items (id, org) VALUES (2, 'red')",
		"a second result": "CALL twice()",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, server, `strategy = "verify"`)
			b.admin("CREATE PROCEDURE twice() SQL SECURITY INVOKER BEGIN SELECT 1; EXECUTE IMMEDIATE 'SELECT * FROM items'; END")
			user := b.nativeUser("u")
			b.expect(connect(t, server.DSN(server.Addr, b.database)), 0, "LOCK TABLES items WRITE")
			r := b.raw(b.proxy.Addr, user, 0)
			r.sendQuery(sql)
			const waiters = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = ? AND STATE LIKE 'Waiting for table%'"
			testbed.Eventually(t, "the statement's wait", func() bool {
				var waiting int
				must(t, b.direct.QueryRow(waiters, user).Scan(&waiting))
				return waiting > 0
			})
			must(t, r.Close())
			b.settled(user)
		})
	}
}

// askAndHalfClose tries again if a busy machine made the statement outlast the second that it is promised.
func (b *bed) askAndHalfClose(user string, code uint16, sql string) {
	for attempt := 1; ; attempt++ {
		r := b.raw(b.proxy.Addr, user, 0)
		started := time.Now()
		r.sendQuery(sql)
		must(b, r.Conn.(*net.TCPConn).CloseWrite())
		answer := r.read()
		if time.Since(started) < time.Second || attempt == 10 {
			r.want(code, answer)
			return
		}
	}
}

func TestAHalfClosedClientGetsItsAnswer(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for _, strategy := range []string{"inline", "verify"} {
			b := newBed(t, server, fmt.Sprintf("strategy = %q", strategy))
			user := b.nativeUser("u")
			for sql, code := range map[string]uint16{merge: 0, steal: duplicate} {
				b.askAndHalfClose(user, code, sql)
			}
			b.holds("SELECT note FROM items", "private; new; common")
		}
	})
}

func TestAProcedureReturnsRowsWhileItsCursorIsOpen(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin(`CREATE PROCEDURE walk() BEGIN DECLARE n int; DECLARE c CURSOR FOR SELECT id FROM items;
			OPEN c; SELECT 'opened'; FETCH c INTO n; SELECT n; CLOSE c; SELECT 'closed'; END`)
		user := b.nativeUser("u")
		for _, capabilities := range []uint32{0, mysql.CLIENT_DEPRECATE_EOF} {
			var seen [2][][]byte
			for i, addr := range []string{server.Addr, b.proxy.Addr} {
				r := b.raw(addr, user, capabilities)
				r.sendQuery("CALL walk()")
				seen[i] = r.rest()
				for _, cursor := range []byte{0, 1} {
					r.execute(r.prepare("CALL walk()"), cursor, true)
					seen[i] = append(seen[i], r.rest()...)
				}
			}
			if !slices.EqualFunc(seen[0], seen[1], bytes.Equal) {
				t.Errorf("directly:\n%q\nthrough the proxy:\n%q", seen[0], seen[1])
			}
		}
	})
}
