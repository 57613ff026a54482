package pgrewrite

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Target is a table together with what the policy asks of one login's writes
// to it. Once its Table is complete it never changes, and connections may share it.
type Target struct {
	*Table // nil if the session sees no such table
	rewrite.Decision

	binding *rewrite.Binding
	// tenants holds the field for each of the binding's tenant columns that the statement can name.
	tenants []Field
	// ids gives the stored column behind each name that a statement can use.
	ids map[string]rewrite.ColumnID
	// relatives gives the facts about each table of the binding's lineages.
	relatives map[*rewrite.Table]*Table
}

// NewTarget binds the policy to a table. name is the statement's, which is all there is to go by if table is nil.
func NewTarget(name policy.TableName, table *Table, p *policy.Policy, login string, mode pglex.Mode) *Target {
	if table == nil {
		why := "the table " + name.Name + " or its tenant column is newer than this transaction's snapshot"
		binding := rewrite.BindUnknown(name, p, why)
		return &Target{Decision: binding.Decision, binding: binding}
	}
	return bindTarget(table, table.describe(mode), p, login, mode)
}

// Relatives is the catalog, as far as it leads from a child table to its ancestors. Its methods are those of rewrite.Relatives.
type Relatives interface {
	ForeignKeys(*Table) ([]rewrite.ForeignKey, error)
	Table(policy.TableName) (*Table, error)
}

// TraceTarget is NewTarget for a table that may be a child. It asks the catalog nothing unless the policy takes the table for one.
func TraceTarget(table *Table, p *policy.Policy, login string, mode pglex.Mode, catalog Relatives) (*Target, error) {
	family := &family{catalog: catalog, mode: mode, tables: map[*rewrite.Table]*Table{}}
	described := family.describe(table)
	err := rewrite.Trace(described, p, family)
	if err != nil {
		return nil, err
	}
	t := bindTarget(table, described, p, login, mode)
	t.relatives = family.tables
	return t, nil
}

// A family is Relatives in the terms that every dialect shares. It remembers the facts behind each description.
type family struct {
	catalog Relatives
	mode    pglex.Mode
	tables  map[*rewrite.Table]*Table
}

func (f *family) describe(table *Table) *rewrite.Table {
	described := table.describe(f.mode)
	f.tables[described] = table
	for i, behind := range described.Behind {
		f.tables[behind] = table.Behind[i]
	}
	return described
}

func (f *family) ForeignKeys(table *rewrite.Table) ([]rewrite.ForeignKey, error) {
	return f.catalog.ForeignKeys(f.tables[table])
}

func (f *family) Table(name policy.TableName) (*rewrite.Table, error) {
	table, err := f.catalog.Table(name)
	if table == nil {
		return nil, err
	}
	return f.describe(table), err
}

func bindTarget(table *Table, described *rewrite.Table, p *policy.Policy, login string, mode pglex.Mode) *Target {
	binding := rewrite.Bind(described, p, p.Role(login))
	t := &Target{Table: table, Decision: binding.Decision, binding: binding, ids: map[string]rewrite.ColumnID{}}
	for id, c := range binding.Table.Columns {
		for _, shown := range c.Shown {
			t.ids[shown] = rewrite.ColumnID(id)
		}
	}
	for _, id := range binding.Tenants {
		field, shown := t.fieldFor(t.Columns[id])
		if shown {
			t.tenants = append(t.tenants, field)
		}
	}
	if binding.Fenced() {
		t.checkVisible(mode)
	}
	return t
}

// UnreadableTarget stands for a table whose facts cannot be had. why completes "cannot fence this upsert: ".
func UnreadableTarget(name policy.TableName, p *policy.Policy, why string) *Target {
	binding := rewrite.BindUnknown(name, p, why)
	table := &Table{Names: []policy.TableName{name}, Stored: name}
	return &Target{Table: table, Decision: binding.Decision, binding: binding}
}

// Binding returns the policy as it applies to the table.
func (t *Target) Binding() *rewrite.Binding { return t.binding }

// checkVisible obstructs a table on which the conditions of a Visible check cannot be spelt.
func (t *Target) checkVisible(mode pglex.Mode) {
	for _, condition := range t.Visible {
		if mode.Encoding != pglex.UTF8 && strings.ContainsFunc(condition, func(r rune) bool { return r >= utf8.RuneSelf }) {
			t.binding.Obstruct(rewrite.Encoding, "the policy's visible is not ASCII, and client_encoding is not UTF8")
		}
		columns, err := conditionColumns(condition)
		if err != nil || mode.Backslashes && strings.Contains(condition, `\`) {
			t.binding.Obstruct(rewrite.Syntax, fmt.Sprintf("the policy's visible for %s is not SQL that this session can read", t.label()))
		}
		for _, name := range columns {
			_, shown := t.fieldFor(t.column(name))
			wholeRow := name == t.Stored.Name || name == t.label()
			if !shown && !wholeRow {
				t.binding.Obstruct(rewrite.TableHidden, fmt.Sprintf("the policy's visible needs the column %s, which %s does not show",
					name, t.Names[len(t.Names)-1].Name))
			}
		}
	}
}

// id returns the stored column behind a name that a statement uses.
func (t *Target) id(name string) rewrite.ColumnID {
	id, found := t.ids[name]
	if !found {
		return rewrite.NoColumn
	}
	return id
}

// describe gives the facts in the terms that every dialect shares.
func (t *Table) describe(mode pglex.Mode) *rewrite.Table {
	// A partition can have keys that its parent lacks.
	described := &rewrite.Table{Names: t.Names, Keys: t.describeKeys(t.Keys), UnseenKeys: t.Partitioned, RowSecurity: t.RowSecurity}
	if t.Complex {
		described.Sight = rewrite.Sealed
	}
	if mode.Encoding != pglex.UTF8 {
		described.Charset = "not UTF8"
	}
	for _, behind := range t.Behind {
		described.Behind = append(described.Behind, behind.describe(mode))
	}
	shown, readable := map[*Column][]string{}, map[*Column]bool{}
	for _, f := range t.Fields {
		shown[f.Column] = append(shown[f.Column], f.Name)
		readable[f.Column] = readable[f.Column] || f.Readable
	}
	for _, c := range t.Columns {
		column := rewrite.Column{Name: c.Name, Shown: shown[c], AutoNumbered: c.Numbering != NotNumbered, Generated: c.Generated}
		column.NotNull, column.Unreadable = c.NotNull, !readable[c]
		if c.Generated {
			for _, source := range t.columnsIn(c.Default, mode) {
				column.Sources = append(column.Sources, t.idOf(source))
			}
		}
		described.Columns = append(described.Columns, column)
	}
	return described
}

func (t *Table) describeKeys(keys []*Key) []rewrite.Key {
	described := make([]rewrite.Key, len(keys))
	for i, k := range keys {
		for _, part := range k.Parts {
			if !k.Exclusion && part.Column != nil && part.Collation == part.Column.Collation {
				described[i].Columns = append(described[i].Columns, t.idOf(part.Column))
			}
		}
	}
	return described
}

func (t *Table) idOf(c *Column) rewrite.ColumnID { return rewrite.ColumnID(slices.Index(t.Columns, c)) }
