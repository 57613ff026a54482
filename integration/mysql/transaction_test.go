package mysql_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// awaitLockWait returns once so many sessions of the bed's database wait for a metadata lock.
func (b *bed) awaitLockWait(sessions int) {
	b.Helper()
	const waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock%'"
	for n := 0; n < sessions; time.Sleep(2 * time.Millisecond) {
		must(b, b.direct.QueryRow(waiting).Scan(&n))
	}
}

func TestAReplaceThatQueuesBehindANewKeyKeepsTheForeignRow(t *testing.T) {
	driver.RegisterReaderHandler("row", func() io.Reader { return strings.NewReader("red\t2\t7\n") })
	forms := map[string]uint16{
		"REPLACE totals VALUES ('red', 2, 7)":                             duplicate,
		"INSERT IGNORE totals VALUES ('red', 2, 7), ('red', 3, 8)":        duplicate,
		"REPLACE totals SELECT 'red', 2, 7":                               unsupported,
		"LOAD DATA LOCAL INFILE 'Reader::row' REPLACE INTO TABLE totals ": unsupported,
	}
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for statement, code := range forms {
			b := newBed(t, server, "[limits]\ncatalog_ttl = '1h'")
			b.admin(ownTotals, "SET GLOBAL local_infile = 1", "CREATE TABLE ghost LIKE totals", "ALTER TABLE ghost ADD UNIQUE (n)",
				"INSERT INTO ghost VALUES ('blue', 1, 7)")
			app, reader := b.connect(""), connect(t, server.DSN(server.Addr, b.database))
			b.expect(app, 0, statement)
			b.holds("SELECT org FROM totals WHERE n = 7", "red")
			b.expect(reader, 0, "BEGIN")
			b.expect(reader, 0, "SELECT * FROM totals")
			var queued sync.WaitGroup
			queued.Go(func() {
				_, err := b.direct.Exec("RENAME TABLE totals TO old, ghost TO totals")
				if err != nil {
					t.Error(err)
				}
			})
			b.awaitLockWait(1)
			queued.Go(func() {
				_, err := app.ExecContext(context.Background(), statement)
				if codeOf(err) != code {
					t.Errorf("%s: got %v, want code %d", statement, err, code)
				}
			})
			b.awaitLockWait(2)
			b.expect(reader, 0, "COMMIT")
			queued.Wait()
			b.holds("SELECT * FROM totals", "blue 1 7")
		}
	})
}

func TestReplaceNeedsNoUpdatePrivilege(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		user := "replacer_" + b.database
		b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", user), "GRANT SELECT, INSERT, DELETE ON items TO "+user)
		conn := connect(t, fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", user, b.proxy.Addr, b.database))
		for range 2 { // The second time replaces the row by its equal.
			b.expect(conn, 0, "REPLACE items (id, org, sku, note) VALUES (?, 'red', 'ours', 'new')", 2)
		}
		b.expect(conn, 0, "REPLACE items (org, sku) VALUES ('red', 'ours'), ('red', 'more')")
		b.expect(conn, duplicate, "REPLACE items (org, sku) VALUES ('red', 'theirs')")
		b.holds("SELECT id, sku FROM items ORDER BY id", "1 theirs; 3 shared; 50 ours; 51 more")
		b.counted(1, "refusals")
	})
}

