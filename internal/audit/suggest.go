package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Candidate is something that may be the tenant, with the evidence for that.
type Candidate struct {
	// Columns are the names under which tables refer to it, the commonest first.
	Columns []string
	// Tables counts the tables that refer to it. Of those, Declared do so by a foreign key,
	// and in Leading the column comes first in a unique key of several.
	Tables, Declared, Leading int
	// Owner is its own table, if it has one.
	Owner string

	owner      *table
	rank       rank
	references []reference
	score      int
}

// Evidence says in one line what speaks for the candidate.
func (c Candidate) Evidence() string {
	facts := []string{fmt.Sprintf("in %d tables", c.Tables)}
	if c.Tables == 1 {
		facts[0] = "in 1 table"
	}
	switch {
	case c.Declared > 0:
		facts = append(facts, fmt.Sprintf("a foreign key to %s in %d", c.Owner, c.Declared))
	case c.owner != nil:
		facts = append(facts, "by its name a key to "+c.Owner)
	}
	if c.Leading > 0 {
		facts = append(facts, fmt.Sprintf("leads a unique key in %d", c.Leading))
	}
	switch {
	case c.rank == person:
		facts = append(facts, "names a person")
	case c.rank > person:
		facts = append(facts, "has a tenant's name")
	}
	return strings.Join(facts, "; ")
}

// Candidates returns the likely tenants, best first.
func (c *Catalog) Candidates() (candidates []Candidate) {
	n := nounsOf(c.storedTables())
	byTarget := map[string][]reference{}
	for _, r := range c.references(n) {
		target := r.stem
		if r.to != nil {
			target = snakeCase(r.to.name.Name) // Tables of one name in several schemas are one candidate.
		}
		byTarget[target] = append(byTarget[target], r)
	}
	for _, references := range byTarget {
		candidate := weigh(n, references)
		if candidate.Tables > 1 || candidate.rank > person { // An ordinary id in only one table is no sign of a tenant.
			candidates = append(candidates, candidate)
		}
	}
	rankBelowOwners(candidates)
	slices.SortFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(b.score-a.score, slices.Compare(a.Columns, b.Columns), strings.Compare(a.Owner, b.Owner))
	})
	return candidates
}

// weigh makes a candidate of the references to one thing. Of several in one table it takes the one with the commonest name.
// It leaves out a column that is named after something else than that one, unless after an owner.
func weigh(n nouns, references []reference) Candidate {
	uses := map[string]int{}
	for _, r := range references {
		uses[strings.ToLower(r.column.name)]++
	}
	slices.SortStableFunc(references, func(a, b reference) int {
		return uses[strings.ToLower(b.column.name)] - uses[strings.ToLower(a.column.name)]
	})
	c := Candidate{owner: references[0].to, rank: rankOf(references[0].stem)}
	counted := map[*table]bool{}
	for _, r := range references {
		hasOtherPart := r.stem != references[0].stem && rankOf(r.stem) == anything
		if counted[r.from] || hasOtherPart {
			continue
		}
		counted[r.from] = true
		c.references = append(c.references, r)
		if !containsFold(c.Columns, r.column.name) {
			c.Columns = append(c.Columns, r.column.name)
		}
		if r.declared {
			c.Declared++
		}
		if r.from.leadsKey(r.column.name) {
			c.Leading++
		}
	}
	c.Tables = len(c.references)
	// A table is worth 2 points, and 2 more if the column leads a unique key. An owner table adds 1, or 2 by a foreign key.
	points := 2*c.Tables + 2*c.Leading
	if c.owner != nil {
		c.Owner = c.owner.name.String()
		c.rank = max(c.rank, n.rank(c.owner))
		points += c.Tables + c.Declared
	}
	c.score = points * int(c.rank)
	return c
}

// rankBelowOwners puts a candidate behind another that its own table refers to, and that as many tables have:
// users who belong to a clinic are not the tenants. An organisation stays, since its table often names a user.
func rankBelowOwners(candidates []Candidate) {
	scored := slices.Clone(candidates)
	for i, c := range scored {
		for _, other := range scored {
			belongs := slices.ContainsFunc(other.references, func(r reference) bool { return r.from == c.owner })
			if belongs && c.rank < organisation && other.Tables >= c.Tables {
				candidates[i].score = min(candidates[i].score, other.score/2)
			}
		}
	}
}

// Doubts gives the reasons not to trust the first of the candidates. fenced counts the tables that it would cover.
func (c *Catalog) Doubts(candidates []Candidate, fenced int) (doubts []string) {
	best := candidates[0]
	tables := len(c.storedTables())
	switch best.rank {
	case person:
		doubts = append(doubts, "It names a person. That keeps users from one another, which is wrong where they share their work.")
	case anything:
		doubts = append(doubts, "Its name is not a usual one for a tenant.")
	case grouping:
		doubts = append(doubts, "Its name may as well be that of something which a tenant has.")
	}
	if 2*fenced < tables {
		doubts = append(doubts, fmt.Sprintf("It covers only %d of %d tables.", fenced, tables))
	}
	if len(candidates) > 1 && 3*candidates[1].score > 2*best.score {
		doubts = append(doubts, fmt.Sprintf("The evidence for %s is nearly as good.", candidates[1].Columns[0]))
	}
	return doubts
}

// Coverage sorts the tables by what a policy's tenant columns do for them.
type Coverage struct {
	Fenced []string
	// Owners have a tenant column as their own key, so that each row is a tenant.
	Owners []string
	// Rest have no tenant column.
	Rest []string
}

// Coverage lists every table once.
func (c *Catalog) Coverage(p *policy.Policy) (coverage Coverage) {
	for _, t := range c.storedTables() {
		b := c.bind(t.facts(), p)
		switch {
		case len(b.Tenants) == 0:
			coverage.Rest = append(coverage.Rest, t.name.String())
		case t.isOwnKey(t.columns[b.Tenants[0]]):
			coverage.Owners = append(coverage.Owners, t.name.String())
		default:
			coverage.Fenced = append(coverage.Fenced, t.name.String())
		}
	}
	return coverage
}

// IsEmpty reports whether the login sees no table.
func (c *Catalog) IsEmpty() bool { return len(c.storedTables()) == 0 }

// HasColumn reports whether any table has a column of that name.
func (c *Catalog) HasColumn(name string) bool {
	return slices.ContainsFunc(c.storedTables(), func(t *table) bool { return containsFold(t.columnNames(), name) })
}

func (c *Catalog) storedTables() []*table {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t *table) bool { return t.view || t.partition() })
}
