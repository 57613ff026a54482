package cli

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var sqliteScripts = []string{"testdata/sqlite/*.txtar", "testdata/both/children.txtar"}

// TestScriptsOnAFile gives each script an empty SQLite file, whose path is DSN.
func TestScriptsOnAFile(t *testing.T) {
	p := sqliteParams(t, "file", func(env *testscript.Env) (func(string) error, error) {
		path := env.WorkDir + "/app data.db"
		env.Setenv("DSN", path)
		db, err := sql.Open("sqlite", path)
		if err != nil {
			return nil, err
		}
		env.Defer(func() { db.Close() })
		exec := func(script string) error {
			_, err := db.Exec(script)
			return err
		}
		return exec, exec("PRAGMA user_version = 1")
	})
	testscript.Run(t, p)
}

// TestScriptsOnSqld gives each script a server that asks for a token. DSN has none; TOKEN and the environment do.
func TestScriptsOnSqld(t *testing.T) {
	testbed.NewSqld(t, testbed.SqldOptions{}).Stop() // The test is skipped here if there is no sqld.
	p := sqliteParams(t, "sqld", func(env *testscript.Env) (func(string) error, error) {
		server, err := testbed.StartSqld(testbed.SqldOptions{Tokens: true})
		if err != nil {
			return nil, err
		}
		env.Defer(server.Stop)
		env.Setenv("DSN", server.URL)
		env.Setenv("UPSTREAM", server.Addr)
		env.Setenv("TOKEN", server.Token("{}"))
		env.Setenv("LIBSQL_AUTH_TOKEN", server.Token("{}"))
		return func(script string) error { return server.Exec(script) }, nil
	})
	testscript.Run(t, p)
}

// sqliteParams has the condition named true. open makes a script's database, and returns how to run SQL in it.
func sqliteParams(t *testing.T, condition string, open func(*testscript.Env) (func(string) error, error)) testscript.Params {
	type execKey struct{}
	p := params(t, nil, sqliteScripts...)
	p.Condition = func(name string) (bool, error) { return name == condition, nil }
	p.Setup = func(env *testscript.Env) error {
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		exec, err := open(env)
		env.Values[execKey{}] = exec
		return err
	}
	p.Cmds["sql"] = func(ts *testscript.TestScript, _ bool, args []string) {
		exec := ts.Value(execKey{}).(func(string) error)
		for statement := range strings.SplitSeq(ts.ReadFile(args[len(args)-1]), "\n\n") {
			ts.Check(exec(statement))
		}
	}
	return p
}
