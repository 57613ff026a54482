package postgres_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/jackc/pgx/v5/pgproto3"
)

// mendings returns the ways to send an upsert of our own row.
func mendings() map[string]messages {
	return map[string]messages{"simple": {query(mend)}, "extended": append(unnamedRun(mend), syncMessage)}
}

// sendBehindLock sends the script, and returns once its backend waits for a lock that holder has taken.
func sendBehindLock(t *testing.T, b *bed, conn *pgconn.PgConn, script messages) (r *raw, holder *pgconn.PgConn) {
	holder = b.connect(b.server.Addr)
	check(t, run(t, holder, "BEGIN; SELECT FROM docs FOR UPDATE"))
	backend := conn.PID()
	r = hijack(t, conn)
	for _, m := range script {
		r.Send(m)
	}
	check(t, r.Flush())
	eventually(t, "the lock wait", func() bool {
		return b.value(fmt.Sprintf("SELECT count(*) FROM pg_locks WHERE pid = %d AND NOT granted", backend)) == "1"
	})
	return r, holder
}

func TestTheServerLearnsOfAClientThatDiesWhileItWaits(t *testing.T) {
	for _, strategy := range strategies {
		for name, script := range mendings() {
			t.Run(strategy+"/"+name, func(t *testing.T) {
				b := onOne(t)
				if !b.server.Release.Is("postgres>=14") {
					t.Skip("the server has no client_connection_check_interval")
				}
				conn := b.connect(b.proxy(fmt.Sprintf("strategy = %q", strategy)).Addr)
				check(t, run(t, conn, "SET client_connection_check_interval = 20"))
				backends := fmt.Sprint("SELECT count(*) FROM pg_stat_activity WHERE pid = ", conn.PID())
				r, _ := sendBehindLock(t, b, conn, script)
				check(t, r.conn.Close())
				eventually(t, "the backend's end", func() bool { return b.value(backends) == "0" })
			})
		}
	}
}

func TestAHalfClosedClientOutlastsALockWait(t *testing.T) {
	for name, script := range mendings() {
		t.Run(name, func(t *testing.T) {
			b := onOne(t)
			r, holder := sendBehindLock(t, b, b.connect(b.proxy(`strategy = "verify"`).Addr), script)
			check(t, r.conn.(*net.TCPConn).CloseWrite())
			var seen []string
			for probes := 0; !slices.Contains(seen, "ReadyForQuery &{TxStatus:73}"); {
				reply, err := r.Receive()
				if err != nil {
					t.Fatalf("%v after %q", err, seen)
				}
				seen = append(seen, spell(reply))
				if _, probe := reply.(*pg.ParameterStatus); probe {
					probes++
				}
				if probes == 3 && holder.TxStatus() != 'I' {
					check(t, run(t, holder, "ROLLBACK"))
				}
			}
			if got := b.value("SELECT body FROM docs WHERE slug = 'ours'"); got != "new" {
				t.Errorf("the row has %q after %q", got, seen)
			}
		})
	}
}

// The server raises a timeout that expired between two messages on reading the second, here a Flush.
func TestATimeoutWithNoReplyOwedLeavesTheSessionInStep(t *testing.T) {
	const skip = "INSERT INTO docs (org_id, slug) VALUES ('us', 'ours') ON CONFLICT DO NOTHING"
	for name, rest := range map[string]messages{
		"an execution follows": append(namedRun(""), syncMessage),
		"a Query follows":      {query(skip), syncMessage},
	} {
		t.Run(name, func(t *testing.T) {
			b := onOne(t)
			var seen []string
			for _, addr := range []string{b.server.Addr, b.proxy("[limits]\ncatalog_ttl = \"1h\"").Addr} {
				conn := b.connect(addr)
				check(t, run(t, conn, "SET statement_timeout = 300"))
				eventually(t, "a run within the timeout", func() bool { return run(t, conn, skip) == nil })
				r := hijack(t, conn)
				r.Send(&pg.Parse{Query: skip})
				stop := make(chan struct{})
				flushing := flushUntil(r, stop)
				for line := ""; !strings.HasPrefix(line, "ErrorResponse 57014"); {
					reply, err := r.Receive()
					check(t, err)
					line = spell(reply)
				}
				close(stop)
				check(t, <-flushing)
				seen = append(seen, r.play(append(slices.Clone(rest), ready, query("RESET statement_timeout"))))
			}
			if seen[0] != seen[1] {
				t.Errorf("directly:\n%s\nthrough the proxy:\n%s", seen[0], seen[1])
			}
		})
	}
}

// flushUntil sends what is queued, and then one Flush after another.
func flushUntil(r *raw, stop <-chan struct{}) <-chan error {
	done := make(chan error, 1)
	err := r.Flush()
	go func() {
		for err == nil {
			select {
			case <-stop:
				done <- nil
				return
			case <-time.After(10 * time.Millisecond):
				_, err = io.WriteString(r.conn, "H\x00\x00\x00\x04")
			}
		}
		done <- err
	}()
	return done
}

func TestAServerThatNeverAnswersCountsAsDown(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	proxy := startProxy(t, listenerFor(silent.Addr().String()), "[limits]\nlogin_timeout = \"3s\"")
	_, err = pgconn.Connect(patience(t), "postgres://app@"+proxy.Addr+"/app?sslmode=disable")
	wantCode(t, err, "57P03", "cannot connect")
	wantMetric(t, proxy, 1, "upstream_errors_total", "stage=connect")
}
