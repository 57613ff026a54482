package mysqlcatalog

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// Neutral describes the table in the terms of the decision that all dialects share.
// charset names the character set of the names in it, and is empty for UTF-8.
func (t *Table) Neutral(charset string) *rewrite.Table {
	n := &rewrite.Table{Names: t.Names, Sight: t.sight(), Charset: charset, UnseenKeys: len(t.Keys) == 0 || t.keysFromSnapshot}
	for _, c := range t.Stored {
		n.Columns = append(n.Columns, rewrite.Column{
			Name: c.Name, AutoNumbered: c.Auto, Generated: c.Generated, Sources: t.sources(&c), NotNull: !c.Nullable, Unreadable: true,
		})
	}
	for _, c := range t.Columns {
		id := t.StoredID(c.StoredName)
		if id != rewrite.NoColumn {
			n.Columns[id].Shown = append(n.Columns[id].Shown, c.Name)
			n.Columns[id].Unreadable = n.Columns[id].Unreadable && !c.Readable
		}
	}
	for _, k := range t.Keys {
		n.Keys = append(n.Keys, t.neutralKey(k))
	}
	for _, base := range t.Joined {
		n.Behind = append(n.Behind, base.Neutral(charset))
	}
	return n
}

// StoredID returns the number that Neutral gives to a column of the stored table.
func (t *Table) StoredID(name string) rewrite.ColumnID {
	id, found := t.storedIDs[FoldName(name)]
	if !found {
		return rewrite.NoColumn
	}
	return id
}

// setStored gives the table its stored columns.
func (t *Table) setStored(columns []Column) {
	t.Stored, t.storedIDs = columns, make(map[string]rewrite.ColumnID, len(columns))
	for id, c := range slices.Backward(columns) {
		t.storedIDs[FoldName(c.Name)] = rewrite.ColumnID(id)
	}
}

func (t *Table) sight() rewrite.Sight {
	switch {
	case len(t.Joined) > 0:
		return rewrite.Joined
	case t.Sealed:
		return rewrite.Sealed
	case t.Partial:
		return rewrite.Partial
	}
	return rewrite.Whole
}

// sources lists the columns that a generated one is computed from. If the login may not see its expression, that can be any.
func (t *Table) sources(c *Column) (ids []rewrite.ColumnID) {
	for _, name := range c.Sources {
		ids = append(ids, t.StoredID(name))
	}
	if c.Generated && len(c.Sources) == 0 {
		for id := range t.Stored {
			ids = append(ids, rewrite.ColumnID(id))
		}
	}
	return ids
}

func (t *Table) neutralKey(k Key) (key rewrite.Key) {
	for _, part := range k.Parts {
		c := t.column(part.Column)
		if c != nil && part.Prefix == 0 {
			key.Columns = append(key.Columns, t.StoredID(c.StoredName))
		}
	}
	return key
}
