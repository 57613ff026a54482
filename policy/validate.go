package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// validate settles the defaults that depend on other keys, and finds the
// problems that no single value shows.
func (r *reader) validate() {
	if len(r.policy.Listeners) == 0 && !r.embedded {
		r.fail(place{}, "there is no [[listener]]; add one with protocol, listen and upstream")
	}
	for i := range r.policy.Listeners {
		r.validateAddresses(i)
		r.validateClientTLS(i)
		r.validateUpstreamURL(i)
		r.validateUpstreamTLS(i)
	}
	if r.listensOn(r.policy.Metrics.Listen, len(r.policy.Listeners)) {
		r.fail(place{"metrics", 0, "listen"}, "listen: a [[listener]] has %s too", r.policy.Metrics.Listen)
	}
	admin := r.policy.Admin.Listen
	if r.listensOn(admin, len(r.policy.Listeners)) || admin != "" && admin == r.policy.Metrics.Listen && !strings.HasSuffix(admin, ":0") {
		r.fail(place{"admin", 0, "listen"}, "listen: a [[listener]] or [metrics] has %s too", admin)
	}
	for i := range r.policy.roles {
		r.validateRole(i)
	}
	for i := range r.policy.tables {
		r.validateTable(i)
	}
	r.validateFence()
	if r.policy.varies() {
		r.policy.variants = &variants{policies: map[variant]*Policy{}}
	}
	// A statement_size above the memory is allowed: the lower of the two then bounds a statement.
	if r.policy.Limits.Memory == 0 {
		r.policy.Limits.Memory = defaultMemory()
	}
}

// listensOn reports whether one of the first n listeners has the address. Port 0 is a new port each time.
func (r *reader) listensOn(address string, n int) bool {
	return address != "" && !strings.HasSuffix(address, ":0") &&
		slices.ContainsFunc(r.policy.Listeners[:n], func(l Listener) bool { return l.Listen == address })
}

func (r *reader) validateAddresses(i int) {
	l := &r.policy.Listeners[i]
	at := func(key string) place { return place{"listener", i, key} }
	for _, f := range l.fields() {
		if slices.Contains([]string{"protocol", "listen", "upstream"}, f.key) && f.show() == "" {
			r.fail(at(""), "this [[listener]] has no %s", f.key)
		}
	}
	if r.listensOn(l.Listen, i) {
		r.fail(at("listen"), "listen: an earlier [[listener]] has %s too", l.Listen)
	}
	if l.Upstream != "" && l.UpstreamAddress() == l.Listen {
		r.fail(at("upstream"), "upstream: %s is this listener's own address; give the server's", l.Upstream)
	}
	if len(l.ProxyProtocol) > 0 && strings.HasPrefix(l.Listen, "/") {
		r.fail(at("proxy_protocol"), "proxy_protocol: it lists networks, and this listener is a Unix socket")
	}
}

func (r *reader) validateClientTLS(i int) {
	l := &r.policy.Listeners[i]
	at := func(key string) place { return place{"listener", i, key} }
	implied := TLSOff
	if l.TLSClientCA != "" {
		implied = TLSRequire
	} else if l.TLSCert != "" {
		implied = TLSOffer
	}
	l.TLS = cmp.Or(l.TLS, implied)
	switch {
	case l.TLSCert != "" && l.TLSKey == "":
		r.fail(at("tls_cert"), "tls_cert needs tls_key")
	case l.TLSCert == "" && l.TLSKey != "":
		r.fail(at("tls_key"), "tls_key needs tls_cert")
	case l.TLSCert == "" && l.TLSClientCA != "":
		r.fail(at("tls_client_ca"), "tls_client_ca needs tls_cert and tls_key")
	case l.TLSCert == "" && l.TLS != TLSOff:
		r.fail(at("tls"), "tls = %q needs tls_cert and tls_key", l.TLS)
	case l.TLSCert != "" && l.TLS == TLSOff:
		r.fail(at("tls"), `tls = "off" contradicts tls_cert; remove one of them`)
	case l.TLSClientCA != "" && l.TLS != TLSRequire:
		r.fail(at("tls"), `tls = %q would let a client skip the certificate that tls_client_ca asks for; use "require"`, l.TLS)
	}
}

