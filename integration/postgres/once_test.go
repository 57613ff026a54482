package postgres_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/jackc/pgx/v5/pgproto3"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// modes holds a policy for each way in which a statement is checked.
var modes = map[string]string{"inline": `strategy = "inline"`, "verify": `strategy = "verify"`, "observe": `mode = "observe"`}

// upsertForms take a slug for SLUG.
var upsertForms = map[string]string{
	"DO UPDATE":         "INSERT INTO docs (org_id, slug) VALUES ('us', 'SLUG') ON CONFLICT (slug) DO UPDATE SET rev = 1",
	"DO NOTHING":        "INSERT INTO docs (org_id, slug) VALUES ('us', 'SLUG') ON CONFLICT DO NOTHING",
	"DO NOTHING SELECT": "INSERT INTO docs (org_id, slug) SELECT 'us', unnest(ARRAY['SLUG']) ON CONFLICT DO NOTHING",
	"MERGE": "MERGE INTO docs USING (SELECT 'SLUG' AS s) s ON slug = s " +
		"WHEN MATCHED THEN UPDATE SET rev = 1 WHEN NOT MATCHED THEN INSERT (org_id, slug) VALUES ('us', s)",
}

const lastingFacts = "\n[limits]\ncatalog_ttl = \"1h\""

func TestRoundTrips(t *testing.T) {
	b := onOne(t)
	for mode, added := range map[string]int{"inline": 0, "verify": 1, "observe": 0} {
		tap := testbed.NewTap(t, b.server.Addr)
		conn := b.connect(startProxy(t, listenerFor(tap.Addr), modes[mode]+lastingFacts).Addr)
		check(t, run(t, conn, mend))
		for name, form := range upsertForms {
			if name == "MERGE" && !b.server.Release.Is("postgres>=15") {
				continue
			}
			for _, how := range []string{"simple", "unnamed", "prepared"} {
				for _, slug := range []string{"ours", "new " + mode + name + how} {
					sql := strings.ReplaceAll(form, "SLUG", slug)
					_, err := conn.Prepare(patience(t), "s", sql, nil)
					check(t, err)
					before := tap.RoundTrips()
					switch how {
					case "simple":
						err = run(t, conn, sql)
					case "unnamed":
						err = conn.ExecParams(patience(t), sql, nil, nil, nil, nil).Read().Err
					default:
						err = conn.ExecPrepared(patience(t), "s", nil, nil, nil).Read().Err
					}
					check(t, err)
					if got := tap.RoundTrips() - before - 1; got != added {
						t.Errorf("%s, %s, %s, %q: %d added round trips, want %d", mode, name, how, slug, got, added)
					}
					check(t, conn.Deallocate(patience(t), "s"))
				}
			}
		}
	}
}

func TestDoNothingTakesNoSubtransaction(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	check(t, run(t, conn, "BEGIN"))
	for name, form := range upsertForms {
		if strings.HasPrefix(name, "DO NOTHING") {
			check(t, run(t, conn, strings.ReplaceAll(form, "SLUG", name)))
			check(t, conn.ExecParams(patience(t), strings.ReplaceAll(form, "SLUG", name+" too"), nil, nil, nil, nil).Read().Err)
		}
	}
	// A row that a subtransaction wrote has that subtransaction's id.
	if got := valueOn(t, conn, "SELECT count(*) FROM docs WHERE xmin::text = (txid_current() % 4294967296)::text"); got != "4" {
		t.Errorf("the transaction itself wrote %s of the 4 rows", got)
	}
}

