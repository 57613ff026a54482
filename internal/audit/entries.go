package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

const spellingAdvice = "Correct its spelling or remove it, unless it is meant for another database."

// checkPolicy finds the entries that match nothing.
func (a *auditor) checkPolicy() {
	a.checkTenantColumnNames()
	a.checkTableEntries()
	a.checkRoles()
}

func (a *auditor) checkTenantColumnNames() {
	for _, name := range a.policy.Rule().TenantColumns {
		if !slices.ContainsFunc(a.tables, func(t *table) bool { return containsFold(t.columnNames(), name) }) {
			f := Finding{
				Severity: Low,
				Kind:     Unmatched,
				Name:     name,
				Problem:  fmt.Sprintf("no table has the tenant_column %s", name),
				Advice:   spellingAdvice,
			}
			if a.report.TenantTables == 0 {
				f.Severity = High
				f.Advice = "Nothing here is fenced. Check the name, the database and the login's grants; fenceproxy init suggests a column."
			}
			a.add(f)
		}
	}
}

func (a *auditor) checkTableEntries() {
	applied := map[string]bool{}
	for _, t := range a.tables {
		applied[a.policy.Rule(t.name).Entry] = true
	}
	seen := map[string]bool{}
	for _, rule := range a.policy.Rules()[1:] { // The first rule is [fence].
		// Of two entries with one name, the first hides the second.
		repeated := seen[rule.Entry]
		seen[rule.Entry] = true
		if repeated || !applied[rule.Entry] {
			a.add(Finding{
				Severity: Low,
				Kind:     Unmatched,
				Name:     rule.Entry,
				Problem:  fmt.Sprintf("the [[table]] named %s applies to no table", rule.Entry),
				Advice:   "Check its spelling, and that no earlier entry matches first. It may be meant for another database.",
			})
		}
	}
}

func (a *auditor) checkRoles() {
	for _, role := range a.policy.Roles() {
		if a.logins != nil && !slices.Contains(a.logins, role.User) {
			a.add(Finding{
				Severity: Low,
				Kind:     Unmatched,
				Name:     role.User,
				Problem:  fmt.Sprintf("the [[role]] for %s matches no login", role.User),
				Advice:   spellingAdvice,
			})
		}
	}
}

// checkEntry finds the keys of a table's own entry that the table has no column or unique key for.
func (a *auditor) checkEntry(t *table, b *rewrite.Binding) {
	rule := &b.Decision.Rule
	unmatched := func(severity Severity, problem string, names []string, advice string) {
		a.add(Finding{
			Severity: severity,
			Kind:     Unmatched,
			Table:    t.name.String(),
			Name:     rule.Entry,
			Problem:  fmt.Sprintf(problem, strings.Join(names, ", ")),
			Advice:   advice,
		})
	}
	if b.Decision.Misnamed() {
		unmatched(High, "its [[table]] names the tenant_column %s, which it lacks", rule.TenantColumns,
			"Correct the entry. Until then, upserts on this table cannot be fenced.")
	}
	if !b.Fenced() {
		if rule.Visible != "" && rule.Mode != policy.Off && !b.Decision.Misnamed() {
			unmatched(Medium, "its [[table]] has visible, which does not apply since it lacks %s", rule.TenantColumns,
				"Name this table's tenant_column in the entry.")
		}
		return
	}
	isConflictKey := func(k key) bool { return k.isOver(rule.ConflictKey) }
	if a.mergesByAnyKey && rule.ConflictKey != nil && !slices.ContainsFunc(t.keys, isConflictKey) {
		unmatched(Medium, "its conflict_key (%s) is none of its unique keys", rule.ConflictKey, "List exactly the columns of one unique key.")
	}
	absent := slices.DeleteFunc(slices.Clone(rule.InsertOnly), func(name string) bool { return containsFold(t.columnNames(), name) })
	if rule.OwnInsertOnly && len(absent) > 0 && !strings.ContainsAny(rule.Entry, "*?[") {
		unmatched(Low, "its insert_only names %s, which it lacks", absent, "Correct the entry.")
	}
}
