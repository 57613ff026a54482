package pgrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A denial is an upsert that row-level security can stop before its guard runs.
// PostgreSQL 15.20 tests the stored row against the policies first, and gives
// one permission error for a hidden row, a foreign one and a read-only one.
// Only the last may keep that error.
type denial struct {
	site site
	// dryRun tells them apart. It is nil if no row is read-only, or if there is no way to tell.
	dryRun *DryRun
}

// A DryRun is an upsert that has failed, as a DO NOTHING that must be rolled back. If the
// trailer of its Plan gives no refusal, the row that the upsert met was a read-only one.
type DryRun struct {
	// SQL takes the parameters of the upsert.
	SQL  string
	Plan *Plan
}

func (b *builder) expectDenial(w *write, g *gate, keys []*Key) {
	d := denial{site: b.site(g, nil)}
	if len(keys) > 0 {
		d.site.key = keys[0]
	}
	if !g.OnePolicy && b.verifiable() && !b.st.Is(0, "prepare") {
		b.plan.Reusable = false
		d.dryRun = b.dryRun(w, *g)
	}
	b.plan.denials = append(b.plan.denials, d)
}

// dryRun returns nil if the sent keys cannot be known.
func (b *builder) dryRun(w *write, g gate) *DryRun {
	dry := *b
	dry.plan = &Plan{mark: b.plan.mark}
	g.plan.Action, g.plan.Permits = rewrite.Verified, nil
	c := dry.skipCheck(w, &g)
	if c == nil || len(c.keys) == 0 || !c.findsHidden() || len(b.shape.writes) > 1 || c.spell(true) != nil {
		return nil
	}
	dry.replace(span{w.do, w.where.to}, " DO NOTHING ")
	dry.plan.finish()
	splice := Splice{Text: b.st.Text, From: b.st.Start, To: b.st.End, Edits: dry.plan.AppendEdits(nil, b.st)}
	return &DryRun{SQL: splice.String(), Plan: dry.plan}
}

// denial finds the upsert that a permission error is about. Every translation of the message keeps the keyword.
func (p *Plan) denial(message string) *denial {
	for i, d := range p.denials {
		if strings.Contains(message, "USING") && strings.Contains(message, d.site.target.Stored.Name) {
			return &p.denials[i]
		}
	}
	return nil
}

// Denial returns the violation for a permission error that row-level security
// raised on the row that an upsert met, or nil for any other. One with a context
// comes from a routine, unless the upsert is in a DO block.
func (p *Plan) Denial(message, context string) *Violation {
	d := p.denial(message)
	if d == nil || p.body == nil && pglex.WithoutParameters(context) != "" {
		return nil
	}
	return d.site.violation(string(hiddenCode), "")
}

// HasDryRun reports whether DryRun can return one, for which the caller must keep the statement's parameters.
func (p *Plan) HasDryRun() bool {
	return slices.ContainsFunc(p.denials, func(d denial) bool { return d.dryRun != nil })
}

// DryRun returns what tells whether a Denial was for a read-only row, or nil.
func (p *Plan) DryRun(message string) *DryRun {
	d := p.denial(message)
	if d == nil {
		return nil
	}
	return d.dryRun
}
