package rewrite

import "testing"

const (
	sameTenant = "refuse unless same(org_id)"
	notesEntry = "[[table]]\nname = 'notes'\n"
)

func TestWhatIsWithinReach(t *testing.T) {
	merge := write(Merge, sent(body))
	merge.Named = []ColumnID{orgID}
	targeted := merge
	targeted.Route = ByNamedKey
	twoTenants := func(t *Table) { t.Columns[slug] = Column{Name: "team_id", Shown: []string{"team_id"}} }
	rowSecurity := func(t *Table) { t.RowSecurity = true }
	runPlanCases(t, []planCase{
		{name: "the default", write: merge, want: "inline; " + sameTenant},
		{name: "a connection's tenant does not narrow it", write: merge, caller: bolt, want: "inline; " + sameTenant},
		{name: "every tenant column counts", change: twoTenants, write: merge, want: "inline; refuse unless same(org_id team_id)"},
		{name: "mode off", keys: "mode = 'off'", write: merge, want: "unfenced"},
		{name: "no tenant column", change: func(t *Table) { t.Columns = t.Columns[:1] }, write: write(Skip), want: "unfenced"},
		{name: "a system role", keys: systemRole, write: merge, caller: system, want: "inline"},
		{
			name: "a system role is held to visible", keys: systemRole + "visible = 'true'", write: merge, caller: system,
			want: "inline; refuse unless visible(0)",
		},
		{
			name: "other_tenant", keys: "other_tenant = 'refuse'", write: merge, caller: byVariable,
			want: "inline; " + sameTenant + " and caller's(org_id)",
		},
		{name: "other_tenant with no tenant", keys: "other_tenant = 'refuse'", write: merge, want: "inline; " + sameTenant},
		{name: "unscoped", keys: "unscoped = 'merge'", write: merge, want: "inline; refuse unless same(org_id or unscoped)"},
		{
			name: "unscoped with a variable that may be empty", keys: "unscoped = 'merge'", write: merge, caller: byVariable,
			want: "inline; refuse unless same(org_id or unscoped)",
		},
		{name: "unscoped with a known tenant", keys: "unscoped = 'merge'", write: merge, caller: bolt, want: "inline; " + sameTenant},
		{name: "unscoped never covers REPLACE", keys: "unscoped = 'merge'", write: write(Replace), want: "inline; " + sameTenant},
		{
			name: "the order of the checks", change: rowSecurity, write: merge, caller: bolt,
			keys: "other_tenant = 'refuse'\n[[role]]\nuser = 'app'\nvisible = 'a'\n" + notesEntry + "visible = 'b'\nconflict_key = ['SLUG']",
			want: "inline; " + sameTenant + " and caller's(org_id) and policies() and visible(0) and visible(1) and key(slug)",
		},
		{name: "conflict_key leaves a conflict target be", keys: notesEntry + "conflict_key = ['gone']", write: targeted, want: "inline; " + sameTenant},
		{name: "conflict_key is not for IGNORE", keys: notesEntry + "conflict_key = ['slug']", write: write(Ignore), want: "inline; " + sameTenant},
		{
			name: "conflict_key names no column", keys: notesEntry + "conflict_key = ['gone']", write: merge,
			want: "rejected; table: notes has no column gone, which the policy names in conflict_key",
		},
	})
}

