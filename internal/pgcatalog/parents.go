package pgcatalog

import (
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// foreignKeyQuery takes a schema and a name, and gives a row for each column of each foreign key.
// It leaves out the copies that the server makes of a key for each partition of the parent.
var foreignKeyQuery = qualified(`SELECT f.oid, (SELECT nspname FROM pg_namespace WHERE oid = p.relnamespace), p.relname,
 (SELECT attname FROM pg_attribute WHERE attrelid = f.conrelid AND attnum = f.conkey[k]),
 (SELECT attname FROM pg_attribute WHERE attrelid = f.confrelid AND attnum = f.confkey[k])
FROM pg_constraint f JOIN pg_class p ON p.oid = f.confrelid, generate_series(1, 32) k
WHERE f.contype = 'f' AND f.conkey[k] IS NOT NULL
 AND f.conrelid = (SELECT oid FROM pg_class WHERE relname = $2::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::name))
 AND NOT EXISTS (SELECT FROM pg_constraint o WHERE o.oid = f.conparentid AND o.conrelid = f.conrelid)
ORDER BY f.oid, k`)

// The columns of foreignKeyQuery.
const (
	foreignOID = iota
	foreignSchema
	foreignTable
	foreignColumn
	foreignKeyColumn
	foreignColumns
)

// spellingQuery takes a schema and a name in any letter case, and gives the catalog's spelling.
var spellingQuery = qualified(`SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(n.nspname::text) = lower($1::text) AND lower(c.relname::text) = lower($2::text) ORDER BY c.oid`)

// relatives is the pgrewrite.Relatives for one Fetch. It asks each question once.
type relatives struct {
	*Lookup
	keys    map[policy.TableName][]rewrite.ForeignKey
	parents map[policy.TableName]*relation
}

func (l *Lookup) relatives() *relatives {
	return &relatives{Lookup: l, keys: map[policy.TableName][]rewrite.ForeignKey{}, parents: map[policy.TableName]*relation{}}
}

func (r *relatives) ForeignKeys(table *pgrewrite.Table) ([]rewrite.ForeignKey, error) {
	keys, known := r.keys[table.Stored]
	if known {
		return keys, nil
	}
	var asking round
	query := asking.add(foreignColumns, forVersion(foreignKeyQuery, r.head.version()), table.Stored.Schema, table.Stored.Name)
	err := asking.ask(r.Server)
	for i, row := range query.Rows {
		if i == 0 || row[foreignOID] != query.Rows[i-1][foreignOID] {
			keys = append(keys, rewrite.ForeignKey{Parent: policy.TableName{Schema: row[foreignSchema], Name: row[foreignTable]}})
		}
		key := &keys[len(keys)-1]
		key.Columns = append(key.Columns, row[foreignColumn])
		key.Key = append(key.Key, row[foreignKeyColumn])
	}
	r.keys[table.Stored] = keys
	return keys, err
}

func (r *relatives) Table(name policy.TableName) (*pgrewrite.Table, error) {
	parent, known := r.parents[name]
	if !known {
		var err error
		parent, err = r.readParent(name)
		if err != nil {
			return nil, err
		}
		r.parents[name] = parent
	}
	if parent == nil {
		return nil, nil
	}
	return &parent.Table, nil
}

// readParent returns nil if there is no such relation.
func (r *relatives) readParent(name policy.TableName) (*relation, error) {
	h, err := r.askHeadInAnyCase(name)
	if err != nil || h == nil {
		return nil, err
	}
	parent, err := r.relation(h, 0)
	if err != nil || parent == nil {
		return nil, err
	}
	if !h.is(relNameable) {
		parent.byRole = true
		for i := range parent.Fields {
			parent.Fields[i].Readable = false
		}
	}
	return parent, r.complete(parent)
}

func (l *Lookup) askHeadInAnyCase(name policy.TableName) (head, error) {
	h, err := l.askHead(name)
	if err != nil || h != nil {
		return h, err
	}
	var asking round
	spellings := asking.add(2, spellingQuery, name.Schema, name.Name)
	err = asking.ask(l.Server)
	if len(spellings.Rows) == 0 {
		return nil, err
	}
	return l.askHead(policy.TableName{Schema: spellings.Rows[0][0], Name: spellings.Rows[0][1]})
}

// addTo makes a child's facts as short-lived as those of its ancestors, and counts their size.
func (r *relatives) addTo(child *relation) {
	for _, parent := range r.parents {
		if parent != nil {
			child.byRole = child.byRole || parent.byRole
			child.redefined = child.redefined || parent.redefined
			child.parentsSize += parent.size()
		}
	}
}
