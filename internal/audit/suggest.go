package audit

import (
	"cmp"
	"slices"
	"strings"
)

// A Candidate is a column that may hold the tenant.
type Candidate struct {
	Column string
	Tables int // how many have it
	score  int
}

// tenantWords weighs what apps call their tenants. Any other id weighs 1.
var tenantWords = map[string]int{
	"tenant": 8,
	"org":    4, "organization": 4, "organisation": 4, "workspace": 4,
	"account": 3, "company": 3, "team": 3, "shop": 3, "merchant": 3, "realm": 3,
	"customer": 2, "client": 2, "site": 2, "store": 2, "project": 2,
}

func weight(column string) int {
	if w := tenantWords[column]; w > 0 {
		return w
	}
	for _, suffix := range []string{"uuid", "id", "key", "slug", "code"} {
		if stem, ok := strings.CutSuffix(column, suffix); ok {
			if w := tenantWords[strings.TrimSuffix(stem, "_")]; w > 0 {
				return w
			}
		}
	}
	if strings.HasSuffix(column, "_id") {
		return 1
	}
	return 0
}

// Candidates returns the likely tenant columns, best first, by their names and by how many tables have them.
func (c *Catalog) Candidates() []Candidate {
	found := map[string]Candidate{}
	for _, t := range c.storedTables() {
		for _, name := range t.columnNames() {
			folded := strings.ToLower(name)
			candidate := found[folded]
			candidate.Column = cmp.Or(candidate.Column, name)
			candidate.Tables++
			candidate.score += weight(folded)
			found[folded] = candidate
		}
	}
	var candidates []Candidate
	for _, candidate := range found {
		if candidate.score >= 2 { // An ordinary id in only one table is no sign of a tenant.
			candidates = append(candidates, candidate)
		}
	}
	slices.SortFunc(candidates, func(a, b Candidate) int { return cmp.Or(b.score-a.score, strings.Compare(a.Column, b.Column)) })
	return candidates
}

// Split returns the names of the tables that have the column, and of those that lack it.
func (c *Catalog) Split(column string) (with, without []string) {
	for _, t := range c.storedTables() {
		if containsFold(t.columnNames(), column) {
			with = append(with, t.name.String())
		} else {
			without = append(without, t.name.String())
		}
	}
	return with, without
}

func (c *Catalog) storedTables() []*table {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t *table) bool { return t.view || t.partition() })
}
