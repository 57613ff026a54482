package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A guardKind is what a guard does with a row that is out of reach.
type guardKind uint8

const (
	guardNone    guardKind = iota
	guardRaise             // fail
	guardCapture           // note why, and the row that was sent; then fail
	guardNote              // note why, and leave the row alone
	guardWatch             // note why, and go on as the app asked
	guardReplace           // as guardCapture; for a row within reach, note its key and fail too
)

// The session variables that guards write. They hold the caller's own values only.
const (
	varVerdict  = "@fenceproxy_verdict"
	varReach    = "@fenceproxy_reach"
	varEntry    = "@fenceproxy_entry"
	varSent     = "@fenceproxy_sent"
	varOwn      = "@fenceproxy_own"
	varValue    = "@fenceproxy_value"
	varID       = "@fenceproxy_id"
	varSame     = "@fenceproxy_same"
	aliasPrefix = "_fp"
	ownSuffix   = "own" // of the mark, when REPLACE meets a row that it may delete
)

// checks reports whether any row could be out of the statement's reach.
func (p *Plan) checks() bool { return !p.Target.Decision.System || p.checksContent() }

func (p *Plan) checksContent() bool { return len(p.Target.visible) > 0 || p.checksKey() }

// notesReach reports whether the test of reach may give another answer once assignments have run, so that it must be kept.
func (p *Plan) notesReach() bool {
	return p.checksContent() || slices.ContainsFunc(p.Target.tenants, func(c *targetColumn) bool { return c.Blob })
}

func (p *Plan) checksKey() bool {
	return len(p.Target.conflictKey) > 0 && (len(p.s.insert.merges) > 0 || p.s.insert.replace)
}

func (p *Plan) refusesOtherTenant() bool {
	return p.Target.Decision.Rule.OtherTenant == policy.OtherTenantRefuse && !p.tenant.None()
}

// comparesTenant reports whether a merge always finds the tenant that the row was sent with.
func (p *Plan) comparesTenant() bool {
	return !p.Target.Decision.System && p.Target.Decision.Rule.Unscoped != policy.UnscopedMerge
}

// withinReach writes a test of the stored row that is never NULL.
func (w *writer) withinReach() {
	and := ""
	if !w.Target.Decision.System {
		w.sameTenant()
		and = " AND "
	}
	if len(w.Target.visible) > 0 {
		w.put(and)
		w.isVisible()
		and = " AND "
	}
	if w.checksKey() {
		w.put(and)
		w.sameKey(w.Target.conflictKey)
	}
}

func (w *writer) sameTenant() {
	rule, first := &w.Target.Decision.Rule, w.Target.tenants[0]
	// A merge leaves the row its owner. REPLACE would not.
	mergesUnscoped := rule.Unscoped == policy.UnscopedMerge && w.tenant.Value == "" && !w.s.insert.replace
	if mergesUnscoped {
		w.put("(")
		w.isUnscoped()
		w.put(" OR ")
	}
	for i, c := range w.Target.tenants {
		if i > 0 {
			w.put(" AND ")
		}
		w.sameValue(c)
	}
	if mergesUnscoped {
		w.put(")")
	}
	if !w.refusesOtherTenant() {
		return
	}
	w.put(" AND (")
	if w.tenant.Variable != "" {
		w.hasTenant()
		w.put("=0 OR ")
	}
	w.compare(first.stored, first, "<=>", w.connectionTenant)
	w.put(")")
}

func (w *writer) sameValue(c *targetColumn) {
	switch {
	case w.guard == guardNone:
		w.compare(c.stored, c, "<=>", func() { w.rowValue(c) })
	case w.guard == guardWatch && w.stamps && c == w.Target.tenants[0]: // judge the row that enforce would send
		w.put("IF(")
		w.sent(c)
		w.put("<=>")
		w.fallback(c)
		w.put(",")
		w.compare(c.stored, c, "<=>", w.stamp)
		w.put(",", c.stored, "<=>")
		w.sent(c)
		w.put(")")
	default:
		w.put(c.stored, "<=>")
		w.sent(c)
	}
}

// isUnscoped tests that neither the row nor the connection names a tenant.
func (w *writer) isUnscoped() {
	if w.tenant.Value != "" {
		w.put("FALSE")
		return
	}
	if w.tenant.Variable == "" {
		w.put("TRUE")
	} else {
		w.hasTenant()
		w.put("=0")
	}
	for _, c := range w.Target.tenants {
		if !c.Generated && !slices.Contains(w.written, c) {
			continue
		}
		if w.put(" AND "); w.guard == guardNone {
			w.rowValue(c)
		} else {
			w.sent(c)
		}
		w.put(" IS NULL")
	}
}

func (w *writer) isVisible() {
	for i, condition := range w.Target.visible {
		if i > 0 {
			w.put(" AND ")
		}
		w.put("(", condition, ") IS TRUE")
	}
}

// sameKey tests that the stored row has the key that was sent.
func (w *writer) sameKey(parts []mysqlcatalog.KeyPart) {
	w.put("(")
	for i, part := range parts {
		if i > 0 {
			w.put(" AND ")
		}
		c := w.Target.named(part.Column)
		if w.guard == guardNone {
			w.compare(c.stored, c, "=", func() { w.rowValue(c) })
			continue
		}
		w.prefix(part, func() { w.put(c.stored) })
		w.put("=")
		w.prefix(part, func() { w.sent(c) })
	}
	w.put(") IS TRUE")
}

func (w *writer) prefix(part mysqlcatalog.KeyPart, value func()) {
	if part.Prefix == 0 {
		value()
		return
	}
	w.put("LEFT(")
	value()
	w.put(",")
	w.putInt(part.Prefix)
	w.put(")")
}

