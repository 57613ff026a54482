// Package mysqlcatalog asks a MySQL or MariaDB server about a table, and decodes the answers. The caller runs the queries.
package mysqlcatalog

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A Querier runs one query in the session that will run the upsert, under Settings.ForCatalog,
// and returns its rows as text, with NULL as the empty string. If the server refuses the query
// for want of a privilege, the error wraps ErrDenied.
type Querier func(sql string) ([][]string, error)

// ErrDenied marks a catalog query that the login may not run.
var ErrDenied = errors.New("access denied")

// maxViewDepth bounds the views that Lookup follows from one name.
const maxViewDepth = 16

// Lookup asks the server about a table. It uses SHOW, since information_schema leaves out temporary tables.
func Lookup(ask Querier, name policy.TableName) (*Table, error) { return lookup(ask, name, 0) }

func Qualified(name policy.TableName) string {
	if name.Schema == "" {
		return mysqllex.QuoteName(name.Name)
	}
	return mysqllex.QuoteName(name.Schema) + "." + mysqllex.QuoteName(name.Name)
}

func lookup(ask Querier, name policy.TableName, depth int) (*Table, error) {
	t := &Table{Names: []policy.TableName{name}}
	rows, err := ask("SHOW FULL COLUMNS FROM " + Qualified(name))
	if err != nil {
		return nil, err
	}
	if err := t.decodeColumns(rows); err != nil {
		return nil, err
	}
	t.Stored = t.Columns
	rows, err = ask("SHOW CREATE TABLE " + Qualified(name))
	switch {
	case errors.Is(err, ErrDenied):
		err = t.guessDefinition(ask)
	case err != nil:
	case len(rows) != 1 || len(rows[0]) < 2:
		err = errors.New("SHOW CREATE TABLE gave no definition")
	case len(rows[0]) > 2: // a view's has its character set and collation too
		t.View = true
		return t, t.followView(ask, rows[0][1], depth)
	default:
		t.decodeDefinition(rows[0][1])
		t.Stored = t.Columns
	}
	if err != nil || t.Sealed {
		return t, err
	}
	if rows, err = ask("SHOW INDEX FROM " + Qualified(name)); err != nil && !errors.Is(err, ErrDenied) {
		return nil, err
	}
	return t, t.decodeKeys(rows)
}

func (t *Table) decodeColumns(rows [][]string) error {
	for _, row := range rows {
		if len(row) < 8 {
			return errors.New("SHOW FULL COLUMNS gave a short row")
		}
		extra := strings.ToLower(row[6])
		c := Column{
			Name: row[0], StoredName: row[0], Class: classOf(row[1]), Collation: row[2], Nullable: row[3] == "YES",
			Blob:      strings.Contains(row[1], "text") || strings.Contains(row[1], "blob"),
			Auto:      strings.Contains(extra, "auto_increment"),
			Generated: strings.Contains(extra, " generated") || strings.Contains(extra, "row "),
			Invisible: strings.Contains(extra, "invisible"),
			OnUpdate:  strings.Contains(extra, "on update"),
			Readable:  row[7] == "" || strings.Contains(row[7], "select"),
			Writable:  row[7] == "" || strings.Contains(row[7], "update"),
		}
		if strings.ContainsFunc(c.Collation, func(r rune) bool { return r >= 0x80 || !mysqllex.IsWordByte(byte(r)) }) {
			return fmt.Errorf("the server reports the collation %q", c.Collation)
		}
		if row[5] != "" {
			c.Default = string(mysqllex.AppendString(nil, row[5]))
		}
		t.Columns = append(t.Columns, c)
	}
	if len(t.Columns) == 0 {
		return fmt.Errorf("%w: SHOW FULL COLUMNS gave no column", ErrDenied)
	}
	return nil
}

func classOf(sqlType string) Class {
	name, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(sqlType), "(", " "), " ")
	switch name {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return ClassInteger
	case "decimal":
		return ClassDecimal
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return ClassText
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return ClassBinary
	case "date", "datetime", "timestamp":
		return ClassTime
	}
	return ClassOther
}

func (t *Table) decodeKeys(rows [][]string) error {
	for _, row := range rows {
		if len(row) < 8 {
			return errors.New("SHOW INDEX gave a short row")
		}
		if row[1] != "0" {
			continue
		}
		if len(t.Keys) == 0 || t.Keys[len(t.Keys)-1].Name != row[2] {
			t.Keys = append(t.Keys, Key{Name: row[2]})
		}
		k := &t.Keys[len(t.Keys)-1]
		prefix, _ := strconv.Atoi(row[7]) // NULL for a whole column
		part := KeyPart{Prefix: prefix}
		if c := t.column(row[4]); c != nil {
			part.Column = c.Name
		}
		k.Parts = append(k.Parts, part)
	}
	return nil
}

// guessDefinition serves a login that may not see the definition: one with column grants, or without SHOW VIEW.
func (t *Table) guessDefinition(ask Querier) error {
	name := t.Names[0]
	rows, err := ask("SELECT TABLE_TYPE, ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = " +
		string(mysqllex.AppendString(nil, name.Schema)) + " AND TABLE_NAME = " + string(mysqllex.AppendString(nil, name.Name)))
	if err != nil {
		return err
	}
	if t.Sealed = len(rows) != 1 || len(rows[0]) < 2 || rows[0][0] == "VIEW"; t.Sealed {
		t.View = true
		return nil
	}
	t.Transactional = rollsBack(rows[0][1])
	_, err = ask("SELECT * FROM " + Qualified(name) + " LIMIT 0")
	if t.Partial = errors.Is(err, ErrDenied); t.Partial {
		return nil
	}
	return err
}

func rollsBack(engine string) bool {
	return slices.Contains([]string{"innodb", "rocksdb", "tokudb"}, strings.ToLower(engine))
}
