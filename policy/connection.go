package policy

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

// A Connection is what the policy can tell one client from another by.
type Connection struct {
	Listener Listener
	Login    string
	// Database is empty on a server whose statements can name a table of any database.
	// An entry's database is then held against the table's schema.
	Database string
}

// A variant is what sets one connection's policy apart from the file's.
type variant struct {
	mode   Mode
	opaque Opaque
	// entries has, if any [[table]] names a database and the connection has one, a 1 or a 0 for whether each applies.
	entries string
}

// variants keeps the policy of each variant, so that equal connections share what is cached under its address.
// The file bounds their number, whatever names clients send.
type variants struct {
	mu       sync.Mutex
	policies map[variant]*Policy
}

// For returns the policy as it applies to a connection: with the mode and opaque of its role or
// listener, and without the entries for other databases. It is p itself if none of that applies.
func (p *Policy) For(c Connection) *Policy {
	role := p.Role(c.Login)
	v := variant{mode: cmp.Or(role.Mode, c.Listener.Mode), opaque: cmp.Or(role.Opaque, c.Listener.Opaque), entries: p.entriesFor(c.Database)}
	if v == (variant{}) || p.variants == nil {
		return p
	}
	p.variants.mu.Lock()
	defer p.variants.mu.Unlock()
	if p.variants.policies[v] == nil {
		p.variants.policies[v] = p.derive(v)
	}
	return p.variants.policies[v]
}

func (p *Policy) entriesFor(database string) string {
	if database == "" || !slices.ContainsFunc(p.tables, func(e tableEntry) bool { return e.database != "" }) {
		return ""
	}
	var applies strings.Builder
	for _, e := range p.tables {
		if e.database == "" || glob(e.database, database) {
			applies.WriteByte('1')
		} else {
			applies.WriteByte('0')
		}
	}
	return applies.String()
}

func (p *Policy) derive(v variant) *Policy {
	derived := *p
	derived.variants, derived.tables = nil, nil
	derived.fence.Mode = cmp.Or(v.mode, p.fence.Mode)
	derived.fence.Opaque = cmp.Or(v.opaque, p.fence.Opaque)
	for i, e := range p.tables {
		if v.entries != "" && v.entries[i] == '0' {
			continue
		}
		if v.entries != "" {
			e.database = ""
		}
		e.keys.Mode = laxer(e.keys.Mode, v.mode, Off, Observe, Enforce)
		e.keys.Opaque = laxer(e.keys.Opaque, v.opaque, OpaquePass, OpaqueReject)
		derived.tables = append(derived.tables, e)
	}
	return &derived
}

// laxer settles between an entry's word and a connection's, given the words from the laxest. Each says
// that something is not ready to be enforced, so neither may overrule the other. An entry with no word keeps none.
func laxer[T ~string](entry, connection T, words ...T) T {
	if entry == "" || connection == "" {
		return entry
	}
	return words[min(slices.Index(words, entry), slices.Index(words, connection))]
}

// varies reports whether any connection can have a policy of its own.
func (p *Policy) varies() bool {
	return slices.ContainsFunc(p.Listeners, func(l Listener) bool { return l.Mode != "" || l.Opaque != "" }) ||
		slices.ContainsFunc(p.roles, func(r Role) bool { return r.Mode != "" || r.Opaque != "" }) ||
		slices.ContainsFunc(p.tables, func(e tableEntry) bool { return e.database != "" })
}

// fencesAnyConnection reports whether a role or a listener has a mode other than off.
func (p *Policy) fencesAnyConnection() bool {
	return slices.ContainsFunc(p.Listeners, func(l Listener) bool { return cmp.Or(l.Mode, Off) != Off }) ||
		slices.ContainsFunc(p.roles, func(r Role) bool { return cmp.Or(r.Mode, Off) != Off })
}
