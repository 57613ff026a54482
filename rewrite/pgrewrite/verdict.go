package pgrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

func noteSetting(action rewrite.Action) string {
	if action == rewrite.Observed {
		return "fenceproxy.observed"
	}
	return "fenceproxy.verdict"
}

// expectNote records that a guard may leave a marker in its action's setting.
func (b *builder) expectNote(action rewrite.Action) {
	if action != rewrite.Inlined && !slices.Contains(b.plan.notes, action) {
		b.plan.notes = append(b.plan.notes, action)
	}
}

// Trailer returns a query that must run right behind the statement and in its transaction,
// or "" if none is needed. It takes no parameters. Its row, if it gives one, is for ReadTrailer, and
// an error from it means what it would mean from the statement.
func (p *Plan) Trailer() string { return p.trailer }

// spellTrailer spells a query that runs the rechecks, and then reads and clears the notes of these actions.
func (p *Plan) spellTrailer(actions ...rewrite.Action) string {
	if len(actions) == 0 && len(p.rechecks) == 0 {
		return ""
	}
	if len(actions) == 0 {
		return "SELECT " + strings.Join(p.rechecks, ", ")
	}
	var notes []string
	for _, action := range actions {
		notes = append(notes, takeSetting(noteSetting(action)))
	}
	sql := "SELECT " + strings.Join(notes, ", ")
	if len(p.rechecks) > 0 {
		// A recheck gives no rows.
		sql += " WHERE NOT EXISTS (SELECT " + strings.Join(p.rechecks, ", ") + ")"
	}
	return sql
}

// takeSetting spells the value of a setting, which it leaves empty.
func takeSetting(name string) string {
	return "pg_catalog.concat(pg_catalog.current_setting('" + name + "', true), pg_catalog.set_config('" + name + "', '', true))"
}

// ReadTrailer returns the verdict: the refusal for which the statement must
// be rolled back, and one that is only to be reported. Either may be nil.
func (p *Plan) ReadTrailer(row []string) (refused, observed *Violation) {
	for i, marker := range row[:min(len(row), len(p.notes))] {
		switch {
		case marker == "":
		case p.notes[i] == rewrite.Observed:
			observed = p.readObserved(marker)
		default:
			refused = p.violationOrAny(marker)
		}
	}
	return refused, observed
}

// MayRefuse reports whether the proxy may have to undo the statement, or to answer
// for it. It then needs a savepoint within a transaction block, and its results must wait.
func (p *Plan) MayRefuse() bool {
	return slices.Contains(p.notes, rewrite.Verified) || p.HasDryRun()
}

// violationOrAny fails closed on a marker that is not the plan's own.
func (p *Plan) violationOrAny(marker string) *Violation {
	v, ok := p.Violation(marker)
	if !ok {
		return &Violation{}
	}
	return v
}
