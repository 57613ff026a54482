package mysqlrewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Target is a table as one policy sees it for one login, with all that
// statements on it have in common worked out. It never changes.
type Target struct {
	Decision rewrite.Decision

	name    policy.TableName // as statements spell it
	table   *mysqlcatalog.Table
	obscure *rewrite.Rejection // why no upsert on it can be fenced

	hidesTenant bool // it is a view, and shows no tenant column of its table

	columns     []*targetColumn
	listed      []*targetColumn // what an INSERT with no column list writes
	tenants     []*targetColumn
	auto        *targetColumn
	visible     []string
	conflictKey []mysqlcatalog.KeyPart
}

type targetColumn struct {
	mysqlcatalog.Column
	quoted string // `c`
	stored string // `t`.`c`
	kept   bool
}

// UnknownTarget stands for a table that Lookup failed on.
func UnknownTarget(name policy.TableName, p *policy.Policy, failure error) *Target {
	t := &Target{Decision: rewrite.Decision{Rule: p.Rule(name)}, name: name, table: &mysqlcatalog.Table{Names: []policy.TableName{name}}}
	t.refuse(rewrite.TableHidden, "the columns of %s cannot be read (%v)", name.Name, failure)
	return t
}

// NewTarget applies the policy to a table, for statements under these settings.
func NewTarget(known *Table, settings *Settings, p *policy.Policy, role policy.Role) *Target {
	table := &known.facts
	t := &Target{name: table.Names[len(table.Names)-1], table: table}
	for _, c := range table.Columns {
		column := &targetColumn{Column: c, quoted: mysqllex.QuoteName(c.Name), stored: mysqllex.QuoteName(t.name.Name) + "." + mysqllex.QuoteName(c.Name)}
		if t.columns = append(t.columns, column); !c.Invisible {
			t.listed = append(t.listed, column)
		}
		if c.Auto {
			t.auto = column
		}
	}
	rule := p.Rule(table.Names...)
	t.Decision = rewrite.Decide(rule, role, table.StoredNames)
	if rule.Mode == policy.Off {
		return t
	}
	if !t.Decision.Fenced() && len(table.Joined) == 0 { // a view may give a column the tenant's name
		var shown []string
		for _, c := range t.columns {
			if c.StoredName != "" {
				shown = append(shown, c.Name)
			}
		}
		t.Decision = rewrite.Decide(rule, role, shown)
	}
	t.checkSight(p, role)
	t.checkEncoding(settings)
	if t.obscure == nil && t.Decision.Fenced() {
		t.bindRule()
	}
	return t
}

// Table is the stored table's name, for reports.
func (t *Target) Table() string { return t.table.Names[0].Name }

// Transactional reports whether the table's engine is known to roll back.
func (t *Target) Transactional() bool { return t.table.Transactional }

// refuse keeps the first reason that it is given.
func (t *Target) refuse(cause rewrite.Cause, format string, args ...any) {
	if t.obscure == nil {
		t.obscure = &rewrite.Rejection{Cause: cause, Table: t.Table(), Why: fmt.Sprintf(format, args...)}
	}
}

// checkSight keeps a catalog that looks emptier than it is from failing open.
func (t *Target) checkSight(p *policy.Policy, role policy.Role) {
	d, table := &t.Decision, t.table
	for _, base := range table.Joined {
		inner := rewrite.Decide(p.Rule(slices.Concat(base.Names, table.Names)...), role, base.StoredNames)
		if inner.Fenced() || base.Partial || base.Sealed || len(base.Joined) > 0 {
			d.Rule = inner.Rule
			t.refuse(rewrite.TableHidden, "the view %s joins %s, which may hold tenants", t.name.Name, base.Names[0].Name)
		}
	}
	switch {
	case d.Misnamed():
		t.refuse(rewrite.TableHidden, "%s has no column %s, which the policy names as its tenant_column",
			t.name.Name, strings.Join(d.Rule.TenantColumns, " or "))
	case table.Partial && len(d.Tenant) < len(d.Rule.TenantColumns):
		t.refuse(rewrite.TableHidden, "the login cannot see every column of %s, and needs SELECT on the tenant column", t.name.Name)
	case table.Sealed && !d.Fenced() && len(d.Rule.TenantColumns) > 0:
		t.refuse(rewrite.TableHidden, "the view %s shows no tenant column, and the login cannot see the table under it", t.name.Name)
	}
}

