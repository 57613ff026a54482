package mysql_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const smallBudget = "[limits]\nmemory = \"4MiB\""

func padded(sql string, size int) string { return sql + " /* " + strings.Repeat("x", size) + " */" }

func (b *bed) awaitNoMemoryInUse() {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); b.proxy.Metric("fenceproxy_memory_used_bytes") != 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("memory stays in use")
		}
	}
}

func (r *raw) wantOutOfMemory(packet []byte) {
	r.Helper()
	if !bytes.Contains(r.want(mysql.ER_NET_PACKET_TOO_LARGE, packet), []byte("limits.memory")) {
		r.Errorf("%q does not name the key", packet)
	}
}

func TestLargeStatementsTakeTurnsWithinTheBudget(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), smallBudget)
	var clients sync.WaitGroup
	for range 6 {
		conn := b.connect("")
		clients.Go(func() {
			for sql, want := range map[string]uint16{merge: 0, steal: duplicate, "DO 1": 0} {
				if _, err := conn.ExecContext(t.Context(), padded(sql, 1<<20)); codeOf(err) != want {
					t.Errorf("%s: %v", sql, err)
				}
			}
		})
	}
	clients.Wait()
	b.awaitNoMemoryInUse()
}

func TestWhatTheBudgetCannotHoldIsRejected(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), smallBudget)
	r := b.raw(b.proxy.Addr, b.nativeUser("u"), 0)
	r.sendQuery(padded(merge, 5<<20))
	r.wantOutOfMemory(r.read())

	id := r.prepare(padded(merge, 400<<10))
	r.send(mysql.COM_STMT_PREPARE, []byte(padded(merge, 400<<10)))
	r.wantOutOfMemory(r.read())
	r.send(mysql.COM_STMT_CLOSE, id)
	b.awaitNoMemoryInUse()
	r.ask(duplicate, steal)
	b.holds("SELECT note FROM items WHERE id = 2", "old")
}

// Long data has no reply, so the execution gets the error, and the next one none of the data.
func TestLongDataPastTheBudgetFailsItsExecution(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), smallBudget)
	r := b.raw(b.proxy.Addr, b.nativeUser("u"), 0)
	for sql, sizes := range map[string][]int{
		"INSERT INTO items (id, org) VALUES (2, 'red') ON DUPLICATE KEY UPDATE note = LEFT(?, 9)": {900 << 10, 900 << 10, 900 << 10, 1},
		"INSERT INTO items (id, org, note) VALUES (9, 'red', LEFT(?, 9))":                         {1, 5 << 20, 1},
	} {
		id := r.prepare(sql)
		for _, size := range sizes {
			r.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte{0, 0}, bytes.Repeat([]byte("x"), size))
		}
		r.execute(id, 0, true, "")
		r.wantOutOfMemory(r.read())
		b.awaitNoMemoryInUse()
		r.execute(id, 0, true, "short")
		r.want(0, r.read())
	}
	b.holds("SELECT note FROM items WHERE org = 'red'", "short; short")
}

// batch sends 3,000 new rows, and then one with that key.
func batch(verb, sku string) string {
	var sql strings.Builder
	sql.WriteString(verb + " INTO items (org, sku) VALUES ")
	for i := range 3000 {
		fmt.Fprintf(&sql, "('red', '%s %d'),", verb, i)
	}
	return sql.String() + "('red', '" + sku + "')"
}

// The reads by a batch's keys would take more than this budget, so the server finds the rows by itself.
func TestABatchWithNoRoomForItsReadsIsStillFenced(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), "[limits]\nmemory = \"1MiB\"")
	conn := b.connect("")
	for _, verb := range []string{"INSERT IGNORE", "REPLACE"} {
		b.expect(conn, duplicate, batch(verb, "theirs"))
		b.expect(conn, 0, batch(verb, "ours"))
	}
	b.untouched()
	b.holds("SELECT count(*) FROM items", "6003")

	b.reload("mode = \"observe\"\n[limits]\nmemory = \"1MiB\"")
	b.expect(conn, 0, batch("INSERT IGNORE", "theirs"))
	b.counted(1, "upserts", "action=unverified")
	b.awaitNoMemoryInUse()
}

func TestLongListsCountTowardsTheBudget(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), smallBudget)
	r := b.raw(b.proxy.Addr, b.nativeUser("u"), 0)
	for _, sql := range []string{
		merge + strings.Repeat(",qty=1", 50_000),
		"BEGIN NOT ATOMIC " + strings.Repeat(merge+";", 5000) + " END",
	} {
		r.sendQuery(sql)
		r.wantOutOfMemory(r.read())
	}
	b.holds("SELECT note FROM items WHERE id = 2", "old")
	r.ask(0, merge+strings.Repeat(",qty=1", 2000))
	b.reload("mode = \"observe\"\n" + smallBudget)
	r.ask(0, merge+strings.Repeat(",qty=1", 50_000))
	b.awaitNoMemoryInUse()
}

func TestABlockDoesNotExecuteWhatThereWasNoRoomToPlan(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), `mode = "observe"`)
	conn := b.connect("")
	b.expect(conn, 0, `PREPARE s FROM "`+steal+strings.Repeat(",qty=1", 5000)+`"`)
	b.reload("updates = \"fence\"\n[limits]\nmemory = \"1MiB\"")
	b.expect(conn, mysql.ER_NET_PACKET_TOO_LARGE, "EXECUTE s")
	b.expect(conn, unsupported, "BEGIN NOT ATOMIC EXECUTE s; END")
	b.untouched()
}
