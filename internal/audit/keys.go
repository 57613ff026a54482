package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// generatorCall matches a call of a sequence, or of a function that makes random values or unique ids.
var generatorCall = regexp.MustCompile(`(?i)(\b|_)(nextval|uuid|guid|ulid|nanoid|rand)\w*\(`)

// picksValue reports whether a column's default gives each row a new value.
func picksValue(columnDefault string) bool { return generatorCall.MatchString(columnDefault) }

// exposure ranks a key that lacks the tenant. Rows collide on a surrogate only if the app sends a value for it.
func (t *table) exposure(k key) Severity {
	for _, part := range k.parts {
		isSurrogate := func(c column) bool { return c.surrogate && c.name == part.column }
		if !part.inexact && slices.ContainsFunc(t.columns, isSurrogate) {
			return Medium
		}
	}
	return High
}

// identifiesRow reports whether the columns hold a whole unique key, so that no two rows agree in them.
func (t *table) identifiesRow(columns []string) bool {
	isOutside := func(part keyPart) bool { return !slices.Contains(columns, part.column) }
	return slices.ContainsFunc(t.keys, func(k key) bool { return !slices.ContainsFunc(k.parts, isOutside) })
}

// isOwnKey reports whether the column names its own table's rows, and not those of another.
func (t *table) isOwnKey(c column) bool {
	if t.declaredParent(c.name) != (policy.TableName{}) {
		return false
	}
	return c.surrogate || slices.ContainsFunc(t.keys, func(k key) bool { return k.primary && k.isOver([]string{c.name}) })
}

// declaredParent returns the table that the column by itself refers to, if the schema declares one.
func (t *table) declaredParent(column string) policy.TableName {
	for _, k := range t.foreignKeys {
		if len(k.Columns) == 1 && strings.EqualFold(k.Columns[0], column) {
			return k.Parent
		}
	}
	return policy.TableName{}
}

// leadsKey reports whether the column comes first in a unique key of several, which is then unique for each of its values.
func (t *table) leadsKey(column string) bool {
	return slices.ContainsFunc(t.keys, func(k key) bool { return len(k.parts) > 1 && k.parts[0].column == column })
}

func (a *auditor) checkKey(t *table, b *rewrite.Binding, k key, facts rewrite.Key) {
	if b.HoldsTenant(facts) {
		return
	}
	var missing []string
	for _, id := range b.OwnerColumns() {
		if !slices.Contains(facts.Columns, id) {
			missing = append(missing, t.columns[id].name)
		}
	}
	tenant := strings.Join(missing, ", ")
	remedy := "keep every writer behind fenceproxy, whose policy fences this table."
	if b.Decision.Rule.Mode == policy.Observe {
		remedy = `send every writer through fenceproxy and move from "observe" to "enforce".`
	}
	f := Finding{
		Severity: t.exposure(k),
		Kind:     GlobalKey,
		Table:    t.name.String(),
		Name:     k.name,
		Problem:  fmt.Sprintf("unique key %s lacks %s, so an upsert can land on another tenant's row", k, tenant),
		Advice:   fmt.Sprintf("Add %s to the key, or %s", tenant, remedy),
	}
	switch {
	case f.Severity != High:
		f.Problem = fmt.Sprintf("surrogate key %s lacks %s, so an upsert that sends its value can land on another tenant's row", k, tenant)
		f.Advice = "If the app takes that value from its users, " + remedy
	case t.identifiesRow(missing):
		f.Advice = fmt.Sprintf("Leave the key global: no two rows have the same %s, so with that it would forbid nothing. Instead, %s", tenant, remedy)
	}
	a.add(f)
}
