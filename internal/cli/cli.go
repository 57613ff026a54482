// Package cli is the command line of fenceproxy: one file for each command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/dialect"
	"github.com/fenceproxy/fenceproxy/policy"
)

// The exit statuses, as grep and diff have them.
const (
	exitOK       = 0
	exitFindings = 1
	exitTrouble  = 2
)

// errFindings ends a command that ran to its end, and has printed a finding or a rejection.
var errFindings = errors.New("findings")

// Run runs one command, and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "fenceproxy",
		Short: "Keep upserts from merging into another tenant's row",
		Long: `fenceproxy stands between unchanged apps and PostgreSQL, MySQL, MariaDB or
libSQL. An upsert that collides with another tenant's row gets the server's own
unique violation, and writes nothing.`,
		Example: `  fenceproxy init --dsn postgres://admin@db.internal/crm > policy.toml
  fenceproxy audit --config policy.toml --dsn postgres://admin@db.internal/crm
  fenceproxy serve --config policy.toml`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), checkCommand(), auditCommand(), initCommand(), explainCommand(), reportCommand(), statusCommand(), versionCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFindings):
		return exitFindings
	default:
		fmt.Fprintln(stderr, "fenceproxy:", err)
		return exitTrouble
	}
}

// noArgs does not repeat a stray argument, which may be a URL with a password.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags; see %s --help", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

// configFlag adds --config, and returns what loads that file.
func configFlag(cmd *cobra.Command) (load func() (*policy.Policy, error)) {
	return configFlagFor(cmd, new(string))
}

// configFlagFor is configFlag for a command that holds the policy against the database which --dsn names.
func configFlagFor(cmd *cobra.Command, dsn *string) (load func() (*policy.Policy, error)) {
	path := cmd.Flags().StringP("config", "c", "", "the policy `FILE`")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "toml"))
	return func() (*policy.Policy, error) {
		if *path == "" {
			return nil, fmt.Errorf("%s needs --config FILE", cmd.Name())
		}
		return dialect.LoadPolicy(*path, *dsn)
	}
}

// release is set by the linker in a packaged build.
var release string

func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "fenceproxy %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
