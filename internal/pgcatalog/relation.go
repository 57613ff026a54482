package pgcatalog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// A relation is a table, or a view together with the table under it, while its facts are being read.
type relation struct {
	pgrewrite.Table
	reach
	// named is the relation that the statement names, and stored the one that holds the rows.
	named, stored head
	numbered      map[string]*pgrewrite.Column // by attnum

	userTypes, citus bool
	// invokerRights is set if the row policies are applied for the login, and not for the owner of a view.
	invokerRights bool
	// runsCode is set if a write may run code of the user's.
	runsCode bool
	// hidesTenant is set if it may have a tenant column that the snapshot does not show.
	hidesTenant bool
	// target is the policy bound to it, and parentsSize about how many bytes its ancestors take there.
	target      *pgrewrite.Target
	parentsSize int
}

// relation reads, in one round trip for a table, the facts that nearly every relation needs.
// It returns nil if the relation has been dropped since its name was resolved.
func (l *Lookup) relation(h head, depth int) (*relation, error) {
	oid, isView := h[relOID], h[relKind] == "v"
	var asking round
	columns := asking.add(attColumns, forVersion(columnQuery, h.version()), oid)
	definitions := l.askDefinitions(&asking)
	keys := asking.addIf(!isView, keyColumns, forVersion(keyQuery, h.version()), oid)
	dependencies := asking.addIf(!isView, depColumns, dependencyQuery, oid)
	triggers := asking.addIf(h.is(relHasTriggers), triggerColumns, triggerQuery, oid)
	ancestors := asking.addIf(h.is(relIsPartition), 2, ancestorQuery, oid)
	citus := asking.addIf(h.is(serverHasCitus), 1, citusQuery)
	definition := asking.addIf(isView, 1, viewQuery, oid)
	err := asking.ask(l.Server)
	if err != nil {
		return nil, err
	}
	if len(columns.Rows) == 0 {
		return nil, nil
	}

	r := &relation{named: h, stored: h, numbered: map[string]*pgrewrite.Column{}, invokerRights: true, citus: len(citus.Rows) > 0}
	r.Stored = policy.TableName{Schema: h[relSchema], Name: h[relName]}
	r.Partitioned = h[relKind] == "p"
	r.Readable = h.is(relReadable)
	r.Lockable = h.is(relLockable)
	r.RowSecurity = h.is(relRowSecurityActive)
	// A partition may have triggers that its parent lacks.
	r.runsCode = h[relKind] != "r" || h.is(relHasRules)
	r.reach = reachOf(h)
	r.redefined = definitions().covers(h[relName])
	for _, row := range ancestors.Rows {
		r.Names = append(r.Names, policy.TableName{Schema: row[0], Name: row[1]})
	}
	r.Names = append(r.Names, r.Stored)
	for _, row := range columns.Rows {
		r.addColumn(row)
	}
	for _, row := range keys.Rows {
		r.addKeyPart(row)
	}
	for _, row := range dependencies.Rows {
		r.addDependency(row)
	}
	for _, row := range triggers.Rows {
		r.addTrigger(row, l.Mode)
	}
	if len(definition.Rows) == 0 {
		return r, nil
	}
	return l.throughView(r, definition.Rows[0][0], depth)
}

// nextValue matches the default of a serial column, with or without quote_all_identifiers.
var nextValue = regexp.MustCompile(`nextval"?\('`)

func (r *relation) addColumn(row []string) {
	c := &pgrewrite.Column{
		Name: row[attName], Declared: row[attType], Base: row[attType], Exact: row[attExactType], Collation: row[attCollation],
		Default: row[attDefault], Generated: row[attGenerated] != "", NotNull: row[attNotNull] == "t",
	}
	switch {
	case row[attIdentity] == "a":
		c.Numbering = pgrewrite.IdentityAlways
	case row[attIdentity] != "":
		c.Numbering = pgrewrite.IdentityByDefault
	case nextValue.MatchString(c.Default):
		c.Numbering = pgrewrite.Serial
	}
	r.userTypes = r.userTypes || row[attHasUserType] == "t"
	r.byRole = r.byRole || row[attHasGrants] == "t"
	r.numbered[row[attNumber]] = c
	r.Columns = append(r.Columns, c)
	r.Fields = append(r.Fields, pgrewrite.Field{Name: c.Name, Column: c, Default: c.Default, Readable: row[attReadable] == "t"})
}

