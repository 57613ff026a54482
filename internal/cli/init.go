package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --dsn URL",
		Short: "Print a first policy for a database",
		Long: `Rank the columns that may hold a database's tenant, and print a commented policy
in observe mode for the likeliest. It says so when it is unsure, and lists every
table that it leaves alone. It reads only the catalog.

` + passwordHelp,
		Example: `  fenceproxy init --dsn postgres://admin@db.internal/crm > policy.toml
  fenceproxy init --dsn mysql://admin@db.internal/crm --tenant-column shop > policy.toml`,
		Args: noArgs,
	}
	dsn := dsnFlag(cmd)
	columns := cmd.Flags().StringArray("tenant-column", nil, "use this column `NAME`, and do not guess; repeat it if tables differ")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		db, err := readDatabase(cmd, *dsn)
		if err != nil {
			return err
		}
		draft, err := draftPolicy(db, slices.DeleteFunc(*columns, func(name string) bool { return name == "" }))
		if err != nil {
			return err
		}
		if len(draft.doubts) > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "fenceproxy: unsure that %s is the tenant. %s The policy has the evidence.\n",
				oneLine(draft.columns[0]), oneLine(strings.Join(draft.doubts, " ")))
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), draft.text())
		return err
	}
	return cmd
}

// draftPolicy fences by the given columns or, with none, by the likeliest candidate's.
func draftPolicy(db *database, columns []string) (*draft, error) {
	if db.catalog.IsEmpty() {
		return nil, errors.New("this login sees no table; check the database's name in the URL, and the login's grants")
	}
	for _, column := range columns {
		if !db.catalog.HasColumn(column) {
			return nil, fmt.Errorf("no table has a column named %q", column)
		}
	}
	d := &draft{db: db, columns: columns, candidates: db.catalog.Candidates()}
	guessing := len(columns) == 0
	if guessing {
		if len(d.candidates) == 0 {
			return nil, errors.New("no column looks like a tenant's; name it with --tenant-column")
		}
		d.columns = d.candidates[0].Columns
	}
	err := d.sortTables()
	if err != nil {
		return nil, err
	}
	if guessing {
		d.doubts = db.catalog.Doubts(d.candidates, len(d.coverage.Fenced)+len(d.coverage.Owners)+len(d.children))
	}
	return d, nil
}
