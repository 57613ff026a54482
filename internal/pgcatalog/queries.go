package pgcatalog

import (
	"regexp"
	"strings"
)

// The queries read only catalogs that every login can read, and cannot fail for
// want of a privilege. They have few joins, since a fresh backend plans them with cold caches.

var (
	catalogName = regexp.MustCompile(`\b(pg_[a-z_]+|format_type|has_[a-z_]+_privilege|row_security_active|current_(setting|database|schema)|` +
		`txid_current_if_assigned|(clock|transaction)_timestamp|generate_series|unnest|strpos|lower|concat|encode|sum|quote_ident|regexp_matches)\b`)
	catalogType = regexp.MustCompile(`::(name|oid|int[28]|text|bool|reg[a-z]+)\b`)
	operator    = regexp.MustCompile(` (=|<>|<=|&|~\*) `)
)

// qualified pins every name and comparison to pg_catalog, since the client chooses the search path.
func qualified(sql string) string {
	sql = catalogName.ReplaceAllString(sql, "pg_catalog.$1")
	sql = catalogType.ReplaceAllString(sql, "::pg_catalog.$1")
	return operator.ReplaceAllString(sql, " OPERATOR(pg_catalog.$1) ")
}

// typeName spells the SQL for the name of a type. A type of the user's has its schema, whatever the search path.
func typeName(oid, modifier string) string {
	return `concat(CASE WHEN ` + firstUserOID + ` <= ` + oid + ` AND pg_type_is_visible(` + oid + `)
 THEN (SELECT concat(typnamespace::regnamespace, '.') FROM pg_type WHERE oid = ` + oid + `) END, format_type(` + oid + `, ` + modifier + `))`
}

// collationName spells the SQL for the name of a collation, which is NULL for none and for the default.
func collationName(oid string) string {
	const none, standard = "0", "100"
	return `CASE WHEN ` + oid + ` <> ` + none + ` AND ` + oid + ` <> ` + standard + `
 THEN (SELECT concat(collnamespace::regnamespace, '.', quote_ident(collname)) FROM pg_collation WHERE oid = ` + oid + `) END`
}

// writesTo spells the SQL for the number of rows that this backend has lately changed in some catalogs.
func writesTo(catalogs ...string) string {
	var counts []string
	for _, catalog := range catalogs {
		for _, change := range []string{"inserted", "updated", "deleted"} {
			counts = append(counts, "pg_stat_get_xact_tuples_"+change+"('"+catalog+"'::regclass)")
		}
	}
	return "(" + strings.Join(counts, " + ") + ")"
}

// firstUserOID is where the objects that were not built into the server start.
const firstUserOID = "10000"

// headQuery takes a schema, which may be empty, and a name. It gives one row if the session sees such a relation.
//
// Its last column holds all that shapes the answers of the other queries. That includes the transactions
// which last changed the relation's rows in the catalog, so DDL gives a new scope even if it goes around the proxy.
// Every new connection pays for planning it, and an aggregate in the place of those arrays would cost a quarter more.
var headQuery = qualified(`SELECT c.oid, (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname,
 c.relkind, c.relpersistence, c.relispartition, c.relhastriggers, c.relhasrules, c.reloptions, c.relacl,
 has_table_privilege(c.oid, 'SELECT'), has_any_column_privilege(c.oid, 'UPDATE'),
 has_schema_privilege(c.relnamespace, 'USAGE'), c.relrowsecurity, row_security_active(c.oid),
 EXISTS (SELECT FROM pg_class o WHERE o.relname = c.relname AND o.oid <> c.oid),
 current_schema(),
 current_setting('server_version_num'), current_setting('citus.version', true) IS NOT NULL, current_setting('quote_all_identifiers')::bool,
 current_setting('transaction_isolation'), clock_timestamp() - interval '1 second' <= transaction_timestamp(), c.xmax::text <> '0', pg_backend_pid(),
 CASE WHEN txid_current_if_assigned() IS NULL THEN 0 WHEN current_setting('track_counts')::bool THEN ` + writesTo("pg_class", "pg_attribute", "pg_depend") + ` ELSE 1 END,
 ROW(current_database(), current_user, current_setting('search_path'), current_setting('client_encoding'), current_setting('DateStyle'),
  current_setting('standard_conforming_strings'), c.xmin,
  ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid),
  ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid),
  ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = c.oid),
  ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = c.oid))::text
FROM pg_class c
WHERE c.relname = $2::name AND CASE
 WHEN $1::name = '' THEN pg_table_is_visible(c.oid)
 WHEN $1::name = concat('pg', '_temp')::name THEN c.relnamespace = pg_my_temp_schema()
 ELSE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::name) END`)

