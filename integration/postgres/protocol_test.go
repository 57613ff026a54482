package postgres_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/jackc/pgx/v5/pgproto3"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A raw is a session that sends single messages.
type raw struct {
	t    testing.TB
	conn net.Conn
	*pg.Frontend
}

func hijack(t testing.TB, conn *pgconn.PgConn) *raw {
	// After a slow write pgconn reads in the background, and would take the next reply's first bytes with it.
	check(t, conn.SyncConn(patience(t)))
	taken, err := conn.Hijack()
	check(t, err)
	t.Cleanup(func() { _ = taken.Conn.Close() })
	check(t, taken.Conn.SetDeadline(time.Now().Add(time.Minute)))
	return &raw{t, taken.Conn, pg.NewFrontend(taken.Conn, taken.Conn)}
}

type (
	messages = []pg.FrontendMessage
	// until is a step of a script: read up to a message of this type.
	until struct {
		pg.FrontendMessage
		reply string
	}
)

var (
	syncMessage = &pg.Sync{}
	flush       = &pg.Flush{}
	ready       = until{reply: "ReadyForQuery"}
)

func query(sql string) pg.FrontendMessage { return &pg.Query{String: sql} }

func unnamedRun(sql string, args ...string) messages {
	return messages{&pg.Parse{Query: sql}, &pg.Bind{Parameters: params(args...)}, &pg.Describe{ObjectType: 'P'}, &pg.Execute{}}
}

func namedRun(name string, args ...string) messages {
	return messages{&pg.Bind{PreparedStatement: name, Parameters: params(args...)}, &pg.Execute{}}
}

// play sends the script, and returns every reply up to the end of one more query.
// A ParameterStatus may come at any point, so each is listed with the next ReadyForQuery, where PostgreSQL 14 sends it.
func (r *raw) play(script messages) string {
	var seen, settings strings.Builder
	for _, m := range append(slices.Clone(script), query("SELECT 'in step'"), until{reply: "DataRow [in step]"}, ready) {
		stop, ok := m.(until)
		if !ok {
			r.Send(m)
			continue
		}
		check(r.t, r.Flush())
		for line := ""; !strings.HasPrefix(line, stop.reply); {
			reply, err := r.Receive()
			if err != nil {
				r.t.Fatalf("%v after:\n%s", err, &seen)
			}
			line = spell(reply)
			switch reply.(type) {
			case *pg.ParameterStatus:
				settings.WriteString(line + "\n")
			case *pg.ReadyForQuery:
				seen.WriteString(settings.String() + line + "\n")
				settings.Reset()
			default:
				seen.WriteString(line + "\n")
			}
		}
	}
	return seen.String()
}

func spell(m pg.BackendMessage) string {
	name := strings.TrimPrefix(fmt.Sprintf("%T", m), "*pgproto3.")
	switch m := m.(type) {
	case *pg.ErrorResponse:
		return fmt.Sprint(name, " ", m.Code, " ", m.Message, " ", m.Detail, " ", m.Position)
	case *pg.NoticeResponse:
		return name + " " + m.Message
	case *pg.NotificationResponse:
		return name + " " + m.Payload
	case *pg.RowDescription:
		return fmt.Sprint(name, " ", len(m.Fields))
	case *pg.DataRow:
		return fmt.Sprintf("%s %s", name, m.Values)
	}
	return fmt.Sprintf("%s %+v", name, m)
}

