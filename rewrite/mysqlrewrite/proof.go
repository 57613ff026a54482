package mysqlrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// The app's own REPLACE may run where it can be taken back, and stands only if every row that it deleted is
// accounted for. The proxy locks the own rows that have its keys, and reads them before and after. The
// server counts the deletions. If as many of the locked rows have changed or gone, it deleted no other.

// Provable reports whether a Proof can be made of the statement, and a second run would do no harm should that fail.
func (s *Sent) Provable() bool {
	p := s.plan
	// RETURNING gives no count. A row that a cascade deletes has gone without being counted.
	// MariaDB cannot look a row up by a hashed key, so a read would lock the whole table.
	definition := unquoted(p.Target.table.Definition)
	return s.Whole && s.Steady && p.Repeatable() && !p.s.insert.returning && definition != "" &&
		!p.Target.table.CascadesBack && !strings.Contains(definition, "USING HASH")
}

// UpgradesLocks reports whether locking the rows that have been seen can add a deadlock, where going row by row is open to the login.
// REPLACE may ask for the gap before such a row too. MariaDB, and MySQL before 8.0.18, queue that request behind whoever waits for the row.
func (s *Sent) UpgradesLocks(seen []Match) bool {
	dialect := s.plan.s.settings.dialect
	if !s.plan.carrier.Writable || !dialect.MariaDB && dialect.Version >= 80018 {
		return false
	}
	// MariaDB asks for more than the read has only on a secondary key, under READ COMMITTED. Sessions that lock the primary key first wait there.
	byPrimary := map[int]bool{}
	for _, m := range seen {
		if !m.Absent && (!dialect.MariaDB || m.Key > 0 && !byPrimary[m.Row] && strings.HasPrefix(m.Isolation, "READ")) {
			return true
		}
		byPrimary[m.Row] = byPrimary[m.Row] || !m.Absent && m.Key == 0
	}
	return false
}

// A Proof is the evidence about one run of a REPLACE.
type Proof struct {
	// Before and After are the matches of the same locking reads.
	Before, After []Match
	// Affected, InsertID and Warnings are from the server's reply. Warnings may leave out those that cannot be about a value.
	Affected uint64
	InsertID string
	Warnings int
	// TallyBefore and TallyAfter are the rows of TallyQuery, if the table has one.
	TallyBefore, TallyAfter [][]string
}

// A Finding is what a Proof comes to.
type Finding uint8

// The findings.
const (
	Unproven Finding = iota
	Proven
	// ProvenIfUntriggered needs rows that look unchanged to have been replaced by their equals.
	// That is so unless a BEFORE INSERT trigger has changed their keys.
	ProvenIfUntriggered
)

// Judge weighs the evidence.
func (s *Sent) Judge(proof *Proof) Finding {
	before, beforeOK := bySpot(proof.Before)
	after, afterOK := bySpot(proof.After)
	if !beforeOK || !afterOK || proof.Affected < uint64(s.Rows) {
		return Unproven
	}
	deletions := proof.Affected - uint64(s.Rows)
	if deletions > 0 && s.plan.Target.table.FollowsParents() && !proof.rulesOutCascades(deletions) {
		return Unproven
	}
	stillThere := map[string]bool{}
	rowsFound := map[int]bool{}
	for _, m := range after {
		// A new row may be hidden, but a trigger must not have given it to another tenant than the old one's.
		if m.OutOfReach && (m.Reason == rewrite.Foreign || m.Reason == rewrite.Unscoped) {
			return Unproven
		}
		stillThere[m.Digest], rowsFound[m.Row] = true, true
	}
	gone, unchanged := map[string]bool{}, map[string]bool{}
	sameID := false
	for _, m := range before {
		switch {
		case m.OutOfReach, !rowsFound[m.Row]:
			return Unproven
		case stillThere[m.Digest]:
			unchanged[m.Digest] = true
			sameID = sameID || m.ID == proof.InsertID && s.isAutoKey(m.Key)
		default:
			gone[m.Digest] = true
		}
	}
	unexplained := int(deletions) - len(gone)
	switch {
	case unexplained == 0:
		return Proven
	case unexplained != len(unchanged):
		return Unproven
	case s.Rows == 1 && sameID && len(unchanged) == 1: // the reply names the row that was written
		return Proven
	case proof.Warnings == 0 && s.exactKeys() && s.countsEquals(len(rowsFound)):
		return ProvenIfUntriggered
	}
	return Unproven
}

// bySpot leaves out the spots with no row, and reports false if one has two.
func bySpot(matches []Match) (found map[Spot]Match, unique bool) {
	found = map[Spot]Match{}
	for _, m := range matches {
		if _, twice := found[m.Spot]; twice {
			return nil, false
		}
		if !m.Absent {
			found[m.Spot] = m
		}
	}
	return found, true
}

func (s *Sent) isAutoKey(key int) bool {
	t := s.plan.Target
	parts := t.table.Keys[key].Parts
	return len(parts) == 1 && t.named(parts[0].Column).Auto
}

