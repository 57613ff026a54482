package sqliterewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// tenantAs spells the connection's tenant as a column would store it.
func tenantAs(tenant string, column *sqlitecatalog.Column) string {
	if column.Affinity == sqlitecatalog.Text || column.Affinity == sqlitecatalog.Blob {
		return sqlitelex.QuoteString(tenant)
	}
	return withAffinity(sqlitelex.QuoteString(tenant), column.Affinity)
}

// tenantColumn is the first column that a lineage ends in. All its tenants are compared as that column's values.
func (p *planner) tenantColumn(lineage *rewrite.Lineage) *sqlitecatalog.Column {
	parent := lineage.Parents[0]
	for parent.Tenant == rewrite.NoColumn {
		parent = parent.Parents[0]
	}
	return &p.target.relatives[parent.Parent].Columns[parent.Tenant]
}

// An ancestry is the query that follows one of a row's keys to a tenant. It joins, since SQLite's parser has little room for nesting.
type ancestry struct {
	*planner
	// like is the column as whose values the tenants are compared.
	like    *sqlitecatalog.Column
	tables  int
	joins   strings.Builder
	tenants []string
}

// join adds a parent, and returns its entry in FROM and the condition that finds it.
func (a *ancestry) join(parent rewrite.Parent, child row) (table, on string, joined row) {
	facts := a.target.relatives[parent.Parent]
	a.tables++
	alias := "fenceproxy_parent" + strconv.Itoa(a.tables)
	joined = func(id rewrite.ColumnID) string { return alias + "." + sqlitelex.QuoteName(facts.Columns[id].Name) }
	var terms []string
	for i, id := range parent.Key {
		// A foreign key compares by the parent's affinity and collation alone.
		terms = append(terms, joined(id)+" = +"+child(parent.Columns[i]))
	}
	if parent.Tenant != rewrite.NoColumn {
		tenant := joined(parent.Tenant)
		if facts.Columns[parent.Tenant].Affinity != a.like.Affinity {
			tenant = withAffinity(tenant, a.like.Affinity)
		}
		a.tenants = append(a.tenants, tenant)
	}
	return qualifiedName(facts) + " AS " + alias, strings.Join(terms, " AND "), joined
}

func (a *ancestry) joinAll(parents []rewrite.Parent, child row) {
	for _, parent := range parents {
		table, on, joined := a.join(parent, child)
		a.joins.WriteString(" LEFT JOIN " + table + " ON " + on)
		a.joinAll(parent.Parents, joined)
	}
}

// given spells the tenant that each of a row's parents gives, or NULL.
func (p *planner) given(lineage *rewrite.Lineage, r row) (tenants []string) {
	for _, parent := range lineage.Parents {
		a := &ancestry{planner: p, like: p.tenantColumn(lineage)}
		table, on, joined := a.join(parent, r)
		a.joinAll(parent.Parents, joined)
		query := "(SELECT " + coalesce(a.tenants) + " FROM " + table + a.joins.String() + " WHERE " + on + ")"
		tenants = append(tenants, collate(query, a.like.Collation))
	}
	return tenants
}

func coalesce(values []string) string {
	if len(values) == 1 {
		return values[0]
	}
	return "coalesce(" + strings.Join(values, ", ") + ")"
}

// tenantOf spells a child row's tenant, or NULL.
func (p *planner) tenantOf(lineage *rewrite.Lineage, r row) string {
	return coalesce(p.given(lineage, r))
}

// anyOther spells whether any of the given tenants is another than that one. It is never NULL.
func anyOther(given []string, tenant string) string {
	var terms []string
	for _, g := range given {
		terms = append(terms, "coalesce("+g+" <> "+tenant+", 0)")
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func (p *planner) hasOtherTenant(lineage *rewrite.Lineage, r row, tenant string) string {
	return anyOther(p.given(lineage, r), tenantAs(tenant, p.tenantColumn(lineage)))
}

// hasTenant spells whether some parent gives the tenant, and none gives another.
func (p *planner) hasTenant(lineage *rewrite.Lineage, r row, tenant string) string {
	test := p.tenantOf(lineage, r) + " IS " + tenantAs(tenant, p.tenantColumn(lineage))
	if len(lineage.Parents) == 1 {
		return test
	}
	return test + " AND NOT " + p.hasOtherTenant(lineage, r, tenant)
}

// sameLineage spells whether another row has the stored row's tenant, by the three cases that rewrite.Lineage lists.
func (p *planner) sameLineage(lineage *rewrite.Lineage, other row) string {
	stored, given := p.given(lineage, p.stored), p.given(lineage, other)
	owner := coalesce(stored)
	agree := coalesce(given) + " IS " + owner
	if len(lineage.Parents) > 1 {
		agree += " AND NOT " + anyOther(slices.Concat(stored, given), "fenceproxy_owner")
		agree = "(SELECT " + agree + " FROM (SELECT " + owner + " AS fenceproxy_owner))"
	}
	var same choice
	same.when(p.sameKeys(lineage, other), "1")
	same.when(owner+" IS NOT NULL", agree)
	if lineage.Uncertain {
		return same.otherwise("0")
	}
	none := coalesce(given) + " IS NULL"
	for _, parent := range lineage.Parents {
		if parent.Declared {
			a := &ancestry{planner: p, like: p.tenantColumn(lineage)}
			table, on, _ := a.join(parent, p.stored)
			namesNone := not(each(parent.Columns, p.stored, " IS NOT NULL"))
			none += " AND (" + namesNone + " OR EXISTS (SELECT 1 FROM " + table + " WHERE " + on + "))"
		}
	}
	return same.otherwise(none)
}

// sameKeys compares bytes, since keys that are equal under the child's collation can name two parents.
func (p *planner) sameKeys(lineage *rewrite.Lineage, other row) string {
	return each(lineage.Columns(), func(id rewrite.ColumnID) string { return collate(p.stored(id), "binary") + " IS " + other(id) }, "")
}

// leadsTo reports whether a table is among the ancestors.
func leadsTo(parents []rewrite.Parent, table *rewrite.Table) bool {
	return slices.ContainsFunc(parents, func(parent rewrite.Parent) bool { return parent.Parent == table || leadsTo(parent.Parents, table) })
}
