package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// decideUpsert describes the write, asks for the decision, and picks the method that spells it.
func (p *Plan) decideUpsert() {
	in, t := &p.s.insert, p.Target
	p.write.Kind = in.kind()
	certain := true
	if len(t.owners) > 0 {
		certain = p.resolve()
		if in.from == fromQuery {
			p.renames = p.aliasSelfJoin()
		}
		p.describe()
		p.write.Can = p.abilities()
	}
	p.adopt(t.binding.Decide(&p.write, p.caller))
	if p.Action == rewrite.Unfenced || p.Rejection != nil {
		return
	}
	p.TrustsKeys = p.decided.TrustsKeys && !p.decided.Observing && (in.replace || p.s.Kind != Load)
	for _, check := range p.decided.Checks {
		if check.Kind == rewrite.SameKey {
			p.conflictKey = t.keyOn(check.Columns)
		}
	}
	switch {
	case p.s.Kind == Load:
		p.planLoad()
	case !certain:
		p.cannot(rewrite.Encoding, "it names a column that %s does not have under that spelling", t.name.Name)
	case !p.placeStamp():
		p.cannot(rewrite.Form, "its query cannot be given the connection's tenant, so it must name %s", t.tenant.Name)
	case !p.placePermits():
	case p.write.Kind == rewrite.Insert:
		p.planInsert()
	case p.write.Kind == rewrite.Merge:
		p.planMerge()
	case !p.checks():
		p.onlyStamp()
	case in.replace:
		p.planReplace()
	default:
		p.planIgnore()
	}
	if len(p.permits) > 0 && p.Action == rewrite.Observed && p.Method != Watch {
		p.Action, p.decided.Why = rewrite.Unverified, "the tenants of the rows that it sends cannot be observed"
	}
}

func (p *Plan) planInsert() {
	switch {
	case len(p.permits) == 0:
	case p.Action == rewrite.Inlined:
		p.Method = Inline
	case p.Action == rewrite.Observed:
		p.Method = Watch
	}
}

// abilities lists the ways in which the statement can be checked, as far as that is cheap to tell.
func (p *Plan) abilities() (can rewrite.Abilities) {
	switch p.write.Kind {
	case rewrite.Replace:
		return rewrite.CanVerify | rewrite.CanObserve
	case rewrite.Ignore:
		if p.repeatable() {
			return rewrite.CanVerify | rewrite.CanObserve
		}
		return rewrite.CanInline | rewrite.CanObserve
	default:
	}
	can = rewrite.CanInline
	if p.write.Kind == rewrite.Merge && p.verifiable() && !slices.ContainsFunc(p.Target.binding.Lineages, p.computesKey) {
		can |= rewrite.CanVerify
	}
	p.write.Unable = p.unobservable()
	if p.write.Unable == "" {
		can |= rewrite.CanObserve
	}
	return can
}

// checks reports whether any row could be out of the statement's reach.
func (p *Plan) checks() bool { return len(p.decided.Checks) > 0 }

// placeStamp finds where the rows of a query take the stamp, and reports false if they cannot.
func (p *Plan) placeStamp() (ok bool) {
	if !p.stamps || p.s.insert.from != fromQuery {
		return true
	}
	p.lists, ok = p.s.selectLists()
	return ok
}

// onlyStamp plans a statement that gets no guard.
func (p *Plan) onlyStamp() {
	p.carrier = nil
	if p.decided.Stamp == rewrite.Stamped || len(p.permits) > 0 && !p.decided.Observing {
		p.Method = Inline
		p.merged = p.merged[:0]
	}
}

func (p *Plan) planLoad() {
	p.Unverify("the proxy does not read the rows of LOAD DATA")
	if len(p.decided.Permits) > 0 {
		p.cannotPermit(rewrite.Bulk, "the rows of LOAD DATA cannot be held to the connection's tenant; use INSERT")
	} else if p.s.insert.replace && p.checks() {
		p.cannot(rewrite.Form, "LOAD DATA ... REPLACE cannot be kept from deleting another tenant's row")
	}
}

func (p *Plan) planMerge() {
	switch {
	case p.decided.Miss == rewrite.PassOver: // its assignments leave any row as it is
		p.onlyStamp()
	case p.decided.Miss == rewrite.Unjudged && !p.checks():
	case !p.placeGuard(), !p.checkLateGuard():
	case p.Action == rewrite.Inlined:
		p.Method = Inline
	case p.Action == rewrite.Verified:
		p.Method = Verify
	case p.Action == rewrite.Observed && p.checks():
		p.Method = Watch
	}
}

func (p *Plan) planIgnore() {
	switch {
	case p.decided.Observing:
		p.planScreen()
	case !p.placeGuard():
		p.write.Can, p.write.Unable = 0, "its table has no column that a guard can be assigned to"
		p.adopt(p.Target.binding.Decide(&p.write, p.caller))
		p.onlyStamp()
	case p.Action == rewrite.Verified:
		p.Method = Ignore
	default:
		p.Method = Inline
	}
}

func (p *Plan) planReplace() {
	in, t := &p.s.insert, p.Target
	switch {
	case in.from == fromQuery:
		p.cannot(rewrite.Form, "REPLACE ... SELECT cannot be kept from deleting another tenant's row; use ON DUPLICATE KEY UPDATE")
	case p.s.explained:
		p.cannot(rewrite.Form, "ANALYZE REPLACE cannot be kept from deleting another tenant's row")
	case !p.CanCapture():
		p.cannot(rewrite.Form, "REPLACE cannot be fenced through the view %s; write to its table", t.name.Name)
	case t.table.Sealed, len(t.table.Keys) > 0 && len(t.identity()) == 0:
		p.cannot(rewrite.TableHidden, "REPLACE needs a unique key of %s that the login can read", t.name.Name)
	case !t.table.Transactional && len(t.table.Keys) > 1:
		p.cannot(rewrite.Form, "REPLACE may delete by several keys of %s, whose engine cannot roll back", t.name.Name)
	case !p.placeGuard():
	case p.decided.Observing:
		p.planScreen()
	default:
		p.Method = Replace
	}
}

