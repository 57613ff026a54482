package mysql_test

import (
	"database/sql"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

const keepFacts = "[limits]\ncatalog_ttl = '1h'\n"

// A switchboard stands between the proxy and the server. It notes the proxy's queries, and can change one.
type switchboard struct {
	mu       sync.Mutex
	queries  []string
	trips    int
	awaiting bool // the proxy has written, and the server has not answered yet

	// The next query that starts with prefix is replaced.
	prefix, replacement string
}

// switchedBed is newBed with a switchboard.
func switchedBed(t *testing.T, server *testbed.Server, rules string) (*bed, *switchboard) {
	b, s := newBed(t, server, rules), new(switchboard)
	upstream := testbed.Relay(t, server.Addr, func() (up, down testbed.Carrier) { return s.carryQueries, s.carryReplies })
	b.proxy = startProxy(t, listener("127.0.0.1:0", upstream)+fence+rules)
	return b, s
}

// carryQueries passes on together the packets that came together, so that one write counts as one round trip.
func (s *switchboard) carryQueries(dst, src net.Conn) {
	var pending []byte
	for buf := make([]byte, 1<<16); ; {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		pending = append(pending, buf[:n]...)
		var out []byte
		for len(pending) >= 4 && len(pending) >= packetSize(pending) {
			size := packetSize(pending)
			out, pending = append(out, s.note(pending[:size])...), pending[size:]
		}
		_, err = dst.Write(out)
		if err != nil {
			return
		}
	}
}

func packetSize(header []byte) int { return 4 + int(binary.LittleEndian.Uint32(header)&0xffffff) }

func (s *switchboard) note(packet []byte) []byte {
	if len(packet) < 5 || packet[3] != 0 || packet[4] != mysql.COM_QUERY {
		return packet
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.awaiting {
		s.trips++
	}
	query := string(packet[5:])
	s.awaiting, s.queries = true, append(s.queries, query)
	if s.prefix == "" || !strings.HasPrefix(query, s.prefix) {
		return packet
	}
	s.prefix = ""
	query = strings.ReplaceAll(s.replacement, "QUERY_SENT", query)
	return append(append(binary.LittleEndian.AppendUint32(nil, uint32(len(query)+1)), mysql.COM_QUERY), query...)
}

func (s *switchboard) carryReplies(dst, src net.Conn) {
	_, _ = io.Copy(writerFunc(func(reply []byte) (int, error) {
		s.mu.Lock()
		s.awaiting = false
		s.mu.Unlock()
		return dst.Write(reply)
	}), src)
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(b []byte) (int, error) { return w(b) }

func (s *switchboard) replaceNext(prefix, replacement string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prefix, s.replacement = prefix, replacement
}

// count runs work, and returns the round trips that it took and how often a table was looked up.
func (s *switchboard) count(work func()) (trips, lookups int) {
	s.mu.Lock()
	s.queries, s.trips = nil, 0
	s.mu.Unlock()
	work()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trips, strings.Count(strings.Join(s.queries, "\n"), "SHOW CREATE TABLE")
}

func TestFactsAreShared(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b, s := switchedBed(t, server, keepFacts)
		b.admin("CREATE PROCEDURE idle(note text) DO 1")
		costs := func(what string, conn *sql.Conn, wantTrips, wantLookups int) {
			t.Helper()
			trips, lookups := s.count(func() { b.expect(conn, 0, merge) })
			if trips != wantTrips || lookups != wantLookups {
				t.Errorf("%s took %d round trips and %d lookups, want %d and %d", what, trips, lookups, wantTrips, wantLookups)
			}
		}
		first := b.connect("&multiStatements=true")
		costs("the first upsert of all", first, 3, 1)
		for range 20 {
			conn := b.connect("")
			costs("a new connection's first upsert", conn, 2, 0)
			b.expect(conn, 0, "CALL idle('please. Drop it')")
			costs("an upsert after a CALL", conn, 2, 0)
			costs("the next", conn, 1, 0)
		}
		for _, prose := range []string{
			"UPDATE items SET note = 'see you; drop me a line' WHERE id = 2",
			`DO 'it\'s late; call me'; DO "; use it; set the mode"`,
			"SET @note = 'the names of this role'",
			"/* ; alter table */ DO 1; -- ; create it",
		} {
			b.expect(first, 0, prose)
			costs("an upsert after "+prose, first, 1, 0)
		}
		b.expect(b.connect("&multiStatements=true"), 0, "DO ';'; ALTER TABLE items COMMENT 'new'")
		costs("an upsert after another connection's DDL", first, 3, 1)
	})
}

func TestAPoolRenewsItsFactsOnce(t *testing.T) {
	const ttl = 200 * time.Millisecond
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b, s := switchedBed(t, server, fmt.Sprintf("[limits]\ncatalog_ttl = '%v'", ttl))
		b.admin("CREATE PROCEDURE idle() DO 1")
		var pool []*sql.Conn
		for range 30 {
			pool = append(pool, b.connect(""))
		}
		start := time.Now()
		_, lookups := s.count(func() {
			for time.Since(start) < 2*ttl {
				for _, conn := range pool {
					b.expect(conn, 0, "CALL idle()")
					b.expect(conn, 0, merge)
				}
			}
		})
		// Facts are renewed a little before they expire, and so less often than twice in their time.
		most := 1 + int(2*time.Since(start)/ttl)
		if lookups < 1 || lookups > most {
			t.Errorf("the pool looked the table up %d times, want 1 to %d", lookups, most)
		}
	})
}

