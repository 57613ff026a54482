package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/proxy"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Validate a policy, and print it with its defaults",
		Long: `Validate a policy and load its certificates, as serve would, then print the
policy with its defaults spelt out. It opens no socket. The exit status is 2
if the policy is not valid. A value that can hardly mean what it says gets a
warning on standard error.`,
		Example: "  fenceproxy check --config /etc/fenceproxy/config.toml && systemctl reload fenceproxy",
		Args:    noArgs,
	}
	load := configFlag(cmd)
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only errors and warnings")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := load()
		if err != nil {
			return err
		}
		_, err = proxy.Endpoints(p)
		if err != nil {
			return err
		}
		for _, warning := range p.Warnings() {
			fmt.Fprintln(cmd.ErrOrStderr(), "fenceproxy: warning:", oneLine(warning))
		}
		if *quiet {
			return nil
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), p)
		return err
	}
	return cmd
}
