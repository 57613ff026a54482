package mysqlcatalog

import (
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// FuzzLookup checks that no answer of a server's crashes the decoders, and that every key part is a column of the table.
func FuzzLookup(f *testing.F) {
	f.Add("CREATE TABLE `t` (`org` int AS (`id` + 1), `id` char(1) DEFAULT 'a''' COMMENT 'b', KEY (`id`)) ENGINE=InnoDB", "bigint", false)
	f.Add("CREATE VIEW `t` AS select `t`.`org` AS `org`,1 AS `id` from `db`.`t` where 1", "text", true)
	f.Fuzz(func(t *testing.T, definition, field string, view bool) {
		table, err := Lookup(func(sql string) ([][]string, error) {
			switch {
			case !strings.HasPrefix(sql, "SHOW CREATE"):
				return [][]string{{"org", field, field, field, "org", field, field, field}, {"id", "0", "k", "", field, "", "", "3"}}, nil
			case view && strings.HasSuffix(sql, "`v`"):
				return [][]string{{"v", definition, "", ""}}, nil
			}
			return [][]string{{"t", definition}}, nil
		}, policy.TableName{Schema: "db", Name: "v"}, Session{})
		if err != nil {
			return
		}
		for _, k := range table.Keys {
			for _, part := range k.Parts {
				if part.Column != "" && table.column(part.Column) == nil {
					t.Fatalf("the key %q has the unknown column %q", k.Name, part.Column)
				}
			}
		}
	})
}
