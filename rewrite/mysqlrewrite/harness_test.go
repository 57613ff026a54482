package mysqlrewrite

import (
	"errors"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

const testMark = "fpMARK"

// catalogRows are a server's answers about the tables that the tests use.
var catalogRows = map[string][][]string{
	"SHOW FULL COLUMNS FROM `db`.`items`": {
		{"id", "bigint", "", "NO", "PRI", "", "auto_increment", ""},
		{"org", "varchar(20)", "utf8mb4_bin", "YES", "", "", "", ""},
		{"sku", "varchar(99)", "utf8mb4_bin", "YES", "UNI", "", "", ""},
		{"note", "varchar(99)", "utf8mb4_bin", "YES", "", "", "", ""},
		{"qty", "int", "", "NO", "", "0", "", ""},
		{"kind", "enum('a','b')", "utf8mb4_bin", "YES", "", "", "", ""},
		{"created_at", "timestamp", "", "YES", "", "", "", ""},
	},
	"SHOW CREATE TABLE `db`.`items`": {{"items", "CREATE TABLE `items` (`id` bigint, `qty` int DEFAULT '0', KEY `k` (`id`)) ENGINE=InnoDB"}},
	"SHOW INDEX FROM `db`.`items`": {
		{"items", "0", "PRIMARY", "1", "id", "A", "0", ""},
		{"items", "0", "by_sku", "1", "sku", "A", "0", ""},
	},
	"SHOW FULL COLUMNS FROM `db`.`tags`": {{"id", "int", "", "NO", "PRI", "", "", ""}},
	"SHOW CREATE TABLE `db`.`tags`":      {{"tags", "CREATE TABLE `tags` (`id` int) ENGINE=InnoDB"}},
	"SHOW INDEX FROM `db`.`tags`":        {},
}

func askFixture(sql string) ([][]string, error) {
	rows, ok := catalogRows[sql]
	if !ok {
		return nil, errors.New("no such table")
	}
	return rows, nil
}

// A fixture plans statements as a session does, with no server.
type fixture struct {
	Scope
	settings *Settings
	targets  map[string]*Target
	key      []byte
}

// newFixture takes a version as VERSION() gives it, and what follows tenant_column in the policy.
func newFixture(t testing.TB, version, sqlMode, charset, rules string) *fixture {
	t.Helper()
	settings, err := ParseSettings([]string{version, "db", sqlMode, charset, charset, charset + "_bin", "1000"})
	if err != nil {
		t.Fatal(err)
	}
	const head = "[[listener]]\nprotocol = 'mysql'\nlisten = '127.0.0.1:1'\nupstream = '127.0.0.1:2'\n[fence]\ntenant_column = 'org'\n"
	p, err := policy.Parse("test.toml", []byte(head+strings.ReplaceAll(rules, "¶", "\n")), nil)
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{settings: settings, targets: map[string]*Target{}}
	f.Scope = Scope{Policy: p, Role: p.Role("app"), Catalog: f, Mark: testMark, Arms: true}
	return f
}

const mariaDB, mySQL = "10.11.19-MariaDB", "8.4.2"

func (f *fixture) HoldsUpsert(string) bool { return false }

func (f *fixture) Target(ref Reference) (*Target, error) {
	f.key = ref.AppendKey(f.key[:0])
	if target := f.targets[string(f.key)]; target != nil {
		return target, nil
	}
	table, err := Lookup(askFixture, ref.Name())
	if err != nil {
		return UnknownTarget(ref.Name(), f.Policy, err), nil
	}
	f.targets[string(f.key)] = NewTarget(table, f.settings, f.Policy, f.Role)
	return f.targets[string(f.key)], nil
}

func (f *fixture) plan(t testing.TB, sql []byte) (*Statement, *Plan) {
	s, p := new(Statement), new(Plan)
	s.Read(sql, f.settings, FencesUpdates(f.Policy))
	if err := p.Make(s, &f.Scope); err != nil {
		t.Fatal(err)
	}
	return s, p
}
