package testbed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

func (s *Server) mysqlInit(data string) (*exec.Cmd, error) {
	settings := append(s.mysqlReleaseSettings(), "datadir="+data)
	if s.Release.Is("mariadb") {
		return s.withSettings("mariadb-install-db", append(settings, "skip-test-db", "skip-name-resolve")), nil
	}
	return s.withSettings("mysqld", append(settings, "initialize-insecure", "innodb-doublewrite=OFF")), nil
}

// mysqlReleaseSettings returns the settings that differ from one release to another.
func (s *Server) mysqlReleaseSettings() []string {
	switch {
	case s.Flavor.source().suite != "":
		// The server was built to find its messages and plugins under /usr.
		return []string{"innodb-log-file-size=16M", "basedir=" + filepath.Dir(s.bin)}
	case s.Release.Is("mariadb"):
		return []string{"innodb-log-file-size=16M"}
	case s.Release.Is("mysql<8"):
		// conda-forge's build does not find its own error messages.
		return []string{"innodb-log-file-size=16M", "lc-messages-dir=" + filepath.Join(s.bin, "..", "share", "mysql")}
	case s.Release.Is("mysql>=8.4<9"):
		return []string{"innodb-redo-log-capacity=64M", "loose-mysqlx=OFF", "loose-mysql-native-password=ON"}
	}
	return []string{"innodb-redo-log-capacity=64M", "loose-mysqlx=OFF"}
}

// withSettings returns a command for one of the server's programs, which reads no option file.
func (s *Server) withSettings(program string, settings []string) *exec.Cmd {
	cmd := exec.Command(s.Tool(program), "--no-defaults")
	for _, setting := range settings {
		cmd.Args = append(cmd.Args, "--"+setting)
	}
	return cmd
}

func (s *Server) mysqlCommand() (*exec.Cmd, error) {
	s.Socket = s.path("mysql.sock")
	settings := []string{
		"datadir=" + s.path("data"), "tmpdir=" + s.dir, "pid-file=" + s.path("mysql.pid"), "init-file=" + s.path("init.sql"),
		"bind-address=127.0.0.1", "port=" + s.port(), "socket=" + s.Socket, "skip-name-resolve",
		"ssl-cert=" + s.Certs.Cert, "ssl-key=" + s.Certs.Key, "ssl-ca=" + s.Certs.CA,
		"innodb-flush-log-at-trx-commit=2", "innodb-flush-method=nosync", "innodb-doublewrite=OFF", "innodb-use-native-aio=OFF",
		"innodb-stats-persistent=OFF", "skip-log-bin", "performance-schema=OFF", "character-set-server=utf8mb4",
		"max-connections=300", "max-allowed-packet=256M", "local-infile=ON",
	}
	cmd := s.withSettings(s.Flavor.source().program(), slices.Concat(settings, s.mysqlReleaseSettings(), s.opts.Settings))
	// Each node of a cluster creates its own login, before it can replicate anything.
	return cmd, writeFile(s.path("init.sql"), fmt.Sprintf(`SET sql_log_bin = OFF /*M! , wsrep_on = OFF */;
DROP USER IF EXISTS 'root'@'localhost';
CREATE USER IF NOT EXISTS '%[1]s'@'%%' IDENTIFIED BY '%[2]s';
GRANT ALL ON *.* TO '%[1]s'@'%%' WITH GRANT OPTION;
`, User, Password))
}
