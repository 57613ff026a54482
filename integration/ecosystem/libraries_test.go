package ecosystem_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A library is an ORM or a driver, for which there is an app.
type library struct {
	name      string
	script    string // in testdata, or empty for the app in Go
	mysqlOnly bool
	calls     []call
}

// A call is one way in which an app saves a row. Every app has an "upsert" and an "update".
type call struct {
	name  string
	shown string // in docs/orms.md
}

// runsOn reports whether the call is tested with a protocol.
func (c call) runsOn(protocol policy.Protocol) bool {
	return c.name != "replace" || protocol == policy.MySQL
}

var libraries = []library{
	{name: "Django", script: "apps.py", calls: []call{
		{"upsert", "`bulk_create(update_conflicts=True)`"},
		{"ignore", "`bulk_create(ignore_conflicts=True)`"},
		{"save", "`Contact(id=id, **row).save()`"},
		{"load_and_save", "`update_or_create(id=id, defaults=row)`"},
		{"update", "`filter(id=id).update(title=...)`"},
		{"child", "`bulk_create(update_conflicts=True)` of a note"},
		{"forged", "`create()` with a foreign `org_id`"},
	}},
	{name: "SQLAlchemy", script: "apps.py", calls: []call{
		{"upsert", "`on_conflict_do_update()`, `on_duplicate_key_update()`"},
		{"ignore", "`on_conflict_do_nothing()`, `prefix_with(\"IGNORE\")`"},
		{"load_and_save", "`session.merge(Contact(id=id, **row))`"},
		{"update", "`session.get(Contact, id).title = ...`"},
		{"child", "as in the first row, for a note"},
		{"forged", "`insert()` with a foreign `org_id`"},
	}},
	{name: "Prisma", script: "apps.js", calls: []call{
		{"upsert", "`upsert({where: {email}, create: row, update: {title}})`"},
		{"upsert_row", "`upsert({where: {email}, create: row, update: row})`"},
		{"upsert_by_id", "`upsert({where: {id}, create: row, update: {title}})`"},
		{"ignore", "`createMany({skipDuplicates: true})`"},
		{"update", "`update({where: {id}, data: {title}})`"},
		{"child", "as in the first row, for a note"},
		{"forged", "`create()` with a foreign `org_id`"},
	}},
	{name: "Sequelize", script: "apps.js", calls: []call{
		{"upsert", "`upsert(row)`"},
		{"bulk_upsert", "`bulkCreate(rows, {updateOnDuplicate})`"},
		{"ignore", "`bulkCreate(rows, {ignoreDuplicates})`"},
		{"update", "`findByPk(id)`, then `update({title})`"},
		{"child", "`upsert(note)`"},
		{"forged", "`create()` with a foreign `org_id`"},
	}},
	{name: "Knex", script: "apps.js", calls: []call{
		{"upsert", "`insert(row).onConflict().merge()`"},
		{"ignore", "`insert(row).onConflict().ignore()`"},
		{"replace", "`upsert(row)`"},
		{"update", "`where({id}).update({title})`"},
		{"child", "`insert(note).onConflict().merge()`"},
		{"forged", "`insert()` with a foreign `org_id`"},
	}},
	{name: "GORM", calls: []call{
		{"upsert", "`Create(row)` with `OnConflict{UpdateAll: true}`"},
		{"ignore", "`Create(row)` with `OnConflict{DoNothing: true}`"},
		{"save", "`Save(row)` with an id"},
		{"scoped_save", "`Where(\"org_id = ?\", org).Save(row)` with an id"},
		{"update", "`Model(&Contact{ID: id}).Update(\"title\", ...)`"},
		{"child", "as in the first row, for a note"},
		{"forged", "`Create()` with a foreign `org_id`"},
	}},
	{name: "mysql2", script: "apps.js", mysqlOnly: true, calls: []call{
		{"upsert", "`query()` with `SET ?`"},
		{"prepared_upsert", "`execute()` of an upsert"},
		{"update", "`execute()` of an update by id"},
	}},
	{name: "PyMySQL", script: "apps.py", mysqlOnly: true, calls: []call{
		{"upsert", "`executemany()` of an upsert"},
		{"replace", "`executemany()` of a `REPLACE`"},
		{"update", "`execute()` of an update by id"},
	}},
}

