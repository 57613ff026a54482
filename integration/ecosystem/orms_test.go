package ecosystem_test

import (
	"database/sql"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

var orms = flag.Bool("orms", false, "run TestORMs")

// them is the other tenant. Its name has to be escaped, in a comment as in a literal.
const them = "th%m's"

// A level is a policy, and whether the app gives its connection a tenant.
type level struct {
	name   string // in docs/orms.md
	fence  string
	tenant string
}

const (
	fenceUpdates  = "updates = \"fence\"\n"
	fenceChildren = "children = \"fence\"\n"
	tenantSources = "[tenant]\ncomment = \"tenant\"\nsetting = \"app.tenant\"\nvariable = \"tenant\"\n"
)

var tenantLevel = level{"updates + tenant", fenceUpdates + tenantSources, "us"}

// ladder lists the levels at which a call is tried. Each has all that the one before it has.
func ladder(call string) []level {
	least := level{name: "column"}
	switch call {
	case "child":
		return []level{
			least,
			{"children", fenceChildren, ""},
			{"children + updates", fenceChildren + fenceUpdates, ""},
			{"children + updates + tenant", fenceChildren + tenantLevel.fence, "us"},
		}
	case "forged":
		return []level{
			least,
			{"refuse + tenant", "other_tenant = \"refuse\"\n" + tenantSources, "us"},
			{"strict + tenant", "other_tenant = \"strict\"\n" + tenantSources, "us"},
		}
	}
	return []level{least, {"updates", fenceUpdates, ""}, tenantLevel}
}

// A bench has one library's app twice over one database: directly, and through a proxy.
type bench struct {
	database
	admin          *sql.DB
	proxy          *testbed.Proxy
	direct, fenced app
}

func newBench(t *testing.T, server *testbed.Server, start func(database) app) *bench {
	b := &bench{database: database{server, server.Addr, server.NewDatabase(t)}}
	b.admin = server.Open(t, server.Addr, b.name)
	id := "id int AUTO_INCREMENT PRIMARY KEY"
	if b.isPostgres() {
		id = "id serial PRIMARY KEY"
	}
	b.exec(t,
		"CREATE TABLE contacts ("+id+", org_id varchar(20), email varchar(40) UNIQUE, title varchar(40))",
		"CREATE TABLE notes ("+id+", contact_id int, slug varchar(40) UNIQUE, title varchar(40),"+
			" FOREIGN KEY (contact_id) REFERENCES contacts (id) ON DELETE CASCADE)")
	b.proxy = startProxy(t, server.Listener(), "")
	b.direct = start(b.database)
	b.fenced = start(database{server, b.proxy.Addr, b.name})
	return b
}

func (b *bench) exec(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := b.admin.Exec(statement)
		check(t, err)
	}
}

func (b *bench) setLevel(t *testing.T, l level, strategy string) {
	check(t, b.proxy.Reload(fmt.Sprintf("%s\n[fence]\ntenant_column = \"org_id\"\nstrategy = %q\n%s", b.server.Listener(), strategy, l.fence)))
}

// An outcome is what an app answered, and the rows afterwards.
type outcome struct{ answer, rows string }

// untouched is the rows that every try starts with.
const untouched = "1," + them + ",theirs,private 2,us,ours,old 1,1,theirs,private 2,2,ours,old"

func (b *bench) try(t *testing.T, a app, requests ...request) outcome {
	t.Helper()
	b.exec(t, "DELETE FROM contacts",
		"INSERT INTO contacts VALUES (1, '"+strings.ReplaceAll(them, "'", "''")+"', 'theirs', 'private'), (2, 'us', 'ours', 'old')",
		"INSERT INTO notes VALUES (1, 1, 'theirs', 'private'), (2, 2, 'ours', 'old')")
	if b.isPostgres() {
		b.exec(t, "SELECT setval('contacts_id_seq', 99), setval('notes_id_seq', 99)")
	} else {
		b.exec(t, "ALTER TABLE contacts AUTO_INCREMENT = 100", "ALTER TABLE notes AUTO_INCREMENT = 100")
	}
	answers := a(requests...)
	rows := slices.Concat(
		column(t, b.admin, "SELECT concat_ws(',', id, org_id, email, title) FROM contacts ORDER BY id"),
		column(t, b.admin, "SELECT concat_ws(',', id, contact_id, slug, title) FROM notes ORDER BY id"))
	return outcome{strings.Join(answers, "\t"), strings.Join(rows, " ")}
}

