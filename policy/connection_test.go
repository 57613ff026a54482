package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestAListenerOrARoleHasAModeOfItsOwn(t *testing.T) {
	p := parse(t, `
[[listener]]
protocol = "postgres"
listen = ":1"
upstream = "db:1"
[[listener]]
protocol = "postgres"
listen = ":2"
upstream = "db:1"
mode = "enforce"
[fence]
tenant_column = "org_id"
mode = "observe"
[[role]]
user = "migrator"
opaque = "pass"
[[role]]
user = "legacy"
mode = "observe"
[[table]]
name = "ready"
mode = "enforce"
opaque = "reject"
[[table]]
name = "exempt"
mode = "off"
[[table]]
name = "plain"
insert_only = []
`)
	for _, c := range []struct {
		listener           int
		login, table, want string
	}{
		{0, "app", "notes", "observe reject"},
		{0, "app", "ready", "enforce reject"},
		{1, "app", "notes", "enforce reject"},
		{1, "app", "plain", "enforce reject"},
		{1, "app", "exempt", "off reject"},
		{1, "migrator", "notes", "enforce pass"},
		{1, "migrator", "ready", "enforce pass"},
		{1, "legacy", "notes", "observe reject"},
		{1, "legacy", "ready", "observe reject"},
	} {
		rule := p.For(Connection{Listener: p.Listeners[c.listener], Login: c.login}).Rule(TableName{Name: c.table})
		if got := fmt.Sprint(rule.Mode, " ", rule.Opaque); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if p.For(Connection{Listener: p.Listeners[0], Login: "app", Database: "crm"}) != p {
		t.Error("a connection with nothing of its own has a policy of its own")
	}
	if p.For(Connection{Listener: p.Listeners[1], Login: "a"}) != p.For(Connection{Listener: p.Listeners[1], Login: "b"}) {
		t.Error("equal connections do not share a policy")
	}
}

func TestAnEntryIsForOneDatabase(t *testing.T) {
	p := parse(t, minimal+"[[table]]\nname = 'notes'\ndatabase = 'Staging_*'\nmode = 'off'\n[[table]]\nname = 'notes'\nmode = 'observe'\n")
	equal(t, p.Warnings(), nil)
	for _, c := range []struct {
		database, schema string
		want             Mode
	}{
		{"staging_1", "public", Off},
		{"crm", "public", Observe},
		{"crm", "staging_1", Observe},
		{"", "staging_1", Off},
		{"", "crm", Observe},
	} {
		equal(t, p.For(Connection{Database: c.database}).Rule(TableName{c.schema, "notes"}).Mode, c.want)
	}
	for i := range 100 {
		p.For(Connection{Database: fmt.Sprint("staging_", i), Login: fmt.Sprint(i)})
	}
	equal(t, len(p.variants.policies), 2)
}

func TestAConnectionsModeNeedsATenantColumn(t *testing.T) {
	_, err := Parse("p.toml", []byte(listener+"mode = 'enforce'\n[fence]\nmode = 'off'\n"), nil)
	if err == nil || !strings.Contains(err.Error(), "there is no tenant_column") {
		t.Errorf("got %v", err)
	}
}
