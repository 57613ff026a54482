package sqlitecatalog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Query runs one SELECT that has no parameters. Every value that the queries here return is text, and none is NULL.
type Query func(sql string) (rows [][]string, err error)

// A VersionError says that SQLite is too old. Before 3.40, a guard's error can leave a batch's earlier rows written.
type VersionError struct{ Version string }

func (e *VersionError) Error() string {
	return "fenceproxy needs SQLite 3.40 or later, and this is " + e.Version
}

// CheckVersion returns a *VersionError if SQLite is too old.
func CheckVersion(query Query) error {
	rows, err := ask(query, "SELECT sqlite_version()", 1)
	if err != nil {
		return err
	}
	if len(rows) != 1 {
		return fmt.Errorf("sqlite_version() gave %d rows", len(rows))
	}
	return checkVersion(rows[0][0])
}

func checkVersion(version string) error {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	if err != nil || slices.Compare([]int{major, minor}, []int{3, 40}) < 0 {
		return &VersionError{version}
	}
	return nil
}

func ask(query Query, sql string, width int) ([][]string, error) {
	rows, err := query(sql)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(rows, func(row []string) bool { return len(row) != width }) {
		return nil, fmt.Errorf("the catalog gave a row that does not have %d values", width)
	}
	return rows, nil
}

// List names the tables and views of every schema, but for SQLite's own and those that back a virtual table.
func List(query Query) ([]policy.TableName, error) {
	rows, err := ask(query, `SELECT schema, name FROM pragma_table_list WHERE type <> 'shadow' AND substr(name, 1, 7) <> 'sqlite_' ORDER BY 1, 2`, 2)
	var names []policy.TableName
	for _, row := range rows {
		names = append(names, policy.TableName{Schema: row[0], Name: row[1]})
	}
	return names, err
}

// Read returns the facts about the table that a statement means by the name, or nil if there is none. It asks two queries.
func Read(query Query, name policy.TableName) (*Table, error) {
	found, err := resolve(query, name)
	if err != nil || found.Name == "" {
		return nil, err
	}
	rows, err := ask(query, factsSQL(found), factsWidth)
	if err != nil {
		return nil, err
	}
	facts := map[string][][]string{}
	for _, row := range rows {
		facts[row[0]] = append(facts[row[0]], row[1:])
	}
	if len(facts["table"]) != 1 {
		// Another connection has dropped it since the first query.
		return nil, nil
	}
	return build(found, facts)
}

// resolve looks for a bare name as SQLite does: in temp, in main, and then in each attached database.
func resolve(query Query, name policy.TableName) (found policy.TableName, err error) {
	rows, err := ask(query, "SELECT schema, name, sqlite_version() FROM pragma_table_list("+sqlitelex.QuoteString(name.Name)+")", 3)
	if err != nil {
		// Before 3.37 there is no pragma_table_list.
		if strings.Contains(err.Error(), "pragma_table_list") {
			tooOld := CheckVersion(query)
			if tooOld != nil {
				return found, tooOld
			}
		}
		return found, err
	}
	for _, row := range rows {
		first := name.Schema == "" && (found.Name == "" || row[0] == "temp")
		if first || sqlitelex.SameName(row[0], name.Schema) {
			found = policy.TableName{Schema: row[0], Name: row[1]}
			err = checkVersion(row[2])
		}
	}
	return found, err
}

// SchemaTable spells the sqlite_schema of a table's database. No CTE can stand in for a qualified name.
func SchemaTable(name policy.TableName) string {
	return sqlitelex.QuoteName(name.Schema) + ".sqlite_master"
}

// FingerprintSQL is an expression whose value changes with the table's definition, unique indexes and triggers.
// Unlike schema_version it ignores other tables, and no rollback can bring an old value back with a new meaning.
func FingerprintSQL(name policy.TableName) string {
	return "(SELECT group_concat(sql, ';') FROM " + SchemaTable(name) + " WHERE tbl_name = " + sqlitelex.QuoteString(name.Name) +
		" COLLATE NOCASE AND substr(sql, 1, 12) <> 'CREATE INDEX')"
}

const factsWidth = 7

// factsTemplate is one statement, so that all its rows are of one moment. The first value says what a row describes.
// A pragma takes its schema as the last argument; a qualifier before its name would be ignored.
const factsTemplate = `SELECT 'table', l.type, '' || l.wr, '' || l.strict, '' || s.rowid, s.sql, {fingerprint}
FROM pragma_table_list({table}) l, {objects} s WHERE l.schema = {schema} AND s.name = {table} AND s.type IN ('table', 'view')
UNION ALL SELECT 'column', name, type, '' || "notnull", coalesce(dflt_value, ''), '' || pk, '' || hidden
FROM pragma_table_xinfo({table}, {schema})
UNION ALL SELECT 'part', l.name, l.origin, coalesce(x.name, ''), '' || x.cid, x.coll, '' || l.partial
FROM pragma_index_list({table}, {schema}) l CROSS JOIN pragma_index_xinfo(l.name, {schema}) x WHERE l."unique" AND x."key"
UNION ALL SELECT 'reference', '' || id, "table", "from", coalesce("to", ''), '', ''
FROM pragma_foreign_key_list({table}, {schema})
UNION ALL SELECT type, name, sql, '', '', '', '' FROM {objects}
WHERE type IN ('index', 'trigger') AND tbl_name = {table} COLLATE NOCASE AND sql IS NOT NULL
UNION ALL SELECT type, name, sql, '', '', '', '' FROM sqlite_temp_master
WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE AND {schema} <> 'temp'`