// protocolScripts takes the statements that differ between the proxy and the twin.
func protocolScripts(refused, skipped func(values string) string) map[string]messages {
	const (
		own      = "INSERT INTO docs (org_id, slug) VALUES ('us', $1), ('us', 'ours'), ('us', $1 || '2') ON CONFLICT (slug) DO UPDATE SET rev = docs.rev + 1 RETURNING slug"
		quiet    = "INSERT INTO docs (org_id, slug) VALUES ('us', $1), ('us', 'ours'), ('us', $1 || '2') ON CONFLICT DO NOTHING RETURNING slug"
		other    = "INSERT INTO tags VALUES ($1)"
		copyTags = "COPY tags FROM STDIN"
	)
	data, done := &pg.CopyData{Data: []byte("copied\t1\n")}, &pg.CopyDone{}
	one := func(m ...pg.FrontendMessage) messages { return m }
	scripts := map[string]messages{
		"an error skips to the Sync": slices.Concat(unnamedRun(other, "a"), unnamedRun(refused("'theirs'")), unnamedRun(own, "b"),
			one(query("SELECT 'skipped'"), syncMessage), unnamedRun(own, "c"), one(syncMessage)),
		"a refused DO NOTHING skips to the Sync": slices.Concat(unnamedRun(other, "a"), unnamedRun(skipped("'theirs'")),
			unnamedRun(other, "b"), one(syncMessage), unnamedRun(other, "c"), one(syncMessage)),
		"an earlier error skips the upsert": slices.Concat(unnamedRun("SELECT 1/0"), unnamedRun(own, "a"), unnamedRun(quiet, "b"),
			one(query(mend), syncMessage), unnamedRun(quiet, "c"), one(syncMessage)),
		"a later error takes the upsert back": slices.Concat(unnamedRun(own, "a"), unnamedRun(quiet, "b"), unnamedRun("SELECT 1/0"), one(syncMessage)),
		"a Query ends an open batch":          slices.Concat(unnamedRun(quiet, "a"), one(query(mend+"; SELECT 1")), unnamedRun(own, "b"), one(query("SELECT 2; SELECT 3"), query(""))),
		"BEGIN adopts an open batch": slices.Concat(unnamedRun(quiet, "a"), unnamedRun("BEGIN"), unnamedRun(own, "b"),
			one(syncMessage, query("ROLLBACK"))),
		"BEGIN and COMMIT in a pipeline": slices.Concat(unnamedRun("BEGIN"), unnamedRun(quiet, "a"), unnamedRun("COMMIT"), unnamedRun(own, "b"),
			unnamedRun("SAVEPOINT s"), one(syncMessage)),
		"Flush shows results before the Sync": slices.Concat(unnamedRun(own, "a"), one(flush, until{reply: "CommandComplete"}),
			unnamedRun(quiet, "b"), one(flush, until{reply: "CommandComplete"}), unnamedRun(refused("'theirs'")), one(flush, until{reply: "ErrorResponse"}, syncMessage)),
		"the unnamed statement survives": slices.Concat(one(&pg.Parse{Query: other}, &pg.Parse{Name: "s", Query: quiet}), namedRun("s", "a"),
			one(syncMessage), namedRun("", "b"), one(syncMessage)),
		"parameter types are the server's": one(&pg.Parse{Name: "s", Query: "INSERT INTO docs (org_id, slug) VALUES ($1, $2) " +
			"ON CONFLICT (slug) DO UPDATE SET id = $3, (created_at, body) = ($4, $5), org_id = $1 WHERE $6"},
			&pg.Describe{ObjectType: 'S', Name: "s"}, syncMessage),
		"binary parameters": one(&pg.Parse{Query: "INSERT INTO docs (id, org_id) VALUES ($1, 'us') ON CONFLICT DO NOTHING RETURNING id", ParameterOIDs: []uint32{21}},
			&pg.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 2}}, ResultFormatCodes: []int16{1}}, &pg.Execute{}, syncMessage),
		"a failed Parse leaves the name to its owner": slices.Concat(one(&pg.Parse{Name: "s", Query: other}, syncMessage,
			&pg.Parse{Name: "s", Query: quiet}, syncMessage, query("ALTER TABLE docs RENAME org_id TO owner")), namedRun("s", "a"), one(syncMessage)),
		"a closed statement stays closed": slices.Concat(one(&pg.Parse{Name: "s", Query: own}, &pg.Close{ObjectType: 'S', Name: "s"}, syncMessage,
			&pg.Parse{Name: "t", Query: own}, syncMessage, query("DISCARD ALL"), query("ALTER TABLE docs RENAME org_id TO owner")),
			namedRun("s", "a"), one(syncMessage), namedRun("t", "a"), one(syncMessage, query("SELECT count(*) FROM pg_prepared_statements"))),
		"the proxy leaves no statement behind": slices.Concat(unnamedRun(quiet, "a"), unnamedRun("SELECT count(*) FROM pg_prepared_statements"), one(syncMessage)),
		"a setting changes within a pipeline": slices.Concat(unnamedRun("SET escape_string_warning = off"), unnamedRun("SET standard_conforming_strings = off"),
			unnamedRun(refused(`left('theirs\') --', 6)`)), one(syncMessage)),
		"a setting changes in an unanswered query": one(query("SET escape_string_warning = off; SET standard_conforming_strings = off"),
			query(refused(`left('theirs\') --', 6)`))),
		"Shift JIS hides a backslash": one(query("SET client_encoding = SJIS"), ready, query(refused("left(E'theirs\x95\x5c', 6)")),
			query("CREATE TABLE \x95\x5c\x83\x41 (id int PRIMARY KEY, org_id text, \x83\x41 int)"),
			query("INSERT INTO \x95\x5c\x83\x41 VALUES (1, 'us') ON CONFLICT (id) DO UPDATE SET \x83\x41 = 1 RETURNING nope")),
		"notifications": slices.Concat(one(query("LISTEN c")), unnamedRun("NOTIFY c, 'first'"), unnamedRun(quiet, "a"), one(syncMessage, query("NOTIFY c, 'second'"))),
		"COPY out":      one(query("COPY (" + strings.ReplaceAll(own, "$1", "'a'") + ") TO STDOUT")),
		"COPY in": slices.Concat(one(query(copyTags), syncMessage, data, flush, done), unnamedRun(own, "a"), one(syncMessage,
			query(copyTags), &pg.CopyFail{Message: "no"})),
		"COPY in, extended": slices.Concat(unnamedRun(copyTags), one(syncMessage, until{reply: "CopyInResponse"}, data, done, syncMessage),
			unnamedRun(quiet, "a"), unnamedRun(copyTags), one(syncMessage, data, done, syncMessage), unnamedRun(own, "b"), one(syncMessage)),
		"COPY in that never starts": slices.Concat(unnamedRun("COPY nowhere FROM STDIN"), one(syncMessage, data, done), unnamedRun(own, "a"), one(syncMessage)),
		"COPY in within a script that is cut": one(query(strings.ReplaceAll(quiet, "$1", "'a'")+"; "+copyTags+"; CREATE TEMP TABLE t (); "+mend),
			until{reply: "CopyInResponse"}, data, done),
		"a statement that is fenced anew keeps its types": one(&pg.Parse{Name: "s", Query: "INSERT INTO docs VALUES ($1, 'us') ON CONFLICT (id) DO UPDATE SET id = $1"},
			&pg.Parse{Name: "all", Query: "INSERT INTO docs VALUES (2, 'us') ON CONFLICT (id) DO UPDATE SET id = 2 RETURNING *"},
			syncMessage, query("ALTER TABLE docs ALTER id TYPE bigint"),
			&pg.Bind{PreparedStatement: "s", ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 0, 0, 2}}}, &pg.Execute{}, syncMessage,
			&pg.Bind{PreparedStatement: "all"}, &pg.Execute{}, syncMessage, query("DEALLOCATE \"all\"")),
		"COPY data follows a DO block in the buffer": one(query(copyTags+"; ALTER TABLE tags ADD x int; DO $$ BEGIN MERGE INTO docs USING (SELECT 2 AS n) s ON id = n "+
			"WHEN MATCHED THEN UPDATE SET rev = 1 WHEN NOT MATCHED THEN INSERT VALUES (n, 'us'); END $$"), until{reply: "CopyInResponse"},
			&pg.CopyData{Data: []byte(strings.Repeat("x", 600) + "\t1\n")}, done),
		"a function call": one(&pg.FunctionCall{Function: 89}, query(mend)), // version()
	}
	for name, sql := range map[string]string{"DO UPDATE": own, "DO NOTHING": quiet} {
		scripts["a portal gives rows one at a time: "+name] = one(query("BEGIN"), &pg.Parse{Query: sql}, &pg.Bind{DestinationPortal: "p", Parameters: params("a")},
			&pg.Parse{Query: "SELECT 1"}, &pg.Execute{Portal: "p", MaxRows: 1}, syncMessage, &pg.Execute{Portal: "p", MaxRows: 1},
			&pg.Execute{Portal: "p"}, &pg.Close{ObjectType: 'P', Name: "p"}, syncMessage, query("COMMIT"))
	}
	return scripts
}

