package testbed

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Product is a make of server.
type Product string

// The products.
const (
	ProductPostgres Product = "postgres"
	ProductMySQL    Product = "mysql"
	ProductMariaDB  Product = "mariadb"
	// The version of these two is that of the SQLite inside.
	ProductSQLite Product = "sqlite"
	ProductLibSQL Product = "libsql"
)

var products = []Product{ProductPostgres, ProductMySQL, ProductMariaDB, ProductSQLite, ProductLibSQL}

// A Release is one version of a product.
type Release struct {
	Product Product
	Version []int // such as 8, 4, 2
}

func (r Release) String() string {
	var parts []string
	for _, number := range r.Version {
		parts = append(parts, strconv.Itoa(number))
	}
	return string(r.Product) + " " + strings.Join(parts, ".")
}

// Is reports whether the release is one of those that ParseReleases reads from text. It panics if text is malformed.
func (r Release) Is(text string) bool {
	releases, err := ParseReleases(text)
	if err != nil {
		panic(err)
	}
	return releases.Contain(r)
}

// Releases is a set of releases, such as those that have some piece of SQL.
type Releases []releaseRange

// A releaseRange holds a product's versions from least, and under limit. Either may be nil.
type releaseRange struct {
	product      Product
	least, limit []int
}

var (
	rangePattern   = regexp.MustCompile(`^([a-z]+)(?:>=(\d+(?:\.\d+)*))?(?:<(\d+(?:\.\d+)*))?$`)
	versionPattern = regexp.MustCompile(`\d+(?:\.\d+)*`)
)

// ParseReleases reads alternatives with spaces between them, such as "mariadb mysql>=8.0.19 postgres>=12<15".
func ParseReleases(text string) (Releases, error) {
	var releases Releases
	for word := range strings.FieldsSeq(text) {
		match := rangePattern.FindStringSubmatch(word)
		if match == nil || !slices.Contains(products, Product(match[1])) {
			return nil, fmt.Errorf("%q is not one of %v, with an optional >=VERSION and <VERSION", word, products)
		}
		releases = append(releases, releaseRange{Product(match[1]), parseVersion(match[2]), parseVersion(match[3])})
	}
	if releases == nil {
		return nil, fmt.Errorf("name at least one of %v", products)
	}
	return releases, nil
}

// Contain reports whether a release is in the set.
func (set Releases) Contain(release Release) bool {
	return slices.ContainsFunc(set, func(r releaseRange) bool {
		underLimit := r.limit == nil || slices.Compare(release.Version, r.limit) < 0
		return r.product == release.Product && slices.Compare(release.Version, r.least) >= 0 && underLimit
	})
}

// parseVersion returns the first dotted number in text, or nil if there is none.
func parseVersion(text string) []int {
	var version []int
	for part := range strings.FieldsFuncSeq(versionPattern.FindString(text), func(r rune) bool { return r == '.' }) {
		number, _ := strconv.Atoi(part) // The pattern admits only digits.
		version = append(version, number)
	}
	return version
}
