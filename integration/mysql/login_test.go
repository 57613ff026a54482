package mysql_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func listener(listen, upstream string, keys ...string) string {
	return fmt.Sprintf("[[listener]]\nprotocol = 'mysql'\nlisten = %q\nupstream = %q\n%s\n", listen, upstream, strings.Join(keys, "\n"))
}

func certificateKeys(server *testbed.Server) string {
	return fmt.Sprintf("tls_cert = %q\ntls_key = %q", server.Certs.Cert, server.Certs.Key)
}

// tool runs one of the server's own programs against an address, which may be a socket's path.
func tool(t *testing.T, server *testbed.Server, name, addr, user string, input string, args ...string) (string, error) {
	t.Helper()
	where := []string{"--socket=" + addr}
	if host, port, isTCP := strings.Cut(addr, ":"); isTCP {
		where = []string{"--host=" + host, "--port=" + port}
	}
	cmd := exec.CommandContext(t.Context(), server.Tool(name), append(append([]string{"--no-defaults", "--user=" + user}, where...), args...)...)
	var out, stderr bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"MYSQL_PWD=" + user}, strings.NewReader(input), &out, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, &stderr)
	}
	return strings.TrimSpace(out.String()), nil
}

// Each login is of a user that the server has not cached, so that MySQL wants the password itself.
func TestLoginsUnderEveryPairOfLegs(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		plugins := []string{"WITH caching_sha2_password", "WITH sha256_password", "WITH mysql_native_password"}
		legs := []string{"plain", "tls", "socket"}
		switch {
		case b.isMariaDB():
			plugins = []string{""}
		case server.Release.Is("mysql<8"):
			// conda-forge's 5.7 is built with yaSSL, which has neither TLS 1.2 nor the RSA exchange of sha256_password.
			plugins, legs = plugins[2:], []string{"plain", "socket"}
		case server.Release.Is("mysql>=9"):
			plugins = plugins[:2]
		}
		users := 0
		for _, far := range legs {
			for _, near := range legs {
				listen, upstream, keys := "127.0.0.1:0", server.Addr, []string{}
				switch near {
				case "tls":
					keys = append(keys, certificateKeys(server))
				case "socket":
					listen = filepath.Join(t.TempDir(), "s")
				}
				switch far {
				case "tls":
					keys = append(keys, fmt.Sprintf("upstream_tls = 'verify-full'\nupstream_ca = %q", server.Certs.CA))
				case "socket":
					upstream = server.Socket
				}
				proxy := startProxy(t, listener(listen, upstream, keys...)+fence)
				dsn := map[string]string{"plain": "tcp(%s)/", "tls": "tcp(%s)/?tls=skip-verify", "socket": "unix(%s)/"}[near]
				for _, plugin := range plugins {
					newUser := func() string {
						users++
						name := fmt.Sprintf("%s_%d", b.database, users)
						b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED %[2]s BY '%[1]s'", name, plugin))
						return name
					}
					ping := func(name, password string) error {
						db, err := sql.Open("mysql", name+":"+password+"@"+fmt.Sprintf(dsn, proxy.Addr))
						must(t, err)
						defer db.Close()
						return db.PingContext(t.Context())
					}
					name := newUser()
					// go-sql-driver sends sha256_password's in the clear on a socket, which the server refuses too.
					if near != "socket" || !strings.Contains(plugin, "sha256") {
						if err := ping(name, "wrong"); codeOf(err) != mysql.ER_ACCESS_DENIED_ERROR {
							t.Errorf("%s to %s %s, wrong password: %v", near, far, plugin, err)
						}
						for range 2 {
							if err := ping(name, name); err != nil {
								t.Errorf("%s to %s %s, go-sql-driver: %v", near, far, plugin, err)
							}
						}
					}
					options := []string{"-N"}
					if near == "socket" && server.Release.Is("mariadb>=11.4") {
						options = append(options, "--skip-ssl") // On a socket this client demands TLS, which the listener does not offer.
					}
					cipher, err := tool(t, server, "mysql", proxy.Addr, newUser(), "SHOW STATUS LIKE 'Ssl_cipher'", options...)
					if err != nil || (cipher != "Ssl_cipher") != (far == "tls") {
						t.Errorf("%s to %s %s, the server's client: %q, %v", near, far, plugin, cipher, err)
					}
				}
			}
		}
	})
}

