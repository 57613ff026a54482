package pgrewrite

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// This file puts into a marker who met whose row, and takes that out again for the log.

const (
	// crossingSeparator stands before each value. The values are in hexadecimal, so none can hold it.
	crossingSeparator = "/"
	// maxCrossingValue bounds each value, in characters.
	maxCrossingValue = "300"
)

// The values of a crossing, in the marker's order.
const (
	connectionValue = iota
	sentValue
	ownerValue
	keyValue
	crossingValues
)

// knownCrossing returns the part of a crossing that needs no row, or nil if the DBA is not to be told.
func (b *builder) knownCrossing(g *gate) *rewrite.Crossing {
	if !g.plan.NamesTenants {
		return nil
	}
	b.plan.traced, b.plan.trace = true, traceparent(b.sent)
	return &rewrite.Crossing{Schema: g.Stored.Schema, Writer: g.plan.Tenant.Value, Trace: b.plan.trace}
}

// traceparent leaves out one that is malformed.
func traceparent(st *pglex.Statement) string {
	for _, c := range st.Comments {
		trace, _ := tenant.FromComment(st.Text[c.Start+2:c.End-2], "traceparent")
		if trace != "" {
			return trace
		}
	}
	return ""
}

// hasTraceOf reports whether the plan would log the right trace for a statement.
func (p *Plan) hasTraceOf(st *pglex.Statement) bool { return !p.traced || p.trace == traceparent(st) }

// spellCrossing adds the values of a crossing to a marker. key and sent are the marker's own.
func (b *builder) spellCrossing(text *markerText, g *gate, key *Key, sent string) {
	// Citus takes none of the functions that spell a value.
	if !g.plan.NamesTenants || g.Distributed {
		return
	}
	var values [crossingValues][]string
	if g.plan.Tenant.Variable != "" {
		values[connectionValue] = []string{readSetting(g.plan.Tenant.Variable)}
	}
	if g.mayRead() {
		values[sentValue] = g.sentOwners()
	}
	if b.mayCarryStoredValues(g) {
		values[ownerValue] = g.owners()
	}
	switch {
	case key == nil || !g.mayRead(g.columnsOf(key, g.mode)...):
	case sent != "":
		values[keyValue], _ = g.values(key, sent, g.mode)
	case key.isPlain() && b.mayCarryStoredValues(g):
		// The expression of a partial key could fail on a row that is not in it.
		values[keyValue], _ = g.values(key, g.row, g.mode)
	}
	for _, parts := range values {
		text.literal(crossingSeparator)
		if len(parts) > 0 {
			text.value(inHex(parts))
		}
	}
}

// owners spells the stored row's tenant, in each column that has a part of it.
func (g *gate) owners() (values []string) {
	for _, f := range g.tenants {
		values = append(values, f.of(g.row))
	}
	return append(values, g.inherited(childRow{name: g.row})...)
}

// sentOwners spells the sent row's tenant, if the write sends one.
func (g *gate) sentOwners() []string {
	if g.sentRow.name == "" {
		return g.sent
	}
	return slices.Concat(g.sent, g.inherited(g.sentRow))
}

// inherited spells the tenant that a row gets from its parents, for each of the table's lineages.
func (g *gate) inherited(row childRow) (values []string) {
	for _, lineage := range g.binding.Lineages {
		l := g.lookup(lineage)
		var tenants []string
		for _, s := range l.steps(row.name) {
			tenants = append(tenants, l.gives(s, false))
		}
		values = append(values, row.over(coalesce(tenants)))
	}
	return values
}

// mayCarryStoredValues reports whether a marker can hold values of the stored row, and keep them from the client.
func (b *builder) mayCarryStoredValues(g *gate) bool {
	// An exception handler reads the error before the proxy does.
	caught := b.shape.block != nil && b.shape.block.catches
	// The rest of a statement can read the verdict's setting, and the row may be one that the login cannot select.
	exposed := g.RowSecurity && g.plan.Action == rewrite.Verified
	return g.row != "" && g.mayRead() && !caught && !exposed
}

// inHex joins values with commas. Converting to SQL_ASCII leaves the bytes as they are, and so cannot fail.
func inHex(values []string) string {
	joined := "pg_catalog.left(pg_catalog.concat(" + strings.Join(values, ", ',', ") + "), " + maxCrossingValue + ")"
	return "pg_catalog.encode(pg_catalog.convert_to(" + joined + ", 'SQL_ASCII'), 'hex')"
}

// readCrossing completes what a site knows with the values from its marker.
func (s *site) readCrossing(spelt string) *rewrite.Crossing {
	if s.crossing == nil {
		return nil
	}
	crossing := *s.crossing
	values := strings.Split(spelt, crossingSeparator)
	if len(values) != crossingValues {
		return &crossing
	}
	for i, value := range values {
		decoded, _ := hex.DecodeString(value) // Only inHex has written it.
		values[i] = string(decoded)
	}
	crossing.Owner, crossing.KeyValue = values[ownerValue], values[keyValue]
	crossing.Writer = cmp.Or(crossing.Writer, values[connectionValue], values[sentValue])
	// A connection may write for another tenant, and it is then that tenant which has crossed the owner.
	if !slices.Contains([]string{"", crossing.Owner}, values[sentValue]) {
		crossing.Writer = values[sentValue]
	}
	return &crossing
}