func (r *reader) validateUpstreamTLS(i int) {
	l := &r.policy.Listeners[i]
	at := func(key string) place { return place{"listener", i, key} }
	implied := UpstreamOff
	if cmp.Or(l.UpstreamCA, l.UpstreamCert, l.UpstreamServerName) != "" {
		implied = UpstreamVerifyFull
	}
	l.UpstreamTLS = cmp.Or(l.UpstreamTLS, implied)
	switch {
	case l.UpstreamCert != "" && l.UpstreamKey == "":
		r.fail(at("upstream_cert"), "upstream_cert needs upstream_key")
	case l.UpstreamCert == "" && l.UpstreamKey != "":
		r.fail(at("upstream_key"), "upstream_key needs upstream_cert")
	case l.UpstreamTLS == UpstreamOff && implied != UpstreamOff:
		r.fail(at("upstream_tls"), `upstream_tls = "off" contradicts upstream_ca, upstream_cert and upstream_server_name; remove it or them`)
	case l.UpstreamTLS == UpstreamUnverified && l.UpstreamCA != "":
		r.fail(at("upstream_tls"), `upstream_tls = "unverified" would ignore upstream_ca; remove one of them`)
	case l.UpstreamTLS == UpstreamVerifyCA && l.UpstreamCA == "":
		r.fail(at("upstream_tls"), `upstream_tls = "verify-ca" needs upstream_ca, or any public certificate would pass`)
	case l.UpstreamTLS == UpstreamVerifyFull && l.UpstreamServerName == "" && strings.IndexAny(l.Upstream, "/:") == 0:
		r.fail(at("upstream"), "upstream has no host name to verify; add upstream_server_name")
	}
}

func (r *reader) validateRole(i int) {
	role := &r.policy.roles[i]
	at := func(key string) place { return place{"role", i, key} }
	switch {
	case role.User == "":
		r.fail(at(""), "this [[role]] has no user")
	case slices.ContainsFunc(r.policy.roles[:i], func(earlier Role) bool { return earlier.User == role.User }):
		r.fail(at("user"), "user: an earlier [[role]] is for %q too; merge them", role.User)
	case role.Scope == ScopeSystem && role.Tenant != "":
		r.fail(at("tenant"), `tenant contradicts scope = "system", which has no tenant; remove one of them`)
	}
	r.validateCondition(at("visible"), role.Visible)
}

func (r *reader) validateTable(i int) {
	entry := &r.policy.tables[i]
	at := func(key string) place { return place{"table", i, key} }
	if entry.name == "" {
		r.fail(at(""), "this [[table]] has no name")
	}
	if columns := entry.keys.TenantColumns; columns != nil && len(columns) == 0 {
		r.fail(at("tenant_column"), `tenant_column: the list is empty; mode = "off" exempts a table`)
	}
	if columns := entry.keys.ConflictKey; columns != nil && len(columns) == 0 {
		r.fail(at("conflict_key"), "conflict_key: the list is empty; name the key's columns, or leave it out")
	}
	parent, key := entry.keys.Parent, entry.keys.ParentKey
	switch {
	case parent != nil && len(parent) == 0:
		r.fail(at("parent"), `parent: the list is empty; children = "pass" keeps a table from taking its parents' tenant`)
	case key != nil && parent == nil:
		r.fail(at("parent_key"), "parent_key needs parent, the column of this table that refers to it")
	case key != nil && len(key) != len(parent):
		r.fail(at("parent_key"), "parent_key: give one column for each of the %d in parent, in the same order and all different", len(parent))
	}
	r.validateCondition(at("visible"), entry.keys.Visible)
}

func (r *reader) validateFence() {
	rules := r.policy.Rules()
	active := rules
	if !r.policy.fencesAnyConnection() {
		active = slices.DeleteFunc(rules, func(rule Rule) bool { return rule.Mode == Off })
	}
	if len(active) > 0 && !slices.ContainsFunc(active, func(rule Rule) bool { return len(rule.TenantColumns) > 0 }) {
		r.fail(place{"fence", 0, "tenant_column"},
			`there is no tenant_column, so nothing would be fenced; add one to [fence], such as tenant_column = "org_id"`)
	}
}

// validateCondition accepts a condition that the dialect of any one listener can read.
func (r *reader) validateCondition(at place, sql string) {
	if sql == "" || r.check == nil {
		return
	}
	listeners := r.policy.Listeners
	if r.embedded {
		listeners = []Listener{{Protocol: SQLite}}
	}
	var faults []string
	for _, l := range listeners {
		if l.Protocol == "" {
			continue
		}
		err := r.check(l.Protocol, sql)
		if err == nil {
			return
		}
		fault := fmt.Sprintf("%s: %v", l.Protocol, err)
		if !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	if len(faults) > 0 {
		r.fail(at, "visible: not a condition on %s", strings.Join(faults, "; nor on "))
	}
}
