package pgrewrite

import (
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Caller is who sends a statement, and under which policy.
//
// Deprecated: A Planner works that out.
type Caller struct {
	Policy *policy.Policy
	Tenant tenant.Tenant
}

// Plan fences a statement. targets has one entry for each of the shape's Tables.
//
// Deprecated: Use Planner.Plan.
func (r *Rewriter) Plan(st *pglex.Statement, shape *Shape, targets []*Target, caller Caller) *Plan {
	who := tenant.Caller{Tenant: caller.Tenant}
	for _, t := range targets {
		who.System = who.System || t.System
	}
	return r.build(st, shape, targets, caller.Policy, who)
}

// Opaque returns the plan for a statement that cannot be fenced, for a reason that is not in its shape or its tables.
//
// Deprecated: Give Planner.Plan an UnreadableTarget, so that the table's own rule applies.
func (r *Rewriter) Opaque(shape *Shape, why *rewrite.Rejection, p *policy.Policy) *Plan {
	return r.build(nil, &Shape{problem: why, skeleton: shape.skeleton}, nil, p, tenant.Caller{})
}

// TenantOf works out who a statement speaks for.
//
// Deprecated: Use Planner.Claim and tenant.Sources.
func TenantOf(st *pglex.Statement, p *policy.Policy, role policy.Role) (tenant.Tenant, *rewrite.Rejection) {
	planner := Planner{sources: tenant.SourcesOf(p, role, tenant.Setting)}
	caller := planner.sources.Caller(planner.Claim(st))
	if caller.Err != nil {
		return tenant.Tenant{}, &rewrite.Rejection{Cause: rewrite.Syntax, Why: caller.Err.Error()}
	}
	return caller.Tenant, nil
}

// FencesUpdates reports whether any table has its UPDATE and DELETE fenced.
//
// Deprecated: Use rewrite.FencesUpdates.
func FencesUpdates(p *policy.Policy) bool { return rewrite.FencesUpdates(p) }