func TestDoNothingLocksOnlyItsPartitions(t *testing.T) {
	b := onOne(t)
	if !b.server.Release.Is("postgres>=12") {
		t.Skip("an older server locks every partition for the INSERT itself")
	}
	b.exec("CREATE TABLE p (id int, at timestamp(3), org_id text, PRIMARY KEY (id, at)) PARTITION BY RANGE (id)")
	for i := range 10 {
		b.exec(fmt.Sprintf("CREATE TABLE p%d PARTITION OF p FOR VALUES FROM (%d) TO (%d)", i, i, i+1))
	}
	b.exec("INSERT INTO p VALUES (1, '2020-01-01', 'us')")
	const sql = "INSERT INTO p VALUES (%s, '2020-01-01', 'us'), (%s, '2020-01-01', 'us') ON CONFLICT DO NOTHING"
	const locked = "SELECT string_agg(DISTINCT relname::text, ' ') FROM pg_locks JOIN pg_class c ON c.oid = relation " +
		"WHERE pid = pg_backend_pid() AND relkind = 'r' AND relispartition"
	for mode, policy := range modes {
		conn := b.connect(b.proxy(policy).Addr)
		check(t, run(t, conn, "BEGIN;"+fmt.Sprintf(sql, "1", "2")))
		check(t, conn.ExecParams(patience(t), fmt.Sprintf(sql, "$1", "$2"), params("1", "3"), nil, nil, nil).Read().Err)
		if got := valueOn(t, conn, locked); got != "p1 p2 p3" {
			t.Errorf("%s: it has locked %s", mode, got)
		}
		check(t, run(t, conn, "ROLLBACK"))
	}
}

// A saboteur stands before the server, and makes one of the proxy's own statements fail.
type saboteur struct {
	sync.Mutex
	// fault runs in place of the statement that finds countdown at 1.
	fault     string
	countdown int
}

// ownStatement matches the start of a statement of the proxy's in a Query. The tests spell theirs in lower case.
var ownStatement = regexp.MustCompile(`BEGIN|COMMIT|SAVEPOINT fenceproxy|SELECT pg_catalog.concat\(pg_catalog.current_setting|;SELECT pg_catalog.ts_stat`)

func (s *saboteur) arm(fault string, countdown int) {
	s.Lock()
	defer s.Unlock()
	s.fault, s.countdown = fault, countdown
}

// disarm reports whether it has struck.
func (s *saboteur) disarm() bool {
	s.Lock()
	defer s.Unlock()
	struck := s.countdown <= 0
	s.countdown = 0
	return struck
}

// strike counts a statement, and returns the fault if its turn has come.
func (s *saboteur) strike() string {
	s.Lock()
	defer s.Unlock()
	s.countdown--
	if s.countdown == 0 {
		return s.fault
	}
	return ""
}

func (s *saboteur) copy(dst io.Writer, src io.Reader) {
	in := bufio.NewReader(src)
	replaced := false
	// The startup packet has no type byte.
	for typeSize := 0; ; typeSize = 1 {
		header, err := in.Peek(typeSize + 4)
		if err != nil {
			return
		}
		message := make([]byte, typeSize+int(binary.BigEndian.Uint32(header[typeSize:])))
		if _, err := io.ReadFull(in, message); err != nil {
			return
		}
		const private = "fenceproxy"
		body := string(message[typeSize+4:])
		switch {
		case message[0] == 'Q':
			text := ownStatement.ReplaceAllStringFunc(strings.TrimSuffix(body, "\x00"), func(own string) string { return ";" + s.strike() + ";" + own })
			message, _ = (&pg.Query{String: text}).Encode(nil)
		case message[0] == 'P' && strings.HasPrefix(body, private):
			fault := s.strike()
			replaced = fault != ""
			if replaced {
				message, _ = (&pg.Parse{Name: private, Query: fault}).Encode(nil)
			}
		case message[0] == 'B' && strings.HasPrefix(body, private) && replaced:
			message, _ = (&pg.Bind{DestinationPortal: private, PreparedStatement: private}).Encode(nil)
		}
		if _, err := dst.Write(message); err != nil {
			return
		}
	}
}

var faults = map[string]string{"22012": "SELECT 1/0", "57014": "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)"}

const twoRows = "insert into docs (org_id, slug) values ('us', 'fresh'), ('us', 'SLUG') on conflict (slug) do "

