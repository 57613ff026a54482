package testbed

import (
	"os"
	"os/exec"
	"slices"
	"strings"
)

func (s *Server) postgresInit(data string) (*exec.Cmd, error) {
	password := s.path("password")
	cmd := exec.Command(s.Tool("initdb"), "--pgdata", data, "--username", User, "--pwfile", password,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync")
	return cmd, writeFile(password, Password)
}

func (s *Server) postgresCommand() (*exec.Cmd, error) {
	s.Socket = s.path(".s.PGSQL." + s.port())
	settings := []string{
		"listen_addresses=127.0.0.1", "port=" + s.port(), "unix_socket_directories=" + s.dir, "hba_file=" + s.path("hba.conf"),
		"ssl=on", "ssl_cert_file=" + s.Certs.Cert, "ssl_key_file=" + s.Certs.Key, "ssl_ca_file=" + s.Certs.CA,
		"fsync=off", "full_page_writes=off", "max_connections=300", "timezone=UTC",
	}
	if s.Release.Is("postgres>=11") {
		settings = append(settings, "jit=off")
	}
	cmd := exec.Command(s.Tool("postgres"), "-D", s.path("data"))
	for _, setting := range append(settings, s.opts.Settings...) {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	cmd.Env = append(os.Environ(), "LC_ALL=C") // macOS starts threads to look up any other, which the server forbids
	hba := slices.Concat(s.opts.HBA, []string{
		"local all all scram-sha-256",
		"host all all 127.0.0.0/8 scram-sha-256",
		"host replication all 127.0.0.0/8 scram-sha-256",
	})
	return cmd, writeFile(s.path("hba.conf"), strings.Join(hba, "\n")+"\n")
}
