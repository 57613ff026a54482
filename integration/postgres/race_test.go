package postgres_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// The journal's trigger records every write that reached a row of another tenant.
const raceSchema = `DROP TABLE IF EXISTS slots, journal; CREATE TABLE slots (k int PRIMARY KEY, org_id text, payload text);
CREATE TABLE journal (k int);
CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO journal VALUES (OLD.k); RETURN NULL; END $$;
CREATE TRIGGER note AFTER UPDATE ON slots FOR EACH ROW WHEN (NEW.payload NOT LIKE OLD.org_id || '%' OR NEW.org_id <> OLD.org_id) EXECUTE PROCEDURE note()`

var raceForms = map[string]string{
	"DO UPDATE":  "INSERT INTO slots VALUES ($1, $2, $3) ON CONFLICT (k) DO UPDATE SET payload = excluded.payload, org_id = excluded.org_id",
	"DO NOTHING": "INSERT INTO slots VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
	"MERGE": "MERGE INTO slots t USING (SELECT $1::int AS k, $2::text AS o, $3::text AS p) s ON t.k = s.k " +
		"WHEN MATCHED THEN UPDATE SET payload = p WHEN NOT MATCHED THEN INSERT VALUES (s.k, o, p)",
}

// race has tenants upsert and delete the same few keys, and returns the number of broken promises.
// Each tenant has one connection, so a row that it was told it has must be there until it deletes it.
func race(t *testing.T, b *bed, addr, form, isolation string) (broken int64) {
	b.exec(raceSchema)
	var lost, acknowledged atomic.Int64
	var tenants sync.WaitGroup
	// DO NOTHING does not refuse for a row that comes and goes while it runs, so no row is deleted during one.
	var skipping sync.RWMutex
	skips := strings.Contains(form, "NOTHING")
	for n := range 4 {
		conn, ctx, tenant := b.connect(addr), patience(t), fmt.Sprint("t", n)
		check(t, run(t, conn, "SET default_transaction_isolation = '"+isolation+"'"))
		tenants.Go(func() {
			random := rand.New(rand.NewPCG(uint64(n), 1))
			exec := func(sql string, args ...string) *pgconn.Result {
				return conn.ExecParams(ctx, sql, params(args...), nil, nil, nil).Read()
			}
			for i := range 60 {
				k, payload := fmt.Sprint(random.IntN(2)), fmt.Sprint(tenant, "-", i)
				if skips {
					skipping.RLock()
				}
				got := code(exec(form, k, tenant, payload).Err)
				if skips {
					skipping.RUnlock()
				}
				switch got {
				case "23505", "40001":
					continue
				case "":
					acknowledged.Add(1)
				default:
					t.Errorf("got %s", got)
				}
				rows := exec("SELECT payload FROM slots WHERE k = $1 AND org_id = $2", k, tenant).Rows
				if len(rows) != 1 || !strings.HasPrefix(string(rows[0][0]), tenant) || !skips && string(rows[0][0]) != payload {
					lost.Add(1)
				}
				if random.IntN(3) > 0 {
					skipping.Lock()
					exec("DELETE FROM slots WHERE org_id = $1", tenant)
					skipping.Unlock()
				}
			}
		})
	}
	tenants.Wait()
	if acknowledged.Load() == 0 {
		t.Error("no upsert succeeded")
	}
	if b.value("SELECT count(*) FROM journal") != "0" {
		lost.Add(1)
	}
	return lost.Load()
}

func TestRacingTenants(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		for name, form := range raceForms {
			if name == "MERGE" && b.server.Release.Is("postgres<15") {
				continue
			}
			for _, isolation := range []string{"read committed", "repeatable read"} {
				for _, strategy := range strategies {
					if broken := race(t, b, b.proxy(fmt.Sprintf("strategy = %q", strategy)).Addr, form, isolation); broken > 0 {
						t.Errorf("%s, %s, %s: %d broken promises", name, isolation, strategy, broken)
					}
				}
				if race(t, b, b.server.Addr, form, isolation) == 0 {
					t.Errorf("%s, %s: the race does no harm on a direct connection, so it proves nothing", name, isolation)
				}
			}
		}
	})
}

// deadlocks has one tenant's connections upsert a row and then update it, each in a transaction, and counts the deadlocks.
// A lock that a check took on the row would have to be upgraded.
func deadlocks(t *testing.T, b *bed, addr, form, isolation string) int64 {
	b.exec(raceSchema)
	var count atomic.Int64
	var clients sync.WaitGroup
	for range 4 {
		conn, ctx := b.connect(addr), patience(t)
		clients.Go(func() {
			for i := range 15 {
				k := fmt.Sprint(i / 5)
				err := errors.Join(
					run(t, conn, "BEGIN ISOLATION LEVEL "+isolation),
					conn.ExecParams(ctx, form, params(k, "us", "us"), nil, nil, nil).Read().Err,
					run(t, conn, "UPDATE slots SET payload = 'us again' WHERE k = "+k+"; COMMIT"),
				)
				if code(err) == "40P01" {
					count.Add(1)
				}
				if err != nil && run(t, conn, "ROLLBACK") != nil {
					t.Errorf("the session did not survive %v", err)
				}
			}
		})
	}
	clients.Wait()
	return count.Load()
}

