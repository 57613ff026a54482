package mysqlrewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Target is a table as one policy sees it for one login, with all that
// statements on it have in common worked out. It never changes.
type Target struct {
	Decision rewrite.Decision

	binding *rewrite.Binding
	name    policy.TableName // as statements spell it
	table   *mysqlcatalog.Table

	columns []*targetColumn
	byName  map[string]*targetColumn // under each column's own spelling, and in lower case
	listed  []*targetColumn          // what an INSERT with no column list writes
	tenants []*targetColumn
	tenant  *targetColumn   // the first of those; nil for a child that has none
	owners  []*targetColumn // the tenant columns, and the keys to parents
	auto    *targetColumn
	visible []string // Decision.Visible, with its names qualified by the stored row
	// correlated is set if a subquery in one of those conditions names a column of the stored row.
	correlated bool
}

// A targetColumn is a column that statements can name.
type targetColumn struct {
	mysqlcatalog.Column
	id     rewrite.ColumnID
	index  int    // in Target.columns
	quoted string // `c`
	stored string // `t`.`c`
}

// UnknownTarget stands for a table that Lookup failed on.
func UnknownTarget(name policy.TableName, p *policy.Policy, failure error) *Target {
	b := rewrite.BindUnknown(name, p, fmt.Sprintf("the columns of %s cannot be read (%v)", name.Name, failure))
	return &Target{Decision: b.Decision, binding: b, name: name, table: &mysqlcatalog.Table{Names: b.Table.Names}}
}

// NewTarget applies the policy to a table, for statements under these settings.
func NewTarget(known *Table, settings *Settings, p *policy.Policy, role policy.Role) *Target {
	table := &known.facts
	var neutral *rewrite.Table
	if table.Family != nil {
		neutral = table.Family.Child
	} else {
		neutral = table.Neutral(settings.NamesCharset())
	}
	b := rewrite.Bind(neutral, p, role)
	t := &Target{Decision: b.Decision, binding: b, name: table.Names[len(table.Names)-1], table: table}
	t.addColumns()
	if b.Fenced() {
		t.bindTenants()
		t.bindLineages()
		t.bindVisible()
		t.checkColumnNames(settings)
	}
	return t
}

// Table is the stored table's name, for reports.
func (t *Target) Table() string { return t.table.Names[0].Name }

// Transactional reports whether the table's engine is known to roll back.
func (t *Target) Transactional() bool { return t.table.Transactional }

// Binding is the policy as it applies to the table.
func (t *Target) Binding() *rewrite.Binding { return t.binding }

func (t *Target) addColumns() {
	t.byName = make(map[string]*targetColumn, len(t.table.Columns))
	for i, c := range t.table.Columns {
		column := &targetColumn{Column: c, id: t.table.StoredID(c.StoredName), index: i, quoted: mysqllex.QuoteName(c.Name)}
		column.stored = mysqllex.QuoteName(t.name.Name) + "." + column.quoted
		t.columns = append(t.columns, column)
		t.byName[mysqlcatalog.FoldName(c.Name)] = column
		if !c.Invisible {
			t.listed = append(t.listed, column)
		}
		if c.Auto {
			t.auto = column
		}
	}
	for _, c := range t.columns {
		t.byName[c.Name] = c
	}
}

// bindTenants leaves out a tenant column that a view hides. The binding lets no upsert through such a view.
func (t *Target) bindTenants() {
	for _, id := range t.binding.Tenants {
		column := t.shown(id)
		if column != nil {
			t.tenants = append(t.tenants, column)
		}
	}
	if len(t.tenants) > 0 {
		t.tenant = t.tenants[0]
	}
}

func (t *Target) bindVisible() {
	for _, condition := range t.Decision.Visible {
		qualified, err := t.qualify(condition)
		if err != nil {
			t.binding.Obstruct(rewrite.TableHidden, err.Error())
		}
		t.visible = append(t.visible, qualified)
	}
}

// checkColumnNames covers the character sets in which the second byte of a character can be a backquote.
// A guard may have to quote the name of any column.
func (t *Target) checkColumnNames(settings *Settings) {
	beyondASCII := func(c *targetColumn) bool { return !isASCII(c.Name) }
	if settings.dialect.Charset > mysqllex.ASCIISafe && slices.ContainsFunc(t.columns, beyondASCII) {
		t.binding.Obstruct(rewrite.Encoding, "a column's name is not ASCII, and the connection's character set is "+settings.client)
	}
}

// shown returns the first column by which statements can name a stored one, or nil.
func (t *Target) shown(id rewrite.ColumnID) *targetColumn {
	names := t.binding.Table.Columns[id].Shown
	if len(names) == 0 {
		return nil
	}
	return t.byName[names[0]]
}

// named finds a column by the name that statements have for it, or returns nil.
func (t *Target) named(name string) *targetColumn {
	c := t.byName[name]
	if c == nil {
		c = t.byName[mysqlcatalog.FoldName(name)]
	}
	return c
}

// column finds the column that a statement names, or returns nil.
func (t *Target) column(name []byte) *targetColumn {
	c := t.byName[string(name)]
	if c == nil {
		c = t.named(string(name))
	}
	// The server takes _rowid for the column of an integer key.
	keys := t.table.Keys
	if c == nil && mysqllex.Spells(name, "_rowid") && len(keys) > 0 && len(keys[0].Parts) == 1 {
		return t.named(keys[0].Parts[0].Column)
	}
	return c
}

// storedID is the column's number in the decision. A nil column stands for a name that the table does not have.
func (c *targetColumn) storedID() rewrite.ColumnID {
	if c == nil {
		return rewrite.NoColumn
	}
	return c.id
}

// keyOn returns the parts of the unique key on just these columns, since only the key knows which parts are prefixes.
// If there is no such key, it returns the whole columns.
func (t *Target) keyOn(columns []rewrite.ColumnID) []mysqlcatalog.KeyPart {
	var whole []mysqlcatalog.KeyPart
	for _, id := range columns {
		whole = append(whole, mysqlcatalog.KeyPart{Column: t.shown(id).Name})
	}
	other := func(part mysqlcatalog.KeyPart) bool {
		return !slices.Contains(whole, mysqlcatalog.KeyPart{Column: part.Column})
	}
	for _, k := range t.table.Keys {
		if len(k.Parts) == len(whole) && !slices.ContainsFunc(k.Parts, other) {
			return k.Parts
		}
	}
	return whole
}

// wholeKey reports whether statements can name every part of a key.
func wholeKey(k mysqlcatalog.Key) bool {
	return !slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool { return part.Column == "" })
}

// identity returns keys by which a stored row can be found again: one with no NULL in it, or else all.
func (t *Target) identity() []mysqlcatalog.Key {
	keys := slices.DeleteFunc(slices.Clone(t.table.Keys), func(k mysqlcatalog.Key) bool { return !wholeKey(k) })
	for _, k := range keys {
		if !slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool { return t.named(part.Column).Nullable }) {
			return []mysqlcatalog.Key{k}
		}
	}
	return keys
}

// survivesIF reports whether IF(x, c, c) always gives the column its own value back.
// An invalid date or enum does not, nor a timestamp in the hour that comes twice. A blob
// does, but MariaDB keeps VALUES(c) in the buffer that an assignment to c overwrites.
func (c *targetColumn) survivesIF() bool {
	return c.Class != mysqlcatalog.ClassOther && c.Class != mysqlcatalog.ClassTime && !c.Blob && !c.Generated && c.Readable
}
