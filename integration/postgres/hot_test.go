package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pg "github.com/jackc/pgx/v5/pgproto3"
	"pgregory.net/rapid"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// prepareAtOnce has the proxy prepare an upsert at its first run, and keep the facts for the whole test.
const prepareAtOnce = "\n[limits]\nprepare_after = 1\ncatalog_ttl = '1h'\n"

const hotUpserts = "fenceproxy_hot_upserts_total"

// twins are two equal databases: one is reached through a proxy, and the other directly.
type twins struct {
	t               testing.TB
	fenced, plain   *bed
	proxy           *testbed.Proxy
	proxied, direct *raw
}

func newTwins(b *bed, policy string) *twins {
	w := &twins{t: b.t, fenced: b, plain: newBed(b.t, b.server), proxy: b.proxy(policy)}
	w.proxied = hijack(b.t, b.connect(w.proxy.Addr))
	w.direct = hijack(b.t, w.plain.connect(b.server.Addr))
	return w
}

// around runs SQL on both databases, where the proxy does not see it.
func (w *twins) around(sql string) {
	w.fenced.exec(sql)
	w.plain.exec(sql)
}

// request sends messages in one write, and spells every reply up to the ReadyForQuery.
func (r *raw) request(script messages) string {
	for _, m := range script {
		r.Send(m)
	}
	check(r.t, r.Flush())
	return r.replies()
}

func (r *raw) replies() string {
	var seen strings.Builder
	for {
		reply, err := r.Receive()
		check(r.t, err)
		switch m := reply.(type) {
		case *pg.ErrorResponse:
			m.Line = 0
			fmt.Fprintf(&seen, "%+v\n", *m)
		case *pg.RowDescription:
			for _, f := range m.Fields {
				fmt.Fprintf(&seen, "%s:%d:%d:%d ", f.Name, min(f.DataTypeOID, 10000), f.TypeModifier, f.Format)
			}
		case *pg.ReadyForQuery:
			return seen.String() + spell(reply)
		default:
			seen.WriteString(spell(reply) + "\n")
		}
	}
}

// differ sends a request to each twin, and describes how the answers differ, if they do.
func (w *twins) differ(proxied, direct messages) string {
	got, want := w.proxied.request(proxied), w.direct.request(direct)
	if got == want {
		return ""
	}
	return fmt.Sprintf("%+v\n got %s\nwant %s", proxied[0], got, want)
}

func (w *twins) same(requests ...messages) {
	w.t.Helper()
	for _, request := range requests {
		if difference := w.differ(request, request); difference != "" {
			w.t.Fatal(difference)
		}
	}
}

func (w *twins) wantEvents(prepared, ran, resent float64) {
	w.t.Helper()
	for event, want := range map[string]float64{"prepared": prepared, "ran": ran, "resent": resent} {
		if got := w.proxy.Metric(hotUpserts, "event="+event); got != want {
			w.t.Errorf("%v upserts %s, want %v", got, event, want)
		}
	}
	if got, want := w.fenced.dump(), w.plain.dump(); got != want {
		w.t.Errorf("the tables differ\n got %s\nwant %s", got, want)
	}
}

func inText(sql string) messages { return messages{query(sql)} }

func asUnnamed(sql string, args ...string) messages {
	return append(unnamedRun(sql, args...), syncMessage)
}

// hotForms send an upsert of docs in each way that the proxy prepares. tail follows ON CONFLICT.
var hotForms = map[string]func(slug, body, tail string) messages{
	"text": func(slug, body, tail string) messages {
		return inText(fmt.Sprintf("INSERT INTO docs (org_id, slug, body) VALUES ('us', '%s', '%s') ON CONFLICT %s", slug, body, tail))
	},
	"unnamed": func(slug, body, tail string) messages {
		return asUnnamed("INSERT INTO docs (org_id, slug, body) VALUES ('us', $1, $2) ON CONFLICT "+tail, slug, body)
	},
}

const setBody = "(slug) DO UPDATE SET body = excluded.body"