// The columns of headQuery.
const (
	relOID = iota
	relSchema
	relName
	relKind
	relPersistence
	relIsPartition
	relHasTriggers
	relHasRules
	relOptions
	relGrants
	relReadable
	relLockable
	relNameable
	relHasRowSecurity
	relRowSecurityActive
	relNameIsShared
	sessionFirstSchema
	serverVersion
	serverHasCitus
	sessionQuotesAll
	sessionIsolation
	sessionBeganLately
	relMayBeChanged
	sessionProcess
	sessionCatalogWrites
	sessionScope
	headColumns
)

// The other queries take a relation's OID, unless they say otherwise.

// columnQuery gives a row for each column.
var columnQuery = qualified(`SELECT attnum, attname, ` + firstUserOID + ` <= atttypid, ` + typeName("atttypid", "-1") + `, ` + typeName("atttypid", "atttypmod") + `,
 ` + collationName("attcollation") + `, attnotnull, attidentity, attgenerated, has_column_privilege(attrelid, attnum, 'SELECT'), attacl IS NOT NULL,
 CASE WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END
FROM pg_attribute WHERE attrelid = $1::oid AND 1 <= attnum AND NOT attisdropped ORDER BY attnum`)

// The columns of columnQuery.
const (
	attNumber = iota
	attName
	attHasUserType
	attType
	attExactType
	attCollation
	attNotNull
	attIdentity
	attGenerated
	attReadable
	attHasGrants
	attDefault
	attColumns
)

// keyQuery gives a row for each part of each key. The server checks keys in the order of their OIDs.
var keyQuery = qualified(`SELECT i.indexrelid, (SELECT relname FROM pg_class WHERE oid = i.indexrelid), i.indisexclusion,
 pg_get_expr(i.indpred, i.indrelid), strpos(pg_get_indexdef(i.indexrelid), ' NULLS NOT DISTINCT') <> 0,
 i.indkey[k - 1], pg_get_indexdef(i.indexrelid, k, true),
 (SELECT opcnamespace::regnamespace FROM pg_opclass WHERE oid = i.indclass[k - 1]), ` + collationName("i.indcollation[k - 1]") + `
FROM pg_index i, generate_series(1, 32) k
WHERE i.indrelid = $1::oid AND (i.indisunique OR i.indisexclusion) AND i.indisvalid AND i.indimmediate AND k <= i.indnkeyatts
ORDER BY i.indexrelid, k`)

// The columns of keyQuery.
const (
	keyOID = iota
	keyName
	keyIsExclusion
	keyPredicate
	keyNullsEqual
	partNumber
	partText
	partEquals
	partCollation
	keyColumns
)

// forVersion fits a query to a server. PostgreSQL 11 added an index's included columns and a partition's keys, and 12 generated columns.
func forVersion(sql string, version int) string {
	if version < 110000 {
		sql = strings.ReplaceAll(sql, "indnkeyatts", "indnatts")
		sql = strings.ReplaceAll(sql, "f.conparentid", "0")
	}
	if version < 120000 {
		sql = strings.ReplaceAll(sql, "attgenerated", "''")
	}
	return sql
}

// sameNameQuery gives the kinds and column names of the other relations that have this one's name.
var sameNameQuery = qualified(`SELECT DISTINCT c.relkind, a.attname
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND 1 <= a.attnum
WHERE c.relname = (SELECT relname FROM pg_class WHERE oid = $1::oid) AND c.oid <> $1::oid`)

// routinesState spells the SQL for a text that changes whenever a routine of the user's does.
const routinesState = `(SELECT concat(sum(xmin::text::int8), ' ', sum(oid::int8)) FROM pg_proc WHERE 16384 <= oid)`

// routinesStateQuery takes nothing.
var routinesStateQuery = qualified(`SELECT ` + routinesState)

// routinesQuery takes a state and a pattern. Unless that is still the routines' state, it gives each match in their sources.
var routinesQuery = qualified(`SELECT DISTINCT found[1] FROM pg_proc, regexp_matches(prosrc, $2::text, 'gi') found
WHERE 16384 <= oid AND ` + routinesState + ` <> $1::text`)

// dependencyQuery gives a row for each function, operator or type of the user's that a part of the table uses.
var dependencyQuery = qualified(`SELECT DISTINCT part.refobjsubid, part.classid = 'pg_attrdef'::regclass, part.classid = 'pg_class'::regclass,
 used.refclassid = 'pg_proc'::regclass AND (SELECT provolatile = 'v' FROM pg_proc WHERE oid = used.refobjid)
FROM pg_depend part JOIN pg_depend used ON used.classid = part.classid AND used.objid = part.objid AND used.objsubid = 0
WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = $1::oid
 AND (used.refclassid = 'pg_proc'::regclass OR used.refclassid = 'pg_operator'::regclass OR used.refclassid = 'pg_type'::regclass)`)

