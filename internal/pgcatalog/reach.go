package pgcatalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// A reach is what bears on whether a table's facts outlast code that the proxy cannot see.
// Nearly any statement may call such code, so facts that do not outlast it cost a question for each upsert.
type reach struct {
	// redefined is set if the source of some routine holds DDL on a table of this name, or makes temporary tables of any name.
	redefined bool
	// sameNameHasTenants is set if another relation of this name may be fenced. It is asked only of a table that is not.
	sameNameHasTenants bool
	// byRole is set if another role could get other facts.
	byRole bool
	// indexesByPath is set if an index uses a function, operator or type of the user's, which the
	// catalog prints without its schema. defaultsByPath lists the columns whose defaults do.
	indexesByPath  bool
	defaultsByPath []*pgrewrite.Column
}

// writeOnlyGrant matches a grant of INSERT or UPDATE without SELECT, which the server prints in the order "arw".
var writeOnlyGrant = regexp.MustCompile(`=(a\*?[^r*]|w)`)

func reachOf(h head) reach {
	return reach{byRole: h.is(relHasRowSecurity) || !h.is(relReadable) || writeOnlyGrant.MatchString(h[relGrants])}
}

// holdsInAnyScope reports whether the facts are right under every role and search path.
func (r *relation) holdsInAnyScope(name policy.TableName, target *pgrewrite.Target) bool {
	byPath := name.Schema == "" && r.named.is(relNameIsShared)
	switch {
	case r.redefined || r.named[relPersistence] == "t":
		return false
	case target.Binding().LeftAlone():
		return !byPath || !r.sameNameHasTenants
	}
	return !byPath && !r.byRole && !r.named.is(sessionQuotesAll) && !r.spellsByPath(target)
}

// spellsByPath reports whether SQL that is made from the facts could hold a name that only this search path finds.
func (r *relation) spellsByPath(target *pgrewrite.Target) bool {
	for _, id := range target.Binding().OwnerColumns() {
		if slices.Contains(r.defaultsByPath, r.Columns[id]) {
			return true
		}
	}
	for _, key := range r.Keys {
		if r.indexesByPath && key.Predicate != "" {
			return true
		}
		for _, part := range key.Parts {
			if part.Column == nil && r.indexesByPath {
				return true
			}
			// A default such as uuid_generate_v4() makes a new value each time, so it is never spelt.
			if slices.Contains(r.defaultsByPath, part.Column) && !strings.HasSuffix(part.Column.Default, "()") {
				return true
			}
		}
	}
	return false
}
