package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

func (p *Plan) makeUpsert() {
	in, d := &p.s.insert, &p.Target.Decision
	observing := d.Rule.Mode == policy.Observe
	p.TrustsKeys = in.replace && !observing && p.checks() && !p.mayCross()
	if p.s.Kind == Load {
		if p.Action = rewrite.Unverified; in.replace && p.mayCross() {
			p.cannot(rewrite.Form, "LOAD DATA ... REPLACE cannot be kept from deleting another tenant's row")
		}
		return
	}
	if !p.resolve() || !p.planStamp() {
		return
	}
	switch {
	case in.replace:
		p.makeReplace()
	case d.Rule.DoNothing == policy.DoNothingPass && p.doesNothing(), len(in.merges) == 0 && !p.mayCross():
		p.onlyStamp()
	case len(in.merges) == 0:
		p.makeIgnore()
	default:
		p.makeMerge()
	}
	if observing && (p.Method == Ignore || p.Method == Replace) {
		if p.Action, p.Method = rewrite.Unverified, AsSent; p.screenable() {
			p.Action, p.Method = rewrite.Observed, Screen
		}
	}
}

// resolve finds the columns that the statement names. One that is not there is left for the server to report.
func (p *Plan) resolve() bool {
	in, t := &p.s.insert, p.Target
	foreign := false
	find := func(name mysqllex.Path) *targetColumn {
		text := mysqllex.Unquote(p.s.code, name.Name())
		c := t.column(text)
		if c == nil {
			// The server may match letters with accents that Unicode's case folding does not.
			p.Doubt, foreign = true, foreign || !isASCII(string(text))
		}
		return c
	}
	for _, name := range in.columns {
		p.written = append(p.written, find(name))
	}
	if len(in.columns) == 0 && (in.from == fromQuery || in.width > 0) {
		p.written = append(p.written, t.listed...)
	}
	for i := range in.merges {
		p.merged = append(p.merged, find(in.merges[i].Column))
	}
	p.Doubt = p.Doubt || in.from == fromValues && in.width != len(p.written)
	p.tenantAt = slices.Index(p.written, t.tenants[0])
	if in.from == fromQuery {
		p.renames = p.renameNamesake()
	}
	if foreign {
		p.cannot(rewrite.Encoding, "it names a column that %s does not have under that spelling", t.name.Name)
	}
	return !foreign
}

func (p *Plan) planStamp() bool {
	in := &p.s.insert
	p.stamps = !p.tenant.None() && !p.Target.tenants[0].Generated && (p.tenantAt < 0 || in.hasDefault && in.from != fromQuery)
	if p.stamps && in.from == fromQuery {
		var ok bool
		if p.lists, ok = p.s.selectLists(); !ok {
			p.cannot(rewrite.Form, "its query cannot be given the connection's tenant, so it must name %s", p.Target.tenants[0].Name)
			return false
		}
	}
	return true
}

// mayCross reports whether a conflict can be with a row out of reach. A merge does not ask: its guard is cheap, and outlasts a stale catalog.
func (p *Plan) mayCross() bool {
	return p.checks() && (p.checksContent() || p.refusesOtherTenant() || !p.Target.keysHoldTenant())
}

// onlyStamp plans a statement that needs no guard.
func (p *Plan) onlyStamp() {
	if p.carrier = nil; p.stamps && p.Target.Decision.Rule.Mode == policy.Enforce {
		p.Action, p.Method = rewrite.Inlined, Inline
		p.merged = p.merged[:0]
	}
}

// doesNothing reports whether a conflict leaves the row as it is, and tells the client nothing of it.
func (p *Plan) doesNothing() bool {
	in := &p.s.insert
	for i := range in.merges {
		if value := &in.merges[i].Value; value.Kind != mysqllex.ExprColumn || !p.isStored(value.Ref, p.merged[i]) {
			return false
		}
	}
	return len(in.merges) == 0 || !in.returning
}

