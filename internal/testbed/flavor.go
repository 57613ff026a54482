package testbed

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A Flavor is a server that the testbed can install.
type Flavor string

// The flavors that tests name. Postgres15 and MariaDB are the system's packages:
// 15 and 10.11 on Debian 12, and elsewhere whichever version the system has.
const (
	Postgres10 Flavor = "postgres10"
	Postgres15 Flavor = "postgres15"
	Postgres18 Flavor = "postgres18"
	MariaDB    Flavor = "mariadb"
	MySQL57    Flavor = "mysql57"
	MySQL      Flavor = "mysql8" // 8.4
)

// A source says where a flavor comes from: Debian's packages, or conda-forge's.
type source struct {
	flavor     Flavor
	product    Product
	apt, conda []string
	suite      string // the Debian release that has the apt packages, if it need not be the system's
	prefix     string // the directory of the cache that the packages go into, unless they are the system's
}

var sources = []source{
	condaPostgres("10"),
	condaPostgres("11"),
	condaPostgres("12"),
	condaPostgres("13"),
	condaPostgres("14"),
	{flavor: Postgres15, product: ProductPostgres, apt: []string{"postgresql"}},
	condaPostgres("16"),
	condaPostgres("17"),
	condaPostgres("18"),
	debianMariaDB("mariadb105", "bullseye"),
	debianMariaDB(MariaDB, ""),
	debianMariaDB("mariadb118", "trixie"),
	{flavor: MySQL57, product: ProductMySQL, conda: []string{"mysql=5.7"}, prefix: "mysql-5.7"},
	condaMySQL("mysql80", "8.0"),
	condaMySQL(MySQL, "8.4"),
	condaMySQL("mysql9", "9"),
}

// usualFlavors are tested unless TESTBED_FLAVORS names others.
var usualFlavors = []Flavor{Postgres10, Postgres15, Postgres18, MariaDB, MySQL57, MySQL}

// condaPostgres asks for tzdata, which the older builds need and do not depend on.
func condaPostgres(version string) source {
	return source{
		flavor: Flavor("postgres" + version), product: ProductPostgres,
		conda: []string{"postgresql=" + version, "tzdata"}, prefix: "postgresql-" + version,
	}
}

func condaMySQL(flavor Flavor, version string) source {
	return source{
		flavor: flavor, product: ProductMySQL,
		conda: []string{"mysql-server=" + version, "mysql-client=" + version}, prefix: "mysql-" + version,
	}
}

func debianMariaDB(flavor Flavor, suite string) source {
	return source{
		flavor: flavor, product: ProductMariaDB,
		apt: []string{"mariadb-server", "mariadb-client"}, suite: suite, prefix: "mariadb-" + suite,
	}
}

// source returns the zero value for an unknown flavor.
func (f Flavor) source() source {
	for _, s := range sources {
		if s.flavor == f {
			return s
		}
	}
	return source{}
}

// program returns the name of the server's executable.
func (s source) program() string {
	return map[Product]string{ProductPostgres: "postgres", ProductMySQL: "mysqld", ProductMariaDB: "mariadbd"}[s.product]
}

// Protocol returns the protocol that the flavor speaks.
func (f Flavor) Protocol() policy.Protocol {
	if f.source().product == ProductPostgres {
		return policy.Postgres
	}
	return policy.MySQL
}

// Share numbers the usual flavors from 1, so that those of one protocol can share out the slowest tests.
// It is zero if TESTBED_FLAVORS picks the flavors, each of which then runs everything.
func (f Flavor) Share() int {
	if os.Getenv("TESTBED_FLAVORS") != "" {
		return 0
	}
	return 1 + slices.Index(usualFlavors, f)
}

// Flavors returns the flavors to test. The environment variable TESTBED_FLAVORS
// replaces the usual ones with "all", or with a list such as "postgres12,mysql9".
func Flavors(t testing.TB) []Flavor {
	t.Helper()
	var all []Flavor
	for _, s := range sources {
		all = append(all, s.flavor)
	}
	names := os.Getenv("TESTBED_FLAVORS")
	switch names {
	case "":
		return usualFlavors
	case "all":
		return all
	}
	var chosen []Flavor
	for name := range strings.SplitSeq(names, ",") {
		if !slices.Contains(all, Flavor(name)) {
			t.Fatalf("TESTBED_FLAVORS: %q is not one of %v", name, all)
		}
		chosen = append(chosen, Flavor(name))
	}
	return chosen
}

// OnEach runs a test side by side on the shared server of each of Flavors that speaks a protocol.
func OnEach(t *testing.T, protocol policy.Protocol, test func(*testing.T, *Server)) {
	t.Helper()
	for _, flavor := range Flavors(t) {
		if flavor.Protocol() != protocol {
			continue
		}
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			test(t, Shared(t, flavor))
		})
	}
}
