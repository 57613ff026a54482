package pgrewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file tells an observed row that the write changes from one that it spares. A statement
// reports one row. The marker of a changed row takes the place of that of a spared one.

// sparedPrefix stands before the marker of a row that stays as it is. No mark starts with it.
const sparedPrefix = "~"

// noteChanged spells a test that is always true, and leaves the marker unless a changed row has left its own.
func (b *builder) noteChanged(marker string) string {
	setting := noteSetting(rewrite.Observed)
	taken := "pg_catalog.int4eq(pg_catalog.strpos(pg_catalog.current_setting('" + setting + "', true), '" + b.plan.mark + "'), 1)"
	return "CASE WHEN " + taken + " THEN '' ELSE pg_catalog.set_config('" + setting + "', " + marker + ", true) END IS NOT NULL"
}

// noteSpared spells a test that is always true, and leaves the marker unless any row has left its own.
func noteSpared(marker string) string {
	setting := noteSetting(rewrite.Observed)
	prefixed := "pg_catalog.textcat('" + sparedPrefix + "', " + marker + ")"
	return "COALESCE(" + readSetting(setting) + ", pg_catalog.set_config('" + setting + "', " + prefixed + ", true)) IS NOT NULL"
}

// missSpared is miss for a place where the row is not changed, or not yet.
func (b *builder) missSpared(action rewrite.Action, marker string) string {
	if action == rewrite.Observed {
		return noteSpared(marker)
	}
	return b.miss(action, marker)
}

// readObserved decodes what the trailer has found in the setting of observed rows.
func (p *Plan) readObserved(marker string) *Violation {
	v := *p.violationOrAny(marker)
	v.Refusal.Spared = strings.HasPrefix(marker, sparedPrefix)
	return &v
}

// observeCondition has the app's own condition of DO UPDATE choose between two guards, and so evaluates it once.
func (b *builder) observeCondition(w *write, g *gate, keys []*Key, changed string) {
	miss := func(reason rewrite.Reason) string { return noteSpared(b.markerAmong(keys, g, reason)) }
	// Spelling the guard for a changed row has shown that the checks can be spelt.
	spared, _ := g.spell("true", miss, false)
	b.wrap(w.where, " CASE WHEN (", ") THEN "+changed+" ELSE NOT ("+spared+") END ")
}

// observeArms has each arm of a MERGE that changes a matched row say so, if that row is out of reach.
func (b *builder) observeArms(w *write, g *gate, key *Key) {
	miss := func(reason rewrite.Reason) string { return b.noteChanged(b.marker(g, key, "", reason)) }
	// Spelling the first arm has shown that the checks can be spelt.
	changed, _ := g.spell("true", miss, false)
	for _, a := range w.arms {
		if a.match == matched && a.action != skipRow {
			b.whenTaken(a, changed)
		}
	}
}

// whenTaken has the server evaluate a test, which must always be true, for just the rows that take an arm.
func (b *builder) whenTaken(a arm, test string) {
	if a.condition.empty() {
		// The arm stays unconditional, so that the server still finds any arm behind it unreachable.
		b.insert(before(a.start), " "+b.text(a.head)+" AND NOT ("+test+") THEN DO NOTHING ")
		return
	}
	b.wrap(a.condition, " CASE WHEN (", ") THEN "+test+" ELSE false END ")
}
