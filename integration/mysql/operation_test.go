package mysql_test

import (
	"database/sql"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func (b *bed) prepare(conn *sql.Conn, statement string) func(want uint16, args ...any) {
	b.Helper()
	prepared, err := conn.PrepareContext(b.Context(), statement)
	must(b, err)
	return func(want uint16, args ...any) {
		b.Helper()
		if _, err := prepared.ExecContext(b.Context(), args...); codeOf(err) != want {
			b.Fatalf("%s %v: got %v, want code %d", statement, args, err, want)
		}
	}
}

func TestPreparedStatementsFollowAReload(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, `mode = "off"`)
		conn := b.connect("")
		upsert := b.prepare(conn, "INSERT INTO items (id, org) VALUES (?, ?) ON DUPLICATE KEY UPDATE qty = qty + 1")
		update := b.prepare(conn, "UPDATE items SET qty = qty + 10, org = ? WHERE id = ?")
		copyAll := b.prepare(conn, "REPLACE items SELECT * FROM items")
		b.expect(conn, 0, "PREPARE named FROM 'INSERT INTO items (id) VALUES (1) ON DUPLICATE KEY UPDATE qty = qty + 1'")
		upsert(0, 1, "red")
		update(0, "blue", 1)

		for _, rules := range []string{`updates = "fence"`, "updates = 'fence'\nstrategy = 'verify'"} {
			b.reload(rules)
			upsert(duplicate, 1, "red")
			upsert(0, 2, "red")
			update(0, "red", 1)
			copyAll(unsupported)
			b.expect(conn, duplicate, "EXECUTE named")
		}
		b.reload(`mode = "off"`)
		upsert(0, 1, "red")
		copyAll(0)
		b.holds("SELECT org, qty FROM items WHERE id < 3", "blue 12; red 2")
	})
}

func TestPreparedStatementsKeepTheirDatabaseAndMode(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b, elsewhere := newBed(t, server, ""), server.NewDatabase(t)
		b.admin("CREATE TABLE t (id int PRIMARY KEY, note varchar(9))", "CREATE TABLE "+elsewhere+".t LIKE t")
		conn := b.connect("")
		upsert := b.prepare(conn, `INSERT INTO t (id, note) VALUES (?, "a\"b") ON DUPLICATE KEY UPDATE note = VALUES(note)`)
		upsert(0, 1)
		b.expect(b.connect(""), 0, "ALTER TABLE t ADD org varchar(9)")
		b.admin("UPDATE t SET org = 'blue'")
		b.expect(conn, 0, "USE "+elsewhere)
		b.expect(conn, 0, "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'")
		upsert(duplicate, 1)
		upsert(0, 2)
		b.holds("SELECT * FROM t", `1 a"b blue; 2 a"b NULL`)
		state, err := readRows(conn.QueryContext(t.Context(), "SELECT DATABASE(), @@sql_mode"))
		must(t, err)
		if state != elsewhere+" ANSI_QUOTES,NO_BACKSLASH_ESCAPES" {
			t.Errorf("the session is left with %s", state)
		}
	})
}

func TestDDLBehindTheProxysBack(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "[limits]\ncatalog_ttl = '1h'")
		b.admin("CREATE TABLE t (id int PRIMARY KEY, n int)")
		conn := b.connect("")
		b.expect(conn, 0, merge)
		b.admin("ALTER TABLE items DROP org")
		b.expect(conn, 0, "INSERT INTO items (id) VALUES (2) ON DUPLICATE KEY UPDATE qty = 1")

		const ttl = 50 * time.Millisecond
		b.reload(fmt.Sprintf("[limits]\ncatalog_ttl = '%v'", ttl))
		const upsert = "INSERT INTO t (id) VALUES (1) ON DUPLICATE KEY UPDATE n = 1"
		b.expect(conn, 0, upsert)
		b.admin("ALTER TABLE t ADD org int", "UPDATE t SET org = 7")
		time.Sleep(ttl)
		b.expect(conn, duplicate, upsert)
	})
}

