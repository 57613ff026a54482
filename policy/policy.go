// Package policy reads the TOML file that configures fenceproxy, and answers
// which rule holds for a table and a login.
package policy

import (
	"log/slog"
	"net/netip"
	"slices"
	"time"
)

// A Policy is a validated policy file. It never changes once loaded: a reload
// makes a new one, so its address tells one generation from the next.
type Policy struct {
	Listeners []Listener
	Metrics   Metrics
	Admin     Admin
	Log       Log
	Limits    Limits
	Tenant    TenantSources

	fence  Rule
	roles  []Role
	tables []tableEntry
	// variants is nil unless a connection can have a policy of its own.
	variants *variants
	warnings []string
}

// A Protocol is a wire protocol that a listener speaks.
type Protocol string

// The protocols. MySQL covers MariaDB, and LibSQL is Hrana over HTTP and WebSocket.
const (
	Postgres Protocol = "postgres"
	MySQL    Protocol = "mysql"
	LibSQL   Protocol = "libsql"
)

// SQLite stands for a database that package sqlitefence fences in the app's own process. No listener speaks it.
const SQLite Protocol = "sqlite"

// A Listener is one address that clients connect to, and the server behind it.
// An address is host:port, or the absolute path of a Unix socket. For LibSQL,
// Upstream is a URL that has only a scheme and a host.
type Listener struct {
	Protocol         Protocol
	Listen, Upstream string

	TLS                          ClientTLS
	TLSCert, TLSKey, TLSClientCA string

	UpstreamTLS                           UpstreamTLS
	UpstreamCA, UpstreamCert, UpstreamKey string
	UpstreamServerName                    string

	Passwordless  Passwordless
	ProxyProtocol []netip.Prefix // peers that must send a PROXY header

	UpstreamChange UpstreamChange

	// Mode and Opaque, unless empty, replace those of [fence] for its clients. See Policy.For.
	Mode   Mode
	Opaque Opaque
}

// ClientTLS says whether clients may, or must, encrypt their leg.
type ClientTLS string

// The values of a listener's tls key.
const (
	TLSOff     ClientTLS = "off"
	TLSOffer   ClientTLS = "offer"
	TLSRequire ClientTLS = "require"
)

// UpstreamTLS says whether the server's leg is encrypted, and how much of the
// server's certificate is checked.
type UpstreamTLS string

// The values of a listener's upstream_tls key.
const (
	UpstreamOff        UpstreamTLS = "off"
	UpstreamVerifyFull UpstreamTLS = "verify-full"
	UpstreamVerifyCA   UpstreamTLS = "verify-ca"
	UpstreamUnverified UpstreamTLS = "unverified"
)

// Passwordless says which clients may use a login that the server grants with no password.
type Passwordless string

// The values of a listener's passwordless key.
const (
	PasswordlessLocal Passwordless = "local"
	PasswordlessAny   Passwordless = "any"
)

// UpstreamChange says what becomes of a listener's open connections when a reload changes its upstream.
type UpstreamChange string

// The values of a listener's upstream_change key.
const (
	UpstreamChangeKeep  UpstreamChange = "keep"
	UpstreamChangeDrain UpstreamChange = "drain"
)

// Metrics is the HTTP listener. An empty Listen means none.
type Metrics struct{ Listen string }

// Admin is the socket that the commands report and status ask. An empty Listen means none.
type Admin struct{ Listen string }

// Log shapes what the proxy writes to standard error.
type Log struct {
	Format         LogFormat
	Level          slog.Level
	LinesPerSecond int // for lines that clients can cause
	// Tenants lets a crossing's line name both tenants and the key's value.
	Tenants bool
}

// A LogFormat is the syntax of a log line.
type LogFormat string

// The log formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Limits bounds what clients can make the proxy hold or wait for. Sizes are in bytes.
type Limits struct {
	Connections        int
	LoginTimeout       time.Duration
	DrainDelay         time.Duration
	DrainTimeout       time.Duration
	CatalogTTL         time.Duration
	StartupPacket      int
	StatementSize      int
	ExpressionDepth    int // of the brackets in a PostgreSQL statement that needs a fence
	PreparedStatements int // per connection, of those that the proxy must remember
	CacheSize          int // for each cache of statement shapes or of facts
	Memory             int // for the statements and held results of all connections together
	PrepareAfter       int // PostgreSQL: the run of an upsert on a connection at which the proxy prepares it, or zero for never
}

// TenantSources names where a connection's tenant may come from. Each is empty when unused.
type TenantSources struct {
	Setting  string // PostgreSQL
	Variable string // MySQL
	Comment  string // sqlcommenter key
	Header   string // libSQL
}

// A Role is what the policy says about one login.
type Role struct {
	User    string
	Tenant  string // empty: none
	Scope   Scope
	Visible string // SQL over the stored row; empty: every row

	// Mode and Opaque, unless empty, replace those of the listener and of [fence]. See Policy.For.
	Mode   Mode
	Opaque Opaque
}

// A Scope says whether a login works within a tenant or across all of them.
type Scope string

// The scopes.
const (
	ScopeTenant Scope = "tenant"
	ScopeSystem Scope = "system"
)

// Roles returns the [[role]] entries.
func (p *Policy) Roles() []Role { return slices.Clone(p.roles) }

// Role returns the entry for a login, or the default role if there is none.
func (p *Policy) Role(login string) Role {
	for _, r := range p.roles {
		if r.User == login {
			return r
		}
	}
	return Role{User: login, Scope: ScopeTenant}
}
