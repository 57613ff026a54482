package mysqlrewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// SettingsQuery asks for what ParseSettings needs. Binary values escape character_set_results.
const SettingsQuery = "SELECT CAST(VERSION() AS BINARY), CAST(DATABASE() AS BINARY), CAST(@@sql_mode AS BINARY)," +
	" CAST(@@character_set_client AS BINARY), CAST(@@character_set_results AS BINARY)," +
	" CAST(@@collation_connection AS BINARY), CAST(@@sql_select_limit AS BINARY) LIMIT 1"

// Settings is the part of a session's state that decides what a statement means.
// The zero value is a MySQL session with no mode set, in UTF-8.
type Settings struct {
	Database string

	dialect                                          mysqllex.Dialect
	sqlMode, client, results, collation, selectLimit string

	// account and role decide what the catalog shows. Only ReadSettings learns them, and hidesGeneratedKey.
	account, role     string
	hidesGeneratedKey bool
}

// ParseSettings decodes the row that SettingsQuery returns, with NULL as the empty string.
func ParseSettings(row []string) (*Settings, error) {
	if len(row) != 7 {
		return nil, errors.New("the server did not tell its settings")
	}
	s := &Settings{Database: row[1], sqlMode: row[2], client: row[3], results: row[4], collation: row[5], selectLimit: row[6]}
	version, err := parseVersion(row[0])
	if err != nil {
		return nil, err
	}
	if s.selectLimit == "-1" { // MySQL 5.7 casts the largest limit, which is the default, as a signed number
		s.selectLimit = strconv.FormatUint(math.MaxUint64, 10)
	}
	for _, value := range []string{s.sqlMode, s.client, s.results, s.collation, s.selectLimit} {
		if strings.ContainsFunc(value, func(r rune) bool { return r != ',' && (r >= 0x80 || !mysqllex.IsWordByte(byte(r))) }) {
			return nil, fmt.Errorf("the server reports the setting %q", value)
		}
	}
	modes := strings.Split(s.sqlMode, ",")
	has := func(mode string) bool { return slices.Contains(modes, mode) }
	maria := strings.Contains(row[0], "MariaDB")
	s.dialect = mysqllex.Dialect{
		MariaDB: maria, TiDB: strings.Contains(row[0], "TiDB"), Version: version, Charset: mysqllex.CharsetOf(s.client),
		NoBackslash: has("NO_BACKSLASH_ESCAPES"), ANSIQuotes: has("ANSI_QUOTES"),
		Brackets: maria && has("MSSQL"), Oracle: maria && has("ORACLE"),
		Simultaneous: has("SIMULTANEOUS_ASSIGNMENT"), ZeroIsAnID: has("NO_AUTO_VALUE_ON_ZERO"),
	}
	return s, nil
}

// Dialect is for a caller inside this module that has to know the server's habits.
func (s *Settings) Dialect() mysqllex.Dialect { return s.dialect }

// Charset names the character set of the session's statements, and so of the names in them.
func (s *Settings) Charset() string { return s.client }

// Grantee stands for the account and the active roles, whose privileges decide what the catalog shows.
func (s *Settings) Grantee() string { return strconv.Quote(s.account) + strconv.Quote(s.role) }

// ForCatalog returns the nearest settings under which the catalog's answers are
// whole, in their usual syntax, and in the character set of the statements.
func (s *Settings) ForCatalog() *Settings {
	c := *s
	c.hidesGeneratedKey = false
	limit, _ := strconv.ParseUint(c.selectLimit, 10, 64)
	if limit < 1<<16 {
		c.selectLimit = "65536"
	}
	if c.dialect.Charset != mysqllex.UTF8 || c.results != "" && mysqllex.CharsetOf(c.results) != mysqllex.UTF8 {
		c.results = c.client
	}
	if c.dialect.ANSIQuotes || strings.Contains(c.sqlMode, "_OPTIONS") || strings.Contains(c.sqlMode, "MYSQL") {
		c.sqlMode = "NO_ENGINE_SUBSTITUTION" // not '', which EMPTY_STRING_IS_NULL would make NULL
	}
	return &c
}

// SwitchTo returns the statement that turns these settings into others, the
// database aside. It is empty if they are the same.
func (s *Settings) SwitchTo(to *Settings) string {
	var changes []string
	set := func(name, have, want, format, ifEmpty string) {
		switch {
		case have == want:
		case want == "":
			changes = append(changes, name+" = "+ifEmpty)
		default:
			changes = append(changes, name+" = "+fmt.Sprintf(format, want))
		}
	}
	set("sql_mode", s.sqlMode, to.sqlMode, "_latin1'%s'", "0")
	set("character_set_client", s.client, to.client, "_latin1'%s'", "DEFAULT")
	set("character_set_results", s.results, to.results, "_latin1'%s'", "NULL")
	set("collation_connection", s.collation, to.collation, "_latin1'%s'", "DEFAULT")
	set("sql_select_limit", s.selectLimit, to.selectLimit, "%s", "DEFAULT")
	if s.hidesGeneratedKey != to.hidesGeneratedKey {
		changes = append(changes, showGeneratedKey+" = "+strconv.FormatBool(!to.hidesGeneratedKey))
	}
	if len(changes) == 0 {
		return ""
	}
	return "SET " + strings.Join(changes, ", ")
}