func TestReplaceSeesANewKeyAtOnce(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "[limits]\ncatalog_ttl = '1h'")
		b.admin("CREATE TABLE t (org varchar(9), day int, n int, PRIMARY KEY (org, day))", "INSERT INTO t VALUES ('blue', 1, 7)")
		conn := b.connect("")
		prepared, err := conn.PrepareContext(t.Context(), "REPLACE t VALUES ('red', 1, ?)")
		must(t, err)
		defer prepared.Close()
		_, err = prepared.Exec(8)
		must(t, err)
		other := b.connect("")
		b.expect(other, 0, "REPLACE t VALUES ('red', 1, 9)")
		named, block := b.connect(""), b.connect("")
		b.expect(named, 0, `PREPARE s FROM "REPLACE t VALUES ('red', 1, @n)"`)
		b.expect(named, 0, "SET @n = 7")
		b.expect(block, 0, "REPLACE t VALUES ('red', 1, 10)")

		b.admin("ALTER TABLE t ADD UNIQUE (n)")
		_, err = prepared.Exec(7)
		if codeOf(err) != duplicate {
			t.Errorf("the prepared REPLACE got %v", err)
		}
		b.expect(other, duplicate, "REPLACE t VALUES ('red', 1, 7)")
		b.expect(named, duplicate, "EXECUTE s")
		if server.Release.Is("mariadb") {
			b.expect(block, unsupported, "BEGIN NOT ATOMIC REPLACE t VALUES ('red', 1, 7); END")
		}
		b.holds("SELECT org FROM t WHERE n = 7", "blue")
	})
}

func TestTemporaryTablesAreNotShared(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		first := b.connect("")
		b.expect(first, 0, "CREATE TEMPORARY TABLE items (id int PRIMARY KEY, qty int)")
		const upsert = "INSERT INTO items (id) VALUES (1) ON DUPLICATE KEY UPDATE qty = 1"
		b.expect(first, 0, upsert)
		b.expect(b.connect(""), duplicate, upsert)
	})
}

func TestReportsNameTheReasonAndNoValue(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for mode, metric := range map[string]string{"enforce": "refusals", "observe": "would_refuse"} {
			b := newBed(t, server, fmt.Sprintf("mode = %q\n[[table]]\nname = 'items'\nvisible = 'qty = 0'\nconflict_key = ['sku']", mode))
			b.admin("INSERT INTO items (id, org, sku, qty) VALUES (4, 'red', 'veiled', 1)")
			conn := b.connect("&connectionAttributes=program_name:billing")
			code := map[string]uint16{"enforce": duplicate}[mode]
			const upsert = "INSERT INTO items (id, org, sku) VALUES %s ON DUPLICATE KEY UPDATE created_at = '2020-02-02' /* private */"
			for reason, row := range map[string]string{
				"foreign": "(9, 'red', 'theirs')", "unscoped": "(9, NULL, 'theirs')", "hidden": "(9, 'red', 'veiled')", "rival_key": "(2, 'red', 'x')",
			} {
				b.expect(conn, code, fmt.Sprintf(upsert, row))
				b.counted(1, metric, "table=items", "reason="+reason)
			}
			b.expect(conn, 0, fmt.Sprintf(upsert, "(9, 'red', 'ours')"))
			b.expect(conn, code, "INSERT IGNORE items (org, sku) VALUES (?, ?)", "red", "theirs")
			b.expect(conn, code, "REPLACE items (org, sku) VALUES ('red', 'theirs')")
			b.counted(3, metric, "reason=foreign")
			b.counted(6, metric)
			b.counted(map[string]float64{"observe": 5}[mode], "would_keep")
			b.expect(conn, map[string]uint16{"enforce": unsupported}[mode], "REPLACE items SELECT * FROM items")
			b.counted(1, "upserts", "action="+map[string]string{"enforce": "rejected", "observe": "would_reject"}[mode])
			b.expect(conn, 0, "CREATE PROCEDURE p() REPLACE items (note) VALUES ('private')")
			b.counted(1, "unreachable_routines")

			log := b.proxy.Log()
			for _, secret := range []string{"theirs", "veiled", "'red'", "blue", "private", "2020-02"} {
				if strings.Contains(log, secret) {
					t.Errorf("the log holds %s", secret)
				}
			}
			if !strings.Contains(log, "application=billing") || mode == "enforce" && !strings.Contains(log, "key=by_sku") {
				t.Error("the log does not say which app, or which key")
			}
		}
	})
}

