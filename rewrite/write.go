package rewrite

// A Write is what a dialect has read of one statement's effect on one table.
type Write struct {
	Kind Kind
	// Named lists the columns to which every sent row gives a value other than DEFAULT.
	Named []ColumnID
	// Assigned lists what a Merge or an Update assigns to a stored row, in the statement's order.
	Assigned []Assignment
	// Reveals is set if the client learns something of the row that is met, as by RETURNING or LAST_INSERT_ID(id).
	Reveals bool

	Route Route
	// Keys lists the keys that the conflict target can stand for, if the Route is ByNamedKey.
	Keys []Key
	// Target holds the stored columns that the conflict target itself lists. Whatever key the server takes for it has them.
	Target Key
	// Can is the ways in which the dialect is able to check this statement.
	Can Abilities
	// Unable may say why Can lacks a way that the policy could ask for. It completes "it ran as sent, since ".
	Unable string
}

// A Kind is what a write does to the stored row that it meets.
type Kind uint8

// The kinds of write. The first four are upserts.
const (
	// Merge assigns to it: DO UPDATE, ON DUPLICATE KEY UPDATE, and MERGE with an INSERT arm.
	Merge Kind = iota
	// Skip leaves it alone, by a clause that is about conflicts: DO NOTHING.
	Skip
	// Ignore leaves it alone, by a modifier that apps also use to silence other errors: INSERT IGNORE.
	Ignore
	// Replace deletes it, and inserts the sent row.
	Replace
	// Update and Delete find it by a condition, and insert nothing.
	Update
	Delete
	// Insert meets none: a plain INSERT, or a bulk load.
	Insert
)

func (k Kind) isUpsert() bool { return k < Update }

// writesNoStoredRow reports whether the worst that the write can do at a foreign row is to stay quiet.
func (k Kind) writesNoStoredRow() bool { return k == Skip || k == Ignore }

// A Route is how the server finds the stored row that an upsert meets.
type Route uint8

// The routes.
const (
	ByAnyKey   Route = iota // by whichever unique key collides
	ByNamedKey              // by the statement's conflict target
	ByJoin                  // by a condition of the app's, as in MERGE
)

// An Assignment gives a value to one column of the stored row.
type Assignment struct {
	Column ColumnID
	Value  Value
}

// A Value is as much as the decision needs to know of an assigned expression.
type Value uint8

// The values.
const (
	OtherValue  Value = iota
	StoredValue       // certainly what the column holds already
	SentValue         // certainly what the sent row has for that column
)

// Abilities is a set of ways to check a write.
type Abilities uint8

// The abilities.
const (
	CanInline  Abilities = 1 << iota // a guard in the statement stops it at the row
	CanVerify                        // it runs under a savepoint, and a verdict follows
	CanObserve                       // it runs unchanged in effect, and a verdict follows
)
