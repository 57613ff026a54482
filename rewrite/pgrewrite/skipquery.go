package pgrewrite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file spells a skipCheck. The lookup in the statement has the statement's snapshot. That
// shows no row which is committed meanwhile, or which the statement itself inserts. So the lookup
// leaves a recheck in a setting: a query for the keys that matched nothing, which the trailer runs.

const (
	// maxUnmatched bounds the keys that one statement leaves in the setting.
	maxUnmatched = "100000"
	// maxRechecks keeps a trailer within the 1,664 outputs that a SELECT may have.
	maxRechecks = 1000
	// maxListedKeys bounds the list of keys from which the planner picks the partitions.
	maxListedKeys = 1000
	// percent stands for format's "%" in a recheck, until the app's own have been doubled. SQL cannot hold it.
	percent = "\x00"
)

var asTemplate = strings.NewReplacer("%", "%%", percent, "%")

// spell puts the check into the statement.
func (c *skipCheck) spell(rechecks bool) *rewrite.Rejection {
	g := c.gate
	verdicts, why := c.lookups(g, c.listedKeys)
	if why != nil {
		return why
	}
	unmatched := c.sentTable(c.sentText()) + " WHERE " + c.keysStand() + " AND COALESCE(" + verdicts + ") IS NULL"
	check := "(SELECT pg_catalog.count(*) FROM " + unmatched + ")"
	if rechecks {
		check = c.leaveRecheck(unmatched)
	}
	c.carry(c.permits(), check)
	c.expectNote(g.plan.Action)
	return nil
}

// keysStand spells the test that the keys' indexes are still those of the facts. A key that is
// dropped, widened or given another type gets a new index. The server tests this before it casts any value.
func (c *skipCheck) keysStand() string {
	var tests []string
	for _, k := range c.keys {
		if k.OID != "" {
			tests = append(tests, "pg_catalog.pg_table_is_visible('"+k.OID+"') IS NOT NULL")
		}
	}
	return cmp.Or(strings.Join(tests, " AND "), "true")
}

// sentTable spells the sent rows as the table "excluded", from a query for their text.
// Text takes a value of any type, and OFFSET 0 keeps the planner from evaluating the casts.
func (c *skipCheck) sentTable(text string) string {
	g := c.gate
	list := "*"
	for i, column := range c.columns {
		f, _ := g.fieldFor(column)
		list += ", " + c.asStored(placeName(i), column) + " AS " + pglex.QuoteName(f.Name)
	}
	table := "(SELECT " + list + " FROM (" + text + " OFFSET 0) fenceproxy_text (" + placeNames(len(c.columns)) + ")) " + excluded
	if len(c.generated) == 0 {
		return table
	}
	list = "*"
	for _, column := range c.generated {
		f, _ := g.fieldFor(column)
		value, _ := g.over(excluded, column.Default, g.mode)
		list += ", " + cast(value, column.Exact) + " AS " + pglex.QuoteName(f.Name)
	}
	return "(SELECT " + list + " FROM " + table + ") " + excluded
}

// asStored spells text as the column would store it.
func (c *skipCheck) asStored(text string, column *Column) string {
	if slices.Contains(c.onlyCompared, column) && len(c.generated) == 0 {
		// keysStand does not show whether this column has been widened.
		return fromText(text, c.gate.typeOf(Field{Column: column}), "")
	}
	value := fromText(text, column.sentType(), "")
	_, length, limited := strings.Cut(strings.TrimSuffix(column.Exact, ")"), "(")
	lookedUp := c.namesParent(column) || slices.ContainsFunc(c.keys, func(k *Key) bool { return k.has(column) })
	if !column.isString() || !limited || !lookedUp {
		return value
	}
	// These functions pad, trim and fail as an assignment does. They take the length plus that of its header.
	function := "pg_catalog.varchar("
	if column.Base == "bpchar" {
		function = "pg_catalog.bpchar("
	}
	return function + value + ", pg_catalog.int4pl(" + length + ", 4), false)"
}

func (k *Key) has(column *Column) bool {
	return slices.ContainsFunc(k.Parts, func(part KeyPart) bool { return part.Column == column })
}

// sentType names the type to which a sent value is cast. It rounds as the column does. It does
// not cut a string or bits to the column's length, as a cast would and an assignment does not.
func (c *Column) sentType() string {
	if c.isString() || c.Base == `"bit"` || c.Base == "bit varying" {
		return c.Base
	}
	return c.Exact
}

func isInteger(typ string) bool { return typ == "smallint" || typ == "integer" || typ == "bigint" }

