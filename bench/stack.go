package main

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A stack is one protocol's server, and the means to put proxies in front of it.
type stack struct {
	*options
	protocol       policy.Protocol
	server         *testbed.Server
	sandbox        *testbed.Sandbox
	serverPID      int
	upstream       string // the server's address, or that of the relay which delays it
	peer, loadTool string // the paths of PgBouncer or HAProxy, and of sysbench
}

// A target is an address to put load on.
type target struct {
	name, addr string
	tls        bool
	process    *testbed.Process // nil for the server itself
	pprof      string           // the address of fenceproxy's profiles
}

func (t *target) stop() {
	if t != nil && t.process != nil {
		t.process.Kill()
	}
}

func newStack(protocol policy.Protocol, opts *options) (s *stack, err error) {
	s = &stack{options: opts, protocol: protocol}
	if opts.flavors[protocol].Protocol() != protocol {
		return nil, fmt.Errorf("%s is not a %s server", opts.flavors[protocol], protocol)
	}
	settings := []string{fmt.Sprint("max_connections=", opts.idle+100)}
	if protocol == policy.Postgres {
		settings = append(settings, "shared_buffers=256MB", "max_wal_size=4GB")
		s.peer, err = testbed.Program("pgbouncer", "pgbouncer")
	} else {
		settings = append(settings, "innodb-buffer-pool-size=512M", "loose-innodb-log-file-size=512M")
		s.peer, err = testbed.Program("haproxy", "haproxy")
		if err == nil {
			s.loadTool, err = testbed.Program("sysbench", "sysbench")
		}
	}
	if err != nil {
		return nil, err
	}
	s.server, err = testbed.Start(opts.flavors[protocol], testbed.Options{Settings: settings})
	if err != nil {
		return nil, err
	}
	s.serverPID, s.upstream = s.server.PID(), s.server.Addr
	s.sandbox, err = testbed.NewSandbox()
	if err != nil {
		s.server.Stop()
		return nil, err
	}
	if err := s.fill(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stack) fill() error {
	if err := errors.Join(s.server.Exec("", "CREATE DATABASE "+database), s.server.Exec(database, schemas[s.protocol]...)); err != nil {
		return err
	}
	if s.protocol == policy.Postgres {
		_, err := output(exec.Command(s.server.Tool("pgbench"), "--initialize", "--quiet", s.server.DSN(s.server.Addr, database)))
		// Given the password and not its SCRAM secret, PgBouncer would derive that at each login.
		users, usersErr := output(exec.Command(s.server.Tool("psql"), "-XAt", s.server.DSN(s.server.Addr, database),
			"-c", `SELECT format('"%s" "%s"', usename, passwd) FROM pg_shadow`))
		return errors.Join(err, usersErr, s.write("users", users))
	}
	var err error
	certs := s.server.Certs
	// sysbench looks for these very names in its working directory.
	for name, path := range map[string]string{"cacert.pem": certs.CA, "client-cert.pem": certs.ClientCert, "client-key.pem": certs.ClientKey} {
		err = errors.Join(err, os.Symlink(path, filepath.Join(s.sandbox.Dir, name)))
	}
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%.3000s", filepath.Base(cmd.Path), err, text)
	}
	return string(text), nil
}

// timePing returns the median time of a round trip to the server at addr.
func (s *stack) timePing(addr string) (micros float64, err error) {
	db, err := sql.Open(s.server.Driver(), s.server.DSN(addr, database))
	if err != nil {
		return 0, err
	}
	defer db.Close()
	return medianTime(db.Ping)
}

func (s *stack) close() {
	s.sandbox.Close()
	s.server.Stop()
}

func (s *stack) write(name, text string) error {
	return os.WriteFile(filepath.Join(s.sandbox.Dir, name), []byte(text), 0o644)
}

func (s *stack) dsn(t *target) string {
	dsn := s.server.DSN(t.addr, database)
	if t.tls {
		return strings.NewReplacer("sslmode=disable", "sslmode=require&channel_binding=disable", "tls=false", "tls=skip-verify").Replace(dsn)
	}
	return dsn
}

func (s *stack) exec(t *target, statement string) error {
	db, err := sql.Open(s.server.Driver(), s.dsn(t))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}

func (s *stack) startPeer(tls bool) (*target, error) {
	addr, err := testbed.FreeAddr()
	if err != nil {
		return nil, err
	}
	t := &target{name: filepath.Base(s.peer), addr: addr, tls: tls}
	cmd := exec.Command(s.peer, "-f", "peer.conf")
	config := fmt.Sprintf("global\n maxconn %d\nlisten mysql\n mode tcp\n bind %s\n server db %s\n"+
		" timeout connect 10s\n timeout client 1h\n timeout server 1h\n", s.idle+100, addr, s.upstream)
	if s.protocol == policy.Postgres {
		cmd = exec.Command(s.peer, "peer.conf")
		config = s.pgbouncerConfig(t)
	}
	if err := s.write("peer.conf", config); err != nil {
		return nil, err
	}
	t.process, err = s.sandbox.Start(testbed.Unprivileged(cmd), syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	return t, t.process.Await(func() error { return s.exec(t, "SELECT 1") })
}

func (s *stack) pgbouncerConfig(t *target) string {
	host, port, _ := net.SplitHostPort(t.addr)
	serverHost, serverPort, _ := net.SplitHostPort(s.upstream)
	config := fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = session
default_pool_size = %d
max_client_conn = %[5]d
log_connections = 0
log_disconnections = 0
`, serverHost, serverPort, host, port, s.idle+50)
	if !t.tls {
		return config + "server_tls_sslmode = disable\n"
	}
	return config + fmt.Sprintf(`client_tls_sslmode = require
client_tls_cert_file = %s
client_tls_key_file = %s
server_tls_sslmode = verify-ca
server_tls_ca_file = %s
`, s.server.Certs.Cert, s.server.Certs.Key, s.server.Certs.CA)
}

func (s *stack) startProxy(binary string, strategy policy.Strategy, tls bool) (*target, error) {
	addr, addrErr := testbed.FreeAddr()
	pprof, pprofErr := testbed.FreeAddr()
	if err := errors.Join(addrErr, pprofErr); err != nil {
		return nil, err
	}
	t := &target{name: filepath.Base(binary) + " " + string(strategy), addr: addr, tls: tls, pprof: pprof}
	text := fmt.Sprintf("[[listener]]\nprotocol = %q\nlisten = %q\nupstream = %q\n", s.protocol, addr, s.upstream)
	if tls {
		certs := s.server.Certs
		text += fmt.Sprintf("tls = 'require'\ntls_cert = %q\ntls_key = %q\nupstream_ca = %q\n", certs.Cert, certs.Key, certs.CA)
	}
	text += fmt.Sprintf("[fence]\ntenant_column = 'org_id'\nstrategy = %q\n[limits]\nconnections = %d\n", strategy, s.idle+100)
	text += "[[table]]\nname = 'members'\nparent = 'team_id'\n"
	var err error
	t.process, err = s.sandbox.Serve(binary, text, "--pprof", pprof)
	if err != nil {
		return nil, err
	}
	// A figure is worth nothing unless the fence was up.
	for _, foreign := range []string{contactUpsert(s.protocol, "1, 2, 0"), memberUpsert(s.protocol, "1, 2, 0")} {
		err = s.exec(t, foreign)
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), "duplicate") {
			return t, errors.Join(errors.New("the proxy did not answer a foreign upsert with a unique violation"), err)
		}
	}
	return t, nil
}
