// Package pgcatalog asks a PostgreSQL session about the table that a statement
// names. Asking over the client's own connection needs no credentials, and
// resolves the name as that client's statement will.
package pgcatalog

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

const (
	// firstUserOID is where the objects that did not come with the server start.
	firstUserOID = 10000
	// maxViewDepth bounds a stack of views, which can be a cycle.
	maxViewDepth = 16
)

// A Session is a connection to ask, and who is on it.
type Session struct {
	// Ask runs a query, and returns its rows as text. NULL is empty.
	Ask    func(sql string, args ...string) ([][]string, error)
	Policy *policy.Policy
	Login  string
	Mode   pglex.Mode
}

// A relation is a table or view with what the queries that follow need to know of it.
type relation struct {
	pgrewrite.Table
	oid                      string
	numbered                 map[string]*pgrewrite.Column // by attnum
	triggers, customTypes    bool
	namesakes, invokerRights bool
	outdated                 bool // it has columns that the snapshot does not show
}

// Lookup resolves a name. lasting is false if the answer must not be used for
// another statement, since a change that the proxy cannot see could make it fail open.
func (s *Session) Lookup(name policy.TableName) (target *pgrewrite.Target, lasting bool, err error) {
	r, err := s.relation(name, 0)
	if err != nil || r == nil {
		return pgrewrite.NewTarget(name, nil, s.Policy, s.Login, s.Mode), false, err
	}
	target = pgrewrite.NewTarget(name, &r.Table, s.Policy, s.Login, s.Mode)
	if target.Fenced() {
		err = s.complete(r)
		return pgrewrite.NewTarget(name, &r.Table, s.Policy, s.Login, s.Mode), true, err
	}
	if r.outdated {
		added, err := s.ask(1, newColumnQuery, r.oid)
		if slices.ContainsFunc(added, func(row []string) bool { return s.isTenantName(row[0]) }) {
			target = pgrewrite.NewTarget(name, nil, s.Policy, s.Login, s.Mode)
		}
		return target, false, err
	}
	if !r.namesakes || name.Schema != "" {
		return target, true, nil
	}
	lasting, err = s.harmless(name.Name)
	return target, lasting, err
}

// harmless reports whether no relation of that name, on any search path, could have a tenant.
func (s *Session) harmless(name string) (bool, error) {
	rows, err := s.ask(2, namesakeQuery, name)
	return !slices.ContainsFunc(rows, func(row []string) bool { return row[0] == "v" || s.isTenantName(row[1]) }), err
}

func (s *Session) isTenantName(column string) bool {
	return slices.ContainsFunc(s.Policy.Rules(), func(rule policy.Rule) bool {
		return slices.ContainsFunc(rule.TenantColumns, func(name string) bool { return strings.EqualFold(name, column) })
	})
}

func (s *Session) ask(width int, sql string, args ...string) ([][]string, error) {
	rows, err := s.Ask(sql, args...)
	if err == nil && slices.ContainsFunc(rows, func(row []string) bool { return len(row) != width }) {
		return nil, fmt.Errorf("a catalog query did not give %d columns", width)
	}
	return rows, err
}

// relation returns nil if there is none.
func (s *Session) relation(name policy.TableName, depth int) (*relation, error) {
	rows, err := s.ask(relationColumns, relationQuery, name.Schema, name.Name)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	head := rows[0]
	r := &relation{
		oid: head[relOID], numbered: map[string]*pgrewrite.Column{}, invokerRights: true,
		triggers: head[relHasTriggers] == "t", namesakes: head[relHasNamesakes] == "t", outdated: head[relOutdated] == "t",
	}
	r.Stored = policy.TableName{Schema: head[relSchema], Name: head[relName]}
	r.Partitioned, r.Readable, r.RowSecurity = head[relKind] == "p", head[relReadable] == "t", head[relRowSecurity] == "t"
	for _, row := range rows {
		r.addColumn(row)
	}
	if head[relIsPartition] == "t" {
		ancestors, err := s.ask(2, ancestorQuery, r.oid)
		if err != nil {
			return nil, err
		}
		for _, row := range ancestors {
			r.Names = append(r.Names, policy.TableName{Schema: row[0], Name: row[1]})
		}
	}
	r.Names = append(r.Names, r.Stored)
	if head[relKind] != "v" {
		return r, nil
	}
	r.invokerRights = slices.ContainsFunc([]string{"true", "on", "yes", "1"}, func(word string) bool {
		return strings.Contains(head[relOptions], "security_invoker="+word)
	})
	return s.throughView(r, depth)
}

