package ecosystem_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

// shown gorm
func asTenant(db *gorm.DB, tenant string, work func(tx *gorm.DB) error) error {
	return db.Transaction(func(tx *gorm.DB) error {
		set := "SELECT set_config('app.tenant', ?, true)"
		if tx.Name() == "mysql" { // A variable outlives the transaction.
			set = "SET @tenant = ?"
			defer tx.Exec("SET @tenant = NULL")
		}
		err := tx.Exec("?", gorm.Expr(set, tenant)).Error
		if err != nil {
			return err
		}
		return work(tx)
	})
}

// end

type contact struct {
	ID                  int
	OrgID, Email, Title string
}

type note struct {
	ID, ContactID int
	Slug, Title   string
}

func gormCall(db *gorm.DB, r request) (returned string, err error) {
	row := &contact{OrgID: "us", Email: r.email, Title: "new"}
	byEmail := []clause.Column{{Name: "email"}}
	switch r.call {
	case "upsert":
		db = db.Clauses(clause.OnConflict{Columns: byEmail, UpdateAll: true}).Create(row)
	case "ignore":
		db = db.Clauses(clause.OnConflict{Columns: byEmail, DoNothing: true}).Create(row)
	case "save":
		row.ID = r.id
		db = db.Save(row)
	case "scoped_save":
		row.ID = r.id
		db = db.Where("org_id = ?", "us").Save(row)
	case "update":
		db = db.Model(&contact{ID: r.id}).Update("title", "new")
	case "child":
		db = db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "slug"}}, UpdateAll: true}).Create(&note{ContactID: 2, Slug: r.email, Title: "new"})
	case "forged":
		row.OrgID = "them"
		db = db.Create(row)
	}
	return fmt.Sprint(db.RowsAffected, row.ID), db.Error
}

func gormAnswer(db *gorm.DB, r request) string {
	var returned string
	work := func(db *gorm.DB) (err error) {
		returned, err = gormCall(db, r)
		return err
	}
	var err error
	if r.tenant == "" {
		err = work(db)
	} else {
		err = asTenant(db, r.tenant, work)
	}
	switch {
	case errors.Is(err, gorm.ErrDuplicatedKey):
		return "duplicate"
	case err != nil:
		return "error " + err.Error()
	}
	return "ok " + returned
}

func gormApp(t *testing.T, db database) app {
	pool := db.server.Open(t, db.addr, db.name)
	pool.SetMaxOpenConns(1)
	dialect := gormmysql.New(gormmysql.Config{Conn: pool})
	if db.isPostgres() {
		dialect = gormpostgres.New(gormpostgres.Config{Conn: pool})
	}
	orm, err := gorm.Open(dialect, &gorm.Config{TranslateError: true, Logger: logger.Discard})
	check(t, err)
	return func(requests ...request) []string {
		answers := make([]string, len(requests))
		var serving sync.WaitGroup
		for i, r := range requests {
			serving.Go(func() { answers[i] = gormAnswer(orm, r) })
		}
		serving.Wait()
		return answers
	}
}
