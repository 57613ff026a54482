package cases

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const (
	truthSeed           = 16
	statementsPerPolicy = 25

	truthTable = "CREATE TABLE notes (id int PRIMARY KEY, org_id varchar(20), slug varchar(20) UNIQUE, rev int, origin int)"
	truthRows  = "INSERT INTO notes VALUES (1, 'them', 'a', 0, 0), (2, 'us', 'b', 0, 0), (3, NULL, 'c', 1, 0), (4, 'them', 'd', 1, 0), (5, 'us', 'e', 1, 0)"
	asTenant   = "\n[[role]]\nuser = \"app\"\ntenant = \"us\""
)

// truthPolicies each go on inside [fence].
var truthPolicies = []string{
	``,
	`strategy = "verify"` + "\n" + `unscoped = "merge"`,
	`updates = "fence"`,
	`updates = "fence"` + asTenant,
	`updates = "fence"` + "\n" + `other_tenant = "refuse"` + asTenant,
	`do_nothing = "pass"` + "\n[[table]]\nname = \"notes\"\ninsert_only = [\"origin\"]",
}

// Truth checks, for generated statements under several policies, that observe changes nothing, and that it
// reports a difference exactly when enforce does not behave as a direct connection, or says that it could not judge.
// The statements are portable, and each names its tenant, so none takes a stamp.
func Truth(t *testing.T, dialect Dialect) {
	dialect.Reset(t, []string{dialect.Translate(truthTable)})
	ways := dialect.Ways()
	admin := dialect.Connect(t, ways[0].Name)
	defer admin.Close()
	random := rand.New(rand.NewPCG(truthSeed, 0))
	seen := map[string]int{}
	for i, policy := range truthPolicies {
		way := ways[i%len(ways)].Name
		start := func(mode string) Proxy {
			return dialect.StartProxy(t, fmt.Sprintf("[fence]\ntenant_column = \"org_id\"\nmode = %q\n%s", mode, policy))
		}
		enforcer, observer := start("enforce"), start("observe")
		trial := truthTrial{
			t: t, dialect: dialect, admin: admin, observer: observer,
			direct: dialect.Connect(t, way), enforced: enforcer.Connect(t, way), observed: observer.Connect(t, way),
		}
		tenants := truthTenants(dialect, policy)
		for range statementsPerPolicy {
			sql, oneRow := generateWrite(random, tenants)
			finding, err := trial.try(Statement{SQL: dialect.Translate(sql)}, oneRow)
			if err != nil {
				t.Fatalf("%s\nsent as %s, under %q: %v", sql, way, policy, err)
			}
			seen[finding]++
		}
		trial.direct.Close()
		trial.enforced.Close()
		trial.observed.Close()
		enforcer.Drain()
		observer.Drain()
	}
	t.Log(seen)
	for _, finding := range []string{"same", "crossed", "kept"} {
		if seen[finding] == 0 {
			t.Errorf("no statement came out as %q", finding)
		}
	}
}

// truthTenants lists the tenants that statements name. SQLite stamps a NULL too, if the connection has a tenant.
func truthTenants(dialect Dialect, policy string) []string {
	tenants := []string{"?{'us'}", "'us'", "?{'them'}"}
	product := dialect.Release().Product
	stampsNull := product == testbed.ProductSQLite || product == testbed.ProductLibSQL
	if stampsNull && strings.Contains(policy, asTenant) {
		return tenants
	}
	return append(tenants, "NULL")
}

