package sqlitefence_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

const policyFile = "testdata/policy.toml"

func TestItBuildsWithNoCgoAndNoDriver(t *testing.T) {
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return string(output)
	}
	run("build", ".")
	dependencies := run("list", "-deps", ".")
	for _, unwanted := range []string{"pg_query", "jackc", "go-mysql", "mattn", "modernc"} {
		if strings.Contains(dependencies, unwanted) {
			t.Errorf("the package links %s", unwanted)
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	castInVisible := filepath.Join(t.TempDir(), "policy.toml")
	err := os.WriteFile(castInVisible, []byte("[fence]\ntenant_column = 'org_id'\n[[table]]\nname = 't'\nvisible = 'state::int = 1'"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ driver, file, want string }{
		{"sqlite", "testdata/absent.toml", "read the policy"},
		{"sqlite", castInVisible, "policy.toml:5: visible: not a condition on sqlite"},
		{"absent", policyFile, `unknown driver "absent"`},
	} {
		_, err = sqlitefence.Open(c.driver, ":memory:", c.file)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestARegistryServesOneOpenDatabaseAtATime(t *testing.T) {
	registry := prometheus.NewRegistry()
	open := func(r prometheus.Registerer) (*sql.DB, error) {
		return sqlitefence.Open("sqlite", ":memory:", policyFile, sqlitefence.WithMetrics(r))
	}
	first, err := open(registry)
	if err != nil {
		t.Fatal(err)
	}
	_, err = open(registry)
	if !errors.As(err, &prometheus.AlreadyRegisteredError{}) {
		t.Errorf("a second database got %v", err)
	}
	_ = first.Close()
	_, err = open(registry)
	if err != nil {
		t.Errorf("after Close: %v", err)
	}

	shared := prometheus.NewRegistry()
	for _, name := range []string{"crm", "billing"} {
		_, err = open(prometheus.WrapRegistererWith(prometheus.Labels{"database": name}, shared))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// An oldDriver says that its SQLite is 3.39.4.
type oldDriver struct{ sqlite.Driver }

type modernConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

type oldConn struct{ modernConn }

func (d *oldDriver) Open(dsn string) (driver.Conn, error) {
	conn, err := d.Driver.Open(dsn)
	if err != nil {
		return nil, err
	}
	return oldConn{conn.(modernConn)}, nil
}

func (c oldConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.modernConn.QueryContext(ctx, strings.ReplaceAll(query, "sqlite_version()", "'3.39.4'"), args)
}

func init() { sql.Register("old", &oldDriver{}) }

func TestAnOldSQLiteGetsOneClearError(t *testing.T) {
	db, err := sqlitefence.Open("old", ":memory:", policyFile)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	err = db.Ping()
	if err == nil || err.Error() != "fenceproxy needs SQLite 3.40 or later, and this is 3.39.4" {
		t.Errorf("got %v", err)
	}
}