func TestWhetherAWriteCanMeetAForeignRow(t *testing.T) {
	named := func(kind Kind, keys ...Key) Write {
		return Write{Kind: kind, Route: ByNamedKey, Keys: keys, Can: canAll}
	}
	listing := func(target, key Key) Write {
		merge := named(Merge, key)
		merge.Target = target
		return merge
	}
	with := func(change func(*Table)) func(*Table) {
		return func(t *Table) {
			keysHoldTenant(t)
			change(t)
		}
	}
	const trusts, checked = "inline; trusts keys", "inline; " + sameTenant
	runPlanCases(t, []planCase{
		{name: "a global key", write: write(Replace), want: checked},
		{name: "REPLACE", change: keysHoldTenant, write: write(Replace), want: trusts},
		{name: "IGNORE", change: keysHoldTenant, write: write(Ignore), want: trusts},
		{name: "a merge keeps its guard", change: keysHoldTenant, write: write(Merge, sent(body)), want: checked},
		{name: "a merge by a key that holds the tenant", write: named(Merge, notes().Keys[1]), want: checked},
		{name: "a merge that lists that key", write: listing(notes().Keys[1], notes().Keys[1]), want: trusts},
		{name: "a merge that lists it for a looser key", write: listing(notes().Keys[1], notes().Keys[0]), want: checked},
		{name: "a target that holds the tenant", write: named(Skip, notes().Keys[1]), want: trusts},
		{name: "a target that may be either key", write: named(Skip, notes().Keys...), want: checked},
		{name: "a target that the facts lack", change: keysHoldTenant, write: named(Skip), want: checked},
		{name: "a join meets any row", change: keysHoldTenant, write: Write{Kind: Skip, Route: ByJoin, Can: canAll}, want: checked},
		{name: "unseen keys", change: with(func(t *Table) { t.UnseenKeys = true }), write: write(Replace), want: checked},
		{name: "a sealed view", change: with(func(t *Table) { t.Sight = Sealed }), write: write(Replace), want: checked},
		{
			name: "a column that the facts lack", change: keysHoldTenant,
			write: Write{Kind: Replace, Named: []ColumnID{NoColumn}, Can: canAll}, want: checked,
		},
		{
			name: "a key that holds one tenant column of two", write: write(Replace),
			change: with(func(t *Table) { t.Columns[body] = Column{Name: "team_id", Shown: []string{"team_id"}} }),
			want:   "inline; refuse unless same(org_id team_id)",
		},
		{name: "visible", keys: notesEntry + "visible = 'a'", change: keysHoldTenant, write: write(Skip), want: checked + " and visible(0)"},
		{name: "row policies", change: with(func(t *Table) { t.RowSecurity = true }), write: write(Skip), want: checked + " and policies()"},
		{
			name: "other_tenant", keys: "other_tenant = 'refuse'", change: keysHoldTenant, write: write(Skip), caller: bolt,
			want: checked + " and caller's(org_id); stamped",
		},
	})
}

func TestTheAction(t *testing.T) {
	can := func(kind Kind, can Abilities) Write {
		return Write{Kind: kind, Assigned: []Assignment{sent(body)}, Can: can}
	}
	const verify, observe = "strategy = 'verify'", "mode = 'observe'"
	runPlanCases(t, []planCase{
		{name: "verify", keys: verify, write: can(Merge, canAll), want: "verify; " + sameTenant + "; recovers"},
		{name: "verify falls back to inline", keys: verify, write: can(Merge, CanInline), want: "inline; " + sameTenant},
		{name: "inline falls back to verify", write: can(Merge, CanVerify), want: "verify; " + sameTenant},
		{name: "verify with nothing to check", keys: verify + "\n" + systemRole, write: can(Merge, canAll), caller: system, want: "inline"},
		{name: "a merge that cannot be checked", write: can(Merge, CanObserve), want: "rejected; form: neither strategy can fence it"},
		{name: "a skip that cannot be checked", write: can(Skip, 0), caller: bolt, want: "unverified; unjudged unless same(org_id); stamped"},
		{name: "observe", keys: observe, write: can(Merge, canAll), want: "observed; report unless same(org_id)"},
		{name: "observe with no verdict", keys: observe, write: can(Merge, CanInline), want: "unverified; unjudged unless same(org_id)"},
		{name: "observe with nothing to check", keys: observe, change: keysHoldTenant, write: can(Skip, 0), want: "observed; trusts keys"},
	})
}

