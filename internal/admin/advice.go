package admin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// An advisor says what to do about the findings of one login on one table.
type advisor struct {
	policy       *policy.Policy
	table, login string
}

// advise returns the advice and, if the policy can settle the finding, the lines that would.
func (a advisor) advise(f report.Finding) (advice, lines string) {
	if a.table == report.Other {
		return "The ledger is full, so these are not told apart. The log has them.", ""
	}
	switch f.Kind {
	case report.Refused:
		return a.refused(f)
	case report.Rejected:
		if a.table == "" {
			return "Reword the statement, or let this client's run with no fence:", a.forClient(`opaque = "pass"`)
		}
		return "Reword the statement, or let it run with no fence:", a.forTable(`opaque = "pass"`)
	case report.Kept:
		return a.kept(strings.Split(f.Detail, ","))
	case report.Stamped:
		return "The upsert gives this column no value. Enforce gives it the connection's tenant; accept that if it is meant.", ""
	case report.FenceLost:
		return "If its tenant column was renamed, give the new name:", a.forTable(`tenant_column = "<the new name>"`)
	case report.Unjudged:
		if f.Observed {
			return "Try it under enforce on a copy of the data, or ask explain what enforce does with it.", ""
		}
		return "It can stay quiet at a foreign row, and writes nothing foreign.", ""
	default:
		return "Nothing, if the policy lets it through on purpose, or its rows belong to no tenant. audit finds child tables.", ""
	}
}

func (a advisor) refused(f report.Finding) (advice, lines string) {
	switch f.Detail {
	case rewrite.Unscoped.String():
		return "Give the connection a tenant with [tenant] or a [[role]], or let such upserts merge:", a.forTable(`unscoped = "merge"`)
	case rewrite.Hidden.String():
		return "Nothing, if the login must not touch such rows. Otherwise widen visible, or the row policy.", ""
	case rewrite.RivalKey.String():
		return "Nothing, if merges must land through conflict_key alone. Otherwise remove that key.", ""
	case rewrite.Missed.String():
		return "Nothing, if it is the bug. If the app changes such rows on purpose:", a.forTable(`updates = "pass"`)
	}
	if f.Spared {
		return "No row changed, but the app will get an error. For DO NOTHING and IGNORE to stay quiet:", a.forTable(`do_nothing = "pass"`)
	}
	if a.login == "" {
		return "Nothing, if it is the bug. If this client works across tenants on purpose, give it a listener of its own:", a.forClient(`mode = "off"`)
	}
	return "Nothing, if it is the bug. If this login works across tenants on purpose:", a.forClient(`scope = "system"`)
}

func (a advisor) kept(columns []string) (advice, lines string) {
	rule := a.rule()
	among := func(names []string) func(string) bool {
		return func(name string) bool {
			return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
		}
	}
	if len(slices.DeleteFunc(slices.Clone(columns), among(rule.TenantColumns))) == 0 {
		return "A merge never changes the tenant. Move a row with UPDATE.", ""
	}
	var staying []string
	for _, name := range slices.DeleteFunc(slices.Clone(rule.InsertOnly), among(columns)) {
		staying = append(staying, strconv.Quote(name))
	}
	return "Many ORMs assign these, harmlessly. If the app relies on changing them:", a.forTable("insert_only = [" + strings.Join(staying, ", ") + "]")
}

// rule takes the table's schema from the first entry that names the table with one.
// The ledger keeps no schema, which may be a tenant's name.
func (a advisor) rule() policy.Rule {
	for _, rule := range a.policy.Rules() {
		schema, name, qualified := strings.Cut(rule.Entry, ".")
		if qualified && strings.EqualFold(name, a.table) {
			return a.policy.Rule(policy.TableName{Schema: schema, Name: a.table})
		}
	}
	return a.policy.Rule(policy.TableName{Name: a.table})
}

func (a advisor) forTable(line string) string {
	entry := a.rule().Entry
	if entry != "" { // The first entry that matches wins, so a second would do nothing.
		return fmt.Sprintf("# in the [[table]] named %q\n%s\n", entry, line)
	}
	return fmt.Sprintf("[[table]]\nname = %q\n%s\n", a.table, line)
}

// forClient puts a line into the login's role or, where the protocol has no logins, into the listener.
func (a advisor) forClient(line string) string {
	switch {
	case a.login == "":
		return fmt.Sprintf("# in its [[listener]]\n%s\n", line)
	case slices.ContainsFunc(a.policy.Roles(), func(r policy.Role) bool { return r.User == a.login }):
		return fmt.Sprintf("# in the [[role]] for %q\n%s\n", a.login, line)
	}
	return fmt.Sprintf("[[role]]\nuser = %q\n%s\n", a.login, line)
}
