package pgcatalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/cache"
)

// A routine can make a temporary table that takes another's name, or alter a table, where the
// proxy cannot see. This file finds the names to which that can happen, from the routines' sources.

// ddlPattern matches the start of DDL on a table or view, up to the end of its name and a quote or
// per cent sign behind that. It has no capturing group, and means the same to Go and to the server.
const ddlPattern = `(?:(?:create|alter|drop)\s+(?:(?:or|replace|global|local|unlogged|recursive|temp|temporary)\s+)*(?:table|view)|` +
	`into\s+(?:temporary|temp)(?:\s+table)?)\s+(?:if\s+(?:not\s+)?exists\s+)?(?:only\s+)?(?:"?[a-z0-9_]+"?\.)?"?[a-z0-9_]*['%]?`

var (
	// definedName matches the end of a match of ddlPattern, in lower case.
	definedName = regexp.MustCompile(`([a-z0-9_]*)(['%]?)$`)
	temporary   = regexp.MustCompile(`\s(temp\s|temporary\s|"?pg_temp"?\.)`)
	plainPrefix = regexp.MustCompile(`^[a-z0-9_]*`)
)

// Routines remembers what the routines of each database define. Reading their sources takes long, so
// that is done again only when one has changed. Its zero value is ready, and it is safe for concurrent use.
type Routines struct{ databases cache.Cache[*definitions] }

// definitions lists the names on which some routine runs DDL. It never changes.
type definitions struct {
	state string // see routinesState
	names map[string]bool
	// prefixes holds the start of each temporary table's name whose rest is computed.
	prefixes []string
}

func readDefinitions(state string, matches [][]string) *definitions {
	d := &definitions{state: state, names: map[string]bool{}}
	for _, row := range matches {
		ddl := strings.ToLower(row[0])
		end := definedName.FindStringSubmatch(ddl)
		name, computed := end[1], end[2] != ""
		// Only a name that starts with no plain letter is empty and not computed.
		if name != "" || !computed {
			d.names[name] = true
		}
		if computed && temporary.MatchString(ddl) {
			d.prefixes = append(d.prefixes, name)
		}
	}
	return d
}

// covers reports whether some routine may define a relation of that name.
func (d *definitions) covers(name string) bool {
	plain := plainPrefix.FindString(strings.ToLower(name))
	return d.names[plain] || slices.ContainsFunc(d.prefixes, func(prefix string) bool { return strings.HasPrefix(plain, prefix) })
}

// askDefinitions adds its queries to a round, and returns a function that gives the answer once that has been asked.
func (l *Lookup) askDefinitions(asking *round) func() *definitions {
	if l.Routines == nil {
		return func() *definitions { return new(definitions) }
	}
	key, budget := []byte(l.Database), l.Policy.Limits.CacheSize
	known, found := l.Routines.databases.Get(key, budget)
	if !found {
		known = new(definitions)
	}
	state := asking.add(1, routinesStateQuery)
	matches := asking.add(1, routinesQuery, known.state, ddlPattern)
	return func() *definitions {
		if len(state.Rows) == 0 || state.Rows[0][0] == known.state {
			return known
		}
		read := readDefinitions(state.Rows[0][0], matches.Rows)
		l.Routines.databases.Put(key, read, 256+64*len(matches.Rows), budget)
		return read
	}
}