func TestDoNothingPass(t *testing.T) {
	const pass = "do_nothing = 'pass'\n"
	reveals := write(Merge, stored(id))
	reveals.Reveals = true
	runPlanCases(t, []planCase{
		{name: "DO NOTHING", keys: pass, write: write(Skip), want: "unverified"},
		{name: "IGNORE is still stamped", keys: pass, write: write(Ignore), caller: bolt, want: "unverified; stamped"},
		{name: "id = id", keys: pass, write: write(Merge, stored(id)), want: "inline; pass over unless same(org_id)"},
		{name: "id = id under observe", keys: pass + "mode = 'observe'", write: write(Merge, stored(id)), want: "unverified"},
		{name: "id = id that hands out the row", keys: pass, write: reveals, want: "inline; " + sameTenant},
		{name: "a merge that changes something", keys: pass, write: write(Merge, stored(id), sent(body)), want: "inline; " + sameTenant},
		{name: "a MERGE whose arm deletes", keys: pass, write: Write{Kind: Merge, Route: ByJoin, Can: canAll}, want: "inline; " + sameTenant},
		{name: "REPLACE", keys: pass, write: write(Replace), want: "inline; " + sameTenant},
	})
}

func TestTheStamp(t *testing.T) {
	names := Write{Kind: Skip, Named: []ColumnID{orgID}, Can: canAll}
	runPlanCases(t, []planCase{
		{name: "a known tenant", write: write(Skip), caller: bolt, want: "inline; " + sameTenant + "; stamped"},
		{name: "a variable", write: write(Replace), caller: byVariable, want: "inline; " + sameTenant + "; stamped"},
		{name: "the rows name a tenant", write: names, caller: bolt, want: "inline; " + sameTenant},
		{name: "a generated tenant", change: tenantGeneratedFrom(slug), write: write(Skip), caller: bolt, want: "inline; " + sameTenant},
		{name: "observe", keys: "mode = 'observe'", write: write(Skip), caller: bolt, want: "observed; report unless same(org_id); stamp supposed"},
	})
}

func TestInsertOnlyColumns(t *testing.T) {
	all := write(Merge, sent(id), sent(orgID), sent(body), other(createdAt), sent(number), other(NoColumn))
	renames := func(t *Table) { t.Columns[body].Shown = []string{"text", "created_at"} }
	const guard = "inline; " + sameTenant
	runPlanCases(t, []planCase{
		{name: "the default", write: all, want: guard + "; voids [0 1 3 4]; keeps [id created_at number]"},
		{name: "another tenant", write: write(Merge, other(orgID), other(orgID)), want: guard + "; voids [0 1]; keeps [org_id]"},
		{name: "a stored value needs no voiding", write: write(Merge, stored(id), sent(body)), want: guard},
		{name: "an entry's own list", keys: notesEntry + "insert_only = ['BODY']", write: all, want: guard + "; voids [1 2]; keeps [body]"},
		{name: "a view's name for a column", change: renames, write: write(Merge, sent(body)), want: guard + "; voids [0]; keeps [body]"},
		{name: "a generated column", change: tenantGeneratedFrom(slug), write: write(Merge, other(orgID)), want: guard},
		{name: "a system role", keys: systemRole, write: all, caller: system, want: "inline; voids [0 1 3 4]; keeps [id org_id created_at number]"},
		{name: "observe", keys: "mode = 'observe'", write: all, want: "observed; report unless same(org_id); keeps [id created_at number]"},
	})
}

