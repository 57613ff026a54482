package audit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Child is a table that the policy leaves alone, although its rows belong to tenants through their parents.
type Child struct {
	Table string
	// Paths spells each way to the tenant.
	Paths []string
	// Guessed is set if the schema declares no such key, and only the names suggest one.
	Guessed bool
	// Entry is the [[table]] that would fence it.
	Entry string

	// exposure is that of its worst unique key on which two rows of different parents can collide, or Low with none.
	exposure Severity
}

// Children lists the child tables that the policy does not fence.
func (c *Catalog) Children(p *policy.Policy) (children []Child) {
	for _, t := range c.storedTables() {
		if child, found := c.unfencedChild(t, c.bind(t.facts(), p), p); found {
			children = append(children, child)
		}
	}
	return children
}

func (c *Catalog) unfencedChild(t *table, b *rewrite.Binding, p *policy.Policy) (Child, bool) {
	if !b.LeftAlone() || b.Decision.Rule.Mode == policy.Off {
		return Child{}, false
	}
	facts, lineages := c.ancestry(t, p, false)
	guessed := len(lineages) == 0
	if guessed {
		facts, lineages = c.ancestry(t, p, true)
	}
	if len(lineages) == 0 {
		return Child{}, false
	}
	child := Child{Table: t.name.String(), Guessed: guessed, exposure: Low}
	for _, lineage := range lineages {
		child.Paths = append(child.Paths, lineage.Paths(facts)...)
	}
	undeclared := len(t.foreignKeys) == 0
	child.Entry = "[[table]]\nname = " + strconv.Quote(child.Table) + "\n" + parentKeys(facts, lineages, undeclared)
	supposed := rewrite.Binding{Lineages: lineages}
	for i, k := range t.keys {
		if !supposed.HoldsTenant(facts.Keys[i]) && child.exposure != High {
			child.exposure = t.exposure(k)
		}
	}
	return child, len(child.Paths) > 0
}

func (c *Catalog) ancestry(t *table, p *policy.Policy, guesses bool) (*rewrite.Table, []*rewrite.Lineage) {
	facts := t.facts()
	lineages, _ := rewrite.Ancestry(facts, p, relatives{c, guesses}) // The catalog has been read, so no lookup fails.
	return facts, lineages
}

// parentKeys spells the parent key of an entry and, for keys that the schema does not declare, its parent_key.
func parentKeys(child *rewrite.Table, lineages []*rewrite.Lineage, undeclared bool) string {
	var columns, keys []string
	for _, lineage := range lineages {
		for _, parent := range lineage.Parents {
			for i, id := range parent.Columns {
				if name := child.Columns[id].Name; !slices.Contains(columns, name) {
					columns = append(columns, name)
					keys = append(keys, parent.Parent.Names[0].Name+"."+parent.Parent.Columns[parent.Key[i]].Name)
				}
			}
		}
	}
	lines := "parent = " + oneOrList(columns) + "\n"
	if undeclared {
		lines += "parent_key = " + oneOrList(keys) + "\n"
	}
	return lines
}

func oneOrList(names []string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(quoted) == 1 {
		return quoted[0]
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// checkChild reports a child table that nothing fences, and one that the policy means to fence and cannot.
func (a *auditor) checkChild(t *table, b *rewrite.Binding) {
	rule := &b.Decision.Rule
	if why := b.Obstacle(); why != nil && !b.Decision.Misnamed() {
		a.add(Finding{
			Severity: High,
			Kind:     Unmatched,
			Table:    t.name.String(),
			Name:     rule.Entry,
			Problem:  why.Why,
			Advice:   "Correct the policy. Until then, upserts on this table cannot be fenced.",
		})
	}
	child, found := a.unfencedChild(t, b, a.policy)
	if !found {
		return
	}
	f := Finding{
		Severity: child.exposure,
		Kind:     UnfencedChild,
		Table:    child.Table,
		Problem:  "nothing fences it, and its rows have a tenant by " + strings.Join(child.Paths, " and by "),
		Advice:   `Add children = "fence" to [fence], or for this table alone:`,
		Policy:   child.Entry,
	}
	if child.Guessed {
		f.Severity = Low
		if child.exposure == High {
			f.Severity = Medium
		}
		f.Problem = "nothing fences it, and its names suggest that its rows have a tenant by " + strings.Join(child.Paths, " and by ")
		f.Advice = "The schema does not declare that. If it is so, add:"
	}
	if rule.Entry != "" { // The first entry that matches wins, so one at the end of the file would do nothing.
		f.Advice = strings.TrimSuffix(f.Advice, ":") + fmt.Sprintf(", ahead of or within the [[table]] named %s:", rule.Entry)
	}
	a.add(f)
}
