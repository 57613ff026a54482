package rewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Table is what any dialect's catalog says of the table or view that a
// statement writes. It holds nothing of the policy.
type Table struct {
	// Names is the argument for policy.Rule: the stored table or its partition
	// root first, and last whatever the statement names.
	Names   []policy.TableName
	Columns []Column
	// Keys are the unique keys. UnseenKeys is set if the server may enforce others too.
	Keys       []Key
	UnseenKeys bool

	Sight Sight
	// Behind lists the tables of a Joined or Sealed view, if they are known.
	Behind []*Table
	// References is what Trace has found of the table's parents.
	References []Reference
	traced     bool
	// RowSecurity is set if the server's own row policies apply to the login.
	RowSecurity bool
	// Charset names the character set of the names here, unless that is UTF-8 as the policy's is.
	Charset string
}

// A Sight is how much the catalog has shown of where a table's rows are stored.
type Sight uint8

// The sights.
const (
	// Whole means that Columns are all those of the stored table.
	Whole Sight = iota
	// Partial means that the login may lack the right to see some of them.
	Partial
	// Sealed means a view whose columns cannot be traced to stored ones. Columns are its own.
	Sealed
	// Joined means a view through which the server writes to any of several tables. Columns are its own.
	Joined
)

// A ColumnID is an index into Table.Columns.
type ColumnID int

// NoColumn stands for a name that the facts do not have, or for a column that a view computes.
const NoColumn ColumnID = -1

// A Column is a stored column.
type Column struct {
	Name string
	// Shown lists the names that a statement has for it. A view may rename a column, show it twice, or hide it.
	Shown        []string
	AutoNumbered bool
	Generated    bool
	NotNull      bool
	// Unreadable is set if the login may not select it.
	Unreadable bool
	// Sources lists the columns that a generated one may be computed from.
	// A dialect that cannot read the expression lists every column.
	Sources []ColumnID
}

// A Key is a unique key.
type Key struct {
	// Columns lists those on which two colliding rows are sure to be equal, by the column's own
	// equality. It leaves out expressions, prefixes, and parts under another collation.
	Columns []ColumnID
}

// findFold is find for a name from the policy, which matches in any letter case.
func (t *Table) findFold(name string) ColumnID {
	return t.find(func(have string) bool { return strings.EqualFold(have, name) })
}

// find returns the stored column of that name or, failing that, the one that a view shows under it.
func (t *Table) find(same func(name string) bool) ColumnID {
	stored := slices.IndexFunc(t.Columns, func(c Column) bool { return same(c.Name) })
	if stored >= 0 {
		return ColumnID(stored)
	}
	return ColumnID(slices.IndexFunc(t.Columns, func(c Column) bool { return slices.ContainsFunc(c.Shown, same) }))
}

// columnNames lists the stored names, and then those that a view gives.
func (t *Table) columnNames() []string {
	var stored, shown []string
	for _, c := range t.Columns {
		stored = append(stored, c.Name)
		shown = append(shown, c.Shown...)
	}
	return append(stored, shown...)
}

// inputs lists the ordinary columns that a generated one depends on, through any other generated ones.
func (t *Table) inputs(generated ColumnID) []ColumnID {
	if !t.Columns[generated].Generated {
		return nil
	}
	reached := []ColumnID{generated}
	for i := 0; i < len(reached); i++ {
		for _, source := range t.Columns[reached[i]].Sources {
			if source != NoColumn && !slices.Contains(reached, source) {
				reached = append(reached, source)
			}
		}
	}
	return slices.DeleteFunc(reached, func(id ColumnID) bool { return t.Columns[id].Generated })
}

// stored is the name of the table that holds the rows. It has no schema, which may be a tenant's name.
func (t *Table) stored() string { return t.Names[0].Name }

// named is the name that the statement uses.
func (t *Table) named() string { return t.Names[len(t.Names)-1].Name }