func TestGeneratedTenants(t *testing.T) {
	const (
		moves = "form: it assigns a column from which the tenant column org_id is generated"
		guard = "inline; " + sameTenant
	)
	one, two := tenantGeneratedFrom(slug), tenantGeneratedFrom(slug, body)
	chained := func(t *Table) {
		tenantGeneratedFrom(body, orgID)(t)
		t.Columns[body].Generated = true
		t.Columns[body].Sources = []ColumnID{slug, NoColumn}
	}
	runPlanCases(t, []planCase{
		{name: "another column", change: one, write: write(Merge, other(body)), want: guard},
		{name: "its input, from the sent row", change: one, write: write(Merge, sent(slug), sent(slug)), want: guard},
		{name: "its input, as stored", change: one, write: write(Merge, stored(slug)), want: guard},
		{name: "its input, computed", change: one, write: write(Merge, other(slug)), want: "rejected; " + moves},
		{name: "copied and then computed", change: one, write: write(Merge, sent(slug), other(slug)), want: "rejected; " + moves},
		{name: "both inputs", change: two, write: write(Merge, sent(slug), sent(body)), want: guard},
		{name: "one input of two", change: two, write: write(Merge, sent(slug), sent(slug)), want: "rejected; " + moves},
		{name: "an input that is voided", change: tenantGeneratedFrom(id), write: write(Merge, other(id)), want: guard + "; voids [0]; keeps [id]"},
		{name: "through another generated column", change: chained, write: write(Merge, other(slug)), want: "rejected; " + moves},
		{name: "the tenants need not be equal", keys: "unscoped = 'merge'", change: one, write: write(Merge, sent(slug)), want: "rejected; " + moves},
		{name: "a system role", keys: systemRole, change: one, write: write(Merge, sent(slug)), caller: system, want: "rejected; " + moves},
		{name: "observe", keys: "mode = 'observe'", change: one, write: write(Merge, other(slug)), want: "would_reject; " + moves},
		{name: "an UPDATE with no tenant", keys: "updates = 'fence'", change: one, write: write(Update, other(slug)), want: "rejected; " + moves},
		{
			name: "an UPDATE voids nothing", keys: "updates = 'fence'", change: tenantGeneratedFrom(id),
			write: write(Update, other(id)), want: "rejected; " + moves,
		},
		{
			name: "an UPDATE by the owner", keys: "updates = 'fence'", change: one, write: write(Update, other(slug)), caller: bolt,
			want: "inline; pass over unless caller's(org_id)",
		},
	})
}

func TestBounds(t *testing.T) {
	const fence, hides = "updates = 'fence'\n", "rejected; table: the view recent hides the tenant column org_id"
	move := write(Update, other(body), other(orgID))
	runPlanCases(t, []planCase{
		{name: "off by default", write: move, caller: bolt, want: "unfenced"},
		{name: "a known tenant", keys: fence, write: move, caller: bolt, want: "inline; pass over unless caller's(org_id)"},
		{name: "a variable", keys: fence, write: move, caller: byVariable, want: "inline; pass over unless caller's(org_id) and assigned(org_id 1)"},
		{name: "no tenant", keys: fence, write: move, want: "inline; pass over unless assigned(org_id 1)"},
		{name: "no tenant, and none assigned", keys: fence, write: write(Update, other(body), stored(orgID)), want: "unfenced"},
		{name: "DELETE", keys: fence, write: write(Delete), caller: bolt, want: "inline; pass over unless caller's(org_id)"},
		{name: "DELETE with no tenant", keys: fence, write: write(Delete), want: "unfenced"},
		{name: "a system role", keys: fence + systemRole, write: move, caller: system, want: "unfenced"},
		{name: "observe", keys: fence + "mode = 'observe'", write: write(Delete), caller: bolt, want: "observed; report unless caller's(org_id)"},
		{
			name: "observe with no verdict", keys: fence + "mode = 'observe'", write: Write{Kind: Delete}, caller: bolt,
			want: "unverified; unjudged unless caller's(org_id)",
		},
		{name: "a view that hides the tenant", keys: fence, change: viewHidesTenant, write: write(Delete), caller: byVariable, want: hides},
		{name: "that view with no tenant", keys: fence, change: viewHidesTenant, write: write(Update, other(body)), want: "unfenced"},
	})
}

func TestWhatCannotBeFenced(t *testing.T) {
	const hides, two = "table: the view recent hides the tenant column org_id", "syntax: its comments name two tenants"
	merge := write(Merge, sent(body))
	runPlanCases(t, []planCase{
		{name: "a merge", change: viewHidesTenant, write: merge, want: "rejected; " + hides},
		{name: "opaque pass", keys: "opaque = 'pass'", change: viewHidesTenant, write: merge, want: "passed_opaque; " + hides},
		{name: "observe", keys: "mode = 'observe'", change: viewHidesTenant, write: merge, want: "would_reject; " + hides},
		{name: "DO NOTHING", change: viewHidesTenant, write: write(Skip), want: "rejected; " + hides},
		{name: "DO NOTHING that may pass", keys: "do_nothing = 'pass'", change: viewHidesTenant, write: write(Skip), want: "unverified"},
		{name: "IGNORE", change: viewHidesTenant, write: write(Ignore), want: "unverified"},
		{name: "a tenant in doubt", write: write(Ignore), caller: inDoubt, want: "rejected; " + two},
		{name: "a tenant in doubt on an observed table", keys: notesEntry + "mode = 'observe'", write: merge, caller: inDoubt, want: "would_reject; " + two},
		{name: "a tenant in doubt on a table that is off", keys: notesEntry + "mode = 'off'", write: merge, caller: inDoubt, want: "unfenced"},
		{name: "a tenant in doubt on DELETE", keys: "updates = 'fence'", write: write(Delete), caller: inDoubt, want: "rejected; " + two},
		{name: "a tenant in doubt where updates pass", write: write(Delete), caller: inDoubt, want: "unfenced"},
	})
}