func TestEachOwnStatementMayFail(t *testing.T) {
	// Each script writes the row "fresh". After DDL the proxy cuts a script, and asks the catalog again.
	scripts := [][]string{{twoRows + "update set rev = 1"}, {twoRows + "nothing"}, {"comment on table docs is ''", twoRows + "nothing"}}
	for mode, policy := range modes {
		t.Run(mode, func(t *testing.T) {
			b, s := onOne(t), new(saboteur)
			conn := b.connect(startProxy(t, listenerFor(tap(t, b.server.Addr, s.copy, copyAll)), policy+lastingFacts).Addr)
			struck := 0
			for _, trial := range trials(scripts) {
				for faultCode, fault := range faults {
					for n := 1; ; n++ {
						b.exec("DELETE FROM docs WHERE id > 3; UPDATE docs SET rev = 0")
						check(t, run(t, conn, mend))
						if trial.inBlock {
							check(t, run(t, conn, "begin"))
						}
						s.arm(fault, n)
						got := code(trial.send(t, conn))
						hit := s.disarm()
						trial.judge(t, b, conn, mode, got, faultCode, strconv.Itoa(n))
						if !hit {
							break
						}
						struck++
					}
				}
			}
			t.Logf("%d statements failed", struck)
			if struck == 0 {
				t.Error("the proxy sent no statement of its own, so this proves nothing")
			}
		})
	}
}

// Where the SELECT and UPDATE policies differ, the proxy follows a permission error with a dry run.
func TestEachStatementOfADryRunMayFail(t *testing.T) {
	b, s := onOne(t), new(saboteur)
	b.exec(`GRANT ALL ON docs, docs_id_seq TO limited; ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
		CREATE POLICY r ON docs FOR SELECT USING (org_id = 'us'); CREATE POLICY i ON docs FOR INSERT WITH CHECK (true)`)
	conn := b.connect(startProxy(t, listenerFor(tap(t, b.server.Addr, s.copy, copyAll)), lastingFacts).Addr)
	check(t, run(t, conn, "set role limited"))
	before := b.dump()
	for _, trial := range trials([][]string{{twoRows + "update set rev = 1"}}) {
		for n, hit := 1, true; hit && !trial.foreign; n++ {
			wantStatus := byte('I')
			if trial.inBlock {
				wantStatus = 'E'
				check(t, run(t, conn, "begin"))
			}
			s.arm(faults["57014"], n)
			got := code(trial.send(t, conn))
			hit = s.disarm()
			if got != "42501" && (!hit || got != "23505" && got != "57014") || conn.TxStatus() != wantStatus {
				t.Fatalf("%+v, a cancel at the proxy's statement %d: got %q and status %c", trial, n, got, conn.TxStatus())
			}
			check(t, run(t, conn, "commit"))
		}
	}
	if after := b.dump(); after != before {
		t.Errorf("the tables hold\n%s", after)
	}
}

// A trial is one way to send a script.
type trial struct {
	script                     []string
	foreign, extended, inBlock bool
}

func trials(scripts [][]string) (all []trial) {
	for _, script := range scripts {
		for bits := range 8 {
			all = append(all, trial{script, bits&1 != 0, bits&2 != 0, bits&4 != 0})
		}
	}
	return all
}

func (r trial) send(t *testing.T, conn *pgconn.PgConn) error {
	slug := "ours"
	if r.foreign {
		slug = "theirs"
	}
	if !r.extended {
		return run(t, conn, strings.ReplaceAll(strings.Join(r.script, ";"), "SLUG", slug))
	}
	var batch pgconn.Batch
	for _, sql := range r.script {
		batch.ExecParams(strings.ReplaceAll(sql, "SLUG", slug), nil, nil, nil, nil)
	}
	return conn.ExecBatch(patience(t), &batch).Close()
}

// judge checks that the session and the table are as the server would have left them after that answer.
func (r trial) judge(t *testing.T, b *bed, conn *pgconn.PgConn, mode, got, faultCode, turn string) {
	t.Helper()
	unharmed := ""
	if r.foreign && mode != "observe" {
		unharmed = "23505"
	}
	wantStatus := "I"
	if r.inBlock {
		wantStatus = "E"
		if got == "" || got == "23505" && mode == "verify" {
			wantStatus = "T"
		}
	}
	status := string(conn.TxStatus())
	if r.inBlock {
		check(t, run(t, conn, "commit"))
	}
	written := b.value("SELECT count(*) FROM docs WHERE slug = 'fresh' OR id = 1 AND rev = 1") != "0"
	if !slices.Contains([]string{unharmed, faultCode}, got) || status != wantStatus || written != (got == "") {
		t.Fatalf("%+v, %s at the proxy's statement %s: got %q and status %s, and rows are written: %t", r, faultCode, turn, got, status, written)
	}
}