// isStored reports whether a name in an assignment certainly means that column of the stored row.
func (p *Plan) isStored(name mysqllex.Path, c *targetColumn) bool {
	table := mysqllex.Path{1: name[0], 2: name[1]}
	if table.Name().IsName() && mysqllex.TableName(p.s.code, table, p.Target.name.Schema) != p.Target.name {
		return false
	}
	return c != nil && p.Target.column(mysqllex.Unquote(p.s.code, name.Name())) == c
}

// isSent reports whether an expression is the value that the row would have inserted in that column.
func (p *Plan) isSent(e *mysqllex.Expr, c *targetColumn) bool {
	in := &p.s.insert
	byAlias := e.Kind == mysqllex.ExprColumn && in.alias.IsName() && len(in.aliasColumns) == 0 &&
		string(mysqllex.Unquote(p.s.code, e.Ref.Qualifier())) == string(mysqllex.Unquote(p.s.code, in.alias))
	return c != nil && (e.Kind == mysqllex.ExprInserted || byAlias) && p.Target.column(mysqllex.Unquote(p.s.code, e.Ref.Name())) == c
}

func (p *Plan) makeMerge() {
	in, t := &p.s.insert, p.Target
	if !p.placeGuard() || !p.keepsGeneratedTenant() {
		return
	}
	if t.Decision.Rule.Mode != policy.Observe {
		p.Method = Inline
		if p.Action = t.Decision.Action(true, t.Decision.Rule.Strategy == policy.Verify && p.verifiable()); p.Action == rewrite.Verified {
			p.Method = Verify
		}
		return
	}
	for i, c := range p.merged {
		value := &in.merges[i].Value
		if c != nil && c.kept && !p.keepsValue(value, c) && (!slices.Contains(t.tenants, c) || !p.isSent(value, c)) {
			p.Kept = append(p.Kept, c.Name)
		}
	}
	if p.Action = t.Decision.Action(true, len(p.renames) == 0 && p.CanCapture()); p.Action == rewrite.Observed && p.checks() {
		p.Method = Watch
	}
}

// keepsValue reports whether an assignment gives the column its stored value, as id = LAST_INSERT_ID(id) does.
func (p *Plan) keepsValue(value *mysqllex.Expr, c *targetColumn) bool {
	return (value.Kind == mysqllex.ExprColumn || value.Kind == mysqllex.ExprInsertID && c.Class == mysqlcatalog.ClassInteger) && p.isStored(value.Ref, c)
}

// asksBy reports whether an expression hands the app a column's stored value, by LAST_INSERT_ID(id) or @id := id.
func (p *Plan) asksBy(value *mysqllex.Expr, column *targetColumn) bool {
	var c mysqllex.Cursor
	for c.Open(p.s.settings.dialect, p.s.code[:value.End], value.Start, 0); !c.Over(); {
		var e mysqllex.Expr
		switch {
		case c.Is("last_insert_id"):
			c.Primary(&e)
		case c.TakePunct(':') && c.TakePunct('='):
			c.Expr(&e)
		default:
			c.Next()
		}
		if p.keepsValue(&e, column) {
			return true
		}
	}
	return false
}

// placeGuard picks the column that carries the guard: one that the app assigns
// anyway if it can, since the login may have no right to update another.
func (p *Plan) placeGuard() bool {
	t := p.Target
	find := func(columns []*targetColumn, fit func(*targetColumn) bool) {
		for i := 0; i < len(columns) && p.carrier == nil; i++ {
			c := columns[i]
			// Under SIMULTANEOUS_ASSIGNMENT only the first assignment to a column counts, and that is the guard.
			taken := p.s.settings.dialect.Simultaneous && slices.Contains(p.merged, c) && !slices.Contains(t.tenants, c)
			if c != nil && !taken && fit(c) {
				p.carrier = c
			}
		}
	}
	spare := func(c *targetColumn) bool {
		// MariaDB does not miss a value for a column that the merge assigns.
		given := c.Nullable || c.Default != "" || slices.Contains(p.written, c) || p.stamps && c == t.tenants[0]
		return c.survivesIF() && c.Writable && given
	}
	find(p.merged, (*targetColumn).survivesIF)
	find(t.tenants, spare)
	find(t.columns, spare)
	find(p.merged, func(c *targetColumn) bool { return !c.Generated && !c.Blob })
	find(t.tenants, func(c *targetColumn) bool { return !c.Generated })
	find(t.columns, func(c *targetColumn) bool { return !c.Generated && !c.Blob })
	if p.carrier == nil {
		p.cannot(rewrite.Form, "%s has no column that a guard can be assigned to", t.name.Name)
	}
	return p.carrier != nil
}

