package sqlite_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

// Tenants upsert and delete the same few keys, while an index comes and goes behind the fence's back.
// Triggers record every row that is changed or deleted in the name of another tenant.
func TestTenantsRaceOnOneFile(t *testing.T) {
	const schema = `CREATE TABLE docs (id INTEGER PRIMARY KEY, org_id TEXT, slug TEXT UNIQUE, code INTEGER, writer TEXT);
		CREATE TABLE turn (writer TEXT); INSERT INTO turn VALUES ('');
		CREATE TABLE crossings (what TEXT);
		CREATE TRIGGER arrives BEFORE INSERT ON docs BEGIN UPDATE turn SET writer = new.writer; END;
		CREATE TRIGGER merged AFTER UPDATE ON docs WHEN new.writer <> old.org_id BEGIN INSERT INTO crossings VALUES ('merge'); END;
		CREATE TRIGGER replaced AFTER DELETE ON docs WHEN old.org_id <> (SELECT writer FROM turn) BEGIN INSERT INTO crossings VALUES ('delete'); END`
	const row = " INTO docs VALUES (?2, ?1, ?3, ?2, ?1)"
	statements := []string{
		"INSERT" + row + " ON CONFLICT DO UPDATE SET writer = excluded.writer",
		"INSERT" + row + " ON CONFLICT (slug) DO UPDATE SET writer = excluded.writer, org_id = excluded.org_id ON CONFLICT DO NOTHING",
		"INSERT OR IGNORE" + row,
		"REPLACE" + row,
		"REPLACE INTO docs VALUES (NULL, ?1, NULL, ?2 + 0 * ?3, ?1)",
	}
	onEach(t, func(t *testing.T, f flavor) {
		dsn := f.newFile(t) + f.wal
		admin := f.bare(t, dsn)
		mustExec(t, admin, schema)
		db := f.fenced(t, dsn, byOrg+"[limits]\ncatalog_ttl = '20ms'")
		var refused, written atomic.Int64
		var tenants sync.WaitGroup
		for n := range 4 {
			tenants.Go(func() {
				tenant, random := fmt.Sprint("tenant", n), rand.New(rand.NewPCG(1, uint64(n)))
				conn, err := db.Conn(t.Context())
				check(t, err)
				defer conn.Close()
				// Without this, REPLACE fires no delete trigger.
				mustExec(t, conn, "PRAGMA recursive_triggers = 1")
				for round := range 60 {
					// A deferred transaction waits for the lock only if the fence has read nothing before the write.
					inTransaction := round%2 == 0
					if inTransaction {
						mustExec(t, conn, "BEGIN")
					}
					_, err = conn.ExecContext(t.Context(), statements[random.IntN(len(statements))], tenant, random.IntN(6), random.IntN(6))
					switch {
					case err == nil:
						written.Add(1)
					case isViolation(err):
						refused.Add(1)
					default:
						t.Errorf("%s: %v", tenant, err)
					}
					if inTransaction && round%6 == 0 {
						mustExec(t, conn, "UPDATE turn SET writer = ?1", tenant)
						mustExec(t, conn, "DELETE FROM docs WHERE org_id = ?1", tenant)
					}
					if inTransaction {
						mustExec(t, conn, "COMMIT")
					}
					if n == 0 && round%10 == 0 {
						// It cannot be made while two rows have one code.
						_, _ = admin.Exec([]string{"CREATE UNIQUE INDEX docs_code ON docs (code)", "DROP INDEX docs_code"}[round/10%2])
					}
				}
			})
		}
		tenants.Wait()
		crossings := mustQuery(t, admin, "SELECT what FROM crossings UNION ALL SELECT 'row' FROM docs WHERE writer <> org_id")
		if len(crossings) > 0 || refused.Load() == 0 || written.Load() == 0 {
			t.Errorf("crossings %v, of %d writes and %d refusals", crossings, written.Load(), refused.Load())
		}
	})
}
