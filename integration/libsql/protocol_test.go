package libsql_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A pair runs requests through a proxy, and their twins directly.
type pair struct {
	server *testbed.Sqld
	proxy  *testbed.Proxy
}

// foreignStatements maps each statement that the fence refuses to the one that it must answer as.
var foreignStatements = []string{
	foreignUpsert, duplicate,
	foreignReplace, "INSERT INTO notes (id) VALUES (1)",
	foreignRollback, "INSERT OR ROLLBACK INTO notes (slug) VALUES ('theirs')",
	foreignFresh, "INSERT INTO fresh VALUES (1, 'us')",
}

func twinOf(t testing.TB, requests []object) (twins []object) {
	text, err := json.Marshal(requests)
	must(t, err)
	must(t, json.Unmarshal([]byte(strings.NewReplacer(foreignStatements...).Replace(string(text))), &twins))
	return twins
}

// compare has a client send the requests both ways, from the fixture. The answers and the rows must be equal.
func (p pair) compare(t *testing.T, requests []object, run func(addr string, requests []object) []object) {
	t.Helper()
	outcome := func(addr string, requests []object) string {
		reset(t, p.server, fixture)
		answers := show(run(addr, requests))
		direct := newHTTP(t, p.server.Addr)
		defer direct.close()
		return answers + "\n" + dump(t, direct)
	}
	want, got := outcome(p.server.Addr, twinOf(t, requests)), outcome(p.proxy.Addr, requests)
	if got != want {
		t.Fatalf("%s\n got %s\nwant %s", show(requests), got, want)
	}
}

const (
	foreignReplace  = "REPLACE INTO notes VALUES (1, 'us', 'free', 'new')"
	foreignRollback = "INSERT OR ROLLBACK INTO notes (org_id, slug) VALUES ('us', 'theirs') ON CONFLICT DO NOTHING"
	createFresh     = "CREATE TABLE fresh (id INTEGER PRIMARY KEY, org_id)"
	fillFresh       = "INSERT INTO fresh VALUES (1, 'them')"
	foreignFresh    = "REPLACE INTO fresh VALUES (1, 'us')"
	insertThird     = "INSERT INTO notes VALUES (3, 'us', 'third', 'new')"
	// This one fails to compile at a place that comes after the guard.
	misspeltUpsert = ownUpsert + " RETURNING nope"
	unparsedUpsert = ownUpsert + "\n RETURNING , id"
)

var batches = map[string]object{
	"a transaction":                   transaction(insertThird, ownUpsert),
	"a refusal in a transaction":      transaction(insertThird, foreignUpsert, ownUpsert),
	"a violation in a transaction":    transaction(insertThird, insertThird, ownUpsert),
	"OR ROLLBACK in a transaction":    batch(always("BEGIN"), always(insertThird), always(foreignRollback), always(ownUpsert), always("COMMIT")),
	"conditions on a refused step":    batch(always(foreignReplace), when(failed(0), insertThird), when(ok(0), ownUpsert), when(failed(2), "SELECT 7"), when(not(failed(1)), "SELECT 8")),
	"a skipped write":                 batch(always("SELECT nope"), when(ok(0), foreignUpsert), when(not(ok(1)), ownUpsert)),
	"DDL and then a write":            transaction(createFresh, fillFresh, foreignFresh),
	"DDL that is rolled back":         batch(always("BEGIN"), always(createFresh), always(fillFresh), always("ROLLBACK"), always(fillFresh)),
	"a step that does not parse":      batch(always(insertThird), always(unparsedUpsert)),
	"DDL before one that does not":    batch(always(createFresh), always(fillFresh), always("SELECT ,")),
	"a step that does not compile":    batch(always(misspeltUpsert), always(ownUpsert+" RETURNING id, body")),
	"a step that has two statements":  batch(always(insertThird), always("SELECT 1; "+foreignUpsert)),
	"a batch in which all steps fail": batch(repeated(30, always(foreignUpsert))...),
	"only reads":                      batch(always("SELECT 1"), when(ok(0), "SELECT slug FROM notes")),
}

func repeated(count int, item object) (items []object) {
	for range count {
		items = append(items, item)
	}
	return items
}

