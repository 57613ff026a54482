package ecosystem_test

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	_ "modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

type embeddedContact struct {
	ID    int
	OrgID string
	Email string `gorm:"uniqueIndex"`
	Title string
}

// GORM runs unchanged over the wrapper, on both drivers. Each call is made for the tenant bolt.
func TestORMsOverTheWrapper(t *testing.T) {
	if !*orms {
		t.Skip("make test-orms runs it")
	}
	byEmail := []clause.Column{{Name: "email"}}
	creating := func(with clause.Expression) func(*gorm.DB, embeddedContact) *gorm.DB {
		return func(db *gorm.DB, c embeddedContact) *gorm.DB { return db.Clauses(with).Create(&c) }
	}
	calls := map[string]func(*gorm.DB, embeddedContact) *gorm.DB{
		"UpdateAll":  creating(clause.OnConflict{UpdateAll: true}),
		"by email":   creating(clause.OnConflict{Columns: byEmail, DoUpdates: clause.AssignmentColumns([]string{"org_id", "title"})}),
		"no target":  creating(clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"title"})}),
		"OR REPLACE": creating(clause.Insert{Modifier: "OR REPLACE"}),
		"Save of a slice": func(db *gorm.DB, c embeddedContact) *gorm.DB {
			return db.Save(&[]embeddedContact{{ID: 9, OrgID: "bolt", Email: "new@example.com"}, c})
		},
	}
	policy := filepath.Join(t.TempDir(), "policy.toml")
	check(t, os.WriteFile(policy, []byte("[fence]\ntenant_column = \"org_id\"\n"), 0o600))
	fence := func(driver, dsn string) (*sql.DB, error) {
		return sqlitefence.Open(driver, dsn, policy, sqlitefence.WithLogger(slog.New(slog.DiscardHandler)))
	}
	seed := []embeddedContact{{1, "acme", "ann@example.com", "private"}, {2, "bolt", "bob@example.com", "old"}}

	for _, driver := range []string{"sqlite3", "sqlite"} {
		for name, call := range calls {
			t.Run(driver+"/"+name, func(t *testing.T) {
				// try sends bolt's version of a seeded row, and returns the table and the count.
				try := func(open func(driver, dsn string) (*sql.DB, error), row int) (rows []embeddedContact, count int64, err error) {
					conn, err := open(driver, filepath.Join(t.TempDir(), "app.db"))
					check(t, err)
					defer conn.Close()
					db, err := gorm.Open(sqlite.New(sqlite.Config{Conn: conn}), &gorm.Config{Logger: logger.Discard, TranslateError: true})
					check(t, err)
					check(t, errors.Join(db.AutoMigrate(&embeddedContact{}), db.Create(seed).Error))
					result := call(db, embeddedContact{ID: seed[row].ID, OrgID: "bolt", Email: seed[row].Email, Title: "written"})
					check(t, db.Order("id").Find(&rows).Error)
					return rows, result.RowsAffected, result.Error
				}
				rows, _, err := try(sql.Open, 0)
				if err != nil || rows[0] == seed[0] {
					t.Errorf("directly, the foreign row came to no harm: %v", err)
				}
				rows, _, err = try(fence, 0)
				// GORM can read the code of mattn's errors only.
				isDuplicate := errors.Is(err, gorm.ErrDuplicatedKey) || driver == "sqlite" && strings.Contains(fmt.Sprint(err), "UNIQUE constraint failed")
				if !isDuplicate || !slices.Equal(rows, seed) {
					t.Errorf("fenced, the foreign row gave %v and left %v", err, rows)
				}
				got, want := fmt.Sprint(try(fence, 1)), fmt.Sprint(try(sql.Open, 1))
				if got != want {
					t.Errorf("the own row gave %s, and directly %s", got, want)
				}
			})
		}
	}
}
