package mysqlrewrite

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// CheckCondition reports whether sql is one boolean expression that can stand in
// brackets inside any statement, and mean the same to every server and session.
func CheckCondition(sql string) error {
	if strings.Contains(sql, "/*!") || strings.Contains(sql, "/*M!") {
		return errors.New("it holds an executable comment")
	}
	var c mysqllex.Cursor
	c.Open(mysqllex.Dialect{}, []byte(sql), 0, 0)
	if c.Tok.Kind == mysqllex.End {
		return errors.New("it is empty")
	}
	depth := 0
	operand := false  // the last token can end an expression
	interval := false // INTERVAL has been seen, whose unit may follow an operand
	for ; c.Tok.Kind != mysqllex.End; c.Next() {
		text := sql[c.Tok.Start:c.Tok.End]
		switch {
		case c.Tok.Kind == mysqllex.Param:
			return errors.New("it holds a placeholder")
		case c.Tok.Kind == mysqllex.Variable && strings.Contains(text, `\`):
			return errors.New("a variable's name holds a backslash, whose meaning depends on sql_mode")
		case c.Tok.Punct == ':' && c.At(c.Tok.End) == ':':
			return errors.New("it casts with ::, which MySQL does not have")
		case c.Tok.Kind == mysqllex.Punct && !strings.Contains("(),.+-*/%<>=!~^&|", text),
			depth == 0 && (c.Tok.Punct == ',' || c.Tok.Punct == ')'),
			depth == 0 && c.IsAny("select", "from", "where", "union", "order", "group", "limit", "on", "as"),
			depth == 0 && operand && !interval && c.Tok.Kind != mysqllex.Punct && c.Tok.Kind != mysqllex.String && !isOperator(&c) && !c.Is("end"),
			!operand && (c.IsAny("and", "or", "xor") || c.Tok.Punct == '=' && !strings.Contains("<>!", lastByte(sql, c.Tok.Start))):
			return fmt.Errorf("%q is out of place", text)
		case c.Tok.Punct == '(':
			depth++
		case c.Tok.Punct == ')':
			depth--
		}
		operand = c.Tok.Punct == ')' || c.Tok.Kind != mysqllex.Punct && !isOperator(&c)
		interval = interval || c.Is("interval")
	}
	switch {
	case c.Unclosed:
		return errors.New("a quote or a comment is not closed")
	case depth > 0:
		return errors.New("a bracket is not closed")
	case !operand:
		return errors.New("it ends in an operator")
	}
	return nil
}

func isOperator(c *mysqllex.Cursor) bool {
	return c.IsAny("and", "or", "xor", "not", "is", "in", "like", "between", "rlike", "regexp", "escape", "div", "mod",
		"collate", "binary", "case", "when", "then", "else") || c.Is("sounds") && c.Ahead().Is("like") ||
		c.Is("member") && c.Ahead().Is("of")
}

// lastByte returns the byte before i, or a space at the start.
func lastByte(text string, i int) string {
	if i == 0 {
		return " "
	}
	return text[i-1 : i]
}

// qualify respells an expression from the policy or the catalog so that no sql_mode changes
// its meaning, and so that the names in it stand for columns of the stored row.
func (t *Target) qualify(sql string) (string, error) {
	var out []byte
	var c mysqllex.Cursor
	subquery, depth := 0, 0 // subquery is the depth at which the outermost one began
	var before mysqllex.Token
	for c.Open(mysqllex.Dialect{}, []byte(sql), 0, 0); c.Tok.Kind != mysqllex.End; {
		// Two minus signs must not meet: with a space after them they start a comment.
		if len(out) > 0 && (c.Tok.Start > c.Last || before.Punct == '-' && c.Tok.Punct == '-') {
			out = append(out, ' ')
		}
		tok := c.Tok
		switch {
		case tok.Kind == mysqllex.String:
			text := string(mysqllex.StringValue(mysqllex.Dialect{}, c.Src[tok.Start:tok.End]))
			if wantsBareString(&c, before) && !strings.Contains(text, `\`) {
				out = append(out, "'"+strings.ReplaceAll(text, "'", "''")+"'"...)
			} else {
				if before.End == tok.Start && before.Kind != mysqllex.Punct && len(out) > 0 {
					out = append(out, ' ') // or LIKE'a' would become one word
				}
				out = mysqllex.AppendString(out, text)
			}
		case tok.Punct == '|' && c.At(tok.End) == '|':
			out = append(out, " OR "...)
			c.Next()
		case tok.IsName():
			afterOperand := before.Kind == mysqllex.Number || before.Kind == mysqllex.String || before.Punct == ')' || c.Says(before, "as")
			p, _ := c.Path()
			mayBeColumn := c.Tok.Punct != '(' && c.Tok.Kind != mysqllex.String && !afterOperand
			text, err := t.qualifyName(&c, p, mayBeColumn, subquery > 0)
			if err != nil {
				return "", err
			}
			if text == "" {
				text = sql[tok.Start:c.Last]
			}
			if subquery == 0 && c.Says(tok, "select") {
				subquery = depth
			}
			out, before = append(out, text...), tok
			continue
		default:
			out = append(out, sql[tok.Start:tok.End]...)
			switch tok.Punct {
			case '(':
				depth++
			case ')':
				depth--
				if depth < subquery {
					subquery = 0
				}
			}
		}
		before = tok
		c.Next()
	}
	return quoteDollarWords(string(out)), nil
}

// quoteDollarWords quotes each name that starts with a dollar sign. From MySQL 8.1 on, $a$ opens a string.
func quoteDollarWords(sql string) string {
	var out strings.Builder
	var c mysqllex.Cursor
	copied := 0
	for c.Open(mysqllex.Dialect{}, []byte(sql), 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		// Behind a quoted part, a part that starts with a digit would be read as a number.
		continues := copied > 0 && c.Tok.Kind == mysqllex.Name && c.Tok.Start == copied+len(".") && sql[copied] == '.'
		if c.Tok.IsName() && sql[c.Tok.Start] == '$' || continues {
			out.WriteString(sql[copied:c.Tok.Start])
			out.WriteString(mysqllex.QuoteName(sql[c.Tok.Start:c.Tok.End]))
			copied = c.Tok.End
		}
	}
	return out.String() + sql[copied:]
}

// wantsBareString reports whether the string after a token can take no character set:
// the token makes a literal of it, as x, _latin1 and DATE do, or it is a JSON arrow.
func wantsBareString(c *mysqllex.Cursor, t mysqllex.Token) bool {
	if t.Kind != mysqllex.Word {
		return bytes.HasSuffix(c.Src[:t.End], []byte("->")) || bytes.HasSuffix(c.Src[:t.End], []byte("->>"))
	}
	return t.End == c.Tok.Start && t.End-t.Start == 1 || c.Src[t.Start] == '_' ||
		c.Says(t, "date") || c.Says(t, "time") || c.Says(t, "timestamp")
}

// qualifyName returns the stored column that a name stands for, or nothing if it should stay as it is.
// In a subquery a bare name belongs to that query's tables first.
func (t *Target) qualifyName(c *mysqllex.Cursor, p mysqllex.Path, mayBeColumn, inSubquery bool) (string, error) {
	qualifier := string(mysqllex.Unquote(c.Src, p.Qualifier()))
	if !mayBeColumn || qualifier == "" && inSubquery || qualifier != "" && !strings.EqualFold(qualifier, t.table.Names[0].Name) {
		return "", nil
	}
	name := string(mysqllex.Unquote(c.Src, p.Name()))
	id, column := t.table.StoredID(name), t.named(name)
	if id != rewrite.NoColumn {
		column = t.shown(id)
	}
	switch {
	case column != nil:
		t.correlated = t.correlated || inSubquery
		return column.stored, nil
	case id != rewrite.NoColumn:
		return "", fmt.Errorf("visible needs the column %s, which %s does not show", name, t.name.Name)
	}
	return "", nil
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= 0x80 })
}