var pipelines = map[string][]object{
	"an own and a foreign upsert": {execute(ownUpsert + " RETURNING *"), execute(foreignUpsert), execute(foreignReplace)},
	"a transaction":               {execute("BEGIN"), execute(insertThird), execute(foreignUpsert), execute("COMMIT")},
	"OR ROLLBACK":                 {execute("BEGIN"), execute(insertThird), execute(foreignRollback), execute("COMMIT"), execute(foreignRollback)},
	"DDL and then a write":        {execute(createFresh), execute(fillFresh), execute(foreignFresh)},
	"DDL in a transaction":        {execute("BEGIN"), execute(createFresh), execute(fillFresh), execute(foreignFresh), execute("ROLLBACK"), execute(fillFresh)},
	"a long run of writes":        {execute(insertThird), execute(foreignUpsert), execute(insertThird), execute(ownUpsert), execute(foreignReplace)},
	"a long run with a bad one":   {execute(insertThird), execute(unparsedUpsert), execute(foreignUpsert), execute(ownUpsert), execute(misspeltUpsert)},
	"arguments": {
		execute("REPLACE INTO notes VALUES (?, ?, ?, ?)", 2, "us", "ours", nil),
		execute("REPLACE INTO notes VALUES (?, ?, ?, ?)", 2),
		{"type": "execute", "stmt": object{"sql": "REPLACE INTO notes (id, org_id) VALUES (2, :org)", "want_rows": false,
			"named_args": []object{{"name": "org", "value": object{"type": "text", "value": "us"}}}}},
	},
	"errors with a place":  {execute(misspeltUpsert), execute("  " + unparsedUpsert), execute("REPLACE INTO missing VALUES (1)")},
	"two statements":       {execute("SELECT 1; " + foreignUpsert), execute("; ) " + foreignUpsert), execute("SELECT 1; ) " + foreignUpsert)},
	"a sequence":           {sequence(insertThird + "; " + foreignUpsert + "; " + ownUpsert), sequence(ownUpsert), sequence(" ; -- nothing")},
	"a sequence with DDL":  {sequence(createFresh + "; " + fillFresh + "; " + foreignFresh)},
	"a sequence's errors":  {sequence("SELECT 1;\n /* é */ " + misspeltUpsert), sequence("\n " + unparsedUpsert + "; SELECT 1"), sequence(insertThird + "; VACUUM")},
	"a trigger's body":     {sequence(createFresh + "; CREATE TRIGGER t AFTER INSERT ON notes BEGIN " + fillFresh + "; END; " + insertThird)},
	"describe":             {{"type": "describe", "sql": "REPLACE INTO notes (id) VALUES (:id) RETURNING slug"}, storeSQL(1, ownUpsert), {"type": "describe", "sql_id": 1}},
	"stored texts":         {storeSQL(1, foreignUpsert), storeSQL(2, "SELECT 2"), executeStored(1), executeStored(2), {"type": "sequence", "sql_id": 1}},
	"an id that is reused": {storeSQL(1, ownUpsert), executeStored(1), {"type": "close_sql", "sql_id": 1}, storeSQL(1, "SELECT 5"), executeStored(1)},
	"a stored text in a batch": {
		storeSQL(1, foreignUpsert), storeSQL(2, "SELECT 2"),
		batch(always("BEGIN"), object{"stmt": object{"sql_id": 2}}, object{"stmt": object{"sql_id": 1}}, when(not(ok(2)), "ROLLBACK")),
	},
}

func TestRequestsAnswerAsTheyDoDirectly(t *testing.T) {
	t.Parallel()
	all := map[string][]object{}
	for name, requests := range pipelines {
		all[name] = requests
	}
	for name, request := range batches {
		all["a batch with "+name] = []object{request}
	}
	ways := map[string]func(t *testing.T, addr string, requests []object) []object{
		"one pipeline that closes": func(t *testing.T, addr string, requests []object) []object {
			c := newHTTP(t, addr)
			defer c.close()
			return append(c.do(append(requests[:len(requests):len(requests)], closeStream)...), object{"baton": c.baton})
		},
		"a pipeline each": func(t *testing.T, addr string, requests []object) (answers []object) {
			c := transports["v3"](t, addr)
			defer c.close()
			for _, request := range requests {
				answers = append(answers, c.do(request, object{"type": "get_autocommit"})...)
			}
			return answers
		},
		"a WebSocket": func(t *testing.T, addr string, requests []object) []object {
			c := transports["hrana2"](t, addr)
			defer c.close()
			return c.do(requests...)
		},
	}
	for way, run := range ways {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			var p pair
			p.server, p.proxy = fenced(t, "")
			for name, requests := range all {
				t.Run(name, func(t *testing.T) {
					p.compare(t, requests, func(addr string, requests []object) []object { return run(t, addr, requests) })
				})
			}
		})
	}
}

func TestCursorsAnswerAsTheyDoDirectly(t *testing.T) {
	t.Parallel()
	var p pair
	p.server, p.proxy = fenced(t, "")
	for name, request := range batches {
		t.Run("HTTP/"+name, func(t *testing.T) {
			p.compare(t, []object{request}, func(addr string, requests []object) []object {
				c := newHTTP(t, addr)
				defer c.close()
				return append(c.cursor(requests[0]), c.cursor(batch(always("SELECT count(*) FROM notes")))...)
			})
		})
		t.Run("WebSocket/"+name, func(t *testing.T) {
			p.compare(t, []object{request}, func(addr string, requests []object) []object {
				c := dial(t, addr, nil, "hrana3").hello(nil).open(1)
				defer c.close()
				return c.cursor(requests[0])
			})
		})
	}
}

