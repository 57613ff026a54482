package libsql_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestAReloadReachesOpenStreamsAndStoredTexts(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "mode = 'off'")
	var clients []client
	for _, open := range transports {
		c := open(t, proxy.Addr)
		contains(t, c.do(storeSQL(1, foreignUpsert), executeStored(1)), `"affected_row_count":1`)
		clients = append(clients, c)
	}
	must(t, proxy.Reload(server.Listener()+fence))
	for _, c := range clients {
		contains(t, c.do(executeStored(1)), violation)
	}
}

func TestADrainWaitsForAWebSocketsTransaction(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "")
	idle, busy := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1), dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	busy.do(execute("BEGIN"), execute("SAVEPOINT s"), execute("RELEASE s"))
	go proxy.Drain()
	contains(t, idle.ending(), "StatusGoingAway")
	contains(t, busy.do(execute(ownUpsert)), `"affected_row_count":1`)
	contains(t, busy.do(execute("COMMIT")), `"type":"execute"`)
	contains(t, busy.ending(), "StatusGoingAway")
	eventually(t, "the proxy has stopped", func() bool { return strings.Contains(proxy.Log(), "stopped") })
	contains(t, dump(t, newHTTP(t, server.Addr)), `"new"`)
	if strings.Contains(proxy.Log(), "cut off") {
		t.Error("a client was cut off")
	}
}

func TestAClientThatLeavesEndsItsWebSocketsTransaction(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "")
	c := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	c.do(execute("BEGIN"), execute(insertThird))
	must(t, c.conn.CloseNow())
	eventually(t, "the connection has ended", func() bool { return proxy.Metric("fenceproxy_connections") == 0 })
	must(t, server.Exec(insertThird))
}

func TestStatementSize(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[limits]\nstatement_size = '4KiB'")
	large := execute("SELECT ?", strings.Repeat("x", 5000))
	contains(t, newHTTP(t, proxy.Addr).post(large), `413 {"message":"fenceproxy: the request is larger than limits.statement_size (4096 bytes)"`)
	unsized := io.MultiReader(strings.NewReader(show(object{"requests": []object{large}})))
	response, _ := newHTTP(t, proxy.Addr).send(http.MethodPost, "/v2/pipeline", unsized)
	contains(t, response.Status, "413")
	// Stored texts count once for each use.
	contains(t, newHTTP(t, proxy.Addr).post(append([]object{storeSQL(1, ownUpsert)}, repeated(30, executeStored(1))...)...), "413 ")
	s := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	s.start(1, large)
	contains(t, s.ending(), "limits.statement_size")
	if got := proxy.Metric("fenceproxy_rejections_total", "cause=limit"); got != 4 {
		t.Errorf("%v rejections", got)
	}
	contains(t, newHTTP(t, proxy.Addr).do(execute("SELECT hex(zeroblob(5000))")), strings.Repeat("0", 10_000))
}

func TestPreparedStatements(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[limits]\nprepared_statements = 2")
	for _, open := range transports {
		c := open(t, proxy.Addr)
		contains(t, c.do(storeSQL(1, ownUpsert), storeSQL(2, ownUpsert), storeSQL(3, ownUpsert))[2], "limits.prepared_statements (2)")
		contains(t, c.do(object{"type": "close_sql", "sql_id": 1}, storeSQL(3, foreignUpsert), executeStored(3)), violation)
	}
}

