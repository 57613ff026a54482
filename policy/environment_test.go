package policy

import (
	"strings"
	"testing"
)

func TestValuesComeFromTheEnvironment(t *testing.T) {
	t.Setenv("DB_HOST", "db.internal")
	t.Setenv("COLUMN", "org_id")
	t.Setenv("MODE", "observe")
	t.Setenv("TRICK", "${COLUMN}\"\nmode = \"off")
	p := parse(t, `
[[listener]]
protocol = "mysql"
listen = ":6033"
upstream = "${DB_HOST}:3306"
[fence]
tenant_column = ["${COLUMN}", "team_id"]
mode = "${MODE}"
[[role]]
user = "pay$${COLUMN}$x"
tenant = "${TRICK}"
visible = "note <> '${COLUMN}'"
`)
	equal(t, p.Listeners[0].Upstream, "db.internal:3306")
	equal(t, p.Rule().TenantColumns, []string{"org_id", "team_id"})
	equal(t, p.Rule().Mode, Observe)
	equal(t, p.Roles(), []Role{{User: "pay${COLUMN}$x", Tenant: "${COLUMN}\"\nmode = \"off", Scope: ScopeTenant, Visible: "note <> '${COLUMN}'"}})
	equal(t, parse(t, p.String()).Roles(), p.Roles())
}

func TestAnUnsetVariableStopsTheLoad(t *testing.T) {
	t.Setenv("EMPTY", "")
	for _, name := range []string{"FENCEPROXY_NEVER_SET", "EMPTY"} {
		_, err := Parse("p.toml", []byte(listener+"[fence]\ntenant_column = ['id', 'org${"+name+"}']\n"), nil)
		if want := "p.toml:6: tenant_column: the environment variable " + name + " is not set"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