// The columns of dependencyQuery.
const (
	depColumn = iota
	depIsDefault
	depIsIndex
	depIsVolatile
	depColumns
)

var viewQuery = qualified(`SELECT pg_get_viewdef($1::oid)`)

// behindQuery gives a row for each column of each table that a view reads, through any other views.
var behindQuery = qualified(`WITH RECURSIVE reached (relid) AS (
 SELECT $1::oid
 UNION SELECT d.refobjid FROM reached JOIN pg_rewrite r ON r.ev_class = relid
  JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass)
SELECT (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname, a.attname
FROM reached JOIN pg_class c ON c.oid = relid JOIN pg_attribute a ON a.attrelid = c.oid AND 1 <= a.attnum AND NOT a.attisdropped
WHERE c.relkind <> 'v' ORDER BY c.oid, a.attnum`)

// ancestorQuery gives the tables that a partition belongs to, the root first.
var ancestorQuery = qualified(`WITH RECURSIVE chain (relid, n) AS (
 SELECT inhparent, 1 FROM pg_inherits WHERE inhrelid = $1::oid
 UNION ALL SELECT inhparent, n + 1 FROM chain JOIN pg_inherits ON inhrelid = relid)
SELECT (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname
FROM chain JOIN pg_class c ON c.oid = relid ORDER BY n DESC`)

// domainQuery gives, for each column of a domain, the domains that it rests on, outermost first.
var domainQuery = qualified(`WITH RECURSIVE chain (attnum, n, base, typmod, fallback) AS (
 SELECT a.attnum, 1, t.typbasetype, t.typtypmod, pg_get_expr(t.typdefaultbin, 0)
 FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid AND t.typtype = 'd' WHERE a.attrelid = $1::oid
 UNION ALL
 SELECT attnum, n + 1, t.typbasetype, t.typtypmod, fallback FROM chain JOIN pg_type t ON t.oid = base AND t.typtype = 'd')
SELECT attnum, ` + typeName("base", "-1") + `, ` + typeName("base", "typmod") + `, fallback FROM chain ORDER BY n`)

// The columns of domainQuery.
const (
	domainColumn = iota
	domainBase
	domainExact
	domainDefault
	domainColumns
)

// leafQuery gives each partition's copy of each unique index. Unlike pg_partition_tree it locks none of them.
var leafQuery = qualified(`WITH RECURSIVE tree (root, node) AS (
 SELECT indexrelid, indexrelid FROM pg_index WHERE indrelid = $1::oid AND indisunique
 UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = node)
SELECT root, (SELECT relname FROM pg_class WHERE oid = node), c.oid, (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname
FROM tree JOIN pg_index i ON i.indexrelid = node JOIN pg_class c ON c.oid = i.indrelid WHERE c.relkind = 'r'`)

// The columns of leafQuery.
const (
	leafKey = iota
	leafKeyName
	leafOID
	leafSchema
	leafName
	leafColumns
)

// policyQuery gives the SELECT and UPDATE policies that apply to the current role.
var policyQuery = qualified(`SELECT polpermissive, pg_get_expr(polqual, polrelid), polcmd FROM pg_policy
WHERE polrelid = $1::oid AND (polcmd = 'r' OR polcmd = 'w' OR polcmd = '*') AND polqual IS NOT NULL
 AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE WHEN r = 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
ORDER BY polname`)

// The columns of policyQuery.
const (
	policyPermissive = iota
	policyCondition
	policyCommand
	policyColumns
)

// barredQuery takes nothing. It gives the schemas in which the current role may not name anything.
var barredQuery = qualified(`SELECT oid::regnamespace FROM pg_namespace WHERE NOT has_schema_privilege(oid, 'USAGE')`)

// triggerQuery gives the triggers that are enabled.
var triggerQuery = qualified(`SELECT tgisinternal, (tgtype & 5::int2) = 5, (tgtype & 2::int2) <> 0,
 (SELECT prosrc FROM pg_proc WHERE oid = tgfoid), encode(tgargs, 'escape')
FROM pg_trigger WHERE tgrelid = $1::oid AND tgenabled <> 'D'`)

// The columns of triggerQuery.
const (
	triggerIsInternal = iota
	triggerOnInsertedRows
	triggerRunsBefore
	triggerSource
	triggerArguments
	triggerColumns
)

// citusQuery takes nothing. It gives a row if this database has Citus, whose catalog a query can name only then.
var citusQuery = qualified(`SELECT 1 FROM pg_extension WHERE extname = 'citus'`)

// distributedQuery gives a row for a table that Citus manages.
var distributedQuery = qualified(`SELECT 1 FROM pg_dist_partition WHERE logicalrelid::oid = $1::oid`)
