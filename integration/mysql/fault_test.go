package mysql_test

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/goleak"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// tap relays connections to an address, with carry moving what goes there and what comes back.
func tap(t *testing.T, to string, carry func(dst, src net.Conn, back bool)) string {
	t.Helper()
	return testbed.Relay(t, to, func() (up, down testbed.Carrier) {
		return func(dst, src net.Conn) { carry(dst, src, false) }, func(dst, src net.Conn) { carry(dst, src, true) }
	})
}

// carryUntil copies until a read holds the text, and returns that read uncopied.
func carryUntil(dst io.Writer, src io.Reader, text string) []byte {
	for buf := make([]byte, 1<<16); ; {
		n, err := src.Read(buf)
		if bytes.Contains(buf[:n], []byte(text)) {
			return buf[:n]
		}
		if _, failed := dst.Write(buf[:n]); err != nil || failed != nil {
			return nil
		}
	}
}

func TestBytesArriveOneAtATime(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		trickle := func(dst, src net.Conn, _ bool) { _, _ = io.Copy(struct{ io.Writer }{dst}, iotest.OneByteReader(src)) }
		b := newBed(t, server, "")
		proxy := startProxy(t, listener("127.0.0.1:0", tap(t, server.Addr, trickle))+fence)
		conn := connect(t, server.DSN(tap(t, proxy.Addr, trickle), b.database))
		b.expect(conn, duplicate, steal)
		b.expect(conn, 0, upsertWithParams, "red", "ours", "slow")
		got, err := readRows(conn.QueryContext(t.Context(), "SELECT note FROM items"))
		must(t, err)
		if got != "private; slow; common" {
			t.Errorf("got %s", got)
		}
	})
}

// settled waits until the server has no session of that user, and so has rolled back what it left open.
func (b *bed) settled(user string) {
	b.Helper()
	testbed.Eventually(b, "the end of the sessions of "+user, func() bool {
		var open int
		must(b, b.direct.QueryRow("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = ?", user).Scan(&open))
		return open == 0
	})
}

// A client's death does not stop a statement that the server is not waiting in, just as on a direct connection.
func TestOnlyAVerdictCommits(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for victim, note := range map[string]string{"client": "new", "proxy": "old"} {
			b := newBed(t, server, "")
			reached, resume := make(chan struct{}), make(chan struct{})
			upstream := tap(t, server.Addr, func(dst, src net.Conn, back bool) {
				if held := carryUntil(dst, src, "SET autocommit = IF"); held != nil && !back {
					close(reached)
					<-resume
					if victim == "client" { // a dead proxy sends no more
						_, _ = io.Copy(dst, io.MultiReader(bytes.NewReader(held), src))
					}
				}
			})
			proxy := startProxy(t, listener("127.0.0.1:0", upstream)+fence+`strategy = "verify"`)
			user := b.nativeUser("u")
			r := b.raw(proxy.Addr, user, 0)
			r.sendQuery(merge)
			<-reached
			if victim == "client" {
				must(t, r.Close())
			}
			close(resume)
			b.settled(user)
			b.holds("SELECT note FROM items WHERE id = 2", note)
		}
	})
}

func TestACutMessageRunsNothingAndLeaksNothing(t *testing.T) {
	server := testbed.Shared(t, testbed.MariaDB)
	b := newBed(t, server, "")
	user := b.nativeUser("u")
	upstream := tap(t, server.Addr, func(dst, src net.Conn, back bool) {
		if back {
			held := carryUntil(dst, src, "private")
			_, _ = dst.Write(held[:len(held)/2])
		} else {
			_, _ = io.Copy(dst, src)
		}
	})
	proxy := startProxy(t, listener("127.0.0.1:0", upstream)+fence)
	b.untouched()
	goroutines := goleak.IgnoreCurrent()

	r := b.raw(proxy.Addr, user, 0)
	_, err := r.Write(append([]byte{200, 0, 0, 0, mysql.COM_QUERY}, "DELETE FROM items"...))
	must(t, err)
	must(t, r.Close())

	r = b.raw(proxy.Addr, user, 0)
	r.sendQuery("SELECT * FROM items")
	if got, err := io.ReadAll(r); err != nil || bytes.Contains(got, []byte("common")) {
		t.Errorf("got %q, %v", got, err)
	}
	b.settled(user)
	b.untouched()
	must(t, proxy.AwaitMetric(1, "fenceproxy_upstream_errors_total", "stage=session"))
	must(t, testbed.Poll(testbed.Patience, func() error { return goleak.Find(goroutines) }))
}