// onEachForm runs a test for each form and strategy.
func onEachForm(t *testing.T, test func(w *twins, upsert func(slug, body, tail string) messages)) {
	onEach(t, func(t *testing.T, b *bed) {
		for name, form := range hotForms {
			for _, strategy := range strategies {
				t.Run(name+"/"+strategy, func(t *testing.T) {
					b := b.in(t)
					b.exec(fixture)
					test(newTwins(b, fmt.Sprintf("strategy = %q", strategy)+prepareAtOnce), form)
				})
			}
		}
	})
}

func TestHotUpsertsAnswerAsTheServerDoes(t *testing.T) {
	onEachForm(t, func(w *twins, upsert func(slug, body, tail string) messages) {
		w.around(`ALTER TABLE docs ADD CHECK (body <> 'unchecked'), ADD UNIQUE (body) DEFERRABLE INITIALLY DEFERRED`)
		tails := []string{setBody, setBody + " RETURNING *", setBody + " WHERE false RETURNING id", "(slug) DO NOTHING RETURNING slug"}
		for i, tail := range tails {
			fresh := fmt.Sprint("new", i)
			w.same(upsert(fresh, fresh, tail), upsert("ours", "ours"+fresh, tail), upsert("a", "unchecked", tail))
			// The commit fails, after the rows and in a Query with no tag.
			w.same(upsert("b", fresh, tail))

			got, want := w.proxied.request(upsert("theirs", "x", tail)), w.direct.request(upsert("theirs", "x", "(id) DO NOTHING"))
			_, got, _ = strings.Cut(got, "{Severity")
			_, want, _ = strings.Cut(want, "{Severity")
			if got != want || !strings.Contains(got, "23505") {
				w.t.Fatalf("%s at a foreign row\n got %s\nwant %s", tail, got, want)
			}
		}
		w.wantEvents(4, 20, 0)
		if got := w.proxy.Metric("fenceproxy_upserts_total"); got != 20 {
			w.t.Errorf("%v upserts were counted, want 20", got)
		}
	})
}

func TestHotUpsertsSurviveTheirLoss(t *testing.T) {
	onEachForm(t, func(w *twins, upsert func(slug, body, tail string) messages) {
		w.around("CREATE FUNCTION sweep() RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE 'DEALLOCATE ALL'; END$$")
		run := upsert("ours", "new", setBody+" RETURNING *")
		w.same(run, inText("DEALLOCATE ALL"), run, asUnnamed("DISCARD ALL"), run)
		w.wantEvents(3, 3, 0)
		w.same(inText("ALTER TABLE docs ADD more int DEFAULT 1"), run)
		w.wantEvents(4, 4, 0)

		// The proxy sees neither of these, and learns of them from the server.
		w.same(inText("SELECT sweep()"), run, run)
		w.wantEvents(5, 5, 1)
		w.around("ALTER TABLE docs DROP more")
		w.same(run, run)
		w.wantEvents(6, 6, 2)
		if got := w.proxy.Metric("fenceproxy_upserts_total"); got != 8 {
			w.t.Errorf("%v upserts were counted, want 8", got)
		}

		// In a transaction a lost statement could not be sent again, so none is used there.
		w.same(inText("BEGIN"), inText("SELECT sweep()"), run, inText("COMMIT"))
		w.wantEvents(6, 6, 2)
	})
}

func TestHotTrailers(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		for policy, tail := range map[string]string{`strategy = "verify"`: setBody, `strategy = "inline"`: "(slug) DO NOTHING"} {
			b.exec(fixture)
			w := newTwins(b, policy+prepareAtOnce)
			w.around("CREATE FUNCTION sweep(name) RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE format('DEALLOCATE %I', $1); END$$")
			bind := func(slug, rev string) messages { return append(namedRun("s", slug, rev), syncMessage) }
			sql := "INSERT INTO docs (org_id, slug, rev) VALUES ('us', $1, $2) ON CONFLICT " + tail + " RETURNING slug"
			w.same(asUnnamed("SELECT 'kept'"), messages{&pg.Parse{Name: "s", Query: sql}, syncMessage})
			w.same(bind("new", "1"), bind("ours", "1"), bind("ours", "malformed"), append(namedRun(""), syncMessage), bind("ours", "1"))
			w.wantEvents(1, 3, 0)

			w.proxied.request(inText("SELECT sweep(name::name) FROM pg_prepared_statements WHERE name <> 's'"))
			w.same(bind("ours", "1"), bind("ours", "1"))
			if got := w.proxied.request(bind("theirs", "1")); !strings.Contains(got, "23505") {
				t.Errorf("%s at a foreign row gave %s", tail, got)
			}
			w.wantEvents(2, 5, 1)
		}
	})
}

