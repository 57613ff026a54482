package policy

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

// listener takes lines 1 to 4 of a file, and minimal 1 to 6.
const (
	listener = "[[listener]]\nprotocol = \"postgres\"\nlisten = \"127.0.0.1:6432\"\nupstream = \"db:5432\"\n"
	fence    = "[fence]\ntenant_column = \"org_id\"\n"
	minimal  = listener + fence
)

func parse(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := Parse("p.toml", []byte(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

const everyKey = `
[[listener]]
protocol = "mysql"
listen = ":6033"
upstream = "/run/mysqld/mysqld.sock"
tls = "require"
tls_cert = "a"
tls_key = "b"
tls_client_ca = "c"
upstream_tls = "verify-ca"
upstream_ca = "d"
upstream_cert = "e"
upstream_key = "/f"
upstream_server_name = "g"
passwordless = "any"
upstream_change = "drain"
proxy_protocol = ["10.1.2.3/8", "::1"]
[metrics]
listen = "[::1]:9187"
[admin]
listen = "/run/admin.sock"
[fence]
tenant_column = ["org_id", "team_id"]
mode = "observe"
strategy = "verify"
insert_only = []
do_nothing = "pass"
opaque = "pass"
unscoped = "merge"
other_tenant = "refuse"
updates = "fence"
children = "fence"
[tenant]
setting = "app.tenant_id"
variable = "tenant_id"
comment = "tenant"
[[role]]
user = "bolt_app"
tenant = 'b"o\lt'
visible = """a
  OR b"""
[limits]
connections = 1
login_timeout = "2s"
drain_delay = "4s"
drain_timeout = "3m"
catalog_ttl = 0
startup_packet = 500
statement_size = "1 GiB"
expression_depth = 7
prepared_statements = 8
prepare_after = 6
cache_size = "9MB"
memory = "200MiB"
[log]
format = "json"
level = "warn"
lines_per_second = 10
tenants = true
`

func TestEveryKeyReachesItsField(t *testing.T) {
	equal(t, parse(t, everyKey), &Policy{
		Listeners: []Listener{{
			Protocol: MySQL, Listen: ":6033", Upstream: "/run/mysqld/mysqld.sock",
			TLS: TLSRequire, TLSCert: "a", TLSKey: "b", TLSClientCA: "c",
			UpstreamTLS: UpstreamVerifyCA, UpstreamCA: "d", UpstreamCert: "e", UpstreamKey: "/f", UpstreamServerName: "g",
			Passwordless: PasswordlessAny, UpstreamChange: UpstreamChangeDrain,
			ProxyProtocol: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::1/128")},
		}},
		Metrics: Metrics{Listen: "[::1]:9187"},
		Admin:   Admin{Listen: "/run/admin.sock"},
		Log:     Log{Format: LogJSON, Level: slog.LevelWarn, LinesPerSecond: 10, Tenants: true},
		Limits: Limits{
			Connections: 1, LoginTimeout: 2 * time.Second, DrainDelay: 4 * time.Second, DrainTimeout: 3 * time.Minute, StartupPacket: 500,
			StatementSize: 1 << 30, ExpressionDepth: 7, PreparedStatements: 8, CacheSize: 9 << 20, Memory: 200 << 20, PrepareAfter: 6,
		},
		Tenant: TenantSources{Setting: "app.tenant_id", Variable: "tenant_id", Comment: "tenant"},
		fence: Rule{
			TenantColumns: []string{"org_id", "team_id"}, Mode: Observe, Strategy: Verify, InsertOnly: []string{},
			DoNothing: DoNothingPass, Opaque: OpaquePass, Unscoped: UnscopedMerge, OtherTenant: OtherTenantRefuse, Updates: UpdatesFence,
			Children: ChildrenFence,
		},
		roles: []Role{{User: "bolt_app", Tenant: `b"o\lt`, Scope: ScopeTenant, Visible: "a\n  OR b"}},
	})
}

func TestAnEntryNamesAParent(t *testing.T) {
	p := parse(t, minimal+"[[table]]\nname = 'lines'\nparent = ['a', 'b']\nparent_key = ['orders.id', ' shop . orders . region']\n")
	rule := p.Rule(TableName{Name: "lines"})
	equal(t, rule.Parent, []string{"a", "b"})
	equal(t, rule.ParentKey, []ColumnName{{TableName{Name: "orders"}, "id"}, {TableName{"shop", "orders"}, "region"}})
	equal(t, rule.OwnParent, true)
	equal(t, parse(t, p.String()), p)
}

func TestTLSFollowsFromTheFilesGiven(t *testing.T) {
	const pair = "tls_cert = 'c'\ntls_key = 'k'\n"
	for keys, want := range map[string]string{
		"":                            "off off",
		pair:                          "offer off",
		pair + "tls_client_ca = 'a'":  "require off",
		"upstream_ca = 'a'":           "off verify-full",
		"upstream_server_name = 'db'": "off verify-full",
		"upstream_cert = 'c'\nupstream_key = 'k'": "off verify-full",
		"upstream_tls = 'unverified'":             "off unverified",
	} {
		l := parse(t, listener+keys+"\n"+fence).Listeners[0]
		equal(t, string(l.TLS)+" "+string(l.UpstreamTLS), want)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	plain := minimal + "[tenant]\nvariable = \"tenant_id\"\n[[role]]\nuser = \"zoë\"\n"
	edit := func(old, replacement string) string { return strings.Replace(plain, old, replacement, 1) }
	for name, text := range map[string]string{
		"BOM":           "\ufeff" + plain,
		"CRLF":          strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":            strings.ReplaceAll(plain, "\n", "\r"),
		"UTF-16":        inUTF16(binary.LittleEndian, "\ufeff"+strings.ReplaceAll(plain, "\n", "\r\n")),
		"UTF-16 BE":     inUTF16(binary.BigEndian, "\ufeff"+plain),
		"UTF-16 no BOM": inUTF16(binary.LittleEndian, plain),
		"BE, no BOM":    inUTF16(binary.BigEndian, plain),
		"two BOMs":      "\ufeff\ufeff" + plain,
		"spaces":        edit(`"org_id"`, "\" org_id\u00a0\u200b\""),
		"list":          edit(`"org_id"`, `["org_id", "org_id "]`),
		"capital":       edit("[fence]", "[fence]\nmode = \"Enforce\""),
		"postgresql":    edit(`"postgres"`, `"PostgreSQL"`),
		"quoted number": plain + "[limits]\nconnections = '10000'",
		"at sign":       edit(`"tenant_id"`, `"@tenant_id"`),
		"inline tables": "role = [{user = 'zoë'}]\n" + edit("[[role]]\nuser = \"zoë\"\n", ""),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, text), parse(t, plain)) })
	}
	equal(t, parse(t, edit("postgres", "MariaDB")).Listeners[0].Protocol, MySQL)
}

