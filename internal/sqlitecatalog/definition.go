package sqlitecatalog

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// readDefinition takes from CREATE TABLE what no pragma shows: collations, the expressions
// of generated columns, AUTOINCREMENT, and ON CONFLICT clauses.
func (t *Table) readDefinition() error {
	tokens := sqlitelex.Cut(t.SQL)
	t.Autoincrement = tokens.Holds(tokens.All(), "autoincrement")
	open := tokens.Find(tokens.All(), "(")
	for position, item := range tokens.Split(tokens.Inside(open)) {
		if tokens.IsAny(item.First, "constraint", "primary", "unique", "check", "foreign") {
			t.readTableConstraints(tokens, item)
			continue
		}
		name, _ := tokens.Name(item.First)
		if t.Column(name) != rewrite.ColumnID(position) {
			return fmt.Errorf("the definition of %s does not agree with its columns", t.Name.Name)
		}
		t.readColumn(tokens, item, rewrite.ColumnID(position))
	}
	if slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Generated != nil && c.Generated.SQL == "" }) {
		return fmt.Errorf("a generated column of %s cannot be read", t.Name.Name)
	}
	return nil
}

func (t *Table) readColumn(tokens *sqlitelex.Tokens, item sqlitelex.Span, id rewrite.ColumnID) {
	column := &t.Columns[id]
	for i := item.First + 1; i < item.Limit; i = tokens.Skip(i) {
		switch {
		case tokens.Is(i, "collate"):
			name, _ := tokens.Name(i + 1)
			column.Collation = sqlitelex.Fold(name)
		case tokens.Is(i, "as", "(") && column.Generated != nil:
			column.Generated = t.expr(tokens, tokens.Inside(i+1))
		case tokens.Is(i, "not", "null", "on", "conflict"):
			column.OnNull = ResolutionOf(tokens.Raw(i + 4))
		case tokens.Is(i, "on", "conflict") && !tokens.Is(i-1, "null"):
			t.declare([]rewrite.ColumnID{id}, ResolutionOf(tokens.Raw(i+2)))
		}
	}
}

// readTableConstraints reads one item of the definition. It may hold several constraints, since they need no comma between them.
func (t *Table) readTableConstraints(tokens *sqlitelex.Tokens, item sqlitelex.Span) {
	for i := item.First; i < item.Limit; i = tokens.Skip(i) {
		isKey := tokens.Is(i-1, "unique", "(") || tokens.Is(i-2, "primary", "key", "(")
		clause := tokens.Skip(i)
		if !isKey || !tokens.Is(clause, "on", "conflict") {
			continue
		}
		var columns []rewrite.ColumnID
		for _, term := range tokens.Split(tokens.Inside(i)) {
			for tokens.Is(term.First, "(") {
				term.First++
			}
			name, _ := tokens.Name(term.First)
			columns = append(columns, t.Column(name))
		}
		t.declare(columns, ResolutionOf(tokens.Raw(clause+2)))
	}
}

// declare gives a resolution to the constraints on those columns. Where that is in doubt it goes
// to too many, and REPLACE outranks the others, so that no key which deletes is overlooked.
func (t *Table) declare(columns []rewrite.ColumnID, resolution Resolution) {
	matches := func(key Key) bool {
		return key.constraint && slices.EqualFunc(key.Parts, columns, func(part Part, id rewrite.ColumnID) bool { return part.Column == id })
	}
	matched := slices.ContainsFunc(t.Keys, matches)
	for i, key := range t.Keys {
		if matches(key) || !matched && key.constraint {
			t.Keys[i].OnConflict = max(key.OnConflict, resolution)
		}
	}
}

// readIndex takes a key's expressions and condition from its CREATE INDEX.
func (t *Table) readIndex(key *Key, sql string, partial bool) (ok bool) {
	tokens := sqlitelex.Cut(sql)
	all := tokens.All()
	open := tokens.Find(all, "(")
	terms := tokens.Split(tokens.Inside(open))
	where := tokens.Skip(open)
	if len(terms) != len(key.Parts) || partial != tokens.Is(where, "where") {
		return false
	}
	for i, term := range terms {
		if key.Parts[i].Column == rewrite.NoColumn {
			key.Parts[i].Expr = t.expr(tokens, IndexedTerm(tokens, term))
		}
	}
	if partial {
		key.Where = t.expr(tokens, sqlitelex.Span{First: where + 1, Limit: tokens.Find(all, ";")})
	}
	return true
}

// IndexedTerm cuts the order off a term of an index or of a conflict target.
func IndexedTerm(tokens *sqlitelex.Tokens, term sqlitelex.Span) sqlitelex.Span {
	last := term.Limit - 1
	followsOperator := tokens.Kind(last-1) == sqlitelex.Punct && !tokens.Is(last-1, ")")
	if term.Len() > 1 && tokens.IsAny(last, "asc", "desc") && !followsOperator {
		term.Limit--
	}
	return term
}

// expr takes an expression over the table's own columns. Such a one can hold no subquery, so any qualifier names the table.
func (t *Table) expr(tokens *sqlitelex.Tokens, span sqlitelex.Span) *Expr {
	e := &Expr{}
	e.SQL = tokens.Respell(span, func(i int) (string, int) {
		if tokens.Is(i+1, ".") {
			return "", 2
		}
		name, isName := tokens.Name(i)
		switch {
		case !isName || tokens.Kind(i) == sqlitelex.String || tokens.Is(i+1, "("):
		case t.Column(name) != rewrite.NoColumn:
			e.Columns = append(e.Columns, t.Column(name))
		case tokens.Raw(i)[0] == '"':
			return sqlitelex.QuoteString(name), 1
		}
		return tokens.Raw(i), 1
	})
	slices.Sort(e.Columns)
	e.Columns = slices.Compact(e.Columns)
	return e
}

// defaultOf makes an expression of a column's default. There, and only there, a lone name is a string.
func defaultOf(text string) string {
	tokens := sqlitelex.Cut(text)
	name, isName := tokens.Name(0)
	switch {
	case tokens.All().Len() != 1 || !isName || tokens.IsAny(0, "current_time", "current_date", "current_timestamp"):
		return tokens.Respell(tokens.All(), func(i int) (string, int) { return tokens.Raw(i), 1 })
	case tokens.Is(0, "null"):
		return ""
	case tokens.Is(0, "true"):
		return "1"
	case tokens.Is(0, "false"):
		return "0"
	}
	return sqlitelex.QuoteString(name)
}
