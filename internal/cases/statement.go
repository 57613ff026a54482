package cases

import (
	"database/sql"
	"regexp"
	"strconv"
	"strings"
)

// A Statement is the SQL of a step.
type Statement struct {
	SQL  string
	Args []string // from an args line; they belong to the dialect's own placeholders
}

var literalMark = regexp.MustCompile(`\?\{([^{}]*)\}`)

// Text returns the SQL with each ?{LITERAL} as its literal.
func (s Statement) Text() string { return literalMark.ReplaceAllString(s.SQL, "$1") }

// Bind returns the SQL with a placeholder for each ?{LITERAL}, and all the statement's parameters.
// Each is an int64 or an sql.NullString. Placeholders count from 1.
func (s Statement) Bind(placeholder func(position int) string) (string, []any) {
	var values []any
	for _, arg := range s.Args {
		values = append(values, sql.NullString{String: arg, Valid: true})
	}
	text := literalMark.ReplaceAllStringFunc(s.SQL, func(mark string) string {
		values = append(values, literalValue(mark[len("?{"):len(mark)-len("}")]))
		return placeholder(len(values))
	})
	return text, values
}

func literalValue(literal string) any {
	number, err := strconv.ParseInt(literal, 10, 64)
	if err == nil {
		return number
	}
	return sql.NullString{String: strings.Trim(literal, "'"), Valid: literal != "NULL"}
}
