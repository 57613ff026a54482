package mysqlrewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// Unverify has the statement counted as one that the proxy could not judge. why completes "it ran as sent, since ".
func (p *Plan) Unverify(why string) { p.Action, p.decided.Why = rewrite.Unverified, why }

// unobservable says why a merge cannot be observed. It is empty if it can.
func (p *Plan) unobservable() string {
	switch {
	case !p.CanCapture():
		return "MySQL lets no statement that writes through a view note a verdict"
	case len(p.renames) > 0:
		return "its query reads the table that it writes"
	}
	return ""
}

// Spares reports whether a merge that has met a row cannot have changed it, given the count in its reply.
// The server counts two for each row that it changes.
func (p *Plan) Spares(affected uint64) bool {
	changes := slices.ContainsFunc(p.write.Assigned, func(a rewrite.Assignment) bool { return a.Value != rewrite.StoredValue })
	counted := !p.s.insert.returning && !p.s.explained
	return !changes || counted && affected < 2
}

// checkGrants gives up on an upsert that the login may run as it was sent, and may not run once it is fenced.
func (p *Plan) checkGrants() {
	t := p.Target
	if p.Rejection != nil || !p.checks() || p.s.Kind != Upsert || p.decided.Miss == rewrite.PassOver {
		return
	}
	if !slices.ContainsFunc(t.columns, func(c *targetColumn) bool { return !c.Readable }) {
		return
	}
	columns := t.checkedColumns(p.decided.Checks)
	for _, c := range p.merged {
		if c != nil && t.binding.Keeps(c.id) {
			columns = append(columns, c)
		}
	}
	why := t.ungranted(columns)
	switch {
	case why == "", p.Method == Ignore: // That needs the grant only once it has skipped a row.
	case p.decided.Kind == rewrite.Ignore && len(p.decided.Permits) == 0:
		p.Method = AsSent
		p.Unverify(why)
		p.onlyStamp()
	default:
		p.cannot(rewrite.TableHidden, "%s", why)
	}
}

func (t *Target) checkedColumns(checks []rewrite.Check) (columns []*targetColumn) {
	for _, check := range checks {
		for _, id := range check.Columns {
			columns = append(columns, t.shown(id))
		}
	}
	return columns
}

// ungranted names the grant that the login needs to read the columns. It is empty if there is none.
func (t *Target) ungranted(columns []*targetColumn) string {
	var names []string
	for _, c := range columns {
		if c != nil && !c.Readable && !slices.Contains(names, c.Name) {
			names = append(names, c.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the login may not read a column that the fence reads, and needs GRANT SELECT (%s) ON %s", strings.Join(names, ", "), t.name)
}
