package sqliterewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A planner makes the plan for one write.
type planner struct {
	*write
	session *Session
	request Request
	mark    string
	plan    *Plan

	target *Target
	table  *sqlitecatalog.Table

	edits        edits
	paramNumbers map[int]int // by token
	// unspellable says why the decision cannot be spelt. The edits are then dropped.
	unspellable string
}

// run takes a write that has been read through the remaining steps: fetch, decide, spell.
func (p *planner) run() error {
	p.plan.Kind = p.statedKind()
	// SQLite fails a statement that names no table, and its own tables have no tenants.
	if p.write.table.Name == "" || strings.HasPrefix(p.write.table.Name, "sqlite_") {
		return nil
	}
	if p.kind == rewrite.Delete && (!rewrite.MayGovern(p.kind, p.request.Caller) || !rewrite.FencesUpdates(p.request.Policy)) {
		return nil
	}
	err := p.fetchTarget()
	if err != nil {
		return err
	}
	inTriggers, err := p.checkTriggers()
	if err != nil {
		return err
	}
	switch {
	case p.target == nil:
		p.plan.Why = "there is no such table"
		p.pinMissingTable()
	case p.unreadable:
		p.planUnreadable()
	case p.kind == rewrite.Insert:
		p.planInsert()
	default:
		p.planChange()
	}
	if p.unspellable != "" {
		p.giveUp(p.target.Binding.Opaque(p.plan.Kind, rewrite.Form, p.unspellable).Outcome)
	}
	p.settleTriggers(inTriggers)
	p.finish()
	return nil
}

// statedKind is the kind of write that the text alone shows.
func (w *write) statedKind() rewrite.Kind {
	switch {
	case w.merges, w.unreadable && w.kind == rewrite.Insert && w.Holds(w.All(), "conflict"):
		return rewrite.Merge
	case w.kind != rewrite.Insert:
		return w.kind
	case w.resolution == sqlitecatalog.Replace:
		return rewrite.Replace
	case len(w.clauses) > 0:
		return rewrite.Skip
	case w.resolution == sqlitecatalog.Ignore:
		return rewrite.Ignore
	}
	return rewrite.Insert
}

func (p *planner) fetchTarget() error {
	name := p.write.table
	target, err := p.session.lookup(name, p.request)
	if err == nil && target != nil && !p.fits(target.Facts) {
		// Another connection may have added a column since the facts were read.
		p.session.Facts.Disprove(name)
		target, err = p.session.lookup(name, p.request)
	}
	p.plan.basis = append(p.plan.basis, lookup{name, target})
	p.plan.Target = target
	p.target = target
	if target != nil {
		p.table = target.Facts
		p.plan.Table = p.table.Name.Name
	}
	return err
}

// fits reports whether the facts have every column that the statement gives a value.
func (p *planner) fits(table *sqlitecatalog.Table) bool {
	unknown := func(name string) bool { return table.Column(name) == rewrite.NoColumn }
	assignsUnknown := func(c change) bool {
		return slices.ContainsFunc(c.assignments, func(a assignment) bool { return unknown(a.column) })
	}
	if p.columns == nil && p.rows != nil && len(p.Split(p.Inside(p.rows[0]))) != len(p.listedColumns(table)) {
		return false
	}
	return !slices.ContainsFunc(p.columns, unknown) && !assignsUnknown(p.change) &&
		!slices.ContainsFunc(p.clauses, func(c clause) bool { return assignsUnknown(c.change) })
}

// lookup fetches another table that the plan depends on.
func (p *planner) lookup(name policy.TableName) (*Target, error) {
	target, err := p.session.lookup(name, p.request)
	p.plan.basis = append(p.plan.basis, lookup{name, target})
	return target, err
}

func (p *planner) tableName() string { return cmp.Or(p.plan.Table, p.write.table.Name) }

func (p *planner) cannotSpell(why string) { p.unspellable = cmp.Or(p.unspellable, why) }

// giveUp makes the statement opaque. One that is let through goes as it was sent.
func (p *planner) giveUp(outcome rewrite.Outcome) {
	p.plan.Outcome = outcome
	p.plan.IfNoRow = ""
	p.edits = nil
}

func (p *planner) finish() {
	switch {
	case len(p.edits) == 0:
	case p.plan.Observing:
		p.numberParams()
		p.plan.Probe = p.edits.apply(p.Text)
	default:
		p.plan.SQL = p.edits.apply(p.Text)
		p.plan.edits = p.edits
	}
}

