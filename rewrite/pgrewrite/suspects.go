package pgrewrite

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A suspect is a sent row that a skipQuery did not find within reach.
type suspect struct {
	number    int
	violation *Violation
	// unseen is set if it matches no row that the login can see.
	unseen bool
	// doubtful is set if the row that it met may be the one that it inserted: a new row can be hidden too.
	doubtful bool
}

func (q *skipQuery) suspects(plan *Plan, rows [][]string) (all []suspect) {
	g := q.gate
	for _, row := range rows {
		if len(row) < 3 || row[2] == strconv.Itoa(q.run.Count) {
			return nil // every row was inserted
		}
		marker, unseen := strings.CutPrefix(row[0], unseenPrefix)
		s := suspect{violation: plan.violationOrAny(marker), unseen: unseen}
		s.number, _ = strconv.Atoi(row[1])
		s.doubtful = unseen || q.run.Count != 0 && (s.violation.Refusal.Reason == rewrite.Hidden || g.narrowed())
		all = append(all, s)
	}
	return all
}

func (q *skipQuery) judge(plan *Plan, rows [][]string) Verdict {
	g, suspects := q.gate, q.suspects(plan, rows)
	unexplained := q.sql == "" || !q.complete || len(q.blind) > 0
	if !g.RowSecurity {
		// With nothing hidden, a row that matches none met one that is gone, or was never skipped.
		gone := slices.IndexFunc(suspects, func(s suspect) bool { return s.unseen })
		if !slices.ContainsFunc(suspects, func(s suspect) bool { return !s.unseen }) && gone >= 0 {
			return q.vanished(suspects[gone], unexplained)
		}
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool { return s.unseen })
	}
	var certain *Violation
	if i := slices.IndexFunc(suspects, func(s suspect) bool { return !s.doubtful }); i >= 0 {
		certain, suspects = suspects[i].violation, suspects[:i]
	}
	switch {
	case len(suspects) == 0 || q.run.Probed:
	case q.postMortem, g.plan.Observing && q.run.Count == 0:
		certain = suspects[0].violation
	case g.plan.Observing:
		unexplained = true
	default:
		return Verdict{Finding: Doubtful, Violation: certain, Probe: q.probe(plan, suspects), Suspected: suspects[0].violation}
	}
	if certain != nil {
		return Verdict{Finding: Refused, Violation: certain}
	} else if unexplained {
		return Verdict{Finding: Unknown}
	}
	return Verdict{}
}

func (q *skipQuery) vanished(s suspect, unexplained bool) Verdict {
	switch g := q.gate; {
	case unexplained || q.shifts || q.run.Count < 0 || g.Triggers || g.View:
		return Verdict{Finding: Unknown}
	case len(q.fresh) > 0 || g.Partitioned && !q.write.conflict.given:
		return Verdict{Finding: Vanished}
	}
	return Verdict{Finding: Vanished, Violation: s.violation}
}

// probe spells a plain INSERT of the suspects, stamp and all.
func (q *skipQuery) probe(plan *Plan, suspects []suspect) string {
	w, st, g := q.write, q.run.Statement, q.gate
	if w.insert.form == fromValues {
		var rows []string
		edits := plan.AppendEdits(nil, st)
		number := 0
		st.EachRow(w.insert.rows, func(cells []pglex.Span) bool {
			if number++; number-1 == suspects[len(rows)].number {
				rows = append(rows, "("+excerpt(st.Text, edits, cells[0].Start, cells[len(cells)-1].End)+")")
			}
			return len(rows) < len(suspects)
		})
		head := excerpt(st.Text, edits, before(w.whole.from).offset(st), before(w.insert.source.from).offset(st))
		return q.withClause() + q.expand([]byte(head+" VALUES "+strings.Join(rows, ", ")))
	}
	var names, values, numbers []string
	for _, f := range g.Fields {
		if at, stored := q.place[f.Column]; stored && at >= 0 && at < q.width {
			names, values = append(names, pglex.QuoteName(f.Name)), append(values, cast(fmt.Sprint("c", at), f.Column.Exact))
		} else if f == g.tenants[0] && g.stamp() != "" {
			names, values = append(names, pglex.QuoteName(f.Name)), append(values, g.stamp())
		}
	}
	for _, s := range suspects {
		numbers = append(numbers, strconv.Itoa(s.number))
	}
	return q.withClause() + "INSERT INTO " + string(st.Between(w.name.from, w.name.to)) + " (" + strings.Join(names, ", ") +
		") OVERRIDING SYSTEM VALUE SELECT " + strings.Join(values, ", ") + " FROM " + q.numberedSource() +
		" WHERE n IN (" + strings.Join(numbers, ", ") + ")"
}
