package rewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/policy"
)

// maxAncestors bounds the tables that Trace looks up for one child.
const maxAncestors = 64

// Relatives is a dialect's catalog, as far as Trace needs it.
type Relatives interface {
	// ForeignKeys lists the keys that the schema declares on the stored table.
	ForeignKeys(*Table) ([]ForeignKey, error)
	// Table returns the facts about a parent, or nil if the login sees no such table.
	// A name from parent_key is spelt as the policy spells it, in any letter case.
	Table(policy.TableName) (*Table, error)
}

// A ForeignKey is one that the schema declares. Names are as the catalog spells them.
type ForeignKey struct {
	Columns []string
	Parent  policy.TableName
	Key     []string
}

// A Reference is a way from a row to its parent.
type Reference struct {
	Columns []ColumnID
	Parent  *Table
	// Key has the parent's column for each of Columns.
	Key []ColumnID
	// Declared is set if the server sees to it that the parent exists.
	Declared bool
	// broken says why the reference cannot be followed. The other fields may then be empty.
	broken string
}

// Trace fills in the References of a table that the policy takes for a child, and those of its ancestors.
// A dialect calls it before Bind. It asks nothing about any other table, so children cost nothing while they are off.
func Trace(table *Table, p *policy.Policy, catalog Relatives) error {
	t := newTracer(table, p, catalog)
	for _, written := range append([]*Table{table}, table.Behind...) {
		if !bindTenants(written, p, policy.Role{}).isChild() {
			continue
		}
		if err := t.trace(written); err != nil {
			return err
		}
	}
	return nil
}

// Ancestry returns the lineages that a table would have if the policy took it for a child. It is for the DBA's commands.
func Ancestry(table *Table, p *policy.Policy, catalog Relatives) ([]*Lineage, error) {
	if err := newTracer(table, p, catalog).trace(table); err != nil {
		return nil, err
	}
	lineages, _ := findLineages(table, p)
	return lineages, nil
}

// isChild reports whether the policy wants the table's rows to have their parents' tenant.
func (b *Binding) isChild() bool {
	rule := &b.Decision.Rule
	if rule.Mode == policy.Off || b.Table.Sight >= Sealed && !rule.OwnParent {
		return false
	}
	return b.namesParent() || rule.Children == policy.ChildrenFence && len(b.Tenants) == 0
}

// namesParent reports whether the rule's parent applies. An entry with a glob covers tables that lack the column.
func (b *Binding) namesParent() bool {
	rule := &b.Decision.Rule
	return rule.OwnParent || slices.ContainsFunc(rule.Parent, func(name string) bool { return b.Table.findFold(name) != NoColumn })
}

type tracer struct {
	policy  *policy.Policy
	catalog Relatives
	// tables holds each one that has been looked up, so that a cycle ends.
	tables map[policy.TableName]*Table
}

func newTracer(written *Table, p *policy.Policy, catalog Relatives) *tracer {
	t := &tracer{policy: p, catalog: catalog, tables: map[policy.TableName]*Table{}}
	// A key to the table itself needs no lookup, unless a view or a partition stands in the way.
	if written.Sight == Whole && len(written.Names) == 1 {
		t.tables[written.Names[0]] = written
	}
	return t
}

func (t *tracer) trace(table *Table) error {
	if table.traced {
		return nil
	}
	table.traced = true
	keys, declared, err := t.keysToFollow(table)
	if err != nil {
		return err
	}
	for _, key := range keys {
		reference, err := t.follow(table, key)
		if err != nil {
			return err
		}
		reference.Declared = declared
		table.References = append(table.References, reference)
	}
	return nil
}

