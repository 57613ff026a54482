package postgres_test

import (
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
				switch got := code(exec(form, k, tenant, payload).Err); got {
				case "23505", "40001":
					continue
				case "":
					acknowledged.Add(1)
				default:
					t.Errorf("got %s", got)
				}
				rows := exec("SELECT payload FROM slots WHERE k = $1 AND org_id = $2", k, tenant).Rows
				if len(rows) != 1 || !strings.HasPrefix(string(rows[0][0]), tenant) || !strings.Contains(form, "NOTHING") && string(rows[0][0]) != payload {
					lost.Add(1)
				}
				if random.IntN(3) > 0 {
					exec("DELETE FROM slots WHERE org_id = $1", tenant)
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

func TestDoNothingRunsAgainIfItsRivalVanishes(t *testing.T) {
	for _, how := range []way{simple, unnamed} {
		t.Run(string(how), func(t *testing.T) {
			b := onOne(t)
			waiting, resume := pausedAfterWrite(b)
			conn := b.connect(b.proxy("").Addr)
			got := make(chan answer)
			go func() {
				got <- ask(t, conn, how, "", "INSERT INTO docs VALUES (7, 'us', 'fresh'), (8, 'us', 'theirs') ON CONFLICT DO NOTHING RETURNING id", nil)
			}()
			eventually(t, "the statement", waiting)
			b.exec("DELETE FROM docs WHERE id = 1")
			resume()
			if a := <-got; a.text != "id:23 [[7] [8]] INSERT 0 2; status I" {
				t.Errorf("got %s", a.text)
			}
		})
	}
}
