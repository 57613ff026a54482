package pgrewrite

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Plan says how to run a statement. It never changes once made.
type Plan struct {
	// Decided has one entry for each write, to be reported each time that the statement runs.
	Decided []rewrite.Outcome
	// Outcomes has one entry for each of those that the metrics count.
	Outcomes []Outcome
	// Rejection is set if the statement must not run. Its edits then make the server raise an error.
	Rejection *rewrite.Rejection
	// Routine is set if the statement stores an upsert where no fence can reach it.
	Routine bool
	// Skeleton is the statement with no values, for the log.
	Skeleton string
	// Reusable is set if the plan serves every statement of its shape, given the same targets and tenant.
	Reusable bool
	// Provisional is set if the next run needs a new plan: there was no memory for this one, or it rests on what the session has prepared.
	Provisional bool

	// names and targets are the tables that the plan rests on, and caller is who it was made for.
	names   []policy.TableName
	targets []*Target
	caller  tenant.Caller
	// text is the one statement that a plan which is not Reusable can serve again, or is empty.
	text string
	// trace is the traceparent of the statement that the plan was made for. It matters only if traced is set.
	trace  string
	traced bool

	mark    string
	patches []patch
	stamps  []rowStamp
	body    *pglex.Statement // of a DO block: the tokens that the patches refer to
	sites   []site
	cells   []Edit // of a plan that is not Reusable, within the rows of VALUES
	denials []denial
	stops   []stop
	// notes lists the actions whose guards leave their marker in a setting, and rechecks holds the calls that trailer makes first.
	notes    []rewrite.Action
	rechecks []string
	trailer  string
}

// An Outcome is what becomes of one upsert.
type Outcome struct {
	Action rewrite.Action
	Table  string
	// Why says why it cannot be fenced, for the actions that mean that.
	Why *rewrite.Rejection
	// Kept lists the insert-only columns that it assigns.
	Kept []string
}

// Tables yields each name that the plan rests on, with the facts that it was made from.
func (p *Plan) Tables() iter.Seq2[policy.TableName, *Target] {
	return func(yield func(policy.TableName, *Target) bool) {
		for i, target := range p.targets {
			if target != nil && !yield(p.names[i], target) {
				return
			}
		}
	}
}

// A builder makes one plan.
type builder struct {
	policy *policy.Policy
	caller tenant.Caller
	shape  *Shape
	st     *pglex.Statement
	sent   *pglex.Statement // st, or the DO block whose body that is
	plan   *Plan
	around *surroundings // nil until a skipCheck needs them
}

// build decides and spells. targets has an entry for each of the shape's Tables, which is nil where no rule can govern the write.
func (r *Rewriter) build(st *pglex.Statement, shape *Shape, targets []*Target, p *policy.Policy, caller tenant.Caller) *Plan {
	plan := &Plan{mark: r.mark, Routine: shape.routine, Skeleton: shape.skeleton, Reusable: shape.block == nil}
	b := &builder{policy: p, caller: caller, shape: shape, st: st, sent: st, plan: plan}
	if shape.block != nil {
		b.st, plan.body = &shape.block.body, &shape.block.body
	}
	b.writes(targets)
	plan.names, plan.targets, plan.caller = shape.names, targets, caller
	return plan
}

func (b *builder) writes(targets []*Target) {
	shape, plan := b.shape, b.plan
	if shape.problem != nil {
		b.record(rewrite.OpaqueOutcome(b.policy, shape.problem))
		return
	}
	if shape.hidesInsert && rewrite.MayGovern(rewrite.Insert, b.caller) {
		why := &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "a DO block builds an INSERT as text, and its table is not plain to see"}
		b.record(rewrite.OpaqueOutcome(b.policy, why))
		if plan.Rejection != nil {
			return
		}
	}
	for i, w := range shape.writes {
		if targets[i] != nil {
			b.write(w, targets[i])
		}
		if plan.Rejection != nil {
			return
		}
	}
	plan.finish()
	if shape.block != nil && b.breaksQuote(shape.block.tag) {
		why := &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "its guard would hold the dollar quote of its DO block"}
		b.record(rewrite.Outcome{Action: rewrite.Rejected, Rejection: why})
	}
}

// finish ends the making of a plan.
func (p *Plan) finish() {
	slices.SortStableFunc(p.patches, func(a, b patch) int { return cmp.Compare(a.from, b.from) })
	p.trailer = p.spellTrailer(p.notes...)
}

// isWholeStatement reports whether a write is all that a statement runs, or prepares.
func isWholeStatement(st *pglex.Statement, w *write) bool {
	return w.whole.from == 0 || st.Is(0, "prepare") && st.Is(w.whole.from-1, "as")
}

// Reject returns the plan for a statement that must not run, whatever its tables.
func (r *Rewriter) Reject(why *rewrite.Rejection) *Plan { return &Plan{mark: r.mark, Rejection: why} }

func (b *builder) breaksQuote(tag []byte) bool {
	return slices.ContainsFunc(b.plan.patches, func(p patch) bool { return bytes.Contains([]byte(p.text), tag) }) ||
		slices.ContainsFunc(b.plan.cells, func(e Edit) bool { return bytes.Contains([]byte(e.Text), tag) }) ||
		slices.ContainsFunc(b.plan.stamps, func(s rowStamp) bool { return bytes.Contains([]byte(s.value), tag) })
}