// planUnreadable lets a statement through only if the policy would have no say in it, however it goes on.
func (p *planner) planUnreadable() {
	kind := p.plan.Kind
	if p.mayReplace() {
		kind = rewrite.Replace
	}
	// An UPDATE that was not read may assign any column.
	w := &rewrite.Write{Kind: kind, Can: rewrite.CanInline}
	for id := range p.table.Columns {
		w.Assigned = append(w.Assigned, rewrite.Assignment{Column: rewrite.ColumnID(id)})
	}
	if p.target.Binding.Decide(w, p.request.Caller).Action != rewrite.Unfenced {
		p.giveUp(p.target.Binding.Opaque(kind, rewrite.Syntax, "the statement cannot be read").Outcome)
	}
}

// decide asks about one way of meeting a row, and folds the answer into the statement's outcome.
func (p *planner) decide(w rewrite.Write, c change) *meeting {
	m := &meeting{where: c.where}
	w.Assigned, m.assigned = p.describe(p.table, c)
	w.Reveals = p.returning
	w.Can, w.Unable = p.abilities(w.Kind)
	m.Plan = p.target.Binding.Decide(&w, p.request.Caller)
	p.note(m.Outcome)
	return m
}

// abilities leaves out CanVerify, since a savepoint adds nothing: a guard's error undoes its statement and no more.
func (p *planner) abilities(kind rewrite.Kind) (can rewrite.Abilities, unable string) {
	switch {
	case kind == rewrite.Ignore && p.table.Type != sqlitecatalog.Ordinary:
		return 0, "a view or a virtual table takes no conflict clause"
	case p.callsChanges:
		return rewrite.CanInline, "a check ahead of it would alter what changes() returns"
	}
	return rewrite.CanInline | rewrite.CanObserve, ""
}

// note keeps the gravest of a statement's outcomes, and the kept columns of all.
func (p *planner) note(outcome rewrite.Outcome) {
	kept := p.plan.Kept
	for _, name := range outcome.Kept {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	if outcome.Action > p.plan.Action || p.plan.Action == rewrite.Unfenced {
		p.plan.Outcome = outcome
	}
	p.plan.Kept = kept
	p.plan.Observing = outcome.Observing
}

// describe lists the assignments that take effect. Of several to one column, that is the rightmost.
func (w *write) describe(table *sqlitecatalog.Table, c change) (described []rewrite.Assignment, values []assigned) {
	seen := map[rewrite.ColumnID]bool{}
	for _, a := range slices.Backward(c.assignments) {
		column := table.Column(a.column)
		// SQLite fails a statement that assigns a column which the table lacks.
		if seen[column] || column == rewrite.NoColumn {
			continue
		}
		seen[column] = true
		value := rewrite.OtherValue
		qualifier, name, isColumn := w.reference(a.value)
		switch {
		case !isColumn || table.Column(name) != column:
		case qualifier == "" || sqlitelex.SameName(qualifier, w.rowName):
			value = rewrite.StoredValue
		case w.kind == rewrite.Insert && sqlitelex.SameName(qualifier, excluded):
			value = rewrite.SentValue
		}
		described = append(described, rewrite.Assignment{Column: column, Value: value})
		values = append(values, assigned{column, a.value})
	}
	slices.Reverse(described)
	slices.Reverse(values)
	return described, values
}

// resolutionFor says what SQLite does about a conflict on a key that no clause takes.
func (w *write) resolutionFor(key *sqlitecatalog.Key) sqlitecatalog.Resolution {
	return cmp.Or(w.resolution, key.OnConflict)
}

// mayReplace reports whether the write can collide on a key that is resolved by REPLACE.
func (p *planner) mayReplace() bool {
	replaces := func(key sqlitecatalog.Key) bool {
		return p.resolutionFor(&key) == sqlitecatalog.Replace && p.mayCollide(p.table, &key)
	}
	return p.kind != rewrite.Delete && slices.ContainsFunc(p.table.Keys, replaces)
}

// replacesNull reports whether SQLite stores the column's default in place of a NULL.
func (w *write) replacesNull(column *sqlitecatalog.Column) bool {
	return column.NotNull && column.Default != "" && cmp.Or(w.resolution, column.OnNull) == sqlitecatalog.Replace
}
