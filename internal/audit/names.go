package audit

import (
	"regexp"
	"slices"
	"strings"
)

// A rank says how strongly a word suggests a tenant. It multiplies the other evidence.
type rank int

const (
	anything     rank = 1
	person       rank = 3 // The tenants of such an app are its users, if it has any.
	grouping     rank = 4 // As often as not, this is a thing that a tenant has.
	organisation rank = 8
	tenantItself rank = 16
)

var wordRanks = map[string]rank{
	"tenant": tenantItself,

	"org": organisation, "organization": organisation, "organisation": organisation, "workspace": organisation, "account": organisation,
	"company": organisation, "team": organisation, "shop": organisation, "merchant": organisation, "realm": organisation,

	"customer": grouping, "client": grouping, "site": grouping, "store": grouping, "project": grouping,

	"user": person, "owner": person, "author": person, "actor": person, "member": person,
}

func rankOf(word string) rank { return max(wordRanks[word], anything) }

// userRoles are the words for a user's part in a row. They point at the users, unless they have a table of their own.
var userRoles = []string{"owner", "author"}

// idWords end the name of a column that refers to something.
var idWords = []string{"uuid", "id", "key", "slug", "code"}

var camelHump = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// snakeCase spells orgId and ORG_ID as org_id.
func snakeCase(name string) string {
	return strings.ToLower(camelHump.ReplaceAllString(name, "${1}_${2}"))
}

// singulars lists what a table's name may be the plural of, and the name itself.
func singulars(name string) []string {
	names := []string{name}
	for _, ending := range []struct{ plural, singular string }{{"s", ""}, {"es", ""}, {"ies", "y"}} {
		stem, found := strings.CutSuffix(name, ending.plural)
		if found {
			names = append(names, stem+ending.singular)
		}
	}
	return names
}

// commonPrefix returns the first word, with its underscore, that more than half of the names start with.
// Some apps put one before their tables, as in wp_posts, or before each table's columns, as in rev_page.
func commonPrefix(names []string) string {
	counts := map[string]int{}
	for _, name := range names {
		word, _, found := strings.Cut(snakeCase(name), "_")
		if !found {
			continue
		}
		counts[word]++
		if counts[word] > max(len(names)/2, 1) {
			return word + "_"
		}
	}
	return ""
}

// nouns knows what each table of a catalog is a table of.
type nouns struct {
	prefix string
	tables map[string]*table // under each singular of its name
}

func nounsOf(tables []*table) nouns {
	var names []string
	for _, t := range tables {
		names = append(names, t.name.Name)
	}
	n := nouns{prefix: commonPrefix(names), tables: map[string]*table{}}
	for _, t := range slices.Backward(tables) {
		for _, noun := range slices.Concat(n.of(t), singulars(snakeCase(t.name.Name))) {
			n.tables[noun] = t
		}
	}
	return n
}

func (n nouns) of(t *table) []string {
	return singulars(strings.TrimPrefix(snakeCase(t.name.Name), n.prefix))
}

// stem returns what a column is named after: user for user_id, userid and, in a table of wl_ columns, wl_user.
// isID is set if the name says that the column holds an id.
func (n nouns) stem(name string, ownPrefixes []string) (stem string, isID bool) {
	stem, isID = n.cutID(snakeCase(name))
	for _, prefix := range ownPrefixes {
		stem = strings.TrimPrefix(stem, prefix)
	}
	return stem, isID
}

func (n nouns) cutID(name string) (stem string, isID bool) {
	for _, word := range idWords {
		stem, found := strings.CutSuffix(name, word)
		stem = strings.TrimSuffix(stem, "_")
		lastWord := stem[strings.LastIndexByte(stem, '_')+1:]
		// Only a known noun tells hostid from valid, and org_code from zip_code.
		if found && (rankOf(lastWord) > anything || n.tables[lastWord] != nil || n.tables[stem] != nil) {
			return stem, true
		}
	}
	return strings.CutSuffix(name, "_id")
}

// ownPrefixes lists the words with which a table may start its columns' names, and which say nothing of their meaning.
func (n nouns) ownPrefixes(t *table) []string {
	prefixes := []string{commonPrefix(t.columnNames())}
	for _, noun := range n.of(t) {
		prefixes = append(prefixes, noun+"_")
	}
	return append(prefixes, "owner_")
}