func (r *relation) addColumn(row []string) {
	c := &pgrewrite.Column{
		Name: row[attName], Declared: row[attType], Base: row[attType], Exact: row[attExactType],
		Default: row[attDefault], Generated: row[attGenerated] != "", NotNull: row[attNotNull] == "t",
	}
	switch {
	case row[attIdentity] == "a":
		c.Numbering = pgrewrite.IdentityAlways
	case row[attIdentity] != "":
		c.Numbering = pgrewrite.IdentityByDefault
	case strings.Contains(c.Default, "nextval('"):
		c.Numbering = pgrewrite.Serial
	}
	oid, _ := strconv.Atoi(row[attTypeOID])
	r.customTypes = r.customTypes || oid >= firstUserOID
	r.numbered[row[attNumber]] = c
	r.Columns = append(r.Columns, c)
	r.Fields = append(r.Fields, pgrewrite.Field{Name: c.Name, Column: c, Default: c.Default, Readable: row[attReadable] == "t"})
}

// complete adds the facts that only a fenced table needs.
func (s *Session) complete(r *relation) error {
	keys, err := s.keys(r)
	for _, step := range []struct {
		wanted bool
		run    func() error
	}{
		{r.customTypes, func() error { return s.domains(r) }},
		{r.Partitioned, func() error { return s.leaves(r, keys) }},
		{r.RowSecurity && r.invokerRights, func() error { return s.policies(r) }},
		{r.triggers, func() error { return s.triggers(r) }},
	} {
		if err == nil && step.wanted {
			err = step.run()
		}
	}
	return err
}

// keys returns the keys by OID.
func (s *Session) keys(r *relation) (map[string]*pgrewrite.Key, error) {
	rows, err := s.ask(keyColumns, keyQuery, r.oid)
	keys := map[string]*pgrewrite.Key{}
	for _, row := range rows {
		key := keys[row[keyOID]]
		if key == nil {
			key = &pgrewrite.Key{
				OID: row[keyOID], Name: row[keyName], Predicate: row[keyPredicate],
				NullsEqual: row[keyNullsEqual] == "t", Exclusion: row[keyIsExclusion] == "t",
			}
			keys[row[keyOID]], r.Keys = key, append(r.Keys, key)
		}
		key.Parts = append(key.Parts, pgrewrite.KeyPart{
			Text: row[partText], Column: r.numbered[row[partNumber]], Equals: row[partEquals], Collation: row[partCollation],
		})
	}
	return keys, err
}

func (s *Session) domains(r *relation) error {
	rows, err := s.ask(4, domainQuery, r.oid)
	for _, row := range rows {
		c := r.numbered[row[0]]
		if c == nil {
			continue
		}
		c.Base, c.Exact, c.Default = row[1], row[2], cmp.Or(c.Default, row[3])
		for i, f := range r.Fields {
			if f.Column == c {
				r.Fields[i].Default = cmp.Or(f.Default, c.Default)
			}
		}
	}
	return err
}

func (s *Session) leaves(r *relation, keys map[string]*pgrewrite.Key) error {
	rows, err := s.ask(5, leafQuery, r.oid)
	r.Partitions = map[string]policy.TableName{}
	for _, key := range keys {
		key.Leaves = map[string]string{}
	}
	for _, row := range rows {
		if key := keys[row[0]]; key != nil {
			key.Leaves[row[2]], r.Partitions[row[2]] = row[1], policy.TableName{Schema: row[3], Name: row[4]}
		}
	}
	return err
}

func (s *Session) policies(r *relation) error {
	rows, err := s.ask(3, policyQuery, r.oid)
	if err != nil {
		return err
	}
	condition := policyFor("r", rows)
	r.OnePolicy = condition == policyFor("w", rows)
	// A stored policy may use a schema that the login cannot name. Spelt out, it would fail on every row.
	barred, err := s.ask(1, barredQuery)
	if !slices.ContainsFunc(barred, func(row []string) bool { return strings.Contains(condition, row[0]+".") }) {
		r.ReadPolicy = condition
	}
	return err
}

// policyFor joins the policies for one command as the server does: any permissive one, and every restrictive one.
func policyFor(command string, rows [][]string) string {
	var permissive, restrictive []string
	for _, row := range rows {
		switch {
		case row[2] != command && row[2] != "*":
		case row[0] == "t":
			permissive = append(permissive, "("+row[1]+")")
		default:
			restrictive = append(restrictive, " AND ("+row[1]+")")
		}
	}
	return "(" + cmp.Or(strings.Join(permissive, " OR "), "false") + ")" + strings.Join(restrictive, "")
}
