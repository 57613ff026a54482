package pgrewrite

import "strings"

// A denial is an upsert that row-level security can stop before its guard runs.
// PostgreSQL 15.20 tests the stored row against the policies first, and gives
// one permission error for a hidden row, a foreign one and a read-only one.
// Only the last may keep that error.
type denial struct {
	site site
	// skips tells them apart. It is nil if no row is read-only, or if there is no way to tell.
	skips *skipCheck
}

func (b *builder) expectDenial(w *write, g *gate, keys []*Key) {
	d := denial{site: site{target: g.Target, recovers: g.plan.Recovers}}
	if len(keys) > 0 {
		d.site.key = keys[0]
	}
	if !g.OnePolicy {
		if d.skips = b.skipCheck(w, *g, keys); d.skips != nil {
			d.skips.postMortem = true
		}
	}
	b.plan.denials = append(b.plan.denials, d)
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
	if d == nil || context != "" && p.body == nil {
		return nil
	}
	return d.site.violation(string(hiddenCode), "")
}

// PostMortem returns the question that tells whether a Denial was for a read-only
// row, which is Clear. It runs the upsert as DO NOTHING, and sees what that skips for.
func (p *Plan) PostMortem(message string, run Run) (Question, bool) {
	d := p.denial(message)
	if d == nil || d.skips == nil {
		return Question{}, false
	}
	run.Count = -1
	q := Question{plan: p, skips: d.skips.query(run), Risky: true, Binds: true}
	st, w := run.Statement, d.skips.write
	insert := excerpt(st.Text, p.AppendEdits(nil, st), before(w.whole.from).offset(st), before(w.do).offset(st))
	q.SQL, q.Setup = q.skips.sql, q.skips.withClause()+q.skips.expand([]byte(insert))+"DO NOTHING"
	return q, q.SQL != ""
}
