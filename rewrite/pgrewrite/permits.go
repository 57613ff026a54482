package pgrewrite

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file spells permits. They raise their error under either strategy, as a row-level policy would.

// maxNotedKeys bounds, in bytes, the parents' keys that one statement leaves for its trailer. Each row reads them all.
const maxNotedKeys = "4096"

// A stop is a place where a statement can fail with something other than a unique violation.
type stop struct {
	marker    string
	violation Violation
}

// stop spells the marker for such a place.
func (b *builder) stop(v Violation) string {
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, v.Refusal.Table, v.Refusal.Reason, v.Refusal.Crossing, v.Table, v.Rejection) // a hash takes every write
	marker := fmt.Sprintf("%sstop%x%s", b.plan.mark, hash.Sum32(), b.plan.mark)
	b.plan.stops = append(b.plan.stops, stop{marker, v})
	return "pg_catalog.concat('" + marker + "')"
}

// stopped finds the stop whose marker is in a text.
func (p *Plan) stopped(text string) (*Violation, bool) {
	for _, s := range p.stops {
		if strings.Contains(text, s.marker) {
			return &s.violation, true
		}
	}
	return nil, false
}

// hasPermits reports whether the plan has permits to spell.
func (g *gate) hasPermits() bool {
	return len(g.plan.Permits) > 0 && (!g.plan.Observing || g.plan.Action == rewrite.Observed)
}