func insertOf(clause string) func(string) string {
	return func(slug string) string {
		return "INSERT INTO docs (id, org_id, slug) VALUES (7, 'us', " + slug + ")" + clause
	}
}

func TestProtocolScripts(t *testing.T) {
	onEach(t, func(t *testing.T, fenced *bed) {
		twin := newBed(t, fenced.server)
		direct := protocolScripts(insertOf(""), insertOf(""))
		for _, strategy := range strategies {
			proxy := fenced.proxy(fmt.Sprintf("strategy = %q", strategy))
			for name, script := range protocolScripts(insertOf(" ON CONFLICT (slug) DO UPDATE SET body = 'new'"), insertOf(" ON CONFLICT DO NOTHING")) {
				t.Run(strategy+"/"+name, func(t *testing.T) {
					if strings.Contains(name, "follows a DO block") && fenced.server.Release.Is("postgres<15") {
						t.Skip("MERGE came with PostgreSQL 15")
					}
					fenced.exec(fixture)
					twin.exec(fixture)
					got := hijack(t, connect(t, fenced.dsn(proxy.Addr), nil)).play(script) + fenced.dump()
					want := hijack(t, connect(t, twin.dsn(twin.server.Addr), nil)).play(direct[name]) + twin.dump()
					if got != want {
						t.Errorf("got\n%s\nwant\n%s", got, want)
					}
				})
			}
		}
	})
}

