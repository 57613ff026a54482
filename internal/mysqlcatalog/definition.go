package mysqlcatalog

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// printed is the dialect of what SHOW CREATE prints. Every executable comment in it is code.
func (s Session) printed() mysqllex.Dialect {
	return mysqllex.Dialect{Version: math.MaxInt, Charset: s.Charset}
}

// decodeDefinition reads CREATE TABLE as the server prints it. It takes the login to have every privilege.
func (t *Table) decodeDefinition(sql string, printed mysqllex.Dialect) {
	var c mysqllex.Cursor
	c.Open(printed, []byte(sql), 0, 0)
	t.Definition, t.foreignKeysKnown = sql, true
	c.Take("create")
	t.Temporary = c.Is("temporary")
	for !c.Over() && !c.TakePunct('(') {
		c.Next()
	}
	for more := true; more; more = c.TakePunct(',') {
		switch {
		case c.IsAny("primary", "unique"):
			t.decodeKey(&c)
		case c.Is("constraint"):
			t.decodeConstraint(&c)
		case c.IsAny("key", "fulltext", "spatial", "vector", "check"), c.Is("period") && c.Ahead().Is("for"):
		case c.Tok.IsName():
			t.Columns = append(t.Columns, decodeColumn(&c))
		}
		c.Expr(new(mysqllex.Expr)) // the rest of the item
	}
	c.TakePunct(')')
	t.decodeOptions(&c)
	t.setStored(t.Columns)
}

// takeName returns the name that the cursor is on, and steps over it.
func takeName(c *mysqllex.Cursor) string {
	name := string(mysqllex.Unquote(c.Src, c.Tok))
	if !c.Tok.IsName() {
		return ""
	}
	c.Next()
	return name
}

// takeWord is takeName for a name that goes into SQL with no quotes.
func takeWord(c *mysqllex.Cursor) string {
	c.TakePunct('=')
	word := takeName(c)
	if !isPlainWord(word) {
		return ""
	}
	return word
}

func atItemEnd(c *mysqllex.Cursor) bool { return c.Over() || c.Tok.Punct == ',' || c.Tok.Punct == ')' }

func decodeColumn(c *mysqllex.Cursor) Column {
	name := takeName(c)
	sqlType := strings.ToLower(takeName(c))
	col := Column{Name: name, StoredName: name, Class: classOf(sqlType), Blob: isBlob(sqlType), Nullable: true, Readable: true, Writable: true}
	if c.Tok.Punct == '(' {
		length := c.Ahead().Tok
		col.Length = lengthOf(sqlType + "(" + string(c.Src[length.Start:length.End]) + ")")
	}
	if col.Class == ClassText || sqlType == "enum" || sqlType == "set" {
		col.Charset = tablesCharset
	}
	for !atItemEnd(c) {
		switch {
		case c.Take("character"):
			c.Take("set")
			col.Charset = takeWord(c)
		case c.Take("collate"):
			col.Collation = takeWord(c)
			col.Charset, _, _ = strings.Cut(col.Collation, "_")
		case c.Take("not"):
			col.Nullable = col.Nullable && !c.Is("null")
		case c.Take("default"):
			col.Default, col.ConstantDefault = decodeDefault(c)
		case c.Take("auto_increment"):
			col.Auto = true
		case c.Take("invisible"):
			col.Invisible = true
		case c.Take("on"):
			col.OnUpdate = col.OnUpdate || c.Is("update")
		case c.Take("as"):
			start := c.Tok.Start
			col.Generated, col.Sources = true, namesInGroup(c)
			col.Expression = string(c.Src[start:max(start, c.Last)])
		default:
			c.Skip()
		}
	}
	return col
}

// tablesCharset stands for the table's own character set, which is printed after its columns.
const tablesCharset = "?"

func decodeDefault(c *mysqllex.Cursor) (sql string, constant bool) {
	var value mysqllex.Expr
	c.Expr(&value, "on", "comment", "check", "invisible", "auto_increment", "with", "without", "column_format", "storage")
	text := c.Src[value.Start:value.End]
	switch {
	case value.Kind == mysqllex.ExprNull:
		return "", true
	case value.Kind == mysqllex.ExprLiteral && text[0] == '\'':
		return string(mysqllex.AppendString(nil, string(mysqllex.StringValue(c.Dialect, text)))), true
	case bytes.Contains(text, []byte("/*")): // a comment that opens in the text may close outside it
		return "", false
	}
	return string(text), value.Constant()
}

// namesInGroup steps over a group in brackets, and returns the names in it.
func namesInGroup(c *mysqllex.Cursor) (names []string) {
	inside := *c
	c.Skip()
	for ; inside.Tok.Start < c.Last; inside.Next() {
		if inside.Tok.IsName() {
			names = append(names, string(mysqllex.Unquote(c.Src, inside.Tok)))
		}
	}
	return names
}

// decodeKey reads a PRIMARY KEY or a UNIQUE KEY. The server prints them in the order that it checks them.
func (t *Table) decodeKey(c *mysqllex.Cursor) {
	key := Key{Name: "PRIMARY"}
	named := c.Is("unique")
	c.Next()
	c.Take("key")
	if named {
		key.Name = takeName(c)
	}
	for !atItemEnd(c) && c.Tok.Punct != '(' {
		c.Next()
	}
	for more := c.TakePunct('(') && c.Tok.Punct != ')'; more; more = c.TakePunct(',') {
		key.Parts = append(key.Parts, t.decodeKeyPart(c))
	}
	c.TakePunct(')')
	if len(key.Parts) > 0 {
		t.Keys = append(t.Keys, key)
	}
}

func (t *Table) decodeKeyPart(c *mysqllex.Cursor) (part KeyPart) {
	column := t.column(takeName(c))
	if column != nil {
		part.Column = column.Name
		if c.Tok.Punct == '(' {
			length := c.Ahead().Tok
			part.Prefix, _ = strconv.Atoi(string(c.Src[length.Start:length.End]))
		}
	}
	c.Expr(new(mysqllex.Expr))
	return part
}

// decodeOptions reads what follows the columns, up to the partitions, which have options of their own.
func (t *Table) decodeOptions(c *mysqllex.Cursor) {
	var charset, collation string
	for !c.Over() && !c.Is("partition") {
		switch {
		case c.Take("engine"):
			t.Transactional = rollsBack(takeWord(c))
		case c.Take("charset"):
			charset = takeWord(c)
		case c.Take("collate"):
			collation = takeWord(c)
		default:
			c.Skip()
		}
	}
	for i := range t.Columns {
		if t.Columns[i].Charset == tablesCharset {
			t.Columns[i].Charset, t.Columns[i].Collation = charset, collation
		}
	}
}
