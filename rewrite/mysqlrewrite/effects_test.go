package mysqlrewrite

import (
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

func TestEffects(t *testing.T) {
	settings := newFixture(t, mariaDB, "", "utf8mb4", "").settings
	for sql, want := range map[string]Hints{
		"INSERT INTO t VALUES ('see you; drop me a line')": 0,
		"SELECT `; use` /* ; call */ FROM t; -- ; alter":   0,
		"SET @mode = 'names', @@time_zone = 'role'":        0,
		"DROP PREPARE s":                                     0,
		"CALL p('a; drop b')":                                ChangesTables,
		"CREATE OR REPLACE TEMPORARY TABLE t (a int)":        ChangesTables,
		"SET SESSION AUTHORIZATION u":                        ChangesTables,
		"SET ROLE ALL":                                       ChangesTables,
		"SET @@session.`SQL_MODE` = ''; DO '; drop'":         ChangesSettings,
		"DO 1;#\nUSE`db`":                                    ChangesSettings,
		"SET TRANSACTION READ ONLY":                          SetsTransaction,
		"SET @@tx_isolation = 'SERIALIZABLE'":                SetsTransaction,
		"SET STATEMENT sql_mode = '' FOR /*!ALTER*/ TABLE t": ChangesSchema,
		"DROP DATABASE d":                                    ChangesSchema | ChangesSettings,
		"IF 1 THEN DO 1; ELSE RENAME TABLE a TO b; END IF":   ChangesSchema | ChangesSettings | ChangesTables,
		`SET sql_mode = @lax; DO '\'; ALTER TABLE t; -- '`:   ChangesSchema | ChangesSettings,
	} {
		got := Effects([]byte(sql), settings)
		if got != want {
			t.Errorf("%q: got %05b, want %05b", sql, got, want)
		}
	}
}

func TestAnOldServerIsNamed(t *testing.T) {
	const upsert = "REPLACE tags VALUES (1)"
	for _, version := range []string{"5.6.51", "10.2.44-MariaDB"} {
		_, p := newFixture(t, version, "", "utf8mb4", "").plan(t, []byte(upsert))
		if p.Action != rewrite.Rejected || !strings.Contains(p.Rejection.Why, version+", and the fence needs MySQL 5.7 or later, or MariaDB 10.3") {
			t.Errorf("%s: %v, %v", version, p.Action, p.Rejection)
		}
		_, p = newFixture(t, version, "", "utf8mb4", "mode = 'off'").plan(t, []byte(upsert))
		if p.Action != rewrite.Unfenced {
			t.Errorf("%s with mode off: %v", version, p.Action)
		}
	}
}

func TestFormsOfTiDB(t *testing.T) {
	f := newFixture(t, "8.0.11-TiDB-v8.5.0", "", "utf8mb4", "updates = 'fence'¶[[role]]¶user = 'app'¶tenant = 'a'")
	for sql, want := range map[string]rewrite.Action{
		"BATCH ON id LIMIT 9 REPLACE items SELECT * FROM items":                     rewrite.Rejected,
		"BATCH ON db.items.id LIMIT 9 INSERT items SELECT * FROM tags" + mergeQty:   rewrite.Rejected,
		"BATCH LIMIT 9 UPDATE items SET qty = 1":                                    rewrite.Rejected,
		"BATCH ON id LIMIT 9 DRY RUN DELETE FROM items":                             rewrite.Rejected,
		"BATCH ON id LIMIT 9 REPLACE tags SELECT id FROM items":                     rewrite.Unfenced,
		"BATCH ON id LIMIT 9 DELETE FROM tags":                                      rewrite.Unfenced,
		"INSERT items (id) VALUES (1) /*T! ON DUPLICATE KEY UPDATE qty = 1 */":      rewrite.Inlined,
		"INSERT items (id) VALUES (1) /*!99999 ON DUPLICATE KEY UPDATE qty = 1 */":  rewrite.Inlined,
		"INSERT items (id) VALUES (1) /*T![ttl] ON DUPLICATE KEY UPDATE qty = 1 */": rewrite.Rejected,
	} {
		_, p := f.plan(t, []byte(sql))
		if p.Action != want || Glance([]byte(sql), true)&MayUpsert == 0 {
			t.Errorf("%s: got %v, want %v", sql, p.Action, want)
		}
	}
}
