package pgrewrite

import "github.com/fenceproxy/fenceproxy/policy"

// A span is the tokens from one index up to another.
type span struct{ from, to int }

func (s span) empty() bool { return s.to <= s.from }

type verb uint8

const (
	upsertVerb verb = iota
	mergeVerb
	updateVerb
	deleteVerb
	copyVerb   // YugabyteDB's COPY ... FROM with REPLACE
	insertVerb // with no ON CONFLICT
	loadVerb   // any other COPY ... FROM
)

// A write is one INSERT, MERGE, UPDATE, DELETE or COPY ... FROM.
type write struct {
	verb  verb
	whole span
	table policy.TableName // with no schema unless the statement gives one
	name  span
	// row is the quoted name by which expressions know the stored row.
	row string
	// dynamic is set for a write inside a string. It has a table, and no usable spans.
	dynamic bool
	// unknown is set for a write in a form that the proxy does not know. It too has only a table.
	unknown bool
	// tooLong is set if the cause of that is the number of its columns and arms.
	tooLong bool

	insert    *insertion // INSERT
	conflict  conflictTarget
	do        int // the DO that follows the conflict target
	doNothing bool
	sets      []assignment // DO UPDATE, UPDATE
	// where is the condition; for MERGE, that of the join. With no WHERE it is empty, and at the place for one.
	where     span
	returning bool

	sources []string // MERGE: the names of the relations in its source, or nil if one has none
	arms    []arm
}

// An insertion is the part of an INSERT, or of an INSERT arm, that gives the new rows.
type insertion struct {
	columns []column // nil with no list
	list    span     // with its brackets. With no list it is empty, and at the place for one.
	source  span
	form    sourceForm
	rows    int // the Rows token of a fromValues source
	// overridesUser makes the server ignore what is sent for an identity column.
	overridesUser bool
}

type sourceForm uint8

const (
	fromQuery    sourceForm = iota
	fromValues              // the source is VALUES and a Rows token
	fromDefaults            // DEFAULT VALUES
)

// A column is the target of an insert or an assignment.
type column struct {
	name    string
	at      span
	partial bool // it has a subscript or a field
}

// A conflictTarget is what follows ON CONFLICT.
type conflictTarget struct {
	given       bool
	constraint  string
	columns     []string
	expressions int
	elements    span // with their brackets
	predicate   span
}

// An assignment is "a = x" or "(a, b) = x".
type assignment struct {
	whole   span
	columns []column
	rowForm bool
	value   span
}

// An arm is one WHEN of a MERGE.
type arm struct {
	start     int
	match     armMatch
	head      span // WHEN ... up to the AND or THEN
	condition span
	action    armAction
	sets      []assignment
	insert    *insertion
}

type armMatch uint8

const (
	matched armMatch = iota
	notInTarget
	notInSource
)

type armAction uint8

const (
	skipRow armAction = iota
	insertRow
	updateRow
	deleteRow
)
