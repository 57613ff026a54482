package audit

import (
	"context"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/policy"
)

const pgOwnSchema = `n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'`

// pgRelations starts a query with r: the app's tables and views.
const pgRelations = `WITH RECURSIVE r AS (
	SELECT c.oid, n.nspname, c.relname, c.relkind, c.relispartition
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind IN ('r', 'p', 'v') AND ` + pgOwnSchema + `) `

const (
	pgTables = pgRelations + `, tree (oid, root) AS (
		SELECT oid, oid FROM r WHERE relkind = 'p' AND NOT relispartition
		UNION ALL SELECT i.inhrelid, tree.root FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid)
	SELECT r.nspname, r.relname, r.relkind = 'v', pg_relation_is_updatable(r.oid, true) & 8 <> 0, root.nspname, root.relname
	FROM r LEFT JOIN tree ON r.relispartition AND tree.oid = r.oid LEFT JOIN r root ON root.oid = tree.root`

	pgColumns = pgRelations + `, citext AS (
		SELECT oid FROM pg_type WHERE typname = 'citext'
		UNION SELECT t.oid FROM pg_type t JOIN citext ON t.typbasetype = citext.oid)
	SELECT r.nspname, r.relname, a.attname, NOT (a.attnotnull OR t.typnotnull),
		CASE WHEN a.atttypid IN (SELECT oid FROM citext) THEN 'type citext'
			WHEN NOT co.collisdeterministic THEN 'collation ' || co.collname END,
		coalesce(nullif(t.typbasetype, 0), t.oid) IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'uuid'::regtype),
		a.attidentity <> '', CASE WHEN a.attgenerated = '' THEN coalesce(pg_get_expr(d.adbin, d.adrelid), t.typdefault) END
	FROM r JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped
	JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation co ON co.oid = a.attcollation
	LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
	ORDER BY a.attrelid, a.attnum`

	// INCLUDE columns make nothing unique, and a partition's copy of its parent's key is reported for the parent.
	// Under a nondeterministic collation that is not the column's own, rows with different values collide.
	pgKeys = pgRelations + `
	SELECT r.nspname, r.relname, ic.relname, a.attname, pg_get_indexdef(ic.oid, part, true),
		CASE WHEN NOT co.collisdeterministic AND co.oid <> a.attcollation THEN co.collname END, i.indisprimary
	FROM r JOIN pg_index i ON i.indrelid = r.oid AND i.indisunique
	JOIN pg_class ic ON ic.oid = i.indexrelid AND NOT ic.relispartition
	CROSS JOIN generate_series(1, i.indnkeyatts) part
	LEFT JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum = i.indkey[part - 1]
	LEFT JOIN pg_collation co ON co.oid = i.indcollation[part - 1]
	ORDER BY r.oid, ic.relname, part`

	// A key to a partitioned table has a copy for each partition, which is left out.
	pgForeignKeys = pgRelations + `
	SELECT r.nspname, r.relname, k.conname, a.attname, parent.nspname, parent.relname, pa.attname
	FROM r JOIN pg_constraint k ON k.conrelid = r.oid AND k.contype = 'f'
	JOIN r parent ON parent.oid = k.confrelid
	CROSS JOIN generate_subscripts(k.conkey, 1) part
	JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[part]
	JOIN pg_attribute pa ON pa.attrelid = parent.oid AND pa.attnum = k.confkey[part]
	WHERE NOT (parent.relispartition AND k.conparentid <> 0)
	ORDER BY r.oid, k.conname, part`

	pgViewSources = pgRelations + `
	SELECT DISTINCT r.nspname, r.relname, source.nspname, source.relname
	FROM r JOIN pg_rewrite w ON w.ev_class = r.oid AND w.ev_type = '1'
	JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid AND d.refclassid = 'pg_class'::regclass
	JOIN r source ON source.oid = d.refobjid AND source.oid <> r.oid
	ORDER BY 1, 2, 3, 4`

	pgRoutines = `
	SELECT CASE p.prokind WHEN 'p' THEN 'procedure' ELSE 'function' END,
		p.oid::regprocedure::text || coalesce(' of trigger ' || (
			SELECT string_agg(DISTINCT tgname::text, ', ') FROM pg_trigger WHERE tgfoid = p.oid), ''),
		pg_get_functiondef(p.oid)
	FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
	WHERE p.prokind IN ('f', 'p') AND ` + pgOwnSchema + `
	UNION ALL
	SELECT 'rule', w.rulename || ' on ' || w.ev_class::regclass::text, pg_get_ruledef(w.oid)
	FROM pg_rewrite w JOIN pg_class c ON c.oid = w.ev_class JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE w.ev_type <> '1' AND ` + pgOwnSchema + `
	ORDER BY 1, 2`
)

