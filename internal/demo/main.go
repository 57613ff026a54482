// Command demo shows an upsert stealing a row on a direct connection, and the
// same upsert refused through the fence: on embedded SQLite, and then on each server. It fails if it sees anything else.
package main

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const (
	database = "crm"
	schema   = "CREATE TABLE contacts (id int PRIMARY KEY, org_id varchar(20) NOT NULL, email varchar(80) UNIQUE, note varchar(80))"
	seed     = "INSERT INTO contacts VALUES (1, 'acme', 'ann@example.com', 'signs on Friday'), (2, 'bolt', 'bob@example.com', 'call back')"
	insert   = "INSERT INTO contacts (id, org_id, email, note) VALUES (%d, 'bolt', '%s', 'written by bolt')\n"
)

var servers = []struct {
	name   string
	flavor testbed.Flavor
	merge  string
}{
	{"PostgreSQL", testbed.Postgres15, "ON CONFLICT (email) DO UPDATE SET org_id = EXCLUDED.org_id, note = EXCLUDED.note"},
	{"MariaDB", testbed.MariaDB, "ON DUPLICATE KEY UPDATE org_id = VALUES(org_id), note = VALUES(note)"},
}

func main() {
	binary := flag.String("bin", "./fenceproxy", "the fenceproxy `binary`")
	flag.Parse()
	fmt.Println("==== Embedded SQLite ====")
	err := showEmbedded()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	for _, s := range servers {
		fmt.Printf("==== %s ====\n", s.name)
		err := show(*binary, s.flavor, s.merge)
		switch {
		case errors.Is(err, testbed.ErrMissing):
			fmt.Printf("Skipped: %v\n\n", err)
		case err != nil:
			fmt.Fprintln(os.Stderr, "demo:", err)
			os.Exit(1)
		}
	}
}

func show(binary string, flavor testbed.Flavor, merge string) error {
	server, err := testbed.Start(flavor, testbed.Options{})
	if err != nil {
		return err
	}
	defer server.Stop()
	if err := errors.Join(server.Exec("", "CREATE DATABASE "+database), server.Exec(database, schema, seed)); err != nil {
		return err
	}
	sandbox, err := testbed.NewSandbox()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	addr, addrErr := testbed.FreeAddr()
	metrics, metricsErr := testbed.FreeAddr()
	if err := errors.Join(addrErr, metricsErr); err != nil {
		return err
	}
	const fence = `tenant_column = "org_id"`
	policy := fmt.Sprintf("[[listener]]\nprotocol = %q\nlisten = %q\nupstream = %q\n[metrics]\nlisten = %q\n[fence]\n%s",
		flavor.Protocol(), addr, server.Addr, metrics, fence)
	proxy, err := sandbox.Serve(binary, policy)
	if err != nil {
		return err
	}

	theft := fmt.Sprintf(insert, 3, "ann@example.com") + merge
	own := fmt.Sprintf(insert, 4, "bob@example.com") + merge
	fmt.Println("\nTwo tenants share a table, and email is unique across both.")
	table, err := contacts(server)
	if err != nil {
		return err
	}
	printIndented(table)
	for _, s := range []scene{
		{caption: "1. Directly, bolt upserts an email that acme has. The row changes hands.", addr: server.Addr, upsert: theft},
		{caption: "2. The table is restored. Through fenceproxy, with " + fence + ", the same upsert is refused.", addr: addr, upsert: theft, refused: true},
		{caption: "3. Through fenceproxy, bolt's upsert of its own row works as before.", addr: addr, upsert: own},
	} {
		if err := s.play(server); err != nil {
			return err
		}
	}

	fmt.Println("\n4. The DBA sees the refusal in the metrics and in the log.")
	exposition, err := fetch("http://" + metrics + "/metrics")
	if err != nil {
		return err
	}
	err = printLine(exposition, "fenceproxy_refusals_total{", "} 1")
	if err != nil {
		return err
	}
	// The log is written in the background, so its line can come after the client's error.
	err = proxy.Await(func() error { return printLine(proxy.Log(), "upsert refused") })
	fmt.Println()
	return err
}

// A scene runs one upsert on a fresh table, and prints what came of it.
type scene struct {
	caption, addr, upsert string
	refused               bool
}

func (s scene) play(server *testbed.Server) error {
	if err := server.Exec(database, "DELETE FROM contacts", seed); err != nil {
		return err
	}
	before, err := contacts(server)
	if err != nil {
		return err
	}
	db, err := sql.Open(server.Driver(), server.DSN(s.addr, database))
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Println("\n" + s.caption)
	_, serverErr := db.Exec(s.upsert)
	answer := "OK"
	if pg, ok := errors.AsType[*pgconn.PgError](serverErr); ok {
		answer = pg.Error() + "\n   DETAIL: " + pg.Detail
	} else if serverErr != nil {
		answer = serverErr.Error()
	}
	printIndented(s.upsert + "\n=> " + answer)
	after, err := contacts(server)
	if err != nil {
		return err
	}
	printIndented(after)
	failed := serverErr != nil
	unchanged := after == before
	if failed != s.refused || unchanged != s.refused {
		return errors.New("that is not what should have happened")
	}
	return nil
}

func contacts(server *testbed.Server) (string, error) {
	db, err := sql.Open(server.Driver(), server.DSN(server.Addr, database))
	if err != nil {
		return "", err
	}
	defer db.Close()
	return contactsIn(db)
}

func contactsIn(db *sql.DB) (string, error) {
	rows, err := db.Query("SELECT id, org_id, email, note FROM contacts ORDER BY id")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	const line = "%-2s | %-6s | %-15s | %s\n"
	table := fmt.Sprintf(line, "id", "org_id", "email", "note")
	for rows.Next() {
		var id, org, email, note string
		if err := rows.Scan(&id, &org, &email, &note); err != nil {
			return "", err
		}
		table += fmt.Sprintf(line, id, org, email, note)
	}
	return table, rows.Err()
}

func fetch(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// printLine prints the first line that has all the parts.
func printLine(text string, parts ...string) error {
	for line := range strings.Lines(text) {
		found := true
		for _, part := range parts {
			found = found && strings.Contains(line, part)
		}
		if found {
			printIndented(line)
			return nil
		}
	}
	return fmt.Errorf("no line has %q", parts)
}

func printIndented(text string) {
	fmt.Println("\n    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    "))
}
