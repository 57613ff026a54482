package mysqlwire

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Literal spells a parameter's value as SQL.
// charset is the client's character set. A bulk execute's DEFAULT is NULL. Sets must have been called.
func (a *Arguments) Literal(set, param int, charset string) string {
	value, t := a.sets[set][param], a.types[param]
	d := decoder{rest: value.data}
	text, long := a.long[param]
	switch {
	case long:
		return stringLiteral(text, t, charset)
	case value.indicator != 0:
		return "NULL"
	}
	switch t.code {
	case mysql.MYSQL_TYPE_NULL:
		return "NULL"
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR,
		mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONGLONG:
		n := d.fixed(uint64(len(value.data)))
		if t.flags&mysql.PARAM_UNSIGNED != 0 {
			return strconv.FormatUint(n, 10)
		}
		unused := 64 - 8*len(value.data)
		return strconv.FormatInt(int64(n<<unused)>>unused, 10)
	case mysql.MYSQL_TYPE_FLOAT:
		return floatLiteral(float64(math.Float32frombits(uint32(d.fixed(4)))))
	case mysql.MYSQL_TYPE_DOUBLE:
		return floatLiteral(math.Float64frombits(d.fixed(8)))
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		d.rest = d.counted() // the fields that it leaves out are zero, as the decoder's are
		date := fmt.Sprintf("'%04d-%02d-%02d", d.fixed(2), d.fixed(1), d.fixed(1))
		if t.code == mysql.MYSQL_TYPE_DATE {
			return date + "'"
		}
		return date + " " + clock(&d, 0) + "'"
	case mysql.MYSQL_TYPE_TIME:
		d.rest = d.counted()
		sign := strings.Repeat("-", int(d.fixed(1)&1))
		return "'" + sign + clock(&d, d.fixed(4)) + "'"
	}
	return stringLiteral(d.counted(), t, charset)
}

func clock(d *decoder, days uint64) string {
	text := fmt.Sprintf("%02d:%02d:%02d.%06d", 24*days+d.fixed(1), d.fixed(1), d.fixed(1), d.fixed(4))
	return strings.TrimSuffix(text, ".000000")
}

func floatLiteral(f float64) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return "NULL"
	}
	return strconv.FormatFloat(f, 'e', -1, 64)
}

// stringLiteral quotes a text if every sql_mode reads it alike, since only then does it get the connection's collation.
// It takes bytes that are not UTF-8 for binary, as drivers send those with the type of a string too.
func stringLiteral(text []byte, t paramType, charset string) string {
	blob := t.code >= mysql.MYSQL_TYPE_TINY_BLOB && t.code <= mysql.MYSQL_TYPE_BLOB
	unicode := strings.HasPrefix(charset, "utf8")
	awkward := func(r rune) bool { return r == '\\' || r < ' ' || r >= utf8.RuneSelf && !unicode }
	switch {
	case blob || unicode && !utf8.Valid(text):
		charset = "binary"
	case len(text) > 0 && !bytes.ContainsFunc(text, awkward):
		return "'" + strings.ReplaceAll(string(text), "'", "''") + "'"
	}
	return "_" + charset + " X'" + hex.EncodeToString(text) + "'"
}
