package pgrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Table is what the catalog says of the table that a statement writes, for
// one session. Names and SQL are in that session's encoding and search path.
type Table struct {
	// Names is the argument for policy.Rule: the stored table or its partition
	// root first, and last whatever the statement names.
	Names []policy.TableName
	// Stored is the table that holds the rows, as a unique violation names it.
	Stored  policy.TableName
	Columns []*Column
	// Fields are the columns as the statement sees them, in order. They differ from Columns for a view.
	Fields []Field

	View        bool
	Complex     bool // a view that does not rest on one table; Columns are its own
	Partitioned bool
	Readable    bool // the login may select the whole of Stored
	Lockable    bool // the login may lock rows of Stored
	RowSecurity bool // row-level security applies to the login

	// Behind lists the tables that a Complex view reads, where they are known.
	Behind []*Table

	// The rest is needed for a fenced table only.
	Keys       []*Key                      // in the order that the server checks them
	Partitions map[string]policy.TableName // by OID
	ReadPolicy string                      // the login's SELECT policies, as one condition
	// OnePolicy is set if the login's UPDATE policies are the same, so that it may write every row that it may read.
	OnePolicy bool
	Triggers  bool // it has triggers of the user's on each inserted row
	// RevisesRows is set if one of those triggers may drop a sent row, or change it once it is inserted.
	RevisesRows bool
	// Distributed is set for a table that Citus manages. Citus takes only IMMUTABLE functions in DO UPDATE.
	Distributed bool
}

// A Column is a stored column.
type Column struct {
	Name string
	// Declared is its type. Base looks through domains, and Exact adds to Base the length or precision.
	Declared, Base, Exact string
	// Default is SQL, or empty for NULL. For a generated column it is the generation expression.
	Default   string
	Numbering Numbering
	Generated bool
	Triggered bool // a BEFORE INSERT trigger may assign it
	NotNull   bool
	Collation string // empty for the default
}

// Numbering is how a column numbers itself.
type Numbering uint8

// The kinds of numbering.
const (
	NotNumbered Numbering = iota
	Serial
	IdentityByDefault
	IdentityAlways
)

// A Field is a column under the name that a statement uses for it.
type Field struct {
	Name     string
	Column   *Column // nil for a view's computed column
	Default  string  // the view's if it has one, else the column's
	Readable bool
}

// A Key is a unique index or an exclusion constraint.
type Key struct {
	OID        string // of its index
	Name       string
	Parts      []KeyPart
	Predicate  string
	NullsEqual bool
	Exclusion  bool
	Leaves     map[string]string // its name on each partition, by that partition's OID
}

// A KeyPart is one column or expression of a key.
type KeyPart struct {
	Text      string  // as DETAIL spells it
	Column    *Column // nil for an expression
	Equals    string  // the schema of its equality operator
	Collation string  // empty for the default
}

// label is the table's name for metrics and the log.
func (t *Table) label() string { return t.Names[0].Name }

func (t *Table) column(name string) *Column {
	if i := slices.IndexFunc(t.Columns, func(c *Column) bool { return c.Name == name }); i >= 0 {
		return t.Columns[i]
	}
	return nil
}

func (t *Table) field(name string) (Field, bool) {
	return t.firstField(func(f Field) bool { return f.Name == name })
}

func (t *Table) fieldFor(c *Column) (Field, bool) {
	return t.firstField(func(f Field) bool { return c != nil && f.Column == c })
}

// fieldAt returns the field for a stored column that is known to have one.
func (t *Table) fieldAt(id rewrite.ColumnID) Field {
	f, _ := t.fieldFor(t.Columns[id])
	return f
}

// qualifiedName spells the table's name so that no WITH query or built-in type can take its place.
func (t *Table) qualifiedName() string {
	name := t.Names[len(t.Names)-1]
	if name.Schema == "" {
		return pglex.QuoteName(name.Name)
	}
	return pglex.QuoteName(name.Schema) + "." + pglex.QuoteName(name.Name)
}

func (t *Table) firstField(match func(Field) bool) (Field, bool) {
	i := slices.IndexFunc(t.Fields, match)
	if i < 0 {
		return Field{}, false
	}
	return t.Fields[i], true
}

// of spells the field as a column of the row with that name.
func (f Field) of(row string) string { return row + "." + pglex.QuoteName(f.Name) }
