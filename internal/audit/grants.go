package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// pgBlindWriters lists, for each login that may insert into a table or update it, the columns that it may not read.
const pgBlindWriters = pgRelations + `
	SELECT r.nspname, r.relname, login.rolname, a.attname
	FROM r JOIN pg_roles login ON login.rolcanlogin AND NOT login.rolsuper
		AND has_any_column_privilege(login.oid, r.oid, 'INSERT, UPDATE') AND NOT has_table_privilege(login.oid, r.oid, 'SELECT')
	JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped
	WHERE NOT has_column_privilege(login.oid, r.oid, a.attnum, 'SELECT')
	ORDER BY login.rolname, r.oid, a.attnum`

// A blindWriter is a login that may write to a table, and may not read all of it.
type blindWriter struct {
	login      string
	unreadable []string
}

// addUnreadable takes a login's columns in order, one login after the other.
func (t *table) addUnreadable(login, column string) {
	if len(t.blindWriters) == 0 || t.blindWriters[len(t.blindWriters)-1].login != login {
		t.blindWriters = append(t.blindWriters, blindWriter{login: login})
	}
	last := &t.blindWriters[len(t.blindWriters)-1]
	last.unreadable = append(last.unreadable, column)
}

// checkGrants finds the logins that may not read what says whose a row is.
func (a *auditor) checkGrants(t *table, b *rewrite.Binding) {
	for _, writer := range t.blindWriters {
		role := a.policy.Role(writer.login)
		if role.Mode == policy.Off || role.Scope == policy.ScopeSystem {
			continue
		}
		var missing []string
		for _, id := range b.OwnerColumns() {
			name := b.Table.Columns[id].Name
			if slices.Contains(writer.unreadable, name) && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
		if len(missing) == 0 {
			continue
		}
		columns := strings.Join(missing, ", ")
		a.add(Finding{
			Severity: Medium,
			Kind:     MissingGrant,
			Table:    t.name.String(),
			Name:     writer.login,
			Problem:  fmt.Sprintf("%s may write to the table and may not read %s, so enforce rejects each of its writes that needs a guard", writer.login, columns),
			Advice:   fmt.Sprintf("GRANT SELECT (%s) ON %s TO %s.", columns, t.name, writer.login),
		})
	}
}
