package mysqlrewrite

import (
	"bytes"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// In a self-join, such as INSERT INTO t SELECT ... FROM t, a table of the source query goes by the
// target's name. The server could not tell which of the two a guard means, so the source
// gets an alias. If a self-join is overlooked, the statement fails as ambiguous.

const sourceAlias = " " + aliasPrefix + "_source"

// An edit puts text in the place of a span.
type edit struct {
	mysqllex.Span
	text string
}

// aliasSelfJoin returns the edits, in order, that rename that source and all references to it.
func (p *Plan) aliasSelfJoin() []edit {
	s, in := p.s, &p.s.insert
	var c mysqllex.Cursor
	c.Open(s.settings.dialect, s.code[:in.source.End], in.source.Start, 0)
	for c.TakePunct('(') || skipWith(&c) {
		continue
	}
	edits, table := s.aliasSource(c) // only the tables of the first SELECT can be in the guard's scope
	if len(edits) == 0 {
		return nil
	}
	alias := edits[len(edits)-1]
	edits = s.requalify(edits, c, func(name mysqllex.Path) bool { return name.Name().End != alias.End }) // it may be t.t
	namesTargetsColumn := false
	for i := range in.merges {
		value := &in.merges[i].Value
		c.Open(s.settings.dialect, s.code[:value.End], value.Start, 0)
		edits = s.requalify(edits, c, func(name mysqllex.Path) bool {
			schema := name.Parent().Qualifier()
			elsewhere := schema.IsName() && !strings.EqualFold(string(mysqllex.Unquote(s.code, schema)), p.Target.name.Schema)
			ofSource := elsewhere || p.Target.column(mysqllex.Unquote(s.code, name.Name())) == nil
			namesTargetsColumn = namesTargetsColumn || !ofSource
			return ofSource
		})
	}
	// The app's own t.c is as ambiguous as a guard's would be. Where the server takes the one, it takes the other.
	if namesTargetsColumn && s.tableName(table) == p.Target.name && !s.holds(in.source, "with") {
		return nil
	}
	slices.SortFunc(edits, func(a, b edit) int { return a.Start - b.Start })
	return edits
}

func (s *Statement) namesTarget(t mysqllex.Token) bool {
	return t.IsName() && bytes.EqualFold(mysqllex.Unquote(s.code, t), mysqllex.Unquote(s.code, s.table.Name()))
}

// aliasSource looks through the tables of the query that starts at c. It returns the table that it has given the alias.
func (s *Statement) aliasSource(c mysqllex.Cursor) (edits []edit, table mysqllex.Path) {
	if c.Is("table") { // which takes no alias
		edits = append(edits, edit{c.Tok.Span, "SELECT * FROM"})
	} else {
		c.SkipTo("from")
	}
	for c.Next(); !c.Over() && !atListEnd(&c); {
		for c.Tok.Punct == '(' && !c.Ahead().IsAny("select", "with", "values", "table") {
			c.Next()
		}
		c.Take("lateral")
		table, _ = c.Path()
		if c.Take("partition") || c.Tok.Punct == '(' { // a derived table, or JSON_TABLE's arguments
			c.Skip()
		}
		aliased := c.Take("as") || c.AtBareAlias()
		switch {
		case aliased && s.namesTarget(c.Tok):
			return append(edits, edit{c.Tok.Span, sourceAlias + " "}), table
		case !aliased && s.namesTarget(table.Name()):
			return append(edits, edit{mysqllex.Span{Start: c.Last, End: c.Last}, sourceAlias + " "}), table
		}
		for !c.Over() && !atListEnd(&c) && !c.TakePunct(',') && !c.Take("join", "straight_join") {
			c.Skip()
		}
	}
	return nil, table
}

// requalify renames the qualifier of each column from c on that means that source.
// A subquery that has the name in it, other than as a qualifier, has a table of its own by that name.
func (s *Statement) requalify(edits []edit, c mysqllex.Cursor, means func(mysqllex.Path) bool) []edit {
	subqueryEnd := 0
	for !c.Over() {
		outermost, start := c.Tok.Start >= subqueryEnd, c.Tok.Start
		switch {
		case outermost && c.IsAny("union", "except", "intersect"):
			return edits
		case outermost && c.Tok.Punct == '(' && c.Ahead().IsAny("select", "with"):
			inside := c
			c.Skip()
			if !s.shadows(inside, c.Last) {
				c, subqueryEnd = inside, c.Last
			}
		case c.Tok.IsName():
			name, _ := c.Path()
			if c.Src[c.Last-1] == '.' { // of t.*
				name = name.With(mysqllex.Token{})
			}
			if s.namesTarget(name.Qualifier()) && means(name) {
				edits = append(edits, edit{mysqllex.Span{Start: start, End: name.Qualifier().End}, sourceAlias})
			}
		default:
			c.Next()
		}
	}
	return edits
}

func (s *Statement) shadows(c mysqllex.Cursor, end int) bool {
	for c.Tok.Start < end {
		t := c.Tok
		c.Next()
		if s.namesTarget(t) && c.Tok.Punct != '.' {
			return true
		}
	}
	return false
}
