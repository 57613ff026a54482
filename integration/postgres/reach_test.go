package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// Each payload starts with its writer's tenant. The journal's trigger runs after the foreign key's, with
// a snapshot of its own. It records each child that is left with, or taken from, another tenant's payload.
const familySchema = `DROP TABLE IF EXISTS items, orders, journal;
CREATE TABLE orders (id int PRIMARY KEY, org_id text NOT NULL);
CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders ON DELETE CASCADE, payload text);
CREATE TABLE journal (id int);
CREATE OR REPLACE FUNCTION note_child() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	IF TG_OP = 'UPDATE' THEN INSERT INTO journal SELECT NEW.id WHERE left(OLD.payload, 2) <> left(NEW.payload, 2); END IF;
	INSERT INTO journal SELECT NEW.id FROM orders WHERE id = NEW.order_id AND org_id <> left(NEW.payload, 2);
	RETURN NULL;
END $$;
CREATE TRIGGER note AFTER INSERT OR UPDATE ON items FOR EACH ROW EXECUTE PROCEDURE note_child()`

const (
	childrenPolicy = "children = \"fence\"\n"
	bySetting      = "[tenant]\nsetting = \"app.org\"\n"
	strictPolicy   = childrenPolicy + "other_tenant = \"strict\"\nupdates = \"fence\"\n" + bySetting
	mergeItem      = " ON CONFLICT (id) DO UPDATE SET order_id = excluded.order_id, payload = excluded.payload"
)

// raceForChildren has tenants make, delete and move the same few parents and children. It returns the length of the journal.
func raceForChildren(t *testing.T, b *bed, addr string) string {
	b.exec(familySchema)
	var written atomic.Int64
	var tenants sync.WaitGroup
	for n := range 4 {
		conn, ctx, tenant := b.connect(addr), patience(t), fmt.Sprint("t", n)
		check(t, run(t, conn, "SET app.org = '"+tenant+"'; SET deadlock_timeout = '20ms'"))
		tenants.Go(func() {
			random := rand.New(rand.NewPCG(uint64(n), 2))
			exec := func(sql string, args ...string) bool {
				got := code(conn.ExecParams(ctx, sql, params(args...), nil, nil, nil).Read().Err)
				if !slices.Contains([]string{"", "23505", "23503", "42501", "40P01"}, got) {
					t.Errorf("%s: got %s", sql, got)
				}
				return got == ""
			}
			for range 80 {
				item, order := fmt.Sprint(random.IntN(2)), fmt.Sprint(random.IntN(3))
				exec("INSERT INTO orders VALUES ($1, $2)", order, tenant)
				if exec("INSERT INTO items VALUES ($1, $2, $3)"+mergeItem, item, order, tenant) {
					written.Add(1)
				}
				exec("UPDATE items SET order_id = $2, payload = $3 WHERE id = $1", item, fmt.Sprint(random.IntN(3)), tenant)
				if random.IntN(3) > 0 {
					exec("DELETE FROM orders WHERE org_id = $1", tenant)
				}
			}
		})
	}
	tenants.Wait()
	if written.Load() == 0 {
		t.Error("no upsert succeeded")
	}
	return b.value("SELECT count(*) FROM journal")
}

func TestTenantsRacingForChildren(t *testing.T) {
	b := onOne(t)
	for _, strategy := range strategies {
		if got := raceForChildren(t, b, b.proxy(fmt.Sprintf("strategy = %q\n", strategy)+strictPolicy).Addr); got != "0" {
			t.Errorf("%s: %s children held another tenant's payload", strategy, got)
		}
	}
	if raceForChildren(t, b, b.server.Addr) == "0" {
		t.Error("the race does no harm on a direct connection, so it proves nothing")
	}
}

