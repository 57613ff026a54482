package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// assignsInOrder reports whether each assignment of an UPDATE sees what the earlier ones have stored.
func (s *Statement) assignsInOrder() bool {
	return len(s.change.tables) == 1 && !s.settings.dialect.Simultaneous
}

// valueOf returns the last value that the statement assigns to a column, or nil.
func (b *bound) valueOf(c *targetColumn) (value *mysqllex.Expr) {
	for i, a := range b.assigned {
		if a.Column == c.id && a.Value != rewrite.StoredValue {
			value = b.values[i]
		}
	}
	return value
}

// permitsOf returns the permits on one of the rows.
func (b *bound) permitsOf(row rewrite.Row) []rewrite.Permit {
	return slices.DeleteFunc(slices.Clone(b.permits), func(permit rewrite.Permit) bool { return permit.Row != row })
}

// movedKeys lists the columns that the permits read and the statement assigns.
func (b *bound) movedKeys() (keys []*targetColumn) {
	for _, permit := range b.permits {
		keys = append(keys, b.target.permitColumns(permit)...)
	}
	return slices.DeleteFunc(keys, func(c *targetColumn) bool { return b.valueOf(c) == nil })
}

// foreseeable reports whether a test that runs before the assignments can know what each key that it reads will be.
func (s *Statement) foreseeable(b *bound) bool {
	var keys []*targetColumn
	if !s.assignsInOrder() {
		keys = b.movedKeys()
	}
	for _, check := range b.checks {
		if check.Kind == rewrite.AssignedParent {
			keys = append(keys, b.target.permitColumns(rewrite.Permit{Lineage: check.Lineage})...)
		}
	}
	return !slices.ContainsFunc(keys, func(c *targetColumn) bool {
		value := b.valueOf(c)
		first := slices.IndexFunc(b.assigned, func(a rewrite.Assignment) bool { return a.Column == c.id })
		return value != nil && (b.values[first] != value || !s.steady(value, c) || s.readsAssigned(value))
	})
}

// readsAssigned reports whether a value may name a column that another assignment changes first.
func (s *Statement) readsAssigned(value *mysqllex.Expr) bool {
	assigned := map[string]bool{}
	fold := func(name mysqllex.Token) string { return mysqlcatalog.FoldName(string(mysqllex.Unquote(s.code, name))) }
	for _, set := range s.change.sets {
		if set.Value.Start != value.Start {
			assigned[fold(set.Column.Name())] = true
		}
	}
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.code[:value.End], value.Start, 0); !c.Over(); c.Next() {
		if c.Tok.IsName() && assigned[fold(c.Tok)] {
			return true
		}
	}
	return false
}

// current writes a column of a table's row as the statement has it at that point.
func (w *writer) current(b *bound, c *targetColumn) { w.put(b.qualifier, c.quoted) }

// foreseen writes that column as the assignments will leave it.
func (w *writer) foreseen(b *bound, c *targetColumn) {
	value := b.valueOf(c)
	if value == nil {
		w.current(b, c)
	} else {
		w.asStored(c, func() { w.again(value, c) })
	}
}

// foreseenInDoubt tests that foreseen may round one of the keys unlike the server.
func (w *writer) foreseenInDoubt(b *bound, keys []*targetColumn) {
	w.put("(FALSE")
	for _, c := range keys {
		value := b.valueOf(c)
		if value != nil {
			w.put(" OR ")
			w.roundsInDoubt(c, func() { w.again(value, c) })
		}
	}
	w.put(")")
}

// moves puts the permits of an UPDATE among its assignments, which run only for the rows that it changes.
func (w *writer) moves() {
	sets := w.s.change.sets
	if !w.s.assignsInOrder() {
		for i := range sets {
			w.foreseenMove(&sets[i].Value)
		}
		return
	}
	b := &w.bounds[0]
	if len(b.permits) == 0 {
		return
	}
	test := func(permits []rewrite.Permit) {
		key := b.qualifier + b.movedKeys()[0].quoted
		w.put(key, "=IF(")
		w.permitted(b.target, permits, func(c *targetColumn) { w.current(b, c) }, nil)
		w.put(",", key, ",", key, ")")
	}
	before := b.permitsOf(rewrite.StoredRow)
	if len(before) > 0 {
		w.copyTo(w.s.change.setsAt)
		w.put(" ")
		test(before)
		w.put(",")
	}
	w.copyTo(sets[len(sets)-1].Value.End)
	w.put(",")
	test(b.permitsOf(rewrite.AssignedRow))
	w.put(" ")
}

// foreseenMove puts a table's permits around a value, if that is the first to move its row.
func (w *writer) foreseenMove(value *mysqllex.Expr) {
	for i := range w.bounds {
		b := &w.bounds[i]
		keys := b.movedKeys()
		if len(keys) == 0 {
			continue
		}
		first := slices.IndexFunc(b.assigned, func(a rewrite.Assignment) bool {
			return slices.ContainsFunc(keys, func(c *targetColumn) bool { return c.id == a.Column })
		})
		if b.values[first] != value {
			continue
		}
		w.copyTo(value.Start)
		w.put(" IF(")
		before := b.permitsOf(rewrite.StoredRow)
		if len(before) > 0 {
			w.permitted(b.target, before, func(c *targetColumn) { w.current(b, c) }, nil)
			w.put(" AND ")
		}
		foreseen := func(c *targetColumn) { w.foreseen(b, c) }
		w.permitted(b.target, b.permitsOf(rewrite.AssignedRow), foreseen, func() { w.foreseenInDoubt(b, keys) })
		w.put(",")
		if value.Kind == mysqllex.ExprDefault {
			w.drop(value.Span)
			w.fallback(b.target.shown(b.assigned[first].Column))
		}
		w.copyTo(value.End)
		w.put(",NULL) ")
	}
}
