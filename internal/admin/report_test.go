package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

const base = "[[listener]]\nprotocol = 'mysql'\nlisten = ':1'\nupstream = 'db:2'\n[fence]\ntenant_column = 'org_id'\n"

func parse(t *testing.T, keys string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("p.toml", []byte(base+keys), nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// reportOf has three observed writes to notes, and one of each finding.
func reportOf(p *policy.Policy, sample string, findings ...report.Finding) Report {
	account := report.Account{Table: "notes", Login: "app", Actions: map[rewrite.Action]int64{rewrite.Observed: 2, rewrite.Unverified: 1}}
	for _, finding := range findings {
		account.Notes = append(account.Notes, report.Note{Finding: finding, Count: 1, Samples: []string{sample}})
	}
	return NewReport(report.Tally{Accounts: []report.Account{account}}, p)
}

func observed(kind report.FindingKind, detail string) report.Finding {
	return report.Finding{Kind: kind, Observed: true, Detail: detail}
}

func TestTheVerdict(t *testing.T) {
	p := parse(t, "")
	for _, c := range []struct {
		finding  report.Finding
		accepted []report.FindingKind
		want     Verdict
	}{
		{finding: observed(report.Refused, "foreign"), want: Unsafe},
		{finding: observed(report.Rejected, "odd"), accepted: []report.FindingKind{report.Refused}, want: Unsafe},
		{finding: observed(report.Kept, "id"), want: Unsure},
		{finding: observed(report.Unjudged, "odd"), want: Unsure},
		{finding: report.Finding{Kind: report.FenceLost}, want: Unsure},
		{finding: observed(report.Refused, "foreign"), accepted: []report.FindingKind{report.Refused}, want: Safe},
		{finding: report.Finding{Kind: report.Refused, Detail: "foreign"}, want: Safe},
		{finding: report.Finding{Kind: report.Unfenced}, want: Safe},
	} {
		r := reportOf(p, "", c.finding)
		if got, why := r.Verdict(c.accepted); got != c.want {
			t.Errorf("%+v: got %s, since %s", c, got, why)
		}
	}
}

func TestTheAdviceIsPolicyThatLoads(t *testing.T) {
	for _, c := range []struct {
		finding report.Finding
		want    string
	}{
		{observed(report.Refused, "foreign"), `scope = "system"`},
		{observed(report.Refused, "move"), `scope = "system"`},
		{report.Finding{Kind: report.Refused, Detail: "foreign", Spared: true}, `do_nothing = "pass"`},
		{observed(report.Refused, "unscoped"), `unscoped = "merge"`},
		{observed(report.Refused, "missed"), `updates = "pass"`},
		{observed(report.Refused, "hidden"), ""},
		{observed(report.Rejected, "odd"), `opaque = "pass"`},
		{observed(report.Kept, "ID,org_id"), `insert_only = ["created_at"]`},
		{observed(report.Kept, "org_id"), ""},
	} {
		got := reportOf(parse(t, ""), "", c.finding).Rows[0].Findings[0]
		if got.Advice == "" || !strings.Contains(got.Policy, c.want) || (got.Policy == "") != (c.want == "") {
			t.Errorf("%+v: got %+v", c.finding, got)
		}
		parse(t, got.Policy)
	}
}

func TestTheAdviceNamesTheEntryThatWouldHideANewOne(t *testing.T) {
	for _, entry := range []string{"n*", "crm.notes"} {
		p := parse(t, "[[table]]\nname = 'staging.*'\n[[table]]\nname = '"+entry+"'\n")
		got := reportOf(p, "", observed(report.Rejected, "odd")).Rows[0].Findings[0].Policy
		if want := "# in the [[table]] named \"" + entry + "\"\nopaque = \"pass\"\n"; got != want {
			t.Errorf("%s: got %q", entry, got)
		}
	}
}

func TestWithNoLoginsTheAdviceIsForTheListener(t *testing.T) {
	_, lines := advisor{policy: parse(t, ""), table: "notes"}.advise(observed(report.Refused, "foreign"))
	if lines != "# in its [[listener]]\nmode = \"off\"\n" {
		t.Errorf("got %q", lines)
	}
}

func TestCopiesAddUp(t *testing.T) {
	p := parse(t, "")
	kept, refused := observed(report.Kept, "id"), observed(report.Refused, "foreign")
	first, second := reportOf(p, "a", kept), reportOf(p, "b", kept, refused)
	second.Since = time.Unix(100, 0)
	sum := Merge([]Report{first, second})
	if len(sum.Rows) != 1 || sum.Rows[0].Writes != 6 || sum.Rows[0].Judged != 4 || !sum.Since.Equal(second.Since) {
		t.Fatalf("got %+v", sum)
	}
	findings := sum.Rows[0].Findings
	if len(findings) != 2 || findings[0].Finding != refused || findings[1].Count != 2 || strings.Join(findings[1].Samples, "") != "ab" {
		t.Errorf("got %+v", findings)
	}
}
