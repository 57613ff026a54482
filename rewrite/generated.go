package rewrite

import (
	"fmt"
	"slices"
)

// movedTenant returns a generated tenant column, or key to a parent, that the write's assignments could change, or NoColumn.
// Where the stored tenant has been compared with the sent row's, taking every input from that row changes nothing.
func (b *Binding) movedTenant(w *Write, comparesTenant bool) ColumnID {
	for _, id := range b.OwnerColumns() {
		inputs := b.Table.inputs(id)
		var copied []ColumnID
		for _, a := range w.Assigned {
			voided := w.Kind == Merge && b.Keeps(a.Column)
			if voided || a.Value == StoredValue || !slices.Contains(inputs, a.Column) {
				continue
			}
			if a.Value != SentValue || !comparesTenant {
				return id
			}
			if !slices.Contains(copied, a.Column) {
				copied = append(copied, a.Column)
			}
		}
		if len(copied) > 0 && len(copied) < len(inputs) {
			return id
		}
	}
	return NoColumn
}

func (b *Binding) opaqueForGenerated(kind Kind, column ColumnID) Plan {
	return b.Opaque(kind, Form, fmt.Sprintf("it assigns a column from which the tenant column %s is generated", b.Table.Columns[column].Name))
}
