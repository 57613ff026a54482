package report

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

func wouldKeep(table string) rewrite.Outcome {
	return rewrite.Outcome{Action: rewrite.Observed, Table: table, Kept: []string{"id"}, Observing: true}
}

// binding binds a table named contacts that has one column.
func binding(t *testing.T, keys, column string) *rewrite.Binding {
	t.Helper()
	text := "[[listener]]\nprotocol = 'mysql'\nlisten = ':1'\nupstream = 'db:2'\n[fence]\ntenant_column = 'org_id'\n" + keys
	p, err := policy.Parse("p.toml", []byte(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	table := &rewrite.Table{Names: []policy.TableName{{Schema: "crm", Name: "contacts"}}, Columns: []rewrite.Column{{Name: column, Shown: []string{column}}}}
	return rewrite.Bind(table, p, policy.Role{})
}

func TestAnOutcomeIsCountedAndLoggedByWhatItIs(t *testing.T) {
	f := newFixture(100)
	from := Origin{Statement: "INSERT ?"}
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Inlined, Table: "notes", Kept: []string{"id", "created_at"}})
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Inlined, Table: "notes", Kind: rewrite.Update})
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Unfenced, Table: "notes", Kind: rewrite.Update})
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Verified, Table: "notes"}.WithoutVerdict())
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Unfenced, Table: "flags", Why: "it has no tenant"})
	f.Outcome(from, wouldKeep("notes"))
	f.Outcome(from, rewrite.Outcome{Action: rewrite.Rejected, Rejection: &rewrite.Rejection{Cause: rewrite.Form}})
	f.Outcome(from, rewrite.Outcome{Action: rewrite.PassedOpaque, Rejection: &rewrite.Rejection{Cause: rewrite.Form, Table: "notes", Why: "odd"}})

	for _, action := range []string{"inline", "unverified", "unfenced", "observed", "rejected", "passed_opaque"} {
		wantCount(t, 1, f.hub.upserts, action)
	}
	wantCount(t, 1, f.hub.kept, "notes")
	wantCount(t, 1, f.hub.wouldKeep, "notes")
	wantCount(t, 1, f.hub.rejections, "form")
	for _, line := range []string{
		`table=notes columns=id,created_at count=1 statement="INSERT ?"`, "columns kept", "columns would be kept", "statement rejected",
		`table=notes why="its verdict could not be read" count=1 statement="INSERT ?"`,
		`table=flags why="it has no tenant" count=1 statement="INSERT ?"`,
		`table=notes cause=form why=odd`,
	} {
		f.wantLines(t, 1, line)
	}
	f.wantLines(t, 6, "\n")
}

// A countedSource counts how often its origin is worked out. Each statement differs from the last.
type countedSource int

func (s *countedSource) Origin() Origin {
	*s++
	return Origin{Statement: fmt.Sprint("statement ", *s)}
}

func TestWhatEveryStatementCausesIsLoggedNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(100)
		var asked countedSource
		f.Outcome(&asked, rewrite.Outcome{Action: rewrite.Inlined, Table: "notes"})
		for range 10_000 {
			f.Outcome(&asked, wouldKeep("notes"))
		}
		if asked != eagerLooks {
			t.Errorf("the statement was worked out %d times", asked)
		}
		f.wantLines(t, MaxSamples, "\n")

		time.Sleep(time.Minute)
		f.Outcome(&asked, wouldKeep("notes"))
		f.wantLines(t, 1, "count=10001")
		wantCount(t, 10_001, f.hub.wouldKeep, "notes")
	})
}

func TestOnlyARowThatCanHaveChangedIsAForeignWrite(t *testing.T) {
	f := newFixture(100)
	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes"}, policy.Enforce)
	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes", Spared: true}, policy.Observe)
	wantCount(t, 0, f.hub.foreignWrites)
	f.wantLines(t, 1, "may_have_changed=false")

	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes"}, policy.Observe)
	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes", Reason: rewrite.Missed}, policy.Observe)
	wantCount(t, 2, f.hub.foreignWrites)
	wantCount(t, 3, f.hub.crossings, "observe")
	f.wantLines(t, 1, `msg="foreign row would be left out"`)
	f.wantLines(t, 0, "owner=")
}

func TestACrossingsValuesGoToTheLogAlone(t *testing.T) {
	f := newFixture(100)
	crossing := &rewrite.Crossing{Schema: "crm", Writer: "bolt\nlevel=ERROR", Owner: "acme", KeyValue: strings.Repeat("7", 1000), Trace: "00-ab-cd-01"}
	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes", Crossing: crossing}, policy.Enforce)
	f.wantLines(t, 1, `schema=crm writer="bolt\nlevel=ERROR" owner=acme key_value=`+strings.Repeat("7", maxValue)+"... trace=00-ab-cd-01\n")
	if tally := fmt.Sprint(f.hub.Tally()); strings.Contains(tally, "acme") || !strings.Contains(tally, "notes") {
		t.Errorf("the ledger is %s", tally)
	}
}

func TestAFenceThatGoesOffIsReportedOnce(t *testing.T) {
	f := newFixture(100)
	crm, staging := f.For(Client{Upstream: "db:1", Database: "crm"}), f.For(Client{Upstream: "db:1", Database: "staging"})
	crm.Bound(binding(t, "", "org_id"))
	staging.Bound(binding(t, "", "account_id"))
	crm.Bound(binding(t, "mode = 'off'", "org_id"))
	wantCount(t, 0, f.hub.fencesLost)

	crm.Bound(binding(t, "", "account_id"))
	crm.Bound(binding(t, "", "account_id"))
	wantCount(t, 1, f.hub.fencesLost)
	f.wantLines(t, 1, `level=WARN msg="table is no longer fenced"`)
}

func TestTheLedgerIsBoundedAndLosesNoKind(t *testing.T) {
	f := newFixture(1)
	long := strings.Repeat("x", 10_000)
	for i := range 2 * maxNotes {
		f.For(Client{Login: fmt.Sprint(i, long)}).Outcome(Origin{Statement: long}, wouldKeep(fmt.Sprint(i, long)))
	}
	f.Refusal(Origin{}, rewrite.Refusal{Table: "notes"}, policy.Observe)

	var writes, refusals int64
	tally := f.hub.Tally()
	for _, account := range tally.Accounts {
		writes += account.Actions[rewrite.Observed]
		for _, note := range account.Notes {
			if note.Kind == Refused {
				refusals += note.Count
			}
		}
	}
	if size := len(fmt.Sprint(tally)); writes != 2*maxNotes || refusals != 1 || size > 8<<20 {
		t.Errorf("it has %d writes and %d refusals in %d bytes", writes, refusals, size)
	}
}

func BenchmarkOutcome(b *testing.B) {
	f := newFixture(100)
	var from Source = Origin{}
	outcome := rewrite.Outcome{Action: rewrite.Inlined, Table: "notes"}
	b.ReportAllocs()
	for b.Loop() {
		f.Outcome(from, outcome)
	}
}
