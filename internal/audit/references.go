package audit

import (
	"slices"
	"strings"
)

// A reference is a column that names something outside its own table, and so may name the row's owner.
type reference struct {
	from   *table
	column column
	stem   string // what the column is named after
	to     *table // nil if neither a foreign key nor the name leads to one
	// declared is set if a foreign key says so.
	declared bool
	// bareText is set for a column of text whose name has no "id", such as shop. It may as well hold a display name.
	bareText bool
}

// references lists them for all tables.
func (c *Catalog) references(n nouns) (all []reference) {
	for _, t := range c.storedTables() {
		prefixes := n.ownPrefixes(t)
		for _, column := range t.columns {
			r, found := c.reference(n, t, column, prefixes)
			if found {
				all = append(all, r)
			}
		}
	}

	// Schemas often declare a foreign key on only some of the columns that have one name.
	declaredTargets := map[string]*table{}
	uses := map[string]int{}
	for _, r := range all {
		uses[strings.ToLower(r.column.name)]++
		if r.declared && declaredTargets[r.stem] == nil {
			declaredTargets[r.stem] = r.to
		}
	}
	for i, r := range all {
		if !r.declared && declaredTargets[r.stem] != nil {
			all[i].to = declaredTargets[r.stem]
		}
	}
	return slices.DeleteFunc(all, func(r reference) bool {
		isLoneText := r.bareText && uses[strings.ToLower(r.column.name)] == 1 && !r.from.leadsKey(r.column.name)
		return r.to == r.from || isLoneText
	})
}

func (c *Catalog) reference(n nouns, t *table, column column, prefixes []string) (r reference, found bool) {
	// A table that extends another has a foreign key as its id. As a tenant column, that name would reach every table.
	if t.isOwnKey(column) || strings.EqualFold(column.name, "id") {
		return reference{}, false
	}
	stem, isID := n.stem(column.name, prefixes)
	r = reference{from: t, column: column, stem: stem, to: c.byName[t.declaredParent(column.name)]}
	if r.to != nil {
		r.declared = true
		return r, !r.namesAnotherPart(n)
	}
	r.to = n.tables[stem]
	if r.to == nil && slices.Contains(userRoles, stem) {
		r.stem = "user"
		r.to = n.tables[r.stem]
	}
	r.bareText = !isID && !column.idType
	if r.bareText {
		return r, rankOf(stem) > person
	}
	return r, isID || rankOf(stem) > anything
}

// namesAnotherPart reports whether a declared key gives its parent some other part than the owner's,
// as approved_by, billing_org_id and an optional reviewer_id do.
func (r reference) namesAnotherPart(n nouns) bool {
	parentNouns := n.of(r.to)
	if slices.Contains(parentNouns, r.stem) || rankOf(r.stem) > anything {
		return false
	}
	lastWord := r.stem[strings.LastIndexByte(r.stem, '_')+1:]
	isQualified := lastWord != r.stem && (lastWord == "by" || slices.Contains(parentNouns, lastWord) || rankOf(lastWord) > anything)
	return isQualified || r.column.nullable && n.rank(r.to) > anything
}

// rank is that of the table's name.
func (n nouns) rank(t *table) rank {
	best := anything
	for _, noun := range n.of(t) {
		best = max(best, rankOf(noun))
	}
	return best
}
