package mysqlrewrite

import (
	"strings"
	"testing"
)

// matchesOf decodes the rows of reads, as in "0 0 0 digest id": the row, the key, the verdict, and what was stored.
func matchesOf(rows string) (matches []Match) {
	for row := range strings.FieldsFuncSeq(rows, func(r rune) bool { return r == ';' }) {
		matches = append(matches, DecodeMatch(row))
	}
	return matches
}

func TestJudge(t *testing.T) {
	const one, two = "(2, 'red', 'a')", "(2, 'red', 'a'), (3, 'red', 'b')"
	f := newFixture(t, mariaDB, "", "utf8mb4", "")
	for _, c := range []struct {
		name, rows, before, after string
		affected                  uint64
		id                        string
		warnings                  int
		want                      Finding
	}{
		{"a new row", one, "", "", 1, "2", 0, Proven},
		{"a row that came at the last moment", one, "", "", 2, "2", 0, Unproven},
		{"a changed row, met by both keys", one, "0 0 0 old 2;0 1 0 old 2", "0 0 0 new 2;0 1 0 new 2", 2, "2", 0, Proven},
		{"a changed row, and one more", one, "0 0 0 old 2;0 1 0 old 2", "0 0 0 new 2;0 1 0 new 2", 3, "2", 0, Unproven},
		{"a foreign row", one, "0 0 1 old 2", "0 0 0 new 2", 2, "2", 0, Unproven},
		{"a row that has become another tenant's", one, "0 0 0 old 2", "0 0 1 new 2", 2, "2", 0, Unproven},
		{"a row that has moved out of sight", one, "0 0 0 old 2", "0 0 9 none", 2, "2", 0, Unproven},
		{"a key that is not unique", one, "0 0 0 a 2;0 0 0 b 2", "0 0 0 c 2", 2, "2", 0, Unproven},
		{"an equal row whose id was written", one, "0 0 0 old 2", "0 0 0 old 2", 2, "2", 0, Proven},
		{"an equal row, and another id", one, "0 0 0 old 2", "0 0 0 old 2", 2, "1", 0, ProvenIfUntriggered},
		{"equal rows", two, "0 0 0 a 2;1 0 0 b 3", "0 0 0 a 2;1 0 0 b 3", 4, "3", 0, ProvenIfUntriggered},
		{"equal rows, and a value that was cut", two, "0 0 0 a 2;1 0 0 b 3", "0 0 0 a 2;1 0 0 b 3", 4, "3", 1, Unproven},
		{"an equal row, and one more", two, "0 0 0 a 2", "0 0 0 a 2", 4, "3", 0, Unproven},
	} {
		_, p := f.plan(t, []byte("REPLACE items (id, org, sku) VALUES "+c.rows))
		proof := Proof{Before: matchesOf(c.before), After: matchesOf(c.after), Affected: c.affected, InsertID: c.id, Warnings: c.warnings}
		if got := p.Sent(Arguments{}).Judge(&proof); got != c.want {
			t.Errorf("%s: finding %d, want %d", c.name, got, c.want)
		}
	}
}

func TestRereading(t *testing.T) {
	dialect := newFixture(t, mariaDB, "", "utf8mb4", "").settings.dialect
	for text, want := range map[string]rereading{
		"UNHEX(REPLACE('a-b', '-', '')) + @n": sameValue,
		"'next_id()'":                         sameValue,
		"CURRENT_DATE":                        mayDiffer,
		"(SELECT MAX(id) FROM t WHERE (a))":   mayDiffer,
		"next_id()":                           sideEffects,
		"db.lower('a')":                       sideEffects,
		"`lower`('a')":                        sideEffects,
		"@n := @n + 1":                        sideEffects,
		"NEXT VALUE FOR s":                    sideEffects,
	} {
		if got := rereadingOf(dialect, []byte(text)); got != want {
			t.Errorf("%s is %d, want %d", text, got, want)
		}
	}
}
