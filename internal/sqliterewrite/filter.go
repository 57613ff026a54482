package sqliterewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// No clause can guard a REPLACE: one that matches takes the conflict, and nothing is replaced. So a filter on the
// sent rows looks up the row that each key would meet. Since it reads the table, SQLite runs it for every row before
// it writes the first, and under the same lock.

// A stage is one key through which a sent row can meet a stored one.
type stage struct {
	key     *sqlitecatalog.Key
	meeting *meeting
	// byFilter is set if no clause takes the conflict.
	byFilter bool
}

// stages lists them in SQLite's order. The first that meets a row settles the matter, but REPLACE deletes every row that it meets.
func (in *insert) stages() (stages []stage) {
	staged := map[*sqlitecatalog.Key]bool{}
	for i := range in.clauses {
		keys := in.keysOf(&in.clauses[i])
		// A target that may stand for either of two keys settles nothing for certain.
		if len(keys) > 1 && in.clauses[i].target != nil && !in.plan.Observing {
			continue
		}
		for _, key := range keys {
			if !staged[key] && slices.Contains(in.keys, key) {
				staged[key] = true
				stages = append(stages, stage{key: key, meeting: in.onClause[i]})
			}
		}
	}
	if in.ignored != nil {
		for _, key := range in.keysResolvedBy(sqlitecatalog.Ignore) {
			stages = append(stages, stage{key, in.ignored, true})
		}
	}
	if in.replaced != nil {
		for _, key := range in.keysResolvedBy(sqlitecatalog.Replace) {
			stages = append(stages, stage{key, in.replaced, true})
		}
	}
	return stages
}

// What a filter gives for a row that fails nothing. A probe drops every row.
const (
	passRow = "1"
	dropRow = "0"
)

func (in *insert) filter(s *source, pin string, stages []stage, pass string) *choice {
	filter := &choice{}
	if in.plan.Observing {
		in.addParamOrder(filter)
	}
	in.addPin(filter, pin)
	in.addPermits(filter, in.first, rows{sent: s.sent})
	in.addStages(filter, s, stages, pass)
	return filter
}

// addParamOrder adds an arm that is never taken, and lists the parameters which follow the source. A probe's filter
// copies expressions from the conflict clauses ahead of them, and SQLite numbers a named parameter where it first stands.
func (in *insert) addParamOrder(filter *choice) {
	var params []string
	named := false
	for i := in.source.Limit; i < in.All().Limit; i++ {
		if in.Kind(i) == sqlitelex.Param {
			params = append(params, in.copyOf(span{First: i, Limit: i + 1}, nil))
			named = named || in.Raw(i)[0] != '?'
		}
	}
	if named {
		filter.when("0", "0 IN ("+strings.Join(params, ", ")+")")
	}
}

// addStages adds the lookups to a filter. pass is its value for a row that has been settled with no fault.
func (in *insert) addStages(filter *choice, s *source, stages []stage, pass string) {
	replaces := len(stages) > 0 && stages[len(stages)-1].meeting == in.replaced
	if !in.oneRow() {
		in.addBatchChecks(filter, s, stages, replaces)
	}
	// In a batch, an earlier row may remove the conflict that would have settled this one before it came to REPLACE.
	settles := in.oneRow() || !replaces
	for i, stage := range stages {
		m := stage.meeting
		met := " FROM " + qualifiedName(in.table) + " AS " + sqlitelex.QuoteName(in.rowName) + " WHERE " + in.collides(stage.key, s.sent)
		if in.filters(stage) {
			var guard choice
			in.addChecks(&guard, m, rows{sent: s.sent, compared: s.sent, assigned: in.assignedRow(m, s.sent)}, []*sqlitecatalog.Key{stage.key})
			// The guard is the subquery's result, so it sees only the row that collides. It raises or gives 0.
			filter.when("(SELECT "+guard.otherwise("0")+met+")", "0")
		}
		if settles && m != in.replaced && i < len(stages)-1 {
			filter.when("EXISTS (SELECT 1"+met+")", pass)
		}
	}
}

// filters reports whether the filter runs a stage's checks. A clause has its own guard, but not in a probe.
func (in *insert) filters(s stage) bool {
	return guarded(s.meeting) && (s.byFilter || in.plan.Observing)
}

// addBatchChecks covers what the lookups cannot see: a row that meets an earlier row of the same statement.
func (in *insert) addBatchChecks(filter *choice, s *source, stages []stage, replaces bool) {
	for _, stage := range stages {
		if !in.filters(stage) {
			continue
		}
		mixed := in.severalTenants(stage.meeting, s.sent)
		if mixed == "" {
			continue
		}
		var values, present []string
		for _, part := range stage.key.Parts {
			value := in.keyValue(part, s.sent)
			values = append(values, collate(value, part.Collation))
			present = append(present, value+" IS NOT NULL")
		}
		if stage.key.Where != nil {
			present = append(present, in.evaluate(stage.key.Where, s.sent))
		}
		shared := "EXISTS (SELECT 1 FROM " + sentRows + " WHERE " + strings.Join(present, " AND ") +
			" GROUP BY " + strings.Join(values, ", ") + " HAVING " + mixed + ")"
		filter.when(shared, in.raise(Refused, reasonPiece(rewrite.Foreign), in.sparedPiece(stage.meeting, nil), emptyPiece, in.keyPiece(stage.key)))
	}
	if replaces && guarded(in.replaced) {
		in.addMixedCheck(filter, s, stages)
	}
}

// addMixedCheck stops a REPLACE for several tenants in which a row may get a key that its values do not show:
// a rowid that SQLite picks while another row names one, or whatever a merge assigns.
func (in *insert) addMixedCheck(filter *choice, s *source, stages []stage) {
	mixed := in.severalTenants(in.replaced, s.sent)
	merges := slices.ContainsFunc(in.onClause, func(m *meeting) bool { return m.Kind == rewrite.Merge })
	byRowid := slices.IndexFunc(stages, func(s stage) bool { return s.meeting == in.replaced && s.key.Index == "" })
	if mixed == "" || !merges && byRowid < 0 {
		return
	}
	if !merges {
		rowid := s.sent(stages[byRowid].key.Parts[0].Column)
		mixed = "(" + mixed + ") AND count(" + rowid + ") BETWEEN 1 AND count(*) - 1"
	}
	filter.when("(SELECT "+mixed+" FROM "+sentRows+")", in.raise(Mixed))
}

// severalTenants spells an aggregate that says whether a group of sent rows has more than one tenant, none counting as one.
// It is empty if the meeting does not compare tenants.
func (in *insert) severalTenants(m *meeting, sent row) string {
	var terms []string
	add := func(tenant string) {
		terms = append(terms, "count(DISTINCT "+tenant+") + (count("+tenant+") < count(*)) > 1")
	}
	for _, check := range m.Checks {
		switch check.Kind {
		case rewrite.SameTenant:
			for _, id := range check.Columns {
				add(collate(sent(id), in.table.Columns[id].Collation))
			}
		case rewrite.SameParent:
			add(in.tenantOf(check.Lineage, sent))
		}
	}
	return strings.Join(terms, " OR ")
}
