package mysqlwire

import (
	"iter"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// The kinds of change that session tracking reports.
const (
	trackVariable        = 0
	trackGTIDs           = 3
	trackCharacteristics = 4
	trackTransaction     = 5
)

// eachChange yields the kind and the data of each tracked change.
func (ok *OK) eachChange() iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		all := decoder{rest: ok.changes}
		for d := (decoder{rest: all.counted()}); len(d.rest) > 0; {
			kind := byte(d.fixed(1))
			data := d.counted()
			if d.bad || !yield(kind, data) {
				return
			}
		}
	}
}

// Autocommitted turns the OK of a statement that ran in a transaction into the one that it would have got in autocommit.
// commit is the OK of the SET autocommit = 1 that ended the transaction. Its GTID is kept, and the transaction leaves no other trace.
func (ok *OK) Autocommitted(commit *OK) {
	var changes []byte
	for kind, data := range ok.eachChange() {
		if kind != trackCharacteristics && kind != trackTransaction {
			changes = appendCounted(append(changes, kind), string(data))
		}
	}
	for kind, data := range commit.eachChange() {
		variable := decoder{rest: data}
		// MariaDB reports the GTID as its variable last_gtid.
		if kind == trackGTIDs || kind == trackVariable && string(variable.counted()) != "autocommit" {
			changes = appendCounted(append(changes, kind), string(data))
		}
	}
	const transaction = StatusInTransaction | StatusAutocommit | mysql.SERVER_STATUS_IN_TRANS_READONLY
	const stateChanged = 1 << 14
	ok.Status = ok.Status&^(transaction|stateChanged) | commit.Status&transaction
	ok.changes = nil
	if len(changes) > 0 && !ok.oldEOF {
		ok.Status |= stateChanged
		ok.changes = appendCounted(nil, string(changes))
	}
}