func TestMemory(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[limits]\nmemory = '2MiB'")
	used := func() float64 { return proxy.Metric("fenceproxy_memory_used_bytes") }
	upsert := func(size int) object {
		return execute("REPLACE INTO notes VALUES (2, 'us', 'ours', ?)", strings.Repeat("x", size))
	}
	const hugeRow = "hex(zeroblob(500000))"
	for _, open := range transports {
		contains(t, open(t, proxy.Addr).do(upsert(200_000)), `"affected_row_count":1`)
	}
	c := newHTTP(t, proxy.Addr)
	contains(t, c.post(execute(ownUpsert+" RETURNING "+hugeRow)), "limits.memory")
	// The reply to a read is not held.
	contains(t, c.do(execute("SELECT "+hugeRow)), strings.Repeat("0", 1_000_000))
	s := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	s.start(1, execute("SELECT "+hugeRow))
	contains(t, s.ending(), "limits.memory")

	// A body is charged before it is read.
	announce := func(size int) net.Conn {
		conn, err := net.Dial("tcp", proxy.Addr)
		must(t, err)
		fmt.Fprintf(conn, "POST /v2/pipeline HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n", size)
		return conn
	}
	tooLarge := announce(600_000)
	answer, _ := io.ReadAll(tooLarge)
	contains(t, string(answer), "too large for limits.memory")
	must(t, tooLarge.Close())
	stalled := announce(400_000)
	defer stalled.Close()
	eventually(t, "the body is charged", func() bool { return used() >= 400_000 })
	contains(t, newHTTP(t, proxy.Addr).do(upsert(200_000)), `"affected_row_count":1`)
	answer, _ = io.ReadAll(stalled)
	contains(t, string(answer), "stalled")
	eventually(t, "all memory is given back", func() bool { return used() == 0 })
}

func TestAWebSocketsLogin(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "[limits]\nstartup_packet = 1024")
	s := dial(t, proxy.Addr, nil, "hrana2")
	s.write(object{"type": "hello", "jwt": strings.Repeat("x", 2000)})
	contains(t, s.ending(), "limits.startup_packet")
	s = dial(t, proxy.Addr, nil, "hrana2")
	s.start(1, execute("SELECT 1"))
	contains(t, s.ending(), "before hello")

	must(t, proxy.Reload(server.Listener()+fence+"[limits]\nlogin_timeout = '2s'"))
	greeted := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	contains(t, dial(t, proxy.Addr, nil, "hrana2").ending(), "limits.login_timeout")
	foreignRowIsIntact(t, greeted)
}

func TestAServerThatIsGone(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "")
	s := dial(t, proxy.Addr, nil, "hrana2").hello(nil).open(1)
	server.Process.Kill()
	contains(t, s.ending(), "StatusBadGateway")
	contains(t, newHTTP(t, proxy.Addr).post(execute(ownUpsert)), `502 {"message":"fenceproxy cannot reach the server"`)
	for _, stage := range []string{"stage=connect", "stage=session"} {
		if proxy.Metric("fenceproxy_upstream_errors_total", stage) != 1 {
			t.Errorf("no error at %s", stage)
		}
	}
}

// The relay breaks the catalog's queries, as a server that denies them would.
func TestAFailedLookupIsNoPass(t *testing.T) {
	t.Parallel()
	server := newServer(t, testbed.SqldOptions{})
	listener := newRelay(t, server, func(r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), "pragma_table_xinfo", "pragma_table_xxxxx")))
	})
	enforcing := startProxy(t, listener+fence+"opaque = 'pass'")
	contains(t, newHTTP(t, enforcing.Addr).do(execute(foreignUpsert), transaction(foreignUpsert), closeStream), "pragma_table_xxxxx")
	foreignRowIsIntact(t, newHTTP(t, server.Addr))

	observing := startProxy(t, listener+fence+"[[table]]\nname = 'notes'\nmode = 'observe'")
	contains(t, newHTTP(t, observing.Addr).do(execute(ownUpsert), closeStream), `"affected_row_count":1`)
	if observing.Metric("fenceproxy_upserts_total", "action=unverified") != 1 {
		t.Error("the statement was not counted as unverified")
	}
	eventually(t, "the log names the table and the cause", func() bool {
		return strings.Contains(observing.Log(), `table=notes why="its table could not be looked up"`)
	})
}

// Each of these bodies fits the budget, and the work on it does not.
func TestPlansCountTowardsTheBudget(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "[limits]\nmemory = '2MiB'")
	for _, request := range []object{
		execute(ownUpsert + strings.Repeat(",body=1", 20_000)),
		{"type": "sequence", "sql": strings.Repeat("SELECT 1;", 5000) + ownUpsert},
		{"type": "sequence", "sql": strings.Repeat(ownUpsert+";", 1500)},
	} {
		contains(t, newHTTP(t, proxy.Addr).post(request), "limits.memory")
	}
	contains(t, newHTTP(t, proxy.Addr).do(execute("SELECT body FROM notes WHERE id = 2")), "old")
	eventually(t, "no memory is in use", func() bool { return proxy.Metric("fenceproxy_memory_used_bytes") == 0 })
}
