package mysql_test

import (
	"errors"
	"net"
	"os/exec"
	"strings"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestCommandLineClientIsRefused(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		_, err := tool(t, server, "mysql", b.proxy.Addr, testbed.User, "USE "+b.database+";\n"+merge+";\n"+steal, "--compress")
		if err == nil || !strings.Contains(err.Error(), "ERROR 1062 (23000) at line 3: Duplicate entry 'theirs'") {
			t.Errorf("got %v", err)
		}
		b.holds("SELECT note FROM items", "private; new; common")
	})
}

func TestDumpAndRestore(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		b.admin("CREATE TABLE log (id int PRIMARY KEY, what blob)", "INSERT INTO log VALUES (1, 0x5c27ff3b00)", "CREATE VIEW v AS SELECT * FROM items",
			"CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW BEGIN REPLACE log VALUES (2, 'a;b'); DO 1; END")
		dump := func(addr, database string, options ...string) string {
			text, err := tool(t, server, "mysqldump", addr, testbed.User, "", append(options, "--skip-comments", database)...)
			must(t, err)
			return text
		}
		want := dump(server.Addr, b.database)
		for _, option := range []string{"--single-transaction", "--replace", "--insert-ignore"} {
			restored := server.NewDatabase(t)
			_, err := tool(t, server, "mysql", b.proxy.Addr, testbed.User, dump(b.proxy.Addr, b.database, option), "--binary-mode", restored)
			must(t, err)
			if dump(server.Addr, restored) != want {
				t.Errorf("%s: the restored database differs", option)
			}
		}
	})
}

func TestSysbench(t *testing.T) {
	sysbench, err := testbed.Program("sysbench", "sysbench")
	testbed.Need(t, err)
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "[[table]]\nname = 'sbtest1'\nupdates = 'fence'\ntenant_column = 'pad'")
		host, port, _ := net.SplitHostPort(b.proxy.Addr)
		user := b.nativeUser("u")
		for _, step := range []string{"prepare", "run"} {
			out, err := exec.CommandContext(t.Context(), sysbench, "oltp_read_write", "--mysql-host="+host, "--mysql-port="+port,
				"--mysql-user="+user, "--mysql-password="+user, "--mysql-db="+b.database, "--table-size=200", "--events=50", step).CombinedOutput()
			if err != nil {
				t.Fatalf("%v: %s", err, out)
			}
		}
		b.holds("SELECT COUNT(*) FROM sbtest1", "200")
	})
}

type item struct {
	ID             int64
	Org, Sku, Note string
}

func TestGORM(t *testing.T) {
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: server.Open(t, b.proxy.Addr, b.database)}),
			&gorm.Config{TranslateError: true, Logger: logger.Discard})
		must(t, err)
		if err := db.Where("org = ?", "red").Save(&item{1, "red", "mine now", "taken"}).Error; !errors.Is(err, gorm.ErrDuplicatedKey) {
			t.Errorf("Save of a foreign id: %v", err)
		}
		if err := db.Clauses(clause.OnConflict{DoNothing: true}).Create(&item{Org: "red", Sku: "theirs"}).Error; !errors.Is(err, gorm.ErrDuplicatedKey) {
			t.Errorf("DoNothing on a foreign key: %v", err)
		}
		own := item{Org: "red", Sku: "ours", Note: "new"}
		must(t, db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&own).Error)
		if own.ID != 2 {
			t.Errorf("the merged row has id %d", own.ID)
		}
		b.holds("SELECT note FROM items", "private; new; common")
	})
}
