package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/admin"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status --config FILE",
		Short: "Show a running proxy's policy and connections",
		Long: fmt.Sprintf(`Show the policy that each running proxy has in force, which may differ from the file,
and its %d oldest connections. The exit status is 2 if a proxy did not answer.`, admin.MaxConnections),
		Example: "  fenceproxy status --config /etc/fenceproxy/config.toml",
		Args:    noArgs,
	}
	addresses := adminFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON: a list with an entry for each proxy")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		statuses, err := askEach(cmd, addresses, func(ctx context.Context, address string) (proxyStatus, error) {
			status, err := admin.AskStatus(ctx, address)
			return proxyStatus{address, status}, err
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), statuses)
		}
		for _, status := range statuses {
			err = cmp.Or(err, status.print(cmd.OutOrStdout()))
		}
		return err
	}
	return cmd
}

// askEach fails unless every proxy answers, since a verdict that leaves one out could be wrong.
func askEach[T any](cmd *cobra.Command, addresses func() ([]string, error), ask func(context.Context, string) (T, error)) ([]T, error) {
	all, err := addresses()
	if err != nil {
		return nil, err
	}
	answers := make([]T, len(all))
	for i, address := range all {
		answers[i], err = ask(cmd.Context(), address)
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}

type proxyStatus struct {
	Admin string `json:"admin"`
	admin.Status
}

func (s proxyStatus) print(w io.Writer) error {
	p := painterFor(w)
	state := "serving"
	if s.Stopping {
		state = "stopping"
	}
	fmt.Fprintf(w, "%s: fenceproxy %s, %s\n", p.paint(bold, oneLine(s.Admin)), oneLine(s.Version), state)
	fmt.Fprintf(w, "\nPolicy, loaded at %s:\n", s.LoadedAt.Local().Format(time.DateTime))
	printIndented(w, "  ", s.Policy)
	for _, warning := range s.Warnings {
		fmt.Fprintln(w, p.paint(yellow, "Warning:"), oneLine(warning))
	}
	if s.ReloadError != "" {
		fmt.Fprintln(w, p.paint(red, "The latest reload failed:"), oneLine(s.ReloadError))
	}
	fmt.Fprintf(w, "\nConnections: %d\n", s.Open)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(s.Connections) > 0 {
		fmt.Fprintln(table, "  CLIENT\tLOGIN\tDATABASE\tMODE\tLISTENER\tUPSTREAM\tAGE")
	}
	for _, c := range s.Connections {
		for _, cell := range []string{"  " + c.Client, c.Login, c.Database, c.Mode, c.Listener, c.Upstream} {
			fmt.Fprint(table, oneLine(cmp.Or(cell, "-")), "\t")
		}
		fmt.Fprintln(table, time.Since(c.Since).Round(time.Second))
	}
	return table.Flush()
}
