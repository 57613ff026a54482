// Package apps_test rolls the proxy out in front of whole apps, as docs/rollout.md says to.
// They come from Debian's packages, so it needs its flag.
package apps_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var enabled = flag.Bool("apps", false, "run TestApps")

type app struct {
	packages []string
	flavors  []testbed.Flavor
	// use installs the app in an empty database, works with it, and returns what it answered.
	use func(*testing.T, site) string
	// random matches each table.column that differs between two direct runs.
	random *regexp.Regexp
	// tenantColumn is one that init must find.
	tenantColumn string
	// upsertsFencedTables is unset if all its upserts go to tables with no tenant.
	upsertsFencedTables bool
	// then goes on from a rollout that enforces, and fences updates. It may be nil.
	then func(t *testing.T, r *rollout, direct, observed, enforced site)
}

var apps = []app{
	{
		packages:     []string{"wordpress"},
		flavors:      []testbed.Flavor{testbed.MariaDB, testbed.MySQL},
		use:          useWordPress,
		random:       regexp.MustCompile(`^wp_users\.user_pass$`),
		tenantColumn: "post_author",
		then:         changeAuthor,
	},
	{
		packages:            []string{"mediawiki", "mediawiki-classes"},
		flavors:             []testbed.Flavor{testbed.MariaDB, testbed.MySQL, testbed.Postgres15},
		use:                 useMediaWiki,
		random:              regexp.MustCompile(`^(objectcache\.|l10n_cache\.|user\.user_(password|token)$|page\.page_random$)`),
		tenantColumn:        "wl_user",
		upsertsFencedTables: true,
	},
}

func TestApps(t *testing.T) {
	if !*enabled {
		t.Skip("make test-apps runs it")
	}
	installPHP(t)
	binary := filepath.Join(t.TempDir(), "fenceproxy")
	output(t, exec.Command("go", "build", "-o", binary, "../../cmd/fenceproxy"))
	for _, a := range apps {
		root := unpack(t, a.packages...)
		for _, flavor := range a.flavors {
			t.Run(a.packages[0]+"/"+string(flavor), func(t *testing.T) { a.rollOut(t, binary, root, testbed.Shared(t, flavor)) })
		}
	}
}

func (a app) rollOut(t *testing.T, binary, root string, server *testbed.Server) {
	newSite := func(addr string) site { return site{root, t.TempDir(), server, addr, server.NewDatabase(t)} }
	direct := newSite(server.Addr)
	wantAnswers := a.use(t, direct)
	wantRows := direct.dump(t, a.random)
	t.Logf("directly: %d answers, %d rows", strings.Count(wantAnswers, "\n"), len(wantRows))

	r, policy := newRollout(t, binary, direct)
	if !regexp.MustCompile(`(?m)^tenant_column = .*"`+a.tenantColumn+`"`).MatchString(policy) || !strings.Contains(policy, "UNSURE") {
		t.Fatalf("init should find %s, and doubt that users are tenants:\n%s", a.tenantColumn, policy)
	}
	findings, _ := r.run(t, "audit", "--config", r.policy, "--dsn", direct.dsn(), "--json")
	if !strings.Contains(findings, "global-key") || strings.Contains(findings, "unmatched-policy") {
		t.Errorf("audit should find global keys, and no fault in init's policy:\n%s", findings)
	}
	baseline := filepath.Join(t.TempDir(), "baseline.json")
	check(t, os.WriteFile(baseline, []byte(findings), 0o600))

	r.serve(t)
	useThroughProxy := func(mode string) site {
		s := newSite(r.listen)
		answers := a.use(t, s)
		if answers != wantAnswers {
			t.Errorf("under %s it answers\n%s\nand directly\n%s", mode, answers, wantAnswers)
		}
		lines := difference(wantRows, s.dump(t, a.random))
		if lines != "" {
			t.Errorf("under %s the rows differ:\n%s", mode, lines)
		}
		findings, status := r.run(t, "audit", "--config", r.policy, "--dsn", s.dsn(), "--baseline", baseline)
		if status != 0 {
			t.Errorf("under %s the schema has new findings:\n%s", mode, findings)
		}
		return s
	}

	useThroughProxy("observe")
	checkReport(t, r, a.upsertsFencedTables)
	r.edit(t, observe, enforce)
	useThroughProxy("enforce")

	// Fencing updates is a second rollout.
	r.edit(t, enforce, observe+"\nupdates = \"fence\"")
	observed := useThroughProxy("observe with fenced updates")
	checkReport(t, r, true)
	r.edit(t, observe, enforce)
	enforced := useThroughProxy("enforce with fenced updates")
	if a.then != nil {
		a.then(t, r, direct, observed, enforced)
	}
}

// checkReport holds the verdict against what the test goes on to show: that enforce changes nothing for the app.
// With no judged write, the report has nothing to go by and must say so.
func checkReport(t *testing.T, r *rollout, hasJudgedWrites bool) {
	t.Helper()
	want := "unsure"
	if hasJudgedWrites {
		want = "safe"
	}
	report := r.report(t, "--accept", "kept,unjudged")
	if report.Verdict != want {
		t.Errorf("the verdict is %s, want %s; the findings are %q", report.Verdict, want, report.findings())
	}
}

const (
	observe = `mode = "observe"`
	enforce = `mode = "enforce"`
)

// changeAuthor has an edit that updates = "fence" drops, with no error from WordPress. Both modes must report it.
func changeAuthor(t *testing.T, r *rollout, direct, observed, enforced site) {
	const handedOver = `post: ["bob","Handed over"]` + "\n"
	const dropped = `post: ["ann","ON DUPLICATE KEY UPDATE"]` + "\n"
	save := func(s site, want string) {
		t.Helper()
		got := s.wordPress(t, "change_author")
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	save(direct, handedOver)

	r.edit(t, enforce, observe)
	save(observed, handedOver)
	report := r.report(t)
	if report.Verdict != "unsafe" || !slices.Contains(report.findings(), "wp_posts refused") {
		t.Errorf("observe missed the edit: the verdict is %s, for %q", report.Verdict, report.findings())
	}

	r.edit(t, observe, enforce)
	save(enforced, dropped)
	report = r.report(t)
	if !slices.Contains(report.findings(), "wp_posts refused") {
		t.Errorf("enforce dropped the edit in silence: %q", report.findings())
	}
}
