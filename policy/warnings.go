package policy

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Warnings lists the values that load, and yet can hardly mean what they say. Each starts with the file's name and line.
func (p *Policy) Warnings() []string { return slices.Clone(p.warnings) }

func (r *reader) warn(at place, format string, args ...any) {
	if len(r.warnings) < maxProblems {
		r.warnings = append(r.warnings, problem{at: at, message: at.key + ": " + fmt.Sprintf(format, args...)})
	}
}

// placeholder matches what a manual or a template leaves for its reader to fill in.
var placeholder = regexp.MustCompile(`^<.*>$|\{\{.*\}\}|\$\{|^\$\(?[A-Z_]+\)?$|^%\w+%$|^(?i:your[ _-]|change_?me$)|^\.\.\.$`)

func (r *reader) findWarnings() {
	p := r.policy
	for i := range p.Listeners {
		r.warnOfLoop(i)
	}
	r.warnOfColumns("fence", 0, &p.fence)
	for i, role := range p.roles {
		r.warnOfUser(place{"role", i, "user"}, role.User)
		r.warnOfPlaceholder(place{"role", i, "tenant"}, role.Tenant)
	}
	for i := range p.tables {
		entry := &p.tables[i]
		r.warnOfName(place{"table", i, "name"}, entry.name, "table", "give each table a [[table]]")
		r.warnOfPlaceholder(place{"table", i, "database"}, entry.database)
		r.warnOfColumns("table", i, &entry.keys)
		r.warnOfHiddenEntry(i)
	}
}

func (r *reader) warnOfPlaceholder(at place, value string) (warned bool) {
	if !placeholder.MatchString(value) {
		return false
	}
	r.warn(at, "%q looks like a placeholder, and is taken as it stands; only ${NAME} takes the environment's value", value)
	return true
}

func (r *reader) warnOfName(at place, name, kind, wayOut string) {
	if !r.warnOfPlaceholder(at, name) && len(strings.FieldsFunc(name, separatesNames)) > 1 {
		r.warn(at, "%q is taken for the name of one %s; for several, %s", name, kind, wayOut)
	}
}

func separatesNames(r rune) bool { return strings.ContainsRune(" \t\n|+&", r) }

func (r *reader) warnOfColumns(section string, index int, rule *Rule) {
	for _, list := range []struct {
		key   string
		names []string
	}{{"tenant_column", rule.TenantColumns}, {"insert_only", rule.InsertOnly}, {"conflict_key", rule.ConflictKey}, {"parent", rule.Parent}} {
		for _, name := range list.names {
			r.warnOfName(place{section, index, list.key}, name, "column", `write a list, such as ["a", "b"]`)
		}
	}
}

func (r *reader) warnOfUser(at place, user string) {
	switch {
	case r.warnOfPlaceholder(at, user):
	case strings.Contains(user, "@'") || strings.Contains(user, "@%") || strings.HasSuffix(user, "@localhost"):
		r.warn(at, "%q is taken for a login's name, which has no host and no quotes", user)
	case strings.ContainsAny(user, "*?[%,"):
		r.warn(at, "%q is taken for one login's exact name, and not for a pattern or a list; give each login a [[role]]", user)
	}
}

func (r *reader) warnOfHiddenEntry(i int) {
	later := &r.policy.tables[i]
	for _, earlier := range r.policy.tables[:i] {
		if earlier.covers(later) {
			r.warn(place{"table", i, "name"}, "the earlier [[table]] named %s matches all that %s does, so this one never applies; put it first",
				earlier.name, later.name)
			return
		}
	}
}

var oneCharacter = regexp.MustCompile(`\?|\[[^]]*\]`)

// covers reports whether an entry matches every table that another does. It tries the entry on a name
// that has, for each wildcard of the other's, characters that only as wide a wildcard would match.
func (e *tableEntry) covers(other *tableEntry) bool {
	includes := func(pattern, otherPattern string) bool {
		if pattern == "" || strings.EqualFold(pattern, otherPattern) {
			return true
		}
		if otherPattern == "" {
			otherPattern = "*"
		}
		sample := oneCharacter.ReplaceAllString(otherPattern, "\x01")
		return glob(pattern, strings.ReplaceAll(sample, "*", strings.Repeat("\x01", len(pattern)+1))) && glob(pattern, strings.ReplaceAll(sample, "*", ""))
	}
	mine, theirs := e.pattern(), other.pattern()
	return includes(e.database, other.database) && includes(mine.Schema, theirs.Schema) && includes(mine.Name, theirs.Name)
}

// warnOfLoop finds an upstream that is one of the listeners, under any of this machine's own names.
func (r *reader) warnOfLoop(i int) {
	upstream := r.policy.Listeners[i].UpstreamAddress()
	for _, l := range r.policy.Listeners {
		if reaches(upstream, l.Listen) {
			r.warn(place{"listener", i, "upstream"}, "%s is the proxy's own listener on %s; give the server's address", upstream, l.Listen)
			return
		}
	}
}

func reaches(upstream, listen string) bool {
	host, port, err := net.SplitHostPort(upstream)
	listenHost, listenPort, listenErr := net.SplitHostPort(listen)
	if err != nil || listenErr != nil {
		return upstream == listen
	}
	if port != listenPort || port == "0" {
		return false
	}
	wildcard := func(host string) bool { return host == "" || host == "0.0.0.0" || host == "::" }
	// These all reach the first loopback address. Any other, such as 127.0.0.2, is a place of its own.
	usual := func(host string) bool {
		return wildcard(host) || host == "127.0.0.1" || strings.EqualFold(host, "localhost")
	}
	addr, _ := netip.ParseAddr(host) // A name gives the zero address, which is not a loopback one.
	return strings.EqualFold(host, listenHost) || usual(host) && usual(listenHost) || addr.IsLoopback() && wildcard(listenHost)
}
