package mysqlrewrite

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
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

// wrapsAssignments reports whether the app's assignments would run on a row out of reach.
// MySQL 8 stops at the guard's error. MariaDB and MySQL 5.7 finish the list first.
func (w *writer) wrapsAssignments() bool {
	return w.guard == guardNote || w.s.settings.dialect.FinishesAssignments() && (w.guard == guardRaise || w.guard == guardCapture)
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
	if c == nil || w.Target.binding.Keeps(c.id) || w.storesTimeAsNumber(value, c) {
		return false
	}
	if w.guard == guardNote {
		// Every value passes through IF() anyway. The guard must be false for a row out of reach, as only noteIfArmed is.
		return w.scope.Arms && !w.keepsValue(value, c)
	}
	if w.guard != guardRaise || c.Class == mysqlcatalog.ClassOther {
		return false
	}
	if value.Kind == mysqllex.ExprOther { // It may be wrapped anyway. One that starts with the column, as n + 1 does, is of its type.
		return w.wrapsAssignments() || w.Target.column(mysqllex.Unquote(w.s.code, value.Ref.Name())) == c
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
	w.put(",")
	if w.guard == guardReplace {
		w.raise(ownSuffix, w.noteOwnRow)
	} else {
		w.put("1")
	}
	w.put(",")
	w.miss()
	w.put(")")
}

// miss writes what the guard does with a row that is out of reach.
func (w *writer) miss() {
	switch w.guard {
	case guardRaise:
		w.put("~0+")
		w.q.Text = appendNumeral(w.q.Text, w.mark)
	case guardNote, guardWatch:
		if w.guard == guardNote && w.scope.Arms {
			w.noteIfArmed()
			break
		}
		if w.guard == guardWatch {
			w.noteCrossing("+")
		}
		w.assign(varVerdict, -1)
		w.put("COALESCE(", varVerdict, ",")
		w.verdict()
		w.put("))")
	default:
		w.raise("", w.noteSentRow)
	}
}

// noteIfArmed is false, and sets the verdict to 1, if Arming has run. Otherwise the verdict is NULL, and it overflows as
// the inline guard does. It gives no reason, since the run of Capturing that follows a verdict finds that.
func (w *writer) noteIfArmed() {
	w.put("~(~0+IF(", varVerdict, ":=", varVerdict, ">=0,0,")
	w.q.Noise.assignments++
	w.q.Text = appendNumeral(w.q.Text, w.mark)
	w.put("))")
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
	w.noteCrossing(",")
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
		if !w.Target.readsKey(k) {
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
	if c.Charset != "" {
		as = "utf8mb4"
	}
	w.put("CAST(CONVERT(")
	w.prefix(part, func() { w.inserted(c) })
	w.put(" USING ", as, ") AS BINARY)")
}

// replayed lists the columns that Replay inserts.
func (p *Plan) replayed() []*targetColumn {
	return slices.DeleteFunc(slices.Clone(p.Target.columns), func(c *targetColumn) bool {
		named := p.place(c) >= 0 || c == p.Target.tenant && (p.stamps || len(p.written) == 0)
		return !named || c.Generated || !c.Readable
	})
}
