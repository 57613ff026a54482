package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/admin"
	"github.com/fenceproxy/fenceproxy/internal/report"
)

// adminFlags returns what gives the addresses of the admin sockets to ask.
func adminFlags(cmd *cobra.Command) func() ([]string, error) {
	load := configFlag(cmd)
	given := cmd.Flags().StringSlice("admin", nil, "the `ADDRESSES` of the proxies' admin sockets (default: the policy's [admin] listen)")
	return func() ([]string, error) {
		if len(*given) > 0 {
			return slices.Compact(slices.Sorted(slices.Values(*given))), nil
		}
		if !cmd.Flags().Changed("config") {
			return nil, fmt.Errorf("%s needs --config FILE or --admin ADDRESS", cmd.Name())
		}
		p, err := load()
		if err != nil {
			return nil, err
		}
		if p.Admin.Listen == "" {
			return nil, errors.New(`the policy has no admin socket; add [admin] with listen = "/run/fenceproxy/admin.sock", and restart the proxy`)
		}
		return []string{p.Admin.Listen}, nil
	}
}

func reportCommand() *cobra.Command {
	var kinds []string
	for _, kind := range report.FindingKinds {
		kinds = append(kinds, string(kind))
	}
	cmd := &cobra.Command{
		Use:   "report --config FILE",
		Short: "Ask running proxies whether it is safe to enforce",
		Long: `Ask running proxies what has become of the app's writes. For each table and login,
show how many were judged, what enforce would refuse, reject or keep, what could not
be judged, some of the statements, and the lines of policy that would settle each.
A proxy counts from its start, or from the last reload that changed its policy.

The exit status is 0 if the verdict is safe, 1 if it is unsafe or unsure, and 2 if a
proxy did not answer.

The kinds of finding: ` + strings.Join(kinds, ", "),
		Example: `  fenceproxy report --config policy.toml
  fenceproxy report --admin 10.0.0.11:9188,10.0.0.12:9188 --accept kept --json`,
		Args: noArgs,
	}
	addresses := adminFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	accept := cmd.Flags().StringSlice("accept", nil, "leave the findings of these `KINDS` out of the verdict")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("accept", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp)))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var accepted []report.FindingKind
		for _, kind := range *accept {
			if !slices.Contains(kinds, kind) {
				return fmt.Errorf("--accept: %q is not one of %s", kind, strings.Join(kinds, ", "))
			}
			accepted = append(accepted, report.FindingKind(kind))
		}
		reports, err := askEach(cmd, addresses, admin.AskReport)
		if err != nil {
			return err
		}
		judged := judgedReport{Report: admin.Merge(reports), Proxies: len(reports)}
		judged.Verdict, judged.Why = judged.Report.Verdict(accepted)
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), judged)
		} else {
			judged.print(cmd.OutOrStdout())
		}
		if err == nil && judged.Verdict != admin.Safe {
			return errFindings
		}
		return err
	}
	return cmd
}

type judgedReport struct {
	Verdict admin.Verdict `json:"verdict"`
	Why     string        `json:"why"`
	Proxies int           `json:"proxies"`
	admin.Report
}

func (r *judgedReport) print(w io.Writer) {
	p := painterFor(w)
	var writes, judged, unfenced int64
	for _, row := range r.Rows {
		writes += row.Writes
		judged += row.Judged
		unfenced += row.Unfenced
		heading := "(table unknown)"
		if row.Table != "" {
			heading = oneLine(row.Table)
		}
		if row.Login != "" {
			heading += " by " + oneLine(row.Login)
		}
		fmt.Fprintf(w, "%s: %s\n", p.paint(bold, heading), coverage(row.Writes, row.Judged, row.Unfenced))
		for _, f := range row.Findings {
			printFinding(w, f)
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Proxies: %d. Since %s: %s.\n", r.Proxies, r.Since.Local().Format(time.DateTime), coverage(writes, judged, unfenced))
	colours := map[admin.Verdict]colour{admin.Safe: green, admin.Unsure: yellow, admin.Unsafe: red}
	fmt.Fprintf(w, "Verdict: %s: %s.\n", p.paint(colours[r.Verdict], string(r.Verdict)), r.Why)
}

// coverage rounds down, so that 100% means all.
func coverage(writes, judged, unfenced int64) string {
	text := fmt.Sprintf("%d writes", writes)
	if writes == 1 {
		text = "1 write"
	}
	if fenced := writes - unfenced; fenced > 0 {
		text += fmt.Sprintf(", %d judged (%d%%)", judged, 100*judged/fenced)
	}
	if unfenced > 0 {
		text += fmt.Sprintf(", %d with no fence", unfenced)
	}
	return text
}

func printFinding(w io.Writer, f admin.Finding) {
	what := string(f.Kind)
	if f.Observed && f.Kind != report.Unjudged {
		what = "would be " + what
	}
	fmt.Fprintf(w, "  %d %s: %s\n", f.Count, what, oneLine(f.Detail))
	for _, sample := range f.Samples {
		fmt.Fprintf(w, "    > %s\n", oneLine(sample))
	}
	fmt.Fprintf(w, "    %s\n", oneLine(f.Advice))
	printIndented(w, "      ", f.Policy)
}

func printIndented(w io.Writer, indent, lines string) {
	for line := range strings.Lines(lines) {
		fmt.Fprintln(w, strings.TrimRight(indent+oneLine(strings.TrimSuffix(line, "\n")), " "))
	}
}
