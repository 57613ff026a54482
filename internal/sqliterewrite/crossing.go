package sqliterewrite

import (
	"encoding/hex"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// sparedPiece spells the field that says whether an observed upsert leaves the foreign row as it is. A probe
// stops at the first such row, so a batch claims that only where no row of it could change one.
func (p *planner) sparedPiece(m *meeting, sent row) string {
	const sparedField = "'" + fieldSeparator + spared + "'"
	skips := m.Kind == rewrite.Skip || m.Kind == rewrite.Ignore
	onlySkips := p.statedKind() == rewrite.Skip || p.statedKind() == rewrite.Ignore
	switch {
	case !p.plan.Observing:
	case skips && (onlySkips || p.oneRow()):
		return sparedField
	case m.Kind == rewrite.Merge && p.oneRow() && m.where.Len() > 0 && !p.isRandom(m.where):
		var changes choice
		changes.when(p.copyOf(m.where, sent), emptyPiece)
		return changes.otherwise(sparedField)
	}
	return emptyPiece
}

// A crossing is spelt as its five values in hexadecimal, with this between them.
const crossingSeparator = "-"

// checkCrossing spells the field that says who met whose row.
func (p *planner) checkCrossing(m *meeting, r rows, keys []*sqlitecatalog.Key) string {
	if !m.NamesTenants {
		return emptyPiece
	}
	writer := hexOf(sqlitelex.QuoteString(m.Tenant.Value))
	if m.Tenant.None() && r.sent != nil {
		writer = p.ownerInHex(r.sent)
	} else if m.Tenant.None() {
		writer = p.ownerInHex(r.assigned)
	}
	return p.crossingPiece(writer, p.ownerInHex(p.stored), p.byKey(keys, r, p.keyInHex))
}

func (p *planner) permitCrossing(m *meeting, subject row) string {
	if !m.NamesTenants {
		return emptyPiece
	}
	return p.crossingPiece(hexOf(sqlitelex.QuoteString(m.Tenant.Value)), p.ownerInHex(subject), "''")
}

func (p *planner) crossingPiece(writer, owner, key string) string {
	schema, trace := hex.EncodeToString([]byte(p.table.Name.Schema)), hex.EncodeToString([]byte(p.traceparent()))
	values := []string{"'" + fieldSeparator + schema + "'", writer, owner, key, "'" + trace + "'"}
	return strings.Join(values, " || '"+crossingSeparator+"' || ")
}

func (p *planner) ownerInHex(r row) string {
	var values []string
	for _, id := range p.target.Binding.Tenants {
		values = append(values, r(id))
	}
	for _, lineage := range p.target.Binding.Lineages {
		values = append(values, p.tenantOf(lineage, r))
	}
	return hexOf(values...)
}

// keyInHex spells the stored row's value in a key, which may be nil.
func (p *planner) keyInHex(key *sqlitecatalog.Key) string {
	if key == nil {
		return "''"
	}
	var values []string
	for _, part := range key.Parts {
		values = append(values, p.storedKeyValue(part))
	}
	return hexOf(values...)
}

// hexOf joins values with commas. hex() gives the empty string for NULL, and substr() bounds the error's size.
func hexOf(values ...string) string {
	return "hex(substr(" + strings.Join(values, ", 1, 300)) || '2C' || hex(substr(") + ", 1, 300))"
}

func (p *planner) traceparent() string {
	s := sqlitelex.Scanner{Text: p.Text}
	for token := s.NextOrComment(); token.Kind != sqlitelex.End; token = s.NextOrComment() {
		if token.Kind != sqlitelex.Comment {
			continue
		}
		// One that is malformed is left out of the log.
		trace, _ := tenant.FromComment([]byte(sqlitelex.CommentBody(p.Text[token.Start:token.End])), "traceparent")
		if trace != "" {
			return trace
		}
	}
	return ""
}

// readCrossing returns nil for an empty field.
func readCrossing(field string) *rewrite.Crossing {
	values := strings.Split(field, crossingSeparator)
	if len(values) != 5 {
		return nil
	}
	for i, value := range values {
		decoded, _ := hex.DecodeString(value) // Only hex() and crossingPiece have written them.
		values[i] = string(decoded)
	}
	return &rewrite.Crossing{Schema: values[0], Writer: values[1], Owner: values[2], KeyValue: values[3], Trace: values[4]}
}
