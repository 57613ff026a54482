package sqliterewrite

import (
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Verb is what a statement does, as far as a session must know.
type Verb uint8

// The verbs.
const (
	Other      Verb = iota // it can be sent as it is: SELECT, PRAGMA, EXPLAIN, or no statement at all
	Write                  // INSERT, REPLACE, UPDATE or DELETE, which must be planned
	Define                 // CREATE, ALTER, DROP, ATTACH, DETACH or VACUUM, which outdate facts
	Begin                  // BEGIN or SAVEPOINT
	Release                // RELEASE, which may end a transaction
	RollbackTo             // ROLLBACK TO, which does not
	Finish                 // COMMIT, END or ROLLBACK
)

// A Statement is one statement of a script.
type Statement struct {
	// Text has the comments before it and its semicolon. The last one's runs to the script's end.
	Text string
	Verb Verb
	// HoldsUpsert is set for a CREATE TRIGGER with an upsert in its body, which is out of the fence's reach.
	HoldsUpsert bool

	tokens int
}

// Weight is about how many bytes planning the statement takes at its peak.
func (s Statement) Weight() int {
	const tokenWeight = 32
	return tokenWeight * s.tokens
}

// Read cuts the first statement off a script. It allocates nothing.
func Read(script string) (first Statement, rest string) {
	s := sqlitelex.Scanner{Text: script}
	token := skipSemicolons(&s)
	explained := s.Is(token, "explain")
	for s.Is(token, "explain") || explained && (s.Is(token, "query") || s.Is(token, "plan")) {
		token = s.Next()
	}
	first.Verb = verbOf(s, token)
	if startsTrigger(s, token) {
		token, first.HoldsUpsert = skipTriggerBody(&s)
	}
	for token.Kind != sqlitelex.End && !s.Is(token, ";") {
		token = s.Next()
		first.tokens++
	}
	if explained {
		first = Statement{}
	}
	end := token.End
	if skipSemicolons(&s).Kind == sqlitelex.End {
		end = len(script)
	}
	first.Text = script[:end]
	// SQLite stops at a NUL, and a server that cuts up scripts itself may not. Plan takes such text for opaque.
	if holdsNUL(first.Text) {
		return Statement{Text: script, Verb: Write}, ""
	}
	return first, script[end:]
}

func holdsNUL(text string) bool { return strings.IndexByte(text, 0) >= 0 }

func skipSemicolons(s *sqlitelex.Scanner) sqlitelex.Token {
	token := s.Next()
	for s.Is(token, ";") {
		token = s.Next()
	}
	return token
}

func isAny(s *sqlitelex.Scanner, token sqlitelex.Token, words ...string) bool {
	for _, word := range words {
		if s.Is(token, word) {
			return true
		}
	}
	return false
}

// verbOf looks ahead with its own copy of the scanner.
func verbOf(s sqlitelex.Scanner, first sqlitelex.Token) Verb {
	switch {
	case isAny(&s, first, "insert", "replace", "update", "delete"):
		return Write
	case s.Is(first, "with") && reaches(s, "into", "update", "delete"):
		// These words are reserved, so no SELECT has them.
		return Write
	case isAny(&s, first, "create", "alter", "drop", "attach", "detach", "vacuum"):
		return Define
	case isAny(&s, first, "begin", "savepoint"):
		return Begin
	case s.Is(first, "release"):
		return Release
	case s.Is(first, "rollback") && reaches(s, "to"):
		return RollbackTo
	case isAny(&s, first, "commit", "end", "rollback"):
		return Finish
	}
	return Other
}

// reaches reports whether one of the keywords comes before the statement's end.
func reaches(s sqlitelex.Scanner, words ...string) bool {
	for token := s.Next(); token.Kind != sqlitelex.End && !s.Is(token, ";"); token = s.Next() {
		if isAny(&s, token, words...) {
			return true
		}
	}
	return false
}

func startsTrigger(s sqlitelex.Scanner, first sqlitelex.Token) bool {
	if !s.Is(first, "create") {
		return false
	}
	token := s.Next()
	if isAny(&s, token, "temp", "temporary") {
		token = s.Next()
	}
	return s.Is(token, "trigger")
}

// skipTriggerBody returns the END that follows a semicolon. No statement in a body can start with that word.
func skipTriggerBody(s *sqlitelex.Scanner) (end sqlitelex.Token, holdsUpsert bool) {
	var previous sqlitelex.Token
	for {
		token := s.Next()
		if token.Kind == sqlitelex.End || s.Is(previous, ";") && s.Is(token, "end") {
			return token, holdsUpsert
		}
		holdsUpsert = holdsUpsert ||
			s.Is(previous, "do") && isAny(s, token, "update", "nothing") ||
			isAny(s, previous, "replace", "ignore") && s.Is(token, "into")
		previous = token
	}
}

// Claim adds what the statement's comments say of its tenant to a claim.
func (s Statement) Claim(sources tenant.Sources, claim tenant.Claim) tenant.Claim {
	if !sources.ReadsComments() {
		return claim
	}
	scanner := sqlitelex.Scanner{Text: s.Text}
	for token := scanner.NextOrComment(); token.Kind != sqlitelex.End; token = scanner.NextOrComment() {
		if token.Kind == sqlitelex.Comment {
			claim = sources.Read(claim, []byte(sqlitelex.CommentBody(s.Text[token.Start:token.End])))
		}
	}
	return claim
}

// Table returns the name of the table that a Write changes, as the statement has it but in lower case.
// It is empty if the statement cannot be read that far.
func (s Statement) Table() policy.TableName { return readWrite(s.Text).table }

// Lock returns a statement that takes the lock which a Write would take, and changes nothing but what changes() returns.
// It is empty if the Write calls that function.
func (s Statement) Lock() string {
	w := readWrite(s.Text)
	if w.callsChanges {
		return ""
	}
	table := w.table
	name := sqlitelex.QuoteName(table.Name)
	if table.Schema != "" {
		name = sqlitelex.QuoteName(table.Schema) + "." + name
	}
	return "DELETE FROM " + name + " WHERE 0"
}

// Redacted returns the start of the statement for the log, with no values or comments.
func (s Statement) Redacted() string {
	const enough = 4096
	return sqlitelex.Redact(s.Text, enough)
}

// Params returns the number of the statement's highest parameter.
func (s Statement) Params() int {
	var numbers paramNumbers
	scanner := sqlitelex.Scanner{Text: s.Text}
	for token := scanner.Next(); token.Kind != sqlitelex.End; token = scanner.Next() {
		if token.Kind == sqlitelex.Param {
			numbers.add(s.Text[token.Start:token.End])
		}
	}
	return numbers.highest
}

// paramNumbers numbers parameters as SQLite does: a bare question mark, or a new name, gets one more than the highest so far.
type paramNumbers struct {
	highest int
	names   map[string]bool
}

func (n *paramNumbers) add(param string) {
	switch {
	case param == "?":
		n.highest++
	case param[0] == '?':
		number, _ := strconv.Atoi(param[1:]) // SQLite itself fails a number that is too large.
		n.highest = max(n.highest, number)
	case !n.names[param]:
		if n.names == nil {
			n.names = map[string]bool{}
		}
		n.names[param] = true
		n.highest++
	}
}
