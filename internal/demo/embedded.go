package main

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

// showEmbedded needs no server and no proxy.
func showEmbedded() error {
	dir, err := os.MkdirTemp("", "fenceproxy-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, policy := filepath.Join(dir, "crm.db"), filepath.Join(dir, "policy.toml")
	err = os.WriteFile(policy, []byte("[fence]\ntenant_column = \"org_id\"\n"), 0o600)
	if err != nil {
		return err
	}
	direct, err := sql.Open("sqlite", file)
	if err != nil {
		return err
	}
	defer direct.Close()
	var log strings.Builder
	fenced, err := sqlitefence.Open("sqlite", file, policy, sqlitefence.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		return err
	}
	defer fenced.Close()
	_, err = direct.Exec(schema + ";" + seed)
	if err != nil {
		return err
	}
	table, err := contactsIn(direct)
	if err != nil {
		return err
	}
	fmt.Println("\nTwo tenants share a table, and email is unique across both.")
	printIndented(table)

	replace := strings.Replace(strings.TrimSpace(insert), "INSERT", "INSERT OR REPLACE", 1)
	theft, own := fmt.Sprintf(replace, 3, "ann@example.com"), fmt.Sprintf(replace, 4, "bob@example.com")
	for _, s := range []struct {
		scene
		db *sql.DB
	}{
		{scene{caption: "1. Through sql.Open, bolt replaces an email that acme has. acme's row is gone.", upsert: theft}, direct},
		{scene{caption: "2. The table is restored. Through sqlitefence.Open, the same statement is refused.", upsert: theft, refused: true}, fenced},
		{scene{caption: "3. Through sqlitefence.Open, bolt replaces its own row as before.", upsert: own}, fenced},
	} {
		err = s.playEmbedded(s.db, table)
		if err != nil {
			return err
		}
	}
	fmt.Println("\n4. The app's log has the refusal.")
	err = printLine(log.String(), "upsert refused")
	fmt.Println()
	return err
}

func (s scene) playEmbedded(db *sql.DB, before string) error {
	_, err := db.Exec("DELETE FROM contacts;" + seed)
	if err != nil {
		return err
	}
	fmt.Println("\n" + s.caption)
	_, upsertErr := db.Exec(s.upsert)
	answer := "OK"
	if upsertErr != nil {
		answer = upsertErr.Error()
	}
	printIndented(s.upsert + "\n=> " + answer)
	after, err := contactsIn(db)
	if err != nil {
		return err
	}
	printIndented(after)
	failed, unchanged := upsertErr != nil, after == before
	if failed != s.refused || unchanged != s.refused {
		return errors.New("that is not what should have happened")
	}
	return nil
}
