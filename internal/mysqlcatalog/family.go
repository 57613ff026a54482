package mysqlcatalog

import (
	"cmp"
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// ErrMissing marks a catalog query about a table that is not there.
var ErrMissing = errors.New("no such table")

var errKeysHidden = errors.New("the login cannot see every foreign key")

// A Family is a table with the ancestors that the policy leads to.
type Family struct {
	// Child is the table itself, with its references traced.
	Child *rewrite.Table
	// Facts has the catalog's own account of each table that those references name.
	Facts map[*rewrite.Table]*Table
}

// Trace gives a table that has just been looked up its Family. It does nothing unless the policy fences children.
// charset is as for Neutral.
func (t *Table) Trace(ask Querier, session Session, p *policy.Policy, charset string) error {
	if !rewrite.FencesChildren(p) {
		return nil
	}
	family := &Family{Child: t.Neutral(charset), Facts: map[*rewrite.Table]*Table{}}
	family.add(family.Child, t)
	t.Family = family
	err := rewrite.Trace(family.Child, p, relatives{questions{Session: session, ask: ask}, t})
	if errors.Is(err, errKeysHidden) { // A child that is not traced is opaque.
		t.Family = nil
		return nil
	}
	return err
}

func (f *Family) add(neutral *rewrite.Table, facts *Table) {
	f.Facts[neutral] = facts
	for i, behind := range neutral.Behind {
		f.add(behind, facts.Joined[i])
	}
}

// relatives is the rewrite.Relatives of one child.
type relatives struct {
	questions
	child *Table
}

func (r relatives) ForeignKeys(table *rewrite.Table) ([]rewrite.ForeignKey, error) {
	facts := r.child.Family.Facts[table]
	if facts.foreignKeysKnown {
		return facts.foreignKeys, nil
	}
	return r.listForeignKeys(facts.Names[0])
}

func (r relatives) Table(name policy.TableName) (*rewrite.Table, error) {
	parent, err := r.lookup(name)
	if errors.Is(err, ErrMissing) {
		parent, err = r.lookupInAnyCase(name)
	}
	if errors.Is(err, ErrMissing) || errors.Is(err, ErrDenied) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.child.FromSnapshot = r.child.FromSnapshot || parent.FromSnapshot || parent.Temporary
	if parent.Temporary { // It hides the real parent from this session.
		return nil, nil
	}
	neutral := parent.Neutral(r.child.Family.Child.Charset)
	r.child.Family.add(neutral, parent)
	return neutral, nil
}

// lookupInAnyCase finds a table that the policy spells in another letter case than the server does.
func (q questions) lookupInAnyCase(name policy.TableName) (*Table, error) {
	rows, err := q.listTwice("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE LOWER(TABLE_SCHEMA) = " +
		mysqllex.QuoteString(FoldName(name.Schema)) + " AND LOWER(TABLE_NAME) = " + mysqllex.QuoteString(FoldName(name.Name)))
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) != 2 {
		return nil, ErrMissing
	}
	return q.lookup(policy.TableName{Schema: rows[0][0], Name: rows[0][1]})
}

// listForeignKeys serves a login that may not see the definition.
func (q questions) listForeignKeys(name policy.TableName) (keys []rewrite.ForeignKey, err error) {
	rows, err := q.listTwice("SELECT CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME" +
		" FROM information_schema.KEY_COLUMN_USAGE" + whereTableIs(name) + " ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION")
	if err != nil {
		return nil, err
	}
	constraint := ""
	for _, row := range rows {
		if len(row) != 5 {
			return nil, ErrCutShort
		}
		if row[3] == "" {
			continue
		}
		if len(keys) == 0 || row[0] != constraint {
			constraint = row[0]
			keys = append(keys, rewrite.ForeignKey{Parent: policy.TableName{Schema: row[2], Name: row[3]}})
		}
		key := &keys[len(keys)-1]
		key.Columns, key.Key = append(key.Columns, row[1]), append(key.Key, row[4])
	}
	return keys, q.checkAllListed(name, len(keys))
}

// checkAllListed keeps a hidden foreign key from passing for none. MariaDB lists a key's columns only for a login that
// may write the parent too, but names the constraint anyway. A table with no constraint in sight may have any.
func (q questions) checkAllListed(name policy.TableName, listed int) error {
	rows, err := q.listTwice("SELECT CONSTRAINT_TYPE FROM information_schema.TABLE_CONSTRAINTS" + whereTableIs(name))
	if err != nil {
		return err
	}
	declared := 0
	for _, row := range rows {
		if slices.Contains(row, "FOREIGN KEY") {
			declared++
		}
	}
	if len(rows) == 0 || declared != listed {
		return errKeysHidden
	}
	return nil
}

// decodeConstraint reads a CONSTRAINT of a definition, if that is a foreign key.
func (t *Table) decodeConstraint(c *mysqllex.Cursor) {
	c.Take("constraint")
	takeName(c)
	if !c.Take("foreign") || !c.Take("key") {
		return
	}
	key := rewrite.ForeignKey{Columns: namesInGroup(c)}
	c.Take("references")
	path, _ := c.Path()
	key.Parent = mysqllex.TableName(c.Src, path, "")
	if len(t.Names) > 0 {
		key.Parent.Schema = cmp.Or(key.Parent.Schema, t.Names[0].Schema)
	}
	key.Key = namesInGroup(c)
	t.foreignKeys = append(t.foreignKeys, key)
	if takeActions(c) {
		t.cascadesFrom = append(t.cascadesFrom, key.Parent)
	}
}
