package pgrewrite

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A marker is the text that a gate makes for a row out of reach:
//
//	MARK site reason [t|f] [OID] [crossing] ":" values MARK
//
// The site stands for a table and key. The flag says that the written tenant is
// NULL, the OID is the partition's, and the values are the sent key as DETAIL
// spells it. A rejection's marker has no site.
const (
	siteLength  = 8
	foreignCode = 'F'
	hiddenCode  = 'H'
	missedCode  = 'M'
	rejected    = "rejected"
)

// A site is a place where a gate can stop a row.
type site struct {
	id       string
	target   *Target
	key      *Key // nil if unknown
	detailed bool
	recovers bool // the caller's transaction goes on after a refusal
	enforced bool
	// crossing is what the DBA is told that needs no row. It is nil if no tenants are to be named.
	crossing *rewrite.Crossing
}

func (b *builder) site(g *gate, key *Key) site {
	return site{target: g.Target, key: key, recovers: g.plan.Recovers, enforced: !g.plan.Observing, crossing: b.knownCrossing(g)}
}

// marker spells the text for a row that collided on key. sent names the row that
// holds the key's values, and is empty if they cannot be had.
func (b *builder) marker(g *gate, key *Key, sent string, reason rewrite.Reason) string {
	s := b.site(g, key)
	var values []string
	if key != nil && sent != "" && g.detailed(key) && (!g.Distributed || key.printsImmutably()) {
		values, s.detailed = g.values(key, sent, g.mode)
	}
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, g.Names, s.keyName(), s.detailed) // a hash takes every write
	if s.crossing != nil {
		// The statements of one script may differ in these alone.
		_, _ = fmt.Fprint(hash, *s.crossing)
	}
	s.id = fmt.Sprintf("%0*x", siteLength, hash.Sum32())
	b.plan.sites = append(b.plan.sites, s)

	var text markerText
	switch reason {
	case rewrite.Hidden:
		text.literal(b.plan.mark + s.id + string(hiddenCode))
	case rewrite.Missed:
		text.literal(b.plan.mark + s.id + string(missedCode))
	default:
		text.literal(b.plan.mark + s.id + string(foreignCode))
	}
	if reason != rewrite.Hidden && len(g.sent) > 0 && !g.tenants[0].Column.NotNull {
		text.value("(" + g.sent[0] + ") IS NULL")
	}
	if g.Partitioned && !g.View && !g.Distributed && g.Readable && g.row != "" {
		text.value(g.row + ".tableoid")
	}
	b.spellCrossing(&text, g, key, sent)
	text.literal(":")
	for i, value := range values {
		if i > 0 {
			text.literal(", ")
		}
		if key.NullsEqual {
			text.value("CASE WHEN " + value + " IS NULL THEN 'null' END")
		}
		text.value(value)
	}
	text.literal(b.plan.mark)
	if g.Distributed {
		return joinImmutably(text.parts, g.tenants[0].of(g.row))
	}
	return "pg_catalog.concat(" + strings.Join(text.parts, ", ") + ")"
}

// A markerText is the arguments from which the server joins a marker.
type markerText struct {
	parts       []string
	endsLiteral bool
}

// literal adds text that needs no escapes. Adjacent literals are one argument, since the server pays for each when it plans.
func (m *markerText) literal(text string) {
	if m.endsLiteral {
		last := &m.parts[len(m.parts)-1]
		*last = strings.TrimSuffix(*last, "'") + text + "'"
		return
	}
	m.parts, m.endsLiteral = append(m.parts, "'"+text+"'"), true
}

func (m *markerText) value(sql string) { m.parts, m.endsLiteral = append(m.parts, sql), false }

func (s *site) keyName() string {
	if s.key == nil {
		return ""
	}
	return s.key.Name
}

// A Violation is the unique violation that answers a refusal.
type Violation struct {
	Refusal    rewrite.Refusal
	Table      policy.TableName
	Constraint string
	Detail     string // empty where the server would give none
	// Recover is set if the caller's transaction goes on.
	Recover bool
	// Denied is set if the row failed a permit. The answer is then a permission error.
	Denied bool
	// Rejection is set if the row could not be judged, and is then the answer.
	Rejection *rewrite.Rejection
	// Enforced is set if the write was kept from the row, and not only observed.
	Enforced bool
}

// Message is the server's own wording.
func (v *Violation) Message() string {
	return `duplicate key value violates unique constraint "` + v.Constraint + `"`
}

// Marked reports whether an error's message is one that a guard or a rejection raised.
func (r *Rewriter) Marked(message string) bool { return strings.Contains(message, r.mark) }

// Violation decodes the marker in a text, if it is one of this plan's.
func (p *Plan) Violation(text string) (*Violation, bool) {
	if v, stopped := p.stopped(text); stopped {
		return v, true
	}
	_, marker, _ := strings.Cut(text, p.mark)
	marker, _, _ = strings.Cut(marker, p.mark)
	head, values, ok := strings.Cut(marker, ":")
	if !ok || len(head) <= siteLength || strings.HasPrefix(head[siteLength:], crossingSeparator) {
		return nil, false
	}
	for i := range p.sites {
		if p.sites[i].id == head[:siteLength] {
			return p.sites[i].violation(head[siteLength:], values), true
		}
	}
	return nil, false
}

func (s *site) violation(flags, values string) *Violation {
	t := s.target
	flags, crossing, _ := strings.Cut(flags, crossingSeparator)
	v := &Violation{
		Refusal:    rewrite.Refusal{Table: t.label(), Key: s.keyName(), Crossing: s.readCrossing(crossing)},
		Table:      t.Stored,
		Constraint: cmp.Or(s.keyName(), t.Stored.Name+"_pkey"),
		Recover:    s.recovers,
		Enforced:   s.enforced,
	}
	switch {
	case flags[0] == hiddenCode:
		v.Refusal.Reason = rewrite.Hidden
	case flags[0] == missedCode:
		v.Refusal.Reason = rewrite.Missed
	case strings.HasPrefix(flags[1:], "t"):
		v.Refusal.Reason = rewrite.Unscoped
	}
	oid := strings.TrimLeft(flags[1:], "tf")
	leaf, partitioned := t.Partitions[oid]
	if partitioned && s.key != nil {
		v.Table, v.Constraint = leaf, cmp.Or(s.key.Leaves[oid], v.Constraint)
	}
	if s.detailed {
		var parts []string
		for _, part := range s.key.Parts {
			parts = append(parts, part.Text)
		}
		v.Detail = "Key (" + strings.Join(parts, ", ") + ")=(" + values + ") already exists."
	}
	return v
}

// RejectionSQL is a statement that fails as soon as the server analyses it, with a marked error.
func (r *Rewriter) RejectionSQL() string { return "SELECT " + failure(r.mark) }

func failure(mark string) string { return "'" + mark + rejected + "'::pg_catalog.bool" }

// IsRejection reports whether an error's message comes from a rejection, not from a guard.
func (r *Rewriter) IsRejection(message string) bool {
	return strings.Contains(message, r.mark+rejected)
}
