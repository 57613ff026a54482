// Package explain says what the proxy would do with SQL, and why. It plans with
// the proxy's own rewriters, and sends the server nothing but catalog queries.
package explain

import (
	"context"
	"fmt"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// mark stands for the random word that a running proxy puts in its guards.
const mark = "MARK"

// A Request is SQL to explain, and who sends it.
type Request struct {
	SQL    string
	Policy *policy.Policy
	Login  string
	// Conn is nil if there is no database to ask. Tables are then guessed from the SQL.
	Conn *dbconn.Conn
}

// A Func explains each statement of a request, in one dialect.
type Func func(context.Context, Request) ([]Statement, error)

// A Statement is the explanation of one statement.
type Statement struct {
	Facts    []Fact
	Text     []Piece // the statement, and the changes to it
	Rejected bool
}

// A Fact is one line of an explanation.
type Fact struct{ Label, Text string }

func (s *Statement) say(label, format string, args ...any) {
	s.Facts = append(s.Facts, Fact{label, fmt.Sprintf(format, args...)})
}

// sayBinding describes a table: the rule that applies to it, and what that rule makes of its columns.
func (s *Statement) sayBinding(b *rewrite.Binding) {
	rule := &b.Decision.Rule
	s.say("table", "%s", b.Table.Names[0])
	if rule.Entry == "" {
		s.say("rule", "[fence], since no [[table]] matches; mode = %q", rule.Mode)
	} else {
		s.say("rule", "[[table]] %q, the first that matches; mode = %q", rule.Entry, rule.Mode)
	}
	if !b.Fenced() {
		if rule.Mode != policy.Off {
			s.say("fence", "none: it shows no column named %s", strings.Join(rule.TenantColumns, " or "))
		}
		return
	}
	var tenants, kept []string
	for _, id := range b.Tenants {
		tenants = append(tenants, b.Table.Columns[id].Name)
	}
	for id, column := range b.Table.Columns {
		if b.Keeps(rewrite.ColumnID(id)) {
			kept = append(kept, column.Name)
		}
	}
	if len(b.Lineages) > 0 {
		tenants = append(tenants, "tenant by its parents")
	}
	if b.Decision.System {
		s.say("fence", `no tenant test, since the login has scope = "system"`)
	} else {
		s.say("fence", "the stored row's %s must equal the written row's", strings.Join(tenants, " and "))
	}
	for _, lineage := range b.Lineages {
		for _, path := range lineage.Paths(b.Table) {
			s.say("parent", "%s", path)
		}
	}
	for _, condition := range b.Decision.Visible {
		s.say("visible", "%s", condition)
	}
	if len(kept) > 0 {
		s.say("keeps", "%s", strings.Join(kept, ", "))
	}
}

// sayOutcome says what becomes of one write. The binding is nil if the write's table is unknown.
func (s *Statement) sayOutcome(outcome rewrite.Outcome, b *rewrite.Binding) {
	s.sayAction(outcome.Action, outcome.Rejection)
	if outcome.Action == rewrite.Unverified && outcome.Why != "" {
		s.say("because", "%s", outcome.Why)
	}
	if b != nil {
		s.sayStrategy(outcome.Action, &b.Decision.Rule)
	}
}

var actions = map[rewrite.Action]string{
	rewrite.Unfenced:     "it runs as sent",
	rewrite.Inlined:      "a guard in the statement fails it at a row out of reach",
	rewrite.Verified:     "it runs under a savepoint, and is rolled back if it met a row out of reach",
	rewrite.Observed:     "the app sees no change, and what enforce would refuse is reported",
	rewrite.Unverified:   "it runs as sent, and whose rows it met cannot be known",
	rewrite.PassedOpaque: `it runs with no fence, because of opaque = "pass"`,
	rewrite.WouldReject:  "it runs as sent, and enforce would reject it",
	rewrite.Rejected:     "it does not run",
}

func (s *Statement) sayAction(action rewrite.Action, why *rewrite.Rejection) {
	meaning := actions[action]
	if action == rewrite.Inlined && len(s.Text) == 1 {
		meaning = "it needs no guard, and runs as sent"
	}
	s.say("action", "%s: %s", action, meaning)
	if action == rewrite.Rejected {
		s.Rejected = true
	}
	if s.Rejected && why != nil {
		s.say("error", "%v", why)
	} else if why != nil {
		s.say("because", "%s", why.Why)
	}
}

// sayStrategy accounts for a statement that got the other strategy.
func (s *Statement) sayStrategy(action rewrite.Action, rule *policy.Rule) {
	if action == rewrite.Inlined && rule.Strategy == policy.Verify || action == rewrite.Verified && rule.Strategy == policy.Inline {
		s.say("because", "strategy = %q cannot fence this statement", rule.Strategy)
	}
}

func (s *Statement) sayNoUpsert(routine bool) {
	switch {
	case routine:
		s.say("action", "none: it stores an upsert where no fence can reach it, which is logged and counted")
	case len(s.Text) > 1:
		s.say("action", `bound: it writes only the tenant's rows, because of updates = "fence" or other_tenant = "strict"`)
	default:
		s.say("action", "none: it holds no upsert to fence, and runs as sent")
	}
}

func noSuchTable(name policy.TableName) error {
	return fmt.Errorf("this login sees no table %q in that database", name.String())
}
