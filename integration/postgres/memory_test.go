package postgres_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const smallBudget = "[limits]\nmemory = \"4MiB\""

func padded(sql string, size int) string { return sql + " /* " + strings.Repeat("x", size) + " */" }

func awaitMemory(t *testing.T, proxy *testbed.Proxy, holds func(used float64) bool) {
	t.Helper()
	eventually(t, "the expected use of memory", func() bool { return holds(proxy.Metric("fenceproxy_memory_used_bytes")) })
}

func isZero(used float64) bool { return used == 0 }

func TestLargeStatementsTakeTurnsWithinTheBudget(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(smallBudget)
	var clients sync.WaitGroup
	for range 6 {
		conn := b.connect(proxy.Addr)
		clients.Go(func() {
			for sql, want := range map[string]string{mend: "", steal: "23505", "SELECT 1": ""} {
				if err := run(t, conn, padded(sql, 1<<20)); code(err) != want {
					t.Errorf("%s: %v", sql, err)
				}
			}
		})
	}
	clients.Wait()
	awaitMemory(t, proxy, isZero)
}

func TestWhatTheBudgetCannotHoldIsRejected(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("strategy = \"verify\"\n" + smallBudget)
	conn := b.connect(proxy.Addr)
	huge := padded(mend, 5<<20)
	wantCode(t, run(t, conn, huge), "0A000", "limits.memory")
	wantCode(t, conn.ExecParams(patience(t), huge, nil, nil, nil, nil).Read().Err, "0A000", "limits.memory")
	wantCode(t, run(t, conn, mend+" RETURNING repeat('x', 5000000)"), "0A000", "limits.memory")
	if got := valueOn(t, conn, "SELECT body FROM docs WHERE slug = 'ours'"); got != "old" {
		t.Errorf("the row has %q", got)
	}
	awaitMemory(t, proxy, isZero)
}

func TestPreparedTextsCountTowardsTheBudget(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(smallBudget)
	first, second := b.connect(proxy.Addr), b.connect(proxy.Addr)
	var err error
	for n := 0; n < 20 && err == nil; n++ {
		_, err = first.Prepare(patience(t), fmt.Sprint("s", n), padded(mend, 300<<10), nil)
	}
	wantCode(t, err, "0A000", "limits.memory")
	_, err = second.Prepare(patience(t), "small", mend, nil)
	check(t, err)
	check(t, run(t, first, "DEALLOCATE ALL"))
	awaitMemory(t, proxy, isZero)
}

func TestAClientThatStallsWithinAStatementBlocksNoSmallerOne(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(smallBudget)
	stalled := hijack(t, b.connect(proxy.Addr))
	_, err := stalled.conn.Write([]byte("Q\x00\x1b\x00\x00SELECT"))
	check(t, err)
	awaitMemory(t, proxy, func(used float64) bool { return used > 3<<20 })
	conn := b.connect(proxy.Addr)
	check(t, run(t, conn, mend))
	check(t, run(t, conn, padded(mend, 100<<10)))
	if proxy.Metric("fenceproxy_rejections_total") != 0 {
		t.Error("the smaller statements waited until the stalled one was rejected")
	}
	check(t, stalled.conn.Close())
	awaitMemory(t, proxy, isZero)
}

// repeated joins n copies of a part, with # for its number.
func repeated(part, separator string, n int) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = strings.ReplaceAll(part, "#", fmt.Sprint(i))
	}
	return strings.Join(parts, separator)
}

func skipping(rows int) string {
	return "INSERT INTO docs (org_id, slug) VALUES " + repeated("('us', '#')", ",", rows) + " ON CONFLICT DO NOTHING"
}

// Each of these texts fits the budget twice over, and its plan does not.
func TestPlansCountTowardsTheBudget(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("opaque = \"pass\"\n" + smallBudget + "\n[tenant]\ncomment = \"tenant\"")
	conn := b.connect(proxy.Addr)
	const skip = "INSERT INTO docs (org_id, slug) VALUES ('us', '#') ON CONFLICT DO NOTHING"
	for name, sql := range map[string]string{
		"skipped rows": skipping(20_000),
		"stamped rows": "/*tenant='us'*/ INSERT INTO docs (slug) VALUES " + repeated("('#')", ",", 50_000) + " ON CONFLICT (slug) DO UPDATE SET rev = 1",
		"script":       repeated(skip, ";", 3000),
		"DO block":     "DO $$ BEGIN " + repeated(skip+";", "", 3000) + " END $$",
		"tokens":       mend + " WHERE " + repeated("1=1", " OR ", 50_000),
	} {
		t.Log(name)
		wantCode(t, run(t, conn, sql), "0A000", "limits.memory")
		awaitMemory(t, proxy, isZero)
	}
	wantCode(t, conn.ExecParams(patience(t), skipping(20_000), nil, nil, nil, nil).Read().Err, "0A000", "limits.memory")
	if got := valueOn(t, conn, "SELECT count(*) FROM docs"); got != "3" {
		t.Errorf("the table has %s rows", got)
	}
	check(t, run(t, conn, skipping(2000)))
	check(t, run(t, conn, "INSERT INTO tags VALUES "+repeated("('#', 1)", ",", 20_000)+" ON CONFLICT DO NOTHING"))
	check(t, run(t, conn, repeated(mend, ";", 3000)))
}

func TestObserveRunsWhatItHasNoRoomToPlan(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("mode = \"observe\"\n" + smallBudget)
	conn := b.connect(proxy.Addr)
	check(t, run(t, conn, skipping(20_000)))
	if got := valueOn(t, conn, "SELECT count(*) FROM docs"); got != "20003" {
		t.Errorf("the table has %s rows", got)
	}
	eventually(t, "a line that names the limit", func() bool { return strings.Contains(proxy.Log(), "limits.memory") })
}

func TestPreparedEditsCountTowardsTheBudget(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(smallBudget)
	conn := b.connect(proxy.Addr)
	sql := skipping(1000)
	var err error
	for n := 0; n*len(sql) < 1<<20 && err == nil; n++ {
		_, err = conn.Prepare(patience(t), fmt.Sprint("s", n), sql, nil)
	}
	wantCode(t, err, "0A000", "limits.memory")
	check(t, run(t, conn, "DEALLOCATE ALL"))
	awaitMemory(t, proxy, isZero)
}

// The texts fill the budget, and only two of their plans fit at a time.
func TestPlansTakeTurnsWithinTheBudget(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(smallBudget)
	var clients sync.WaitGroup
	for range 8 {
		conn := b.connect(proxy.Addr)
		clients.Go(func() {
			if err := run(t, conn, padded(skipping(3000), 350<<10)); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	awaitMemory(t, proxy, isZero)
}

// The script's first statement takes the room that the second needs. Alone, the second has it.
func TestAShortageDoesNotStickToAPreparedStatement(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("mode = \"observe\"\n" + smallBudget)
	conn := b.connect(proxy.Addr)
	crossing := strings.Replace(skipping(4000), "'0'", "'theirs'", 1)
	check(t, run(t, conn, skipping(4000)+"; PREPARE s AS "+crossing))
	check(t, run(t, conn, "EXECUTE s"))
	eventually(t, "the report of the crossing", func() bool { return strings.Contains(proxy.Log(), "would be refused") })
}
