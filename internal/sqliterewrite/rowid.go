package sqliterewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A rowid that SQLite picks is a free one, so a filter can take it for NULL. That does not hold for a key which is
// computed from it, as by an index with WHERE id > 1000. There the statement picks the rowid itself, ahead of the filter.

// keyFromRowid returns a key whose expressions or condition read the rowid, or nil.
func keyFromRowid(table *sqlitecatalog.Table) *sqlitecatalog.Key {
	isRowid := func(id rewrite.ColumnID) bool { return id != rewrite.NoColumn && table.Columns[id].Rowid }
	for i := range table.Keys {
		key := &table.Keys[i]
		// A key that has the rowid as one of its parts is as free as the rowid is.
		hasRowid := slices.ContainsFunc(key.Parts, func(part sqlitecatalog.Part) bool { return isRowid(part.Column) })
		if !hasRowid && slices.ContainsFunc(table.Inputs(key), isRowid) {
			return key
		}
	}
	return nil
}

// nextRowid spells the rowid that SQLite would pick for the statement's only row.
func (s *source) nextRowid(id rewrite.ColumnID) string {
	if !s.oneRow() {
		s.cannotSpell("the unique index " + s.rowidKey.Index + " is computed from the rowid, so REPLACE can be fenced only one row at a time")
	}
	highest := "coalesce((SELECT max(" + s.columnName(id) + ") FROM " + qualifiedName(s.table) + "), 0)"
	if !s.table.Autoincrement {
		return highest + " + 1"
	}
	counters := sqlitelex.QuoteName(s.table.Name.Schema) + ".sqlite_sequence"
	counter := "coalesce((SELECT seq FROM " + counters + " WHERE name = " + sqlitelex.QuoteString(s.table.Name.Name) + "), 0)"
	return "max(" + highest + ", " + counter + ") + 1"
}
