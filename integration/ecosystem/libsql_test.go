package ecosystem_test

import (
	"bufio"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/tursodatabase/libsql-client-go/libsql" // registers "libsql"

	"github.com/fenceproxy/fenceproxy/internal/libsqlsession"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A libsqlApp saves a contact as the tenant "us", in each of the ways that its library offers.
// A call answers "ok" and what it returned, or "duplicate" for a unique violation.
type libsqlApp struct {
	calls []string
	call  func(name string, id int, email string) string
}

// libsqlScript starts an app that prints the names of its calls, and then answers each line "call id email" with one line.
func libsqlScript(t *testing.T, modules, name, url string) libsqlApp {
	cmd := exec.Command("node", "testdata/libsql/apps.js", name, url)
	cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	lines := bufio.NewScanner(out)
	next := func() string {
		if !lines.Scan() {
			t.Fatal("the app has stopped")
		}
		return lines.Text()
	}
	return libsqlApp{strings.Fields(next()), func(name string, id int, email string) string {
		_, err := fmt.Fprintln(in, name, id, email)
		check(t, err)
		return next()
	}}
}

func libsqlGoApp(t *testing.T, url string) libsqlApp {
	db, err := sql.Open("libsql", url)
	check(t, err)
	t.Cleanup(func() { db.Close() })
	const row = " INTO contacts (org_id, email, title) VALUES ('us', ?, 'new')"
	const upsert = "INSERT" + row + " ON CONFLICT (email) DO UPDATE SET title = excluded.title"
	statements := map[string]string{"upsert": upsert, "replace": "REPLACE" + row, "ignore": "INSERT OR IGNORE" + row}
	save := func(name, email string) (sql.Result, error) {
		if name != "transaction" {
			return db.Exec(statements[name], email)
		}
		tx, err := db.Begin()
		check(t, err)
		defer func() { _ = tx.Rollback() }()
		prepared, err := tx.Prepare(upsert)
		check(t, err)
		defer prepared.Close()
		_, err = prepared.Exec("second")
		check(t, err)
		result, err := prepared.Exec(email)
		if err != nil {
			return nil, err
		}
		return result, tx.Commit()
	}
	return libsqlApp{[]string{"upsert", "replace", "ignore", "transaction"}, func(name string, _ int, email string) string {
		result, err := save(name, email)
		if err != nil && strings.Contains(err.Error(), "UNIQUE constraint failed: contacts.email") {
			return "duplicate"
		}
		check(t, err)
		changed, err := result.RowsAffected()
		check(t, err)
		return fmt.Sprint("ok ", changed)
	}}
}

// installLibSQLClients returns the directory of Node's modules.
func installLibSQLClients(t *testing.T) string {
	cache, err := os.UserCacheDir()
	check(t, err)
	dir := filepath.Join(cache, "fenceproxy", "orms-libsql")
	npm, err := testbed.Program("npm", "npm")
	check(t, err)
	manifest, err := os.ReadFile("testdata/libsql/package.json")
	check(t, err)
	check(t, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "package.json"), manifest, 0o644)))
	mustRun(t, exec.Command(npm, "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund"))
	return filepath.Join(dir, "node_modules")
}

func TestORMsOnLibSQL(t *testing.T) {
	if !*orms {
		t.Skip("make test-orms runs it")
	}
	server := testbed.NewSqld(t, testbed.SqldOptions{})
	modules := installLibSQLClients(t)
	check(t, server.Exec("CREATE TABLE contacts (id INTEGER PRIMARY KEY, org_id TEXT, email TEXT UNIQUE, title TEXT)"))
	proxy := testbed.StartProxy(t, server.Listener()+"[fence]\ntenant_column = 'org_id'", testbed.Handlers{policy.LibSQL: libsqlsession.New()})
	for _, scheme := range []string{"http", "ws"} {
		for _, name := range []string{"client", "drizzle", "kysely", "libsql-client-go"} {
			t.Run(scheme+"/"+name, func(t *testing.T) {
				start := func(addr string) libsqlApp {
					if name == "libsql-client-go" {
						return libsqlGoApp(t, scheme+"://"+addr)
					}
					return libsqlScript(t, modules, name, scheme+"://"+addr)
				}
				direct, fenced := start(server.Addr), start(proxy.Addr)
				for _, call := range direct.calls {
					t.Run(call, func(t *testing.T) { compareLibSQLCall(t, server, direct, fenced, call) })
				}
			})
		}
	}
}

func compareLibSQLCall(t *testing.T, server *testbed.Sqld, direct, fenced libsqlApp, call string) {
	const theirs, ours = "1,them,theirs,private", " 2,us,ours,old"
	db, err := sql.Open("libsql", server.URL)
	check(t, err)
	defer db.Close()
	try := func(a libsqlApp, id int, email string) (answer, rows string) {
		check(t, server.Exec("DELETE FROM contacts; INSERT INTO contacts VALUES (1, 'them', 'theirs', 'private'), (2, 'us', 'ours', 'old')"))
		answer = a.call(call, id, email)
		check(t, db.QueryRow("SELECT group_concat(concat_ws(',', id, org_id, email, title), ' ') FROM contacts").Scan(&rows))
		return answer, rows
	}
	// Directly, a call that ignores duplicates does its harm by reporting success.
	answer, rows := try(direct, 1, "theirs")
	if !strings.HasPrefix(answer, "ok") || call != "ignore" && strings.Contains(rows, theirs) {
		t.Errorf("directly it does no harm: %s, %s", answer, rows)
	}
	answer, rows = try(fenced, 1, "theirs")
	if answer != "duplicate" || rows != theirs+ours {
		t.Errorf("on a foreign row: %s, %s", answer, rows)
	}
	for id, email := range map[int]string{2: "ours", 9: "fresh"} {
		wantAnswer, wantRows := try(direct, id, email)
		answer, rows = try(fenced, id, email)
		if answer != wantAnswer || rows != wantRows || !strings.HasPrefix(answer, "ok") {
			t.Errorf("on the row %q:\n got %s, %s\nwant %s, %s", email, answer, rows, wantAnswer, wantRows)
		}
	}
}
