package mysql_test

import (
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// The server has the text that was right at PREPARE, and the proxy cannot change it from within a block.
func TestABlockExecutesByThePolicyOfNow(t *testing.T) {
	const move = "UPDATE items SET org = 'red' WHERE id = 1"
	for _, test := range []struct{ before, sql, after string }{
		{`mode = "off"`, steal, ""},
		{`mode = "observe"`, steal, ""},
		{"", move, `updates = "fence"`},
	} {
		b := newBed(t, testbed.Shared(t, testbed.MariaDB), test.before)
		conn := b.connect("")
		b.expect(conn, 0, `PREPARE s FROM "`+test.sql+`"`)
		b.reload(test.after)
		b.expect(conn, unsupported, "BEGIN NOT ATOMIC EXECUTE s; END")
		b.untouched()
	}
}