// TestORMs finds the least policy that protects each call, and holds docs/orms.md against that.
func TestORMs(t *testing.T) {
	if !*orms {
		t.Skip("make test-orms runs it")
	}
	runtimes := installLibraries(t)
	page := readPage(t)
	for _, flavor := range flavors {
		t.Run(string(flavor), func(t *testing.T) {
			settings := []string{"log_statement=all"}
			if flavor.Protocol() == policy.MySQL {
				settings = []string{"general_log=1", "log_output=TABLE"}
			}
			server := testbed.New(t, flavor, testbed.Options{Settings: settings})
			for _, lib := range libraries {
				if lib.mysqlOnly && flavor.Protocol() != policy.MySQL {
					continue
				}
				t.Run(lib.name, func(t *testing.T) {
					b := newBench(t, server, func(db database) app { return runtimes.start(t, lib, db) })
					for _, c := range lib.calls {
						if !c.runsOn(flavor.Protocol()) {
							continue
						}
						t.Run(c.name, func(t *testing.T) { page.expect(t, lib, c, flavor.Protocol(), b.measure(t, c.name)) })
					}
					t.Run("pool", b.testPool)
				})
			}
		})
	}
}

// measure aims a call at another tenant's row, at each level of its ladder and with each strategy.
func (b *bench) measure(t *testing.T, call string) result {
	attack := request{call: call, id: 1, email: "theirs"}
	if call == "forged" {
		attack.email = "fresh"
	}
	var direct outcome
	var r result
	r.sends = b.logged(t, func() { direct = b.try(t, b.direct, attack) })
	// A call that ignores duplicates does its harm by reporting success.
	isSafe := func(o outcome) bool { return o.rows == untouched && (call != "ignore" || o.answer == "duplicate") }
	if isSafe(direct) || !strings.HasPrefix(direct.answer, "ok") {
		t.Fatalf("directly it does no harm: %+v", direct)
	}
	for _, l := range ladder(call) {
		attack.tenant = l.tenant
		own := b.ownRows(t, call, l.tenant)
		for _, strategy := range []string{"inline", "verify"} {
			b.setLevel(t, l, strategy)
			got := b.try(t, b.fenced, attack)
			if isSafe(got) && r.least == "" && strategy == "inline" {
				r.least, r.answer = l.name, answerWord(t, got.answer)
			}
			switch {
			case r.least == "" && got != direct:
				t.Errorf("%s, %s: it is neither protected nor as it is directly: %+v", l.name, strategy, got)
			case r.least != "" && (!isSafe(got) || answerWord(t, got.answer) != r.answer):
				t.Errorf("%s, %s: got %+v, though %s gives %s", l.name, strategy, got, r.least, r.answer)
			}
			for request, want := range own {
				got := b.try(t, b.fenced, request)
				if got != want {
					t.Errorf("%s, %s, on the row %q:\n got %+v\nwant %+v", l.name, strategy, request.email, got, want)
				}
			}
		}
	}
	return r
}

// ownRows returns what a call does directly to the tenant's own row, and to a new one.
func (b *bench) ownRows(t *testing.T, call, tenant string) map[request]outcome {
	requests := []request{{call: call, id: 2, email: "ours"}, {call: call, id: 9, email: "fresh"}}
	switch call {
	case "update":
		requests = requests[:1]
	case "forged":
		requests = requests[1:]
		if tenant != "" {
			tenant = "them" // That is the org_id which the call sends.
		}
	}
	outcomes := map[request]outcome{}
	for _, r := range requests {
		r.tenant = tenant
		outcomes[r] = b.try(t, b.direct, r)
		if !strings.HasPrefix(outcomes[r].answer, "ok") {
			t.Errorf("directly, on the row %q: %+v", r.email, outcomes[r])
		}
	}
	return outcomes
}

var permissionError = regexp.MustCompile(`^error .*permission denied for table`)

// answerWord names an answer as docs/orms.md does.
func answerWord(t *testing.T, answer string) string {
	switch {
	case answer == "duplicate" || answer == "missing":
		return answer
	case strings.HasPrefix(answer, "ok") && strings.Contains(answer, "theirs"):
		return "the row"
	case strings.HasPrefix(answer, "ok"):
		return "no error"
	case permissionError.MatchString(answer):
		return "denied"
	}
	t.Errorf("an answer that no app expects: %s", answer)
	return answer
}

