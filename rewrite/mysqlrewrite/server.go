package mysqlrewrite

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// showGeneratedKey, when it is off, makes MySQL leave a generated primary key out of all that it shows of a table.
const showGeneratedKey = "show_gipk_in_create_table_and_information_schema"

// ReadSettings asks a session for its settings, its account and its roles, and finds out which server it is.
//
// MariaDB can be started with any version string, and an intermediary can change the greeting. So the server's own
// lexer is the witness: only MariaDB runs /*M! comments, and only those that name its version or an earlier one.
// presumed is a version string, such as the greeting's or that of an earlier ServerVersion. If it is right, one query is enough.
func ReadSettings(ask Querier, presumed string) (*Settings, error) {
	version, _ := parseVersion(presumed)
	row, err := firstRow(ask, sessionQuery(version, strings.Contains(presumed, "TiDB")), 11)
	if err != nil {
		return nil, err
	}
	// The gates that ran are none on MySQL. On MariaDB they are two, unless the version is another.
	gates := row[10]
	if gates != "0" && gates != "2" {
		version, err = findMariaDBVersion(ask)
		if err != nil {
			return nil, err
		}
	}
	if gates != "0" {
		row[0] = formatVersion(version) + "-MariaDB"
	}
	s, err := ParseSettings(row[:7])
	if err != nil {
		return nil, err
	}
	s.account, s.role, s.hidesGeneratedKey = row[7], row[8], row[9] == "0"
	return s, nil
}

// sessionQuery is SettingsQuery with four more values. TiDB would run the comment that is meant for MySQL 8.0.30.
func sessionQuery(version int, tidb bool) string {
	generatedKey := "1 /*!80030 AND @@" + showGeneratedKey + " */"
	if tidb {
		generatedKey = "1"
	}
	return strings.TrimSuffix(SettingsQuery, " LIMIT 1") + ", CAST(CURRENT_USER() AS BINARY)" +
		", CAST(COALESCE(/*M!100005 CURRENT_ROLE(), */ /*!80000 CURRENT_ROLE(), */ NULL) AS BINARY)" +
		", CAST(" + generatedKey + " AS BINARY), CAST(0 /*M! +1 */" + gate(version) + gate(version+1) + " AS BINARY) LIMIT 1"
}

// gate adds one to a sum if the server is MariaDB of that version or a later one.
func gate(version int) string { return fmt.Sprintf(" /*M!%06d +1 */", version) }

// findMariaDBVersion counts the gates that the server passes: for the major version, then the minor one, then the patch.
func findMariaDBVersion(ask Querier) (version int, err error) {
	for _, unit := range []int{10000, 100, 1} {
		var sum strings.Builder
		for n := 1; n < 100; n++ {
			sum.WriteString(gate(version + n*unit))
		}
		row, err := firstRow(ask, "SELECT CAST(0"+sum.String()+" AS BINARY) LIMIT 1", 1)
		if err != nil {
			return 0, err
		}
		passed, err := strconv.Atoi(row[0])
		if err != nil {
			return 0, fmt.Errorf("the server did not tell its version: %w", err)
		}
		version += passed * unit
	}
	return version, nil
}

func firstRow(ask Querier, sql string, width int) ([]string, error) {
	rows, err := ask(sql)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || len(rows[0]) != width {
		return nil, mysqlcatalog.ErrCutShort
	}
	return rows[0], nil
}

// ServerVersion names the server's release, as in "8.4.2" or "10.11.6-MariaDB".
func (s *Settings) ServerVersion() string {
	version := formatVersion(s.dialect.Version)
	switch {
	case s.dialect.MariaDB:
		return version + "-MariaDB"
	case s.dialect.TiDB:
		return version + "-TiDB"
	}
	return version
}

// parseVersion returns 80402 for a string that starts with 8.4.2, as executable comments spell it.
func parseVersion(text string) (int, error) {
	var major, minor, patch int
	_, err := fmt.Sscanf(text, "%d.%d.%d", &major, &minor, &patch)
	if err != nil {
		return 0, fmt.Errorf("the server's version is %q: %w", text, err)
	}
	return major*10000 + minor*100 + patch, nil
}

func formatVersion(version int) string {
	return fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
}

// GuessSettings stands in for the settings of a session that has not been asked, on the newest server of its kind.
func GuessSettings(mariaDB, noBackslashEscapes bool) *Settings {
	return &Settings{dialect: mysqllex.Dialect{MariaDB: mariaDB, Version: math.MaxInt, NoBackslash: noBackslashEscapes}}
}
