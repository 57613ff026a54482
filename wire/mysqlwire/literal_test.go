package mysqlwire

import (
	"regexp"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
)

var wholeLiteral = regexp.MustCompile(`^(NULL|[-+.e0-9]+|'([^'\\]|'')+'|_\w+ X'[0-9a-f]*')$`)

func TestLiteral(t *testing.T) {
	for _, c := range []struct {
		code, flags         byte
		data, charset, want string
	}{
		{mysql.MYSQL_TYPE_TINY, 0, "\xff", "utf8mb4", "-1"},
		{mysql.MYSQL_TYPE_TINY, mysql.PARAM_UNSIGNED, "\xff", "utf8mb4", "255"},
		{mysql.MYSQL_TYPE_LONGLONG, 0, "\x00\x00\x00\x00\x00\x00\x00\x80", "utf8mb4", "-9223372036854775808"},
		{mysql.MYSQL_TYPE_DOUBLE, 0, "\x00\x00\x00\x00\x00\x00\x04\x40", "utf8mb4", "2.5e+00"},
		{mysql.MYSQL_TYPE_DATE, 0, "\x04\xe4\x07\x01\x02", "utf8mb4", "'2020-01-02'"},
		{mysql.MYSQL_TYPE_DATETIME, 0, "\x04\xe4\x07\x01\x02", "utf8mb4", "'2020-01-02 00:00:00'"},
		{mysql.MYSQL_TYPE_TIME, 0, "\x0c\x01\x01\x00\x00\x00\x02\x03\x04\x05\x00\x00\x00", "utf8mb4", "'-26:03:04.000005'"},
		{mysql.MYSQL_TYPE_STRING, 0, "\x04é'a", "utf8mb4", "'é''a'"},
		{mysql.MYSQL_TYPE_STRING, 0, "\x02\\'", "utf8mb4", "_utf8mb4 X'5c27'"},
		{mysql.MYSQL_TYPE_STRING, 0, "\x02\xbf'", "gbk", "_gbk X'bf27'"},
		{mysql.MYSQL_TYPE_STRING, 0, "\x01\xff", "utf8mb4", "_binary X'ff'"},
		{mysql.MYSQL_TYPE_BLOB, 0, "\x01a", "utf8mb4", "_binary X'61'"},
	} {
		a := Arguments{Params: 1, types: []paramType{{code: c.code, flags: c.flags}}, nulls: []byte{0}, data: []byte(c.data)}
		if a.Sets() != 1 {
			t.Fatalf("%q is malformed", c.data)
		}
		if got := a.Literal(0, 0, c.charset); got != c.want {
			t.Errorf("%q of type %d is %s, want %s", c.data, c.code, got, c.want)
		}
	}
}