func TestHotUpsertsFollowAReload(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(`mode = "observe"` + prepareAtOnce)
	conn := b.connect(proxy.Addr)
	check(t, run(t, conn, mend))
	check(t, proxy.Reload(policyText(b.server.Listener(), prepareAtOnce)))
	wantCode(t, run(t, conn, steal), "23505")
	check(t, proxy.Reload(policyText(b.server.Listener(), "[limits]\nprepare_after = 0")))
	for range 10 {
		wantCode(t, run(t, conn, steal), "23505")
	}
	check(t, proxy.AwaitMetric(2, hotUpserts, "event=ran"))
	b.theirsIsIntact()
}

// A prepared statement would keep its parameter's old type, and lose a part of the value with no error.
func TestHotUpsertsSeeANewColumnType(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		w := newTwins(b, prepareAtOnce)
		for _, change := range [][3]string{
			{"date", "timestamp", "2021-03-04 05:06:07"},
			{"timestamp", "timestamptz", "2021-03-04 05:06:07+09"},
			{"real", "double precision", "0.123456789012"},
			{"text", "jsonb", "{ }"},
		} {
			const head, tail = "INSERT INTO docs (org_id, slug, more) VALUES ('us', 'ours', ", ") ON CONFLICT (slug) DO UPDATE SET more = excluded.more"
			for _, run := range []messages{inText(head + "'" + change[2] + "'" + tail), asUnnamed(head+"$1"+tail, change[2])} {
				w.same(inText("ALTER TABLE docs DROP IF EXISTS more, ADD more "+change[0]), run)
				w.around(fmt.Sprintf("ALTER TABLE docs ALTER more TYPE %s USING NULL", change[1]))
				w.same(run, inText("SELECT more FROM docs WHERE id = 2"))
			}
		}
		w.wantEvents(8, 8, 8)
	})
}

func TestUpsertsThatAreNotPrepared(t *testing.T) {
	const head = "INSERT INTO docs (org_id, slug) VALUES ('us', 'ours') ON CONFLICT (slug) DO UPDATE SET "
	w := newTwins(onOne(t), prepareAtOnce)
	w.around("ALTER TABLE docs ADD short varchar(3), ADD span interval year; CREATE SCHEMA side")
	w.same(
		inText(head+"short = 'too long'"),
		inText("INSERT INTO docs (org_id, slug, short) VALUES ('us', 'a', 'too long') ON CONFLICT (slug) DO UPDATE SET rev = 1"),
		inText(head+"span = '2'"),
		inText(head+"created_at = docs.created_at WHERE docs.created_at < 'tomorrow'"),
		inText(head+"rev = 1 WHERE docs.created_at < '03/05/2021'"),
		inText(head+"rev = 1 RETURNING rev AS "+strings.Repeat("long", 20)),
		inText(head+"body = current_query() WHERE false"),
		inText(head+"body = $1"),
		asUnnamed(head+"rev = 1 / $1", "0"),
		asUnnamed(head+"body = $2, rev = 1", "one value"),
		inText("INSERT INTO tags VALUES ('go', 2) ON CONFLICT (name) DO UPDATE SET uses = 2"),
		inText(mend+"; SELECT 1"),
		slices.Concat(unnamedRun(mend), asUnnamed("SELECT 1")),
		inText("SET search_path = side, public"), inText(mend), inText("RESET search_path"),
		inText("CREATE TRIGGER same BEFORE UPDATE ON docs FOR EACH ROW EXECUTE PROCEDURE suppress_redundant_updates_trigger()"), inText(mend),
		inText("SELECT nextval('docs_id_seq')"),
	)
	w.wantEvents(0, 0, 0)
}