// A request has an app make one call, for a row of the tenant "us" with that id and email.
type request struct {
	call  string
	id    int
	email string
	// tenant is given to the connection with the lines of docs/orms.md, unless it is empty.
	tenant string
}

// An app serves requests at the same time, as far as its language lets it. An answer is "ok" and what the
// call returned, "duplicate" for the library's own duplicate-key error, "missing" for its error about a row
// that is gone, or "error" and any other.
type app func(requests ...request) (answers []string)

// A database is where an app connects: to the server, or to a proxy in front of it.
type database struct {
	server     *testbed.Server
	addr, name string
}

func (db database) isPostgres() bool { return db.server.Flavor.Protocol() == policy.Postgres }

// runtimes has the command that runs each script.
type runtimes map[string]string

// start runs a library's app. A script reads lines of requests, each "call id email tenant",
// and prints a line of answers. Tabs divide both.
func (r runtimes) start(t *testing.T, lib library, db database) app {
	if lib.script == "" {
		return gormApp(t, db)
	}
	url := fmt.Sprintf("%s://%s:%s@%s/%s", db.server.Flavor.Protocol(), testbed.User, testbed.Password, db.addr, db.name)
	cmd := exec.Command(r[lib.script], filepath.Join("testdata", lib.script), strings.ToLower(lib.name), url)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	lines := bufio.NewScanner(out)
	return func(requests ...request) []string {
		var texts []string
		for _, r := range requests {
			texts = append(texts, fmt.Sprintf("%s %d %s %s", r.call, r.id, r.email, r.tenant))
		}
		_, err := fmt.Fprintln(in, strings.Join(texts, "\t"))
		if err != nil || !lines.Scan() {
			return []string{"error: the app has stopped"}
		}
		return strings.Split(lines.Text(), "\t")
	}
}

func installLibraries(t *testing.T) runtimes {
	cache, err := os.UserCacheDir()
	check(t, err)
	dir := filepath.Join(cache, "fenceproxy", "orms")
	python := filepath.Join(dir, "bin", "python")
	_, err = os.Stat(python)
	if err != nil {
		mustRun(t, exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge",
			"python=3.13", "django=6.0", "sqlalchemy=2", "psycopg", "pymysql", "cryptography"))
	}
	npm, err := testbed.Program("npm", "npm")
	check(t, err)
	manifest, err := os.ReadFile("testdata/package.json")
	check(t, err)
	project := filepath.Join(dir, "node")
	check(t, errors.Join(os.MkdirAll(project, 0o755), os.WriteFile(filepath.Join(project, "package.json"), manifest, 0o644)))
	mustRun(t, exec.Command(npm, "install", "--prefix", project, "--ignore-scripts", "--no-audit", "--no-fund"))
	generatePrismaClient(t, project, "postgresql")
	generatePrismaClient(t, project, "mysql")
	t.Setenv("NODE_PATH", filepath.Join(project, "node_modules"))
	return runtimes{"apps.py": python, "apps.js": "node"}
}

func generatePrismaClient(t *testing.T, project, provider string) {
	schema, err := os.ReadFile("testdata/schema.prisma")
	check(t, err)
	path := filepath.Join(project, provider+".prisma")
	check(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(schema), "PROVIDER", provider)), 0o644))
	cmd := exec.Command(filepath.Join(project, "node_modules", ".bin", "prisma"), "generate", "--no-hints", "--schema", path)
	cmd.Dir = project
	// Otherwise Prisma looks for updates, and downloads a schema engine that generate does not use.
	cmd.Env = append(os.Environ(), "CHECKPOINT_DISABLE=1", "PRISMA_SCHEMA_ENGINE_BINARY=/bin/true")
	mustRun(t, cmd)
}
