package libsql_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const longTTL = "[limits]\ncatalog_ttl = '1h'\n"

func TestATransactionMovesBetweenCopies(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	first, second := startProxy(t, server.Listener()+fence+longTTL), startProxy(t, server.Listener()+fence+longTTL)
	c := newHTTP(t, first.Addr, second.Addr)
	c.do(execute("BEGIN"), storeSQL(1, foreignUpsert), storeSQL(2, ownUpsert), storeSQL(3, "SELECT body FROM notes WHERE id = 2"))
	contains(t, c.do(executeStored(1)), violation)
	contains(t, c.do(executeStored(2)), `"affected_row_count":1`)
	contains(t, c.do(executeStored(3)), `"new"`)
	c.do(execute(createFresh))
	contains(t, c.do(execute(fillFresh)), `"affected_row_count":1`)
	contains(t, c.do(execute(foreignFresh)), "UNIQUE constraint failed: fresh.id")
	for _, proxy := range []*testbed.Proxy{first, second} {
		contains(t, newHTTP(t, proxy.Addr).do(execute("SELECT * FROM fresh"), closeStream), "no such table")
	}
	first.Drain()
	c.origins = []string{"http://" + second.Addr}
	contains(t, c.do(executeStored(1), execute("COMMIT"), closeStream), violation)
	all := dump(t, newHTTP(t, server.Addr))
	for _, value := range []string{`"fresh" [[`, "private", `"new"`} {
		contains(t, all, value)
	}
}

func TestABatonThatWasTamperedWithRunsNothingUnfenced(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "")
	c := newHTTP(t, proxy.Addr)
	rewrap := func(change func(string) string) {
		content, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(c.baton.(string), "fp1."))
		must(t, err)
		c.baton = "fp1." + base64.RawURLEncoding.EncodeToString([]byte(change(string(content))))
	}
	c.do(storeSQL(1, ownUpsert))
	rewrap(func(content string) string { return strings.Replace(content, "'ours'", "'theirs'", 1) })
	contains(t, c.do(executeStored(1)), violation)
	rewrap(func(content string) string { return regexp.MustCompile(`,"t":.*`).ReplaceAllString(content, "}") })
	contains(t, c.do(executeStored(1)), "SQL_NO_STATEMENT")

	direct := newHTTP(t, server.Addr)
	direct.do(storeSQL(1, foreignUpsert))
	c.baton = direct.baton
	contains(t, c.post(executeStored(1)), "400 Received an invalid baton")
	foreignRowIsIntact(t, direct)
}

func TestTheServersLimitsOnStoredTextsHold(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "")
	c := newHTTP(t, proxy.Addr)
	contains(t, c.do(storeSQL(1, ownUpsert+strings.Repeat(" ", 6000))), "SQL_STORE_TOO_LARGE")
	contains(t, c.post(executeStored(1)), "400 SQL text 1 not found")
	c = newHTTP(t, proxy.Addr)
	c.do(storeSQL(1, ownUpsert))
	contains(t, c.post(storeSQL(1, ownUpsert)), "400 SQL text 1 already exists")
}

// A read would give the transaction a snapshot, and its write would then fail with SQLITE_BUSY.
func TestALookupLeavesADeferredTransactionAlone(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	var interfering atomic.Bool
	relay := newRelay(t, server, func(*http.Request) {
		if interfering.Load() {
			must(t, server.Exec("UPDATE notes SET body = body || '+' WHERE id = 2"))
		}
	})
	c := newHTTP(t, startProxy(t, relay+fence).Addr)
	c.do(execute("BEGIN"))
	interfering.Store(true)
	answers := c.do(execute(ownUpsert))
	interfering.Store(false)
	contains(t, answers, `"affected_row_count":1`)
}

// newRelay returns a [[listener]] whose requests pass a hook on their way to the server.
func newRelay(t *testing.T, server *testbed.Sqld, hook func(*http.Request)) string {
	target, err := url.Parse(server.URL)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hook(r)
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	return strings.Replace(server.Listener(), server.URL, relay.URL, 1)
}

