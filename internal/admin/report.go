package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Report is what has become of the writes through one or more proxies.
type Report struct {
	// Since is when the last of the proxies started, or had its policy changed.
	Since time.Time `json:"since"`
	Rows  []Row     `json:"tables"`
}

// A Row is about one login's writes to one table.
type Row struct {
	Protocol string `json:"protocol"`
	// Table is empty for statements whose table is unknown.
	Table string `json:"table"`
	Login string `json:"login"`
	// Writes counts the upserts, and the other writes that the policy has a say in.
	// Each of them is Judged, Unfenced or neither.
	Writes   int64     `json:"writes"`
	Judged   int64     `json:"judged"`
	Unfenced int64     `json:"unfenced"`
	Findings []Finding `json:"findings"`
}

// A Finding is a note of the ledger, and what to do about it.
type Finding struct {
	report.Note
	Advice string `json:"advice"`
	// Policy has the lines that would settle it, if any would.
	Policy string `json:"policy,omitempty"`
}

// NewReport reads a proxy's ledger in the light of its policy.
func NewReport(tally report.Tally, p *policy.Policy) Report {
	r := Report{Since: tally.Since, Rows: []Row{}}
	for _, account := range tally.Accounts {
		row := Row{Protocol: account.Protocol, Table: account.Table, Login: account.Login, Findings: []Finding{}}
		for action, count := range account.Actions {
			row.Writes += count
			switch action {
			case rewrite.Unverified, rewrite.PassedOpaque:
			case rewrite.Unfenced:
				row.Unfenced += count
			default:
				row.Judged += count
			}
		}
		for _, note := range account.Notes {
			advice, lines := advisor{p, account.Table, account.Login}.advise(note.Finding)
			row.Findings = append(row.Findings, Finding{Note: note, Advice: advice, Policy: lines})
		}
		r.add(row)
	}
	r.sort()
	return r
}

// Merge adds up the reports of several copies of the proxy.
func Merge(reports []Report) Report {
	sum := Report{Rows: []Row{}}
	for _, r := range reports {
		if r.Since.After(sum.Since) {
			sum.Since = r.Since
		}
		for _, row := range r.Rows {
			sum.add(row)
		}
	}
	sum.sort()
	return sum
}

func compareRows(a, b Row) int {
	return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Login, b.Login), cmp.Compare(a.Protocol, b.Protocol))
}

// add keeps the rows in order.
func (r *Report) add(row Row) {
	at, found := slices.BinarySearchFunc(r.Rows, row, compareRows)
	if !found {
		r.Rows = slices.Insert(r.Rows, at, row)
		return
	}
	sum := &r.Rows[at]
	sum.Writes += row.Writes
	sum.Judged += row.Judged
	sum.Unfenced += row.Unfenced
	for _, finding := range row.Findings {
		sum.add(finding)
	}
}

func (row *Row) add(finding Finding) {
	at := slices.IndexFunc(row.Findings, func(f Finding) bool { return f.Finding == finding.Finding })
	if at < 0 {
		row.Findings = append(row.Findings, finding)
		return
	}
	sum := &row.Findings[at]
	sum.Count += finding.Count
	for _, sample := range finding.Samples {
		if len(sum.Samples) < report.MaxSamples && !slices.Contains(sum.Samples, sample) {
			sum.Samples = append(sum.Samples, sample)
		}
	}
}

// sort puts each row's gravest and commonest findings first.
func (r *Report) sort() {
	gravity := func(f Finding) int { return slices.Index(report.FindingKinds, f.Kind) }
	for _, row := range r.Rows {
		slices.SortFunc(row.Findings, func(a, b Finding) int {
			return cmp.Or(gravity(a)-gravity(b), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Detail, b.Detail))
		})
	}
}

// A Verdict answers "is it safe to enforce?".
type Verdict string

// The verdicts.
const (
	Safe   Verdict = "safe"   // enforce would have changed nothing that was seen
	Unsure Verdict = "unsure" // nothing would have failed, but something may have gone otherwise
	Unsafe Verdict = "unsafe" // enforce would have failed a statement, or kept it from a row
)

// Verdict judges by the findings that are not of an accepted kind, and says why. What
// enforce does already has no bearing on it, since enforcing would not change that.
func (r *Report) Verdict(accepted []report.FindingKind) (Verdict, string) {
	var judged int64
	pending := map[report.FindingKind]bool{}
	for _, row := range r.Rows {
		judged += row.Judged
		for _, f := range row.Findings {
			if (f.Observed || f.Kind == report.FenceLost) && !slices.Contains(accepted, f.Kind) {
				pending[f.Kind] = true
			}
		}
	}
	switch {
	case pending[report.Refused]:
		return Unsafe, "enforce would have stopped writes that ran; for each, decide whether it is the bug or is meant"
	case pending[report.Rejected]:
		return Unsafe, "enforce would have rejected statements that ran"
	case pending[report.FenceLost]:
		return Unsure, "a table that was fenced no longer is"
	case pending[report.Kept]:
		return Unsure, "enforce would have kept columns that upserts assigned"
	case pending[report.Stamped]:
		return Unsure, "enforce would have given the connection's tenant to rows that name none"
	case pending[report.Unjudged]:
		return Unsure, "some writes could not be judged"
	case judged == 0:
		return Unsure, "no write to a fenced table has been seen"
	}
	return Safe, "enforce would have changed none of the writes seen"
}