// keysToFollow returns the keys that the table's rule names, or else all that are declared.
func (t *tracer) keysToFollow(table *Table) (keys []ForeignKey, declared bool, err error) {
	b := bindTenants(table, t.policy, policy.Role{})
	rule := &b.Decision.Rule
	if b.namesParent() && len(rule.ParentKey) > 0 {
		return undeclaredKeys(rule, table.Names[0].Schema), false, nil
	}
	all, err := t.catalog.ForeignKeys(table)
	if err != nil || !b.namesParent() {
		return all, true, err
	}
	named := make([]bool, len(all))
	for _, name := range rule.Parent {
		column := table.findFold(name)
		found := false
		for i, key := range all {
			if column != NoColumn && slices.Contains(key.Columns, table.Columns[column].Name) {
				named[i] = true
				found = true
			}
		}
		if !found {
			why := fmt.Sprintf("%s has no foreign key on %s, which the policy names as its parent; parent_key can stand in for one", table.stored(), name)
			table.References = append(table.References, Reference{broken: why})
		}
	}
	for i, key := range all {
		if named[i] {
			keys = append(keys, key)
		}
	}
	return keys, true, nil
}

// undeclaredKeys pairs parent with parent_key. The columns that refer to one table make one key.
func undeclaredKeys(rule *policy.Rule, schema string) (keys []ForeignKey) {
	for i, column := range rule.ParentKey {
		parent := column.Table
		if parent.Schema == "" {
			parent.Schema = schema
		}
		at := slices.IndexFunc(keys, func(key ForeignKey) bool { return key.Parent == parent })
		if at < 0 {
			at = len(keys)
			keys = append(keys, ForeignKey{Parent: parent})
		}
		keys[at].Columns = append(keys[at].Columns, rule.Parent[i])
		keys[at].Key = append(keys[at].Key, column.Name)
	}
	return keys
}

// follow looks a key's parent up, and traces it in turn unless it has a tenant of its own.
func (t *tracer) follow(child *Table, key ForeignKey) (Reference, error) {
	parent, known := t.tables[key.Parent]
	if !known && len(t.tables) >= maxAncestors {
		return Reference{broken: fmt.Sprintf("its foreign keys lead through more than %d tables; name the one to follow with parent", maxAncestors)}, nil
	}
	if !known {
		var err error
		parent, err = t.catalog.Table(key.Parent)
		if err != nil {
			return Reference{}, err
		}
		t.tables[key.Parent] = parent
	}
	if parent == nil {
		return t.unseen(child, key.Parent), nil
	}
	b := bindTenants(parent, t.policy, policy.Role{})
	if b.Decision.Rule.Mode == policy.Off {
		return Reference{}, nil
	}
	if len(b.Tenants) == 0 && parent.Sight != Whole {
		return t.unseen(child, key.Parent), nil
	}
	reference := Reference{Parent: parent, Columns: findAll(child, key.Columns), Key: findAll(parent, key.Key)}
	if slices.Contains(reference.Columns, NoColumn) || slices.Contains(reference.Key, NoColumn) || len(key.Columns) != len(key.Key) {
		return Reference{broken: fmt.Sprintf("the login sees no key from %s %v to %s %v", child.stored(), key.Columns, parent.stored(), key.Key)}, nil
	}
	if len(b.Tenants) > 0 {
		return reference, nil
	}
	return reference, t.trace(parent)
}

// unseen is the reference to a parent that may or may not hold tenants. Only the policy can say that it holds none.
func (t *tracer) unseen(child *Table, parent policy.TableName) Reference {
	if t.policy.Rule(parent).Mode == policy.Off {
		return Reference{}
	}
	return Reference{broken: fmt.Sprintf("the login cannot see all of %s, which may hold the tenant of %s; grant it SELECT, or name another parent",
		parent.Name, child.stored())}
}

// findAll prefers a name's exact spelling, since two columns may differ only in their letter case.
func findAll(table *Table, names []string) (columns []ColumnID) {
	for _, name := range names {
		id := table.find(func(have string) bool { return have == name })
		if id == NoColumn {
			id = table.findFold(name)
		}
		columns = append(columns, id)
	}
	return columns
}
