package mysqlrewrite

import (
	"flag"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// TestGolden shows what is sent for each "in" line of the file. A "==" line names a server and a policy.
func TestGolden(t *testing.T) {
	const file = "testdata/rewrites.golden"
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	var f *fixture
	for line := range strings.Lines(string(want)) {
		switch word, rest, _ := strings.Cut(strings.TrimSpace(line), " "); word {
		case "==":
			version, rules, _ := strings.Cut(rest, " ")
			f = newFixture(t, version, "", "utf8mb4", rules)
			fmt.Fprint(&got, line, "\n")
		case "in":
			fmt.Fprint(&got, line, describe(t, f, strings.TrimSpace(rest)), "\n")
		}
	}
	if *update {
		if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	wantLines := strings.Split(string(want), "\n")
	for i, line := range strings.Split(got.String(), "\n") {
		if i >= len(wantLines) || line != wantLines[i] {
			t.Fatalf("%s:%d would be\n%s\nRun go test -update if that is right.", file, i+1, line)
		}
	}
}

// readsOf yields the reads by a plan's sent keys, with 'x' for each placeholder.
func readsOf(p *Plan) iter.Seq[string] {
	var sent *Sent
	if p.Method == Ignore || p.Method == Replace || p.Method == Screen {
		sent = p.Sent(Arguments{Literal: func(int, int, string) string { return "'x'" }})
	}
	if sent == nil {
		return slices.Values([]string(nil))
	}
	lock := NoLock
	if p.Method == Replace {
		lock = ExclusiveLock
	}
	return sent.Reads(func(Spot) bool { return true }, lock)
}

func describe(t *testing.T, f *fixture, sql string) string {
	_, p := f.plan(t, []byte(sql))
	text := fmt.Sprintf("does   %v\n", p.Action)
	show := func(label string, q *Query) {
		text += fmt.Sprintf("%-6s %s\n", label, strings.TrimSpace(string(q.Text)))
		if q.Subset {
			text += fmt.Sprintln("params", q.Params)
		}
	}
	var q Query
	p.First(&q)
	switch {
	case p.Rejection != nil:
		text += "why    " + p.Rejection.Why + "\n"
	case p.Method == Replace:
		for row := range p.Rows() {
			row.Insert(&q, true, true)
		}
		show("last", &q)
		text += "delete " + p.Delete() + "\nreplay " + p.Replay() + "\n"
	case string(q.Text) != sql:
		show("out", &q)
	}
	if p.Method == Ignore || p.Method == Screen {
		for q := range p.Screens(&q, nil) {
			show("screen", q)
		}
	}
	for read := range readsOf(p) {
		text += "read   " + read + "\n"
	}
	if len(p.Kept) > 0 {
		text += fmt.Sprintln("kept  ", p.Kept)
	}
	return text
}
