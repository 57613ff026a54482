package postgres_test

import "testing"

// The server has the text that was right at PREPARE, and the proxy cannot change it from within a block.
func TestABlockExecutesNoOutdatedStatement(t *testing.T) {
	const block = "DO $$ BEGIN EXECUTE 'EXECUTE s'; END $$"
	b := onOne(t)
	proxy := b.proxy(`mode = "off"`)
	conn := b.connect(proxy.Addr)
	check(t, run(t, conn, "PREPARE s AS "+steal))
	check(t, proxy.Reload(b.server.Listener()+"[fence]\ntenant_column = 'org_id'"))
	wantCode(t, run(t, conn, block), "0A000", "executes a prepared statement")

	check(t, run(t, conn, "DEALLOCATE s; PREPARE s AS SELECT 1"))
	_, err := conn.Prepare(patience(t), "block", block, nil)
	check(t, err)
	check(t, conn.ExecPrepared(patience(t), "block", nil, nil, nil).Read().Err)
	check(t, run(t, conn, "DEALLOCATE s; PREPARE s AS INSERT INTO tags VALUES ('go') ON CONFLICT (name) DO UPDATE SET uses = 2"))
	check(t, run(t, conn, "ALTER TABLE tags ADD org_id text; UPDATE tags SET org_id = 'them'"))
	wantCode(t, conn.ExecPrepared(patience(t), "block", nil, nil, nil).Read().Err, "0A000", "executes a prepared statement")
	if got := valueOn(t, conn, "SELECT body || uses FROM docs, tags WHERE id = 1"); got != "private1" {
		t.Errorf("the foreign rows have %q", got)
	}
}