func TestInlineAddsNoStatement(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "[limits]\ncatalog_ttl = '1h'")
		conn := b.connect("")
		questions := func() (n int) {
			var name string
			must(t, conn.QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Questions'").Scan(&name, &n))
			return n
		}
		b.expect(conn, 0, merge)
		before := questions()
		b.expect(conn, 0, "SET @tenant = 'red'")
		b.expect(conn, 0, merge)
		b.expect(conn, 0, upsertWithParams, "red", "ours", "x")
		if n := questions() - before; n != 4 {
			t.Errorf("the server ran %d statements for the client's 4", n)
		}
	})
}

func TestDrainWaitsForTheTransaction(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		user := b.nativeUser("u")
		idle, busy := b.raw(b.proxy.Addr, user, 0), b.raw(b.proxy.Addr, user, 0)
		busy.ask(0, "BEGIN")
		busy.ask(duplicate, steal)
		drained := make(chan struct{})
		go func() { b.proxy.Drain(); close(drained) }()
		idle.seq = 1
		idle.want(mysql.ER_SERVER_SHUTDOWN, idle.read())
		busy.ask(0, merge)
		busy.ask(0, "COMMIT")
		busy.seq = 1
		busy.want(mysql.ER_SERVER_SHUTDOWN, busy.read())
		<-drained
		b.holds("SELECT note FROM items WHERE id = 2", "new")
	})
}

func TestLimits(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), "[limits]\nconnections = 1\nstatement_size = '100KiB'\nprepared_statements = 1")
	conn := b.connect("")
	if err := b.server.Open(t, b.proxy.Addr, "").PingContext(t.Context()); codeOf(err) != mysql.ER_CON_COUNT_ERROR {
		t.Errorf("a second connection got %v", err)
	}
	b.expect(conn, mysql.ER_NET_PACKET_TOO_LARGE, steal+strings.Repeat(" ", 17<<20))
	b.prepare(conn, merge)(0)
	b.expect(conn, mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED, upsertWithParams, "red", "ours", "x")
	b.expect(conn, 0, "SELECT ?", 1)
	b.expect(conn, 0, "INSERT INTO items (org, sku) VALUES ('red', ?)", "plain")
	b.counted(2, "rejections", "cause=limit")

	proxy := startProxy(t, b.server.Listener()+fence+"[limits]\nstartup_packet = '1KiB'")
	boaster := dialRaw(t, proxy.Addr, "")
	_, err := boaster.Write([]byte{0xff, 0xff, 0xff, 1})
	must(t, err)
	boaster.seq = 2
	boaster.want(mysql.ER_NET_PACKET_TOO_LARGE, boaster.read())

	// A silent client is hung up on. On a busy machine that may come before the server's greeting.
	hasty := startProxy(t, b.server.Listener()+fence+"[limits]\nlogin_timeout = '200ms'")
	silent, err := net.Dial("tcp", hasty.Addr)
	must(t, err)
	defer silent.Close()
	must(t, silent.SetDeadline(time.Now().Add(testbed.Patience)))
	_, err = io.ReadAll(silent)
	must(t, err)
}

func TestAVeryDeepExpressionIsTheServersToRefuse(t *testing.T) {
	b := newBed(t, testbed.Shared(t, testbed.MariaDB), "")
	conn := b.connect("")
	deep := strings.Repeat("(", 300_000) + "1" + strings.Repeat(")", 300_000)
	b.expect(conn, mysql.ER_PARSE_ERROR, merge+", qty = "+deep)
	b.expect(conn, duplicate, steal)
}
