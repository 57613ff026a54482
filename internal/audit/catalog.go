// Package audit reads a database's catalog, and says where its tenants are
// exposed to one another and where a policy misses its mark. It reads no rows
// of the app's, and changes nothing.
package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Catalog is what one login can see of a database.
type Catalog struct {
	tables []*table // and views, in order of name
	byName map[policy.TableName]*table
	// byFoldedName has each table under its name in lower case.
	byFoldedName map[policy.TableName]*table
	routines     []routine
	logins       []string // nil if the login may not list them
	// mergesByAnyKey is set where an upsert may name no key, so that conflict_key applies.
	mergesByAnyKey bool
	// schemasAreDatabases is set where the schema in a name is the database, which differs between copies.
	schemasAreDatabases bool
}

type table struct {
	name    policy.TableName
	columns []column
	keys    []key
	// foreignKeys are those that the schema declares.
	foreignKeys []foreignKey
	// blindWriters is not known on SQLite, which has no grants.
	blindWriters []blindWriter

	root             policy.TableName // of a partition
	nonTransactional string           // its engine, if that has no transactions

	// undescribed is the server's error, if it could not list the columns.
	undescribed string

	view, insertable bool
	reads            []policy.TableName
	unreadable       bool // the login may not see the view's definition
}

type column struct {
	name      string
	nullable  bool
	foldsCase string // the type or collation that ignores letter case
	idType    bool   // its type is an integer or a UUID
	surrogate bool   // the server picks its value: by a counter, a sequence or a random default
}

// A key is a unique key.
type key struct {
	name    string
	parts   []keyPart
	primary bool
}

type keyPart struct {
	text   string // as a DBA would write it
	column string // empty for an expression
	// inexact is set if two rows can collide on the part while their columns differ, as with a prefix.
	inexact bool
}

// isOver reports whether the key has exactly those columns, in any order.
func (k key) isOver(columns []string) bool {
	for _, part := range k.parts {
		if !containsFold(columns, part.column) {
			return false
		}
	}
	return len(k.parts) == len(columns)
}

func (k key) String() string {
	var parts []string
	for _, part := range k.parts {
		parts = append(parts, part.text)
	}
	return k.name + " (" + strings.Join(parts, ", ") + ")"
}

type foreignKey struct {
	name string
	rewrite.ForeignKey
}

type routine struct {
	kind, name string
	body       string // empty if the login may not see it
}

// A Reader reads a catalog, in one dialect.
type Reader func(context.Context, *dbconn.Conn) (*Catalog, error)

func read(ctx context.Context, conn *dbconn.Conn, fill func(*Catalog, *reader) error) (*Catalog, error) {
	c := &Catalog{byName: map[policy.TableName]*table{}, byFoldedName: map[policy.TableName]*table{}}
	err := fill(c, &reader{ctx: ctx, conn: conn})
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	slices.SortFunc(c.tables, func(a, b *table) int { return strings.Compare(a.name.String(), b.name.String()) })
	return c, nil
}

// A reader runs queries until one fails.
type reader struct {
	ctx  context.Context
	conn *dbconn.Conn
	err  error
}

func (r *reader) rows(query string) (rows [][]string) {
	if r.err == nil {
		rows, r.err = r.conn.Rows(r.ctx, query)
	}
	return rows
}

func (c *Catalog) addTable(t *table) {
	c.tables = append(c.tables, t)
	c.byName[t.name] = t
	c.byFoldedName[folded(t.name)] = t
}

func folded(name policy.TableName) policy.TableName {
	return policy.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
}

// tableOf returns the table that a row's first two values name. For one that was
// created after the tables were listed, it returns a table that the audit does not look at.
func (c *Catalog) tableOf(row []string) *table {
	if t := c.byName[policy.TableName{Schema: row[0], Name: row[1]}]; t != nil {
		return t
	}
	return new(table)
}

// addKeyPart takes a key's parts in order, one key after the other.
func (t *table) addKeyPart(name string, primary bool, part keyPart) {
	if len(t.keys) == 0 || t.keys[len(t.keys)-1].name != name {
		t.keys = append(t.keys, key{name: name, primary: primary})
	}
	last := &t.keys[len(t.keys)-1]
	last.parts = append(last.parts, part)
}

// addForeignKeyPart takes a row of the key's name, a column, and the schema, table and column that it refers to.
// A key's parts come in order, one key after the other.
func (t *table) addForeignKeyPart(row []string) {
	if len(t.foreignKeys) == 0 || t.foreignKeys[len(t.foreignKeys)-1].name != row[0] {
		parent := policy.TableName{Schema: row[2], Name: row[3]}
		t.foreignKeys = append(t.foreignKeys, foreignKey{row[0], rewrite.ForeignKey{Parent: parent}})
	}
	last := &t.foreignKeys[len(t.foreignKeys)-1]
	last.Columns = append(last.Columns, row[1])
	last.Key = append(last.Key, row[4])
}

func (t *table) partition() bool { return t.root != policy.TableName{} }

func (t *table) columnNames() []string {
	var names []string
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return names
}

// bases returns the tables under a view, through any other views.
func (c *Catalog) bases(view *table) (tables []*table) {
	seen := []*table{view}
	for i := 0; i < len(seen); i++ {
		for _, name := range seen[i].reads {
			if t := c.byName[name]; t != nil && !slices.Contains(seen, t) {
				seen = append(seen, t)
			}
		}
	}
	return slices.DeleteFunc(seen, func(t *table) bool { return t.view })
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}