// fromText casts text to a type, or with "[]" as suffix an array of text to an array of it. An integer column takes a fraction too.
func fromText(sql, typ, suffix string) string {
	if isInteger(typ) {
		sql = cast(sql, "numeric"+suffix)
	}
	return cast(sql, typ+suffix)
}

// lookups spells a subquery for each key, in the order that the server tries them. Each gives
// NULL if no stored row collides with the sent one, and otherwise what g makes of that row.
// keysOf spells an array of all the sent values of one of the check's columns.
func (c *skipCheck) lookups(g *gate, keysOf func(column int, typ string) string) (string, *rewrite.Rejection) {
	table := string(c.st.Between(c.write.name.from, c.write.name.to))
	if c.surroundings().hasWith {
		table = c.gate.qualifiedName()
	}
	if !g.Partitioned {
		table = "ONLY " + table
	}
	var lookups []string
	for _, k := range c.keys {
		collision, _ := g.collision(k, func(sql string) (string, bool) { return c.stored(k, sql) }, excluded, g.mode)
		miss := func(reason rewrite.Reason) string {
			return c.missSpared(g.plan.Action, c.marker(g, k, excluded, reason))
		}
		verdict, why := g.spell("true", miss, false)
		if why != nil {
			return "", why
		}
		lookups = append(lookups, "(SELECT "+cmp.Or(verdict, "true")+" FROM "+table+" "+storedRow+" WHERE "+collision+c.pruning(k, keysOf)+" LIMIT 1)")
	}
	return strings.Join(lookups, ", "), nil
}

// stored spells a part or the predicate of a key for the stored row. An index serves only the
// expression as it stands, and its bare names mean the innermost table that has such columns.
func (c *skipCheck) stored(k *Key, sql string) (string, bool) {
	g := c.gate
	part := slices.IndexFunc(k.Parts, func(part KeyPart) bool { return part.Text == sql && part.Column != nil })
	switch {
	case part >= 0:
		f, shown := g.fieldFor(k.Parts[part].Column)
		// The cast does nothing, unless the column's type has changed to one that has no operator for the sent value.
		return cast(f.of(storedRow), f.Column.Base), shown
	case g.View:
		return g.over(storedRow, sql, g.mode)
	}
	return "(" + sql + ")", true
}

// pruning spells conditions that give the planner the sent keys as constants. Without them it locks every partition.
func (c *skipCheck) pruning(k *Key, keysOf func(column int, typ string) string) (sql string) {
	if !c.gate.Partitioned || c.piped || k.NullsEqual || len(c.rows) > maxListedKeys {
		return ""
	}
	for _, part := range k.Parts {
		column := slices.Index(c.columns, part.Column)
		if column < 0 || strings.HasSuffix(part.Column.Base, "]") {
			continue
		}
		typ := part.Column.sentType()
		if isInteger(typ) {
			typ = "bigint" // The planner evaluates this cast, even if the column has been widened.
		}
		stored, _ := c.stored(k, part.Text)
		if part.Collation != "" {
			stored += " COLLATE " + part.Collation
		}
		sql += " AND " + stored + " OPERATOR(" + part.Equals + ".=) ANY (" + keysOf(column, typ) + ")"
	}
	return sql
}

// listedKeys spells an array of what the rows of a VALUES list give one of the check's columns.
func (c *skipCheck) listedKeys(column int, typ string) string {
	values := make([]string, len(c.rows))
	for row := range values {
		value, _ := c.value(c.columns[column], row)
		values[row] = cast(value, typ)
	}
	return "ARRAY[" + strings.Join(values, ", ") + "]"
}

