package explain

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A guess stands in for the catalog. It reads SQL with patterns, and so can miss a column of an unusual statement.
type guess struct{ columns, key []string }

const (
	name     = "(?:[A-Za-z_]\\w*|\"\\w+\"|`\\w+`)"
	nameList = `\(\s*(` + name + `(?:\s*,\s*` + name + `)*)\s*\)`
)

var (
	names        = regexp.MustCompile(name)
	quotedText   = regexp.MustCompile(`(?s)'[^']*'|/\*.*?\*/`)
	insertedList = regexp.MustCompile(`(?i)\b(?:INSERT|REPLACE)\b[^(]*` + nameList)
	assigned     = regexp.MustCompile(`(?i)(?:\bSET|\bUPDATE|,)\s*(` + name + `)\s*=`)
	compared     = regexp.MustCompile(`(?i)(` + name + `)\s*(?:[=<>!]|\s(?:IS|IN|LIKE)\b)`)
	conflictList = regexp.MustCompile(`(?i)\bCONFLICT\s*` + nameList)
)

// guessTable supposes a table with the columns that the statement and the rule
// name, the first tenant column if none is among them, and one unique key. fold
// gives the catalog's spelling of a name.
func guessTable(sql string, rule policy.Rule, role policy.Role, fold func(string) string) guess {
	sql = quotedText.ReplaceAllString(sql, "''")
	var g guess
	has := func(column string) bool { return containsFold(g.columns, column) }
	// add gives the table the columns in a list, and returns them.
	add := func(list string) (columns []string) {
		for _, column := range names.FindAllString(list, -1) {
			column = fold(column)
			columns = append(columns, column)
			if !has(column) {
				g.columns = append(g.columns, column)
			}
		}
		return columns
	}
	for _, pattern := range []*regexp.Regexp{insertedList, assigned} {
		for _, match := range pattern.FindAllStringSubmatch(sql, -1) {
			add(match[1])
		}
	}
	if match := conflictList.FindStringSubmatch(sql); match != nil {
		g.key = add(match[1])
	} else if rule.ConflictKey != nil {
		g.key = add(strings.Join(rule.ConflictKey, ","))
	}
	conditions := quotedText.ReplaceAllString(rule.Visible+" "+role.Visible, "''")
	for _, match := range compared.FindAllStringSubmatch(conditions, -1) {
		add(match[1])
	}
	if len(rule.TenantColumns) > 0 && !slices.ContainsFunc(rule.TenantColumns, has) {
		g.columns = append(g.columns, rule.TenantColumns[0])
	}
	if g.key == nil {
		g.key = g.columns[:min(1, len(g.columns))]
	}
	return g
}

func (s *Statement) sayGuess(g guess) {
	s.say("assumed", "text columns %s, unique on %s; --dsn gives the real table", strings.Join(g.columns, ", "), strings.Join(g.key, ", "))
}

func containsFold(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, s) })
}
