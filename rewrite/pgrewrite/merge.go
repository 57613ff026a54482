package pgrewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// merge spells the decision about a MERGE that has an INSERT arm. The guard goes into a new first
// arm, which meets every matched row before the app's arms can.
func (b *builder) merge(w *write, g *gate) *rewrite.Rejection {
	decided := &g.plan
	first := 0
	for _, a := range w.arms {
		changes := a.action == updateRow || a.action == deleteRow
		if changes && a.match == notInSource && len(decided.Checks) > 0 {
			return g.reject("WHEN NOT MATCHED BY SOURCE reaches the rows of every tenant")
		}
		why := b.void(a.sets, first, g)
		if why != nil {
			return why
		}
		for _, set := range a.sets {
			first += len(set.columns)
		}
		if a.action == insertRow {
			why = b.admit(w, a.insert, g)
		}
		if why != nil {
			return why
		}
	}
	if decided.Miss == rewrite.Unjudged || len(decided.Checks) == 0 {
		return nil
	}
	g.asText = decided.Observing && !decided.Tenant.None()
	for _, f := range g.tenants {
		sent, why := b.mergeValue(w, g, f)
		if why != nil {
			return why
		}
		g.sent = append(g.sent, sent)
	}
	key := b.joinKey(w, g)
	miss := func(reason rewrite.Reason) string { return b.missSpared(decided.Action, b.marker(g, key, "", reason)) }
	missInArm := func(reason rewrite.Reason) string { return b.miss(decided.Action, b.marker(g, key, "", reason)) }
	why := cmp.Or(b.readInsertArms(w, g), b.keepParents(w, g, missInArm))
	if why != nil {
		return why
	}
	guard, why := g.spell("true", miss, false)
	if guard != "" {
		b.insert(before(w.arms[0].start), " WHEN MATCHED AND NOT ("+guard+") THEN DO NOTHING ")
		b.expectNote(decided.Action)
	}
	if guard != "" && decided.Action == rewrite.Observed {
		b.observeArms(w, g, key)
	}
	return why
}

// mergeValue spells the value that the INSERT arms would give a column for the current source row.
func (b *builder) mergeValue(w *write, g *gate, f Field) (string, *rewrite.Rejection) {
	if f.Column.Generated || f.Column.Triggered {
		return "", g.reject("MERGE does not show the tenant that a trigger or a generated column would give")
	}
	b.plan.Reusable = false
	var conditions, values []string
	for _, a := range w.arms {
		if a.action != insertRow {
			continue
		}
		value, movable := b.armValue(w, a, g, f)
		condition := "true"
		if movable && !a.condition.empty() {
			condition, movable = b.inSource(w, g, "("+b.text(a.condition)+")")
		}
		if !movable {
			return "", g.reject("its source needs an alias")
		}
		conditions = append(conditions, condition)
		values = append(values, value)
	}
	// A row that no arm would insert belongs to the last arm's tenant.
	last := values[len(values)-1]
	if len(slices.Compact(slices.Clone(values))) == 1 {
		return last, nil
	}
	var sql strings.Builder
	for n, value := range values[:len(values)-1] {
		sql.WriteString(" WHEN " + conditions[n] + " THEN " + value)
	}
	return "CASE" + sql.String() + " ELSE " + last + " END", nil
}

// armValue spells the value that one INSERT arm gives a column. It is false if that cannot move to a MATCHED arm.
func (b *builder) armValue(w *write, a arm, g *gate, f Field) (string, bool) {
	cell := b.cell(a.insert, b.position(a.insert, g.Table, f.Column))
	if cell == "" && g.asText {
		return cast("("+g.unnamed(f)+")", textType), true
	}
	if cell == "" {
		return g.typed(f, g.unnamed(f)), true
	}
	value, movable := b.inSource(w, g, "("+cell+")")
	value = g.typed(f, value)
	if g.asText {
		value = cast(value, textType)
	}
	return value, movable
}

// cell returns the text at one place in the first row of VALUES. It is empty for DEFAULT, or if the row has no such place.
func (b *builder) cell(in *insertion, at int) (text string) {
	if at < 0 {
		return ""
	}
	b.st.EachRow(in.rows, func(cells []pglex.Span) bool {
		if at < len(cells) && !pglex.IsDefault(b.st.Text[cells[at].Start:cells[at].End]) {
			text = string(b.st.Text[cells[at].Start:cells[at].End])
		}
		return false
	})
	return text
}

// inSource moves an expression from an INSERT arm, which sees only the source,
// to a MATCHED arm, where a bare name could mean the target's column too.
func (b *builder) inSource(w *write, g *gate, sql string) (string, bool) {
	l := pglex.Lexer{Text: []byte(sql), Mode: g.mode}
	for last, t := (pglex.Token{}), l.Code(); t.Kind != pglex.EOF; last, t = t, l.Code() {
		if (t.Kind != pglex.Word && t.Kind != pglex.Quoted) || l.Symbol(last) == '.' {
			continue
		}
		_, ambiguous := g.field(pglex.Name(l.Text[t.Start:t.End], g.mode.Encoding))
		if ambiguous {
			var copies []string
			for _, name := range w.sources {
				copies = append(copies, "(SELECT "+name+".*) "+name)
			}
			return "(SELECT " + sql + " FROM " + strings.Join(copies, ", ") + ")", len(copies) > 0
		}
	}
	return sql, true
}

// joinKey guesses the key for the error's wording: the first whose columns the join names.
func (b *builder) joinKey(w *write, g *gate) *Key {
	joined := g.columnsIn(b.text(w.where), g.mode)
	for _, k := range g.Keys {
		if !slices.ContainsFunc(g.columnsOf(k, g.mode), func(c *Column) bool { return !slices.Contains(joined, c) }) {
			return k
		}
	}
	if len(g.Keys) > 0 {
		return g.Keys[0]
	}
	return nil
}