var faults = []struct{ text, want string }{
	{"", "p.toml: there is no [[listener]]"},
	{listener, "p.toml: there is no tenant_column"},
	{listener + "[fence]\nmode = 'observe'", "p.toml:5: there is no tenant_column"},
	{listener + "[fence]\ntenant_column = []", "p.toml:6: there is no tenant_column"},
	{listener + "[fence]\nmode = 'off'\n[[table]]\nname = 't'\nmode = 'enforce'", "there is no tenant_column"},
	{listener + "[fence]\ntenant_colunm = 'a'", `:6: unknown key "tenant_colunm" in [fence]; did you mean "tenant_column"?`},
	{listener + "tenant_column = 'a'", `:5: unknown key "tenant_column" in [[listener]]; it belongs in [fence] or [[table]]`},
	{"mode = 'off'\n" + minimal, ":1: mode stands before any section"},
	{minimal + "[[tables]]", `:7: unknown section "tables"; did you mean [[table]]?`},
	{minimal + "[table]\nname = 't'", ":7: table must be written as a [[table]] section"},
	{minimal + "mode = 'emforce'", `:7: mode: "emforce" is not one of "enforce", "observe", "off"; did you mean "enforce"?`},
	{minimal + "mode = true", `:7: mode: "true" is not one of`},
	{minimal + "mode = off", `:7: expected value but found "off" instead; text goes in quotes`},
	{"```toml\n" + minimal, ":1: expected '.' or '=', but got '`' instead; remove the Markdown fence"},
	{minimal + "[[role]]\nuser = 'zo\xeb'", ":8: invalid UTF-8 byte: 0xeb; the line has bytes that are not text"},
	{inUTF16(binary.LittleEndian, "\ufeff"+minimal) + "m", "save the file as UTF-8"},
	{minimal + "mode = “off”", "curly quotes"},
	{minimal + "insert_only = [\n'a',\n1]", ":7: insert_only: expected text in quotes, found 1"},
	{minimal + "insert_only = 'id, created_at'", "write several as a list"},
	{minimal + "insert_only = '`id`'", "not a bare column name"},
	{minimal + "[[table]]\nname = 'a'\nmode = 'x'\n[[table]]\nname = 'b'\nmode = 'off'", ":9: mode:"},
	{minimal + "[[table]]\nname = 'a'\nvisible = '''\n[[table]]\nmode = 1\n'''\n\n# mode\n[[table]]\nmode = 2", ":16: mode:"},
	{minimal + "[[table]]\nname = 'a'\n[[table]]\nmode = 'off'", ":9: this [[table]] has no name"},
	{minimal + "[[table]]\nname = 'a['", "not a name or a well-formed glob"},
	{minimal + "[[table]]\nname = 'a.b.c'", "neither table nor schema.table"},
	{minimal + "[[table]]\nname = 'a'\ntenant_column = []", ":9: tenant_column: the list is empty"},
	{minimal + "[[table]]\nname = 'a'\nconflict_key = []", ":9: conflict_key: the list is empty"},
	{minimal + "[[table]]\nname = 'a'\nparent = []", ":9: parent: the list is empty"},
	{minimal + "[[table]]\nname = 'a'\nparent = 'orders.id'", "is not a bare column name"},
	{minimal + "[[table]]\nname = 'a'\nparent_key = 'orders.id'", ":9: parent_key needs parent"},
	{minimal + "[[table]]\nname = 'a'\nparent = 'b'\nparent_key = 'id'", `:10: parent_key: "id" is not one column with its table`},
	{minimal + "[[table]]\nname = 'a'\nparent = 'b'\nparent_key = 'orders(id)'", "is not one column with its table"},
	{minimal + "[[table]]\nname = 'a'\nparent = ['b', 'c']\nparent_key = 'orders.id'", ":10: parent_key: give one column for each of the 2"},
	{minimal + "[[role]]\ntenant = 'a'", ":7: this [[role]] has no user"},
	{minimal + "[[role]]\nuser = 'a'\n[[role]]\nuser = 'a'", ":10: user: an earlier"},
	{minimal + "[[role]]\nuser = 'a'\ntenant = ' '", ":9: tenant: the value is empty"},
	{minimal + "[[role]]\nuser = 'a'\ntenant = \"a\\u0000\"", "NUL"},
	{minimal + "[[role]]\nuser = 'a'\ntenant = 'b'\nscope = 'system'", ":9: tenant contradicts"},
	{minimal + "[tenant]\nsetting = \"a', true) --\"", "not a plain name"},
	{minimal + "[tenant]\nvariable = '@@version'", "not a plain name"},
	{minimal + "[limits]\nlogin_timeout = 30", `:8: login_timeout: "30" is not a time with a unit`},
	{minimal + "[limits]\nstatement_size = '2GiB'", ":8: statement_size: 2GiB is not from 256B to 1GiB"},
	{minimal + "[limits]\nmemory = 512", ":8: memory: 512 is not from 64KiB to"},
	{minimal + "[limits]\nconnections = 0", "expected a whole number from 1 to"},
	{minimal + "[metrics]\nlisten = '9187'", "neither host:port"},
	{minimal + "[metrics]\nlisten = '127.0.0.1:6432'", ":8: listen: a [[listener]] has"},
	{listener + minimal, ":7: listen: an earlier [[listener]] has"},
	{"[[listener]]\nprotocol = 'mysql'\nlisten = ':1'\n" + fence, ":1: this [[listener]] has no upstream"},
	{strings.Replace(minimal, "db:5432", "127.0.0.1:6432", 1), ":4: upstream: 127.0.0.1:6432 is this listener's own"},
	{strings.Replace(listener, "db:5432", "/tmp/s", 1) + "upstream_ca = 'a'\n" + fence, "add upstream_server_name"},
	{listener + "tls = 'require'\n" + fence, `:5: tls = "require" needs tls_cert`},
	{listener + "tls_cert = 'c'\n" + fence, ":5: tls_cert needs tls_key"},
	{listener + "tls_cert = 'c'\ntls_key = 'k'\ntls_client_ca = 'a'\ntls = 'offer'\n" + fence, ":8: tls = \"offer\" would let a client skip"},
	{listener + "upstream_tls = 'off'\nupstream_ca = 'a'\n" + fence, `:5: upstream_tls = "off" contradicts`},
	{listener + "upstream_tls = 'verify-ca'\n" + fence, "needs upstream_ca"},
	{listener + "proxy_protocol = ['balancer']\n" + fence, "is not a network"},
}