func TestStrict(t *testing.T) {
	const (
		strict = "other_tenant = 'strict'\n"
		sentIs = "permits sent(org_id) or other_tenant"
		hides  = "rejected; table: the view recent hides the tenant column org_id"
	)
	move := write(Update, other(orgID))
	runPlanCases(t, []planCase{
		{name: "a plain INSERT gets no stamp", keys: strict, write: write(Insert), caller: bolt, want: "inline; " + sentIs},
		{name: "a plain INSERT under verify", keys: strict + "strategy = 'verify'", write: write(Insert), caller: byVariable, want: "inline; " + sentIs},
		{name: "a plain INSERT with no tenant", keys: strict, write: write(Insert), want: "unfenced"},
		{name: "refuse leaves a plain INSERT be", keys: "other_tenant = 'refuse'", write: write(Insert), caller: bolt, want: "unfenced"},
		{
			name: "an upsert", keys: strict, write: write(Merge, sent(body)), caller: bolt,
			want: "inline; " + sameTenant + " and caller's(org_id); " + sentIs + "; stamped",
		},
		{name: "a skip that may pass", keys: strict + "do_nothing = 'pass'", write: write(Skip), caller: bolt, want: "unverified; " + sentIs + "; stamped"},
		{name: "a move", keys: strict, write: move, caller: bolt, want: "inline; permits stored(org_id) or move, assigned(org_id) or move"},
		{
			name: "a bounded move", keys: strict + "updates = 'fence'", write: move, caller: bolt,
			want: "inline; pass over unless caller's(org_id); permits assigned(org_id) or move",
		},
		{name: "an UPDATE that moves nothing", keys: strict, write: write(Update, other(body), stored(orgID)), caller: bolt, want: "unfenced"},
		{name: "DELETE", keys: strict, write: write(Delete), caller: bolt, want: "unfenced"},
		{
			name: "a move by a generated tenant", keys: strict, change: tenantGeneratedFrom(slug), write: write(Update, other(slug)), caller: bolt,
			want: "rejected; form: it assigns a column from which the tenant column org_id is generated",
		},
		{name: "observe", keys: strict + "mode = 'observe'", write: write(Insert), caller: bolt, want: "observed; " + sentIs},
		{name: "observe with no verdict", keys: strict + "mode = 'observe'", write: Write{Kind: Insert}, caller: bolt, want: "unverified; " + sentIs},
		{name: "IGNORE through a view that hides the tenant", keys: strict, change: viewHidesTenant, write: write(Ignore), caller: bolt, want: hides},
		{name: "UPDATE through that view", keys: strict, change: viewHidesTenant, write: write(Update, other(body)), caller: bolt, want: "unfenced"},
	})
}

func TestWhichOutcomesAreCounted(t *testing.T) {
	for _, c := range []struct {
		outcome Outcome
		want    bool
	}{
		{Outcome{Kind: Merge, Action: Unfenced}, true},
		{Outcome{Kind: Replace, Action: Verified}, true},
		{Outcome{Kind: Update, Action: Unfenced}, false},
		{Outcome{Kind: Update, Action: Inlined}, false},
		{Outcome{Kind: Delete, Action: Unverified}, true},
	} {
		if got := c.outcome.Counted(); got != c.want {
			t.Errorf("%+v: counted is %v", c.outcome, got)
		}
	}
}
