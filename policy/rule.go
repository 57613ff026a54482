package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// A Rule is the [fence] section as it applies to one table.
type Rule struct {
	TenantColumns []string
	Mode          Mode
	Strategy      Strategy
	InsertOnly    []string
	DoNothing     DoNothing
	Opaque        Opaque
	Unscoped      Unscoped
	OtherTenant   OtherTenant
	Updates       Updates
	Visible       string   // SQL over the stored row; empty: every row
	ConflictKey   []string // the only key that an upsert with no conflict target may land through

	// Entry is the name of the [[table]] that matched, if one did.
	Entry string
	// OwnInsertOnly is set when that entry gave the list, which then leaves out auto-numbered columns.
	OwnInsertOnly bool
	// OwnTenantColumn is set when an entry with no glob gave the tenant column, so the table must have it.
	OwnTenantColumn bool

	Children Children
	// Parent lists the columns by which a row names its parent. It fences the table whatever Children says.
	Parent []string
	// ParentKey is empty, or has for each of Parent the column that it refers to.
	ParentKey []ColumnName
	// OwnParent is set when an entry with no glob gave Parent, so the table must have those columns.
	OwnParent bool
}

// The types of the [fence] keys that take one of a few words.
type (
	Mode        string
	Strategy    string
	DoNothing   string
	Opaque      string
	Unscoped    string
	OtherTenant string
	Updates     string
	Children    string
)

// The words that those keys take.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
	Off     Mode = "off"

	Inline Strategy = "inline"
	Verify Strategy = "verify"

	DoNothingRefuse DoNothing = "refuse"
	DoNothingPass   DoNothing = "pass"

	OpaqueReject Opaque = "reject"
	OpaquePass   Opaque = "pass"

	UnscopedRefuse Unscoped = "refuse"
	UnscopedMerge  Unscoped = "merge"

	OtherTenantAllow  OtherTenant = "allow"
	OtherTenantRefuse OtherTenant = "refuse"
	OtherTenantStrict OtherTenant = "strict"

	UpdatesPass  Updates = "pass"
	UpdatesFence Updates = "fence"

	ChildrenPass  Children = "pass"
	ChildrenFence Children = "fence"
)

// A TableName is a table or view as the catalog spells it. On MySQL the schema is the database.
type TableName struct{ Schema, Name string }

func (n TableName) String() string {
	if n.Schema == "" {
		return n.Name
	}
	return n.Schema + "." + n.Name
}

// A ColumnName is a column of another table, as the policy spells it. The schema may be empty.
type ColumnName struct {
	Table TableName
	Name  string
}

func (n ColumnName) String() string { return n.Table.String() + "." + n.Name }

// A tableEntry is one [[table]]. Keys that it leaves out are zero in keys; an empty list is not nil.
type tableEntry struct {
	name string
	// database is empty for any. Policy.For empties it once it has matched the connection's.
	database string
	keys     Rule
}

// pattern splits the entry's name. Its schema is empty if the name gives none.
func (e *tableEntry) pattern() TableName {
	schema, name, qualified := strings.Cut(e.name, ".")
	if !qualified {
		return TableName{Name: e.name}
	}
	return TableName{Schema: schema, Name: name}
}

func (e *tableEntry) matches(table TableName) bool {
	pattern := e.pattern()
	return glob(pattern.Name, table.Name) && glob(cmp.Or(pattern.Schema, "*"), table.Schema) && glob(cmp.Or(e.database, "*"), table.Schema)
}

// glob ignores letter case: whether two spellings are one table depends on
// the server's settings, and an entry that matched nothing would fail open.
func glob(pattern, name string) bool {
	// path.Match gives a slash a meaning that it does not have in a table's name.
	fold := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "/", "\x00") }
	ok, _ := path.Match(fold(pattern), fold(name)) // The pattern was checked when the file loaded.
	return ok
}

func (e *tableEntry) namesOneTable() bool { return !strings.ContainsAny(e.name, "*?[") }

func (e *tableEntry) applyTo(r *Rule) {
	k := &e.keys
	r.Entry = e.name
	r.Mode = cmp.Or(k.Mode, r.Mode)
	r.Strategy = cmp.Or(k.Strategy, r.Strategy)
	r.DoNothing = cmp.Or(k.DoNothing, r.DoNothing)
	r.Opaque = cmp.Or(k.Opaque, r.Opaque)
	r.Unscoped = cmp.Or(k.Unscoped, r.Unscoped)
	r.OtherTenant = cmp.Or(k.OtherTenant, r.OtherTenant)
	r.Updates = cmp.Or(k.Updates, r.Updates)
	r.Children = cmp.Or(k.Children, r.Children)
	r.Visible = cmp.Or(k.Visible, r.Visible)
	if k.TenantColumns != nil {
		r.TenantColumns = k.TenantColumns
		r.OwnTenantColumn = e.namesOneTable()
	}
	if k.Parent != nil {
		r.Parent = k.Parent
		r.ParentKey = k.ParentKey
		r.OwnParent = e.namesOneTable()
	}
	if k.InsertOnly != nil {
		r.InsertOnly = k.InsertOnly
		r.OwnInsertOnly = true
	}
	if k.ConflictKey != nil {
		r.ConflictKey = k.ConflictKey
	}
}

// Rule returns the rule for the table that a statement writes. With no name it
// is the [fence] section, for a statement whose table is unknown.
//
// The stored table comes first, then whatever the statement reaches it through:
// a view, or a partition of it. Their entries refine the table's rule, unless
// they are globs that cover the table too.
func (p *Policy) Rule(names ...TableName) Rule {
	rule := p.fence
	for i, name := range names {
		at := slices.IndexFunc(p.tables, func(e tableEntry) bool { return e.matches(name) })
		if at >= 0 && (i == 0 || !p.tables[at].matches(names[0])) {
			p.tables[at].applyTo(&rule)
		}
	}
	return rule
}

// Rules returns every rule that a table can get: the [fence] section, then one for each [[table]].
func (p *Policy) Rules() []Rule {
	rules := slices.Repeat([]Rule{p.fence}, 1+len(p.tables))
	for i := range p.tables {
		p.tables[i].applyTo(&rules[1+i])
	}
	return rules
}