func (r *relation) addKeyPart(row []string) {
	if len(r.Keys) == 0 || r.Keys[len(r.Keys)-1].OID != row[keyOID] {
		r.Keys = append(r.Keys, &pgrewrite.Key{
			OID: row[keyOID], Name: row[keyName], Predicate: row[keyPredicate],
			NullsEqual: row[keyNullsEqual] == "t", Exclusion: row[keyIsExclusion] == "t",
		})
	}
	key := r.Keys[len(r.Keys)-1]
	key.Parts = append(key.Parts, pgrewrite.KeyPart{
		Text: row[partText], Column: r.numbered[row[partNumber]], Equals: row[partEquals], Collation: row[partCollation],
	})
}

func (r *relation) addDependency(row []string) {
	r.runsCode = r.runsCode || row[depIsVolatile] == "t"
	r.indexesByPath = r.indexesByPath || row[depIsIndex] == "t"
	c := r.numbered[row[depColumn]]
	if c != nil && row[depIsDefault] == "t" {
		r.defaultsByPath = append(r.defaultsByPath, c)
	}
}

// complete adds the facts that only some fenced tables need.
func (l *Lookup) complete(r *relation) error {
	oid := r.stored[relOID]
	hasPolicies := r.RowSecurity && r.invokerRights
	var asking round
	domains := asking.addIf(r.userTypes, domainColumns, domainQuery, oid)
	leaves := asking.addIf(r.Partitioned, leafColumns, leafQuery, oid)
	policies := asking.addIf(hasPolicies, policyColumns, policyQuery, oid)
	barred := asking.addIf(hasPolicies, 1, barredQuery)
	distributed := asking.addIf(r.citus, 1, distributedQuery, oid)
	err := asking.ask(l.Server)
	if err != nil {
		return err
	}
	for _, row := range domains.Rows {
		r.addDomain(row)
	}
	if r.Partitioned {
		r.addLeaves(leaves.Rows)
	}
	if hasPolicies {
		r.addPolicies(policies.Rows, barred.Rows)
	}
	r.Distributed = len(distributed.Rows) > 0
	return nil
}

func (r *relation) addDomain(row []string) {
	c := r.numbered[row[domainColumn]]
	if c == nil {
		return
	}
	c.Base, c.Exact = row[domainBase], row[domainExact]
	if c.Default != "" || row[domainDefault] == "" {
		return
	}
	c.Default = row[domainDefault]
	r.defaultsByPath = append(r.defaultsByPath, c)
	for i, f := range r.Fields {
		if f.Column == c {
			r.Fields[i].Default = cmp.Or(f.Default, c.Default)
		}
	}
}

func (r *relation) addLeaves(rows [][]string) {
	r.Partitions = map[string]policy.TableName{}
	keys := map[string]*pgrewrite.Key{}
	for _, key := range r.Keys {
		key.Leaves = map[string]string{}
		keys[key.OID] = key
	}
	for _, row := range rows {
		key := keys[row[leafKey]]
		if key != nil {
			key.Leaves[row[leafOID]] = row[leafKeyName]
			r.Partitions[row[leafOID]] = policy.TableName{Schema: row[leafSchema], Name: row[leafName]}
		}
	}
}

func (r *relation) addPolicies(policies, barredSchemas [][]string) {
	condition := policyFor("r", policies)
	r.OnePolicy = condition == policyFor("w", policies)
	// A stored policy may use a schema that the login cannot name. Spelt out, it would fail on every row.
	if !slices.ContainsFunc(barredSchemas, func(row []string) bool { return strings.Contains(condition, row[0]+".") }) {
		r.ReadPolicy = condition
	}
}

// policyFor joins the policies for one command as the server does: any permissive one, and every restrictive one.
func policyFor(command string, rows [][]string) string {
	var permissive, restrictive []string
	for _, row := range rows {
		switch {
		case row[policyCommand] != command && row[policyCommand] != "*":
		case row[policyPermissive] == "t":
			permissive = append(permissive, "("+row[policyCondition]+")")
		default:
			restrictive = append(restrictive, " AND ("+row[policyCondition]+")")
		}
	}
	return "(" + cmp.Or(strings.Join(permissive, " OR "), "false") + ")" + strings.Join(restrictive, "")
}

// size is about how many bytes the facts take, with the policy bound to them.
func (r *relation) size() int {
	size := 2048 + r.parentsSize + len(r.ReadPolicy) + 512*len(r.Columns) + 512*len(r.Keys) + 128*len(r.Partitions)*(1+len(r.Keys))
	for _, behind := range r.Behind {
		size += 256 * len(behind.Columns)
	}
	return size
}