// verdict writes 0 for a row within reach, and otherwise one more than the rewrite.Reason.
func (w *writer) verdict() {
	reason := func(r rewrite.Reason) { w.putInt(int(r) + 1) }
	w.put("CASE")
	if !w.Target.Decision.System {
		w.put(" WHEN (")
		w.sameTenant()
		w.put(")=0 THEN IF(")
		w.isUnscoped()
		w.put(",")
		reason(rewrite.Unscoped)
		w.put(",")
		reason(rewrite.Foreign)
		w.put(")")
	}
	if len(w.Target.visible) > 0 {
		w.put(" WHEN (")
		w.isVisible()
		w.put(")=0 THEN ")
		reason(rewrite.Hidden)
	}
	if w.checksKey() {
		w.put(" WHEN (")
		w.sameKey(w.Target.conflictKey)
		w.put(")=0 THEN ")
		reason(rewrite.RivalKey)
	}
	w.put(" ELSE 0 END")
}

// wrapsAssignments reports whether the app's assignments would run on a row out of reach.
// MySQL stops at the guard's error. MariaDB finishes the list first.
func (w *writer) wrapsAssignments() bool {
	return w.guard == guardNote || w.s.settings.dialect.MariaDB && (w.guard == guardRaise || w.guard == guardCapture)
}

// stillWithinReach is withinReach for a later assignment, by when the row may have changed.
func (w *writer) stillWithinReach() {
	if w.notesReach() {
		w.put(varReach)
	} else {
		w.sameTenant()
	}
}

// guardAssignment writes the first assignment of the list, which gives its column the value that it has.
func (w *writer) guardAssignment() {
	w.put(w.carrier.quoted, "=IF(")
	w.judgeRow()
	w.put(",", w.carrier.stored, ",", w.carrier.stored, ")")
}

// foldsGuard reports whether the guard can go around the app's first value. That spares the
// server an assignment, but only some values mean the same after passing through IF().
func (w *writer) foldsGuard() bool {
	c, value := w.merged[0], &w.s.insert.merges[0].Value
	if w.guard != guardRaise || c == nil || c.kept || c.Class == mysqlcatalog.ClassOther {
		return false
	}
	if value.Kind == mysqllex.ExprOther { // MariaDB's is wrapped anyway. One that starts with the column, as n + 1 does, is of its type.
		return w.s.settings.dialect.MariaDB || w.Target.column(mysqllex.Unquote(w.s.code, value.Ref.Name())) == c
	}
	return w.isSent(value, c) || value.Kind == mysqllex.ExprLiteral && c.Class != mysqlcatalog.ClassTime
}

// judgeRow writes the guard proper, which is true for a row within reach.
func (w *writer) judgeRow() {
	w.put("IF(")
	if w.wrapsAssignments() && w.notesReach() {
		w.put(varReach, ":=")
		w.q.Noise.assignments++
	}
	w.withinReach()
	if w.put(","); w.guard == guardReplace {
		w.raise(ownSuffix, w.noteOwnRow)
	} else {
		w.put("1")
	}
	switch w.put(","); w.guard {
	case guardRaise:
		w.put("~0+")
		w.q.Text = appendNumeral(w.q.Text, w.mark)
	case guardNote, guardWatch:
		w.assign(varVerdict, -1)
		w.put("COALESCE(", varVerdict, ",")
		w.verdict()
		w.put("))")
	default:
		w.raise("", w.noteSentRow)
	}
	w.put(")")
}

// appendNumeral appends the mark as a number, which costs the server less than a string.
func appendNumeral(dst []byte, mark string) []byte {
	dst = append(dst, '1')
	for i := range min(len(mark), 17) {
		dst = append(dst, '0'+mark[i]%10)
	}
	return dst
}

// raise fails with an error that quotes the mark, once it has evaluated the notes.
func (w *writer) raise(suffix string, notes func()) {
	w.put("~0+LENGTH(CONCAT_WS('", w.mark, suffix, "',1,")
	notes()
	w.put("))")
}

// noteSentRow keeps what Replay and Verdict need.
func (w *writer) noteSentRow() {
	w.assign(varVerdict, -1)
	w.verdict()
	w.put(")")
	for i, c := range w.replayed() {
		w.put(",")
		w.assign(varSent, i)
		w.inserted(c)
		w.put(")")
	}
	w.put(",")
	w.assign(varEntry, -1)
	w.put("CASE WHEN FALSE THEN NULL")
	for i, k := range w.Target.table.Keys {
		if !wholeKey(k) || slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool { return !w.Target.named(part.Column).Readable }) {
			continue
		}
		w.put(" WHEN ")
		w.sameKey(k.Parts)
		w.put(" THEN CONCAT_WS('-',")
		w.putInt(i)
		for _, part := range k.Parts {
			w.put(",")
			w.entryPart(part)
		}
		w.put(")")
	}
	w.put(" END)")
}

// entryPart writes the sent value of a key's part as bytes, which are UTF-8 if it is text.
func (w *writer) entryPart(part mysqlcatalog.KeyPart) {
	c, as := w.Target.named(part.Column), "binary"
	if c.Collation != "" {
		as = "utf8mb4"
	}
	w.put("CAST(CONVERT(")
	w.prefix(part, func() { w.inserted(c) })
	w.put(" USING ", as, ") AS BINARY)")
}

// replayed lists the columns that Replay inserts.
func (p *Plan) replayed() []*targetColumn {
	return slices.DeleteFunc(slices.Clone(p.Target.columns), func(c *targetColumn) bool {
		named := slices.Contains(p.written, c) || c == p.Target.tenants[0] && (p.stamps || len(p.written) == 0)
		return !named || c.Generated || !c.Readable
	})
}