func TestUnnamedStatementOutlivesItsHotRun(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		w := newTwins(b, prepareAtOnce)
		hot := asUnnamed(upsert+" RETURNING body", "us", "ours", "first")
		again := append(namedRun("", "us", "ours", "again"), syncMessage)
		other := asUnnamed("SELECT $1::text, $2::text, $3::text", "a", "b", "c")
		w.same(other, hot, again, hot, messages{&pg.Describe{ObjectType: 'S'}, syncMessage})
		// A Query drops it, and so does a Parse that fails.
		w.same(other, inText(mend), again, hot, asUnnamed("SELECT missing"), again)
		w.same(hot)
		if got := w.proxied.request(append(namedRun("", "us", "theirs", "again"), syncMessage)); !strings.Contains(got, "23505") {
			t.Errorf("bound again at a foreign row, it gave %s", got)
		}
		w.fenced.theirsIsIntact()
		check(t, w.proxy.AwaitMetric(5, hotUpserts, "event=ran"))
	})
}

func TestHotUpsertWaitsForALockAsTheServerDoes(t *testing.T) {
	onEachForm(t, func(w *twins, upsert func(slug, body, tail string) messages) {
		run := upsert("ours", "new", setBody)
		for _, timeout := range []string{"lock_timeout", "statement_timeout"} {
			w.same(run, inText("SET "+timeout+" = 200"))
			w.around("BEGIN; LOCK docs IN SHARE MODE")
			w.same(run)
			w.around("COMMIT")
			// On a busy machine the timeout may land on this statement too.
			for _, session := range []*raw{w.proxied, w.direct} {
				eventually(w.t, "the reset", func() bool { return strings.Contains(session.request(inText("RESET "+timeout)), "CommandComplete") })
			}
		}
		w.wantEvents(2, 4, 0)
	})
}

// The upsert has waited behind the DDL, so no notice of it could have come in time.
func TestHotUpsertBehindAChangeOfType(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy(prepareAtOnce)
	session := hijack(t, b.connect(proxy.Addr))
	const sql = "INSERT INTO docs (org_id, slug, rev, body) VALUES ('us', 'ours', 1, '{ }') ON CONFLICT (slug) DO UPDATE SET body = excluded.body"
	session.request(inText(sql))
	b.exec("BEGIN; ALTER TABLE docs ALTER body TYPE char(3) USING NULL")
	session.Send(query(sql))
	check(t, session.Flush())
	observer := b.connect(b.server.Addr)
	eventually(t, "the waiting upsert in pg_stat_activity", func() bool {
		const waiting = "datname = current_database() AND wait_event_type = 'Lock' AND state = 'active' AND query LIKE 'INSERT INTO docs%'"
		return valueOn(t, observer, "SELECT count(*) FROM pg_stat_activity WHERE "+waiting) == "1"
	})
	b.exec("COMMIT")
	if got := session.replies(); !strings.HasPrefix(got, "CommandComplete") {
		t.Errorf("the upsert gave %s", got)
	}
	check(t, proxy.AwaitMetric(1, hotUpserts, "event=resent"))
}

func TestHotUpsertsAreBounded(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("[limits]\ncatalog_ttl = '1h'")
	conn := b.connect(proxy.Addr)
	held := func() string { return valueOn(t, conn, "SELECT count(*) FROM pg_prepared_statements") }
	for range 4 {
		check(t, run(t, conn, mend))
	}
	if got := held(); got != "0" {
		t.Errorf("the server holds %s statements before the fifth run", got)
	}
	for shape := range 40 {
		for range 5 {
			check(t, run(t, conn, fmt.Sprint(mend, ", rev = docs.rev + ", shape)))
		}
	}
	if got := held(); got != "32" {
		t.Errorf("the server holds %s statements, want 16 and their canaries", got)
	}
	// DDL outdates them, and a new shape takes a place.
	check(t, run(t, conn, "ALTER TABLE docs ADD more int"))
	for range 5 {
		check(t, run(t, conn, mend+", more = 1"))
	}
	check(t, proxy.AwaitMetric(17, hotUpserts, "event=prepared"))
	if got := held(); got != "32" {
		t.Errorf("the server holds %s statements after DDL", got)
	}
}

