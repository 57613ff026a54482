package sqliterewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// An insert is the decisions about every way in which one INSERT can meet a stored row.
type insert struct {
	*planner
	// onClause has a meeting for each conflict clause.
	onClause []*meeting
	// ignored and replaced are for the conflicts that no clause takes. Each is nil if no key is resolved that way.
	ignored, replaced *meeting
	// first is the meeting whose stamp and permits apply. They are the same for all.
	first *meeting
	// keys lists those on which a sent row can collide, in the order that SQLite checks them.
	keys []*sqlitecatalog.Key
}

func (p *planner) planInsert() {
	if p.target.Binding.LeftAlone() {
		p.decide(rewrite.Write{Kind: p.plan.Kind}, change{})
		return
	}
	in := &insert{planner: p}
	in.decideAll()
	switch {
	case p.plan.Rejection != nil:
		return
	case p.table.Type == sqlitecatalog.Virtual && in.replaced != nil && len(in.replaced.Checks) > 0:
		p.cannotSpell("the keys of the virtual table " + p.tableName() + " cannot be seen")
	case (len(p.clauses) > 0 || p.resolution == sqlitecatalog.Ignore) && sqlitelex.SameName(p.rowName, excluded):
		p.cannotSpell("it calls its table excluded, which hides the sent row from the guard")
	case in.replacesOwnParents():
		p.cannotSpell("it replaces several rows of " + p.tableName() + ", which may be one another's parents")
	}
	switch {
	case p.unspellable != "":
	case p.plan.Observing:
		in.spellProbe()
	default:
		in.spell()
	}
}

func (in *insert) decideAll() {
	for i := range in.table.Keys {
		if in.mayCollide(in.table, &in.table.Keys[i]) {
			in.keys = append(in.keys, &in.table.Keys[i])
		}
	}
	// A skip claims a named key and lists none, so that it is always guarded. A guard costs less than a pin of the keys.
	for _, c := range in.clauses {
		w := rewrite.Write{Kind: rewrite.Merge, Route: rewrite.ByNamedKey}
		switch {
		case c.nothing != 0:
			w.Kind = rewrite.Skip
		case c.target == nil:
			w.Route = rewrite.ByAnyKey
		}
		in.onClause = append(in.onClause, in.decide(w, c.change))
	}
	if in.resolves(sqlitecatalog.Replace) {
		in.replaced = in.decide(rewrite.Write{Kind: rewrite.Replace}, change{})
	}
	if in.resolves(sqlitecatalog.Ignore) {
		in.ignored = in.decide(rewrite.Write{Kind: rewrite.Ignore, Route: rewrite.ByNamedKey}, change{})
	}
	all := slices.DeleteFunc(append(slices.Clone(in.onClause), in.replaced, in.ignored), func(m *meeting) bool { return m == nil })
	if len(all) == 0 {
		all = append(all, in.decide(rewrite.Write{Kind: rewrite.Insert}, change{}))
	}
	in.first = all[0]
}

// resolves reports whether a conflict that no clause takes can be resolved in that way.
func (in *insert) resolves(resolution sqlitecatalog.Resolution) bool {
	return !in.takesEveryConflict() && (in.resolution == resolution || len(in.keysResolvedBy(resolution)) > 0)
}

// keysResolvedBy leaves out the keys that a clause is sure to take.
func (in *insert) keysResolvedBy(resolution sqlitecatalog.Resolution) []*sqlitecatalog.Key {
	keys := slices.DeleteFunc(slices.Clone(in.keys), func(key *sqlitecatalog.Key) bool { return in.resolutionFor(key) != resolution })
	for i := 0; i < len(in.clauses) && len(keys) > 0; i++ {
		taken := in.keysOf(&in.clauses[i])
		if len(taken) == 1 {
			keys = slices.DeleteFunc(keys, func(key *sqlitecatalog.Key) bool { return key == taken[0] })
		}
	}
	return keys
}

// replacesOwnParents reports whether a row's parent may be another row of the same REPLACE, which the filter would not see.
func (in *insert) replacesOwnParents() bool {
	if in.replaced == nil || in.oneRow() {
		return false
	}
	return slices.ContainsFunc(in.replaced.Checks, func(check rewrite.Check) bool {
		return check.Lineage != nil && leadsTo(check.Lineage.Parents, in.target.Binding.Table)
	})
}

func (in *insert) spell() {
	var pin string
	if in.replaced != nil {
		pin = in.pinKeys()
	} else {
		pin = in.pinResolutions()
	}
	// OR IGNORE gets a clause of its own. For a key that declares IGNORE, one would change the order in which SQLite checks the keys.
	appendsClause := in.resolution == sqlitecatalog.Ignore && guarded(in.ignored)
	stages := in.stages()
	last := -1
	for i, stage := range stages {
		if stage.byFilter && guarded(stage.meeting) && !appendsClause {
			last = i
		}
	}
	// A CTE takes several times as long as one row's write, so a single row is tested where it stands if it can be.
	s := in.newSource(len(in.rows) == 1)
	filter := in.filter(s, pin, stages[:last+1], passRow)
	if s.unrepeatable {
		s = in.newSource(false)
		filter = in.filter(s, pin, stages[:last+1], passRow)
	}
	s.spell(filter, passRow, appendsClause)
	for i := range in.clauses {
		in.guardClause(&in.clauses[i], in.onClause[i])
	}
	if appendsClause {
		end := in.source.Limit
		if len(in.clauses) > 0 {
			end = in.clauses[len(in.clauses)-1].limit
		}
		in.close(end-1, " ON CONFLICT DO "+in.guardedSkip(in.ignored, in.keys))
	}
}

// spellProbe makes a statement that inserts no row, and raises where enforce would.
func (in *insert) spellProbe() {
	stages := in.stages()
	s := in.newSource(false)
	// Only the values show whether a tenant column that the statement lists would be stamped.
	listedTenant := in.plan.Unstamped != "" && s.position(in.target.Binding.Tenants[0]) < s.given
	if listedTenant {
		in.plan.Unstamped = ""
	}
	judgesRows := in.first.Action == rewrite.Observed && (len(in.first.Permits) > 0 || listedTenant)
	if !judgesRows && !slices.ContainsFunc(stages, func(s stage) bool { return guarded(s.meeting) }) {
		return
	}
	filter := in.filter(s, in.pinKeys(), stages, dropRow)
	if listedTenant {
		filter = in.withStampCheck(filter, s)
	}
	s.spell(filter, dropRow, false)
	in.dropUnspellableProbe()
}

// withStampCheck has a probe signal a NULL tenant. That comes after the filter has seen every row, since a refusal is graver.
func (in *insert) withStampCheck(filter *choice, s *source) *choice {
	column := in.target.Binding.Tenants[0]
	unnamed := "EXISTS (SELECT 1 FROM " + givenRows + " WHERE " + valueName(s.position(column)) + " IS NULL)"
	both := &choice{}
	both.when("EXISTS (SELECT 1 FROM "+sentRows+" WHERE "+filter.otherwise(dropRow)+")", dropRow)
	both.when(unnamed, in.raise(Stamped, "'"+spellFields(in.table.Columns[column].Name)+"'"))
	return both
}

// guarded reports whether a meeting, which may be nil, has checks to spell.
func guarded(m *meeting) bool { return m != nil && len(m.Checks) > 0 && m.Miss != rewrite.Unjudged }