// The proxy cuts a batch up, renumbers its conditions, and takes it up again after a failure.
func TestRandomBatchesAnswerAsTheyDoDirectly(t *testing.T) {
	t.Parallel()
	var p pair
	p.server, p.proxy = fenced(t, "")
	random := rand.New(rand.NewPCG(1, 2))
	statements := []string{
		"BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "ROLLBACK TO s", "RELEASE s", "SELECT nope", "SELECT count(*) FROM notes",
		"UPDATE notes SET body = body || '+' WHERE id = 2", "CREATE INDEX i ON notes (body)", "DROP INDEX i",
		insertThird, ownUpsert, foreignUpsert, foreignReplace, foreignRollback,
	}
	var condition func(before, depth int) object
	condition = func(before, depth int) object {
		switch kind := random.IntN(4 + 2*min(depth, 1)); kind {
		case 0, 1:
			return ok(random.IntN(before))
		case 2:
			return failed(random.IntN(before))
		case 3:
			return object{"type": "is_autocommit"}
		case 4:
			return not(condition(before, depth-1))
		}
		return object{"type": []string{"and", "or"}[random.IntN(2)], "conds": []object{condition(before, depth-1), condition(before, depth-1)}}
	}
	for i := range 60 {
		steps := []object{always(statements[random.IntN(2)*random.IntN(len(statements))])}
		for range random.IntN(9) {
			step := always(statements[random.IntN(len(statements))])
			if random.IntN(2) == 0 {
				step["condition"] = condition(len(steps), 2)
			}
			steps = append(steps, step)
		}
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			p.compare(t, []object{batch(steps...), closeStream}, func(addr string, requests []object) []object {
				c := transports["v3"](t, addr)
				defer c.close()
				return c.do(requests...)
			})
		})
	}
}

func TestObserveChangesNoAnswer(t *testing.T) {
	t.Parallel()
	server, proxy := fenced(t, "mode = 'observe'")
	outcome := func(addr string, requests []object) string {
		reset(t, server, fixture)
		c := newHTTP(t, addr)
		defer c.close()
		return show(c.do(requests...)) + dump(t, c)
	}
	all := [][]object{pipelines["errors with a place"], pipelines["a long run with a bad one"], pipelines["a sequence"], pipelines["arguments"]}
	for _, request := range batches {
		all = append(all, []object{request})
	}
	for _, requests := range all {
		want, got := outcome(server.Addr, requests), outcome(proxy.Addr, requests)
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", show(requests), got, want)
		}
	}
	if proxy.Metric("fenceproxy_would_refuse_total") == 0 || proxy.Metric("fenceproxy_refusals_total") != 0 {
		t.Error("nothing would be refused, or something was")
	}
}

// sqld goes on after a syntax error in a script, from the next token.
func TestAWriteBehindASyntaxErrorDoesNotRun(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "")
	script := sequence("SELECT 1;\n ) " + foreignUpsert)
	for _, open := range transports {
		c := open(t, proxy.Addr)
		contains(t, c.do(storeSQL(1, script["sql"].(string)), script), "syntax error at (2, 3)")
		contains(t, c.do(object{"type": "sequence", "sql_id": 1}), "syntax error")
		foreignRowIsIntact(t, c)
	}
}

func TestARejectionIsOneStepsError(t *testing.T) {
	t.Parallel()
	_, proxy := fenced(t, "")
	const opaque = "INSERT INTO notes AS excluded (id, org_id) VALUES (?, 'us') ON CONFLICT DO UPDATE SET body = 'new'"
	for _, open := range transports {
		c := open(t, proxy.Addr)
		answers := c.do(execute("BEGIN"), execute(opaque, 1), batch(object{"stmt": stmt(opaque, 1)}, when(failed(0), "SELECT 'went on'")), execute("COMMIT"))
		contains(t, answers[1], `{"code":"FENCEPROXY_REJECTED","message":"fenceproxy cannot fence this upsert: `)
		contains(t, answers[2], `in the policy lets it through"},null]`)
		contains(t, answers[2], "went on")
		contains(t, answers[3], `"type":"execute"`)
		foreignRowIsIntact(t, c)
	}
	if got := proxy.Metric("fenceproxy_rejections_total", "protocol=libsql"); got != float64(2*len(transports)) {
		t.Errorf("%v rejections", got)
	}
}
