package pgrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file tells the shared decision what a write does.

// kind says what a write does to the stored row that it meets.
func (w *write) kind() rewrite.Kind {
	switch {
	case w.verb == copyVerb:
		return rewrite.Replace
	case w.verb == insertVerb, w.verb == loadVerb:
		return rewrite.Insert
	case w.verb == upsertVerb && w.doNothing:
		return rewrite.Skip
	case w.verb == upsertVerb, w.verb == mergeVerb && w.unknown:
		return rewrite.Merge
	case w.verb == updateVerb:
		return rewrite.Update
	case w.verb == deleteVerb:
		return rewrite.Delete
	case w.hasArm(insertRow) && (w.hasArm(updateRow) || w.hasArm(deleteRow)):
		return rewrite.Merge
	case w.hasArm(insertRow):
		return rewrite.Skip
	case w.hasArm(updateRow):
		return rewrite.Update
	}
	return rewrite.Delete
}

// inserts reports whether the write may insert rows, and so is no UPDATE or DELETE.
func (w *write) inserts() bool {
	kind := w.kind()
	return kind != rewrite.Update && kind != rewrite.Delete
}

func (w *write) hasArm(action armAction) bool {
	return slices.ContainsFunc(w.arms, func(a arm) bool { return a.action == action })
}

// describe puts a write in the terms that every dialect shares.
func (b *builder) describe(w *write, t *Target) *rewrite.Write {
	described := &rewrite.Write{Kind: w.kind(), Reveals: w.returning}
	described.Can, described.Unable = b.abilities(w, t)
	switch {
	case w.dynamic || w.unknown:
		// Such a write may assign any column, through any key.
		described.Reveals, described.Route = true, rewrite.ByJoin
		for id := range t.binding.Table.Columns {
			described.Assigned = append(described.Assigned, rewrite.Assignment{Column: rewrite.ColumnID(id)})
		}
	case w.verb == upsertVerb:
		described.Assigned = b.describeSets(w.sets, t, w.row, excluded)
		described.Named = describeNamed(w.insert, t)
		if w.conflict.given || !w.doNothing {
			described.Route, described.Keys = rewrite.ByNamedKey, t.describeKeys(b.candidates(&w.conflict, t.Table))
		}
		// What a view's column stands for is a fact, and may be stale.
		if !t.View {
			for _, name := range w.conflict.columns {
				described.Target.Columns = append(described.Target.Columns, t.id(name))
			}
		}
	case w.verb == mergeVerb:
		described.Route = rewrite.ByJoin
		for _, a := range w.arms {
			described.Assigned = append(described.Assigned, b.describeSets(a.sets, t, w.row, "")...)
		}
	default:
		described.Assigned = b.describeSets(w.sets, t, w.row, "")
	}
	return described
}

// describeNamed lists the columns that are sure to get a value. Statements of one shape
// differ in which cells of VALUES are DEFAULT, so of those only an unknown column is listed.
func describeNamed(in *insertion, t *Target) (named []rewrite.ColumnID) {
	for _, listed := range in.columns {
		id := t.id(listed.name)
		if in.form == fromQuery || id == rewrite.NoColumn {
			named = append(named, id)
		}
	}
	return named
}

// describeSets gives one entry for each column of each assignment. stored and sent name the two rows.
func (b *builder) describeSets(sets []assignment, t *Target, stored, sent string) (assigned []rewrite.Assignment) {
	for _, a := range sets {
		values, listed := b.assigned(a)
		for i, c := range a.columns {
			entry := rewrite.Assignment{Column: t.id(c.name)}
			switch {
			case !listed || c.partial:
			case b.isColumn(values[i], stored, c.name):
				entry.Value = rewrite.StoredValue
			case b.isColumn(values[i], sent, c.name):
				entry.Value = rewrite.SentValue
			}
			assigned = append(assigned, entry)
		}
	}
	return assigned
}

// isColumn reports whether a span is just row.name, where row is bare or quoted.
func (b *builder) isColumn(s span, row, name string) bool {
	st := b.st
	if s.to-s.from != 3 || !st.IsName(s.from) || st.Symbol(s.from+1) != '.' || !st.IsName(s.from+2) {
		return false
	}
	qualifier := st.Name(s.from)
	return (qualifier == row || pglex.QuoteName(qualifier) == row) && st.Name(s.from+2) == name
}