func TestTheUsualRequestsTakeOneRoundTrip(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	var trips atomic.Int64
	proxy := startProxy(t, newRelay(t, server, func(*http.Request) { trips.Add(1) })+fence+longTTL)
	newHTTP(t, proxy.Addr).do(execute(ownUpsert), closeStream)
	for _, c := range []struct {
		requests []object
		want     int64
	}{
		{[]object{execute("SELECT 1"), closeStream}, 1},
		{[]object{execute(ownUpsert), closeStream}, 1},
		{[]object{execute(insertThird), closeStream}, 1},
		{[]object{execute(foreignUpsert), closeStream}, 2},
		{[]object{storeSQL(1, ownUpsert), transaction(ownUpsert, ownUpsert), closeStream}, 1},
		{[]object{execute("BEGIN"), storeSQL(1, ownUpsert), executeStored(1)}, 1},
		{append(repeated(50, execute(ownUpsert)), closeStream), 2},
	} {
		client := newHTTP(t, proxy.Addr)
		trips.Store(0)
		client.do(c.requests...)
		if trips.Load() != c.want {
			t.Errorf("%.300s took %d round trips", show(c.requests), trips.Load())
		}
		client.close()
	}
}

func TestDDLFromElsewhereIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, longTTL)
	const replace = "REPLACE INTO notes VALUES (2, 'us', 'ours', 'private')"
	for name, requests := range map[string][]object{
		"alone":            {execute(replace), closeStream},
		"in a transaction": {execute("BEGIN"), execute(replace), execute("COMMIT"), closeStream},
		"in a batch":       {transaction(insertThird, replace), closeStream},
	} {
		t.Run(name, func(t *testing.T) {
			reset(t, server, fixture)
			newHTTP(t, proxy.Addr).do(execute("REPLACE INTO notes VALUES (2, 'us', 'ours', 'old')"), closeStream)
			must(t, server.Exec("CREATE UNIQUE INDEX by_body ON notes (body)"))
			contains(t, newHTTP(t, proxy.Addr).do(requests...), "UNIQUE constraint failed: notes.body")
			foreignRowIsIntact(t, newHTTP(t, server.Addr))

			must(t, server.Exec("DROP INDEX by_body"))
			answers := show(newHTTP(t, proxy.Addr).do(requests...))
			if strings.Contains(answers, "message") {
				t.Errorf("with the key gone: %s", answers)
			}
		})
	}
}

func TestDDLThroughTheProxyReachesOtherClientsAtItsCommit(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, longTTL)
	const upsert = "INSERT INTO plain (id, body) VALUES (1, 'new') ON CONFLICT (id) DO UPDATE SET body = 'new'"
	for name, open := range transports {
		t.Run(name, func(t *testing.T) {
			reset(t, server, "CREATE TABLE plain (id INTEGER PRIMARY KEY, body); INSERT INTO plain VALUES (1, 'old')")
			migration, app := open(t, proxy.Addr), open(t, proxy.Addr)
			migration.do(execute("BEGIN"), execute("ALTER TABLE plain ADD COLUMN org_id DEFAULT 'us'"), execute("UPDATE plain SET org_id = 'them'"))
			// This plans the upsert by the committed table, and does not run it.
			contains(t, app.do(batch(always("SELECT 1"), when(failed(0), upsert))), `"step_errors":[null,null]`)
			migration.do(execute("COMMIT"))
			contains(t, app.do(execute(upsert)), "UNIQUE constraint failed: plain.id")
		})
	}
}

