package pgrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// This file holds what is particular to a table that Citus manages. Citus sends a write to its
// workers, which do not have the session's settings. So it allows no subquery and only IMMUTABLE functions
// in DO UPDATE and MERGE, and no other function under CASE in an UPDATE or a DELETE.

// settingObstacle says why a write cannot take its tenant from a setting, if the table is distributed.
func (b *builder) settingObstacle(w *write, g *gate) *rewrite.Rejection {
	decided := &g.plan
	if !g.Distributed || decided.Tenant.Variable == "" {
		return nil
	}
	// The coordinator works out a setting only in the VALUES or the WHERE of a write that is the whole statement.
	whole := b.shape.block != nil && startsCommand(b.st, w.whole.from) || isWholeStatement(b.st, w)
	guardReads := decided.Miss != rewrite.Unjudged && slices.ContainsFunc(decided.Checks, func(check rewrite.Check) bool {
		return check.Kind == rewrite.CallersTenant || check.Kind == rewrite.AssignedTenant || check.OrUnscoped
	})
	stampReads := decided.Stamp == rewrite.Stamped
	switch {
	case !guardReads && !stampReads:
	case w.verb == upsertVerb && !guardReads && whole && w.insert.form != fromQuery:
	case (w.verb == updateVerb || w.verb == deleteVerb) && whole:
	default:
		return g.reject("Citus would read the tenant's setting on a worker, which does not have it")
	}
	return nil
}

// joinImmutably is concat for Citus. Unlike concat, textcat of constants is folded, and
// the cast of a marker would then fail at planning. So the result is tied to a column of the stored row.
func joinImmutably(parts []string, stored string) string {
	sql := "pg_catalog.repeat('', pg_catalog.num_nulls(" + stored + "))"
	for _, part := range parts {
		if !strings.HasPrefix(part, "'") {
			part = "COALESCE(" + cast(part, textType) + ", '')"
		}
		sql = "pg_catalog.textcat(" + sql + ", " + part + ")"
	}
	return sql
}

// printsImmutably reports whether each part of a key has an IMMUTABLE cast to text, which spells it as DETAIL does.
func (k *Key) printsImmutably() bool {
	types := []string{"smallint", "integer", "bigint", "numeric", "uuid", "text", "character varying"}
	return !slices.ContainsFunc(k.Parts, func(part KeyPart) bool {
		return part.Column == nil || !slices.Contains(types, part.Column.Base) && !strings.HasSuffix(part.Column.Base, ".citext")
	})
}

// qualify is over with no subquery: it puts the row's name before each column of the expression.
func (t *Table) qualify(row, sql string, mode pglex.Mode) string {
	var st pglex.Statement
	st.ScanAll([]byte(sql), 0, mode)
	splice := Splice{Text: st.Text, To: len(st.Text)}
	for i, token := range st.Tokens {
		if !st.IsName(i) {
			continue
		}
		field, isColumn := t.fieldFor(t.column(st.Name(i)))
		namesOther := st.Symbol(i-1) == ':' || st.Is(i-1, "as") || st.Symbol(i+1) == '(' || st.Symbol(i+1) == '.' || st.Kind(i+1) == pglex.String
		switch {
		case !isColumn || namesOther:
		case st.Symbol(i-1) != '.':
			splice.Edits = append(splice.Edits, Edit{int(token.Start), int(token.End), field.of(row)})
		case st.Name(i-2) == t.Stored.Name:
			splice.Edits = append(splice.Edits, Edit{int(st.Tokens[i-2].Start), int(token.End), field.of(row)})
		}
	}
	return splice.String()
}
