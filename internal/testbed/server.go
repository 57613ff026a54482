package testbed

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	_ "github.com/go-sql-driver/mysql" // registers "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"

	"github.com/fenceproxy/fenceproxy/policy"
)

const startTimeout = 2 * time.Minute

// Options adds to a server's configuration.
type Options struct {
	// Settings are name=value, and override the testbed's own.
	Settings []string
	// HBA lines go ahead of the ones that ask everyone for a SCRAM password. PostgreSQL only.
	HBA []string
	// MemoryLimit caps the bytes of data that each of the server's processes may map. Zero is no cap.
	MemoryLimit int64
}

// A Server is a running database server with no fsync. It offers TLS, and does not require it.
type Server struct {
	Flavor  Flavor
	Release Release
	Addr    string // 127.0.0.1:port
	Socket  string // the path of its Unix socket
	Certs   Certs  // its own, and good for a proxy on this machine too

	bin     string // the directory of its client tools
	dir     string
	opts    Options
	sandbox *Sandbox
	process *Process
}

// Start installs a server if need be, starts it, and waits until it takes logins.
func Start(flavor Flavor, opts Options) (*Server, error) {
	bin, err := install(flavor)
	if err != nil {
		return nil, err
	}
	sandbox, err := NewSandbox()
	if err != nil {
		return nil, err
	}
	s := &Server{Flavor: flavor, bin: bin, dir: sandbox.Dir, opts: opts, sandbox: sandbox}
	if err := s.setUp(); err != nil {
		s.Stop()
		return nil, fmt.Errorf("start %s: %w", flavor, err)
	}
	return s, nil
}

func (s *Server) setUp() error {
	var err error
	s.Release, err = s.readRelease()
	if err != nil {
		return err
	}
	s.Certs, err = NewCerts(s.dir)
	if err != nil {
		return err
	}
	if err := errors.Join(handOver(s.Certs.Key), s.createData()); err != nil {
		return err
	}
	s.Addr, err = FreeAddr()
	if err != nil {
		return err
	}
	return s.Restart()
}

// readRelease asks the server's program for its version, which its settings depend on.
func (s *Server) readRelease() (Release, error) {
	source := s.Flavor.source()
	program := s.Tool(source.program())
	output, err := exec.Command(program, "--version").Output()
	if err != nil {
		return Release{}, fmt.Errorf("%s --version: %w", program, err)
	}
	// MySQL starts its answer with the program's path, which may have digits of its own.
	return Release{source.product, parseVersion(strings.TrimPrefix(string(output), program))}, nil
}

// Restart starts the server again on the same addresses and data, killing it first if it runs.
func (s *Server) Restart() error {
	s.Kill()
	command, crash := s.mysqlCommand, syscall.SIGKILL
	if s.Flavor.Protocol() == policy.Postgres {
		command, crash = s.postgresCommand, syscall.SIGQUIT // SIGKILL would leave its backends running
	}
	cmd, err := command()
	if err != nil {
		return err
	}
	if s.opts.MemoryLimit > 0 {
		cmd = withMemoryLimit(cmd, s.opts.MemoryLimit)
	}
	s.process, err = s.sandbox.Start(Unprivileged(cmd), crash)
	if err != nil {
		return err
	}
	return s.process.Await(func() error { return s.Exec("", "SELECT 1") })
}

func withMemoryLimit(cmd *exec.Cmd, bytes int64) *exec.Cmd {
	script := fmt.Sprintf(`ulimit -d %d && exec "$@"`, bytes/1024)
	limited := exec.Command("sh", append([]string{"-c", script, "sh"}, cmd.Args...)...)
	limited.Env = cmd.Env
	return limited
}

// Kill crashes the server. What it had acknowledged is there after Restart.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Stop kills the server and removes its files.
func (s *Server) Stop() { s.sandbox.Close() }

// PID returns the id of the server's first process.
func (s *Server) PID() int { return s.process.Pid }

// Log returns what the server has logged since it last started.
func (s *Server) Log() string { return s.process.Log() }

// Tool returns the path of a program that came with the server, such as psql, pgbench, mysql or mysqldump.
func (s *Server) Tool(name string) string {
	path := filepath.Join(s.bin, name)
	if _, err := os.Stat(path); err != nil {
		return cmp.Or(lookPath(name), path)
	}
	return path
}

// Listener returns a [[listener]] section for this server on a free port. More of its keys may follow.
func (s *Server) Listener() string {
	return fmt.Sprintf("[[listener]]\nprotocol = %q\nlisten = \"127.0.0.1:0\"\nupstream = %q\n", s.Flavor.Protocol(), s.Addr)
}

// Driver returns the name of the server's database/sql driver.
func (s *Server) Driver() string {
	if s.Flavor.Protocol() == policy.Postgres {
		return "pgx"
	}
	return "mysql"
}

// DSN returns what Driver needs to log in as User at a host:port, with no TLS.
// The database may be empty. Further parameters can be appended after an "&".
func (s *Server) DSN(addr, database string) string {
	if s.Flavor.Protocol() == policy.Postgres {
		return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", User, Password, addr, cmp.Or(database, "postgres"))
	}
	return fmt.Sprintf("%s:%s@tcp(%s)/%s?tls=false", User, Password, addr, database)
}

// Exec runs statements in order, on a direct connection of their own. The database may be empty.
func (s *Server) Exec(database string, statements ...string) error {
	db, err := sql.Open(s.Driver(), s.DSN(s.Addr, database))
	if err != nil {
		return err
	}
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			return fmt.Errorf("%.200s: %w", statement, err)
		}
	}
	return nil
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

// createData copies a cached data directory, since making one takes seconds.
func (s *Server) createData() error {
	initialize := s.mysqlInit
	if s.Flavor.Protocol() == policy.Postgres {
		initialize = s.postgresInit
	}
	program, err := os.Stat(s.Tool(s.Flavor.source().program()))
	if err != nil {
		return err
	}
	name := fmt.Sprintf("data-%s-%x-%x", s.Flavor, program.Size(), program.ModTime().Unix())
	template, err := cached(name, func(dir string) error {
		if err := errors.Join(os.Mkdir(dir, 0o755), handOver(dir)); err != nil {
			return err
		}
		cmd, err := initialize(filepath.Join(dir, "data"))
		if err != nil {
			return err
		}
		cmd.Dir = dir
		return run(Unprivileged(cmd))
	})
	if err != nil {
		return err
	}
	return run(exec.Command("cp", "-pR", filepath.Join(template, "data"), s.path("data")))
}
