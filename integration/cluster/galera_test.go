package cluster_test

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var withGalera = flag.Bool("galera", false, "start two Galera nodes, and race tenants over them")

// Each form takes an id, a slug, the tenant, the writer, and a number that makes each write a change.
var forms = []struct{ name, sql string }{
	{"merge", "INSERT INTO slots VALUES (?, ?, ?, ?, ?) ON DUPLICATE KEY UPDATE writer = VALUES(writer), round = VALUES(round)"},
	{"ignore", "INSERT IGNORE INTO slots VALUES (?, ?, ?, ?, ?)"},
	{"replace", "REPLACE INTO slots VALUES (?, ?, ?, ?, ?)"},
}

// The bystander's row is there throughout. Its keys are among those that tenants race for.
const (
	slotsTable = "CREATE TABLE slots (id int PRIMARY KEY, slug varchar(9) UNIQUE, org_id varchar(9), writer varchar(9), round int)"
	bystander  = "INSERT INTO slots VALUES (0, 's0', 'bystander', 'bystander', 0)"
	racedKeys  = 4
)

type galera struct {
	nodes    [2]*testbed.Server
	database string
}

func startGalera(t *testing.T) *galera {
	if !*withGalera {
		t.Skip("run make test-cluster")
	}
	g := &galera{nodes: testbed.NewGalera(t, testbed.Options{MemoryLimit: 2 << 30})}
	g.database = g.nodes[0].NewDatabase(t)
	check(t, g.nodes[0].Exec(g.database, slotsTable))
	return g
}

// reset leaves only the bystander's row, on both nodes.
func (g *galera) reset(t *testing.T) {
	check(t, g.nodes[0].Exec(g.database, "TRUNCATE slots", bystander))
	check(t, g.nodes[1].Exec("", "SET wsrep_sync_wait = 1", "SELECT 1 FROM "+g.database+".slots"))
}

// direct returns a pool to each node.
func (g *galera) direct(t *testing.T, how way) (pools [2]*sql.DB) {
	for i, node := range g.nodes {
		pools[i] = g.open(t, node.Addr, how)
	}
	return pools
}

// proxied returns a pool to each node, through a proxy of its own.
func (g *galera) proxied(t *testing.T, how way, strategy string) (pools [2]*sql.DB) {
	for i, node := range g.nodes {
		pools[i] = g.open(t, startProxy(t, node.Listener(), "strategy", strategy).Addr, how)
	}
	return pools
}

// A way is how the driver sends a statement that has parameters.
type way string

const (
	text     way = "text"
	prepared way = "prepared"
)

