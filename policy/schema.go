package policy

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/container"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	minMemory = 64 * kib
	maxMemory = min(1024*gib, math.MaxInt)
)

// defaultMemory is 2 GiB, or half of what the process may use if that is less. The other half is
// for connections, caches and garbage.
func defaultMemory() int {
	half := container.MemoryLimit() / 2 / mib * mib
	return int(max(minMemory, min(half, 2*gib, maxMemory)))
}

func defaults() *Policy {
	return &Policy{
		Log: Log{Format: LogText, LinesPerSecond: 100},
		Limits: Limits{
			Connections:        10_000,
			LoginTimeout:       30 * time.Second,
			DrainTimeout:       30 * time.Second,
			CatalogTTL:         5 * time.Second,
			StartupPacket:      64 * kib,
			StatementSize:      256 * mib,
			ExpressionDepth:    1000,
			PreparedStatements: 10_000,
			PrepareAfter:       5,
			CacheSize:          32 * mib,
		},
		fence: Rule{
			Mode:        Enforce,
			Strategy:    Inline,
			InsertOnly:  []string{"id", "created_at"},
			DoNothing:   DoNothingRefuse,
			Opaque:      OpaqueReject,
			Unscoped:    UnscopedRefuse,
			OtherTenant: OtherTenantAllow,
			Updates:     UpdatesPass,
			Children:    ChildrenPass,
		},
	}
}

// A section is a [name] or [[name]] of the file. Reading, printing and the
// spelling hints all go by this one description.
type section struct {
	name   string
	fields func(p *Policy, index int) []field
	// add and count are nil unless the section repeats.
	add   func(*Policy)
	count func(*Policy) int
}

var sections = []section{
	{
		name:   "listener",
		fields: func(p *Policy, i int) []field { return p.Listeners[i].fields() },
		add: func(p *Policy) {
			p.Listeners = append(p.Listeners, Listener{Passwordless: PasswordlessLocal, UpstreamChange: UpstreamChangeKeep})
		},
		count: func(p *Policy) int { return len(p.Listeners) },
	},
	{name: "metrics", fields: func(p *Policy, _ int) []field { return []field{text("listen", &p.Metrics.Listen, address)} }},
	{name: "admin", fields: func(p *Policy, _ int) []field { return []field{text("listen", &p.Admin.Listen, address)} }},
	{name: "fence", fields: func(p *Policy, _ int) []field { return p.fence.fields() }},
	{name: "tenant", fields: func(p *Policy, _ int) []field { return p.Tenant.fields() }},
	{
		name:   "role",
		fields: func(p *Policy, i int) []field { return p.roles[i].fields() },
		add:    func(p *Policy) { p.roles = append(p.roles, Role{Scope: ScopeTenant}) },
		count:  func(p *Policy) int { return len(p.roles) },
	},
	{
		name:   "table",
		fields: func(p *Policy, i int) []field { return p.tables[i].fields() },
		add:    func(p *Policy) { p.tables = append(p.tables, tableEntry{}) },
		count:  func(p *Policy) int { return len(p.tables) },
	},
	{name: "limits", fields: func(p *Policy, _ int) []field { return p.Limits.fields() }},
	{name: "log", fields: func(p *Policy, _ int) []field { return p.Log.fields() }},
}

func (s *section) repeats() bool { return s.add != nil }

func (s *section) header() string {
	if s.repeats() {
		return "[[" + s.name + "]]"
	}
	return "[" + s.name + "]"
}

func (s *section) keys() []string {
	p := defaults()
	if s.repeats() {
		s.add(p)
	}
	var keys []string
	for _, f := range s.fields(p, 0) {
		keys = append(keys, f.key)
	}
	return keys
}

func (l *Listener) fields() []field {
	return []field{
		word("protocol", &l.Protocol, Postgres, MySQL, LibSQL),
		text("listen", &l.Listen, address),
		text("upstream", &l.Upstream, upstream),
		word("tls", &l.TLS, TLSOff, TLSOffer, TLSRequire),
		text("tls_cert", &l.TLSCert, asIs),
		text("tls_key", &l.TLSKey, asIs),
		text("tls_client_ca", &l.TLSClientCA, asIs),
		word("upstream_tls", &l.UpstreamTLS, UpstreamOff, UpstreamVerifyFull, UpstreamVerifyCA, UpstreamUnverified),
		text("upstream_ca", &l.UpstreamCA, asIs),
		text("upstream_cert", &l.UpstreamCert, asIs),
		text("upstream_key", &l.UpstreamKey, asIs),
		text("upstream_server_name", &l.UpstreamServerName, asIs),
		word("passwordless", &l.Passwordless, PasswordlessLocal, PasswordlessAny),
		list("proxy_protocol", &l.ProxyProtocol, network),
		word("upstream_change", &l.UpstreamChange, UpstreamChangeKeep, UpstreamChangeDrain),
		word("mode", &l.Mode, Enforce, Observe, Off),
		word("opaque", &l.Opaque, OpaqueReject, OpaquePass),
	}
}