// planScreen observes an INSERT IGNORE or a REPLACE by a read for its keys, if its text gives them.
func (p *Plan) planScreen() {
	table := p.Target.table
	switch {
	case len(table.Keys) == 0 && table.Definition != "": // It can meet no row.
	case p.screenable():
		p.Method = Screen
	default:
		p.Unverify("its text does not give every key of its rows, or the login may not read those")
	}
}

// screenable reports whether the statement's text gives every row's tenant and keys.
func (p *Plan) screenable() bool {
	sent := p.Sent(Arguments{Literal: func(int, int, string) string { return "?" }})
	return sent != nil && sent.Whole && p.s.insert.from != fromQuery
}

// placeGuard picks the column that carries the guard: one that the app assigns
// anyway if it can, since the login may have no right to update another.
func (p *Plan) placeGuard() bool {
	t := p.Target
	// Under SIMULTANEOUS_ASSIGNMENT only the first assignment to a column counts, and that is the guard.
	var taken map[*targetColumn]bool
	if p.s.settings.dialect.Simultaneous {
		taken = map[*targetColumn]bool{}
		for _, c := range p.merged {
			taken[c] = !slices.Contains(t.tenants, c)
		}
	}
	find := func(columns []*targetColumn, fit func(*targetColumn) bool) {
		for i := 0; i < len(columns) && p.carrier == nil; i++ {
			c := columns[i]
			if c != nil && !taken[c] && fit(c) {
				p.carrier = c
			}
		}
	}
	spare := func(c *targetColumn) bool {
		// MariaDB does not miss a value for a column that the merge assigns.
		given := c.Nullable || c.Default != "" || p.place(c) >= 0 || p.stamps && c == t.tenant
		return c.survivesIF() && c.Writable && given
	}
	find(p.merged, (*targetColumn).survivesIF)
	find(t.owners, spare)
	find(t.columns, spare)
	find(p.merged, func(c *targetColumn) bool { return !c.Generated && !c.Blob })
	find(t.tenants, func(c *targetColumn) bool { return !c.Generated })
	find(t.columns, func(c *targetColumn) bool { return !c.Generated && !c.Blob })
	if p.carrier == nil {
		p.cannot(rewrite.Form, "%s has no column that a guard can be assigned to", t.name.Name)
	}
	return p.carrier != nil
}

// verifiable reports whether each assignment can be made to leave a foreign row alone
// and still give an own row just what it would have got: IF() converts its arms to one type.
func (p *Plan) verifiable() bool {
	for i, c := range p.merged {
		switch value := &p.s.insert.merges[i].Value; {
		case c == nil, !c.Readable:
			return false
		case p.Target.binding.Keeps(c.id), value.Kind == mysqllex.ExprNull, p.isSent(value, c):
		case c.Class == mysqlcatalog.ClassOther, value.Kind == mysqllex.ExprBits, value.Kind == mysqllex.ExprDefault:
			return false
		case value.Kind == mysqllex.ExprColumn, value.Kind == mysqllex.ExprInserted:
			if from := p.Target.column(mysqllex.Unquote(p.s.code, value.Ref.Name())); from != nil && from.Class != c.Class {
				return false
			}
		}
	}
	return p.Target.table.Transactional && !p.s.explained && p.CanCapture() && !p.FirstCaptures()
}

// repeatable reports whether a run that was refused leaves no row and no variable behind, so that another can follow.
func (p *Plan) repeatable() bool {
	return (p.Target.table.Transactional || p.s.insert.rows == 1) && !p.s.insert.setsVariable
}

// ReadsInsertID reports whether several rows may use LAST_INSERT_ID(). That stands
// still during one statement, and then moves even if the statement has failed.
func (p *Plan) ReadsInsertID() bool { return p.s.insert.readsInsertID && p.s.insert.rows != 1 }

// UsesInsertID reports whether a second run could get other values from LAST_INSERT_ID() than the first.
func (p *Plan) UsesInsertID() bool { return p.s.insert.readsInsertID }

// Repeatable reports whether a run that has been rolled back leaves nothing that a second run would meet.
func (p *Plan) Repeatable() bool {
	return p.Target.table.Transactional && !p.s.insert.setsVariable && p.s.Kind != Load
}

// Skips reports whether the statement is an INSERT IGNORE that can run with no guard while the proxy finds out whose rows it skips.
func (p *Plan) Skips() bool {
	judged := p.Method == Ignore || p.TrustsKeys || p.Method == Inline && p.checks() && !p.s.insert.setsVariable
	return p.s.Kind == Upsert && p.decided.Kind == rewrite.Ignore && judged
}

// Replaces reports whether the statement is a REPLACE that must run under the table's metadata lock.
func (p *Plan) Replaces() bool { return p.Method == Replace || p.TrustsKeys && p.s.insert.replace }

// SeesOwnInserts reports whether the rows that one run inserts may trip the guard of a second:
// they may be out of its reach, or among those that it reads.
func (p *Plan) SeesOwnInserts() bool {
	return p.decided.Has(rewrite.Visible) || p.decided.Has(rewrite.CallersTenant) || p.decided.Has(rewrite.CallersParent) ||
		p.s.holds(p.s.insert.source, "select", "table")
}
