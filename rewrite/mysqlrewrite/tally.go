package mysqlrewrite

import (
	"strconv"
	"strings"
)

// A trigger or a stored function may not write to the table of the statement that runs it. It may write to a parent,
// though, and a foreign key then deletes or changes rows of that table without the server counting them. Such a row
// must not pass in a Proof for one that the REPLACE has deleted. The session's status counters show whether that can
// have happened. Unlike a list of triggers they need no privilege, and do not come from a snapshot.

const (
	tallyQuery = "SHOW SESSION STATUS WHERE Variable_name IN ('Com_delete', 'Com_delete_multi', 'Com_insert', 'Com_insert_select'," +
		" 'Com_replace', 'Com_replace_select', 'Com_update', 'Com_update_multi', 'Handler_delete', 'Handler_update')"
	tallyRows = 10
)

// TallyQuery asks for the tallies of a Proof. It is empty if the table needs none.
func (t *Target) TallyQuery() string {
	if !t.table.FollowsParents() {
		return ""
	}
	return tallyQuery
}

// A tally counts a session's writes, those of triggers and functions too.
type tally struct {
	statements uint64 // that write
	rows       uint64 // that were deleted or updated
}

// decodeTally reports false if a row of tallyQuery is missing or cannot be read.
func decodeTally(rows [][]string) (t tally, whole bool) {
	for _, row := range rows {
		if len(row) != 2 {
			return t, false
		}
		count, err := strconv.ParseUint(row[1], 10, 64)
		if err != nil {
			return t, false
		}
		if strings.HasPrefix(row[0], "Com_") {
			t.statements += count
		} else {
			t.rows += count
		}
	}
	return t, len(rows) == tallyRows
}

// rulesOutCascades reports whether the REPLACE has run no other statement that writes, or none that deleted or updated a row.
func (proof *Proof) rulesOutCascades(deletions uint64) bool {
	before, beforeWhole := decodeTally(proof.TallyBefore)
	after, afterWhole := decodeTally(proof.TallyAfter)
	if !beforeWhole || !afterWhole {
		return false
	}
	return after.statements == before.statements+1 || after.rows == before.rows+deletions
}
