package cli

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

var update = flag.Bool("update", false, "rewrite the expected output in the scripts")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"fenceproxy": func() {
		os.Exit(Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}})
}

// TestScripts runs the scripts that need no server.
func TestScripts(t *testing.T) { testscript.Run(t, params(t, nil, "testdata/*.txtar")) }

// TestScriptsOnServers gives each script an empty database, with these variables:
// PROTOCOL, UPSTREAM, DATABASE, DSN, which has no password, and the files CA, CLIENT_CERT and CLIENT_KEY.
func TestScriptsOnServers(t *testing.T) {
	for _, flavor := range testbed.Flavors(t) {
		t.Run(string(flavor), func(t *testing.T) {
			server := testbed.New(t, flavor, testbed.Options{})
			testscript.Run(t, params(t, server, "testdata/both/*.txtar", "testdata/"+string(flavor.Protocol())+"/*.txtar"))
		})
	}
}

func params(t *testing.T, server *testbed.Server, patterns ...string) testscript.Params {
	p := testscript.Params{
		UpdateScripts: *update, RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": status, "expand": expand, "signal": sendSignal, "await": await,
			"sql": func(ts *testscript.TestScript, negated bool, args []string) { runSQL(ts, negated, args, server) },
		},
		Condition: func(name string) (bool, error) {
			// A condition is a protocol, or a range of releases such as postgres>=12.
			if server == nil || name == string(server.Flavor.Protocol()) {
				return server != nil, nil
			}
			return strings.ContainsAny(name, "<>") && server.Release.Is(name), nil
		},
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			for _, name := range []string{"LISTEN", "METRICS", "ADMIN"} {
				addr, err := testbed.FreeAddr()
				if err != nil {
					return err
				}
				env.Setenv(name, addr)
			}
			if server == nil {
				return nil
			}
			database := "db_" + strings.ReplaceAll(strings.TrimPrefix(filepath.Base(env.WorkDir), "script-"), "-", "_")
			protocol := server.Flavor.Protocol()
			env.Setenv("PROTOCOL", string(protocol))
			env.Setenv("UPSTREAM", server.Addr)
			env.Setenv("DATABASE", database)
			env.Setenv("CA", server.Certs.CA)
			env.Setenv("CLIENT_CERT", server.Certs.ClientCert)
			env.Setenv("CLIENT_KEY", server.Certs.ClientKey)
			env.Setenv("DSN", fmt.Sprintf("%s://%s@%s/%s", protocol, testbed.User, server.Addr, database))
			env.Setenv(map[policy.Protocol]string{policy.Postgres: "PGPASSWORD", policy.MySQL: "MYSQL_PWD"}[protocol], testbed.Password)
			return server.Exec("", "CREATE DATABASE "+database)
		},
	}
	for _, pattern := range patterns {
		files, err := filepath.Glob(pattern)
		testbed.Need(t, err)
		p.Files = append(p.Files, files...)
	}
	return p
}

// status N PROGRAM ARGS... runs a program that must exit with status N.
func status(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// expand FILE replaces the variables in a file.
func expand(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
}

// signal HUP|TERM signals the first background program.
func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.BackgroundCmds()[0].Process.Signal(map[string]os.Signal{"HUP": syscall.SIGHUP, "TERM": syscall.SIGTERM}[args[0]]))
}

// await PATH TEXT waits until that page of the metrics listener holds the text.
// await connection opens a client's connection, which stays silent until the script ends.
// await reader FIFO waits until a program has opened the FIFO, and then stays silent too.
func await(ts *testscript.TestScript, _ bool, args []string) {
	if args[0] == "reader" {
		fifo, err := os.OpenFile(ts.MkAbs(args[1]), os.O_WRONLY, 0)
		ts.Check(err)
		ts.Defer(func() { fifo.Close() })
		return
	}
	if args[0] == "connection" {
		conn, err := net.Dial("tcp", ts.Getenv("LISTEN"))
		ts.Check(err)
		ts.Defer(func() { conn.Close() })
		return
	}
	var page []byte
	for deadline := time.Now().Add(time.Minute); !strings.Contains(string(page), args[1]); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("the page is still:\n%s", page)
		}
		if response, err := http.Get("http://" + ts.Getenv("METRICS") + args[0]); err == nil {
			page, _ = io.ReadAll(response.Body) // a short page is tried again
			response.Body.Close()
		}
	}
}

// sql ADDRESS FILE runs the statements of a file, which blank lines divide, and prints any error to stderr.
func runSQL(ts *testscript.TestScript, negated bool, args []string, server *testbed.Server) {
	through := *server
	through.Addr = args[0]
	err := through.Exec(ts.Getenv("DATABASE"), strings.Split(strings.TrimSpace(ts.ReadFile(args[1])), "\n\n")...)
	if (err != nil) != negated {
		ts.Fatalf("got %v", err)
	}
	fmt.Fprintln(ts.Stderr(), err)
}
