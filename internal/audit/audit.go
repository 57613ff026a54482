package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

type auditor struct {
	*Catalog
	policy   *policy.Policy
	bindings map[*table]*rewrite.Binding
	report   Report
}

// Audit holds a catalog against a policy.
func (c *Catalog) Audit(p *policy.Policy) Report {
	a := &auditor{Catalog: c, policy: p, bindings: map[*table]*rewrite.Binding{}, report: Report{Database: c.soleDatabase(), Findings: []Finding{}}}
	for _, t := range c.tables {
		a.bindings[t] = a.bind(t.facts(), p)
	}
	for _, t := range c.tables {
		switch {
		case t.undescribed != "":
			a.add(Finding{
				Severity: Low,
				Kind:     Unreadable,
				Table:    t.name.String(),
				Problem:  "its columns cannot be listed: " + t.undescribed,
				Advice:   "Look for a tenant column in it yourself.",
			})
		case t.view:
			a.checkView(t)
		default:
			a.checkTable(t, a.bindings[t])
		}
	}
	for _, r := range c.routines {
		a.checkRoutine(r)
	}
	a.checkPolicy()

	slices.SortStableFunc(a.report.Findings, func(x, y Finding) int {
		return cmp.Or(x.Severity.rank()-y.Severity.rank(), slices.Index(Kinds, x.Kind)-slices.Index(Kinds, y.Kind))
	})
	return a.report
}

func (a *auditor) add(f Finding) { a.report.Findings = append(a.report.Findings, f) }

func (a *auditor) checkTable(t *table, b *rewrite.Binding) {
	for i, k := range t.keys {
		a.checkKey(t, b, k, b.Table.Keys[i])
	}
	if t.partition() { // In all else a partition is like its root.
		return
	}
	a.report.Tables++
	a.checkEntry(t, b)
	a.checkChild(t, b)
	if !b.Fenced() {
		return
	}
	a.report.TenantTables++
	a.checkGrants(t, b)
	for _, id := range slices.Sorted(slices.Values(b.Tenants)) {
		a.checkTenantColumn(t, t.columns[id])
	}
	if t.nonTransactional != "" {
		a.add(Finding{
			Severity: Medium,
			Kind:     NoRollback,
			Table:    t.name.String(),
			Name:     t.nonTransactional,
			Problem:  fmt.Sprintf("its engine, %s, cannot roll back, so a refused batch keeps the rows before the foreign one", t.nonTransactional),
			Advice:   "Convert the table with ALTER TABLE ... ENGINE = InnoDB.",
		})
	}
}

func (a *auditor) checkTenantColumn(t *table, c column) {
	if c.nullable {
		a.add(Finding{
			Severity: Medium,
			Kind:     NullableTenant,
			Table:    t.name.String(),
			Name:     c.name,
			Problem:  fmt.Sprintf("%s may be NULL, and all rows with no tenant count as one tenant's", c.name),
			Advice:   "Give those rows an owner, and make the column NOT NULL.",
		})
	}
	if c.foldsCase != "" {
		a.add(Finding{
			Severity: Medium,
			Kind:     CaselessTenant,
			Table:    t.name.String(),
			Name:     c.name,
			Problem:  fmt.Sprintf("%s has %s, under which 'acme' and 'ACME' can be one tenant", c.name, c.foldsCase),
			Advice:   "Make sure that no two tenants' ids compare equal, or give the column a binary collation and a plain type.",
		})
	}
}

func (a *auditor) checkView(view *table) {
	if !view.insertable {
		return
	}
	if view.unreadable {
		a.add(Finding{
			Severity: Low,
			Kind:     Unreadable,
			Table:    view.name.String(),
			Problem:  "this login may not see the view's definition",
			Advice:   "Run the audit as a login with SHOW VIEW.",
		})
	}
	for _, base := range a.bases(view) {
		b := a.bind(base.factsThrough(view), a.policy)
		var hidden []string
		for _, id := range b.OwnerColumns() {
			column := b.Table.Columns[id]
			if len(column.Shown) == 0 {
				hidden = append(hidden, column.Name)
			}
		}
		if len(hidden) > 0 {
			a.add(Finding{
				Severity: Medium,
				Kind:     HidingView,
				Table:    view.name.String(),
				Problem:  fmt.Sprintf("the view takes inserts into %s, and does not show %s under that name", base.name, strings.Join(hidden, ", ")),
				Advice:   `Add the column to the view. An upsert through it that cannot be fenced is rejected, or with opaque = "pass" runs unfenced.`,
			})
		}
	}
}
