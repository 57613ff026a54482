package mysql_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var racedForms = map[string]string{
	"merge":   "INSERT INTO items (id, sku, org, note) VALUES (?, ?, ?, ?) ON DUPLICATE KEY UPDATE note = VALUES(note)",
	"replace": "REPLACE INTO items (id, sku, org, note) VALUES (?, ?, ?, ?)",
	"ignore":  "INSERT IGNORE INTO items (id, sku, org, note) VALUES (?, ?, ?, ?)",
}

// race has four tenants upsert and delete three keys. Only a tenant deletes its own rows, so a write
// that was acknowledged must be there when it looks. It counts the times that one was not.
func race(t *testing.T, db *sql.DB, upsert, isolation string) (harm int64) {
	var harmed, landed atomic.Int64
	var tenants sync.WaitGroup
	for n := range uint64(4) {
		tenants.Go(func() {
			conn, err := db.Conn(t.Context())
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			exec := func(statement string, args ...any) bool {
				_, err := conn.ExecContext(t.Context(), statement, args...)
				if code := codeOf(err); code != 0 && code != duplicate && code != mysql.ER_LOCK_DEADLOCK {
					t.Errorf("%s: %v", statement, err)
				}
				return err == nil
			}
			exec("SET SESSION TRANSACTION ISOLATION LEVEL " + isolation)
			tenant, random := fmt.Sprint("t", n), rand.New(rand.NewPCG(n, 1))
			for range 40 {
				id, sku, inTransaction := 10+random.IntN(3), fmt.Sprint("k", random.IntN(3)), random.IntN(2) == 0
				if inTransaction {
					exec("BEGIN")
				}
				acknowledged := exec(upsert, id, sku, tenant, tenant)
				if (!inTransaction || exec("COMMIT")) && acknowledged {
					var own, mixed int
					err := conn.QueryRowContext(t.Context(), "SELECT COUNT(CASE WHEN org = ? AND (id = ? OR sku = ?) THEN 1 END), "+
						"COUNT(CASE WHEN org <> note THEN 1 END) FROM items WHERE id >= 10", tenant, id, sku).Scan(&own, &mixed)
					landed.Add(1)
					if err != nil || own == 0 || mixed > 0 {
						harmed.Add(1)
					}
				}
				if random.IntN(3) > 0 {
					exec("DELETE FROM items WHERE org = ?", tenant)
				}
			}
			// The next race needs the keys free, and this scan can lose a deadlock to a tenant that is still writing.
			for freed := false; !freed && !t.Failed(); {
				freed = exec("DELETE FROM items WHERE org = ?", tenant)
			}
		})
	}
	tenants.Wait()
	if landed.Load() == 0 {
		t.Error("no upsert landed")
	}
	return harmed.Load()
}

func TestRaces(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for form, upsert := range racedForms {
			b := newBed(t, server, "")
			for _, strategy := range []string{"inline", "verify"} {
				if strategy == "verify" && form != "merge" {
					continue // those forms have one strategy
				}
				b.reload(fmt.Sprintf("strategy = %q", strategy))
				for _, isolation := range []string{"READ COMMITTED", "REPEATABLE READ"} {
					if harm := race(t, server.Open(t, b.proxy.Addr, b.database), upsert, isolation); harm > 0 {
						t.Errorf("%s, %s, %s: %d writes were lost or mixed", form, strategy, isolation, harm)
					}
				}
			}
			b.admin("INSERT INTO items (id, sku, org, note) VALUES (10, 'k0', 'bystander', 'bystander')")
			harm := race(t, b.direct, upsert, "READ COMMITTED")
			var bystanders int
			must(t, b.direct.QueryRow("SELECT COUNT(*) FROM items WHERE note = 'bystander'").Scan(&bystanders))
			if harm == 0 && bystanders == 1 {
				t.Errorf("%s does no harm on a direct connection", form)
			}
		}
	})
}