// keepsGeneratedTenant checks that a merge cannot move a row by the columns that its tenant is computed
// from. The guard has compared the tenant of the sent row, so taking all of them from that row is safe.
func (p *Plan) keepsGeneratedTenant() bool {
	for _, tenantColumn := range p.Target.tenants {
		sources := p.Target.sourcesOf(tenantColumn, nil)
		sent, moves := 0, false
		for _, source := range sources {
			at := slices.Index(p.merged, source)
			for i, c := range p.merged {
				moves = moves || c == source && !c.kept && !p.isSent(&p.s.insert.merges[i].Value, c)
			}
			if at >= 0 && !source.kept {
				sent++
			}
		}
		unknown := tenantColumn.Generated && len(sources) == 0
		if unknown || moves || sent > 0 && (sent < len(sources) || !p.comparesTenant()) {
			p.cannot(rewrite.Form, "it may change a column that the tenant column %s is generated from", tenantColumn.Name)
			return false
		}
	}
	return true
}

// sourcesOf appends the stored columns that a generated one depends on.
func (t *Target) sourcesOf(c *targetColumn, found []*targetColumn) []*targetColumn {
	for _, name := range c.Sources {
		switch source := t.storedColumn(name); {
		case source == nil || source == c || slices.Contains(found, source):
		case source.Generated:
			if slices.Index(t.columns, source) < slices.Index(t.columns, c) {
				found = t.sourcesOf(source, found)
			}
		default:
			found = append(found, source)
		}
	}
	return found
}

// verifiable reports whether each assignment can be made to leave a foreign row alone
// and still give an own row just what it would have got: IF() converts its arms to one type.
func (p *Plan) verifiable() bool {
	for i, c := range p.merged {
		switch value := &p.s.insert.merges[i].Value; {
		case c == nil, !c.Readable:
			return false
		case c.kept, value.Kind == mysqllex.ExprNull, p.isSent(value, c):
		case c.Class == mysqlcatalog.ClassOther, value.Kind == mysqllex.ExprBits, value.Kind == mysqllex.ExprDefault:
			return false
		case value.Kind == mysqllex.ExprColumn, value.Kind == mysqllex.ExprInserted:
			if from := p.Target.column(mysqllex.Unquote(p.s.code, value.Ref.Name())); from != nil && from.Class != c.Class {
				return false
			}
		}
	}
	return p.Target.table.Transactional && !p.s.explained && p.checks() && p.CanCapture() && !p.FirstCaptures()
}

func (p *Plan) makeIgnore() {
	if !p.placeGuard() {
		p.Action, p.Rejection = rewrite.Unverified, nil
		p.onlyStamp()
		return
	}
	if p.Action, p.Method = rewrite.Verified, Ignore; !p.repeatable() && p.Target.Decision.Rule.Mode == policy.Enforce {
		p.Action, p.Method = rewrite.Inlined, Inline
	}
}

// repeatable reports whether a run that was refused leaves no row and no variable behind, so that another can follow.
func (p *Plan) repeatable() bool {
	return (p.Target.table.Transactional || p.s.insert.rows == 1) && !p.s.insert.setsVariable
}

// ReadsInsertID reports whether several rows may use LAST_INSERT_ID(). That stands
// still during one statement, and then moves even if the statement has failed.
func (p *Plan) ReadsInsertID() bool { return p.s.insert.readsInsertID && p.s.insert.rows != 1 }

func (p *Plan) makeReplace() {
	in, t := &p.s.insert, p.Target
	switch {
	case !p.mayCross():
		p.onlyStamp()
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
	case p.placeGuard():
		p.Action, p.Method = rewrite.Verified, Replace
	}
}
