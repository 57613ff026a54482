package libsqlsession

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
)

// A streamState is what a stream's statements have left behind. In doubt it has a transaction open.
type streamState struct {
	// Depth counts each BEGIN and SAVEPOINT that has not been ended.
	Depth int `json:"n,omitzero"`
	// Altered is set while the open transaction has DDL in it.
	Altered bool `json:"a,omitzero"`
	// Private is set once the stream may have tables that others lack.
	Private bool `json:"p,omitzero"`
}

func (s *streamState) inTransaction() bool { return s.Depth > 0 }

// seesOwnTables reports whether another stream's catalog may differ from this one's.
func (s *streamState) seesOwnTables() bool { return s.Altered || s.Private }

// isRedefinedBy reports whether a statement may change the schema, for this stream or for the others.
func (s *streamState) isRedefinedBy(verb sqliterewrite.Verb) bool {
	endsWork := verb == sqliterewrite.Finish || verb == sqliterewrite.Release || verb == sqliterewrite.RollbackTo
	return verb == sqliterewrite.Define || s.Altered && endsWork
}

// follow notes a statement that has run, with its error if it had one.
func (s *streamState) follow(statement sqliterewrite.Statement, failure *hrana.Error) {
	switch {
	case failure != nil && strings.Contains(failure.Message, "no transaction is active"):
		s.Depth = 0
	case failure != nil:
	case statement.Verb == sqliterewrite.Begin:
		s.Depth++
	case statement.Verb == sqliterewrite.Release:
		s.Depth = max(0, s.Depth-1)
	case statement.Verb == sqliterewrite.Finish:
		s.Depth = 0
	case statement.Verb == sqliterewrite.Define:
		s.Altered = true
		s.Private = s.Private || isForOneStream(statement.Text)
	}
	s.Altered = s.Altered && s.inTransaction()
}

// isForOneStream reports whether DDL may attach a database or make a temporary object.
func isForOneStream(ddl string) bool {
	const words = 7 // as in CREATE VIRTUAL TABLE IF NOT EXISTS temp.name
	tokens := sqlitelex.Cut(ddl)
	for i := range words {
		name, _ := tokens.Name(i)
		switch sqlitelex.Fold(name) {
		case "temp", "temporary", "attach":
			return true
		}
	}
	return false
}
