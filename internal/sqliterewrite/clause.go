package sqliterewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// guardClause voids the assignments of one conflict clause, and puts the checks ahead of its WHERE.
func (in *insert) guardClause(c *clause, m *meeting) {
	keys := in.keysOf(c)
	if len(keys) == 0 {
		keys = in.keys
	}
	if c.nothing != 0 {
		if guarded(m) {
			in.replace(span{First: c.nothing, Limit: c.nothing + 1}, in.guardedSkip(m, keys))
		}
		return
	}
	// The rightmost assignment to a column wins, so the app's own stay as they are, with their parameters.
	for _, i := range m.Voided {
		column := m.assigned[i].column
		in.after(c.set.Limit-1, ", "+in.columnName(column)+" = "+in.stored(column))
	}
	if !guarded(m) {
		return
	}
	guard := in.clauseGuard(m, keys)
	if c.where.Len() == 0 {
		in.close(c.limit-1, " WHERE "+guard.otherwise("1"))
		return
	}
	prefix, suffix := guard.around()
	in.surround(c.where, prefix, suffix)
}

// guardedSkip stands in for NOTHING. Its condition is never true, so it changes no row and fires no trigger.
func (in *insert) guardedSkip(m *meeting, keys []*sqlitecatalog.Key) string {
	column := in.ordinaryColumn()
	return "UPDATE SET " + in.columnName(column) + " = " + in.stored(column) + " WHERE " + in.clauseGuard(m, keys).otherwise("0")
}

// ordinaryColumn returns one that can be given a value, and if possible one that is not the rowid.
func (p *planner) ordinaryColumn() rewrite.ColumnID {
	at := slices.IndexFunc(p.table.Columns, func(c sqlitecatalog.Column) bool { return !c.Hidden && !c.Rowid })
	if at < 0 {
		at = slices.IndexFunc(p.table.Columns, func(c sqlitecatalog.Column) bool { return !c.Hidden })
	}
	return rewrite.ColumnID(max(at, 0))
}

// clauseGuard spells the checks for a row that was met through one of the keys.
func (in *insert) clauseGuard(m *meeting, keys []*sqlitecatalog.Key) *choice {
	guard := &choice{}
	r := rows{sent: in.excludedRow, compared: in.excludedAsSent, assigned: in.assignedRow(m, nil)}
	in.addChecks(guard, m, r, keys)
	return guard
}

// keysOf returns the keys that a clause's target can stand for. It returns none if the target is spelt in a way that is not recognised.
func (in *insert) keysOf(c *clause) []*sqlitecatalog.Key {
	if c.target == nil {
		return in.keys
	}
	var keys []*sqlitecatalog.Key
	for i := range in.table.Keys {
		key := &in.table.Keys[i]
		if len(key.Parts) != len(c.target) || key.Where != nil && !c.partial {
			continue
		}
		unnamed := func(part sqlitecatalog.Part) bool {
			return !slices.ContainsFunc(c.target, func(term span) bool { return in.names(term, part) })
		}
		if !slices.ContainsFunc(key.Parts, unnamed) {
			keys = append(keys, key)
		}
	}
	return keys
}

// names reports whether a term of a conflict target stands for a part of a key.
func (in *insert) names(term span, part sqlitecatalog.Part) bool {
	term = sqlitecatalog.IndexedTerm(in.Tokens, term)
	if part.Expr != nil {
		defined := sqlitelex.Cut(part.Expr.SQL)
		return normalForm(in.Tokens, term) == normalForm(defined, defined.All())
	}
	if term.Len() > 2 && in.Is(term.Limit-2, "collate") {
		collation, _ := in.Name(term.Limit - 1)
		if !sqlitelex.SameName(collation, part.Collation) {
			return false
		}
		term.Limit -= 2
	}
	_, name, isColumn := in.reference(term)
	return isColumn && in.table.Column(name) == part.Column
}

// normalForm spells an expression so that its spacing, its quoting and the letter case of its names do not matter.
func normalForm(t *sqlitelex.Tokens, e span) string {
	var words []string
	for i := e.First; i < e.Limit; i++ {
		word := t.Raw(i)
		if t.Kind(i) == sqlitelex.Word || t.Kind(i) == sqlitelex.Quoted {
			name, _ := t.Name(i)
			word = sqlitelex.QuoteName(sqlitelex.Fold(name))
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
