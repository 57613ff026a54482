package mysqlcatalog

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Table is what the catalog says about a table or a view. It never changes, and holds nothing of the policy.
type Table struct {
	Names     []policy.TableName // the stored table, then the views that lead to it
	Columns   []Column
	Stored    []Column // the stored table's columns, those that a view hides too
	storedIDs map[string]rewrite.ColumnID
	Keys      []Key // the unique ones, in the order that the server checks them

	// Definition is what SHOW CREATE TABLE gave. It is empty for a view, and if the login may not see it.
	Definition string

	foreignKeys      []rewrite.ForeignKey // of the stored table, by its definition
	foreignKeysKnown bool
	cascadesFrom     []policy.TableName // the parents whose changes cascade into it
	// CascadesBack is set by TraceCascades if deleting one of its rows may, through foreign keys, change another.
	CascadesBack bool
	// Family is nil unless Trace has set it.
	Family *Family

	Transactional    bool
	View             bool
	Temporary        bool // it is the session's own, or a view over a name that such a table hides
	FromSnapshot     bool // its columns or keys are as an open transaction sees them
	keysFromSnapshot bool
	Partial          bool     // the login may not be seeing all the columns
	Sealed           bool     // a view whose table the login cannot see
	Joined           []*Table // of a view over several tables
}

type Column struct {
	Name       string
	StoredName string // in the stored table; empty if a view computes it
	Class      Class
	Length     int      // of a char, varchar, binary or varbinary; otherwise 0
	Charset    string   // empty unless it holds text
	Collation  string   // may be empty for the default one of that character set
	Default    string   // the default, as SQL; empty if that is NULL or there is none
	Expression string   // of a generated column, if the login may see it
	Sources    []string // of a generated column

	Nullable, Auto, Generated, Invisible, OnUpdate bool
	ConstantDefault                                bool // it has a default that DEFAULT(c) can read: NULL or a literal
	Blob                                           bool
	Readable, Writable                             bool
}

// A Class groups the types that the guards treat alike.
type Class uint8

const (
	ClassOther Class = iota // a value may not survive being passed through IF()
	ClassInteger
	ClassDecimal
	ClassText
	ClassBinary
	ClassTime
)

type Key struct {
	Name  string
	Parts []KeyPart
}

// A KeyPart has no column if it is an expression, or if a view hides it.
type KeyPart struct {
	Column string
	Prefix int
}

// Size estimates the bytes that the table takes.
func (t *Table) Size() int {
	relatives := len(t.Joined)
	if t.Family != nil {
		relatives = len(t.Family.Facts)
	}
	return 256*(len(t.Columns)+len(t.Keys)) + 4096*relatives + len(t.Definition) + 256
}

func (t *Table) column(name string) *Column {
	if at := slices.IndexFunc(t.Columns, func(c Column) bool { return sameName(c.Name, name) }); at >= 0 {
		return &t.Columns[at]
	}
	return nil
}

// FoldName returns a column's name in a form that is the same for all its letter cases.
// A name in a character set other than UTF-8 stays as it is, unless it is ASCII.
func FoldName(name string) string {
	if !utf8.ValidString(name) {
		return name
	}
	return strings.ToLower(name)
}

// sameName compares column names, which may be in a character set other than UTF-8.
func sameName(a, b string) bool {
	return a == b || strings.EqualFold(a, b) && utf8.ValidString(a)
}