func TestEachDatabaseHasItsOwnFacts(t *testing.T) {
	t.Parallel()
	server := testbed.NewSqld(t, testbed.SqldOptions{Namespaces: true})
	proxy := startProxy(t, server.Listener()+fence+longTTL)
	for name, schema := range map[string]string{
		"open":   "CREATE TABLE notes (id INTEGER PRIMARY KEY, body); INSERT INTO notes VALUES (1, 'old')",
		"fenced": fixture,
	} {
		must(t, server.NewNamespace(name))
		newHTTP(t, server.Addr).with("Host", name+".example").do(sequence(schema), closeStream)
	}
	upsert := execute("INSERT INTO notes (id, body) VALUES (1, 'new') ON CONFLICT (id) DO UPDATE SET body = 'new'")
	for header, spell := range map[string]func(string) string{
		"Host":            func(name string) string { return name + ".example" },
		"X-Namespace":     func(name string) string { return name },
		"X-Namespace-Bin": func(name string) string { return base64.RawStdEncoding.EncodeToString([]byte(name)) },
	} {
		in := func(name string) *httpClient { return newHTTP(t, proxy.Addr).with(header, spell(name)) }
		if strings.HasPrefix(newHTTP(t, server.Addr).with(header, spell("open")).post(closeStream), "404") && header == "X-Namespace" {
			continue // sqld 0.24.32 does not read this one yet.
		}
		contains(t, in("open").do(upsert, closeStream), `"affected_row_count":1`)
		contains(t, in("fenced").do(upsert, closeStream), "UNIQUE constraint failed: notes.id")

		// sqld keeps a baton's stream on its own database, whichever the request names.
		opener, moved := in("fenced"), in("open")
		opener.do(execute("SELECT 1"))
		moved.baton = opener.baton
		contains(t, moved.do(upsert, closeStream), "UNIQUE constraint failed: notes.id")
	}
	stream := dial(t, proxy.Addr, http.Header{"X-Namespace-Bin": {base64.RawStdEncoding.EncodeToString([]byte("fenced"))}}, "hrana2").hello(nil).open(1)
	contains(t, stream.do(upsert), "UNIQUE constraint failed: notes.id")
}

func TestTheTenantComesFromAHeader(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[tenant]\nheader = 'x-tenant'\ncomment = 'tenant'")
	const upsert = "INSERT INTO notes (slug, body) VALUES (?, 'new') ON CONFLICT (slug) DO UPDATE SET body = 'new' RETURNING org_id"
	const tenant = `o'brien\"`
	for i, c := range []client{
		newHTTP(t, proxy.Addr).with("X-Tenant", tenant),
		dial(t, proxy.Addr, http.Header{"X-Tenant": {tenant}}, "hrana2").hello(nil).open(1),
	} {
		contains(t, rowsOf(t, c.do(execute(upsert, fmt.Sprint(i)))[0])[0][0], tenant)
		contains(t, c.do(execute(upsert, "ours")), violation)
		contains(t, c.do(execute(upsert+" /*tenant='us'*/", "ours")), "another tenant than its request")
	}
	contains(t, newHTTP(t, proxy.Addr).with("X-Tenant", "us").with("X-Tenant", "them").do(execute(upsert, "theirs")), "two tenants")
	if strings.Contains(proxy.Log(), "brien") {
		t.Error("the log has the tenant")
	}
}

func TestEveryVersionIsServedOnAWebSocket(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "")
	for want, offered := range map[string][]string{
		"":       nil,
		"hrana1": {"hrana1"},
		"hrana2": {"hrana2", "hrana1"},
		"hrana3": {"hrana3-protobuf", "hrana1", "hrana3"},
	} {
		s := dial(t, proxy.Addr, nil, offered...)
		if s.conn.Subprotocol() != want {
			t.Errorf("%v gives %q", offered, s.conn.Subprotocol())
		}
		stream := s.hello(nil).open(-3)
		contains(t, stream.do(execute("BEGIN"), execute(foreignUpsert), execute("COMMIT"), transaction(ownUpsert, foreignUpsert))[3], violation)
		foreignRowIsIntact(t, stream)
	}
}

func TestAStreamThatWaitsForTheLockHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "")
	s := dial(t, proxy.Addr, nil, "hrana3").hello(nil)
	holder, waiter := s.open(1), s.open(2)
	holder.do(execute("BEGIN IMMEDIATE"), execute(insertThird), storeSQL(1, "SELECT slug FROM notes WHERE id = 3"))
	waiting := []int{s.start(waiter.id, execute(foreignUpsert)), s.start(waiter.id, executeStored(1))}
	// The text is closed while a request for it is still in its queue.
	contains(t, holder.do(object{"type": "close_sql", "sql_id": 1}, execute("COMMIT"))[1], `"type":"execute"`)
	contains(t, s.await(waiting[0]), violation)
	contains(t, s.await(waiting[1]), "third")
}

