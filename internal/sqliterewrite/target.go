package sqliterewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Target is a table's facts with the policy bound to them. It never changes.
type Target struct {
	Facts   *sqlitecatalog.Table
	Binding *rewrite.Binding

	// relatives holds the facts of the table and of every ancestor that was traced.
	relatives map[*rewrite.Table]*sqlitecatalog.Table
	// visible has each of the decision's conditions.
	visible []condition
	// triggered lists the statements of the table's triggers that an outer OR REPLACE would change.
	triggered []triggerWrite
	// mentionsConflict is set if the word is anywhere in the table's definition.
	mentionsConflict bool
}

// Load reads a table and binds the policy to it, with no cache. It returns nil if there is no such table.
func Load(query sqlitecatalog.Query, name policy.TableName, p *policy.Policy, role policy.Role) (*Target, error) {
	r := &relatives{query: query, byName: map[policy.TableName]*rewrite.Table{}, facts: map[*rewrite.Table]*sqlitecatalog.Table{}}
	neutral, err := r.Table(name)
	if err != nil || neutral == nil {
		return nil, err
	}
	err = rewrite.Trace(neutral, p, r)
	if err != nil {
		return nil, err
	}
	t := &Target{Facts: r.facts[neutral], Binding: rewrite.Bind(neutral, p, role), relatives: r.facts}
	t.mentionsConflict = strings.Contains(sqlitelex.Fold(t.Facts.SQL), "conflict")
	for _, trigger := range t.Facts.Triggers {
		t.triggered = append(t.triggered, readTrigger(trigger)...)
	}
	if t.Binding.Fenced() {
		t.bindVisible()
	}
	return t, nil
}

// size estimates the bytes that the target keeps alive.
func (t *Target) size() (bytes int) {
	for _, facts := range t.relatives {
		bytes += 1024 + 8*len(facts.Fingerprint)
	}
	return bytes
}

// changed asks, in one query, whether any definition that the target was read from is now another.
func (t *Target) changed(query sqlitecatalog.Query) (bool, error) {
	var fingerprints, columns []string
	for _, facts := range t.relatives {
		fingerprints = append(fingerprints, facts.Fingerprint)
		columns = append(columns, "coalesce("+sqlitecatalog.FingerprintSQL(facts.Name)+", '')")
	}
	rows, err := query("SELECT " + strings.Join(columns, ", "))
	return err == nil && (len(rows) != 1 || !slices.Equal(rows[0], fingerprints)), err
}

// relatives is the catalog as rewrite.Trace wants it. It reads each table once, however its name is spelt.
type relatives struct {
	query  sqlitecatalog.Query
	byName map[policy.TableName]*rewrite.Table
	facts  map[*rewrite.Table]*sqlitecatalog.Table
}

func foldName(name policy.TableName) policy.TableName {
	return policy.TableName{Schema: sqlitelex.Fold(name.Schema), Name: sqlitelex.Fold(name.Name)}
}

func (r *relatives) Table(name policy.TableName) (*rewrite.Table, error) {
	neutral, known := r.byName[foldName(name)]
	if known {
		return neutral, nil
	}
	facts, err := sqlitecatalog.Read(r.query, name)
	if err != nil || facts == nil {
		return nil, err
	}
	neutral = facts.Neutral()
	r.byName[foldName(facts.Name)], r.facts[neutral] = neutral, facts
	return neutral, nil
}

func (r *relatives) ForeignKeys(table *rewrite.Table) ([]rewrite.ForeignKey, error) {
	keys := slices.Clone(r.facts[table].ForeignKeys)
	for i, key := range keys {
		if key.Key != nil {
			continue
		}
		parent, err := r.Table(key.Parent)
		if err != nil {
			return nil, err
		}
		if parent != nil {
			keys[i].Key = r.facts[parent].PrimaryKey()
		}
	}
	return keys, nil
}