// leaveRecheck spells a subquery that leaves a recheck for the unmatched rows, and has the trailer run it.
// The setting holds a label and the query. The trailer runs the query only if it comes to the same label.
func (c *skipCheck) leaveRecheck(unmatched string) string {
	quote := func(text string) string { return "$" + c.plan.mark + "$" + text + "$" + c.plan.mark + "$" }
	label, list := "'"+c.plan.mark+"//'", func(column string) string { return "pg_catalog.array_agg(" + column + ")" }
	switch {
	case c.piped:
		// The sort reads every row, so the LIMIT bounds the setting and not the lookup.
		unmatched = "(SELECT " + placeNames(len(c.columns)) + " FROM " + unmatched + " ORDER BY 1 LIMIT " + maxUnmatched + ") fenceproxy_new"
		fallthrough
	case len(c.rows) > 1:
		unmatched += " HAVING pg_catalog.bool_or(true)"
	default:
		// A lone row that has been inserted needs no recheck. It has changed the transaction's count of the table's new rows.
		table := "(" + cast(quote(c.gate.qualifiedName()), "pg_catalog.regclass") + ")"
		count := "pg_catalog.int8mi(pg_catalog.pg_stat_get_xact_tuples_inserted" + table + ", pg_catalog.pg_stat_get_xact_tuples_deleted" + table + ")"
		label, list = "pg_catalog.concat('"+c.plan.mark+"/', "+count+", '/')", func(column string) string { return "ARRAY[" + column + "]" }
	}
	setting := fmt.Sprint("fenceproxy.recheck", len(c.plan.rechecks))
	// ts_stat is the built-in function that runs a query given as text. It does nothing with NULL.
	c.plan.rechecks = append(c.plan.rechecks, "pg_catalog.ts_stat((pg_catalog.string_to_array("+takeSetting(setting)+", "+label+"))[2])")

	arguments := quote(asTemplate.Replace(percent+"s"+c.recheck())) + ", " + label
	for i := range c.columns {
		arguments += ", " + list(placeName(i))
	}
	return "(SELECT pg_catalog.set_config('" + setting + "', pg_catalog.format(" + arguments + "), true) FROM " + unmatched + ")"
}

// recheck spells a template for format, whose arguments from the second on are arrays of the columns' text.
// As a query of its own it is planned only when it is needed, and the planner gets the keys as constants.
func (c *skipCheck) recheck() string {
	// The row that it finds may be the statement's own, and a new row need not be visible or the caller's.
	g := *c.gate
	g.plan.Checks = slices.DeleteFunc(slices.Clone(g.plan.Checks), func(check rewrite.Check) bool {
		return check.Kind != rewrite.SameTenant && check.Kind != rewrite.SameParent
	})
	g.unseenParent = ""
	if g.plan.Stamp == rewrite.Supposed {
		// The statement's own rows have been stored with no stamp.
		g.sent = slices.Concat([]string{g.tenants[0].of(excluded)}, g.sent[1:])
	}
	noted := func(column int) string { return cast(fmt.Sprint(percent, column+2, "$L"), textType+"[]") }
	verdicts, _ := c.lookups(&g, func(column int, typ string) string { return fromText(noted(column), typ, "[]") })
	if c.findsHidden() {
		verdicts += ", " + c.hidden()
	}
	var lists []string
	for i := range c.columns {
		lists = append(lists, "pg_catalog.unnest("+noted(i)+")")
	}
	sent := c.sentTable("SELECT * FROM ROWS FROM (" + strings.Join(lists, ", ") + ") fenceproxy_noted")
	return "SELECT CAST(NULL AS pg_catalog.tsvector) FROM " + sent + " WHERE NOT COALESCE(" + verdicts + ")"
}

// hidden spells the verdict on a sent row that has no visible match although the statement has run.
// The row that it met cannot be read, so the marker names the first key on which it can collide.
func (c *skipCheck) hidden() string {
	g := *c.gate
	g.row = ""
	sql := "CASE"
	if !c.write.conflict.given {
		var known []string
		for _, k := range g.Keys {
			known = append(known, k.OID)
		}
		readable, _ := g.over(excluded, g.ReadPolicy, g.mode)
		// It may have been inserted where the login cannot read it, or skipped for a key that is newer than the facts.
		sql += " WHEN " + readable + " IS NOT TRUE OR EXISTS (SELECT FROM pg_catalog.pg_index a, pg_catalog.pg_index b WHERE " +
			"pg_catalog.oideq(a.indexrelid, '" + cmp.Or(known[0], "0") + "') AND pg_catalog.oideq(a.indrelid, b.indrelid) AND (b.indisunique OR b.indisexclusion) " +
			"AND b.indexrelid OPERATOR(pg_catalog.<>) ALL ('{" + strings.Join(known, ",") + "}')) THEN true"
	}
	for _, k := range c.keys {
		applies := "true"
		if !k.NullsEqual {
			values, _ := g.values(k, excluded, g.mode)
			applies = "pg_catalog.int4eq(pg_catalog.num_nulls(" + strings.Join(values, ", ") + "), 0)"
		}
		if k.Predicate != "" {
			predicate, _ := g.over(excluded, k.Predicate, g.mode)
			applies += " AND " + predicate
		}
		sql += " WHEN " + applies + " THEN " + c.missSpared(g.plan.Action, c.marker(&g, k, excluded, rewrite.Hidden))
	}
	return sql + " END"
}
