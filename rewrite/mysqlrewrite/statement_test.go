package mysqlrewrite

import (
	"strings"
	"testing"
)

func TestWhatTheServerWouldRun(t *testing.T) {
	const insert, merge = "INSERT INTO items (note) VALUES (", " ON DUPLICATE KEY UPDATE qty = 1"
	for _, c := range []struct {
		version, mode, charset, sql string
		want                        Kind
	}{
		{mySQL, "", "utf8mb4", insert + `'\')` + merge + " -- ')", Plain},
		{mySQL, "NO_BACKSLASH_ESCAPES", "utf8mb4", insert + `'\')` + merge + " -- ')", Upsert},
		{mySQL, "", "utf8mb4", insert + `"\")` + merge + ` -- ")`, Plain},
		{mySQL, "ANSI_QUOTES", "utf8mb4", insert + `"\")` + merge + ` -- ")`, Upsert},
		{mySQL, "", "utf8mb4", insert + "'\x95\\')" + merge + " -- ')", Plain},
		{mySQL, "", "sjis", insert + "'\x95\\')" + merge + " -- ')", Upsert},
		{mySQL, "", "utf8mb4", insert + "1--1)" + merge, Upsert},
		{mySQL, "", "utf8mb4", insert + "1)--\t" + merge, Plain},
		{mySQL, "", "latin1", insert + "1)--\xa0'\n" + merge + " -- '", Unreadable},
		{mySQL, "", "utf8mb4", insert + "1) /*!80402" + merge + "*/", Upsert},
		{mySQL, "", "utf8mb4", insert + "1) /*!80403" + merge + "*/", Plain},
		{mySQL, "", "utf8mb4", insert + "1) /*!99999 /* */ ' */" + merge, Upsert},
		{mySQL, "", "utf8mb4", insert + "1) /*M!" + merge + "*/", Plain},
		{mariaDB, "", "utf8mb4", insert + "1) /*M!101119" + merge + "*/", Upsert},
		{mariaDB, "", "utf8mb4", insert + "1) /*!80000" + merge + "*/", Plain},
		{mySQL, "", "utf8mb4", insert + "1) /*!" + merge + "; */", Unreadable},
		{mariaDB, "", "utf8mb4", insert + "1) /*!!100000 ' */" + merge + " -- ' */", Unreadable},
		{mySQL, "", "utf8mb4", insert + "$a$ ' $a$)" + merge + " -- '", Upsert},
		{"8.0.36", "", "utf8mb4", insert + "$a$)" + merge + " + $a$", Upsert},
		{mySQL, "", "utf8mb4", "INSERT ignore.t VALUES (1)", Plain},
		{mySQL, "", "utf8mb4", "INSERT t SET a = @on, returning = 1" + merge, Upsert},
		{mySQL, "", "utf8mb4", "SET PASSWORD = 'a' REPLACE 'b'", Plain},
		{mySQL, "", "utf8mb4", "EXPLAIN REPLACE t VALUES (1)", Plain},
		{mariaDB, "", "utf8mb4", "CREATE OR REPLACE PROCEDURE p() SELECT REPLACE (1, 2, 3)", Plain},
		{mariaDB, "", "utf8mb4", "CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO INSERT IGNORE t VALUES (1)", Routine},
		{mariaDB, "", "utf8mb4", "SET STATEMENT a = (1), b = 2 FOR EXECUTE IMMEDIATE @q", ExecuteImmediate},
		{mariaDB, "ORACLE", "utf8mb4", "DECLARE n INT; BEGIN REPLACE t VALUES (1); END", Block},
		{mariaDB, "", "utf8mb4", "LOAD XML LOCAL INFILE 'ignore' REPLACE INTO TABLE t", Load},
		{mariaDB, "", "utf8mb4", "LOAD DATA INFILE 'f' INTO TABLE t IGNORE 1 LINES", Plain},
	} {
		s, _ := newFixture(t, c.version, c.mode, c.charset, "").plan(t, []byte(c.sql))
		if s.Kind != c.want {
			t.Errorf("%s %s %s: %q is of kind %d, want %d", c.version, c.mode, c.charset, c.sql, s.Kind, c.want)
		}
	}
}

