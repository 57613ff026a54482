package mysql_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const (
	createParts = "CREATE TABLE parts (id int PRIMARY KEY, item_id bigint NOT NULL, body varchar(20), " +
		"FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE)"
	denied = mysql.ER_TABLEACCESS_DENIED_ERROR
)

// raceChildren has three tenants create, upsert, move and delete the same few parents and children.
// Each writes its own name as the payload. It counts the times that a child was seen with another tenant's.
func raceChildren(t *testing.T, db *sql.DB, isolation string) (mixed int64) {
	var harmed, seen atomic.Int64
	var tenants sync.WaitGroup
	// READ COMMITTED locks no gap, so strict misses a parent that appears between its lookup and the server's own check.
	// docs/mysql.md states that window. At that level alone, no parent is created while a child is written.
	var creating sync.RWMutex
	expected := []uint16{0, duplicate, denied, mysql.ER_LOCK_DEADLOCK, mysql.ER_NO_REFERENCED_ROW_2}
	for n := range uint64(3) {
		tenants.Go(func() {
			conn, err := db.Conn(t.Context())
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			exec := func(format string, args ...any) {
				statement := fmt.Sprintf(format, args...)
				_, err := conn.ExecContext(t.Context(), statement)
				if !slices.Contains(expected, codeOf(err)) {
					t.Errorf("%s: %v", statement, err)
				}
			}
			create := func(parent int) {
				if isolation == "READ COMMITTED" {
					creating.Lock()
					defer creating.Unlock()
				}
				exec("INSERT INTO items (id, org) VALUES (%d, @org)", parent)
			}
			random := rand.New(rand.NewPCG(n, 2))
			exec("SET SESSION TRANSACTION ISOLATION LEVEL %s", isolation)
			exec("SET @org = 't%d'", n)
			for range 80 {
				parent, child := 10+random.IntN(5), random.IntN(3)
				create(parent)
				creating.RLock()
				switch random.IntN(8) {
				case 0, 1:
					exec("INSERT INTO parts VALUES (%d, %d, @org) ON DUPLICATE KEY UPDATE body = VALUES(body)", child, parent)
				case 2:
					exec("INSERT INTO parts VALUES (%d, %d, @org) ON DUPLICATE KEY UPDATE item_id = %d, body = @org", child, parent, 10+random.IntN(5))
				case 3:
					exec("REPLACE INTO parts VALUES (%d, %d, @org)", child, parent)
				case 4:
					exec("UPDATE parts SET item_id = %d, body = @org WHERE id = %d", parent, child)
				case 5:
					exec("DELETE FROM parts WHERE id = %d", child)
				default:
					exec("DELETE FROM items WHERE id = %d", parent)
				}
				creating.RUnlock()
				var all, foreign int64
				err := conn.QueryRowContext(t.Context(), "SELECT COUNT(*), COUNT(CASE WHEN body <> org THEN 1 END) "+
					"FROM parts JOIN items ON items.id = item_id").Scan(&all, &foreign)
				if err != nil {
					t.Error(err)
				}
				seen.Add(all)
				harmed.Add(foreign)
			}
		})
	}
	tenants.Wait()
	if seen.Load() == 0 {
		t.Error("no child was written")
	}
	return harmed.Load()
}

func TestChildRaces(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin(createParts)
		for _, strategy := range []string{"inline", "verify"} {
			b.reload(fmt.Sprintf("strategy = %q\nchildren = 'fence'\nupdates = 'fence'\nother_tenant = 'strict'\n[tenant]\nvariable = 'org'", strategy))
			for _, isolation := range []string{"READ COMMITTED", "REPEATABLE READ"} {
				mixed := raceChildren(t, server.Open(t, b.proxy.Addr, b.database), isolation)
				if mixed > 0 {
					t.Errorf("%s, %s: a child held another tenant's payload %d times", strategy, isolation, mixed)
				}
			}
		}
		if raceChildren(t, b.direct, "READ COMMITTED") == 0 {
			t.Error("the race does no harm on a direct connection")
		}
	})
}

func TestStrictHoldsAnInsertPreparedBeforeTheReload(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		insert, err := b.connect("").PrepareContext(t.Context(), "INSERT INTO items (sku, org) VALUES (?, ?)")
		must(t, err)
		defer insert.Close()
		run := func(want uint16, sku, org string) {
			_, err := insert.ExecContext(t.Context(), sku, org)
			if codeOf(err) != want {
				t.Errorf("inserting %s for %s: %v, want code %d", sku, org, err, want)
			}
		}
		run(0, "a", "blue")
		b.reload("other_tenant = 'strict'\n[[role]]\nuser = 'app'\ntenant = 'red'")
		run(denied, "b", "blue")
		run(0, "b", "red")
	})
}

func TestStrictObservesWithoutFailing(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "mode = 'observe'\nother_tenant = 'strict'\n[[role]]\nuser = 'app'\ntenant = 'red'")
		conn := b.connect("")
		b.expect(conn, 0, "INSERT INTO items (id, org) VALUES (?, ?)", 60, "red")
		b.expect(conn, 0, "INSERT INTO items (id, org) VALUES (?, ?)", 61, "blue")
		b.expect(conn, 0, "INSERT INTO items (id, org) SELECT 62, 'blue'")
		b.expect(conn, 0, "INSERT INTO items (id, org) VALUES (63, 'blue') ON DUPLICATE KEY UPDATE qty = 1")
		b.expect(conn, 0, "REPLACE INTO items (id, org) VALUES (64, 'blue')")
		b.expect(conn, 0, "UPDATE items SET org = 'blue' WHERE id = 60")
		b.holds("SELECT COUNT(*) FROM items WHERE id >= 60 AND org = 'blue'", "5")
		b.counted(3, "would_refuse", "reason=other_tenant")
	})
}

func TestChildrenUnderNarrowGrants(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "children = 'fence'")
		b.admin(createParts, "INSERT INTO parts VALUES (10, 1, 'private'), (20, 2, 'ours')")
		const upsert = "INSERT INTO parts VALUES (?, 2, 'new') ON DUPLICATE KEY UPDATE body = VALUES(body)"
		const columns = "(id, item_id, body)"
		login := func(name string, grants ...string) *sql.Conn {
			name += b.database
			b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", name))
			for _, grant := range grants {
				b.admin("GRANT " + grant + " TO " + name)
			}
			return connect(t, fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", name, b.proxy.Addr, b.database))
		}
		b.expect(login("blind", "ALL ON parts"), unsupported, upsert, 20)
		b.expect(login("keys", "ALL ON parts", "SELECT (id) ON items"), unsupported, upsert, 20)
		narrow := login("narrow", "SELECT "+columns+", INSERT "+columns+", UPDATE "+columns+" ON parts", "SELECT (id, org) ON items")
		if b.isMariaDB() { // It hides a key's columns from a login that may only read the parent.
			b.expect(narrow, unsupported, upsert, 10)
			b.reload("[[table]]\nname = 'parts'\nparent = 'item_id'\nparent_key = 'items.id'")
		}
		b.expect(narrow, 0, upsert, 20)
		b.expect(narrow, duplicate, upsert, 10)
	})
}
