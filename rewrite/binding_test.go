package rewrite

import (
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

func view(sight Sight, columns []string, behind ...*Table) *Table {
	table := plainTable("atlas", columns...)
	table.Sight = sight
	table.Behind = behind
	return table
}

func changed(table *Table, change func(*Table)) *Table {
	change(table)
	return table
}

func TestBind(t *testing.T) {
	countries := plainTable("countries", "code")
	partial := func(t *Table) { t.Sight = Partial }
	latin1 := func(t *Table) { t.Charset = "latin1" }
	renamed := changed(plainTable("notes", "id", "owner"), func(t *Table) { t.Columns[1].Shown = []string{"org_id"} })
	shadowed := changed(plainTable("notes", "org_id", "owner"), func(t *Table) {
		t.Columns[0].Shown = []string{"account"}
		t.Columns[1].Shown = []string{"org_id"}
	})
	for _, c := range []struct {
		name, keys string
		table      *Table
		tenants    []ColumnID
		// action is what a merge gets, and why is part of the reason for it.
		action Action
		why    string
	}{
		{name: "any letter case", table: plainTable("notes", "id", "Team_ID", "ORG_ID"), tenants: []ColumnID{2, 1}, action: Inlined},
		{name: "no tenant column", table: countries, action: Unfenced},
		{name: "a view gives a column the tenant's name", table: renamed, tenants: []ColumnID{1}, action: Inlined},
		{name: "the stored name outranks a view's", table: shadowed, tenants: []ColumnID{0}, action: Inlined},
		{name: "a slip of the pen", keys: notesEntry + "tenant_column = 'ownr'", table: notes(), action: Rejected, why: "has no column ownr"},
		{name: "column grants", table: changed(plainTable("notes", "id"), partial), action: Rejected, why: "cannot see every column"},
		{
			name: "column grants that may hide a second tenant column", table: changed(notes(), partial),
			tenants: []ColumnID{orgID}, action: Rejected, why: "cannot see every column",
		},
		{name: "column grants on a table that is off", keys: notesEntry + "mode = 'off'", table: changed(notes(), partial), action: Unfenced},
		{name: "a sealed view", table: view(Sealed, []string{"code"}), action: Rejected, why: "shows no tenant column"},
		{name: "a sealed view that shows a tenant", table: view(Sealed, []string{"org_id"}, notes()), tenants: []ColumnID{0}, action: Inlined},
		{name: "a sealed view of tables with no tenant", table: view(Sealed, []string{"code"}, countries), action: Unfenced},
		{name: "a sealed view of a fenced table", table: view(Sealed, []string{"code"}, countries, notes()), action: Rejected, why: "joins notes"},
		{name: "a join of tables with no tenant", table: view(Joined, []string{"code"}, countries, countries), action: Unfenced},
		{
			name: "a join may show another table's tenant", table: view(Joined, []string{"org_id"}, countries, notes()),
			tenants: []ColumnID{0}, action: Rejected, why: "joins notes",
		},
		{name: "a join of a sealed view", table: view(Joined, []string{"code"}, view(Sealed, []string{"code"})), action: Rejected, why: "joins atlas"},
		{
			name: "a join takes the rule of its fenced table", keys: notesEntry + "mode = 'observe'",
			table: view(Joined, []string{"code"}, notes()), action: WouldReject, why: "joins notes",
		},
		{
			name: "a join takes the strictest rule", keys: notesEntry + "mode = 'observe'",
			table: view(Joined, []string{"code"}, notes(), plainTable("orders", "org_id"), notes()), action: Rejected, why: "joins",
		},
		{name: "ASCII reads the same in any character set", table: changed(notes(), latin1), tenants: []ColumnID{orgID}, action: Inlined},
		{
			name: "a tenant column beyond ASCII", keys: "[[table]]\nname = '*'\ntenant_column = 'société'",
			table: changed(notes(), latin1), action: Rejected, why: "character set is latin1",
		},
		{
			name: "an entry that cannot be matched", keys: "[[table]]\nname = 'résumés'\ntenant_column = 'owner'",
			table: changed(plainTable("r\xe9sum\xe9s", "owner"), latin1), action: Rejected, why: "character set is latin1",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := bind(t, c.keys, c.table)
			if !slices.Equal(b.Tenants, c.tenants) {
				t.Errorf("the tenant columns are %v, want %v", b.Tenants, c.tenants)
			}
			merge := write(Merge, other(NoColumn))
			plan := b.Decide(&merge, nobody)
			if plan.Action != c.action || b.LeftAlone() != (c.action == Unfenced) {
				t.Errorf("a merge is %s, want %s", plan.Action, c.action)
			}
			if (plan.Rejection != nil) != (c.why != "") || c.why != "" && !strings.Contains(plan.Rejection.Why, c.why) {
				t.Errorf("the reason is %+v, want %q", plan.Rejection, c.why)
			}
		})
	}
}

func TestAnUnknownTableGetsTheRuleForItsName(t *testing.T) {
	p := parse(t, notesEntry+"mode = 'off'")
	merge := write(Merge, other(NoColumn))
	for name, want := range map[string]Action{"notes": Unfenced, "orders": Rejected} {
		b := BindUnknown(policy.TableName{Name: name}, p, "it cannot be read")
		if got := b.Decide(&merge, nobody).Action; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestTheFirstObstacleStays(t *testing.T) {
	b := bind(t, "", notes())
	b.Obstruct(Syntax, "first")
	b.Obstruct(Form, "second")
	merge := write(Merge, sent(body))
	want := Rejection{Cause: Syntax, Table: "notes", Why: "first"}
	if got := b.Decide(&merge, nobody).Rejection; got == nil || *got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestQuestionsAboutTheWholePolicy(t *testing.T) {
	const entry = notesEntry + "tenant_column = 'owner'\nupdates = 'fence'\n"
	if FencesUpdates(parse(t, "")) || !FencesUpdates(parse(t, entry)) || FencesUpdates(parse(t, entry+"mode = 'off'")) {
		t.Error("only an entry that is not off fences updates")
	}
	p := parse(t, entry)
	if !MayBeTenant(p, "ORG_ID") || !MayBeTenant(p, "owner") || MayBeTenant(p, "id") {
		t.Error("a tenant column is one that [fence] or an entry names")
	}
}
