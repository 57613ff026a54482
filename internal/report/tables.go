package report

import (
	"log/slog"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// maxWatched bounds the tables whose fence is watched. With a schema for each tenant there can be many.
const maxWatched = 20_000

// A tableIdentity tells a table from those of its name on other servers and in other databases.
type tableIdentity struct {
	upstream, database string
	name               policy.TableName
}

// Bound notes a table that a session has looked up. If it is fenced, its counters start at zero.
// If it was fenced when last seen and no longer is, nothing else would tell the DBA so.
func (r *Reporter) Bound(b *rewrite.Binding) {
	who, rule := r.client.Load(), &b.Decision.Rule
	table := tableIdentity{upstream: who.Upstream, database: who.Database, name: b.Table.Names[0]}
	switch {
	case b.Fenced():
		r.hub.watch(table)
		r.startCounters(table.name.Name, rule)
	case b.LeftAlone() && rule.Mode != policy.Off && r.hub.unwatch(table):
		why := "it has no column named " + strings.Join(rule.TenantColumns, " or ") + " now, nor a parent that is followed"
		r.hub.fencesLost.WithLabelValues(r.protocol).Inc()
		r.hub.ledger.Load().note(r.account(table.name.Name), Finding{Kind: FenceLost, Detail: why})
		// The line comes only once, so it is not subject to log.lines_per_second.
		r.write(slog.LevelWarn, "table is no longer fenced", Origin{Login: who.Login, Database: who.Database},
			slog.String("table", table.name.Name), slog.String("why", why))
	}
}

func (h *Hub) watch(table tableIdentity) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.fenced) < maxWatched {
		h.fenced[table] = true
	}
}

// unwatch reports whether the table was fenced.
func (h *Hub) unwatch(table tableIdentity) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	was := h.fenced[table]
	delete(h.fenced, table)
	return was
}

// startCounters makes the series that the table's rule can add to, so that increase() sees their first step.
func (r *Reporter) startCounters(table string, rule *policy.Rule) {
	reasons := []rewrite.Reason{rewrite.Foreign, rewrite.Hidden, rewrite.Unscoped, rewrite.RivalKey}
	if rule.OtherTenant == policy.OtherTenantStrict {
		reasons = append(reasons, rewrite.OtherTenant, rewrite.ForeignParent, rewrite.Move)
	}
	if rule.Updates == policy.UpdatesFence {
		reasons = append(reasons, rewrite.Missed)
	}
	counters, label := r.refusalCounters(rule.Mode), r.hub.tableLabel(table)
	for _, reason := range reasons {
		counters.WithLabelValues(r.protocol, label, reason.String())
	}
}

func (r *Reporter) refusalCounters(mode policy.Mode) *prometheus.CounterVec {
	if mode == policy.Observe {
		return r.hub.wouldRefuse
	}
	return r.hub.refusals
}

func (h *Hub) tableLabel(table string) string {
	table = strings.ToValidUTF8(table, "?")
	h.mu.RLock()
	known, full := h.labelled[table], len(h.labelled) >= maxTables
	h.mu.RUnlock()
	if known {
		return table
	}
	if full {
		return Other
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.labelled) >= maxTables {
		return Other
	}
	h.labelled[table] = true
	return table
}
