package mysql_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const upsertWithParams = "INSERT INTO items (org, sku, note) VALUES (?, ?, ?) ON DUPLICATE KEY UPDATE note = VALUES(note)"

// converse plays one script of commands, and returns every packet that came back.
func converse(r *raw) (transcript []string) {
	note := func(what string) { transcript = append(transcript, fmt.Sprintf("%s: %q", what, r.rest())) }
	for _, sql := range []string{
		"BEGIN", "SELECT * FROM items", "SELECT * FROM items WHERE FALSE", "SELECT 1; SELECT (SELECT id FROM items); SELECT 3", "CALL two()",
		merge + "; SHOW WARNINGS", "SELECT 1; " + merge + "; SELECT ROW_COUNT(), @@warning_count", "SET @@time_zone = '+01:00'", "",
		"INSERT INTO items (id, org) VALUES (2, 'red'), (8, 'red') ON DUPLICATE KEY UPDATE qty = qty",
		"INSERT IGNORE items (id, org) VALUES (2, 'red'), (9, 'red'); SHOW COUNT(*) WARNINGS",
		"REPLACE items (id, org, sku) VALUES (2, 'red', 'ours'), (10, 'red', 'a'); SELECT ROW_COUNT()",
	} {
		r.sendQuery(sql)
		note(sql)
	}
	r.send(mysql.COM_FIELD_LIST, []byte("items\x00"))
	note("field list")
	const cursor = 1
	id := r.prepare("SELECT id FROM items WHERE id < ?")
	r.execute(id, cursor, true, "4")
	note("cursor")
	for range 2 {
		r.send(mysql.COM_STMT_FETCH, id, []byte{2, 0, 0, 0})
		note("fetch")
	}
	r.send(mysql.COM_STMT_RESET, id)
	note("reset")
	r.execute(r.prepare("SELECT id FROM items WHERE id < ?"), 0, true, "4")
	note("columns that the client has")
	r.execute(r.prepare("CALL two()"), 0, true)
	note("call")
	r.send(mysql.COM_SET_OPTION, []byte{mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0})
	note("one statement only")
	r.sendQuery("DO 1; " + steal)
	note("two statements")
	r.send(0xf0)
	note("unknown command")
	r.sendQuery("ROLLBACK")
	note("rollback")
	r.sendQuery(merge + "; /* in autocommit */")
	note("autocommit")
	r.ask(0, "UPDATE items SET note = 'old' WHERE id = 2")
	return transcript
}

func TestPacketsAreTheServers(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for _, strategy := range []string{"inline", "verify"} {
			b := newBed(t, server, fmt.Sprintf("strategy = %q", strategy))
			b.admin("CREATE PROCEDURE two() BEGIN SELECT 1; SELECT 2; END")
			user := b.nativeUser("u")
			for _, capabilities := range []uint32{
				0, mysql.CLIENT_DEPRECATE_EOF | mysql.CLIENT_FOUND_ROWS,
				mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_QUERY_ATTRIBUTES | mysql.CLIENT_DEPRECATE_EOF,
			} {
				capabilities |= mysql.CLIENT_MULTI_STATEMENTS
				want := converse(b.raw(server.Addr, user, capabilities))
				for i, got := range converse(b.raw(b.proxy.Addr, user, capabilities)) {
					if got != want[i] {
						t.Fatalf("%s, capabilities %#x\n got %s\nwant %s", strategy, capabilities, got, want[i])
					}
				}
			}
			b.untouched()
		}
	})
}

func TestGreetingIsTheServersWithoutCompression(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		r := b.raw(b.proxy.Addr, b.nativeUser("u"), mysql.CLIENT_COMPRESS|mysql.CLIENT_OPTIONAL_RESULTSET_METADATA)
		if r.capabilities != baseCapabilities {
			t.Errorf("capabilities %#x were agreed", r.capabilities)
		}
		version, rest, _ := bytes.Cut(r.greeting[1:], []byte{0})
		b.holds(fmt.Sprintf("SELECT VERSION(), DB FROM information_schema.PROCESSLIST WHERE ID = %d", le.Uint32(rest)),
			strings.TrimPrefix(string(version), "5.5.5-")+" "+b.database)
	})
}

