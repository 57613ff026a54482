package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/policy"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --dsn URL",
		Short: "Print a first policy for a database",
		Long: `Find a database's likely tenant column, and print a commented policy in observe
mode. It reads only the catalog.

` + passwordHelp,
		Example: `  fenceproxy init --dsn postgres://admin@db.internal/crm > policy.toml
  fenceproxy init --dsn mysql://admin@db.internal/crm --tenant-column shop > policy.toml`,
		Args: noArgs,
	}
	dsn := dsnFlag(cmd)
	column := cmd.Flags().String("tenant-column", "", "use this column `NAME`, and do not guess")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		db, err := readDatabase(cmd, *dsn)
		if err != nil {
			return err
		}
		text, err := firstPolicy(db, *column)
		if err != nil {
			return err
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}

const firstPolicyFormat = `# A first policy for fenceproxy. "fenceproxy check" prints it with its defaults.

[[listener]]
protocol = %q
listen = %q # point the app here
upstream = %q%s
## A leg is encrypted once it has a certificate, or an upstream URL that asks for TLS:
# tls_cert = "server.pem"
# tls_key = "server.key"
# upstream_ca = "database-ca.pem"

[metrics]
listen = "127.0.0.1:9187"

[fence]
%stenant_column = %q
%s
# "observe" changes nothing, and reports what "enforce" would refuse.
mode = "observe"

## A login that moves rows between tenants on purpose:
# [[role]]
# user = "importer"
# scope = "system"
`

// firstPolicy fences by the given column or, with none, by the likeliest one.
func firstPolicy(db *database, column string) (string, error) {
	var others []string
	for _, candidate := range db.catalog.Candidates() {
		if column == "" {
			column = candidate.Column
		} else if !strings.EqualFold(column, candidate.Column) {
			others = append(others, fmt.Sprintf("%s (in %d)", candidate.Column, candidate.Tables))
		}
	}
	with, without := db.catalog.Split(column)
	switch {
	case len(with)+len(without) == 0:
		return "", errors.New("this login sees no table; check the database's name in the URL, and the login's grants")
	case column == "":
		return "", errors.New("no column looks like a tenant's; name it with --tenant-column")
	case len(with) == 0:
		return "", fmt.Errorf("no table has a column named %q", column)
	}

	upstream, upstreamNote := db.address, ""
	if upstream == "" {
		upstream, upstreamNote = "http://127.0.0.1:8080", " # a sqld that serves the file; package sqlitefence ignores this section"
	}
	port := db.dialect.Port
	if strings.HasSuffix(upstream, fmt.Sprint(":", port)) { // The upstream is a pooler on its usual port.
		port++
	}
	listen := fmt.Sprint("127.0.0.1:", port)
	format := func(notes, children string) string {
		return fmt.Sprintf(firstPolicyFormat, db.dialect.Protocol, listen, upstream, upstreamNote, notes, column, children)
	}
	p, err := policy.Parse("the policy for this database", []byte(format("", "")), nil)
	if err != nil {
		return "", err
	}

	var declared []string
	var guessed strings.Builder
	for _, child := range db.catalog.Children(p) {
		if child.Guessed {
			fmt.Fprintf(&guessed, "\n## %s may be a child, by its names: %s\n", oneLine(child.Table), oneLine(child.Paths[0]))
			guessed.WriteString(commentOut(child.Entry))
			continue
		}
		declared = append(declared, child.Table+": "+strings.Join(child.Paths, "; "))
		without = slices.DeleteFunc(without, func(table string) bool { return table == child.Table })
	}
	notes := commentList("Tables that have this column, and are fenced", with) +
		commentList("Tables that lack it, and are left alone", without) +
		commentList("Other columns that may hold a tenant", others)
	children := ""
	if len(declared) > 0 {
		children = "\n" + commentList("Tables that get their tenant by a foreign key", declared) + "children = \"fence\"\n"
	}
	return format(notes, children) + guessed.String(), nil
}

func commentOut(lines string) (text string) {
	for line := range strings.Lines(lines) {
		text += "# " + line
	}
	return text
}

func commentList(heading string, items []string) string {
	const most = 12
	if len(items) == 0 {
		return ""
	}
	text := fmt.Sprintf("# %s (%d):\n", heading, len(items))
	for _, item := range items[:min(most, len(items))] {
		text += "#   " + oneLine(item) + "\n"
	}
	if len(items) > most {
		text += "#   ...\n"
	}
	return text
}
