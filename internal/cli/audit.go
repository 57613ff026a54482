package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/audit"
	"github.com/fenceproxy/fenceproxy/internal/textfile"
	"github.com/fenceproxy/fenceproxy/policy"
)

func auditCommand() *cobra.Command {
	var kinds []string
	for _, kind := range audit.Kinds {
		kinds = append(kinds, string(kind))
	}
	cmd := &cobra.Command{
		Use:   "audit --config FILE --dsn URL",
		Short: "Report where a database's tenants are exposed",
		Long: `Read a database's catalog and report, worst first, where an upsert can reach
another tenant's row, what the proxy cannot fence, and which entries of the
policy match nothing. It reads none of the app's rows, and changes nothing.

The exit status is 0 with no finding, 1 with any, and 2 if the audit failed.
A baseline is the output of an earlier --json, whose findings then do not count.
` + passwordHelp + "\n\nThe kinds of finding:\n  " + strings.Join(kinds, "\n  "),
		Example: `  fenceproxy audit --config policy.toml --dsn postgres://admin@db.internal/crm
  fenceproxy audit --config policy.toml --dsn mysql://admin@db.internal/crm --json > baseline.json
  fenceproxy audit --config policy.toml --dsn mysql://admin@db.internal/crm --baseline baseline.json`,
		Args: noArgs,
	}
	dsn := dsnFlag(cmd)
	load := configFlagFor(cmd, dsn)
	policyFor := listenerFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	ignored := cmd.Flags().StringSlice("ignore", nil, "leave out the findings of these `KINDS`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("ignore", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp)))
	baselinePath := cmd.Flags().String("baseline", "", "leave out the findings that are in this `FILE`, from an earlier --json")
	cobra.CheckErr(cmd.MarkFlagFilename("baseline", "json"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, kind := range *ignored {
			if !slices.Contains(kinds, kind) {
				return fmt.Errorf("--ignore: %q is not one of %s", kind, strings.Join(kinds, ", "))
			}
		}
		p, err := load()
		if err != nil {
			return err
		}
		var baseline *audit.Report
		if cmd.Flags().Changed("baseline") {
			baseline, err = readBaseline(*baselinePath)
			if err != nil {
				return fmt.Errorf("--baseline: %w", err)
			}
		}
		db, err := readDatabase(cmd, *dsn)
		if err != nil {
			return err
		}
		p, err = policyFor(p, db.dialect.Protocol, policy.Connection{Database: db.name})
		if err != nil {
			return err
		}
		report := db.catalog.Audit(p)
		isIgnored := func(f audit.Finding) bool { return slices.Contains(*ignored, string(f.Kind)) }
		report.Findings = slices.DeleteFunc(report.Findings, isIgnored)
		if baseline != nil {
			baseline.Findings = slices.DeleteFunc(baseline.Findings, isIgnored)
			report.LeaveOut(baseline)
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
			if err != nil {
				return err
			}
		} else {
			printReport(cmd.OutOrStdout(), report)
		}
		if len(report.Findings) > 0 {
			return errFindings
		}
		return nil
	}
	return cmd
}

func readBaseline(path string) (*audit.Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var baseline audit.Report
	err = json.Unmarshal(text, &baseline)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s is not the output of audit --json: %w", path, err)
	case baseline.Findings == nil:
		return nil, fmt.Errorf("%s is not the output of audit --json: it has no list of findings", path)
	case baseline.Baseline != nil:
		return nil, fmt.Errorf("%s lacks the findings of an earlier baseline; write it again without --baseline", path)
	}
	return &baseline, nil
}

func printJSON[T any](w io.Writer, report T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

func printReport(w io.Writer, report audit.Report) {
	p := painterFor(w)
	colours := map[audit.Severity]colour{audit.High: red, audit.Medium: yellow, audit.Low: plain}
	counts := map[audit.Severity]int{}
	for _, f := range report.Findings {
		counts[f.Severity]++
		heading := p.paint(colours[f.Severity], string(f.Severity)) + " " + string(f.Kind)
		if f.Table != "" {
			heading += " " + p.paint(bold, oneLine(f.Table))
		}
		fmt.Fprintf(w, "%s\n  %s\n  %s\n", heading, oneLine(f.Problem), oneLine(f.Advice))
		printIndented(w, "    ", f.Policy)
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Tenant tables: %d of %d. Findings: %d high, %d medium, %d low.\n",
		report.TenantTables, report.Tables, counts[audit.High], counts[audit.Medium], counts[audit.Low])
	if report.Baseline != nil {
		fmt.Fprintf(w, "Of the baseline's findings, %d remain and are left out, and %d are gone.\n", report.Baseline.Known, report.Baseline.Gone)
	}
}
