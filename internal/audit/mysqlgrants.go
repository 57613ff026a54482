package audit

import (
	"maps"
	"slices"
	"strings"
)

// mysqlGrants list the privileges on rows, as account, privilege, database, table and column. An empty name stands for all.
// A login sees other accounts' only if it may read the mysql database.
var mysqlGrants = []string{
	"SELECT grantee, privilege_type, '', '', '' FROM information_schema.user_privileges",
	`SELECT grantee, privilege_type, s.schema_name, '', '' FROM information_schema.schema_privileges
		JOIN information_schema.schemata s ON CAST(s.schema_name AS BINARY) LIKE CAST(table_schema AS BINARY)`,
	"SELECT grantee, privilege_type, table_schema, table_name, '' FROM information_schema.table_privileges",
	"SELECT grantee, privilege_type, table_schema, table_name, column_name FROM information_schema.column_privileges",
}

// A grantedObject is what a privilege is on.
type grantedObject struct{ schema, table, column string }

// accountGrants is what one account may read, and the tables that it may insert into or update.
type accountGrants struct{ reads, writes map[grantedObject]bool }

// readMySQLGrants finds the accounts that may write to a table and may not read all of it. It does not follow roles.
func (c *Catalog) readMySQLGrants(r *reader) {
	accounts := map[string]accountGrants{}
	for _, query := range mysqlGrants {
		for _, row := range r.rows(query + " WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE')") {
			grants, known := accounts[row[0]]
			if !known {
				grants = accountGrants{reads: map[grantedObject]bool{}, writes: map[grantedObject]bool{}}
				accounts[row[0]] = grants
			}
			if row[1] == "SELECT" {
				grants.reads[grantedObject{row[2], row[3], strings.ToLower(row[4])}] = true
			} else {
				grants.writes[grantedObject{schema: row[2], table: row[3]}] = true
			}
		}
	}
	for _, account := range slices.Sorted(maps.Keys(accounts)) {
		grants := accounts[account]
		login, _, _ := strings.Cut(strings.TrimPrefix(account, "'"), "'@'")
		for _, t := range c.tables {
			if !coversTable(grants.writes, t) || coversTable(grants.reads, t) {
				continue
			}
			for _, col := range t.columns {
				if !grants.reads[grantedObject{t.name.Schema, t.name.Name, strings.ToLower(col.name)}] {
					t.addUnreadable(login, col.name)
				}
			}
		}
	}
}

func coversTable(granted map[grantedObject]bool, t *table) bool {
	return granted[grantedObject{}] || granted[grantedObject{schema: t.name.Schema}] || granted[grantedObject{schema: t.name.Schema, table: t.name.Name}]
}
