package audit

import (
	"context"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/policy"
)

// inScope is the condition on a column that holds a database's name.
func inScope(schema string) string {
	return " WHERE " + schema + " = DATABASE() OR DATABASE() IS NULL AND " +
		schema + " NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
}

// MySQL is the Reader for MySQL and MariaDB. It reads the connection's database, or with none them all.
func MySQL(ctx context.Context, conn *dbconn.Conn) (*Catalog, error) {
	return read(ctx, conn, (*Catalog).readMySQL)
}

func (c *Catalog) readMySQL(r *reader) error {
	c.mergesByAnyKey = true
	c.schemasAreDatabases = true
	r.rows("SET SESSION sql_select_limit = 18446744073709551615") // A server-wide limit would cut the catalog short.
	for _, row := range r.rows(`SELECT t.table_schema, t.table_name, t.table_type, IF(e.transactions = 'NO', t.engine, NULL)
		FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine` + inScope("t.table_schema")) {
		c.addTable(&table{name: policy.TableName{Schema: row[0], Name: row[1]}, view: row[2] == "VIEW", nonTransactional: row[3]})
	}
	for _, row := range r.rows(`SELECT table_schema, table_name, column_name, is_nullable, collation_name, data_type, extra, column_default
		FROM information_schema.columns` + inScope("table_schema") + " ORDER BY ordinal_position") {
		col := column{name: row[2], nullable: row[3] == "YES"}
		col.idType = strings.HasSuffix(row[5], "int") || row[5] == "uuid"
		col.surrogate = strings.Contains(row[6], "auto_increment") || picksValue(row[7])
		if strings.HasSuffix(row[4], "_ci") {
			col.foldsCase = "collation " + row[4]
		}
		t := c.tableOf(row)
		t.columns = append(t.columns, col)
	}
	for _, row := range r.rows(`SELECT table_schema, table_name, index_name, column_name, sub_part, non_unique
		FROM information_schema.statistics` + inScope("table_schema") + " ORDER BY index_name, seq_in_index") {
		if row[5] == "0" {
			c.tableOf(row).addKeyPart(row[2], row[2] == "PRIMARY", mysqlKeyPart(row[3], row[4]))
		}
	}
	for _, row := range r.rows(`SELECT table_schema, table_name, constraint_name, column_name,
		referenced_table_schema, referenced_table_name, referenced_column_name
		FROM information_schema.key_column_usage` + inScope("table_schema") + " ORDER BY constraint_name, ordinal_position") {
		if row[5] != "" {
			c.tableOf(row).addForeignKeyPart(row[2:])
		}
	}
	for _, row := range r.rows(`SELECT table_schema, table_name, is_updatable, view_definition
		FROM information_schema.views` + inScope("table_schema")) {
		c.readView(c.tableOf(row), row[2] == "YES", row[3])
	}
	for _, query := range []string{
		"SELECT routine_type, routine_schema, routine_name, routine_definition FROM information_schema.routines" + inScope("routine_schema"),
		"SELECT 'trigger', trigger_schema, trigger_name, action_statement FROM information_schema.triggers" + inScope("trigger_schema"),
		"SELECT 'event', event_schema, event_name, event_definition FROM information_schema.events" + inScope("event_schema"),
	} {
		for _, row := range r.rows(query + " ORDER BY 2, 3") {
			c.routines = append(c.routines, routine{kind: strings.ToLower(row[0]), name: row[1] + "." + row[2], body: row[3]})
		}
	}
	c.readMySQLGrants(r)
	if r.err != nil {
		return r.err
	}
	// Only an administrator may list the logins, and the audit does without them.
	for _, row := range r.rows("SELECT user FROM mysql.user") {
		c.logins = append(c.logins, row[0])
	}
	if dbconn.Denied(r.err) {
		return nil
	}
	return r.err
}

func mysqlKeyPart(column, prefixLength string) keyPart {
	switch {
	case column == "":
		return keyPart{text: "an expression"}
	case prefixLength != "":
		return keyPart{text: column + "(" + prefixLength + ")", column: column, inexact: true}
	default:
		return keyPart{text: column, column: column}
	}
}

// readView relies on the server's storing a definition with every table's name qualified and quoted.
func (c *Catalog) readView(view *table, updatable bool, definition string) {
	view.insertable = updatable
	view.unreadable = definition == ""
	quote := func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
	for _, t := range c.tables {
		if strings.Contains(definition, quote(t.name.Schema)+"."+quote(t.name.Name)) {
			view.reads = append(view.reads, t.name)
		}
	}
}
