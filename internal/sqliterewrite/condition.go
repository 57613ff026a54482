package sqliterewrite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// operators are the keywords of an expression that no operand ends with.
var operators = []string{
	"and", "or", "not", "is", "in", "like", "glob", "regexp", "match", "between", "escape", "collate",
	"case", "when", "then", "else", "distinct", "from", "exists", "cast", "as",
}

// operands are the keywords that one can end with.
var operands = []string{"null", "true", "false", "end", "isnull", "notnull", "current_time", "current_date", "current_timestamp"}

// CheckCondition reports whether sql is one expression that can stand in brackets inside any statement.
func CheckCondition(sql string) error {
	t := sqlitelex.Cut(sql)
	all := t.All()
	switch {
	case all.Len() == 0:
		return errors.New("it is empty")
	case t.Malformed || holdsNUL(sql):
		return errors.New("a quote or a bracket is not closed")
	}
	for i := range all.Limit {
		switch {
		case t.Kind(i) == sqlitelex.Param:
			return fmt.Errorf("%q is a parameter to SQLite", t.Raw(i))
		case t.Kind(i) == sqlitelex.Punct && !t.IsAny(i, "(", ")", ",", ".", "+", "-", "*", "/", "%", "<", ">", "=", "!", "~", "&", "|"):
			return fmt.Errorf("%q is out of place", t.Raw(i))
		}
	}
	afterOperand := false
	for i := 0; i < all.Limit; i = t.Skip(i) {
		isOperand := t.Kind(i) != sqlitelex.Punct && !t.IsAny(i, operators...)
		switch {
		case t.IsAny(i, ",", "select", "where", "union", "order", "group", "limit", "on", "as"),
			t.Is(i, "from") && !t.Is(i-1, "distinct"),
			afterOperand && isOperand && !t.IsAny(i, "end", "isnull", "notnull"),
			!afterOperand && t.IsAny(i, "and", "or"):
			return fmt.Errorf("%q is out of place", t.Raw(i))
		}
		afterOperand = isOperand || t.Is(i, "(")
	}
	if !afterOperand {
		return errors.New("it ends in an operator")
	}
	return nil
}

// A condition is one of the policy's visible conditions, bound to a table.
type condition struct {
	sqlitecatalog.Expr
	// names lists every name in it, in lower case.
	names []string
}

func (t *Target) bindVisible() {
	for _, sql := range t.Binding.Decision.Visible {
		bound, err := t.bindCondition(sql)
		if err != nil {
			t.Binding.Obstruct(rewrite.TableHidden, fmt.Sprintf("the policy's visible does not fit %s: %v", t.Facts.Name.Name, err))
		}
		t.visible = append(t.visible, bound)
	}
}

func (t *Target) bindCondition(sql string) (bound condition, err error) {
	err = CheckCondition(sql)
	if err != nil {
		return bound, err
	}
	tokens := sqlitelex.Cut(sql)
	hasSubquery := tokens.Holds(tokens.All(), "select")
	bound.SQL = tokens.Respell(tokens.All(), func(i int) (string, int) {
		name, isName := tokens.Name(i)
		if !isName || tokens.Kind(i) == sqlitelex.String {
			return tokens.Raw(i), 1
		}
		bound.names = append(bound.names, sqlitelex.Fold(name))
		column := t.Facts.Column(name)
		switch {
		case column != rewrite.NoColumn && !slices.Contains(bound.Columns, column):
			bound.Columns = append(bound.Columns, column)
		case column == rewrite.NoColumn && !hasSubquery && standsForColumn(tokens, i):
			err = fmt.Errorf("there is no column %s", name)
		}
		if tokens.Kind(i) == sqlitelex.Quoted {
			return sqlitelex.QuoteName(name), 1
		}
		return name, 1
	})
	return bound, err
}

// standsForColumn reports whether a name in an expression with no subquery must be a column's.
func standsForColumn(t *sqlitelex.Tokens, i int) bool {
	isKeyword := t.IsAny(i, operators...) || t.IsAny(i, operands...)
	return !isKeyword && !t.IsAny(i+1, "(", ".") && !t.IsAny(i-1, "collate", "as", "in")
}
