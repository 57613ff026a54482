package mysqlrewrite

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// The server spells a crossing as five fields between colons: the connection's tenant, the sent one, the
// stored one, a key's number and that key's value. A field lists its columns in hex, between commas.
const crossingFields = 5

// NamesTenants reports whether the guard of an upsert notes a crossing. That variable holds another tenant's
// values, so the caller must run CrossingQuery or Forgetting before the client's next statement.
func (p *Plan) NamesTenants() bool { return p.decided.NamesTenants && p.s.Kind != Change }

// crossingVariable has the mark in its name, so that the statement which sets it cannot be written to read it.
func (p *Plan) crossingVariable() string { return "@fenceproxy_" + p.mark }

// CrossingQuery reads the crossing that a guard has noted, and clears it.
func (p *Plan) CrossingQuery() string {
	return "SELECT CAST(" + p.crossingVariable() + " AS BINARY), " + p.crossingVariable() + " := NULL LIMIT 1"
}

// Forgetting is a statement that clears the crossing.
func (p *Plan) Forgetting() string { return "SET " + p.crossingVariable() + " = NULL" }

// noteCrossing writes an operand that keeps the first crossing of an upsert, and then the operator.
func (w *writer) noteCrossing(operator string) {
	if !w.NamesTenants() {
		return
	}
	w.assign(w.crossingVariable(), -1)
	w.put("COALESCE(", w.crossingVariable(), ",")
	w.crossing(w.Target, storedName, w.sent, func() {
		w.put("CASE WHEN FALSE THEN NULL")
		for i, k := range w.Target.table.Keys {
			if w.Target.readsKey(k) {
				w.put(" WHEN ")
				w.sameKey(k.Parts)
				w.put(" THEN ")
				w.keyFields(w.Target, i, storedName)
			}
		}
		w.put(" END")
	})
	w.put("))", operator)
}

// readCrossing adds the crossing to the value that a read by one key yields.
func (w *writer) readCrossing(key int) {
	if w.NamesTenants() {
		w.put(",'|',")
		w.crossing(w.Target, storedName, w.rowValue, func() { w.keyFields(w.Target, key, storedName) })
	}
}

// missedCrossing writes the crossing of a row that a bound leaves out.
func (w *writer) missedCrossing(b *bound) {
	if !w.namesMissed {
		w.put("1")
		return
	}
	name := func(c *targetColumn) string { return b.qualifier + c.quoted }
	assigned := func(c *targetColumn) {
		at := slices.IndexFunc(b.checks, func(check rewrite.Check) bool {
			return check.Kind == rewrite.AssignedTenant && check.Columns[0] == c.id
		})
		if at < 0 || b.values[b.checks[at].Index].Kind == mysqllex.ExprDefault {
			w.put("NULL")
		} else {
			w.repeat(b.values[b.checks[at].Index])
		}
	}
	w.crossing(b.target, name, assigned, func() {
		w.keyFields(b.target, slices.IndexFunc(b.target.table.Keys, b.target.readsKey), name)
	})
}

func storedName(c *targetColumn) string { return c.stored }

// readsKey reports whether the login can name and read every part of a key.
func (t *Target) readsKey(k mysqlcatalog.Key) bool {
	return wholeKey(k) && !slices.ContainsFunc(k.Parts, func(part mysqlcatalog.KeyPart) bool { return !t.named(part.Column).Readable })
}

func (w *writer) crossing(t *Target, name func(*targetColumn) string, sent func(*targetColumn), key func()) {
	w.put("CAST(CONCAT_WS(':',")
	if w.tenant.None() {
		w.put("''")
	} else {
		w.hexValue(true, w.connectionTenant)
	}
	w.put(",")
	w.hexField(t.tenants, sent)
	w.put(",")
	w.hexField(t.tenants, func(c *targetColumn) { w.put(name(c)) })
	w.put(",")
	key()
	w.put(") AS BINARY)")
}

// keyFields writes a key's number and its stored value. A negative number stands for no key.
func (w *writer) keyFields(t *Target, key int, name func(*targetColumn) string) {
	if key < 0 {
		w.put("NULL")
		return
	}
	var columns []*targetColumn
	for _, part := range t.table.Keys[key].Parts {
		columns = append(columns, t.named(part.Column))
	}
	w.put("CONCAT('", strconv.Itoa(key), ":',")
	w.hexField(columns, func(c *targetColumn) { w.put(name(c)) })
	w.put(")")
}

func (w *writer) hexField(columns []*targetColumn, value func(*targetColumn)) {
	w.put("CONCAT_WS(',',NULL")
	for _, c := range columns {
		w.put(",")
		w.hexValue(c.Charset != "", func() { value(c) })
	}
	w.put(")")
}

// hexValue writes the start of a value in hex. Only text is converted, since other bytes could give a warning.
func (w *writer) hexValue(isText bool, value func()) {
	charset := "binary"
	if isText {
		charset = "utf8mb4"
	}
	w.put("IFNULL(HEX(LEFT(CONVERT(")
	value()
	w.put(" USING ", charset, "),256)),'')")
}

// Refusal is what the DBA is told of an upsert's row. crossing is from CrossingQuery or a Match, and may be empty.
func (p *Plan) Refusal(key string, reason rewrite.Reason, crossing string) rewrite.Refusal {
	refusal := rewrite.Refusal{Table: p.Target.Table(), Key: key, Reason: reason}
	if !p.NamesTenants() {
		return refusal
	}
	met, decoded := p.decodeCrossing(p.Target, crossing)
	refusal.Crossing = decoded
	// The server names the first key that has any row, and the logged value must be of the logged key.
	if met != "" {
		refusal.Key = met
	}
	return refusal
}

func (p *Plan) decodeCrossing(t *Target, text string) (key string, crossing *rewrite.Crossing) {
	fields := append(strings.Split(text, ":"), make([]string, crossingFields)...)
	connection, sent := decodeField(fields[0]), decodeField(fields[1])
	crossing = &rewrite.Crossing{
		Schema: t.table.Names[0].Schema, Writer: sent, Owner: decodeField(fields[2]), KeyValue: decodeField(fields[4]), Trace: p.s.traceparent(),
	}
	// A sent tenant that was left out, or is the owner, is not the one that has crossed.
	if connection != "" && (sent == "" || sent == crossing.Owner || p.s.Kind == Change || p.stamps && p.tenantAt < 0) {
		crossing.Writer = connection
	}
	number, err := strconv.Atoi(fields[3])
	if err == nil && number >= 0 && number < len(t.table.Keys) {
		key = t.table.Keys[number].Name
	}
	return key, crossing
}

// decodeField leaves a value that is not text in hex.
func decodeField(field string) string {
	values := strings.Split(field, ",")
	for i, digits := range values {
		value, err := hex.DecodeString(digits)
		if err != nil || !utf8.Valid(value) || strings.ContainsFunc(string(value), unicode.IsControl) {
			values[i] = "0x" + digits
		} else {
			values[i] = string(value)
		}
	}
	return strings.Join(values, ",")
}

// traceparent returns the trace that the statement's comments name.
func (s *Statement) traceparent() (trace string) {
	read := func(text []byte) {
		mysqllex.EachComment(s.settings.dialect, text, func(at mysqllex.Span, marker bool) {
			if !marker && trace == "" {
				trace, _ = tenant.FromComment(text[at.Start:at.End], "traceparent") // A faulty comment names no trace.
			}
		})
	}
	read(s.Text)
	if s.Alone() {
		read(s.Rest)
	}
	return trace
}
