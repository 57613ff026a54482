package mysqlrewrite

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A pattern is a statement that repeats one of its parts.
type pattern struct {
	name, rules             string
	head, part, close, tail string
}

// text repeats the part n times, with # for its number, and then closes it as often.
func (s pattern) text(n int) []byte {
	var sql strings.Builder
	sql.WriteString(s.head)
	for i := range n {
		sql.WriteString(strings.ReplaceAll(s.part, "#", strconv.Itoa(i)))
	}
	sql.WriteString(strings.Repeat(s.close, n) + s.tail)
	return []byte(sql.String())
}

const (
	mergeQty   = " ON DUPLICATE KEY UPDATE qty = 1"
	withTenant = "updates = 'fence'¶[tenant]¶variable = 'v'¶comment = 'tenant'"
)

var patterns = []pattern{
	{"rows", withTenant, "INSERT INTO items (id) VALUES ", "(#),", "", "(1)" + mergeQty},
	{"ignored rows", "", "INSERT IGNORE items (id, org) VALUES ", "(#, 'a'),", "", "(1, 'a')"},
	{"replaced rows", "", "REPLACE items (id, org) VALUES ", "(#, 'a'),", "", "(1, 'a')"},
	{"assignments", "", "INSERT INTO items (id) VALUES (1) ON DUPLICATE KEY UPDATE ", "qty=qty+1,id=1,", "", "qty=1"},
	{"columns and assignments", "", "INSERT INTO items SET ", "qty=1,", "", "qty=1" + mergeQty},
	{"brackets", "", "INSERT INTO items (id) VALUES (", "(", ")", ")" + mergeQty},
	{"unions", withTenant, "INSERT INTO items (id) ", "SELECT items.id FROM items UNION ", "", "SELECT 1" + mergeQty},
	{"self-join", "", "INSERT INTO items (id) SELECT ", "(SELECT items.id + ", ")", " FROM items" + mergeQty},
	{"comments", withTenant, "INSERT INTO items (id) VALUES (1)", "/*tenant='a'*/ /*!1*/", "", mergeQty},
	{"prose", "", "INSERT INTO items (note) VALUES ('", "drop/* ; use it; ", "", "')"},
	{"script", "", "", "SET NAMES utf8mb4; REPLACE tags VALUES (#);", "; ", ""},
	{"bounded assignments", withTenant, "UPDATE items SET ", "org = 'a', ", "", "qty = 1"},
	{"joined tables", withTenant, "UPDATE ", "items t#, ", "", "tags SET qty = 1"},
	{"common tables", withTenant, "WITH ", "c# AS (SELECT 1), ", "", "c AS (SELECT 1) UPDATE items, c SET qty = 1"},
	{"block of tables", "", "BEGIN NOT ATOMIC ", "REPLACE t# VALUES (1); ", "", "END"},
	{"block of texts", "", "BEGIN NOT ATOMIC SET @q = 'DO 1'; ", "EXECUTE IMMEDIATE @q; ", "", "END"},
	{"deep block", "", "BEGIN NOT ATOMIC ", "IF (1) THEN BEGIN ", "END; END IF; ", "END"},
	{"nested IF()", "", "BEGIN NOT ATOMIC REPLACE tags VALUES (1); DO ", "IF(", "1,1)", "; END"},
}

// planAll does what a session does to each statement of a message, short of sending it.
func planAll(t testing.TB, f *fixture, sql []byte) {
	if Glance(sql, FencesUpdates(f.Policy))&^MayUpsert != 0 {
		Effects(sql, f.settings)
	}
	var s Statement
	var p Plan
	var q Query
	for ; len(sql) > 0; sql = s.Rest {
		s.Read(sql, f.settings, FencesUpdates(f.Policy))
		err := p.Make(&s, &f.Scope)
		if err != nil {
			t.Fatal(err)
		}
		p.First(&q)
	}
}

// BenchmarkScale shows quadratic work as a rate that falls to a tenth from N to 10 N.
func BenchmarkScale(b *testing.B) {
	for _, s := range patterns {
		for _, n := range []int{2000, 20000} {
			b.Run(fmt.Sprintf("%s/%d", s.name, n), func(b *testing.B) {
				f, sql := newFixture(b, mariaDB, "SIMULTANEOUS_ASSIGNMENT", "utf8mb4", s.rules), s.text(n)
				b.SetBytes(int64(len(sql)))
				b.ReportAllocs()
				for b.Loop() {
					planAll(b, f, sql)
				}
			})
		}
	}
}

// An item of a list takes far more memory than its text, so reading gives up on a list that no app would send.
func TestEndlessLists(t *testing.T) {
	f := newFixture(t, mariaDB, "", "utf8mb4", "opaque = 'pass'¶"+withTenant)
	for _, s := range []pattern{
		{name: "assignments", head: "INSERT INTO items (id) VALUES (1)" + mergeQty, part: ",qty=1"},
		{name: "columns", head: "REPLACE items (id", part: ",id", tail: ") VALUES (1)"},
		{name: "SET", head: "REPLACE items SET id=1", part: ",id=1"},
		{name: "alias", head: "INSERT INTO items (id) VALUES (1) AS a (b", part: ",b", tail: ")" + mergeQty},
		{name: "UPDATE", head: "UPDATE items SET qty=1", part: ",qty=1"},
		{name: "block", head: "BEGIN NOT ATOMIC DO 1; ", part: "REPLACE t SET a=1;", tail: " END"},
	} {
		var st Statement
		var p Plan
		st.Read(s.text(mysqllex.MaxList+10), f.settings, true)
		err := p.Make(&st, &f.Scope)
		if err != nil || p.Action != rewrite.Rejected || !strings.Contains(p.Rejection.Why, "too many") {
			t.Errorf("%s: %v, %v", s.name, p.Rejection, err)
		}
	}
}
