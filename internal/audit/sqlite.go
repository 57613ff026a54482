package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// SQLite is the Reader for SQLite and libSQL. It reads each table as the fence does.
func SQLite(ctx context.Context, conn *dbconn.Conn) (*Catalog, error) {
	return read(ctx, conn, (*Catalog).readSQLite)
}

func (c *Catalog) readSQLite(r *reader) error {
	c.mergesByAnyKey = true
	query := func(sql string) ([][]string, error) { return r.conn.Rows(r.ctx, sql) }
	err := sqlitecatalog.CheckVersion(query)
	if err != nil {
		return err
	}
	names, err := sqlitecatalog.List(query)
	if err != nil {
		return err
	}
	var all []*sqlitecatalog.Table
	for _, name := range names {
		facts, err := sqlitecatalog.Read(query, name)
		// A view over a dropped table, or a virtual table of a module that only the app has, cannot be described.
		if err != nil && strings.Contains(err.Error(), "no such ") {
			c.addTable(&table{name: name, undescribed: err.Error()})
			continue
		}
		if err != nil {
			return err
		}
		if facts != nil {
			all = append(all, facts)
			c.addTable(sqliteTable(facts))
		}
	}
	for _, facts := range all {
		c.linkSQLite(facts, all)
	}
	for _, row := range r.rows("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY name") {
		c.routines = append(c.routines, routine{kind: "trigger", name: "main." + row[0], body: row[1]})
	}
	return r.err
}

func sqliteTable(facts *sqlitecatalog.Table) *table {
	t := &table{name: facts.Name, view: facts.Type == sqlitecatalog.View}
	t.insertable = t.view && slices.ContainsFunc(facts.Triggers, func(trigger string) bool {
		tokens := sqlitelex.Cut(trigger)
		return tokens.Is(tokens.Find(tokens.All(), "instead"), "instead", "of", "insert")
	})
	for _, declared := range facts.Columns {
		if declared.Rowid && declared.Hidden {
			continue
		}
		col := column{name: declared.Name, nullable: !declared.NotNull && !declared.Rowid}
		col.idType = declared.Affinity == sqlitecatalog.Numeric
		col.surrogate = declared.Rowid || picksValue(declared.Default)
		if sqlitelex.SameName(declared.Collation, "NOCASE") {
			col.foldsCase = "collation NOCASE"
		}
		t.columns = append(t.columns, col)
	}
	for _, unique := range facts.Keys {
		name := unique.Index
		if unique.Primary {
			name = "PRIMARY"
		}
		if name == "" { // An app that has no column for the rowid does not pass one on.
			continue
		}
		for _, part := range unique.Parts {
			t.addKeyPart(name, unique.Primary, sqliteKeyPart(facts, part))
		}
	}
	return t
}

func sqliteKeyPart(facts *sqlitecatalog.Table, part sqlitecatalog.Part) keyPart {
	if part.Expr != nil {
		return keyPart{text: part.Expr.SQL}
	}
	declared := facts.Columns[part.Column]
	if sqlitelex.SameName(part.Collation, declared.Collation) || sqlitelex.SameName(part.Collation, "BINARY") || declared.Rowid {
		return keyPart{text: declared.Name, column: declared.Name}
	}
	return keyPart{text: declared.Name + " COLLATE " + strings.ToUpper(part.Collation), column: declared.Name, inexact: true}
}

// linkSQLite adds what a table says of others: its parents and, for a view, the tables that its definition names.
func (c *Catalog) linkSQLite(facts *sqlitecatalog.Table, all []*sqlitecatalog.Table) {
	find := func(name policy.TableName) *sqlitecatalog.Table {
		at := slices.IndexFunc(all, func(other *sqlitecatalog.Table) bool { return sqlitelex.SameName(other.Name.Name, name.Name) })
		if at < 0 {
			return nil
		}
		return all[at]
	}
	t := c.byName[facts.Name]
	for _, declared := range facts.ForeignKeys {
		parent := find(declared.Parent)
		if parent == nil {
			continue
		}
		declared.Parent = parent.Name
		if declared.Key == nil {
			declared.Key = parent.PrimaryKey()
		}
		t.foreignKeys = append(t.foreignKeys, foreignKey{strings.Join(declared.Columns, ","), declared})
	}
	if !t.view {
		return
	}
	tokens := sqlitelex.Cut(facts.SQL)
	for i := range tokens.All().Limit {
		name, _ := tokens.Name(i)
		base := find(policy.TableName{Name: name})
		if base != nil && base != facts {
			t.reads = append(t.reads, base.Name)
		}
	}
}