// Directly these take shared locks only. A check that wanted an exclusive one would deadlock them.
func TestTwoTransactionsMaySkipTheSameOwnRow(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin("CREATE TABLE cut (org varchar(9), mail varchar(300), PRIMARY KEY (mail(20)))", "INSERT INTO cut VALUES ('red', 'a')")
		for range 2 {
			conn := b.connect("&innodb_lock_wait_timeout=2")
			b.expect(conn, 0, "BEGIN")
			b.expect(conn, 0, "INSERT IGNORE items (id, org, sku) VALUES (?, ?, ?)", 2, "red", "ours")
			b.expect(conn, 0, "INSERT IGNORE items (id, org) VALUES (ABS(?), 'red')", -2)
			b.expect(conn, 0, "INSERT IGNORE items (id, org) SELECT 2, 'red'")
			b.expect(conn, 0, "INSERT IGNORE cut VALUES ('red', 'a')")
		}
	})
}

// deadlocks has four connections of one tenant send a statement at once, every other time in a transaction, and counts error 1213.
// The statement's one parameter is a number that no other has.
func deadlocks(t *testing.T, dsn, statement, isolation string) int64 {
	var count, serial atomic.Int64
	var workers sync.WaitGroup
	for range 4 {
		conn := connect(t, dsn)
		exec := func(statement string, args ...any) {
			_, err := conn.ExecContext(t.Context(), statement, args...)
			if codeOf(err) == mysql.ER_LOCK_DEADLOCK {
				count.Add(1)
			} else if err != nil {
				t.Errorf("%s: %v", statement, err)
			}
		}
		exec("SET SESSION TRANSACTION ISOLATION LEVEL " + isolation)
		workers.Go(func() {
			for range 10 {
				exec(statement, serial.Add(1))
				exec("BEGIN")
				exec(statement, serial.Add(1))
				exec("COMMIT")
			}
		})
	}
	workers.Wait()
	return count.Load()
}

// These forms never deadlock on a direct connection, so the counts can be compared exactly.
func TestRacesAddNoDeadlock(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, verifying)
		b.admin("CREATE TABLE t (id int PRIMARY KEY, org varchar(9), n int)")
		for _, statement := range []string{
			"INSERT INTO t VALUES (0, 'red', ?) ON DUPLICATE KEY UPDATE n = VALUES(n)",
			"INSERT IGNORE t VALUES (ABS(0), 'red', ?)",
			"INSERT IGNORE t SELECT 0, 'red', ?",
			"REPLACE t VALUES (0, 'red', ?)",
			"REPLACE t VALUES (0, 'red', ?), (-1, 'red', 0)",
			"REPLACE t VALUES (?, 'red', 0)",
		} {
			for _, isolation := range []string{"READ COMMITTED", "REPEATABLE READ"} {
				var counts []int64
				for _, addr := range []string{server.Addr, b.proxy.Addr} {
					b.admin("TRUNCATE t", "INSERT INTO t VALUES (0, 'red', 0), (-1, 'red', 0)")
					t.Run("", func(t *testing.T) {
						counts = append(counts, deadlocks(t, server.DSN(addr, b.database), statement, isolation))
					})
				}
				if counts[1] > counts[0] {
					t.Errorf("%s, %s: %d deadlocks through the proxy, and %d directly", statement, isolation, counts[1], counts[0])
				}
			}
		}
	})
}

func TestReloadsUnderLoad(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		conn := b.connect("")
		upsert := b.prepare(conn, "INSERT INTO items (id, org) VALUES (?, 'red') ON DUPLICATE KEY UPDATE qty = qty + 1")
		var done atomic.Bool
		go func() {
			defer done.Store(true)
			for i := range 100 {
				if err := b.proxy.Reload(server.Listener() + fence + []string{"strategy = 'verify'", "", "[[table]]\nname = '*'\nvisible = 'id'"}[i%3]); err != nil {
					t.Error(err)
				}
			}
		}()
		rounds := 0
		for ; !done.Load(); rounds++ {
			upsert(0, 2)
			upsert(duplicate, 1)
		}
		b.holds("SELECT qty FROM items WHERE id < 3", fmt.Sprint("0; ", rounds))
	})
}