func (g *galera) open(t *testing.T, addr string, how way) *sql.DB {
	pool, err := sql.Open("mysql", fmt.Sprint(g.nodes[0].DSN(addr, g.database), "&interpolateParams=", how == text))
	check(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	pool.SetMaxIdleConns(tenants)
	return pool
}

// serverCode returns 0 for nil, and for an error that has no code.
func serverCode(err error) uint16 {
	if serverError, ok := errors.AsType[*driver.MySQLError](err); ok {
		return serverError.Number
	}
	return 0
}

const tenants = 4

// A race has tenants write and delete a few keys, half of them on each node. Only a tenant
// deletes its own rows, so after an acknowledged write its row must be there, written by itself.
type race struct {
	t      *testing.T
	pools  [2]*sql.DB
	forms  []string
	rounds int
	// midway, if set, kills the second node. Its tenants then move to the first.
	midway func()

	killed                        atomic.Bool
	landed, landedAfterKill       atomic.Int64
	refused, conflicts, failovers atomic.Int64
	harmed                        atomic.Int64
	firstHarm                     sync.Once
}

func (r *race) run() {
	var running sync.WaitGroup
	for n := range tenants {
		running.Go(func() { r.runTenant(n) })
	}
	running.Wait()
	var intact int
	const query = "SELECT COUNT(*) FROM slots WHERE id = 0 AND slug = 's0' AND org_id = 'bystander' AND writer = 'bystander'"
	check(r.t, r.pools[0].QueryRow(query).Scan(&intact))
	r.harmed.Add(int64(1 - intact))
}

func (r *race) runTenant(n int) {
	tenant, node := fmt.Sprint("t", n), n%len(r.pools)
	random := rand.New(rand.NewPCG(uint64(n), 1))
	for round := range r.rounds {
		if r.midway != nil && n == 1 && round == r.rounds/2 {
			r.killed.Store(true)
			r.midway()
		}
		err := r.round(r.pools[node], tenant, round, random)
		code := serverCode(err)
		switch {
		case err == nil:
		case code == mysql.ER_DUP_ENTRY:
			r.refused.Add(1)
		case code == mysql.ER_LOCK_DEADLOCK:
			r.conflicts.Add(1)
		case node == 1 && r.killed.Load():
			node = 0
			r.failovers.Add(1)
		default:
			r.t.Errorf("%s on node %d: %v", tenant, node+1, err)
			return
		}
	}
}

func (r *race) round(pool *sql.DB, tenant string, round int, random *rand.Rand) error {
	if random.IntN(2) == 0 {
		if _, err := pool.Exec("DELETE FROM slots WHERE org_id = ?", tenant); err != nil {
			return err
		}
	}
	id, slug := random.IntN(racedKeys), fmt.Sprint("s", random.IntN(racedKeys))
	if _, err := pool.Exec(r.forms[random.IntN(len(r.forms))], id, slug, tenant, tenant, round); err != nil {
		return err
	}
	r.landed.Add(1)
	if r.killed.Load() {
		r.landedAfterKill.Add(1)
	}
	const query = "SELECT COUNT(CASE WHEN org_id = ? AND (id = ? OR slug = ?) THEN 1 END), " +
		"COUNT(CASE WHEN org_id <> writer THEN 1 END) FROM slots"
	var own, overwritten, autocommit int
	if err := pool.QueryRow(query, tenant, id, slug).Scan(&own, &overwritten); err != nil {
		return err
	}
	// MariaDB 10.11 gives 0 for this variable beside an aggregate, so it gets a query of its own.
	if err := pool.QueryRow("SELECT @@autocommit").Scan(&autocommit); err != nil {
		return err
	}
	if autocommit == 0 {
		return errors.New("the session is left with autocommit off, so nothing more of it would commit")
	}
	if own == 0 || overwritten > 0 {
		r.firstHarm.Do(func() {
			r.t.Logf("%s wrote (%d, %s) in round %d, and then found %d such rows of its own, and %d overwritten rows",
				tenant, id, slug, round, own, overwritten)
		})
		r.harmed.Add(1)
	}
	return nil
}

func (r *race) String() string {
	return fmt.Sprintf("%d landed, %d refused, %d failed with 1213, %d did harm",
		r.landed.Load(), r.refused.Load(), r.conflicts.Load(), r.harmed.Load())
}

// mustHold checks a race that went through the proxies.
func (r *race) mustHold() {
	r.t.Log(r)
	if r.harmed.Load() > 0 || r.landed.Load() == 0 || r.refused.Load() == 0 {
		r.t.Error("want writes, refusals and no harm")
	}
}

func TestGaleraTenantsRace(t *testing.T) {
	g := startGalera(t)
	const rounds = 100
	for _, form := range forms {
		t.Run(form.name+"/direct", func(t *testing.T) {
			g.reset(t)
			r := &race{t: t, pools: g.direct(t, text), forms: []string{form.sql}, rounds: rounds}
			r.run()
			t.Log(r)
			if r.harmed.Load() == 0 {
				t.Error("the race does no harm with no proxy, so it proves nothing")
			}
		})
		for _, strategy := range strategies {
			for _, how := range []way{text, prepared} {
				t.Run(form.name+"/"+strategy+"/"+string(how), func(t *testing.T) {
					g.reset(t)
					r := &race{t: t, pools: g.proxied(t, how, strategy), forms: []string{form.sql}, rounds: rounds}
					r.run()
					r.mustHold()
				})
			}
		}
	}
}

func TestGaleraLosesANode(t *testing.T) {
	for _, strategy := range strategies {
		t.Run(strategy, func(t *testing.T) {
			g := startGalera(t)
			g.reset(t)
			r := &race{t: t, pools: g.proxied(t, text, strategy), rounds: 300, midway: g.nodes[1].Kill}
			for _, form := range forms {
				r.forms = append(r.forms, form.sql)
			}
			r.run()
			r.mustHold()
			if r.failovers.Load() == 0 || r.landedAfterKill.Load() == 0 {
				t.Errorf("%d tenants moved, and %d writes landed after the kill", r.failovers.Load(), r.landedAfterKill.Load())
			}
		})
	}
}

const contendedStatements = 300

// contend has one tenant write one row of its own from both nodes at once, and counts the statements that fail
// with 1213. Each pair of statements ends before the next starts, so that one retry is enough for the loser.
func contend(t *testing.T, pools [2]*sql.DB, form string) int64 {
	var conflicts atomic.Int64
	for round := range contendedStatements / len(pools) {
		var running sync.WaitGroup
		for node, pool := range pools {
			running.Go(func() {
				_, err := pool.Exec(form, 1, "s1", "us", "us", round*len(pools)+node)
				if serverCode(err) == mysql.ER_LOCK_DEADLOCK {
					conflicts.Add(1)
				} else if err != nil {
					t.Errorf("node %d: %v", node+1, err)
				}
			})
		}
		running.Wait()
	}
	return conflicts.Load()
}

// Galera runs an autocommit statement again when it loses to another node's, but not one that is prepared or in a transaction.
func TestGaleraConflictsAreAsRareAsDirectly(t *testing.T) {
	g := startGalera(t)
	for _, form := range forms {
		for _, strategy := range strategies {
			t.Run(form.name+"/"+strategy, func(t *testing.T) {
				g.reset(t)
				direct := contend(t, g.direct(t, text), form.sql)
				g.reset(t)
				proxied := contend(t, g.proxied(t, text, strategy), form.sql)
				t.Logf("of %d statements, 1213 failed %d directly and %d through the proxies", contendedStatements, direct, proxied)
				// The counts vary from run to run.
				if proxied > 2*direct+contendedStatements/20 {
					t.Error("the proxy adds conflicts")
				}
			})
		}
	}
}