func (r *Rule) fields() []field {
	return []field{
		list("tenant_column", &r.TenantColumns, columnName),
		word("mode", &r.Mode, Enforce, Observe, Off),
		word("strategy", &r.Strategy, Inline, Verify),
		list("insert_only", &r.InsertOnly, columnName),
		word("do_nothing", &r.DoNothing, DoNothingRefuse, DoNothingPass),
		word("opaque", &r.Opaque, OpaqueReject, OpaquePass),
		word("unscoped", &r.Unscoped, UnscopedRefuse, UnscopedMerge),
		word("other_tenant", &r.OtherTenant, OtherTenantAllow, OtherTenantRefuse, OtherTenantStrict),
		word("updates", &r.Updates, UpdatesPass, UpdatesFence),
		word("children", &r.Children, ChildrenPass, ChildrenFence),
	}
}

func (t *TenantSources) fields() []field {
	return []field{
		text("setting", &t.Setting, settingName),
		text("variable", &t.Variable, variableName),
		text("comment", &t.Comment, commentKey),
		text("header", &t.Header, headerName),
	}
}

func (r *Role) fields() []field {
	return []field{
		text("user", &r.User, asIs),
		text("tenant", &r.Tenant, asIs),
		word("scope", &r.Scope, ScopeTenant, ScopeSystem),
		condition("visible", &r.Visible),
		word("mode", &r.Mode, Enforce, Observe, Off),
		word("opaque", &r.Opaque, OpaqueReject, OpaquePass),
	}
}

func (e *tableEntry) fields() []field {
	fields := []field{text("name", &e.name, tablePattern), text("database", &e.database, databasePattern)}
	fields = append(fields, e.keys.fields()...)
	return append(fields,
		condition("visible", &e.keys.Visible),
		list("conflict_key", &e.keys.ConflictKey, columnName),
		list("parent", &e.keys.Parent, columnName),
		list("parent_key", &e.keys.ParentKey, qualifiedColumn),
	)
}

func (l *Limits) fields() []field {
	return []field{
		number("connections", &l.Connections, 1, 1_000_000),
		duration("login_timeout", &l.LoginTimeout, time.Millisecond),
		duration("drain_delay", &l.DrainDelay, 0),
		duration("drain_timeout", &l.DrainTimeout, 0),
		duration("catalog_ttl", &l.CatalogTTL, 0),
		size("startup_packet", &l.StartupPacket, 256, 16*mib),
		size("statement_size", &l.StatementSize, 256, gib),
		number("expression_depth", &l.ExpressionDepth, 1, 10_000),
		number("prepared_statements", &l.PreparedStatements, 1, 10_000_000),
		number("prepare_after", &l.PrepareAfter, 0, 1_000_000),
		size("cache_size", &l.CacheSize, 0, gib),
		size("memory", &l.Memory, minMemory, maxMemory),
	}
}

func (l *Log) fields() []field {
	return []field{
		word("format", &l.Format, LogText, LogJSON),
		level("level", &l.Level),
		number("lines_per_second", &l.LinesPerSecond, 1, 1_000_000),
		flag("tenants", &l.Tenants),
	}
}

// String returns the policy as TOML, with its defaults spelt out.
// A [[table]] shows only the keys in which it overrides [fence].
func (p *Policy) String() string {
	var blocks []string
	for _, s := range sections {
		count := 1
		if s.repeats() {
			count = s.count(p)
		}
		for i := range count {
			var lines strings.Builder
			for _, f := range s.fields(p, i) {
				if value := f.print(); value != "" {
					fmt.Fprintf(&lines, "%s = %s\n", f.key, value)
				}
			}
			if lines.Len() > 0 {
				blocks = append(blocks, s.header()+"\n"+lines.String())
			}
		}
	}
	return strings.Join(blocks, "\n")
}