// exactKeys reports whether a read compares every key as its index does. A number can equal an enum's or a decimal's other value.
func (s *Sent) exactKeys() bool {
	return !slices.ContainsFunc(s.columns, func(c *targetColumn) bool {
		inexact := c.Class == mysqlcatalog.ClassOther || c.Class == mysqlcatalog.ClassDecimal
		return inexact && slices.ContainsFunc(s.plan.Target.table.Keys, func(k mysqlcatalog.Key) bool {
			return slices.Contains(k.Parts, mysqlcatalog.KeyPart{Column: c.Name})
		})
	})
}

// countsEquals reports whether the count of a row that was replaced by its equal cannot belong to some other row.
// The server may leave an equal row uncounted, but only if it has met that row by the table's last key.
func (s *Sent) countsEquals(rowsFound int) bool {
	t := s.plan.Target
	keys := t.table.Keys
	if len(keys) == 1 || s.Rows == 1 {
		return rowsFound == s.Rows // no row of the statement was free to meet another
	}
	return !slices.ContainsFunc(keys[0].Parts, func(part mysqlcatalog.KeyPart) bool { return t.named(part.Column).Nullable })
}

// MayNeedTriggers reports whether a row that is replaced by its equal will commonly end in ProvenIfUntriggered.
func (s *Sent) MayNeedTriggers() bool {
	return len(s.keys) > 1 && (s.Rows > 1 || !slices.ContainsFunc(s.keys, s.isAutoKey))
}

// TriggersQuery returns a row if the table has a BEFORE INSERT trigger that the login can see.
func (t *Target) TriggersQuery() string {
	return "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = " + mysqllex.QuoteString(t.name.Schema) +
		" AND EVENT_OBJECT_TABLE = " + mysqllex.QuoteString(t.name.Name) + " AND EVENT_MANIPULATION = 'INSERT' AND ACTION_TIMING = 'BEFORE' LIMIT 1"
}

// GrantsQuery asks for what SeesTriggers reads.
const GrantsQuery = "SHOW GRANTS"

// SeesTriggers reports whether TriggersQuery can be believed. The server shows a table's triggers only to a login that may create them.
func (t *Target) SeesTriggers(grants [][]string) bool {
	seesTriggers := false
	for _, row := range grants {
		privileges, rest, _ := strings.Cut(unquoted(strings.Join(row, "")), " ON ")
		object, _, _ := strings.Cut(strings.ReplaceAll(rest, `\_`, "_"), " TO ")
		if strings.HasPrefix(privileges, "REVOKE") {
			return false
		}
		covers := object == "*.*" || object == t.name.Schema+".*" || object == t.name.Schema+"."+t.name.Name
		list := strings.Split(strings.TrimPrefix(privileges, "GRANT "), ", ")
		seesTriggers = seesTriggers || covers && (slices.Contains(list, "ALL PRIVILEGES") || slices.Contains(list, "TRIGGER"))
	}
	return seesTriggers && isASCII(t.name.String())
}

// LockQuery takes the metadata lock that a write to the table takes, until the transaction ends. It locks no row.
func (t *Target) LockQuery() string {
	return "SELECT 1 FROM " + mysqlcatalog.Qualified(t.name) + " WHERE FALSE LIMIT 0 FOR UPDATE"
}

// Impatient makes a SELECT give up with error 1205 where it would wait for a metadata lock: at once on MariaDB,
// and after a second on MySQL 8. MySQL 5.7 ignores the hint.
func (s *Settings) Impatient(query string) string {
	if s.dialect.MariaDB {
		return "SET STATEMENT lock_wait_timeout = 0 FOR " + query
	}
	return strings.Replace(query, "SELECT", "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */", 1)
}

// DefinitionQuery asks for what Unchanged compares.
func (t *Target) DefinitionQuery() string {
	return "SHOW CREATE TABLE " + mysqlcatalog.Qualified(t.name)
}

// Unchanged reports whether the rows of DefinitionQuery show the columns and keys that the facts were made from.
func (t *Target) Unchanged(rows [][]string) bool {
	// The options after the last bracket hold the next auto-increment number.
	body := func(definition string) string {
		definition = unquoted(definition)
		end := strings.LastIndex(definition, "\n) ENGINE=")
		if end < 0 {
			return definition
		}
		engine, _, _ := strings.Cut(definition[end+len("\n) "):], " ")
		return definition[:end] + engine
	}
	return t.table.Definition != "" && len(rows) == 1 && len(rows[0]) == 2 && body(rows[0][1]) == body(t.table.Definition)
}

// SameTable reports whether two targets have been made from the same definition.
func (t *Target) SameTable(other *Target) bool {
	return t == other || t.Unchanged([][]string{{"", other.table.Definition}})
}

// unquoted drops the quotes around names, which depend on the session's settings.
var unquoted = strings.NewReplacer("`", "", `"`, "").Replace