func TestFactsAreNotSharedBetweenRoles(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		if server.Release.Is("mysql<8") {
			t.Skip("the server has no roles")
		}
		b := newBed(t, server, keepFacts)
		user, role := "u_"+b.database, "r_"+b.database
		b.admin("CREATE ROLE "+role, "GRANT ALL ON items TO "+role, fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", user),
			"GRANT "+role+" TO "+user, "GRANT SELECT (id, note), INSERT (id, note), UPDATE (id, note) ON items TO "+user,
			"CREATE FUNCTION promote() RETURNS int DETERMINISTIC SQL SECURITY INVOKER BEGIN SET ROLE "+role+"; RETURN 1; END",
			"GRANT EXECUTE ON FUNCTION promote TO "+user)
		dsn := fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", user, b.proxy.Addr, b.database)
		const upsert = "INSERT INTO items (id, note) VALUES (1, 'x') ON DUPLICATE KEY UPDATE note = 'x'"
		promoted, plain := connect(t, dsn), connect(t, dsn)
		b.expect(promoted, unsupported, upsert)
		b.expect(promoted, 0, "DO promote()")
		b.expect(promoted, duplicate, upsert)
		b.expect(plain, unsupported, upsert)
		b.untouched()
	})
}

// TestColumnGrantsAreFoundInsideATransaction assigns only a column that cannot carry the guard, so another must be picked.
func TestColumnGrantsAreFoundInsideATransaction(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		if !server.Release.Is("mysql>=8") {
			t.Skip("the server's listings read no snapshot")
		}
		b := newBed(t, server, keepFacts)
		user := "u_" + b.database
		b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", user), "GRANT SELECT, INSERT, UPDATE (qty, created_at) ON items TO "+user,
			"ALTER TABLE items MODIFY qty float", "GRANT UPDATE (note) ON items TO "+user)
		conn := connect(t, fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", user, b.proxy.Addr, b.database))
		b.expect(conn, 0, "BEGIN")
		b.expect(conn, 0, "INSERT INTO items (id, org) VALUES (2, 'red') ON DUPLICATE KEY UPDATE qty = 1")
		b.expect(conn, duplicate, "INSERT INTO items (id, org) VALUES (1, 'red') ON DUPLICATE KEY UPDATE qty = 1")
	})
}

// TestAFailedLookupIsNeverAPass fails each of a lookup's questions in turn, and cuts its listing short.
func TestAFailedLookupIsNeverAPass(t *testing.T) {
	const (
		killed   = "SIGNAL SQLSTATE '70100' SET MYSQL_ERRNO = 1317"
		timedOut = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1205"
	)
	faults := []struct {
		prefix, replacement, table string
		enforce, observe           uint16
	}{
		{"SELECT CAST(VERSION()", killed, "items", 1317, 1317},
		{"SELECT CAST(VERSION()", timedOut, "items", 1205, 0},
		{"SHOW FULL COLUMNS", killed, "items", 1317, 1317},
		{"SHOW FULL COLUMNS", timedOut, "items", 1205, 0},
		{"SHOW FULL COLUMNS", "QUERY_SENT WHERE FALSE", "items", 1317, 1317},
		{"SHOW FULL COLUMNS", "QUERY_SENT LIKE 'id'", "items", 1317, 1317},
		{"SHOW FULL COLUMNS", "QUERY_SENT LIKE 'id'", "shown", 1317, 1317},
		{"SHOW CREATE TABLE", killed, "items", 1317, 1317},
		{"SHOW CREATE TABLE", timedOut, "items", 1205, 0},
		{"SHOW CREATE TABLE", "SELECT 1, 2 LIMIT 0", "items", 1317, 1317},
	}
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		for _, mode := range []string{"enforce", "observe"} {
			b, s := switchedBed(t, server, fmt.Sprintf("mode = %q\nopaque = 'pass'\n%s", mode, keepFacts))
			b.admin("CREATE VIEW shown AS SELECT * FROM items")
			for _, fault := range faults {
				for _, form := range []string{"INSERT IGNORE %s (id, org) VALUES (1, 'red')", "INSERT %s (id) VALUES (1) ON DUPLICATE KEY UPDATE qty = 1"} {
					conn, upsert := b.connect(""), fmt.Sprintf(form, fault.table)
					b.expect(conn, 0, "DROP TABLE IF EXISTS nothing") // which drops all facts
					s.replaceNext(fault.prefix, fault.replacement)
					if mode == "observe" {
						b.expect(conn, fault.observe, upsert)
					} else {
						b.expect(conn, fault.enforce, upsert)
						b.expect(conn, duplicate, upsert)
					}
					must(t, conn.Close())
				}
			}
			if mode == "enforce" {
				b.holds("SELECT qty FROM items WHERE id = 1", "0")
			}
		}
	})
}

