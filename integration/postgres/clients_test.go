package postgres_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

func (b *bed) mustRun(name string, args ...string) string {
	b.t.Helper()
	out, err := b.tool(name, args...)
	if err != nil {
		b.t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return out
}

func TestPgbench(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		url := b.dsn(b.proxy("").Addr)
		script := filepath.Join(t.TempDir(), "upsert.sql")
		check(t, os.WriteFile(script, []byte("INSERT INTO docs (id, org_id) VALUES (:client_id + 100, 'us') ON CONFLICT (id) DO UPDATE SET rev = docs.rev + 1"), 0o600))
		b.mustRun("pgbench", "-iq", url)
		for _, mode := range []string{"simple", "extended", "prepared"} {
			b.mustRun("pgbench", "-n", "-M", mode, "-c2", "-t25", url)
			b.mustRun("pgbench", "-n", "-M", mode, "-c2", "-t25", "-f", script, url)
		}
		if got := b.value("SELECT (SELECT count(*) FROM pgbench_history) || ' ' || sum(rev + 1) FROM docs WHERE id >= 100"); got != "150 150" {
			t.Errorf("history rows and upserts: %s", got)
		}
	})
}

func TestDumpAndRestore(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		b.exec(`INSERT INTO docs (org_id, slug, body) SELECT 'us', n, E'\\ '' ż\n' || n FROM generate_series(1, 500) n;
			SELECT lo_from_bytea(0, 'large')`)
		if b.server.Release.Is("postgres>=14") {
			b.exec("CREATE FUNCTION f() RETURNS void BEGIN ATOMIC " + mend + "; END")
		}
		inserts := []string{"-Fc", "--inserts"}
		if b.server.Release.Is("postgres>=12") {
			inserts = append(inserts, "--rows-per-insert=100", "--on-conflict-do-nothing")
		}
		proxy, copied := b.proxy(""), newBed(t, b.server)
		file := filepath.Join(t.TempDir(), "dump")
		for _, format := range [][]string{{"-Fc"}, inserts} {
			b.mustRun("pg_dump", append(format, "-f", file, b.dsn(proxy.Addr))...)
			b.mustRun("pg_restore", "--clean", "--if-exists", "--exit-on-error", "-d", copied.dsn(proxy.Addr), file)
			if copied.dump() != b.dump() || copied.value("SELECT lo_get(oid) FROM pg_largeobject_metadata") != `\x6c61726765` {
				t.Errorf("%v: the copy differs", format)
			}
		}
	})
}

func TestPgxModes(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) {
		ctx := patience(t)
		conn, err := pgx.Connect(ctx, b.dsn(b.proxy("").Addr))
		check(t, err)
		defer conn.Close(ctx)
		for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe,
			pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
			var id int
			check(t, conn.QueryRow(ctx, upsert+", id = $4 RETURNING id", mode, "us", "ours", `it's \`, 99).Scan(&id))
			if id != 2 {
				t.Errorf("%v: the merge gave the id %d", mode, id)
			}
			_, err := conn.Exec(ctx, upsert, mode, "us", "theirs", "new")
			wantCode(t, err, "23505", "docs_slug_key")
		}
		if n, err := conn.CopyFrom(ctx, pgx.Identifier{"tags"}, []string{"name"}, pgx.CopyFromRows([][]any{{"a"}, {"b"}})); n != 2 || err != nil {
			t.Errorf("copied %d rows, %v", n, err)
		}
		b.theirsIsIntact()
	})
}

func TestGORMSaveCannotSteal(t *testing.T) {
	type Doc struct {
		ID                int
		OrgID, Slug, Body string
	}
	onEach(t, func(t *testing.T, b *bed) {
		save := func(addr string, row Doc) error {
			db, err := gorm.Open(postgres.New(postgres.Config{Conn: b.server.Open(t, addr, b.database)}), &gorm.Config{TranslateError: true, Logger: logger.Discard})
			check(t, err)
			return db.Where("org_id = ?", "us").Save(&row).Error
		}
		proxy := b.proxy("")
		if err := save(proxy.Addr, Doc{1, "us", "taken", "new"}); !errors.Is(err, gorm.ErrDuplicatedKey) {
			t.Errorf("got %v, want ErrDuplicatedKey", err)
		}
		b.theirsIsIntact()
		check(t, save(proxy.Addr, Doc{8, "us", "fresh", "new"}))
		check(t, save(b.server.Addr, Doc{1, "us", "taken", "new"}))
		if got := b.value("SELECT string_agg(id || org_id, ' ' ORDER BY id) FROM docs"); !strings.HasPrefix(got, "1us 2us 8us") {
			t.Errorf("directly, the same call should steal the row; the owners are %s", got)
		}
	})
}