func TestArgumentsFollowAStatementToItsOtherTexts(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		r := b.raw(b.proxy.Addr, b.nativeUser("u"), mysql.CLIENT_QUERY_ATTRIBUTES)
		for _, sql := range []string{upsertWithParams, "REPLACE items (org, sku, note) VALUES (?, ?, ?)"} {
			id := r.prepare(sql)
			r.execute(id, 0, true, "red", "ours", "typed")
			r.want(0, r.read())
			r.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte("\x01\x00the"))
			r.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte("\x01\x00irs"))
			r.execute(id, 0, false, "red", "", "x")
			if refusal := r.want(duplicate, r.read()); !bytes.Contains(refusal, []byte("'theirs'")) {
				t.Errorf("the refusal is %q", refusal)
			}
			r.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte("\x02\x00dropped"))
			r.send(mysql.COM_STMT_RESET, id)
			r.want(0, r.read())
			r.send(mysql.COM_STMT_SEND_LONG_DATA, id, []byte("\x02\x00long"))
			r.execute(id, 0, false, "red", "ours", "")
			r.want(0, r.read())
			b.holds("SELECT note FROM items WHERE sku = 'ours'", "long")
			r.send(mysql.COM_STMT_EXECUTE, id)
			r.want(mysql.ER_MALFORMED_PACKET, r.read())
			r.send(mysql.COM_STMT_CLOSE, id)
		}
		r.sendQuery("SELECT VARIABLE FROM nowhere")
		r.want(mysql.ER_NO_SUCH_TABLE, r.read())
		r.sendQuery("SHOW SESSION STATUS WHERE Variable_name IN ('Com_stmt_prepare', 'Com_stmt_close')")
		var counts [][]byte
		for _, packet := range r.rest() {
			if bytes.Contains(packet, []byte("Com_stmt_")) {
				counts = append(counts, packet[2+packet[1]:])
			}
		}
		if len(counts) != 2 || !bytes.Equal(counts[0], counts[1]) {
			t.Errorf("statements closed and prepared: %q", counts)
		}
		b.untouched()
	})
}

func TestBulkAndPipelinedExecute(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), `updates = "fence"`)
	r := b.raw(b.proxy.Addr, b.nativeUser("u"), 0)
	last := []byte{0xff, 0xff, 0xff, 0xff}
	bulk := func(sql string, code uint16, skus ...string) {
		t.Helper()
		r.send(mysql.COM_STMT_PREPARE, []byte(sql))
		p := []byte{0x80, 0, mysql.MYSQL_TYPE_STRING, 0, mysql.MYSQL_TYPE_STRING, 0}
		for _, sku := range skus {
			p = fmt.Appendf(p, "\x00\x03red\x00%c%s", len(sku), sku)
		}
		r.send(0xfa, last, p)
		r.readPrepared()
		r.seq = 1
		r.want(code, r.read())
	}
	for i, sql := range []string{
		"INSERT INTO items (org, sku) VALUES (?, ?) ON DUPLICATE KEY UPDATE qty = qty + 1",
		"INSERT IGNORE INTO items (org, sku) VALUES (?, ?)", "REPLACE INTO items (org, sku) VALUES (?, ?)",
	} {
		bulk(sql, duplicate, "lost", "ours", "theirs")
		bulk(sql, 0, fmt.Sprint("kept", i), "ours")
	}
	bulk("UPDATE items SET org = ?, qty = 7 WHERE sku = ?", 0, "theirs", "ours")
	b.holds("SELECT sku, qty FROM items WHERE org = 'red' ORDER BY sku", "kept0 0; kept1 0; kept2 0; ours 7")

	// The execute that follows a rejected prepare must not run the statement before it.
	r.prepare("DELETE FROM items")
	r.send(mysql.COM_STMT_PREPARE, []byte("REPLACE items SELECT * FROM items"))
	r.execute(last, 0, true)
	r.want(unsupported, r.read())
	r.seq = 1
	r.want(mysql.ER_UNKNOWN_STMT_HANDLER, r.read())
	b.untouched()
}

// MariaDB tells of new columns once, and here that is in a reply which a refusal keeps from the client.
func TestACachingClientLearnsOfNewColumns(t *testing.T) {
	for _, strategy := range []string{"inline", "verify"} {
		b := newBed(t, testbed.Shared(t, testbed.MariaDB), fmt.Sprintf("strategy = %q", strategy))
		b.admin("CREATE TABLE t (org varchar(9), k int PRIMARY KEY, v int)", "INSERT INTO t VALUES ('blue', 1, 0)")
		conn := b.connect("")
		upsert, err := conn.PrepareContext(t.Context(), "INSERT INTO t (org, k, v) VALUES ('red', ?, 7) ON DUPLICATE KEY UPDATE v = 7 RETURNING *")
		must(t, err)
		defer upsert.Close()
		returns := func(want string) {
			t.Helper()
			for range 2 {
				if got, err := readRows(upsert.Query(2)); got != want || err != nil {
					t.Errorf("%s: got %q, %v; want %q", strategy, got, err, want)
				}
			}
		}
		returns("red 2 7")
		b.expect(conn, 0, "ALTER TABLE t MODIFY v decimal(4, 2)")
		if _, err := readRows(upsert.Query(1)); codeOf(err) != duplicate {
			t.Errorf("%s: a foreign row gave %v", strategy, err)
		}
		returns("red 2 7.00")
	}
}