// generateWrite returns a statement that changes every row which it reaches, and whether it sends just one row.
func generateWrite(random *rand.Rand, tenants []string) (sql string, oneRow bool) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	tenant := func() string { return pick(tenants...) }
	id := 1 + random.IntN(7)
	// A row's slug goes with its id, so that it meets the same stored row by either key.
	row := func(id int) string { return fmt.Sprintf("(?{%d}, %s, '%c', 7, 7)", id, tenant(), 'a'+id-1) }
	rows := row(id)
	oneRow = random.IntN(3) > 0
	if !oneRow {
		rows += ", " + row(id%7+1)
	}
	condition := pick("", fmt.Sprintf(" WHERE id = ?{%d}", id), fmt.Sprintf(" WHERE id = %d AND rev = 0", id),
		fmt.Sprintf(" WHERE id IN (?{%d}, 5)", id), fmt.Sprintf(" WHERE id + 1 = %d OR slug = 'e'", id), " WHERE org_id = ?{'us'}")
	switch random.IntN(6) {
	case 0:
		return "INSERT INTO notes VALUES " + rows + " ON CONFLICT DO NOTHING", oneRow
	case 1, 2:
		sets := pick("", "", ", origin = excluded.origin", ", org_id = excluded.org_id")
		return "INSERT INTO notes VALUES " + rows + " ON CONFLICT (" + pick("id", "slug") + ") DO UPDATE SET rev = excluded.rev" + sets, oneRow
	case 3, 4:
		return "UPDATE notes SET " + pick("rev = ?{9}", "rev = rev + 2", "org_id = "+tenant()+", rev = 9") + condition, false
	}
	return "DELETE FROM notes" + condition, false
}

// A truthTrial runs statements in the three manners, under one policy.
type truthTrial struct {
	t                                 testing.TB
	dialect                           Dialect
	observer                          Proxy
	admin, direct, enforced, observed Conn
}

// An effect is all that a statement does.
type effect struct {
	answer  Answer
	rows    string
	changed bool
}

func (r *truthTrial) run(conn Conn, statement Statement) effect {
	for _, sql := range []string{"DELETE FROM notes", truthRows} {
		answer := r.admin.Ask(Statement{SQL: sql}, Statement{})
		if answer.Code != "" {
			r.t.Fatal(answer.Text)
		}
	}
	// A way of sending may write to other tables, so only this one is read.
	read := func() string { return r.admin.Ask(Statement{SQL: "SELECT * FROM notes ORDER BY id"}, Statement{}).Text }
	before := read()
	answer := conn.Ask(statement, statement)
	after := read()
	return effect{answer, after, after != before}
}

// A tally is what the observing proxy has reported so far.
type tally struct{ crossed, changed, kept, rejected, unjudged float64 }

func (r *truthTrial) tally() tally {
	p := r.observer
	return tally{
		crossed:  p.Metric("fenceproxy_would_refuse_total"),
		changed:  p.Metric("fenceproxy_foreign_writes_total"),
		kept:     p.Metric("fenceproxy_would_keep_total"),
		rejected: p.Metric("fenceproxy_upserts_total", "action=would_reject"),
		unjudged: p.Metric("fenceproxy_upserts_total", "action=unverified"),
	}
}

// try returns a word for what observe has said of the statement, and an error if that is untrue.
func (r *truthTrial) try(statement Statement, oneRow bool) (finding string, err error) {
	before := r.tally()
	direct, enforced, observed := r.run(r.direct, statement), r.run(r.enforced, statement), r.run(r.observed, statement)
	if observed != direct {
		return "", fmt.Errorf("observe gives %v, and a direct connection %v", observed, direct)
	}
	err = testbed.Poll(reportTimeout, func() error {
		after := r.tally()
		differs := enforced != direct
		switch {
		case after.crossed > before.crossed || after.rejected > before.rejected:
			finding = "crossed"
			if !differs {
				return errors.New("observe reports a difference, and enforce makes none")
			}
			if oneRow && after.crossed > before.crossed && (after.changed > before.changed) != direct.changed {
				return fmt.Errorf("the row has changed: %v, and observe says otherwise", direct.changed)
			}
		case after.unjudged > before.unjudged:
			finding = "unjudged"
		case after.kept > before.kept:
			// An insert-only column is reported for the statement, whether or not that meets a row.
			finding = "kept"
		case differs:
			return fmt.Errorf("observe reports nothing, and enforce gives %v in place of %v", enforced, direct)
		default:
			finding = "same"
		}
		return nil
	})
	return finding, err
}
