package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/dialect"
	"github.com/fenceproxy/fenceproxy/internal/explain"
	"github.com/fenceproxy/fenceproxy/internal/textfile"
	"github.com/fenceproxy/fenceproxy/policy"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --config FILE [--dsn URL] [SQL]",
		Short: "Show what the proxy would do with a statement",
		Long: `For each statement, show the rule that applies and why, what the proxy would do,
and the text with {+additions+} and [-removals-] marked. The SQL comes from the
argument, from --file or from standard input. None of it is run, so a SET or a
CREATE does not bear on the statements after it.

With --dsn, tables are looked up in that database's catalog. Without it they
are guessed from the statement, and the guard is a sketch.

The exit status is 1 if a statement would be rejected, and 2 on an error.
` + passwordHelp,
		Example: `  fenceproxy explain --config policy.toml --dsn postgres://app@db.internal/crm \
    "INSERT INTO contacts (id, org_id, note) VALUES (1, 'bolt', 'hi')
     ON CONFLICT (id) DO UPDATE SET note = EXCLUDED.note"
  fenceproxy explain --config policy.toml --user importer --file sync.sql`,
	}
	dsn := dsnFlag(cmd)
	load := configFlagFor(cmd, dsn)
	policyFor := listenerFlag(cmd)
	file := cmd.Flags().StringP("file", "f", "", "read the SQL from this `FILE`")
	user := cmd.Flags().String("user", "", "the `LOGIN` whose [[role]] applies (default: the URL's)")
	protocols := strings.Join(dialect.Protocols(), "|")
	protocol := cmd.Flags().String("protocol", "", "`"+protocols+"`, with no --dsn and listeners of several")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := load()
		if err != nil {
			return err
		}
		sql, err := readSQL(cmd.InOrStdin(), *file, args)
		if err != nil {
			return err
		}
		warnOfNoBreakSpace(cmd.ErrOrStderr(), sql)
		request := explain.Request{SQL: sql, Login: *user}
		var database string
		var d *dialect.Dialect
		if *dsn == "" {
			d = dialect.Of(cmp.Or(policy.Protocol(*protocol), onlyProtocol(p)))
		} else {
			d, request.Conn, err = dialect.Connect(cmd.Context(), *dsn)
			if err != nil {
				return err
			}
			defer request.Conn.Close()
			request.Login = cmp.Or(*user, request.Conn.User)
			database = request.Conn.Database
		}
		if d == nil {
			return errors.New("say which dialect this is, with --dsn or --protocol " + protocols)
		}
		request.Policy, err = policyFor(p, d.Protocol, policy.Connection{Login: request.Login, Database: database})
		if err != nil {
			return err
		}
		statements, err := d.Explain(cmd.Context(), request)
		if err != nil {
			return err
		}
		printExplanations(cmd.OutOrStdout(), statements)
		if slices.ContainsFunc(statements, func(s explain.Statement) bool { return s.Rejected }) {
			return errFindings
		}
		return nil
	}
	return cmd
}

// onlyProtocol returns the protocol that all listeners speak, or "" if they differ.
func onlyProtocol(p *policy.Policy) policy.Protocol {
	first := p.Listeners[0].Protocol
	if slices.ContainsFunc(p.Listeners, func(l policy.Listener) bool { return l.Protocol != first }) {
		return ""
	}
	return first
}

// notSQL matches one word, such as a file's name or a URL, that was given in place of a statement.
var notSQL = regexp.MustCompile(`^\S*[./]\S*$`)

func readSQL(stdin io.Reader, file string, args []string) (string, error) {
	var text []byte
	var err error
	switch {
	case len(args) > 1 || len(args) == 1 && file != "":
		return "", errors.New("give the SQL once: as one quoted argument, with --file, or on standard input")
	case len(args) == 1 && notSQL.MatchString(args[0]):
		return "", errors.New("the argument is not SQL; a file goes after --file, and a URL after --dsn")
	case len(args) == 1 && args[0] != "-":
		text = []byte(args[0])
	case file != "" && file != "-":
		text, err = os.ReadFile(file)
	default:
		text, err = io.ReadAll(stdin)
	}
	if err != nil {
		return "", err
	}
	text, err = textfile.Decode(text)
	if err != nil {
		return "", err
	}
	sql := strings.TrimSpace(string(text))
	if sql == "" {
		return "", errors.New("there is no SQL to explain")
	}
	return sql, nil
}

// warnOfNoBreakSpace covers SQL that was pasted from a page. The server takes such a space for
// part of a name, and so does the proxy, which would then report that there is no upsert.
func warnOfNoBreakSpace(w io.Writer, sql string) {
	if strings.ContainsRune(sql, '\u00a0') {
		fmt.Fprintln(w, "fenceproxy: warning: the SQL has a no-break space (U+00A0), which does not separate words as a plain one does")
	}
}

// indent starts each line of a statement afresh, whatever line ends its file has.
var indent = strings.NewReplacer("\r\n", "\n    ", "\r", "\n    ", "\n", "\n    ")

func printExplanations(w io.Writer, statements []explain.Statement) {
	p := painterFor(w)
	for i, s := range statements {
		if i > 0 {
			fmt.Fprintln(w)
		}
		for _, fact := range s.Facts {
			fmt.Fprintln(w, p.paint(bold, fmt.Sprintf("%-8s", fact.Label)), oneLine(strings.Join(strings.Fields(fact.Text), " ")))
		}
		var text strings.Builder
		for _, piece := range s.Text {
			switch piece.Change {
			case explain.Added:
				text.WriteString(p.paint(green, "{+"+piece.Text+"+}"))
			case explain.Removed:
				text.WriteString(p.paint(red, "[-"+piece.Text+"-]"))
			case explain.Kept:
				text.WriteString(piece.Text)
			}
		}
		fmt.Fprintf(w, "\n    %s\n", indent.Replace(strings.TrimSpace(text.String())))
	}
}
