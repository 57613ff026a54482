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
	rules := a.policy.Rules()
	for _, name := range rules[0].TenantColumns {
		if !slices.ContainsFunc(a.tables, func(t *table) bool { return containsFold(t.columnNames(), name) }) {
			f := Finding{Low, Unmatched, "", name, fmt.Sprintf("no table has the tenant_column %s", name), spellingAdvice}
			if a.report.TenantTables == 0 {
				f.Severity, f.Advice = High, "Nothing here is fenced. Check the name, the database and the login's grants; fenceproxy init suggests a column."
			}
			a.found(f)
		}
	}
	for i, rule := range rules[1:] {
		repeated := slices.ContainsFunc(rules[1:i+1], func(earlier policy.Rule) bool { return earlier.Entry == rule.Entry })
		if repeated || !slices.ContainsFunc(a.tables, func(t *table) bool { return a.policy.Rule(t.name).Entry == rule.Entry }) {
			a.found(Finding{Low, Unmatched, "", rule.Entry, fmt.Sprintf("the [[table]] named %s applies to no table", rule.Entry),
				"Check its spelling, and that no earlier entry matches first. It may be meant for another database."})
		}
	}
	for _, role := range a.policy.Roles() {
		if a.logins != nil && !slices.Contains(a.logins, role.User) {
			a.found(Finding{Low, Unmatched, "", role.User, fmt.Sprintf("the [[role]] for %s matches no login", role.User), spellingAdvice})
		}
	}
}

// checkEntry finds the keys of a table's own entry that the table does not answer to.
func (a *auditor) checkEntry(t *table, b *rewrite.Binding) {
	rule := &b.Decision.Rule
	unmatched := func(severity Severity, problem string, names []string, advice string) {
		a.found(Finding{severity, Unmatched, t.name.String(), rule.Entry, fmt.Sprintf(problem, strings.Join(names, ", ")), advice})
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
	isConflictKey := func(k key) bool {
		return len(k.parts) == len(rule.ConflictKey) && !slices.ContainsFunc(k.parts, func(part keyPart) bool {
			return !containsFold(rule.ConflictKey, part.column)
		})
	}
	if a.mergesByAnyKey && rule.ConflictKey != nil && !slices.ContainsFunc(t.keys, isConflictKey) {
		unmatched(Medium, "its conflict_key (%s) is none of its unique keys", rule.ConflictKey, "List exactly the columns of one unique key.")
	}
	absent := slices.DeleteFunc(slices.Clone(rule.InsertOnly), func(name string) bool { return containsFold(t.columnNames(), name) })
	if rule.OwnInsertOnly && len(absent) > 0 && !strings.ContainsAny(rule.Entry, "*?[") {
		unmatched(Low, "its insert_only names %s, which it lacks", absent, "Correct the entry.")
	}
}
