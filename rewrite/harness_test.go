package rewrite

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// The columns of notes.
const (
	id ColumnID = iota
	orgID
	slug
	body
	createdAt
	number
)

// notes returns a table whose primary key is global, and whose other key holds the tenant.
func notes() *Table {
	table := plainTable("notes", "id", "org_id", "slug", "body", "created_at", "number")
	table.Columns[number].AutoNumbered = true
	table.Keys = []Key{{Columns: []ColumnID{id}}, {Columns: []ColumnID{orgID, slug}}}
	return table
}

func plainTable(name string, columns ...string) *Table {
	table := &Table{Names: []policy.TableName{{Schema: "crm", Name: name}}}
	for _, column := range columns {
		table.Columns = append(table.Columns, Column{Name: column, Shown: []string{column}})
	}
	return table
}

// The changes that cases make to notes.

func keysHoldTenant(t *Table) { t.Keys = t.Keys[1:] }

func viewHidesTenant(t *Table) {
	t.Names = append(t.Names, policy.TableName{Schema: "crm", Name: "recent"})
	t.Columns[orgID].Shown = nil
}

func tenantGeneratedFrom(sources ...ColumnID) func(*Table) {
	return func(t *Table) {
		t.Columns[orgID].Generated = true
		t.Columns[orgID].Sources = sources
	}
}

var (
	nobody     = tenant.Caller{}
	bolt       = tenant.Caller{Tenant: tenant.Tenant{Value: "bolt"}}
	byVariable = tenant.Caller{Tenant: tenant.Tenant{Variable: "tenant"}}
	system     = tenant.Caller{System: true}
	inDoubt    = tenant.Caller{Err: errors.New("its comments name two tenants")}
)

const systemRole = "[[role]]\nuser = 'app'\nscope = 'system'\n"

const canAll = CanInline | CanVerify | CanObserve

// write returns a write that the dialect can check in every way.
func write(kind Kind, assigned ...Assignment) Write {
	return Write{Kind: kind, Assigned: assigned, Can: canAll}
}

func sent(column ColumnID) Assignment   { return Assignment{column, SentValue} }
func stored(column ColumnID) Assignment { return Assignment{column, StoredValue} }
func other(column ColumnID) Assignment  { return Assignment{column, OtherValue} }

// A planCase is one decision. keys follow the [fence] section's tenant_column.
type planCase struct {
	name   string
	keys   string
	change func(*Table)
	write  Write
	caller tenant.Caller
	want   string
}

func bind(t *testing.T, keys string, table *Table) *Binding {
	t.Helper()
	p := parse(t, keys)
	return Bind(table, p, p.Role("app"))
}

func runPlanCases(t *testing.T, cases []planCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			table := notes()
			if c.change != nil {
				c.change(table)
			}
			got := describe(bind(t, c.keys, table).Decide(&c.write, c.caller), table)
			if got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

// describe spells all of a plan, so that a case also says what the plan must not have.
func describe(plan Plan, table *Table) string {
	words := []string{plan.Action.String()}
	if plan.Rejection != nil {
		words = append(words, fmt.Sprintf("%s: %s", plan.Rejection.Cause, plan.Rejection.Why))
	}
	if len(plan.Checks) > 0 {
		var checks []string
		for _, check := range plan.Checks {
			checks = append(checks, describeCheck(check, table))
		}
		miss := [...]string{Refuse: "refuse", PassOver: "pass over", Report: "report", Unjudged: "unjudged"}[plan.Miss]
		words = append(words, miss+" unless "+strings.Join(checks, " and "))
	}
	if len(plan.Permits) > 0 {
		var permits []string
		for _, permit := range plan.Permits {
			permits = append(permits, describePermit(permit, table))
		}
		words = append(words, "permits "+strings.Join(permits, ", "))
	}
	words = append(words, [...]string{Stamped: "stamped", Supposed: "stamp supposed"}[plan.Stamp])
	if plan.Voided != nil {
		words = append(words, fmt.Sprint("voids ", plan.Voided))
	}
	if plan.Kept != nil {
		words = append(words, fmt.Sprint("keeps ", plan.Kept))
	}
	if plan.TrustsKeys {
		words = append(words, "trusts keys")
	}
	if plan.Recovers {
		words = append(words, "recovers")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), "; ")
}

func describePermit(permit Permit, table *Table) string {
	row := [...]string{SentRow: "sent", StoredRow: "stored", AssignedRow: "assigned"}[permit.Row]
	if permit.Lineage != nil {
		return fmt.Sprintf("%s parent's(%s) or %s", row, permit.Lineage.Column, permit.Reason)
	}
	return fmt.Sprintf("%s(%s) or %s", row, table.Columns[permit.Column].Name, permit.Reason)
}

func describeCheck(check Check, table *Table) string {
	var details []string
	for _, column := range check.Columns {
		details = append(details, table.Columns[column].Name)
	}
	if check.Lineage != nil {
		details = append(details, check.Lineage.Column)
	}
	if check.OrUnscoped {
		details = append(details, "or unscoped")
	}
	if check.Kind == Visible || check.Kind == AssignedTenant {
		details = append(details, fmt.Sprint(check.Index))
	}
	name := [...]string{
		SameTenant: "same", CallersTenant: "caller's", AssignedTenant: "assigned", RowPolicies: "policies", Visible: "visible", SameKey: "key",
		SameParent: "same parent's", KeepsParent: "keeps parent's", CallersParent: "caller's parent's", AssignedParent: "assigned parent's",
	}[check.Kind]
	return name + "(" + strings.Join(details, " ") + ")"
}