// permitColumns lists the columns that the permits read.
func (g *gate) permitColumns() (columns []rewrite.ColumnID) {
	for _, permit := range g.plan.Permits {
		if permit.Lineage == nil {
			columns = append(columns, permit.Column)
		} else {
			columns = append(columns, permit.Lineage.Columns()...)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// permit spells an expression that raises, or under observe notes, the first permit that fails. Otherwise it gives pass.
// written names the sent or the assigned row. With rechecks, the trailer looks at that row's parents again.
func (b *builder) permit(whole *gate, written, pass string, rechecks bool) string {
	g := *whole
	g.asText = g.plan.Observing
	action := rewrite.Inlined
	if g.plan.Observing {
		action = rewrite.Observed
	}
	b.expectNote(action)
	var arms, notes string
	for _, permit := range g.plan.Permits {
		g.row = written
		if permit.Row == rewrite.StoredRow {
			g.row = whole.row
		}
		denial := Violation{Refusal: rewrite.Refusal{Table: g.label(), Reason: permit.Reason}, Table: g.Names[len(g.Names)-1], Denied: true}
		denial.Refusal.Crossing = b.knownCrossing(&g)
		miss := b.miss(action, b.stop(denial))
		if permit.Lineage == nil {
			arms += " WHEN " + g.tenants[0].of(g.row) + " IS NOT NULL AND NOT " + g.callersTenant(g.connection()) + " THEN " + miss
			continue
		}
		l := g.lookup(permit.Lineage)
		arms += " WHEN NOT (" + l.noForeignParent(g.row) + ") THEN " + miss
		if rechecks && permit.Row != rewrite.StoredRow {
			notes += b.noteParents(l, miss)
		}
	}
	return "CASE" + arms + notes + " ELSE " + pass + " END"
}

// noteParents spells an arm of CASE that is never taken. It leaves a row's keys in a setting, for the trailer.
// The server looks for a parent with a newer snapshot than the permit's, and may find one that another tenant
// has just made. By the time of the trailer the server has locked that parent, and the trailer sees it.
func (b *builder) noteParents(l lookup, miss string) string {
	if l.plan.Observing || !b.verifiable() || len(b.plan.rechecks) >= maxRechecks {
		return ""
	}
	var values, nulls, outputs []string
	for i, id := range l.lineage.Columns() {
		f := l.fieldAt(id)
		values = append(values, f.of(l.row))
		nulls = append(nulls, cast("NULL", textType))
		outputs = append(outputs, asAssigned(placeName(i), f.Column)+" AS "+pglex.QuoteName(f.Name))
	}
	quote := func(text string) string { return "$" + b.plan.mark + "$" + text + "$" + b.plan.mark + "$" }
	setting := fmt.Sprint("fenceproxy.parents", len(b.plan.rechecks))
	head := "SELECT CAST(NULL AS pg_catalog.tsvector) FROM (SELECT " + strings.Join(outputs, ", ") + " FROM (VALUES (" + strings.Join(nulls, ", ") + ")"
	tail := ") fenceproxy_text (" + placeNames(len(values)) + ")) fenceproxy_noted WHERE CASE WHEN " +
		l.noForeignParent("fenceproxy_noted") + " THEN false ELSE " + miss + " END"
	noted := "(pg_catalog.string_to_array(" + takeSetting(setting) + ", '" + b.plan.mark + "'))[2]"
	b.plan.rechecks = append(b.plan.rechecks, "pg_catalog.ts_stat(pg_catalog.textcat(pg_catalog.textcat("+quote(head)+", "+noted+"), "+quote(tail)+"))")

	entry := "pg_catalog.format(',(" + strings.Repeat(",%L", len(values))[1:] + ")', " + strings.Join(values, ", ") + ")"
	sofar := "COALESCE(" + readSetting(setting) + ", '" + b.plan.mark + "')"
	return " WHEN CASE WHEN pg_catalog.int4lt(pg_catalog.octet_length(" + sofar + "), " + maxNotedKeys + ") AND " +
		"pg_catalog.int4eq(pg_catalog.strpos(" + sofar + ", " + entry + "), 0) THEN " +
		"pg_catalog.set_config('" + setting + "', pg_catalog.concat(" + sofar + ", " + entry + "), true) IS NULL END THEN NULL"
}

// permitMove spells the permits of an UPDATE, or of such an arm of a MERGE.
func (b *builder) permitMove(sets []assignment, g *gate) *rewrite.Rejection {
	if !g.hasPermits() {
		return nil
	}
	if g.Distributed {
		return g.reject("Citus takes no check of the tenant that a row is given")
	}
	m, why := b.readMove(sets, g.permitColumns(), g)
	if why != nil {
		return why
	}
	return b.carry(m, m.row.over(b.permit(g, m.row.name, "true", true)), g)
}

// admit spells the stamp and the permits of the rows that an insertion sends. The permits
// get to those rows as the lookup of a DO NOTHING does.
func (b *builder) admit(w *write, in *insertion, g *gate) *rewrite.Rejection {
	stamp := func() {
		if g.plan.Stamp == rewrite.Stamped {
			b.stamp(in, g)
		}
	}
	if !g.hasPermits() {
		stamp()
		return nil
	}
	b.plan.Reusable = false
	inserting := *w
	inserting.insert = in
	c := &skipCheck{builder: b, write: &inserting, gate: g, owners: g.permitColumns()}
	if !c.readSource() {
		return g.reject("its values cannot be matched with its columns")
	}
	// An arm of MERGE takes only VALUES.
	c.pipable = c.pipable && w.verb != mergeVerb
	if c.sendsOwnTenant() {
		stamp()
		return nil
	}
	if g.Distributed {
		return g.reject("Citus takes no check of the tenant that a row is given")
	}
	if !c.pickWay(c.ownerColumns()) {
		return g.reject("a trigger, a default or a function gives its rows their tenant, and a check cannot know which")
	}
	c.carry(c.permits(), "")
	return nil
}

// sendsOwnTenant reports whether the text alone shows that each row has the connection's tenant, or none.
func (c *skipCheck) sendsOwnTenant() bool {
	g := c.gate
	if len(g.plan.Permits) > 1 || g.plan.Permits[0].Lineage != nil {
		return false
	}
	column := g.tenants[0].Column
	if column.Generated || c.rows == nil && c.place(column) >= 0 || c.steadiness(column) != steady {
		return false
	}
	for row := range max(1, len(c.rows)) {
		value, _ := c.value(column, row)
		value = strings.TrimSpace(value)
		if value != "NULL" && value != g.connection() {
			return false
		}
	}
	return true
}

// permits spells a subquery that runs the permits on each sent row. It is empty if there are none.
func (c *skipCheck) permits() string {
	if !c.gate.hasPermits() {
		return ""
	}
	g := *c.gate
	g.asText = g.plan.Observing
	if g.plan.Stamp == rewrite.Supposed {
		g.plan.Stamp = rewrite.Stamped
	}
	p := &skipCheck{builder: c.builder, source: c.source, write: c.write, gate: &g, piped: c.piped, owners: g.permitColumns()}
	p.pickColumns()
	return "(SELECT pg_catalog.count(" + c.permit(&g, excluded, "true", true) + ") FROM " + p.sentTable(p.sentText()) + ")"
}