func TestFaultsAreNamedWithTheirLine(t *testing.T) {
	for _, c := range faults {
		if _, err := Parse("p.toml", []byte(c.text), nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestAURLIsNotRepeated(t *testing.T) {
	_, err := Parse("p.toml", []byte(strings.Replace(minimal, "db:5432", "postgres://app:hunter2@db/app", 1)), nil)
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestAConditionNeedsOneListenerThatReadsIt(t *testing.T) {
	onlyMySQL := func(protocol Protocol, _ string) error {
		if protocol != MySQL {
			return errors.New("syntax error")
		}
		return nil
	}
	for _, section := range []string{"[[table]]\nname = 't'\n", "[[role]]\nuser = 'u'\n"} {
		text := minimal + section + "visible = 'a <=> 1'\n"
		_, err := Parse("p.toml", []byte(text), onlyMySQL)
		if err == nil || err.Error() != "p.toml:9: visible: not a condition on postgres: syntax error" {
			t.Errorf("got %v", err)
		}
		text += "[[listener]]\nprotocol = 'mysql'\nlisten = ':6033'\nupstream = 'db:3306'"
		if _, err := Parse("p.toml", []byte(text), onlyMySQL); err != nil {
			t.Error(err)
		}
	}
}

func TestLoadFindsFilesBesideThePolicy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.toml")
	if err := os.WriteFile(path, []byte(everyKey), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := Load(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, p.Listeners[0].TLSCert, filepath.Join(filepath.Dir(path), "a"))
	equal(t, p.Listeners[0].UpstreamKey, "/f")
}

// Whatever loads must print as a file that loads to the same policy.
func FuzzParse(f *testing.F) {
	f.Add([]byte(everyKey))
	f.Add([]byte(tables))
	f.Add([]byte(inUTF16(binary.LittleEndian, minimal)))
	for _, c := range faults {
		f.Add([]byte(c.text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := Parse("p.toml", text, nil)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "p.toml:") {
				t.Fatalf("%v does not name the file", err)
			}
			return
		}
		equal(t, parse(t, p.String()), p)
	})
}
