package pgrewrite

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// docs is the table behind every name but "tags", which has no tenant. Citus manages the one named "sharded".
func docs(name policy.TableName) *Table {
	t := &Table{Names: []policy.TableName{name}, Stored: name, Readable: true, Columns: []*Column{
		{Name: "id", Declared: "integer", Base: "integer", Exact: "integer", Numbering: Serial, NotNull: true},
		{Name: "org_id", Declared: "text", Base: "text", Exact: "text", NotNull: true},
		{Name: "slug", Declared: "text", Base: "text", Exact: "text"},
		{Name: "body", Declared: "text", Base: "text", Exact: "text"},
	}}
	for _, c := range []*Column{t.Columns[0], t.Columns[2]} {
		t.Keys = append(t.Keys, &Key{Name: "docs_" + c.Name, Parts: []KeyPart{{Text: c.Name, Column: c, Equals: "pg_catalog"}}})
	}
	t.Distributed = name.Name == "sharded"
	if name.Name == "tags" {
		t.Columns = t.Columns[2:]
	}
	for _, c := range t.Columns {
		t.Fields = append(t.Fields, Field{Name: c.Name, Column: c, Readable: true})
	}
	return t
}

func policyWith(t testing.TB, more string) *policy.Policy {
	const head = "[[listener]]\nprotocol = 'postgres'\nlisten = '127.0.0.1:1'\nupstream = '127.0.0.1:2'\n[fence]\ntenant_column = 'org_id'\n"
	p, err := policy.Parse("test.toml", []byte(head+more), nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// A fixedCatalog has docs behind every name.
type fixedCatalog struct {
	policy  *policy.Policy
	targets map[policy.TableName]*Target
}

func newCatalog(p *policy.Policy) fixedCatalog {
	return fixedCatalog{p, map[policy.TableName]*Target{}}
}

func (c fixedCatalog) Target(name policy.TableName) (*Target, error) {
	if c.targets[name] == nil {
		c.targets[name] = NewTarget(name, docs(name), c.policy, "app", pglex.Mode{})
	}
	return c.targets[name], nil
}

// planFor returns nil for a statement with nothing to fence.
func planFor(r *Rewriter, st *pglex.Statement, p *policy.Policy) *Plan {
	plan, _ := r.Planner(p, "app").Plan(st, tenant.Claim{}, newCatalog(p)) // this catalog cannot fail
	return plan
}

func spliced(st *pglex.Statement, plan *Plan) *Splice {
	return &Splice{Text: st.Text, From: st.Start, To: st.End, Edits: plan.AppendEdits(nil, st)}
}

// TestGolden reads the lines of a file that start with "policy" or "in", and writes the others.
func TestGolden(t *testing.T) {
	const file = "testdata/rewrites.golden"
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	r, p := New("MARK"), policyWith(t, "")
	for line := range strings.Lines(string(want)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch key {
		case "policy":
			p = policyWith(t, strings.ReplaceAll(value, " | ", "\n"))
			got.WriteString(line + "\n")
		case "in":
			var st pglex.Statement
			st.Scan([]byte(value), 0, pglex.Mode{})
			got.WriteString(line + describe(&st, planFor(r, &st, p)) + "\n")
		}
	}
	if *update {
		if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if got.String() != string(want) {
		t.Errorf("the rewrites have changed; run with -update and read the diff:\n%s", &got)
	}
}

func describe(st *pglex.Statement, plan *Plan) string {
	if plan == nil {
		return "untouched\n"
	}
	if plan.Rejection != nil {
		return "rejected " + plan.Rejection.Why + "\n"
	}
	text := "out " + strings.TrimSpace(spliced(st, plan).String()) + "\n"
	for _, outcome := range plan.Outcomes {
		text += fmt.Sprintln("action", outcome.Action, outcome.Kept)
	}
	if plan.Trailer() != "" {
		text += "then " + plan.Trailer() + "\n"
	}
	return text
}

func TestPosition(t *testing.T) {
	// The server sees "ż + b; cd", of which " + " is ours.
	s := Splice{Text: []byte("é; ż-b; cd"), From: 4, To: 12, Edits: []Edit{{6, 7, " + "}}}
	for sent, want := range map[int]int{1: 4, 2: 5, 4: 5, 5: 6, 8: 9, 10: 11} {
		if got := s.Position(sent, pglex.UTF8); got != want {
			t.Errorf("position %d of %q maps to %d, want %d", sent, s.String(), got, want)
		}
	}
}

func TestCheckCondition(t *testing.T) {
	for condition, ok := range map[string]bool{
		"deleted_at IS NULL -- why": true, "EXISTS (SELECT FROM t WHERE a = ';')": true,
		"true) OR (true": false, "a; DROP TABLE t": false, "a = $1": false, "a = 'open": false, "a b": false, "a /*": false,
		strings.Repeat("1+", 300_000) + "1": false,
	} {
		if err := CheckCondition(condition); (err == nil) != ok {
			t.Errorf("%.40s: got %v", condition, err)
		}
	}
}
