package main

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// toolSeconds bounds the life of a tool, which is ended long before.
const toolSeconds = 3600

// A tool is pgbench or sysbench at work. It is paused by SIGSTOP, and logs each statement.
type tool struct {
	process *testbed.Process
	// dir holds a file log* for each thread.
	dir string
	// askToEnd makes the tool write out its logs and exit.
	askToEnd func() error
}

// awaitStatements waits until the tool has logged some. Both tools connect all their clients first.
func (t *tool) awaitStatements() error {
	return t.process.Await(func() error {
		paths, _ := filepath.Glob(filepath.Join(t.dir, "log*")) // The pattern is well formed.
		for _, path := range paths {
			info, err := os.Stat(path)
			if err == nil && info.Size() > 0 {
				return nil
			}
		}
		return errors.New("it has logged no statement")
	})
}

// A signal fails only if the tool has exited, and finish reports that.
func (t *tool) pause()  { _ = t.process.Signal(syscall.SIGSTOP) }
func (t *tool) resume() { _ = t.process.Signal(syscall.SIGCONT) }

func (t *tool) abandon() {
	t.process.Kill()
	_ = os.RemoveAll(t.dir) // Otherwise it goes with the sandbox.
}

func (t *tool) finish() ([]statement, error) {
	askErr := t.askToEnd()
	t.resume()
	if err := errors.Join(t.process.ExitError(), askErr); err != nil {
		return nil, fmt.Errorf("%w\n%.3000s", err, t.process.Log())
	}
	paths, err := filepath.Glob(filepath.Join(t.dir, "log*"))
	if err != nil {
		return nil, err
	}
	var log strings.Builder
	for _, path := range paths {
		part, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		log.Write(part)
	}
	return readLog(log.String())
}

// readLog takes lines as pgbench --log writes them: client, number, latency in
// microseconds, script, and the second and microsecond of the end.
func readLog(log string) ([]statement, error) {
	var statements []statement
	for line := range strings.Lines(log) {
		fields := strings.Fields(line)
		if len(fields) != 6 {
			return nil, fmt.Errorf("the log's line %q does not have six fields", line)
		}
		latency, latencyErr := strconv.ParseInt(fields[2], 10, 64)
		second, secondErr := strconv.ParseInt(fields[4], 10, 64)
		micro, microErr := strconv.ParseInt(fields[5], 10, 64)
		if err := errors.Join(latencyErr, secondErr, microErr); err != nil {
			return nil, fmt.Errorf("the log's line %q: %w", line, err)
		}
		statements = append(statements, statement{time.Unix(second, micro*1000), time.Duration(latency) * time.Microsecond})
	}
	return statements, nil
}

// pgbench runs a script, or with none what the flags say.
func pgbench(clients int, script string, flags ...string) generator {
	return func(s *stack, t *target, rows lane) (runner, error) {
		dir, err := os.MkdirTemp(s.sandbox.Dir, "pgbench")
		if err != nil {
			return nil, err
		}
		threads := min(clients, max(1, runtime.NumCPU()/2))
		cmd := exec.Command(s.server.Tool("pgbench"), flags...)
		cmd.Args = append(cmd.Args, "--no-vacuum", "--log", "--log-prefix="+filepath.Join(dir, "log"),
			fmt.Sprint("--client=", clients), fmt.Sprint("--jobs=", threads), fmt.Sprint("--time=", toolSeconds),
			fmt.Sprint("--define=lane=", rows.number), fmt.Sprint("--define=lanes=", rows.count))
		if script != "" {
			cmd.Args = append(cmd.Args, "--file=-")
			cmd.Stdin = strings.NewReader(script)
		}
		cmd.Args = append(cmd.Args, s.dsn(t))
		process, err := s.sandbox.Start(cmd, syscall.SIGKILL)
		if err != nil {
			return nil, err
		}
		// SIGALRM is how pgbench tells itself that its time is up.
		started := &tool{process, dir, func() error { return process.Signal(syscall.SIGALRM) }}
		return started, started.awaitStatements()
	}
}

//go:embed statement.lua
var statementScript []byte

// sysbench runs a statement as statement.lua describes.
func sysbench(threads int, statement string, flags ...string) generator {
	return func(s *stack, t *target, rows lane) (runner, error) {
		dir, err := os.MkdirTemp(s.sandbox.Dir, "sysbench")
		if err != nil {
			return nil, err
		}
		script := filepath.Join(dir, "statement.lua")
		err = errors.Join(os.WriteFile(script, statementScript, 0o644), os.WriteFile(filepath.Join(dir, "statement.sql"), []byte(statement), 0o644))
		if err != nil {
			return nil, err
		}
		host, port, _ := net.SplitHostPort(t.addr)
		cmd := exec.Command(s.loadTool, script, "--dir="+dir, fmt.Sprint("--lane=", rows.number), fmt.Sprint("--lanes=", rows.count),
			"--db-driver=mysql", "--mysql-host="+host, "--mysql-port="+port, "--mysql-db="+database,
			"--mysql-user="+testbed.User, "--mysql-password="+testbed.Password, fmt.Sprint("--mysql-ssl=", t.tls),
			"--mysql-ignore-errors=0", fmt.Sprint("--threads=", threads), fmt.Sprint("--time=", toolSeconds))
		cmd.Args = append(append(cmd.Args, flags...), "run")
		process, err := s.sandbox.Start(cmd, syscall.SIGKILL)
		if err != nil {
			return nil, err
		}
		started := &tool{process, dir, func() error { return os.WriteFile(filepath.Join(dir, "end"), nil, 0o644) }}
		return started, started.awaitStatements()
	}
}