func factsSQL(name policy.TableName) string {
	return strings.NewReplacer(
		"{table}", sqlitelex.QuoteString(name.Name), "{schema}", sqlitelex.QuoteString(name.Schema),
		"{objects}", SchemaTable(name), "{fingerprint}", FingerprintSQL(name),
	).Replace(factsTemplate)
}

// build makes a table of the rows of factsTemplate, grouped by their first value.
func build(name policy.TableName, facts map[string][][]string) (*Table, error) {
	row := facts["table"][0]
	withoutRowid, strict := row[1] == "1", row[2] == "1"
	t := &Table{Name: name, SchemaRow: row[3], SQL: row[4], Fingerprint: row[5], byName: map[string]rewrite.ColumnID{}}
	switch row[0] {
	case "view":
		t.Type = View
	case "virtual":
		t.Type = Virtual
	}
	_, err := strconv.ParseInt(t.SchemaRow, 10, 64)
	if err != nil || len(facts["column"]) == 0 {
		return nil, fmt.Errorf("the catalog does not describe %s", name.Name)
	}
	t.addColumns(facts["column"], strict)
	if t.Type != View && !withoutRowid {
		indexedPrimaryKey := slices.ContainsFunc(facts["part"], func(part []string) bool { return part[1] == "pk" })
		t.addRowid(indexedPrimaryKey)
	}
	t.addForeignKeys(facts["reference"])
	for _, trigger := range facts["trigger"] {
		t.Triggers = append(t.Triggers, trigger[1])
	}
	if t.Type != Ordinary {
		return t, nil
	}
	err = t.addIndexes(facts["part"], facts["index"])
	if err != nil {
		return nil, err
	}
	return t, t.readDefinition()
}

func (t *Table) addColumns(rows [][]string, strict bool) {
	for id, row := range rows {
		primary, _ := strconv.Atoi(row[4]) // The query spells an integer.
		column := Column{
			Name: row[0], Affinity: affinityOf(row[1], strict), Collation: binary,
			NotNull: row[2] == "1", Default: defaultOf(row[3]), Hidden: row[5] != "0", primary: primary,
		}
		// 2 is VIRTUAL and 3 is STORED. readDefinition fills the expression in.
		if row[5] == "2" || row[5] == "3" {
			column.Generated = &Expr{}
		}
		t.Columns = append(t.Columns, column)
		t.byName[sqlitelex.Fold(column.Name)] = rewrite.ColumnID(id)
	}
}

// addRowid gives the rowid its column, its names and its key. A primary key with no index of its own is the rowid.
func (t *Table) addRowid(indexedPrimaryKey bool) {
	names := slices.DeleteFunc([]string{"rowid", "_rowid_", "oid"}, func(name string) bool { return t.Column(name) != rewrite.NoColumn })
	id := rewrite.ColumnID(slices.IndexFunc(t.Columns, func(c Column) bool { return c.primary > 0 }))
	aliased := id != rewrite.NoColumn && !indexedPrimaryKey && t.Type == Ordinary
	if !aliased && len(names) == 0 {
		return
	}
	if !aliased {
		id = rewrite.ColumnID(len(t.Columns))
		t.Columns = append(t.Columns, Column{Name: names[0], Affinity: Numeric, Collation: binary, Hidden: true})
	}
	// SQLite numbers a row that gives its rowid no value, whatever default the column has.
	t.Columns[id].Rowid, t.Columns[id].Default = true, ""
	for _, name := range names {
		t.byName[name] = id
	}
	t.Keys = append(t.Keys, Key{Primary: aliased, Parts: []Part{{Column: id, Collation: binary}}, constraint: aliased})
}

func (t *Table) addIndexes(parts, definitions [][]string) error {
	sqlOf := map[string]string{}
	for _, row := range definitions {
		sqlOf[row[0]] = row[1]
	}
	for len(parts) > 0 {
		index, origin, partial := parts[0][0], parts[0][1], parts[0][5] == "1"
		key := Key{Index: index, Primary: origin == "pk", constraint: origin != "c"}
		for ; len(parts) > 0 && parts[0][0] == index; parts = parts[1:] {
			part := Part{Column: rewrite.NoColumn, Collation: sqlitelex.Fold(parts[0][4])}
			// The column id of an expression is -2.
			if parts[0][3] != "-2" {
				part.Column = t.Column(parts[0][2])
			}
			key.Parts = append(key.Parts, part)
		}
		computed := slices.ContainsFunc(key.Parts, func(part Part) bool { return part.Column == rewrite.NoColumn })
		if (computed || partial) && !t.readIndex(&key, sqlOf[index], partial) {
			return fmt.Errorf("the definition of the index %s cannot be read", index)
		}
		t.Keys = append(t.Keys, key)
	}
	return nil
}

func (t *Table) addForeignKeys(rows [][]string) {
	for i, row := range rows {
		if i == 0 || rows[i-1][0] != row[0] {
			t.ForeignKeys = append(t.ForeignKeys, rewrite.ForeignKey{Parent: policy.TableName{Schema: t.Name.Schema, Name: row[1]}})
		}
		key := &t.ForeignKeys[len(t.ForeignKeys)-1]
		key.Columns = append(key.Columns, row[2])
		if row[3] != "" {
			key.Key = append(key.Key, row[3])
		}
	}
	// SQLite lists them from the last that was declared.
	slices.Reverse(t.ForeignKeys)
}