func TestRowsPastTheLimitReachTheClientOrAreNotWritten(t *testing.T) {
	const (
		source    = " items (id, org) SELECT seq, 'red' FROM seq_100_to_1299"
		update    = " ON DUPLICATE KEY UPDATE qty = 1"
		returning = " RETURNING note, REPEAT('x', 1000)"
		tooLarge  = mysql.ER_NET_PACKET_TOO_LARGE
	)
	for _, c := range []struct {
		rules, sql string
		code       uint16
	}{
		{"", "INSERT" + source + update, 0},
		{"", "INSERT" + source + " UNION ALL SELECT 1, 'red'" + update, duplicate},
		{observing, "INSERT" + source + update, 0},
		{verifying, "INSERT" + source + update, tooLarge},
		{"", "INSERT IGNORE" + source, tooLarge},
	} {
		b := newBed(t, testbed.Shared(t, testbed.MariaDB), c.rules+"\n[limits]\nstatement_size = '1MiB'")
		conn := b.connect("")
		rows, err := conn.QueryContext(t.Context(), c.sql+returning)
		returned := 0
		for ; err == nil && rows.Next(); returned++ {
			var note, padding []byte
			must(t, rows.Scan(&note, &padding))
			if string(note) == "private" {
				t.Errorf("%s returns the foreign row", c.sql)
			}
		}
		if err == nil {
			err = rows.Err()
		}
		if codeOf(err) != c.code || err == nil && returned != 1200 {
			t.Fatalf("%s: %d rows and %v, want code %d", c.sql, returned, err, c.code)
		}
		if err != nil {
			returned = 0
		}
		b.holds("SELECT COUNT(*) - 3 FROM items", fmt.Sprint(returned))
		b.expect(conn, 0, merge)
	}
}

// When Galera aborts a commit and replays it, the SET that committed answers OK and assigns nothing. A plain COMMIT does the same.
func TestAReplayedCommitLeavesAutocommitOn(t *testing.T) {
	server := testbed.Shared(t, testbed.MariaDB)
	for statement, commit := range map[string]string{
		"REPLACE items (id, org, qty) VALUES (2, 'red', 1)":                              "SET autocommit = 1",
		"INSERT items (id, org) VALUES (2, 'red') ON DUPLICATE KEY UPDATE qty = qty + 1": "SET autocommit = IF",
	} {
		b := newBed(t, server, "")
		upstream := tap(t, server.Addr, func(dst, src net.Conn, back bool) {
			if !back {
				replayed := "COMMIT -- " + commit[len("COMMIT -- "):]
				_, _ = dst.Write(bytes.Replace(carryUntil(dst, src, commit), []byte(commit), []byte(replayed), 1))
			}
			_, _ = io.Copy(dst, src)
		})
		conn := connect(t, server.DSN(startProxy(t, listener("127.0.0.1:0", upstream)+fence+verifying).Addr, b.database))
		b.expect(conn, 0, statement)
		b.expect(conn, 0, "UPDATE items SET note = 'later' WHERE id = 2")
		b.holds("SELECT qty, note FROM items WHERE id = 2", "1 later")
	}
}

func TestTheClientIsToldItsGTIDAndNoneOfTheProxysChanges(t *testing.T) {
	const sessionTrack, stateChanged = 1 << 23, 1 << 14
	server := testbed.New(t, testbed.MariaDB, testbed.Options{Settings: []string{"log-bin=log", "server-id=7"}})
	b := newBed(t, server, verifying)
	user := b.nativeUser("u")
	direct, proxied := b.raw(server.Addr, user, sessionTrack), b.raw(b.proxy.Addr, user, sessionTrack)
	for _, r := range []*raw{direct, proxied} {
		r.ask(0, "SET session_track_system_variables = 'autocommit,last_gtid', session_track_transaction_info = CHARACTERISTICS")
	}
	for _, statement := range []string{
		"INSERT items (id, org) VALUES (2, 'red') ON DUPLICATE KEY UPDATE qty = qty + 1",
		"INSERT IGNORE items (org) VALUES ('red')",
		"REPLACE items (id, org, note) VALUES (2, 'red', RAND())",
	} {
		for _, r := range []*raw{direct, proxied} {
			ok := r.ask(0, statement)
			gtid, err := readRows(b.direct.Query("SELECT @@gtid_binlog_pos"))
			must(t, err)
			status := le.Uint16(ok[3:])
			if status != stateChanged|mysql.SERVER_STATUS_AUTOCOMMIT || !bytes.Contains(ok, []byte(gtid)) ||
				bytes.Contains(ok, []byte("autocommit")) || bytes.Contains(ok, []byte("W_")) {
				t.Errorf("%s, proxied %v: got %q for the GTID %s", statement, r == proxied, ok, gtid)
			}
		}
	}
}