// A tap stands between two parties on loopback, and passes on their bytes as the two functions say.
func tap(t testing.TB, target string, copyUp, copyDown func(dst io.Writer, src io.Reader)) string {
	return testbed.Relay(t, target, func() (up, down testbed.Carrier) {
		return func(dst, src net.Conn) { copyUp(dst, src) }, func(dst, src net.Conn) { copyDown(dst, src) }
	})
}

func copyAll(dst io.Writer, src io.Reader) { _, _ = io.Copy(dst, src) }

func copyByByte(dst io.Writer, src io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, make([]byte, 1))
}

func listenerFor(upstream string) string {
	return fmt.Sprintf("[[listener]]\nprotocol = \"postgres\"\nlisten = \"127.0.0.1:0\"\nupstream = %q\n", upstream)
}

func TestBytesArriveOneAtATime(t *testing.T) {
	b := onOne(t)
	proxy := startProxy(t, listenerFor(tap(t, b.server.Addr, copyAll, copyByByte)), `strategy = "verify"`)
	conn := b.connect(tap(t, proxy.Addr, copyByByte, copyAll))
	wantCode(t, run(t, conn, steal), "23505")
	check(t, conn.ExecParams(patience(t), upsert, params("us", "ours", "new"), nil, nil, nil).Read().Err)
	wantCode(t, conn.ExecParams(patience(t), upsert, params("us", "theirs", "new"), nil, nil, nil).Read().Err, "23505")
	if got := valueOn(t, conn, "SELECT body FROM docs WHERE id = 2"); got != "new" {
		t.Errorf("the own row holds %q", got)
	}
	b.theirsIsIntact()
}

func TestLongPipelineDoesNotDeadlock(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	const rows = 3000
	var batch pgconn.Batch
	for i := range rows {
		batch.ExecParams(upsert+" RETURNING repeat('x', 4000)", params("us", fmt.Sprint(i), strings.Repeat("y", 4000)), nil, nil, nil)
	}
	results, err := conn.ExecBatch(patience(t), &batch).ReadAll()
	check(t, err)
	if len(results) != rows {
		t.Errorf("%d results, want %d", len(results), rows)
	}
}

func TestHalfClosedClientGetsItsAnswer(t *testing.T) {
	b := onOne(t)
	r := hijack(t, b.connect(b.proxy("").Addr))
	r.Send(query("SELECT pg_sleep(0.05), 'late'"))
	check(t, r.Flush())
	check(t, r.conn.(*net.TCPConn).CloseWrite())
	if all, err := io.ReadAll(r.conn); err != nil || !strings.Contains(string(all), "late") || strings.Contains(string(all), "FATAL") {
		t.Errorf("got %q, %v", all, err)
	}
}

func TestMalformedMessagesEndOnlyTheirConnection(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("")
	for name, message := range map[string]string{
		"negative length":    "Q\xff\xff\xff\xff",
		"unknown type":       "~\x00\x00\x00\x04",
		"no terminator":      "Q\x00\x00\x00\x05x",
		"text after the end": "Q\x00\x00\x00\x08a\x00b\x00",
		"empty Parse":        "P\x00\x00\x00\x04",
	} {
		r := hijack(t, b.connect(proxy.Addr))
		_, err := r.conn.Write([]byte(message))
		check(t, err)
		if reply, err := r.Receive(); err != nil || !strings.HasPrefix(spell(reply), "ErrorResponse 08P01") {
			t.Errorf("%s: got %v, %v", name, reply, err)
		}
	}
	wantCode(t, run(t, b.connect(proxy.Addr), steal), "23505")
}
