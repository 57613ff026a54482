package report

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/wire"
)

type fixture struct {
	*Reporter
	registry *prometheus.Registry

	mu   sync.Mutex
	text strings.Builder
}

func newFixture(linesPerSecond int) *fixture {
	f := &fixture{registry: prometheus.NewPedanticRegistry()}
	hub := NewHub(f.registry, slog.New(slog.NewTextHandler(f, nil)), func() int { return linesPerSecond })
	f.Reporter = hub.Reporter(policy.Postgres)
	return f
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.text.Write(p)
}

func (f *fixture) wantLines(t *testing.T, want int, part string) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := strings.Count(f.text.String(), part); got != want {
		t.Errorf("%q is there %d times, not %d:\n%.3000s", part, got, want, &f.text)
	}
}

func wantCount(t *testing.T, want float64, counters *prometheus.CounterVec, labels ...string) {
	t.Helper()
	if got := testutil.ToFloat64(counters.WithLabelValues(append([]string{"postgres"}, labels...)...)); got != want {
		t.Errorf("%v = %v, want %v", labels, got, want)
	}
}

func TestARefusalSaysWhichAppAndStatement(t *testing.T) {
	f := newFixture(100)
	from := Origin{Login: "app", Address: "192.0.2.7:4000", Application: "web\nlevel=ERROR", Database: "crm", Statement: "INSERT ?"}
	f.Refusal(from, rewrite.Refusal{Table: "contacts", Key: "contacts_pkey", Reason: rewrite.Hidden}, policy.Enforce)
	f.wantLines(t, 1, `level=WARN msg="upsert refused" protocol=postgres login=app client=192.0.2.7:4000 application="web\nlevel=ERROR" `+
		`database=crm table=contacts key=contacts_pkey reason=hidden statement="INSERT ?"`+"\n")
	wantCount(t, 1, f.hub.refusals, "contacts", "hidden")
	wantCount(t, 1, f.hub.crossings, "enforce")
}

func TestObserveModeCountsNoRefusal(t *testing.T) {
	f := newFixture(100)
	f.Refusal(Origin{}, rewrite.Refusal{Table: "contacts"}, policy.Observe)
	f.Opaque(Origin{}, &rewrite.Rejection{Cause: rewrite.Dynamic}, rewrite.WouldReject)
	f.wantLines(t, 2, "would be")
	wantCount(t, 1, f.hub.wouldRefuse, "contacts", "foreign")
	wantCount(t, 0, f.hub.refusals, "contacts", "foreign")
	wantCount(t, 1, f.hub.upserts, "would_reject")
	wantCount(t, 0, f.hub.rejections, "dynamic")
}

func TestAStatementPastALimitIsNotCountedAsAnUpsert(t *testing.T) {
	f := newFixture(100)
	f.Opaque(Origin{}, &rewrite.Rejection{Cause: rewrite.Limit}, rewrite.Rejected)
	f.Opaque(Origin{}, &rewrite.Rejection{Cause: rewrite.Form}, rewrite.Rejected)
	wantCount(t, 1, f.hub.rejections, "limit")
	wantCount(t, 1, f.hub.upserts, "rejected")
}

func TestCountersExistBeforeTheirFirstStep(t *testing.T) {
	f := newFixture(100)
	f.Bound(binding(t, "", "org_id"))
	for name, want := range map[string]int{"crossings": 2, "refusals": 4, "rejections": 7, "upstream_errors": 2} {
		if got, err := testutil.GatherAndCount(f.registry, "fenceproxy_"+name+"_total"); got != want || err != nil {
			t.Errorf("%s has %d series, not %d: %v", name, got, want, err)
		}
	}
}

func TestTheTableLabelIsBounded(t *testing.T) {
	f := newFixture(1)
	for i := range maxTables + 10 {
		f.Outcome(Origin{}, wouldKeep(fmt.Sprint("not UTF-8 \xff", i)))
	}
	wantCount(t, 10, f.hub.wouldKeep, Other)
	if got := testutil.CollectAndCount(f.hub.wouldKeep); got != maxTables+1 {
		t.Errorf("%d series", got)
	}
}

func TestALongStatementIsCutBetweenCharacters(t *testing.T) {
	f := newFixture(100)
	f.Routine(Origin{Statement: "x" + strings.Repeat("é", maxStatement)})
	f.wantLines(t, maxStatement/2-1, "é")
	f.wantLines(t, 1, "é...")
}

func TestAFloodIsDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(10)
		for i := range 20 {
			f.Outcome(Origin{}, wouldKeep(fmt.Sprint("table", i)))
		}
		for range 20 {
			f.Refusal(Origin{}, rewrite.Refusal{}, policy.Enforce)
		}
		f.wantLines(t, 5, "would be kept")
		f.wantLines(t, 5, "upsert refused")
		wantCount(t, 20, f.hub.crossings, "enforce")

		time.Sleep(time.Second)
		synctest.Wait()
		f.wantLines(t, 1, `msg="log lines dropped" count=30`)
		f.Refusal(Origin{}, rewrite.Refusal{}, policy.Enforce)
		f.wantLines(t, 6, "upsert refused")
	})
}

func TestOnlyAnUnusualEndingIsLogged(t *testing.T) {
	f := newFixture(100)
	f.Ended(Origin{}, &wire.Error{Side: wire.Client, Err: io.EOF})
	f.wantLines(t, 0, "\n")
	f.Ended(Origin{}, &wire.Error{Side: wire.Server, Err: io.EOF})
	f.Ended(Origin{}, errors.New("bad packet"))
	f.wantLines(t, 2, "level=INFO")
}
