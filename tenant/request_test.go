package tenant_test

import (
	"net/http"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

func TestARequestCarriesTheTenant(t *testing.T) {
	const opaque = "(opaque)"
	withComments := &policy.Policy{Tenant: policy.TenantSources{Comment: "tenant", Header: "X-Tenant", Setting: "app.tenant"}}
	noComments := &policy.Policy{Tenant: policy.TenantSources{Header: "X-Tenant"}}
	for _, c := range []struct {
		name                   string
		policy                 *policy.Policy
		role                   policy.Role
		carried, comment, want string
	}{
		{name: "nothing", policy: withComments},
		{name: "the request alone", policy: noComments, carried: "bolt", comment: "tenant='acme'", want: "bolt"},
		{name: "the comment alone", policy: withComments, comment: "tenant='acme'", want: "acme"},
		{name: "both agree", policy: withComments, carried: "bolt", comment: "tenant='bolt'", want: "bolt"},
		{name: "they disagree", policy: withComments, carried: "bolt", comment: "tenant='acme'", want: opaque},
		{name: "no text", policy: noComments, carried: "a\x00b", want: opaque},
		{name: "a role outranks both", policy: withComments, role: policy.Role{Tenant: "cork"}, carried: "\xff", comment: "tenant='acme'", want: "cork"},
		{name: "a system role has none", policy: withComments, role: policy.Role{Scope: policy.ScopeSystem}, carried: "bolt"},
	} {
		sources := tenant.SourcesOf(c.policy, c.role, tenant.NoStore)
		for source, claim := range map[string]tenant.Claim{
			"context": sources.FromContext(tenant.NewContext(t.Context(), c.carried)),
			"header":  sources.FromHeader(http.Header{"X-Tenant": {c.carried, ""}}.Values),
		} {
			caller := sources.Caller(sources.Read(claim, []byte(c.comment)))
			got := caller.Tenant.Value + caller.Tenant.Variable
			if caller.Err != nil {
				got = opaque
			}
			if got != c.want {
				t.Errorf("%s, by %s: got %q, want %q", c.name, source, got, c.want)
			}
		}
	}

	sources := tenant.SourcesOf(noComments, policy.Role{}, tenant.NoStore)
	if sources.Caller(sources.FromHeader(http.Header{"X-Tenant": {"acme", "bolt"}}.Values)).Err == nil {
		t.Error("two headers that disagree gave a tenant")
	}
}