func TestLiftedLiteralsMeanWhatTheyDid(t *testing.T) {
	types := []string{
		"smallint", "integer", "bigint", "numeric", "numeric(4,2)", "real", "double precision", "boolean", "text", "varchar(4)", "char(4)",
		"date", "timestamptz(0)", "interval", "interval day", "uuid", "jsonb", "bytea", "int[]", "varchar(2)[]", "bit(2)", "money",
	}
	literals := []string{
		"0", "-0", "7", "- 7", "007", "1.5", "-0.0", "99.995", "99.99", "5.", "32768", "-2147483648", "2147483648", "9223372036854775808", "1e3",
		"true", "FALSE", "NULL", "DEFAULT", "''", "'1'", "' 1 '", "'1.5'", "'t'", "'10'", "'it''s'", "'a'\n'b'", "'éééé'", "'abcd  '", "'abcde'", `'\x01'`, `E'\n'`,
		"'{1,2}'", "'{123}'", "'{}'::jsonb", "'2021-03-04 05:06:07.8+09'", "'2021-03-04'::date", "'12'::int", "'abcde'::text", "'{1}'::int[]", "'\xff'",
		"'a0eebc999c0b4ef8bb6d6bb9bd380a11'", "'a0eebc999c0b4ef8bb6d6bb9bd380a11'::uuid",
	}
	seedProperties(t)
	onEach(t, func(t *testing.T, b *bed) {
		w := newTwins(b, prepareAtOnce)
		for i, typ := range types {
			w.around(fmt.Sprintf("ALTER TABLE docs ADD c%d %s", i, typ))
		}
		// A generic plan is what differs most from a fresh one.
		if b.server.Release.Is("postgres>=12") {
			w.same(inText("SET plan_cache_mode = force_generic_plan"))
		}
		if b.server.Release.Is("postgres>=13") {
			w.same(inText("SET log_parameter_max_length_on_error = -1"))
		}
		rapid.Check(t, func(rt *rapid.T) {
			// Each run has all the places to itself.
			w.same(inText("DEALLOCATE ALL"))
			for range 8 {
				column := fmt.Sprint("c", rapid.IntRange(0, len(types)-1).Draw(rt, "column"))
				literal := rapid.SampledFrom(literals).Draw(rt, "literal")
				slug := rapid.SampledFrom([]string{"ours", "a", "b"}).Draw(rt, "slug")
				sql := rapid.SampledFrom([]string{
					"INSERT INTO docs (org_id, slug, %[1]s) VALUES ('us', '%[2]s', %[3]s) ON CONFLICT (slug) DO UPDATE SET %[1]s = excluded.%[1]s",
					"INSERT INTO docs (org_id, slug, %[1]s) VALUES ('us', '%[2]s', %[3]s), ('us', 'c', NULL) ON CONFLICT (slug) DO NOTHING",
					"INSERT INTO docs (org_id, slug) VALUES ('us', '%[2]s') ON CONFLICT (slug) DO UPDATE SET %[1]s = %[3]s",
				}).Draw(rt, "form")
				request := inText(fmt.Sprintf(sql+" RETURNING id, %[1]s", column, slug, literal))
				if difference := w.differ(request, request); difference != "" {
					rt.Fatal(difference)
				}
			}
			w.same(inText("SELECT * FROM docs ORDER BY id"), inText("DELETE FROM docs WHERE id > 3"), inText("SELECT nextval('docs_id_seq')"))
		})
		if ran := w.proxy.Metric(hotUpserts, "event=ran"); ran < 100 {
			t.Errorf("only %v statements ran as prepared", ran)
		}
	})
}