// checkEncoding covers sessions that do not speak UTF-8, as the policy does. Only ASCII is the same to both.
func (t *Target) checkEncoding(settings *Settings) {
	if settings.dialect.Charset == mysqllex.UTF8 {
		return
	}
	rule := &t.Decision.Rule
	names := slices.Concat(rule.TenantColumns, rule.InsertOnly, rule.ConflictKey)
	for _, name := range t.table.Names {
		names = append(names, name.String())
	}
	for _, c := range t.columns {
		if t.Decision.Fenced() && settings.dialect.Charset != mysqllex.ASCIISafe {
			names = append(names, c.Name)
		}
	}
	if !isASCII(strings.Join(names, "")) {
		t.refuse(rewrite.Encoding, "a name in the table or the policy is not ASCII, and the connection's character set is %s", settings.client)
	}
}

func (t *Target) bindRule() {
	d := &t.Decision
	for _, name := range d.Tenant {
		column := t.storedColumn(name)
		if column == nil {
			t.hidesTenant = len(d.Tenant) == 1
			t.refuse(rewrite.TableHidden, "the view %s hides the tenant column %s", t.name.Name, name)
			return
		}
		t.tenants = append(t.tenants, column)
	}
	for _, c := range t.columns {
		c.kept = d.Keeps(c.StoredName, c.Auto) || d.Keeps(c.Name, c.Auto)
	}
	for _, condition := range d.Visible {
		bound, err := t.bind(condition)
		if err != nil {
			t.refuse(rewrite.TableHidden, "%v", err)
		}
		t.visible = append(t.visible, bound)
	}
	for _, name := range d.Rule.ConflictKey {
		column := t.storedColumn(name)
		if column == nil {
			t.refuse(rewrite.TableHidden, "%s has no column %s, which the policy names in conflict_key", t.name.Name, name)
			return
		}
		t.conflictKey = append(t.conflictKey, mysqlcatalog.KeyPart{Column: column.Name})
	}
	for _, k := range t.table.Keys { // the key itself knows which parts are prefixes
		if len(k.Parts) == len(t.conflictKey) && !slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool {
			return !slices.Contains(t.conflictKey, mysqlcatalog.KeyPart{Column: part.Column})
		}) {
			t.conflictKey = k.Parts
			break
		}
	}
}

// storedColumn finds a column by its name in the stored table, or else by a view's name for it.
func (t *Target) storedColumn(name string) *targetColumn {
	for _, c := range t.columns {
		if mysqlcatalog.SameName(c.StoredName, name) {
			return c
		}
	}
	if containsFold(t.table.StoredNames, name) {
		return nil
	}
	return t.named(name)
}

func (t *Target) named(name string) *targetColumn {
	for _, c := range t.columns {
		if mysqlcatalog.SameName(c.Name, name) {
			return c
		}
	}
	return nil
}

// column finds the column that a statement names, or nil.
func (t *Target) column(name []byte) *targetColumn {
	for _, c := range t.columns {
		if c.Name == string(name) {
			return c
		}
	}
	if c := t.named(string(name)); c != nil || !mysqllex.Spells(name, "_rowid") {
		return c
	}
	if keys := t.table.Keys; len(keys) > 0 && len(keys[0].Parts) == 1 { // the server's name for an integer key
		return t.named(keys[0].Parts[0].Column)
	}
	return nil
}

// wholeKey reports whether statements can name every part of a key.
func wholeKey(k mysqlcatalog.Key) bool {
	return !slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool { return part.Column == "" })
}

// keysHoldTenant reports whether two rows can only conflict if they have the same tenant.
func (t *Target) keysHoldTenant() bool {
	for _, k := range t.table.Keys {
		for _, c := range t.tenants {
			if !slices.Contains(k.Parts, mysqlcatalog.KeyPart{Column: c.Name}) {
				return false
			}
		}
	}
	return len(t.table.Keys) > 0 && !t.table.Partial && !t.table.Sealed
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
