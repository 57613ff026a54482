package sqliterewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A pin is a test, inside the statement, that the facts on which it relies still hold. It runs under the
// statement's own lock, so no DDL can come between. SQLite evaluates it once, since it names no row.

// pinKeys is for a plan that relies on the lists of keys and triggers, of its own table and
// of those that its triggers write. It reads all of sqlite_schema for each.
func (p *planner) pinKeys() string {
	var terms []string
	pinned := map[policy.TableName]bool{}
	for _, target := range p.plan.Targets() {
		facts := target.Facts
		if pinned[facts.Name] {
			continue
		}
		pinned[facts.Name] = true
		terms = append(terms, sqlitecatalog.FingerprintSQL(facts.Name)+" IS "+sqlitelex.QuoteString(facts.Fingerprint))
	}
	return strings.Join(terms, " AND ")
}

// pinResolutions is for a statement that leaves conflicts to the table, which could be rebuilt to declare
// ON CONFLICT REPLACE. It returns the empty string where no pin is needed.
func (p *planner) pinResolutions() string {
	switch {
	case p.resolution != sqlitecatalog.Unstated, p.takesEveryConflict(), p.kind == rewrite.Delete, p.table.Type != sqlitecatalog.Ordinary:
		return ""
	case p.target.mentionsConflict:
		return p.pinKeys()
	case len(p.table.Triggers) == 0:
		// OR ABORT costs nothing, and is what these facts mean. Under any others it can only turn an
		// outcome into a violation, after which the facts are checked. It would override a trigger's own OR clause.
		p.close(p.with.Limit, " OR ABORT")
		p.plan.statesAbort = true
		return ""
	}
	// This reads one row, and still holds after ADD COLUMN or CREATE INDEX.
	return "EXISTS (SELECT 1 FROM " + sqlitecatalog.SchemaTable(p.table.Name) + " WHERE rowid = " + p.table.SchemaRow +
		" AND name = " + sqlitelex.QuoteString(p.table.Name.Name) + " AND NOT instr(upper(sql), 'CONFLICT'))"
}

// pinMissingTable leaves it to SQLite to say that there is no such table. If there is one by then, the statement does not run unfenced.
func (p *planner) pinMissingTable() {
	p.pinAlone("NOT EXISTS (SELECT 1 FROM pragma_table_list(" + sqlitelex.QuoteString(p.write.table.Name) + "))")
}

// pinAlone puts a pin into a statement that has no other edit, unless the policy would let stale facts pass anyway.
func (p *planner) pinAlone(pin string) {
	if p.unreadable || p.defaultValues || rewrite.OpaqueAnywhere(p.request.Policy) != rewrite.Rejected {
		return
	}
	var guard choice
	p.addPin(&guard, pin)
	if p.kind == rewrite.Insert {
		p.surround(p.source, "SELECT * FROM (", ") WHERE "+guard.otherwise("1"))
	} else {
		p.addCondition(p.change.where, guard.otherwise("1"))
	}
}

func (p *planner) addPin(guard *choice, pin string) {
	if pin != "" {
		guard.when(not(pin), p.raise(Stale))
	}
}