func TestKillReachesItsTargetThroughAnotherProxy(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		victim, killer := b.connect(""), connect(t, server.DSN(startProxy(t, server.Listener()+fence).Addr, ""))
		id, err := readRows(victim.QueryContext(t.Context(), "SELECT CONNECTION_ID()"))
		must(t, err)
		b.expect(killer, 0, "BEGIN")
		b.expect(killer, 0, "SELECT * FROM "+b.database+".items FOR UPDATE")
		var running sync.WaitGroup
		running.Go(func() {
			if _, err := victim.ExecContext(t.Context(), "REPLACE items (id, org) VALUES (8, 'red'), (2, 'red')"); codeOf(err) != mysql.ER_QUERY_INTERRUPTED {
				t.Errorf("the victim got %v", err)
			}
		})
		// The server refreshes INNODB_TRX only once nobody has read it for 0.1 s.
		deadline := time.Now().Add(testbed.Patience)
		for waiting := 0; waiting == 0; {
			if time.Now().After(deadline) {
				t.Fatal("the victim never waited for the row")
			}
			time.Sleep(200 * time.Millisecond)
			const query = "SELECT COUNT(*) FROM information_schema.INNODB_TRX WHERE trx_state = 'LOCK WAIT' AND trx_mysql_thread_id = "
			must(t, b.direct.QueryRow(query+id).Scan(&waiting))
		}
		b.expect(killer, 0, "KILL QUERY "+id)
		running.Wait()
		b.expect(killer, 0, "ROLLBACK")
		b.expect(victim, 0, merge) // in autocommit again
		b.holds("SELECT note FROM items", "private; new; common")
	})
}

func TestServerCrashUnderLoad(t *testing.T) {
	server := testbed.New(t, testbed.MariaDB, testbed.Options{})
	b := newBed(t, server, `strategy = "verify"`)
	db := server.Open(t, b.proxy.Addr, b.database)
	var mu sync.Mutex
	acknowledged, attempts := 0, 0
	load := func(rounds int, during func()) {
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for range rounds {
					_, err := db.Exec("INSERT INTO items (id, org) VALUES (2, 'red') ON DUPLICATE KEY UPDATE qty = qty + 1")
					mu.Lock()
					attempts++
					if err == nil {
						acknowledged++
					}
					mu.Unlock()
					if _, err := db.Exec(steal); err == nil {
						t.Error("a foreign row was merged into")
					}
				}
			})
		}
		during()
		workers.Wait()
	}
	load(5, func() {})
	load(100, func() {
		testbed.Eventually(t, "the load", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return attempts >= 40
		})
		server.Kill()
	})
	if err := db.PingContext(t.Context()); codeOf(err) != mysql.ER_NET_READ_ERROR {
		t.Errorf("with the server down: %v", err)
	}
	must(t, server.Restart())
	before := acknowledged
	load(5, func() {})
	if acknowledged != before+20 {
		t.Errorf("%d of 20 upserts landed after the restart", acknowledged-before)
	}
	var stored int
	must(t, db.QueryRow("SELECT qty FROM items WHERE id = 2").Scan(&stored))
	if stored < acknowledged || stored > attempts {
		t.Errorf("%d stored, of %d acknowledged and %d tried", stored, acknowledged, attempts)
	}
	b.untouched()
}