func TestTenantsRaceThroughTwoCopies(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	// Each write names its tenant in the body too, so a trigger can tell a crossing.
	must(t, server.Exec(`CREATE TABLE crossings (slug);
		CREATE TRIGGER merged AFTER UPDATE ON notes WHEN new.body <> old.org_id BEGIN INSERT INTO crossings VALUES (old.slug); END;
		CREATE TABLE owners (slug, org_id);
		CREATE TRIGGER inserted AFTER INSERT ON notes BEGIN INSERT INTO owners VALUES (new.slug, new.org_id); END`))
	addrs := []string{startProxy(t, server.Listener()+fence).Addr, startProxy(t, server.Listener()+fence).Addr}
	const keys = 20
	var written, refused atomic.Int64
	var racers sync.WaitGroup
	for i, c := range []client{
		newHTTP(t, addrs...), newHTTP(t, addrs[1], addrs[0]), transports["hrana2"](t, addrs[0]), transports["hrana3"](t, addrs[1]),
	} {
		racers.Go(func() {
			for key := range keys {
				values := fmt.Sprintf(" INTO notes (org_id, slug, body) VALUES ('t%d', 'k%d', 't%[1]d')", i, key)
				merge := "INSERT" + values + " ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
				for _, request := range []object{execute(merge), transaction("REPLACE" + values)} {
					answer := show(c.do(request))
					// Under contention sqld gives these now and then. Nothing is written then.
					for strings.Contains(answer, "SQLITE_BUSY") || strings.Contains(answer, "TRANSACTION_TIMEOUT") {
						answer = show(c.do(request))
					}
					switch {
					case strings.Contains(answer, violation):
						refused.Add(1)
					case strings.Contains(answer, "message"):
						t.Error(answer)
					default:
						written.Add(1)
					}
				}
			}
		})
	}
	racers.Wait()
	crossed := rowsOf(t, newHTTP(t, server.Addr).do(execute(
		"SELECT slug FROM crossings UNION SELECT slug FROM owners GROUP BY slug HAVING count(DISTINCT org_id) > 1"))[0])
	if len(crossed) > 0 || written.Load() != 2*keys || refused.Load() != 6*keys {
		t.Errorf("crossed: %v; %d written, %d refused", crossed, written.Load(), refused.Load())
	}
}

func TestOneTenantsPlanDoesNotServeAnother(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[tenant]\nheader = 'X-Tenant'\n"+longTTL)
	upsert := execute("INSERT INTO notes (slug) VALUES (?) ON CONFLICT (slug) DO UPDATE SET body = 'new'", "ours")
	for range 2 {
		contains(t, newHTTP(t, proxy.Addr).with("X-Tenant", "us").do(upsert, closeStream), `"affected_row_count":1`)
		contains(t, newHTTP(t, proxy.Addr).with("X-Tenant", "them").do(upsert, closeStream), violation)
		contains(t, newHTTP(t, proxy.Addr).do(upsert, closeStream), violation)
	}
}

func TestAForeignRowThatABoundLeavesOutIsReported(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "updates = 'fence'\n[tenant]\nheader = 'X-Tenant'")
	const update = "UPDATE notes SET body = 'new' WHERE id = "
	c := newHTTP(t, proxy.Addr).with("X-Tenant", "us")
	c.do(execute(update + "1"))
	c.cursor(batch(always(update + "1")))
	c.do(execute(update+"2"), execute(update+"7"), closeStream)
	c.do(transaction(update+"1", update+"2"), closeStream)
	if got := proxy.Metric("fenceproxy_refusals_total", "reason=missed"); got != 3 {
		t.Errorf("%v rows were missed", got)
	}
	foreignRowIsIntact(t, c)
}
