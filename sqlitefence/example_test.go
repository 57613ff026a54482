package sqlitefence_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	_ "modernc.org/sqlite"

	"github.com/fenceproxy/fenceproxy/sqlitefence"
)

func Example() {
	// The policy file has two lines: [fence] and tenant_column = "org_id".
	db, err := sqlitefence.Open("sqlite", ":memory:", "testdata/policy.toml", sqlitefence.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // Each connection would have a database of its own in memory.
	_, err = db.Exec("CREATE TABLE contacts (org_id TEXT, email TEXT UNIQUE, note TEXT)")
	if err != nil {
		log.Fatal(err)
	}

	for _, tenant := range []string{"acme", "acme", "bolt"} {
		ctx := sqlitefence.WithTenant(context.Background(), tenant)
		_, err = db.ExecContext(ctx, "INSERT OR REPLACE INTO contacts (email, note) VALUES (?, ?)", "ann@example.com", "hello")
		fmt.Printf("%s: %v\n", tenant, err)
	}
	// Output:
	// acme: <nil>
	// acme: <nil>
	// bolt: constraint failed: UNIQUE constraint failed: contacts.email (2067)
}