// pgLateColumns lists the catalog's columns that PostgreSQL 10 lacks, and what stands in for each.
var pgLateColumns = []struct {
	since          int // as server_version_num
	column, before string
}{
	{110000, "i.indnkeyatts", "i.indnatts"},
	{110000, "p.prokind", "(CASE WHEN p.proisagg OR p.proiswindow THEN 'a' ELSE 'f' END)"},
	{110000, "k.conparentid", "0"},
	{120000, "a.attgenerated", "''"},
	{120000, "co.collisdeterministic", "true"},
}

func pgForVersion(query string, version int) string {
	for _, late := range pgLateColumns {
		if version < late.since {
			query = strings.ReplaceAll(query, late.column, late.before)
		}
	}
	return query
}

// Postgres is the Reader for PostgreSQL.
func Postgres(ctx context.Context, conn *dbconn.Conn) (*Catalog, error) {
	return read(ctx, conn, (*Catalog).readPostgres)
}

func (c *Catalog) readPostgres(r *reader) error {
	const yes = "t"
	// All queries share one snapshot. On this search path, no function of the app's can replace the catalog's.
	r.rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
	r.rows("SET LOCAL search_path = pg_catalog, pg_temp")
	var version int
	for _, row := range r.rows("SHOW server_version_num") {
		version, r.err = strconv.Atoi(row[0])
	}
	for _, row := range r.rows(pgTables) {
		c.addTable(&table{
			name: policy.TableName{Schema: row[0], Name: row[1]}, view: row[2] == yes, insertable: row[3] == yes,
			root: policy.TableName{Schema: row[4], Name: row[5]},
		})
	}
	for _, row := range r.rows(pgForVersion(pgColumns, version)) {
		t := c.tableOf(row)
		t.columns = append(t.columns, column{
			name: row[2], nullable: row[3] == yes, foldsCase: row[4],
			idType: row[5] == yes, surrogate: row[6] == yes || picksValue(row[7]),
		})
	}
	for _, row := range r.rows(pgForVersion(pgKeys, version)) {
		c.tableOf(row).addKeyPart(row[2], row[6] == yes, postgresKeyPart(row[3], row[4], row[5]))
	}
	for _, row := range r.rows(pgForVersion(pgForeignKeys, version)) {
		c.tableOf(row).addForeignKeyPart(row[2:])
	}
	for _, row := range r.rows(pgViewSources) {
		t := c.tableOf(row)
		t.reads = append(t.reads, policy.TableName{Schema: row[2], Name: row[3]})
	}
	for _, row := range r.rows(pgForVersion(pgRoutines, version)) {
		c.routines = append(c.routines, routine{kind: row[0], name: row[1], body: row[2]})
	}
	for _, row := range r.rows("SELECT rolname FROM pg_roles WHERE rolcanlogin") {
		c.logins = append(c.logins, row[0])
	}
	for _, row := range r.rows(pgBlindWriters) {
		c.tableOf(row).addUnreadable(row[2], row[3])
	}
	r.rows("ROLLBACK")
	return r.err
}

func postgresKeyPart(column, expression, looseCollation string) keyPart {
	switch {
	case column == "":
		return keyPart{text: expression}
	case looseCollation != "":
		return keyPart{text: column + " COLLATE " + looseCollation, column: column, inexact: true}
	default:
		return keyPart{text: column, column: column}
	}
}
