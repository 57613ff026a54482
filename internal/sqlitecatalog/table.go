// Package sqlitecatalog reads what SQLite knows of a table. It asks through a callback, and so serves any driver or protocol.
package sqlitecatalog

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Table is the facts about a table or a view. It never changes once read.
type Table struct {
	// Name is as the catalog spells it. Its schema is main, temp or that of an attached database.
	Name    policy.TableName
	Type    Type
	Columns []Column
	// Keys are in the order in which SQLite checks them: the rowid, and then the unique indexes.
	Keys        []Key
	ForeignKeys []rewrite.ForeignKey // Key is empty where the schema leaves it to the parent's primary key
	Triggers    []string             // the CREATE TRIGGER statements

	// Autoincrement is set if SQLite picks no rowid that the table has ever had.
	Autoincrement bool

	// SQL is the CREATE statement, and SchemaRow the rowid of its entry in sqlite_schema.
	SQL, SchemaRow string
	// Fingerprint is what FingerprintSQL gave when the facts were read.
	Fingerprint string

	byName map[string]rewrite.ColumnID
}

// A Type is what holds a table's rows.
type Type uint8

// The types.
const (
	Ordinary Type = iota
	View
	Virtual
)

// A Column is one column. A rowid that no column stands for is listed as a hidden one, last.
type Column struct {
	Name      string
	Affinity  Affinity
	Collation string
	NotNull   bool
	// OnNull is what the NOT NULL constraint declares.
	OnNull Resolution
	// Default is an expression, or empty.
	Default string
	// Generated is set if the column is computed.
	Generated *Expr
	// Hidden is set if an INSERT with no column list gives it no value.
	Hidden bool
	Rowid  bool
	// primary is its place in the primary key, from 1.
	primary int
}

// An Affinity is the type to which a column converts what it can. INTEGER stores as NUMERIC does.
type Affinity uint8

// The affinities.
const (
	Blob Affinity = iota
	Text
	Numeric
	Real
)

// A Resolution is what SQLite does about a violated constraint.
type Resolution uint8

// The resolutions.
const (
	Unstated Resolution = iota
	Abort
	Fail
	Rollback
	Ignore
	Replace
)

// ResolutionOf returns the resolution that a keyword names, or Unstated.
func ResolutionOf(word string) Resolution {
	words := []string{Abort: "abort", Fail: "fail", Rollback: "rollback", Ignore: "ignore", Replace: "replace"}
	return Resolution(max(0, slices.Index(words, sqlitelex.Fold(word))))
}

// An Expr is an expression from the schema.
type Expr struct {
	// SQL has no comments, and no qualified names.
	SQL string
	// Columns lists every column that it may read.
	Columns []rewrite.ColumnID
}

// A Key is the rowid or a unique index.
type Key struct {
	// Index is empty for the rowid.
	Index   string
	Primary bool
	Parts   []Part
	// Where is set for a partial index.
	Where *Expr
	// OnConflict is what the table's definition declares for it.
	OnConflict Resolution

	// constraint is set unless CREATE INDEX made it.
	constraint bool
}

// A Part is one term of a key.
type Part struct {
	// Column is NoColumn if Expr is set.
	Column    rewrite.ColumnID
	Expr      *Expr
	Collation string
}

// Column finds a column by any name that a statement may have for it.
func (t *Table) Column(name string) rewrite.ColumnID {
	id, found := t.byName[sqlitelex.Fold(name)]
	if !found {
		return rewrite.NoColumn
	}
	return id
}

// PrimaryKey names the columns of the declared primary key.
func (t *Table) PrimaryKey() []string {
	columns := slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.primary == 0 })
	slices.SortFunc(columns, func(a, b Column) int { return a.primary - b.primary })
	var names []string
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

// Inputs lists the columns on which a key's value, or a row's presence in it, depends.
func (t *Table) Inputs(key *Key) []rewrite.ColumnID {
	var columns []rewrite.ColumnID
	for _, part := range key.Parts {
		if part.Expr == nil {
			columns = append(columns, part.Column)
		} else {
			columns = append(columns, part.Expr.Columns...)
		}
	}
	if key.Where != nil {
		columns = append(columns, key.Where.Columns...)
	}
	return t.withSources(columns)
}

// withSources adds the columns from which the generated ones are computed.
func (t *Table) withSources(columns []rewrite.ColumnID) []rewrite.ColumnID {
	listed := make([]bool, len(t.Columns))
	var all []rewrite.ColumnID
	for queue := slices.Clone(columns); len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if listed[id] {
			continue
		}
		listed[id] = true
		all = append(all, id)
		if t.Columns[id].Generated != nil {
			queue = append(queue, t.Columns[id].Generated.Columns...)
		}
	}
	return all
}

// Neutral describes the table for package rewrite, with the same column ids and the keys in the same order.
// A view counts as a table with no keys: only its triggers write.
func (t *Table) Neutral() *rewrite.Table {
	neutral := &rewrite.Table{Names: []policy.TableName{t.Name}, UnseenKeys: t.Type == Virtual}
	for _, c := range t.Columns {
		column := rewrite.Column{Name: c.Name, Shown: []string{c.Name}, AutoNumbered: c.Rowid, NotNull: c.NotNull}
		if c.Generated != nil {
			column.Generated, column.Sources = true, c.Generated.Columns
		}
		neutral.Columns = append(neutral.Columns, column)
	}
	for _, key := range t.Keys {
		var equal []rewrite.ColumnID
		for _, part := range key.Parts {
			// Values that are the same bytes are equal under every collation.
			if part.Expr == nil && (part.Collation == binary || part.Collation == t.Columns[part.Column].Collation) {
				equal = append(equal, part.Column)
			}
		}
		neutral.Keys = append(neutral.Keys, rewrite.Key{Columns: equal})
	}
	return neutral
}

// binary is the default collation. Collations are kept in lower case.
const binary = "binary"

// affinityOf applies SQLite's rules for a declared type, in their order.
func affinityOf(declared string, strict bool) Affinity {
	folded := sqlitelex.Fold(declared)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(folded, part) })
	}
	switch {
	case has("int"):
		return Numeric
	case has("char", "clob", "text"):
		return Text
	case has("blob"), folded == "", strict && folded == "any":
		return Blob
	case has("real", "floa", "doub"): //nolint:misspell // SQLite looks for just these four letters.
		return Real
	}
	return Numeric
}
