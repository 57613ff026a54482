package sqliterewrite

import (
	"fmt"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A triggerWrite is an INSERT or an UPDATE in a trigger's body.
type triggerWrite struct {
	*write
	trigger string
	// event is the kind of write that fires the trigger.
	event rewrite.Kind
	// ownReplace is set if the statement says REPLACE itself. An outer OR clause then changes nothing about it.
	ownReplace bool
}

// readTrigger returns the writes of a CREATE TRIGGER, each as though it said OR REPLACE.
func readTrigger(sql string) (writes []triggerWrite) {
	t := sqlitelex.Cut(sql)
	all := t.All()
	eventAt := t.Find(all, "insert", "update", "delete")
	event := rewrite.Delete
	switch {
	case t.Is(eventAt, "insert"):
		event = rewrite.Insert
	case t.Is(eventAt, "update"):
		event = rewrite.Update
	}
	// SQLite stores the text from the trigger's name on, after CREATE TRIGGER.
	name, _ := t.Name(2)
	for i := eventAt + 1; i < all.Limit-1; i = t.Skip(i) {
		starts := t.IsAny(i-1, "begin", ";") && (t.IsAny(i, "insert", "update") || t.Is(i, "replace", "into"))
		if !starts {
			continue
		}
		end := t.Find(span{First: i, Limit: all.Limit}, ";")
		w := readWrite(sql[t.Start(i):t.End(end-1)])
		writes = append(writes, triggerWrite{write: w, trigger: name, event: event, ownReplace: w.resolution == sqlitecatalog.Replace})
		w.resolution = sqlitecatalog.Replace
	}
	return writes
}

// A firing is a write whose triggers run under the outer OR REPLACE.
type firing struct {
	target *Target
	kind   rewrite.Kind
}

// firstFiring says which of its own table's triggers a statement runs under OR REPLACE, if any.
func (p *planner) firstFiring() (first firing, found bool) {
	switch {
	case p.target == nil:
		return firing{}, false
	case p.resolution == sqlitecatalog.Replace:
		return firing{p.target, p.kind}, true
	}
	// A REPLACE that the table declares reaches only the triggers of the row that it removes.
	return firing{p.target, rewrite.Delete}, p.mayReplace() && !p.takesEveryConflict()
}

// checkTriggers returns an outcome with a Rejection if the statement's REPLACE can delete a foreign row from within
// a trigger. SQLite applies an outer OR clause to every INSERT and UPDATE that the triggers run, at any depth.
func (p *planner) checkTriggers() (gravest rewrite.Outcome, err error) {
	first, replaces := p.firstFiring()
	if !replaces {
		return gravest, nil
	}
	queue := []firing{first}
	queued := map[firing]bool{first: true}
	found := map[policy.TableName]*Target{}
	for ; len(queue) > 0; queue = queue[1:] {
		fired := queue[0]
		for _, w := range fired.target.triggered {
			// The row that REPLACE removes fires DELETE triggers too, under recursive_triggers.
			if w.event != fired.kind && w.event != rewrite.Delete {
				continue
			}
			targets, err := p.triggerTargets(fired.target, w.table.Name, found)
			if err != nil {
				return gravest, err
			}
			for _, target := range targets {
				outcome := p.checkTriggerWrite(w, target)
				if outcome.Rejection != nil && outcome.Action > gravest.Action {
					gravest = outcome
				}
				next := firing{target, w.kind}
				if !queued[next] {
					queued[next] = true
					queue = append(queue, next)
				}
			}
		}
	}
	return gravest, nil
}

// triggerTargets returns the tables that a name in a trigger can mean: the one in its table's schema or,
// if the trigger is temporary, whichever a statement would find.
func (p *planner) triggerTargets(owner *Target, name string, found map[policy.TableName]*Target) (targets []*Target, err error) {
	for _, candidate := range []policy.TableName{{Schema: sqlitelex.Fold(owner.Facts.Name.Schema), Name: name}, {Name: name}} {
		target, known := found[candidate]
		if !known {
			target, err = p.lookup(candidate)
			if err != nil {
				return nil, err
			}
			found[candidate] = target
		}
		if target != nil {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func (p *planner) checkTriggerWrite(w triggerWrite, target *Target) rewrite.Outcome {
	if w.ownReplace || w.takesEveryConflict() {
		return rewrite.Outcome{}
	}
	why := fmt.Sprintf("its REPLACE also applies to the trigger %s, which writes to %s", w.trigger, target.Facts.Name.Name)
	return w.decideReplacing(target, w.resolutionFor, p.request.Caller, why).Outcome
}

// settleTriggers applies what checkTriggers has found, once the statement's own table has been planned.
func (p *planner) settleTriggers(found rewrite.Outcome) {
	reachesTenants := slices.ContainsFunc(p.plan.Targets(), func(t *Target) bool { return t.Binding.Fenced() })
	switch {
	case found.Rejection == nil && reachesTenants && p.target.Binding.LeftAlone() && !p.plan.Observing:
		p.pinAlone(p.pinKeys())
	case found.Rejection == nil || found.Action <= p.plan.Action:
	case found.Action == rewrite.Rejected || len(p.edits) == 0 || p.plan.Observing:
		p.giveUp(found)
	default:
		// The policy lets the trigger's write through, and the statement's own table keeps its guard.
		found.Observing = false
		p.plan.Outcome = found
	}
}
