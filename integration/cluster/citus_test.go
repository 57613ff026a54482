package cluster_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Row 1 is foreign and row 2 is the caller's. The source holds a fresh key and the foreign one.
const citusRows = `TRUNCATE docs, incoming;
INSERT INTO docs VALUES (1, 'them', 'private'), (2, 'us', 'old');
INSERT INTO incoming VALUES (7, 'us', 'new'), (1, 'us', 'new')`

const mergeBody = " ON CONFLICT (id) DO UPDATE SET body = excluded.body"

// Each of these meets the foreign row.
var citusCrossings = map[string]string{
	"one row":                   "INSERT INTO docs VALUES (1, 'us', 'new')" + mergeBody,
	"a batch":                   "INSERT INTO docs VALUES (7, 'us', 'new'), (2, 'us', 'new'), (1, 'us', 'new')" + mergeBody,
	"a query":                   "INSERT INTO docs SELECT * FROM incoming" + mergeBody,
	"no tenant":                 "INSERT INTO docs VALUES (1, NULL, 'new')" + mergeBody,
	"a condition that is false": "INSERT INTO docs VALUES (7, 'us', 'new'), (1, 'us', 'new')" + mergeBody + " WHERE false",
}

// None of these writes it. On Citus a skip cannot be judged, so DO NOTHING runs as sent.
var citusOwnWrites = map[string]string{
	"one row":    "INSERT INTO docs VALUES (2, 'us', 'new')" + mergeBody + " RETURNING *",
	"a batch":    "INSERT INTO docs VALUES (7, 'us', 'new'), (2, 'us', 'new')" + mergeBody,
	"a query":    "INSERT INTO docs SELECT * FROM incoming WHERE id <> 1" + mergeBody,
	"DO NOTHING": "INSERT INTO docs VALUES (7, 'us', 'new'), (2, 'us', 'new') ON CONFLICT (id) DO NOTHING",
	"a skip":     "INSERT INTO docs VALUES (7, 'us', 'new'), (1, 'us', 'new') ON CONFLICT (id) DO NOTHING",
	"every column": "INSERT INTO docs VALUES (2, 'us', 'new')" + mergeBody +
		", id = excluded.id, org_id = excluded.org_id",
}

type citus struct {
	config *pgconn.Config
	admin  *pgconn.PgConn
}

// An outcome is a statement's answer, and the rows that it leaves.
type outcome struct{ code, answer, rows string }

// TestCitus needs a login that may create a schema on a coordinator with no TLS. Neither Debian nor conda-forge has Citus.
func TestCitus(t *testing.T) {
	url := os.Getenv("FENCEPROXY_CITUS")
	if url == "" {
		t.Skip("set FENCEPROXY_CITUS to the URL of a Citus coordinator, such as postgres://app:app@127.0.0.1:5432/app")
	}
	for name, distribute := range map[string]string{
		"distributed": "SELECT create_distributed_table('docs', 'id'), create_distributed_table('incoming', 'id')",
		"reference":   "SELECT create_reference_table('docs'), create_reference_table('incoming')",
	} {
		t.Run(name, func(t *testing.T) {
			c := openCitus(t, url, distribute)
			t.Run("observe", c.testObserve)
			for _, strategy := range strategies {
				t.Run(strategy, func(t *testing.T) { c.testEnforce(t, strategy) })
			}
		})
	}
}

func (c *citus) testEnforce(t *testing.T, strategy string) {
	proxied := c.connect(t, "strategy", strategy)
	violation := c.try(t, c.admin, "INSERT INTO docs VALUES (1, 'us', 'new')")
	for name, sql := range citusCrossings {
		if direct := c.try(t, c.admin, sql); direct.code != "" || direct.rows == violation.rows {
			t.Errorf("%s proves nothing, since directly it gives %v", name, direct)
		}
		// Citus names a shard's constraint, so only the code is compared.
		got := c.try(t, proxied, sql)
		if got.code != "23505" || got.rows != violation.rows || strings.Contains(got.answer, "private") {
			t.Errorf("%s on a foreign row:\n got %v\nwant %v", name, got, violation)
		}
	}
	c.compare(t, proxied, citusOwnWrites)
}

func (c *citus) testObserve(t *testing.T) {
	proxied := c.connect(t, "mode", "observe")
	c.compare(t, proxied, citusCrossings)
	c.compare(t, proxied, citusOwnWrites)
}

func (c *citus) compare(t *testing.T, proxied *pgconn.PgConn, statements map[string]string) {
	for _, sql := range statements {
		got, want := c.try(t, proxied, sql), c.try(t, c.admin, sql)
		if got != want || want.code != "" {
			t.Errorf("%s:\n got %v\nwant %v", sql, got, want)
		}
	}
}

// openCitus makes the tables in a schema of their own, which goes with the test.
func openCitus(t *testing.T, url, distribute string) *citus {
	config, err := pgconn.ParseConfig(url)
	check(t, err)
	schema := "fenceproxy_" + strings.ToLower(rand.Text())
	config.RuntimeParams["search_path"] = schema
	config.TLSConfig, config.Fallbacks = nil, nil
	c := &citus{config: config, admin: connectTo(t, config)}
	c.exec(t, "CREATE SCHEMA "+schema)
	t.Cleanup(func() { check(t, c.admin.Exec(context.Background(), "DROP SCHEMA "+schema+" CASCADE").Close()) })
	c.exec(t, "CREATE TABLE docs (id int PRIMARY KEY, org_id text, body text); CREATE TABLE incoming (LIKE docs)")
	c.exec(t, distribute)
	return c
}

// connect goes through a new proxy whose [fence] has the key.
func (c *citus) connect(t *testing.T, key, value string) *pgconn.PgConn {
	upstream := net.JoinHostPort(c.config.Host, strconv.Itoa(int(c.config.Port)))
	listener := fmt.Sprintf("[[listener]]\nprotocol = \"postgres\"\nlisten = \"127.0.0.1:0\"\nupstream = %q", upstream)
	addr, err := net.ResolveTCPAddr("tcp", startProxy(t, listener, key, value).Addr)
	check(t, err)
	config := c.config.Copy()
	config.Host, config.Port = addr.IP.String(), uint16(addr.Port)
	return connectTo(t, config)
}

func connectTo(t *testing.T, config *pgconn.Config) *pgconn.PgConn {
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (c *citus) exec(t *testing.T, sql string) {
	t.Helper()
	check(t, c.admin.Exec(t.Context(), sql).Close())
}

// try runs a statement on fresh rows.
func (c *citus) try(t *testing.T, conn *pgconn.PgConn, sql string) outcome {
	c.exec(t, citusRows)
	result := conn.ExecParams(t.Context(), sql, nil, nil, nil, nil).Read()
	o := outcome{answer: fmt.Sprintf("%s %s", result.CommandTag, result.Rows)}
	if serverError, ok := errors.AsType[*pgconn.PgError](result.Err); ok {
		o.code, o.answer = serverError.Code, fmt.Sprintf("%+v", *serverError)
	} else {
		check(t, result.Err)
	}
	stored := c.admin.ExecParams(t.Context(), "SELECT * FROM docs ORDER BY id", nil, nil, nil, nil).Read()
	check(t, stored.Err)
	o.rows = fmt.Sprintf("%s", stored.Rows)
	return o
}
