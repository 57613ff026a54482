package apps_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A site is one installation of an app.
type site struct {
	root     string // under which its packages are unpacked
	dir      string // for its own files
	server   *testbed.Server
	addr     string // of the server, or of a proxy
	database string
}

// unpack returns a directory with the files of Debian's packages. Installing them would start a web server.
func unpack(t *testing.T, packages ...string) string {
	cache, err := os.UserCacheDir()
	check(t, err)
	root := filepath.Join(cache, "fenceproxy", "apps", packages[0])
	_, err = os.Stat(root)
	if err == nil {
		return root
	}
	downloads := t.TempDir()
	download := exec.Command("apt-get", append([]string{"download"}, packages...)...)
	download.Dir = downloads
	output(t, download)
	files, err := filepath.Glob(filepath.Join(downloads, "*.deb"))
	check(t, err)
	partial := root + ".partial"
	check(t, os.MkdirAll(partial, 0o755))
	for _, file := range files {
		output(t, exec.Command("dpkg-deb", "--extract", file, partial))
	}
	check(t, os.Rename(partial, root))
	return root
}

func installPHP(t *testing.T) {
	packages := []string{"php-cli", "php-mysql", "php-pgsql", "php-intl", "php-mbstring", "php-xml"}
	php, err := testbed.Program("php", packages...)
	testbed.Need(t, err)
	modules := output(t, exec.Command(php, "-m"))
	for _, module := range []string{"mysqli", "pgsql", "intl", "mbstring", "xml"} {
		if !strings.Contains(modules, "\n"+module+"\n") {
			t.Fatalf("PHP lacks %s; on Debian: apt-get install %s", module, strings.Join(packages, " "))
		}
	}
}

// offline leaves PHP only its database drivers to reach the network with.
var offline = []string{
	"-d", "allow_url_fopen=0",
	"-d", "disable_functions=mail,fsockopen,pfsockopen,stream_socket_client,socket_create,curl_init,curl_multi_init,gethostbyname,dns_get_record",
}

func (s site) php(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("php", offline...)
	cmd.Args = append(cmd.Args, args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "MW_INSTALL_PATH="+s.mediaWiki(), "MW_CONFIG_FILE="+filepath.Join(s.dir, "LocalSettings.php"))
	return output(t, cmd)
}

func script(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	check(t, err)
	return path
}

func (s site) wordPress(t *testing.T, step string) string {
	t.Helper()
	return s.php(t, script(t, "wordpress.php"), s.root, s.addr, s.database, step)
}

func useWordPress(t *testing.T, s site) string {
	return s.wordPress(t, "install") + s.wordPress(t, "work")
}

func (s site) mediaWiki() string { return filepath.Join(s.root, "usr/share/mediawiki") }

// mediaWikiSettings keep it from sending anything, and from writing to the places that Debian's defaults name.
const mediaWikiSettings = `
$wgPingback = $wgEnableEmail = $wgUseInstantCommons = false;
$wgCacheDirectory = %q;
$wgDBerrorLog = 'php://stdout';
$wgDebugLogGroups = ['exception' => 'php://stdout'];
$wgWatchlistExpiry = true;
$wgWatchlistExpiryMaxDuration = null;
`

func useMediaWiki(t *testing.T, s site) string {
	connect := []string{"--dbtype=mysql", "--dbserver=" + s.addr}
	if s.server.Flavor.Protocol() == policy.Postgres {
		host, port, err := net.SplitHostPort(s.addr)
		check(t, err)
		connect = []string{"--dbtype=postgres", "--dbserver=" + host, "--dbport=" + port}
	}
	install := append([]string{filepath.Join(s.mediaWiki(), "maintenance/install.php")}, connect...)
	s.php(t, append(install, "--dbname="+s.database, "--dbuser="+testbed.User, "--dbpass="+testbed.Password, "--confpath="+s.dir,
		"--server=http://127.0.0.1", "--skins=MonoBook", "--pass=a long password", "Wiki", "Admin")...)

	path := filepath.Join(s.dir, "LocalSettings.php")
	settings, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, fmt.Appendf(settings, mediaWikiSettings, s.dir), 0o600))
	s.php(t, filepath.Join(s.mediaWiki(), "maintenance/update.php"), "--quick")
	return s.php(t, script(t, "mediawiki.php"))
}

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