// record adds the outcome of a write to the plan. A rejection takes the place of all that the plan had.
func (b *builder) record(outcome rewrite.Outcome) {
	if outcome.Action == rewrite.Rejected {
		*b.plan = Plan{mark: b.plan.mark, Skeleton: b.plan.Skeleton, Rejection: outcome.Rejection}
		return
	}
	b.plan.Decided = append(b.plan.Decided, outcome)
	if outcome.Counted() {
		b.plan.Outcomes = append(b.plan.Outcomes, Outcome{Action: outcome.Action, Table: outcome.Table, Why: outcome.Rejection, Kept: outcome.Kept})
	}
}

// write plans one write. If it cannot be spelt to the end, none of its edits stay.
func (b *builder) write(w *write, t *Target) {
	block := b.shape.block
	switch {
	case block != nil && (w.kind() == rewrite.Merge || w.kind() == rewrite.Insert) && block.mayRedirect(w.table, t, b.policy):
		why := "its DO block may change what the name " + w.table.Name + " means"
		b.record(t.binding.Opaque(w.kind(), rewrite.Dynamic, why).Outcome)
		return
	case t.Table == nil && w.unknown && w.kind() != rewrite.Insert:
		b.record(rewrite.OpaqueOutcome(b.policy, unreadable(errUnknownForm.Error())))
		return
	case t.Table == nil:
		b.missing(w, t)
		return
	case !w.inserts() && t.Complex && !t.binding.Fenced():
		// The server changes rows through such a view only by a trigger or a rule, which no bound reaches.
		return
	}
	g := b.gate(w, t, b.describe(w, t))
	saved := *b.plan
	why := b.spell(w, g)
	if why != nil {
		saved.Reusable = b.plan.Reusable
		*b.plan = saved
		g.plan = t.binding.Opaque(w.kind(), why.Cause, why.Why)
	}
	if w.doNothing && g.plan.Action == rewrite.Unverified && g.plan.Why == "" {
		g.plan.Why = b.whySkipUnjudged(w, g)
	}
	b.record(g.plan.Outcome)
}

// spell makes the edits for a write's decision, or says why it cannot.
func (b *builder) spell(w *write, g *gate) *rewrite.Rejection {
	decided, block := &g.plan, b.shape.block
	switch {
	case decided.Rejection != nil || decided.Action == rewrite.Unfenced:
		return nil
	case w.verb == copyVerb:
		return g.reject("COPY with REPLACE takes no guard")
	case w.verb == loadVerb:
		return &rewrite.Rejection{Cause: rewrite.Bulk, Why: "the rows of COPY FROM cannot be held to the connection's tenant"}
	case w.tooLong:
		return unreadable("it names too many columns")
	case w.unknown:
		return unreadable(errUnknownForm.Error())
	case w.dynamic && decided.Kind == rewrite.Skip && len(decided.Checks)+len(decided.Permits) == 0:
		return nil
	case w.dynamic:
		return &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "it is inside a string in a DO block"}
	case block != nil && block.catches && (decided.Kind == rewrite.Merge || len(decided.Checks) > 0 && w.doNothing && block.catchesRefusal):
		return &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "its DO block has an exception handler, which would not see the unique violation"}
	}
	why := cmp.Or(b.settingObstacle(w, g), b.missingGrant(w, g))
	switch {
	case why != nil:
		return why
	case w.verb == upsertVerb:
		return b.upsert(w, g)
	case w.verb == insertVerb:
		return b.admit(w, w.insert, g)
	case w.inserts():
		return b.merge(w, g)
	case w.verb == mergeVerb:
		return b.boundMerge(w, g)
	}
	return b.bound(w, g)
}

// missing plans a write to a table that the catalog does not show. Nearly always
// there is none, and the client should get the server's own error at its own
// name. But a snapshot can predate a table, so what is sent must not be able to write.
func (b *builder) missing(w *write, t *Target) {
	b.plan.Reusable = false
	if b.shape.block != nil || w.doNothing {
		return
	}
	decided := t.binding.Decide(&rewrite.Write{Kind: w.kind()}, b.caller)
	if decided.Action != rewrite.Rejected {
		return
	}
	// The name is not known to be a table's, so it must not become a label of the metrics.
	why := *decided.Rejection
	why.Table, decided.Rejection = "", &why
	b.record(decided.Outcome)
	b.patch(before(0), before(w.name.from), "DELETE FROM ")
	b.patch(after(w.name.to-1), after(len(b.st.Tokens)-1), " WHERE "+failure(b.plan.mark))
}

// text returns the app's own text for a span, which ties the plan to this one statement.
func (b *builder) text(s span) string {
	b.plan.Reusable = false
	return string(b.st.Between(s.from, s.to))
}

// verifiable reports whether the proxy gets to ask for a verdict between the write and its commit.
func (b *builder) verifiable() bool { return b.shape.block == nil && !b.st.Is(0, "copy") }