func TestGlance(t *testing.T) {
	const ddl = ChangesSchema | ChangesSettings
	for sql, want := range map[string]Hints{
		"/* c */ SELECT REPLACE (a, 'duplicate', 'b') FROM t; ":   0,
		"INSERT INTO t VALUES ('we use it; we drop it')":          0,
		"UPDATE t SET mode = 1":                                   0,
		"SET @tenant = 'a'":                                       0,
		"/*!50000REPLACE*/ t VALUES (1)":                          MayUpsert,
		"SELECT 1; insert ignore t VALUES (1)":                    MayUpsert,
		"INSERT IGNORE t VALUES " + strings.Repeat("(1),", 1000):  MayUpsert,
		"SET @@session.`SQL_MODE` = ''":                           ChangesSettings,
		"/*!40101 SET NAMES sjis */":                              ChangesSettings,
		"DO 1;#\nUSE`db`":                                         ChangesSettings,
		"BEGIN p(); END":                                          ChangesTables,
		"SET ROLE ALL":                                            ChangesTables,
		"CREATE TEMPORARY TABLE t (a int)":                        ChangesTables,
		"CREATE /*!32302 TEMPORARY */ TABLE t (a int)":            ChangesTables | ddl,
		"SET STATEMENT lock_wait_timeout = 1 FOR ALTER TABLE t":   ddl,
		"ALTER USER USER() IDENTIFIED BY 'new' REPLACE 'the old'": ddl,
	} {
		if got := Glance([]byte(sql), false); got != want {
			t.Errorf("%.60q: got %04b, want %04b", sql, got, want)
		}
	}
}

func TestRedacted(t *testing.T) {
	f := newFixture(t, mySQL, "", "utf8mb4", "")
	for sql, want := range map[string]string{
		"REPLACE /* secret */ t VALUES (1, 'secret', x'5e', 0x5e, -1.5e3), (2)": "REPLACE t VALUES (?, ?, x?, ?, -?), ...",
		"REPLACE t SET a = \"secret\", `b` = ?  -- secret":                      "REPLACE t SET a = ?, `b` = ?",
		"REPLACE t VALUES ('secret":                                             "REPLACE t VALUES (?",
		"REPLACE t VALUES (`a, 'secret')":                                       "REPLACE t VALUES (?",
	} {
		if s, _ := f.plan(t, []byte(sql)); s.Redacted() != want {
			t.Errorf("%q: got %q, want %q", sql, s.Redacted(), want)
		}
	}
}

func TestCheckCondition(t *testing.T) {
	for _, sql := range []string{
		"true", "deleted_at IS NULL", "a <=> 1 AND b != -2 OR NOT c >= 'x;)' -- so", "id IN (SELECT id FROM t WHERE a, b)", "j->>'$.a' = @v",
		"ends_at > NOW() - INTERVAL 1 DAY", "CASE a WHEN 1 THEN member ELSE b END IS NOT TRUE", "a COLLATE utf8mb4_bin NOT LIKE _latin1'b'",
	} {
		if err := CheckCondition(sql); err != nil {
			t.Errorf("%q: %v", sql, err)
		}
	}
	for _, sql := range []string{
		"", "-- a", "a; DROP TABLE t", "a) OR (1", "(a", "a, b", "a = ?", "a = 'b", "a /* b", "a /*! OR 1 */", "a AND", "OR a", "a = = 1",
		"a::int = 1", "SELECT 1", "@a := 1", "deleted_at IS", "deleted_at NULL", "a = 1 b = 2", `a = @'v\''`, `a = @"v\""`,
	} {
		if CheckCondition(sql) == nil {
			t.Errorf("%q passes", sql)
		}
	}
}

func TestWithCounts(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT row_count( ), 1 + ROW_COUNT(); SELECT ROW_COUNT()": "SELECT (row_count( )*0+2) AS `row_count( )`, 1 + (ROW_COUNT()*0+2); SELECT ROW_COUNT()",
		"SET @n = @@SESSION.warning_count":                         "SET @n = (@@SESSION.warning_count*0+3)",
		"SELECT 'ROW_COUNT()', row_count, warning_count FROM t":    "",
		"CREATE PROCEDURE p() SELECT ROW_COUNT()":                  "",
	} {
		if got := WithCounts([]byte(sql), new(Settings), Counts{Rows: 2, Warnings: 3}); string(got) != want {
			t.Errorf("%q: got %q", sql, got)
		}
	}
}