func TestNoDeadlockIsAdded(t *testing.T) {
	b := onOne(t)
	proxies := map[string]string{}
	for name, policy := range modes {
		proxies[name] = b.proxy(policy).Addr
	}
	for name, form := range raceForms {
		if name == "MERGE" && !b.server.Release.Is("postgres>=15") {
			continue
		}
		for _, isolation := range []string{"read committed", "repeatable read"} {
			direct := deadlocks(t, b, b.server.Addr, form, isolation)
			for mode, addr := range proxies {
				if got := deadlocks(t, b, addr, form, isolation); got > direct {
					t.Errorf("%s, %s, %s: %d deadlocks, and %d on a direct connection", name, isolation, mode, got, direct)
				}
			}
		}
	}
}

// pausedAfterWrite makes each INSERT on docs wait, once its rows are written, until the returned function is called.
func pausedAfterWrite(b *bed) (waiting func() bool, resume func()) {
	b.exec(`CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
		CREATE TRIGGER pause AFTER INSERT ON docs EXECUTE FUNCTION pause(); SELECT pg_advisory_lock(1)`)
	return func() bool {
		return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == "1"
	}, func() { b.exec("SELECT pg_advisory_unlock(1)") }
}

func TestDeathBeforeTheVerdictCommitsNothing(t *testing.T) {
	const sql = "INSERT INTO docs (org_id, slug) VALUES ('us', 'fresh'), ('us', '%s') ON CONFLICT (slug) DO UPDATE SET rev = 1"
	for _, victim := range []string{"client", "proxy"} {
		for name, script := range map[string]messages{
			"simple":          {query(fmt.Sprintf(sql, "theirs"))},
			"simple, all own": {query(fmt.Sprintf(sql, "ours"))},
			"extended":        append(unnamedRun(fmt.Sprintf(sql, "theirs")), syncMessage),
		} {
			if victim == "client" && name == "simple, all own" {
				continue // A direct connection would commit it too.
			}
			t.Run(victim+"/"+name, func(t *testing.T) {
				b := onOne(t)
				waiting, resume := pausedAfterWrite(b)
				before := b.dump()
				proxy := b.proxy("strategy = \"verify\"\n[limits]\ndrain_timeout = \"1ms\"")
				r := hijack(t, b.connect(proxy.Addr))
				for _, m := range script {
					r.Send(m)
				}
				check(t, r.Flush())
				eventually(t, "the statement", waiting)
				if victim == "client" {
					check(t, r.conn.Close())
				} else {
					proxy.Drain()
				}
				resume()
				eventually(t, "the session's end", func() bool {
					return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'") == "1"
				})
				if after := b.dump(); after != before {
					t.Errorf("the tables hold\n%s", after)
				}
			})
		}
	}
}

func TestDoNothingMeetsARowThatIsCommittedWhileItWaits(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		rival := b.connect(b.server.Addr)
		for _, strategy := range strategies {
			conn := b.connect(b.proxy(modes[strategy]).Addr)
			for source, fresh := range map[string]int{
				"VALUES (8, 'us', 'raced')":                                 0,
				"VALUES (7, 'us', 'fresh'), (8, 'us', 'raced')":             1,
				"SELECT 7, 'us', 'fresh' UNION ALL SELECT 8, 'us', 'raced'": 1,
			} {
				for _, how := range []way{simple, unnamed} {
					for owner, want := range map[string]string{"them": "Key (slug)=(raced) already exists", "us": fmt.Sprint("INSERT 0 ", fresh)} {
						b.exec("DELETE FROM docs WHERE id > 3")
						check(t, run(t, rival, "BEGIN; INSERT INTO docs VALUES (9, '"+owner+"', 'raced')"))
						got := make(chan answer)
						go func() { got <- ask(t, conn, how, "", "INSERT INTO docs "+source+" ON CONFLICT DO NOTHING", nil) }()
						eventually(t, "the wait for the rival", func() bool {
							return b.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") == "1"
						})
						check(t, run(t, rival, "COMMIT"))
						a := <-got
						kept := b.value("SELECT count(*) FROM docs WHERE id = 7") == "1"
						if !strings.Contains(a.text, want) || kept != (owner == "us" && fresh == 1) {
							t.Errorf("%s, %s, %s, a row of %q: got %s, and the new row is kept: %t", strategy, how, source, owner, a.text, kept)
						}
					}
				}
			}
		}
	})
}