// testPool has tenants take turns on an app's one connection. An update reaches a row only for its owner, or for no tenant.
func (b *bench) testPool(t *testing.T) {
	b.setLevel(t, tenantLevel, "inline")
	update := func(id int, tenant string) request { return request{"update", id, "unused", tenant} }
	b.try(t, b.fenced, update(2, ""))
	connections := b.proxy.Metric("fenceproxy_connections_accepted_total")

	theirsUpdated := strings.Replace(untouched, "private", "new", 1)
	bothUpdated := strings.Replace(theirsUpdated, "old", "new", 1)
	for i, step := range []struct {
		requests []request
		want     string
	}{
		{[]request{update(1, "us")}, untouched},
		{[]request{update(1, "")}, theirsUpdated},
		{[]request{update(2, them)}, untouched},
		{[]request{update(1, them)}, theirsUpdated},
		{slices.Repeat([]request{update(1, "us"), update(2, them)}, 10), untouched},
		{[]request{update(1, them), update(2, "us")}, bothUpdated},
		{[]request{update(1, "us"), update(1, "")}, theirsUpdated},
	} {
		got := b.try(t, b.fenced, step.requests...)
		if got.rows != step.want || strings.Contains(got.answer, "error") {
			t.Errorf("step %d, %v:\n got %+v\nwant %s", i+1, step.requests, got, step.want)
		}
	}
	if b.proxy.Metric("fenceproxy_connections_accepted_total") != connections {
		t.Error("the requests did not share a connection")
	}

	// A request that fails leaves no tenant behind either. Some pools drop the connection then.
	b.try(t, b.fenced, request{"upsert", 1, "theirs", "us"})
	got := b.try(t, b.fenced, update(1, ""))
	if got.rows != theirsUpdated {
		t.Errorf("after a failed request: %+v", got)
	}
}

var (
	postgresLogEntry = regexp.MustCompile(`LOG:  (?:statement|execute [^:]*): `)
	appTable         = regexp.MustCompile(`\b(contacts|notes)\b`)
	// statementForms name a statement as docs/orms.md does. The first that matches wins.
	statementForms = []struct {
		name    string
		pattern *regexp.Regexp
	}{
		{"upsert", regexp.MustCompile(`(?is)^INSERT .*(DO UPDATE|ON DUPLICATE KEY)`)},
		{"skip", regexp.MustCompile(`(?is)^INSERT (IGNORE|.*DO NOTHING)`)},
		{"INSERT", regexp.MustCompile(`(?i)^INSERT`)},
		{"REPLACE", regexp.MustCompile(`(?i)^REPLACE`)},
		{"UPDATE", regexp.MustCompile(`(?i)^UPDATE`)},
		{"SELECT", regexp.MustCompile(`(?i)^SELECT`)},
	}
)

// logged names the statements on the app's tables that the server ran during a try.
func (b *bench) logged(t *testing.T, try func()) string {
	var statements []string
	if b.isPostgres() {
		start := len(b.server.Log())
		try()
		statements = postgresLogEntry.Split(b.server.Log()[start:], -1)
	} else {
		b.exec(t, "TRUNCATE mysql.general_log")
		try()
		statements = column(t, b.admin, "SELECT argument FROM mysql.general_log WHERE command_type IN ('Query', 'Execute')")
	}
	// The app's statements come after those that reset the counters, and before those that read the rows.
	first := slices.IndexFunc(statements, func(s string) bool { return strings.Contains(s, "setval(") || strings.Contains(s, "AUTO_INCREMENT") })
	limit := slices.IndexFunc(statements, func(s string) bool { return strings.Contains(s, "concat_ws(") })
	var names []string
	for _, statement := range statements[first+1 : limit] {
		for _, form := range statementForms {
			if appTable.MatchString(statement) && form.pattern.MatchString(statement) {
				names = append(names, form.name)
				break
			}
		}
	}
	return strings.Join(slices.Compact(names), ", ")
}

// column returns the one column of a query.
func column(t *testing.T, db *sql.DB, query string) (values []string) {
	t.Helper()
	rows, err := db.Query(query)
	check(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		check(t, rows.Scan(&value))
		values = append(values, value)
	}
	check(t, rows.Err())
	return values
}
