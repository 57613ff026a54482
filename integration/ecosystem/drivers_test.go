package ecosystem_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

var drivers = flag.Bool("drivers", false, "run TestDrivers")

// elsewhere matches the drivers' tests that dial addresses of their own choosing.
const elsewhere = "^(TestConnectorReturnsTimeout|TestConnectWithFallback|TestConnectWithConnectionRefused|" +
	"TestConnectFailsWithResolveFailureAndFailedConnectionAttempts)$"

var (
	resultLine = regexp.MustCompile(`(?m)^\s*--- (PASS|FAIL|SKIP): (\S+)`)
	// tempName matches the random part of a temporary path, which some tests have in their names.
	tempName = regexp.MustCompile(`\d+/001/`)
)

// A suite is a driver's own tests, compiled from the module cache.
type suite struct{ binary, dir string }

func compile(t *testing.T, module, pkg string) suite {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	check(t, err)
	s := suite{filepath.Join(t.TempDir(), "suite"), filepath.Join(strings.TrimSpace(string(dir)), pkg)}
	mustRun(t, exec.Command("go", "test", "-C", s.dir, "-c", "-vet=off", "-o", s.binary))
	return s
}

// run returns the result of each test, and the output.
func (s suite) run(env []string) (map[string]string, string) {
	cmd := exec.Command(s.binary, "-test.v", "-test.timeout=10m", "-test.parallel=4", "-test.skip="+elsewhere)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), env...)
	output, _ := cmd.CombinedOutput() // a test that fails directly too is no concern of ours
	results := map[string]string{}
	for _, line := range resultLine.FindAllStringSubmatch(string(output), -1) {
		results[tempName.ReplaceAllString(line[2], "")] = line[1]
	}
	return results, string(output)
}

func environment(t *testing.T, server *testbed.Server, addr string) []string {
	database := server.NewDatabase(t)
	if server.Flavor.Protocol() == policy.MySQL {
		return []string{"MYSQL_TEST_USER=" + testbed.User, "MYSQL_TEST_PASS=" + testbed.Password, "MYSQL_TEST_ADDR=" + addr,
			"MYSQL_TEST_DBNAME=" + database, "MYSQL_TEST_CONCURRENT=1"}
	}
	check(t, server.Exec(database, "CREATE EXTENSION hstore", "CREATE EXTENSION ltree", "CREATE DOMAIN uint64 AS numeric(20,0)"))
	url := fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=", testbed.User, testbed.Password, addr, database)
	return []string{"PGX_TEST_DATABASE=" + url + "disable", "PGX_TEST_TCP_CONN_STRING=" + url + "disable",
		"PGX_TEST_SCRAM_PASSWORD_CONN_STRING=" + url + "disable", "PGX_TEST_SCRAM_PLUS_CONN_STRING=" + url + "require&channel_binding=require",
		"PGX_TEST_TLS_CONN_STRING=" + url + "require"}
}

func TestDrivers(t *testing.T) {
	if !*drivers {
		t.Skip("make test-drivers runs it")
	}
	suites := map[policy.Protocol]map[string]suite{
		policy.Postgres: {"pgx": compile(t, "github.com/jackc/pgx/v5", "."), "pgconn": compile(t, "github.com/jackc/pgx/v5", "pgconn")},
		policy.MySQL:    {"go-sql-driver": compile(t, "github.com/go-sql-driver/mysql", ".")},
	}
	for _, flavor := range flavors {
		for name, s := range suites[flavor.Protocol()] {
			t.Run(string(flavor)+"/"+name, func(t *testing.T) {
				t.Parallel()
				server := testbed.New(t, flavor, testbed.Options{})
				certs := server.Certs
				proxy := startProxy(t, server.Listener()+fmt.Sprintf("tls_cert = %q\ntls_key = %q\nupstream_ca = %q", certs.Cert, certs.Key, certs.CA), "")
				want, _ := s.run(environment(t, server, server.Addr))
				got, output := s.run(environment(t, server, proxy.Addr))
				counts := map[string]int{}
				for _, test := range slices.Sorted(maps.Keys(want)) {
					if got[test] == want[test] {
						counts[want[test]]++
					} else {
						_, log, _ := strings.Cut(output, "=== RUN   "+test+"\n")
						t.Errorf("%s: %s directly, %s through the proxy\n%.600s", test, want[test], got[test], log)
					}
				}
				t.Logf("the same result: %v", counts)
				if counts["PASS"] < 100 {
					t.Errorf("the suite hardly ran:\n%.2000s", output)
				}
			})
		}
	}
}