// Each statement takes its snapshot and then waits, while the order 1 passes from the tenant t0 to t1.
func TestAParentThatAnotherTenantMakesAnewIsForeign(t *testing.T) {
	const waiting = " FROM pg_advisory_xact_lock(7)"
	tests := []struct{ name, policy, sql, want string }{
		{"a merge takes its child", childrenPolicy, "INSERT INTO items SELECT 1, 2, 't0'" + waiting + mergeItem, "23505"},
		{"a merge moves a child under it", childrenPolicy, "INSERT INTO items SELECT 2, 1, 't0'" + waiting + mergeItem, "23505"},
		{"a merge keeps it", childrenPolicy + "other_tenant = \"refuse\"\n" + bySetting, "INSERT INTO items SELECT 1, 1, 't0'" + waiting + mergeItem, "23505"},
		{"an INSERT names it", strictPolicy, "INSERT INTO items SELECT 3, 1, 't0'" + waiting, "42501"},
		{"an INSERT names one that is wholly new", strictPolicy, "INSERT INTO items SELECT 3, 9, 't0'" + waiting, "42501"},
		{"an UPDATE names it", strictPolicy, "UPDATE items SET order_id = 1" + waiting + " WHERE id = 2", "42501"},
	}
	onEach(t, func(t *testing.T, b *bed) {
		for _, test := range tests {
			t.Run(test.name, func(t *testing.T) {
				b := b.in(t)
				b.exec(familySchema + "; INSERT INTO orders VALUES (1, 't0'), (2, 't0'); INSERT INTO items VALUES (2, 2, 't0'); SELECT pg_advisory_lock(7)")
				conn, ctx := b.connect(b.proxy(test.policy).Addr), patience(t)
				check(t, run(t, conn, "SET app.org = 't0'"))
				done := make(chan error, 1)
				go func() { done <- conn.Exec(ctx, test.sql).Close() }()
				eventually(t, "the statement's wait", func() bool {
					return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == "1"
				})
				b.exec("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (1, 't1'), (9, 't1'); INSERT INTO items VALUES (1, 1, 't1')")
				b.exec("SELECT pg_advisory_unlock(7)")
				wantCode(t, <-done, test.want)
				if got := b.value("SELECT string_agg(items::text, '' ORDER BY id) FROM items"); got != "(1,1,t1)(2,2,t0)" {
					t.Errorf("the children are %s", got)
				}
			})
		}
	})
}

func TestStrictHoldsWhatWasPreparedBeforeAReload(t *testing.T) {
	b := onOne(t)
	b.exec(familySchema + "; INSERT INTO orders VALUES (1, 't0'), (2, 't1'); INSERT INTO items VALUES (1, 1, 't0')")
	proxy := b.proxy("")
	conn, ctx := b.connect(proxy.Addr), patience(t)
	const insert = "INSERT INTO items VALUES ($1, $2, 't0')"
	_, err := conn.Prepare(ctx, "add", insert, nil)
	check(t, err)
	check(t, run(t, conn, "SET app.org = 't0'; PREPARE by_sql AS "+insert))
	check(t, proxy.Reload(policyText(b.server.Listener(), strictPolicy)))
	wantCode(t, conn.ExecPrepared(ctx, "add", params("2", "2"), nil, nil).Read().Err, "42501")
	wantCode(t, run(t, conn, "EXECUTE by_sql (2, 2)"), "42501")
	check(t, conn.ExecPrepared(ctx, "add", params("2", "1"), nil, nil).Read().Err)
	check(t, run(t, conn, "EXECUTE by_sql (3, 1)"))
}

func TestStrictKeepsTheTypesOfParameters(t *testing.T) {
	b := onOne(t)
	b.exec(familySchema + "; ALTER TABLE orders ALTER org_id TYPE varchar(9)")
	proxied, ctx := b.connect(b.proxy(strictPolicy).Addr), patience(t)
	for _, sql := range []string{
		"INSERT INTO orders VALUES ($1, $2), ($3, $4)",
		"INSERT INTO items SELECT $1, $2, $3",
		"INSERT INTO items (order_id, id) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET order_id = $3",
		"UPDATE items SET order_id = $1 WHERE id = $2",
		"UPDATE orders SET org_id = $1 WHERE id = $2",
	} {
		got, err := proxied.Prepare(ctx, "", sql, nil)
		check(t, err)
		want, err := b.admin.Prepare(ctx, "", sql, nil)
		check(t, err)
		if !slices.Equal(got.ParamOIDs, want.ParamOIDs) || len(got.Fields) > 0 {
			t.Errorf("%s: got %v and %d columns, want %v", sql, got.ParamOIDs, len(got.Fields), want.ParamOIDs)
		}
	}
}

func TestAChildNeedsOnlySelectOnItsParent(t *testing.T) {
	b := onOne(t)
	b.exec(familySchema + `; DROP TRIGGER note ON items; GRANT ALL ON items TO limited;
		INSERT INTO orders VALUES (1, 't0'), (2, 't0'), (3, 't1'); INSERT INTO items VALUES (1, 1, 't0')`)
	move := func(order string) error {
		dsn := strings.Replace(b.dsn(b.proxy(childrenPolicy).Addr), "//app:", "//limited:", 1)
		return run(t, connect(t, dsn, nil), "INSERT INTO items VALUES (1, "+order+", 't0')"+mergeItem)
	}
	wantCode(t, move("2"), "0A000", "needs SELECT on orders.id")
	b.exec("GRANT SELECT (id, org_id) ON orders TO limited")
	check(t, move("2"))
	wantCode(t, move("3"), "23505")
}