func TestMariaDBIsKnownUnderAnotherVersion(t *testing.T) {
	server := testbed.New(t, testbed.MariaDB, testbed.Options{Settings: []string{"version=5.7.44"}})
	b, s := switchedBed(t, server, keepFacts)
	const insert = "INSERT INTO items (id) VALUES (1) "
	conn := b.connect("")
	b.expect(conn, duplicate, insert+"/*M!100300 ON DUPLICATE KEY UPDATE qty = 1 */")
	b.expect(conn, duplicate, insert+"/*M!990000 ' */ /*!50744 ' */ /*!100000 ON DUPLICATE KEY UPDATE qty = 1 */")
	b.holds("SELECT qty FROM items WHERE id = 1", "0")
	b.counted(2, "refusals")

	second := b.connect("")
	trips, _ := s.count(func() { b.expect(second, 0, merge) })
	if trips != 2 {
		t.Errorf("the next connection's first upsert took %d round trips", trips)
	}
}

// TestTheDefinitionAloneGivesTheSameFacts compares a lookup inside a transaction with one outside.
func TestTheDefinitionAloneGivesTheSameFacts(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		if !server.Release.Is("mysql>=8.0.23") {
			t.Skip("the server's listings read no snapshot")
		}
		b := newBed(t, server, "")
		b.admin("CREATE TABLE zoo (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, `key` varchar(9) COLLATE utf8mb4_bin NOT NULL DEFAULT 'a''b'," +
			" l char(3) CHARACTER SET latin1, body mediumtext, e enum('not null', 'as'), raw varbinary(9), doc json, price decimal(9, 2) DEFAULT -1.5," +
			" at timestamp NULL ON UPDATE CURRENT_TIMESTAMP, hidden int INVISIBLE, twice int AS (hidden * 2) STORED NOT NULL COMMENT 'invisible'," +
			" UNIQUE KEY mixed (body(5), l DESC), UNIQUE KEY folded ((LOWER(l)), hidden), KEY (price), CHECK (hidden > 0))")
		lookup := func(inSnapshot bool) *mysqlcatalog.Table {
			table, err := mysqlcatalog.Lookup(b.catalogRows, policy.TableName{Schema: b.database, Name: "zoo"}, mysqlcatalog.Session{InSnapshot: inSnapshot})
			must(t, err)
			return table
		}
		thorough, defined := lookup(false), lookup(true)
		for i, column := range thorough.Columns {
			if !reflect.DeepEqual(column, defined.Columns[i]) {
				t.Errorf("the definition gives\n%+v, and the listing\n%+v", defined.Columns[i], column)
			}
		}
		const want = "[{PRIMARY [{id 0}]} {folded [{ 0} {hidden 0}]} {mixed [{body 5} {l 0}]}]"
		if got := fmt.Sprint(defined.Keys); got != want {
			t.Errorf("the keys are %s", got)
		}
	})
}

func (b *bed) catalogRows(query string) (all [][]string, err error) {
	rows, err := b.direct.Query(query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	for rows.Next() {
		values, cells := make([]sql.NullString, len(columns)), make([]any, len(columns))
		for i := range cells {
			cells[i] = &values[i]
		}
		must(b, rows.Scan(cells...))
		var row []string
		for _, value := range values {
			row = append(row, value.String)
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
