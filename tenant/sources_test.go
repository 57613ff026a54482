package tenant

import (
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

var everySource = &policy.Policy{Tenant: policy.TenantSources{Setting: "app.tenant", Variable: "tenant_id", Comment: "tenant"}}

func claimOf(s Sources, comments ...string) (claim Claim) {
	for _, comment := range comments {
		claim = s.Read(claim, []byte(comment))
	}
	return claim
}

func TestWhoAStatementSpeaksFor(t *testing.T) {
	const acme, bolt, malformed = "tenant='acme'", "tenant='bolt'", "tenant='%zz'"
	asBolt := Caller{Tenant: Tenant{Value: "bolt"}}
	for _, c := range []struct {
		name              string
		role              policy.Role
		store             Store
		comments, execute []string
		want              Caller
	}{
		{name: "the setting", store: Setting, want: Caller{Tenant: Tenant{Variable: "app.tenant"}}},
		{name: "the variable", store: Variable, comments: []string{"route='a'"}, want: Caller{Tenant: Tenant{Variable: "tenant_id"}}},
		{name: "a comment", comments: []string{"route='a'", bolt}, want: asBolt},
		{name: "the same tenant twice", comments: []string{bolt, bolt}, want: asBolt},
		{name: "an empty value is no tenant", comments: []string{bolt, "tenant=''"}, want: asBolt},
		{name: "two tenants", comments: []string{bolt, acme, bolt}, want: Caller{Err: errTwoTenants}},
		{name: "two tenants in one comment", comments: []string{bolt + "," + acme}, want: Caller{Err: errTwoTenants}},
		{name: "a malformed comment", comments: []string{bolt, malformed, bolt}, want: Caller{Err: errMalformed}},
		{name: "too long a tenant", comments: []string{"tenant='" + strings.Repeat("x", maxClaim+1) + "'"}, want: Caller{Err: errTooLong}},
		{name: "a role outranks comments", role: policy.Role{Tenant: "bolt"}, comments: []string{acme, malformed}, want: asBolt},
		{name: "a system role", role: policy.Role{Scope: policy.ScopeSystem}, comments: []string{malformed}, want: Caller{System: true}},
		{name: "EXECUTE outranks what it runs", comments: []string{acme}, execute: []string{bolt}, want: asBolt},
		{name: "EXECUTE says nothing", comments: []string{bolt}, execute: []string{"route='a'"}, want: asBolt},
		{name: "EXECUTE is malformed", comments: []string{bolt}, execute: []string{malformed}, want: Caller{Err: errMalformed}},
	} {
		s := SourcesOf(everySource, c.role, c.store)
		got := s.Caller(claimOf(s, c.execute...).Over(claimOf(s, c.comments...)))
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
		if got.None() != c.want.System {
			t.Errorf("%s: None is %v", c.name, got.None())
		}
	}
}

func TestAClaimLapsesWhenAReloadStopsReadingComments(t *testing.T) {
	claim := claimOf(SourcesOf(everySource, policy.Role{}, Setting), "tenant='bolt'")
	if got := SourcesOf(new(policy.Policy), policy.Role{}, Setting).Caller(claim); !got.None() {
		t.Errorf("got %+v, want no tenant", got)
	}
}
