package apps_test

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// instant matches the ways in which the apps store the time: as SQL does, as 14 digits, and as seconds since 1970.
var instant = regexp.MustCompile(`\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?|\b\d{14}\b|\b\d{10}\b`)

// dump returns a line for each row of a site's database, in order. It leaves out the time, and the tables and
// columns that the pattern matches as table.column.
func (s site) dump(t *testing.T, random *regexp.Regexp) (lines []string) {
	db := s.server.Open(t, s.server.Addr, s.database)
	defer db.Close()
	list := "SELECT table_name, concat('`', table_name, '`') FROM information_schema.tables WHERE table_schema = DATABASE()"
	if s.server.Flavor.Protocol() == policy.Postgres {
		list = "SELECT relname, relid::regclass::text FROM pg_stat_user_tables"
	}
	_, tables := query(t, db, list)
	for _, table := range tables {
		name, quoted := table[0].String, table[1].String
		if random.MatchString(name + ".") {
			continue
		}
		columns, rows := query(t, db, "SELECT * FROM "+quoted)
		for _, row := range rows {
			line := name
			for i, value := range row {
				if value.Valid && !random.MatchString(name+"."+columns[i]) {
					line += fmt.Sprintf(" %s=%q", columns[i], instant.ReplaceAllString(value.String, "TIME"))
				}
			}
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	return lines
}

func query(t *testing.T, db *sql.DB, text string) (columns []string, all [][]sql.NullString) {
	rows, err := db.Query(text)
	check(t, err)
	defer rows.Close()
	columns, err = rows.Columns()
	check(t, err)
	for rows.Next() {
		row := make([]sql.NullString, len(columns))
		targets := make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		check(t, rows.Scan(targets...))
		all = append(all, row)
	}
	check(t, rows.Err())
	return columns, all
}

// difference lists the lines that only one of two dumps has.
func difference(direct, proxied []string) string {
	surplus := map[string]int{}
	for _, line := range direct {
		surplus[line]++
	}
	for _, line := range proxied {
		surplus[line]--
	}
	var lines []string
	for line, count := range surplus {
		switch {
		case count > 0:
			lines = append(lines, fmt.Sprintf("%.400s (directly)", line))
		case count < 0:
			lines = append(lines, fmt.Sprintf("%.400s (through the proxy)", line))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
