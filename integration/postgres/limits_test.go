package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/jackc/pgx/v5/pgproto3"
)

func TestStatementLimits(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("[limits]\nstatement_size = 70000\nexpression_depth = 20\nprepared_statements = 3").Addr)
	ctx := patience(t)
	long := "SELECT '" + strings.Repeat("x", 200_000) + "'"
	wantCode(t, run(t, conn, long), "0A000", "limits.statement_size")
	wantCode(t, conn.ExecParams(ctx, long, nil, nil, nil, nil).Read().Err, "0A000", "limits.statement_size")

	deep := strings.Repeat("(", 30) + "true" + strings.Repeat(")", 30)
	wantCode(t, run(t, conn, mend+" WHERE "+deep), "0A000", "limits.expression_depth")
	check(t, run(t, conn, "SELECT "+deep))

	for i := range 4 {
		_, err := conn.Prepare(ctx, fmt.Sprint("s", i), upsert, nil)
		if i < 3 {
			check(t, err)
		} else {
			wantCode(t, err, "0A000", "limits.prepared_statements")
		}
	}
	check(t, conn.Deallocate(ctx, "s0"))
	_, err := conn.Prepare(ctx, "s3", upsert, nil)
	check(t, err)
	_, err = conn.Prepare(ctx, "plain", "INSERT INTO docs (org_id, slug) VALUES ('us', $1)", nil)
	check(t, err)

	conn = b.connect(b.proxy("strategy = \"verify\"\n[limits]\nstatement_size = \"64KiB\"").Addr)
	wantCode(t, run(t, conn, "INSERT INTO docs (org_id, slug) VALUES ('us', 'a') ON CONFLICT DO NOTHING RETURNING repeat('x', 100000)"), "0A000", "limits.statement_size")
	if got := valueOn(t, conn, "SELECT count(*) FROM docs"); got != "3" {
		t.Errorf("docs has %s rows", got)
	}
}

func TestConnectionLimits(t *testing.T) {
	b := onOne(t)
	proxy := b.proxy("[limits]\nconnections = 1\nstartup_packet = 1024")
	first := b.connect(proxy.Addr)
	_, err := pgconn.Connect(patience(t), b.dsn(proxy.Addr))
	wantCode(t, err, "53300", "limits.connections")
	check(t, run(t, first, mend))

	r := dial(t, proxy.Addr)
	_, err = r.conn.Write([]byte("\x7f\xff\xff\xff"))
	check(t, err)
	if !strings.Contains(r.first(), "limits.startup_packet") {
		t.Error("a huge startup packet was not refused by its length")
	}

	hasty := b.proxy("[limits]\nlogin_timeout = \"300ms\"")
	silent := dial(t, hasty.Addr)
	var halfway *raw
	// On a busy machine the time may run out before the server has asked for the password.
	eventually(t, "a login that got as far as the challenge", func() bool {
		halfway = dial(t, hasty.Addr)
		halfway.Send(&pg.StartupMessage{ProtocolVersion: 3 << 16, Parameters: map[string]string{"user": "app"}})
		if halfway.Flush() != nil {
			return false
		}
		reply, err := halfway.Receive()
		return err == nil && strings.HasPrefix(spell(reply), "Authentication")
	})
	if got := silent.first() + halfway.first(); strings.Count(got, "limits.login_timeout") != 2 {
		t.Errorf("stalled logins got %s", got)
	}
}

// The real parser recurses on such a sum until its process dies.
func TestLongSumLeavesTheProxyServing(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("").Addr)
	sum := strings.Repeat("1+", 300_000) + "1"
	for _, sql := range []string{steal + ", rev = " + sum, steal + " WHERE " + sum + " > 0", "SELECT " + sum,
		"INSERT INTO docs (id) VALUES (1) ON CONFLICT ((" + sum + ")) DO UPDATE SET rev = 1"} {
		wantCode(t, run(t, conn, sql), "54001")
	}
	wantCode(t, run(t, conn, steal), "23505")
}

func TestLargeBatch(t *testing.T) {
	b := onOne(t)
	conn := b.connect(b.proxy("[[role]]\nuser = \"app\"\ntenant = \"us\"").Addr)
	var rows strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&rows, "('%d', '%s'),", i, strings.Repeat("x", 100))
	}
	batch := "INSERT INTO docs (slug, body) VALUES " + rows.String()
	wantCode(t, run(t, conn, batch+"('theirs', '') ON CONFLICT (slug) DO UPDATE SET rev = 1"), "23505")
	wantCode(t, run(t, conn, batch+"('theirs', '') ON CONFLICT DO NOTHING"), "23505")
	check(t, run(t, conn, batch+"('ours', '') ON CONFLICT (slug) DO UPDATE SET rev = 1"))
	if got := b.value("SELECT count(*) FROM docs WHERE org_id = 'us'"); got != "20001" {
		t.Errorf("%s rows are ours", got)
	}
}
