package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/audit"
	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/internal/dialect"
)

var passwordHelp = "The password or token may be in the URL, or in " + dialect.PasswordSources() + "."

func dsnFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("dsn", "", "the database's `URL`: "+dialect.ExampleURLs())
}

// A database is what audit and init learn from --dsn.
type database struct {
	dialect *dialect.Dialect
	address string
	name    string // as policy.Connection has it
	tls     dbconn.TLS
	catalog *audit.Catalog
}

func readDatabase(cmd *cobra.Command, dsn string) (*database, error) {
	if dsn == "" {
		return nil, fmt.Errorf("%s needs --dsn URL", cmd.Name())
	}
	d, conn, err := dialect.Connect(cmd.Context(), dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	catalog, err := d.ReadCatalog(cmd.Context(), conn)
	if err != nil {
		return nil, err
	}
	return &database{dialect: d, address: conn.Address, name: conn.Database, tls: conn.TLS, catalog: catalog}, nil
}
