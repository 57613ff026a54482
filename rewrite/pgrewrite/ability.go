package pgrewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file says how a write can be checked, and gives the DBA the cause where it cannot.

// abilities returns the ways to check a write, and what completes "it ran as sent, since " for the others.
func (b *builder) abilities(w *write, t *Target) (rewrite.Abilities, string) {
	ungranted := t.ungranted(t.judgedColumns(b.st.Mode))
	switch {
	case w.doNothing && t.Distributed:
		return 0, "Citus cannot route a lookup of the keys that DO NOTHING skips"
	case w.verb == mergeVerb && w.kind() == rewrite.Skip && ungranted != "":
		return 0, ungranted
	case t.Distributed:
		// A verdict is left in a setting, and set_config is not IMMUTABLE.
		return rewrite.CanInline, "Citus takes no function that could leave a verdict"
	case !b.verifiable():
		return rewrite.CanInline, "no verdict can be read from within a DO block or a COPY"
	case w.verb != insertVerb && ungranted != "":
		// Observing must not fail a statement for want of a privilege.
		return rewrite.CanInline | rewrite.CanVerify, ungranted
	}
	return rewrite.CanInline | rewrite.CanVerify | rewrite.CanObserve, ""
}

// judgedColumns lists the columns that a guard on the table may read.
func (t *Target) judgedColumns(mode pglex.Mode) []*Column {
	columns := t.columnsIn(strings.Join(t.Visible, "\n"), mode)
	for _, id := range t.binding.OwnerColumns() {
		columns = append(columns, t.Columns[id])
	}
	return columns
}

// ungranted names the grant that the login needs to read the columns. It is empty if there is none.
func (t *Target) ungranted(columns []*Column) string {
	var names []string
	for _, f := range t.Fields {
		if !f.Readable && f.Column != nil && slices.Contains(columns, f.Column) {
			names = append(names, pglex.QuoteName(f.Name))
		}
	}
	if len(names) == 0 {
		return ""
	}
	table := pglex.QuoteName(t.Names[len(t.Names)-1].Name)
	return fmt.Sprintf("the login may not read a column that the fence reads, and needs GRANT SELECT (%s) ON %s", strings.Join(names, ", "), table)
}

// missingGrant rejects a write that the login may run as it was sent, and may not run once it is fenced.
func (b *builder) missingGrant(w *write, g *gate) *rewrite.Rejection {
	// A write that only skips rows runs unjudged instead.
	if g.plan.Kind == rewrite.Skip {
		return nil
	}
	// A conflict target or a condition needs SELECT too, so a login with none keeps the server's own error.
	readsNothing := !slices.ContainsFunc(g.Fields, func(f Field) bool { return f.Readable })
	if readsNothing && (w.verb == upsertVerb || !w.where.empty()) {
		return nil
	}
	var columns []*Column
	for _, check := range g.plan.Checks {
		for _, id := range check.Columns {
			columns = append(columns, g.Columns[id])
		}
		if check.Lineage != nil {
			for _, id := range check.Lineage.Columns() {
				columns = append(columns, g.Columns[id])
			}
		}
		if check.Kind == rewrite.Visible {
			columns = append(columns, g.columnsIn(g.Visible[check.Index], g.mode)...)
		}
	}
	if slices.ContainsFunc(g.plan.Permits, func(p rewrite.Permit) bool { return p.Row == rewrite.StoredRow }) {
		for _, id := range g.permitColumns() {
			columns = append(columns, g.Columns[id])
		}
	}
	if g.plan.Kind == rewrite.Merge {
		columns = append(columns, b.readToVoid(w.sets, g)...)
		for _, a := range w.arms {
			columns = append(columns, b.readToVoid(a.sets, g)...)
		}
	}
	why := g.ungranted(columns)
	if why == "" {
		return nil
	}
	return &rewrite.Rejection{Cause: rewrite.TableHidden, Table: g.label(), Why: why}
}

// readToVoid lists the unreadable insert-only columns whose assignments a voider cannot drop, and so gives the stored value.
func (b *builder) readToVoid(sets []assignment, g *gate) (columns []*Column) {
	survivor := false
	for i, a := range sets {
		dropped := false
		for _, c := range a.columns {
			f, _ := g.field(c.name)
			if f.Readable || !g.binding.Keeps(g.id(c.name)) {
				continue
			}
			dropped = !a.rowForm && (survivor || i < len(sets)-1) && !strings.Contains(b.text(a.value), "$")
			if !dropped {
				columns = append(columns, f.Column)
			}
		}
		survivor = survivor || !dropped
	}
	return columns
}

// whySkipUnjudged completes "it ran as sent, since " for a DO NOTHING whose skips cannot all be looked up.
func (b *builder) whySkipUnjudged(w *write, g *gate) string {
	keys := b.candidates(&w.conflict, g.Table)
	columns := g.judgedColumns(g.mode)
	for _, k := range keys {
		columns = append(columns, g.columnsOf(k, g.mode)...)
	}
	ungranted := g.ungranted(columns)
	switch {
	case ungranted != "":
		return ungranted
	case b.surroundings().changed[w] || b.shape.block.mayRedefine(w.table):
		return "a WITH query or its DO block changes the table first"
	case len(keys) == 0:
		return "no known key fits its conflict target"
	case slices.ContainsFunc(keys, func(k *Key) bool { return k.Exclusion }):
		return "it may skip for an exclusion constraint, which cannot be looked up"
	case slices.ContainsFunc(columns, func(c *Column) bool { return c.Triggered }):
		return "a trigger may set its key or its tenant"
	case g.RowSecurity:
		return "row-level security may hide the row that it skips for, and that cannot be told from a new row here"
	}
	return "its key or its tenant comes from a default or an expression that cannot be evaluated twice"
}
