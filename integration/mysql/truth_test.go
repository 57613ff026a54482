package mysql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestAMissingGrantIsNamedInBothModes(t *testing.T) {
	const grant = "GRANT SELECT (org)"
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "mode = \"observe\"\nupdates = \"fence\"")
		user := "blind_" + b.database
		b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", user), "GRANT INSERT, UPDATE, SELECT (id, sku, note) ON items TO "+user)
		conn := connect(t, fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", user, b.proxy.Addr, b.database))
		guarded := []string{
			"INSERT INTO items (org, sku) VALUES ('red', 'ours') ON DUPLICATE KEY UPDATE note = 'new'",
			"UPDATE items SET org = 'red' WHERE id = 2",
		}
		unguarded := []string{"UPDATE items SET note = 'newer' WHERE id = 2", "INSERT IGNORE INTO items (org) VALUES ('red')"}
		for _, statement := range append(guarded, unguarded...) {
			b.expect(conn, 0, statement)
		}
		b.counted(2, "upserts", "action=would_reject")

		b.reload("updates = \"fence\"")
		for _, statement := range guarded {
			_, err := conn.ExecContext(t.Context(), statement)
			if codeOf(err) != unsupported || !strings.Contains(err.Error(), grant) {
				t.Errorf("%s: got %v, want a rejection that names %s", statement, err, grant)
			}
		}
		for _, statement := range unguarded {
			b.expect(conn, 0, statement)
		}
	})
}
