package pgrewrite

import "strings"

// This file spells comparisons. A column may have been given another type since its
// facts were read, so the server is left to find the type wherever it can. IS NOT DISTINCT
// FROM would take its operator from the search path, so they use record_eq and array_eq.
// Both take NULL to equal NULL, and follow the type's own equality.

const textType = "pg_catalog.text"

func cast(sql, typ string) string { return "CAST(" + sql + " AS " + typ + ")" }

// unifies reports whether every value that may be assigned to the column has a common type with it.
// That is not so for a string type, which takes any value at all, and is unknown for a type of the user's.
func (c *Column) unifies() bool {
	switch strings.Trim(c.Base, `"`) {
	case "smallint", "integer", "bigint", "numeric", "uuid", "date", "timestamp without time zone", "timestamp with time zone":
		return true
	default:
		return false
	}
}

// typeOf names the type to which text is cast before it meets the column. It has no length or
// domain, so that a tenant that is too long is not cut down to someone else's, and it is the widest of its kind.
func (g *gate) typeOf(f Field) string {
	switch {
	case g.asText:
		return textType
	case f.Column.Base == "smallint" || f.Column.Base == "integer":
		return "bigint"
	}
	return f.Column.Base
}

// typed gives a value the type that the server would infer for it in an assignment to the field.
func (g *gate) typed(f Field, value string) string {
	if f.Column.unifies() {
		return "CASE WHEN true THEN " + value + " ELSE " + f.of(g.row) + " END"
	}
	return cast("("+value+")", f.Column.Base)
}

// equal spells the test that the stored row has that value in the field.
// exact says that the value has the very type and collation of the column.
func (g *gate) equal(f Field, value string, exact bool) string {
	switch {
	case exact:
		return "pg_catalog.record_eq(ROW(" + f.of(g.row) + "), ROW(" + value + "))"
	case f.Column.unifies() && !g.asText:
		return g.equalUnified(f, "("+value+")")
	}
	return g.equalAs(f, "("+value+")", g.typeOf(f))
}

// equalLiteral is equal for a string literal, which can take any type.
func (g *gate) equalLiteral(f Field, literal string) string {
	if g.asText {
		return g.equalAs(f, literal, textType)
	}
	return g.equalUnified(f, literal)
}

// equalUnified names no type. Each dead branch makes the server pick the type
// that the two sides have in common, and infer a parameter's type from the column.
func (g *gate) equalUnified(f Field, value string) string {
	stored := f.of(g.row)
	return "pg_catalog.array_eq(ARRAY[CASE WHEN false THEN " + value + " ELSE " + stored + " END], " +
		"ARRAY[CASE WHEN true THEN " + value + " ELSE " + stored + " END])"
}

func (g *gate) equalAs(f Field, value, typ string) string {
	return "pg_catalog.array_eq(ARRAY[" + cast(f.of(g.row), typ) + "], ARRAY[" + cast(value, typ) + "])"
}
