package mysqlcatalog

import (
	"fmt"
	"strings"
	"testing"
)

// TestDefinitions reads the rarer syntax of CREATE TABLE, with no listing to help.
func TestDefinitions(t *testing.T) {
	for _, c := range []struct{ sql, columns, keys string }{
		{
			"CREATE TABLE `t` (`a` int(11) NOT NULL DEFAULT 0 INVISIBLE, `b` text /*M!100301 COMPRESSED*/ CHARACTER SET latin1 DEFAULT NULL," +
				" `c` datetime /* mariadb-5.3 */ DEFAULT NULL, `d` date NOT NULL, PERIOD FOR `p` (`c`, `d`)," +
				" UNIQUE KEY `k` (`a`,`p` WITHOUT OVERLAPS), UNIQUE KEY `h` (`b`) USING HASH) ENGINE=InnoDB DEFAULT CHARSET=utf8",
			"a/ b/latin1 c/ d/", "[{k [{a 0} { 0}]} {h [{b 0}]}]",
		},
		{
			"CREATE TABLE t (`key` varchar(9) COMMENT 'a, b) \\' UNIQUE', period char(1), PRIMARY KEY (`key`(3) DESC)," +
				" CONSTRAINT f FOREIGN KEY (period) REFERENCES u (id)) ENGINE=InnoDB DEFAULT CHARSET=latin1" +
				" /*!50100 PARTITION BY KEY () (PARTITION p ENGINE = MyISAM) */",
			"key/latin1 period/latin1", "[{PRIMARY [{key 3}]}]",
		},
	} {
		var table Table
		table.decodeDefinition(c.sql, Session{}.printed())
		var columns []string
		for _, column := range table.Columns {
			columns = append(columns, column.Name+"/"+column.Charset)
		}
		if strings.Join(columns, " ") != c.columns || fmt.Sprint(table.Keys) != c.keys || !table.Transactional {
			t.Errorf("%s\nhas the columns %v and the keys %v; transactional: %v", c.sql, columns, table.Keys, table.Transactional)
		}
	}
}