func TestTLSThatCannotBeHadSaysWhy(t *testing.T) {
	server := testbed.Shared(t, testbed.MariaDB)
	other, err := testbed.NewCerts(t.TempDir())
	must(t, err)
	for want, keys := range map[string]string{
		`tls = "require"`:   "tls = 'require'\n" + certificateKeys(server),
		"unknown authority": fmt.Sprintf("upstream_tls = 'verify-full'\nupstream_ca = %q", other.CA),
	} {
		proxy := startProxy(t, server.Listener()+keys+"\n"+fence)
		if err := server.Open(t, proxy.Addr, "").PingContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

const fromAfar = "PROXY TCP4 192.0.2.1 127.0.0.1 40000 3306\r\n"

func TestLoginWithNoPasswordIsForLocalClients(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		open, closed := b.nativeUser("open"), b.nativeUser("closed")
		b.admin("ALTER USER " + open + " IDENTIFIED BY ''")
		const trusts = "proxy_protocol = ['127.0.0.0/8']\n"
		strict, lax := startProxy(t, server.Listener()+trusts+fence), startProxy(t, server.Listener()+trusts+"passwordless = 'any'\n"+fence)
		login := func(code uint16, addr, header, user, password string) *raw {
			t.Helper()
			r := dialRaw(t, addr, header)
			r.want(code, r.login(user, password, b.database, 0))
			return r
		}
		login(0, b.proxy.Addr, "", open, "")
		login(0, lax.Addr, fromAfar, open, "")
		login(mysql.ER_ACCESS_DENIED_ERROR, strict.Addr, fromAfar, open, "")
		r := login(0, strict.Addr, fromAfar, closed, closed)
		r.send(mysql.COM_CHANGE_USER, fmt.Appendf(nil, "%s\x00\x00\x00\x2d\x00mysql_native_password\x00", open))
		r.want(mysql.ER_ACCESS_DENIED_ERROR, r.finishLogin(""))
	})
}

func TestSocketAuthenticationIsNotLentToStrangers(t *testing.T) {
	server := testbed.New(t, testbed.MariaDB, testbed.Options{})
	me, err := user.Current()
	must(t, err)
	must(t, server.Exec("", fmt.Sprintf("CREATE OR REPLACE USER '%s'@localhost IDENTIFIED VIA unix_socket", me.Username)))
	proxy := startProxy(t, listener("127.0.0.1:0", server.Socket, "proxy_protocol = ['127.0.0.0/8']")+fence)
	for header, code := range map[string]uint16{fromAfar: mysql.ER_ACCESS_DENIED_ERROR, "PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n": 0} {
		r := dialRaw(t, proxy.Addr, header)
		r.want(code, r.login(me.Username, "anything", "", 0))
	}
}

func TestGrantsDoNotBlindTheFence(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin("CREATE VIEW shown AS SELECT * FROM items", "CREATE VIEW blind AS SELECT id, note FROM items", "CREATE TABLE tags (id int PRIMARY KEY)")
		as := func(name string, grants ...string) *sql.Conn {
			name += "_" + b.database
			b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[1]s'", name))
			for _, grant := range grants {
				b.admin("GRANT " + grant + " TO " + name)
			}
			return connect(t, fmt.Sprintf("%[1]s:%[1]s@tcp(%s)/%s", name, b.proxy.Addr, b.database))
		}
		const byID = "INSERT INTO %s (id, note) VALUES (1, 'x') ON DUPLICATE KEY UPDATE note = 'x'"

		updated := "note"
		if b.isMariaDB() {
			updated = "org, sku, note" // MariaDB asks for UPDATE on each inserted column.
		}
		narrow := as("narrow", "SELECT (org, sku, note), INSERT (org, sku, note), UPDATE ("+updated+") ON items")
		b.expect(narrow, 0, merge)
		b.expect(narrow, duplicate, steal)

		blind := as("blind", "SELECT (id, note), INSERT (id, note), UPDATE (id, note) ON items", "INSERT, DELETE ON tags")
		b.expect(blind, unsupported, fmt.Sprintf(byID, "items"))
		b.expect(blind, 0, "REPLACE tags VALUES (1)")

		viewer := as("viewer", "SELECT, INSERT, UPDATE ON shown", "SELECT, INSERT, UPDATE ON blind")
		b.expect(viewer, duplicate, fmt.Sprintf(byID, "shown"))
		b.expect(viewer, 0, strings.Replace(merge, "items", "shown", 1))
		b.expect(viewer, unsupported, fmt.Sprintf(byID, "blind"))
		b.expect(viewer, mysql.ER_TABLEACCESS_DENIED_ERROR, steal)

		writer := as("writer", "INSERT, UPDATE ON items")
		if b.isMariaDB() {
			b.expect(writer, mysql.ER_COLUMNACCESS_DENIED_ERROR, fmt.Sprintf(byID, "items"))
		} else {
			b.expect(writer, unsupported, fmt.Sprintf(byID, "items")) // The rejection names the missing grant.
		}
		b.expect(writer, 0, "INSERT IGNORE items (id, org) VALUES (2, 'red')")
		b.untouched()
	})
}
