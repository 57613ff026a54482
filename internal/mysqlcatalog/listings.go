package mysqlcatalog

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// decodeColumns reads the rows of SHOW FULL COLUMNS.
func (t *Table) decodeColumns(rows [][]string) error {
	for _, row := range rows {
		if len(row) < 8 {
			return errors.New("SHOW FULL COLUMNS gave a short row")
		}
		extra := strings.ToLower(row[6])
		c := Column{
			Name: row[0], StoredName: row[0], Class: classOf(row[1]), Collation: row[2], Nullable: row[3] == "YES",
			Blob:      isBlob(row[1]),
			Length:    lengthOf(row[1]),
			Auto:      strings.Contains(extra, "auto_increment"),
			Generated: strings.Contains(extra, " generated") || strings.Contains(extra, "row "),
			Invisible: strings.Contains(extra, "invisible"),
			OnUpdate:  strings.Contains(extra, "on update"),
			Readable:  row[7] == "" || strings.Contains(row[7], "select"),
			Writable:  row[7] == "" || strings.Contains(row[7], "update"),
		}
		if !isPlainWord(c.Collation) {
			return fmt.Errorf("the server reports the collation %q", c.Collation)
		}
		charset, _, collated := strings.Cut(c.Collation, "_")
		if collated {
			c.Charset = charset
		}
		if row[5] != "" {
			c.Default = mysqllex.QuoteString(row[5])
		}
		t.Columns = append(t.Columns, c)
	}
	if len(t.Columns) == 0 {
		return ErrCutShort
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

// decodeKeys reads the rows of SHOW INDEX.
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
		c := t.column(row[4])
		if c != nil {
			part.Column = c.Name
		}
		k.Parts = append(k.Parts, part)
	}
	return nil
}

// lengthOf returns the length in a type such as varchar(40), or 0 for a type that is no string.
func lengthOf(sqlType string) int {
	name, rest, _ := strings.Cut(sqlType, "(")
	if !strings.HasSuffix(name, "char") && !strings.HasSuffix(name, "binary") {
		return 0
	}
	digits, _, _ := strings.Cut(rest, ")")
	length, _ := strconv.Atoi(digits)
	return length
}

func isBlob(sqlType string) bool {
	name, _, _ := strings.Cut(sqlType, "(")
	return strings.Contains(name, "text") || strings.Contains(name, "blob")
}

// isPlainWord reports whether a name that the server has given can go into SQL with no quotes.
func isPlainWord(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r >= 0x80 || !mysqllex.IsWordByte(byte(r)) })
}

// overlay puts the listed columns in the place of the defined ones. The definition keeps its say on defaults and on
// what a column is generated from. A column that the listing lacks comes last, and is not the login's to use.
func (t *Table) overlay(listed []Column) {
	places := make(map[string]int, len(listed))
	for i, c := range listed {
		places[c.Name] = i
	}
	for _, defined := range t.Columns {
		at, found := places[defined.Name]
		if !found {
			defined.Readable, defined.Writable = false, false
			listed = append(listed, defined)
			continue
		}
		listed[at].Expression, listed[at].Sources = defined.Expression, defined.Sources
		listed[at].ConstantDefault = defined.ConstantDefault
		listed[at].Default = cmp.Or(defined.Default, listed[at].Default)
	}
	t.Columns = listed
	t.setStored(listed)
}
