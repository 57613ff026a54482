package pgrewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A gate spells the checks of one write's decision as its guard.
// Every function in it is qualified, since the client chooses the search path.
type gate struct {
	*Target
	plan rewrite.Plan
	mode pglex.Mode
	row  string   // the stored row
	sent []string // the written tenant, for each tenant column
	// exact is set when each of sent has the very type and collation of its column.
	exact bool
	// asText compares as text, which cannot fail on a tenant that does not fit its column.
	asText bool

	// sentRow and assignedRow are the rows whose parents the checks of a child compare with the stored row's.
	sentRow, assignedRow childRow
	// meetsNewer is set if the stored row may be newer than the statement's snapshot.
	meetsNewer bool
	// unseenParent, if not empty, is what becomes of such a row if the statement cannot see its parent.
	unseenParent string
}

// gate asks for the decision about a write.
func (b *builder) gate(w *write, t *Target, described *rewrite.Write) *gate {
	return &gate{Target: t, plan: t.binding.Decide(described, b.caller), mode: b.st.Mode, row: w.row}
}

// reject says that the form of the write has no sound guard.
func (g *gate) reject(why string) *rewrite.Rejection {
	return &rewrite.Rejection{Cause: rewrite.Form, Table: g.label(), Why: why}
}

// connection spells the connection's tenant, which is NULL if a setting holds none.
// A literal has no type of its own, and takes that of the column which it meets.
func (g *gate) connection() string {
	if g.plan.Tenant.Value != "" {
		return pglex.QuoteString(g.plan.Tenant.Value)
	}
	if len(g.tenants) == 0 {
		return readSetting(g.plan.Tenant.Variable)
	}
	if g.Distributed {
		setting := "pg_catalog.current_setting(" + pglex.QuoteString(g.plan.Tenant.Variable) + ", true)"
		return cast("NULLIF("+setting+", '')", g.typeOf(g.tenants[0]))
	}
	return cast(readSetting(g.plan.Tenant.Variable), g.typeOf(g.tenants[0]))
}

// readSetting spells a setting's value, or NULL if it is empty or unset.
func readSetting(name string) string {
	value := "pg_catalog.current_setting(" + pglex.QuoteString(name) + ", true)"
	return "CASE WHEN pg_catalog.textne(" + value + ", '') THEN " + value + " END"
}

// stamp spells the tenant for a row that names none. It is empty if the column should keep its default.
func (g *gate) stamp() string {
	if g.plan.Stamp == rewrite.NoStamp {
		return ""
	}
	f := g.tenants[0]
	if g.plan.Tenant.Value != "" || f.Default == "" {
		return g.connection()
	}
	return "COALESCE(" + g.connection() + ", " + cast("("+f.Default+")", g.typeOf(f)) + ")"
}

// unnamed spells the value that a column gets in a row that does not name it.
func (g *gate) unnamed(f Field) string {
	stamp := g.stamp()
	if stamp != "" && f.Column == g.tenants[0].Column {
		return stamp
	}
	return cmp.Or(f.Default, "NULL")
}

// sameTenant spells a SameTenant check.
func (g *gate) sameTenant(check rewrite.Check) string {
	var same, unscoped []string
	for i, f := range g.tenants {
		same = append(same, g.equal(f, g.sent[i], g.exact))
		unscoped = append(unscoped, "("+g.sent[i]+") IS NULL")
	}
	if !check.OrUnscoped {
		return strings.Join(same, " AND ")
	}
	if !g.plan.Tenant.None() {
		unscoped = append(unscoped, g.connection()+" IS NULL")
	}
	return "(" + strings.Join(same, " AND ") + " OR " + strings.Join(unscoped, " AND ") + ")"
}

// callersTenant spells a CallersTenant check. current is the connection's tenant.
func (g *gate) callersTenant(current string) string {
	f := g.tenants[0]
	if g.plan.Tenant.Value != "" {
		return g.equalLiteral(f, current)
	}
	return "(" + current + " IS NULL OR " + g.equalAs(f, current, g.typeOf(f)) + ")"
}

// rowPolicies spells a RowPolicies check. It is empty where the login cannot name the
// columns of its policies. The server then still stops the write, with a permission error.
func (g *gate) rowPolicies() string {
	if g.ReadPolicy == "" || !g.mayRead(g.columnsIn(g.ReadPolicy, g.mode)...) {
		return ""
	}
	test, _ := g.over(g.row, g.ReadPolicy, g.mode)
	return test
}

// test spells one check of an upsert. It is empty if the server does that check itself.
func (g *gate) test(check rewrite.Check, rowSecurity bool) (string, *rewrite.Rejection) {
	switch check.Kind {
	case rewrite.SameTenant:
		return g.sameTenant(check), nil
	case rewrite.CallersTenant:
		return g.callersTenant(g.connection()), nil
	case rewrite.SameParent, rewrite.KeepsParent, rewrite.CallersParent:
		return g.parentTest(check)
	case rewrite.RowPolicies:
		if !rowSecurity {
			return "", nil
		}
		return g.rowPolicies(), nil
	case rewrite.Visible:
		test, shown := g.over(g.row, g.Visible[check.Index], g.mode)
		if !shown {
			return "", &rewrite.Rejection{Cause: rewrite.TableHidden, Table: g.label(), Why: "the view hides a column that the policy's visible needs"}
		}
		return test, nil
	default:
		return "", g.reject("the policy asks for a check that it cannot take")
	}
}

// spell gives pass for a row within reach, and otherwise what miss makes of the
// reason. Only CASE fixes the order of evaluation. It is empty if every row is within reach.
// rowSecurity adds the server's own policies, for a place where the server does not apply them first.
func (g *gate) spell(pass string, miss func(rewrite.Reason) string, rowSecurity bool) (string, *rewrite.Rejection) {
	var sql string
	var tests []string
	checks := g.plan.Checks
	for i, check := range slices.Backward(checks) {
		test, why := g.test(check, rowSecurity)
		if why != nil {
			return "", why
		}
		if test != "" {
			tests = slices.Insert(tests, 0, test)
		}
		// Checks that give one reason share one CASE.
		reason := check.Kind.Reason()
		if len(tests) > 0 && (i == 0 || checks[i-1].Kind.Reason() != reason) {
			sql = "CASE WHEN " + strings.Join(tests, " AND ") + " THEN " + cmp.Or(sql, pass) + " ELSE " + miss(reason) + " END"
			tests = nil
		}
	}
	return sql, nil
}

// mayRead reports whether the login may select all that the guard reads, and these columns too.
func (g *gate) mayRead(columns ...*Column) bool { return g.Target.mayRead(g.mode, columns...) }

func (t *Target) mayRead(mode pglex.Mode, columns ...*Column) bool {
	for _, f := range t.tenants {
		columns = append(columns, f.Column)
	}
	columns = append(columns, t.columnsIn(strings.Join(t.Visible, "\n"), mode)...)
	return !slices.ContainsFunc(columns, func(c *Column) bool {
		f, shown := t.fieldFor(c)
		return !shown || !f.Readable
	})
}
