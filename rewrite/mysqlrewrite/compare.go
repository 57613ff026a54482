package mysqlrewrite

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// compare compares a stored column with a value that has not been through that column. The server's
// own conversions would make 'acme' equal 0 and '7up' equal 7, and would fail on a mix of two collations.
func (w *writer) compare(stored string, c *targetColumn, operator string, value func()) {
	switch {
	case w.s.settings.dialect.DeprecatesCharset(c.Charset):
		// Naming that character set would add a warning. MySQL lets the result of JSON_UNQUOTE take the column's collation.
		w.put(stored, operator, "JSON_UNQUOTE(JSON_QUOTE(CONVERT(")
		value()
		w.put(" USING utf8mb4)))")
	case c.Charset != "": // an enum too
		w.put(stored, operator, "CONVERT(")
		value()
		w.put(" USING ", c.Charset, ")")
		if c.Collation != "" {
			w.put(" COLLATE ", c.Collation)
		}
	case c.Class == mysqlcatalog.ClassBinary:
		w.put(stored, operator, "CAST(")
		value()
		w.put(" AS BINARY)")
	case c.Class == mysqlcatalog.ClassInteger:
		w.put("(", stored, operator, "CAST(")
		value()
		w.put(" AS DECIMAL(20)) AND CAST(", stored, "+0 AS CHAR)", operator, "CAST(")
		value()
		w.put(" AS CHAR))")
	default:
		w.put(stored, operator)
		value()
	}
}

// compareWithCaller compares a stored column with the connection's tenant. A literal takes the column's own
// type and collation, so where it converts exactly, the comparison stays right after the column is altered.
func (w *writer) compareWithCaller(stored string, c *targetColumn, operator string) {
	value := w.tenant.Value
	exact := c.Charset != "" && isASCII(value) || c.Class == mysqlcatalog.ClassInteger && isShortInteger(value)
	if value == "" || !exact {
		w.compare(stored, c, operator, w.connectionTenant)
		return
	}
	w.put(stored, operator)
	w.connectionTenant()
}

// isShortInteger reports whether text is an integer as the server prints it, and short enough to be exact as a double.
func isShortInteger(text string) bool {
	const exactDigits = 15
	n, err := strconv.ParseInt(text, 10, 64)
	return err == nil && len(text) <= exactDigits && strconv.FormatInt(n, 10) == text
}

// timeFunctions are those whose result is a date or a time.
var timeFunctions = []string{
	"now", "sysdate", "curdate", "curtime", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp",
	"utc_date", "utc_time", "utc_timestamp", "date", "time", "timestamp", "date_add", "date_sub", "adddate", "subdate", "addtime",
	"subtime", "timestampadd", "timediff", "convert_tz", "from_days", "from_unixtime", "last_day", "makedate", "maketime",
	"sec_to_time", "str_to_date",
}

// storesTimeAsNumber reports whether an assignment gives a date or a time to a numeric column on MySQL 5.7.
// That stores 20200102, but IF() would hand the column the text '2020-01-02'.
func (p *Plan) storesTimeAsNumber(value *mysqllex.Expr, c *targetColumn) bool {
	d := p.s.settings.dialect
	numeric := c != nil && (c.Class == mysqlcatalog.ClassInteger || c.Class == mysqlcatalog.ClassDecimal)
	if d.MariaDB || d.Version >= 80000 || !numeric || value.Kind != mysqllex.ExprOther {
		return false
	}
	first := mysqllex.Unquote(p.s.code, value.Ref.Name())
	source := p.Target.column(first)
	if source != nil && source.Class == mysqlcatalog.ClassTime {
		return true
	}
	isCall := bytes.HasPrefix(p.s.code[value.Ref.Name().End:], []byte("("))
	return isCall && slices.ContainsFunc(timeFunctions, func(name string) bool { return mysqllex.Spells(first, name) })
}