func TestResetAndChangeOfUserChangeTheTenant(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		first, second := b.nativeUser("first"), b.nativeUser("second")
		b.reload(fmt.Sprintf("[tenant]\nvariable = 't'\n[[role]]\nuser = %q\ntenant = 'blue'", second))
		r := b.raw(b.proxy.Addr, first, 0)
		touch := func(code uint16, id int) {
			t.Helper()
			r.ask(code, fmt.Sprintf(`INSERT INTO items (id, note) VALUES (%d, '\'') ON DUPLICATE KEY UPDATE qty = qty + 1 -- '`, id))
		}
		changeUser := func(password string) []byte {
			r.send(mysql.COM_CHANGE_USER, fmt.Appendf(nil, "%s\x00%s%s\x00\x2d\x00mysql_native_password\x00", second, r.proof(password), b.database))
			return r.finishLogin(password)
		}
		r.ask(0, "SET @t = 'red'")
		touch(0, 2)
		r.ask(0, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
		r.ask(0, "INSERT INTO items (id) VALUES (2) ON DUPLICATE KEY UPDATE qty = qty")
		r.send(mysql.COM_RESET_CONNECTION)
		r.want(0, r.read())
		touch(duplicate, 2)
		r.want(0, changeUser(second))
		touch(0, 1)
		touch(duplicate, 2)
		r.want(mysql.ER_ACCESS_DENIED_ERROR, changeUser("wrong"))
		b.holds("SELECT qty FROM items ORDER BY id", "1; 1; 0")
	})
}

func TestCharacterSetsThatHideABackslash(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		r := b.raw(b.proxy.Addr, b.nativeUser("u"), 0)
		for charset, wide := range map[string]string{"sjis": "\x95\x5c", "gbk": "\xbf\x5c", "big5": "\xb3\x5c", "latin1": "\xe9\x5c\x5c"} {
			r.ask(0, "SET NAMES "+charset)
			const sql = "INSERT INTO items (id, org, note) VALUES (%d, 'red', '%s') ON DUPLICATE KEY UPDATE note = VALUES(note) -- ')"
			r.ask(duplicate, fmt.Sprintf(sql, 1, wide))
			r.ask(0, fmt.Sprintf(sql, 2, wide))
		}
		r.ask(0, "SET NAMES latin1") // in which this byte is a space
		r.ask(unsupported, "INSERT INTO items (id, org) VALUES (1, 'red') ON\xa0DUPLICATE\xa0KEY\xa0UPDATE note = 'x'")
		b.untouched()
	})
}

func TestMessagesOverSixteenMegabytes(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin("ALTER TABLE items MODIFY note longtext")
		conn := b.connect("&maxAllowedPacket=67108864")
		const head, tail = "INSERT INTO items (id, org, note) VALUES (2, 'red', '", "') ON DUPLICATE KEY UPDATE note = VALUES(note)"
		const full = 1<<24 - 1
		// The guard is what pushes the first over the end of a packet. The second fills one exactly.
		for _, size := range []int{full - 10, full} {
			note := strings.Repeat("x", size-1-len(head)-len(tail))
			b.expect(conn, 0, head+note+tail)
			b.holds("SELECT LENGTH(note) FROM items WHERE id = 2", fmt.Sprint(len(note)))
		}
		b.expect(conn, duplicate, upsertWithParams, "red", "theirs", strings.Repeat("y", 17<<20))
		for _, size := range []int{full - 4, full + 10} { // a row that fills a packet, and one that starts as an EOF does
			var got string
			must(t, conn.QueryRowContext(t.Context(), fmt.Sprintf("SELECT REPEAT('z', %d)", size)).Scan(&got))
			if len(got) != size {
				t.Errorf("got %d bytes of %d", len(got), size)
			}
		}
		b.untouched()
	})
}

func TestLoadDataLocal(t *testing.T) {
	driver.RegisterReaderHandler("rows", func() io.Reader {
		var rows bytes.Buffer
		for i := range 20000 {
			fmt.Fprintf(&rows, "%d\tgreen\n", i+1)
		}
		return &rows
	})
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		conn := b.connect("&multiStatements=true")
		b.expect(conn, unsupported, "LOAD DATA LOCAL INFILE 'Reader::rows' REPLACE INTO TABLE items (id, org)")
		b.expect(conn, 0, "LOAD DATA LOCAL INFILE 'Reader::rows' IGNORE INTO TABLE items (id, org)")
		b.holds("SELECT COUNT(*) FROM items", "20000")
		b.untouched()
		b.counted(1, "upserts", "action=unverified")
	})
}
