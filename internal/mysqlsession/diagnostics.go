package mysqlsession

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// savedDiagnostics are what a statement left for SHOW WARNINGS to find. The proxy's own statements
// wipe that from the server, so the proxy answers in its place. The relay remembers the counts.
type savedDiagnostics struct {
	valid      bool               // false if the server can answer
	conditions [][]string         // level, code and message
	noise      mysqlrewrite.Noise // if set, the server still has the conditions, with these among them
	cause      *mysqlwire.Error   // the error that the conditions came with, until the client has been told of it
}

// The limit keeps sql_select_limit from cutting the list.
const showWarnings = "SHOW WARNINGS LIMIT 65535"

func without(conditions [][]string, noise mysqlrewrite.Noise) [][]string {
	return slices.DeleteFunc(conditions, func(row []string) bool { return len(row) < 3 || noise.Claims(row[1], row[2]) })
}

// hideNoise notes that the server has warnings of the guard's, which the client has not been told of.
func (j *job) hideNoise(warnings int) {
	j.saved = savedDiagnostics{}
	if warnings > 0 {
		j.saved, j.interposed = savedDiagnostics{valid: true, noise: j.first.Noise}, true
	}
}

// conclude gives the client a reply that was held.
func (j *job) conclude(out result) {
	j.relay.Deliver(out.reply)
	j.saved = savedDiagnostics{valid: j.interposed, conditions: out.conditions}
}

// answerError gives the client a server error, and returns any other.
func (s *conn) answerError(err error) error {
	e, ok := serverError(err)
	if !ok {
		return err
	}
	s.relay.Fail(e)
	conditions := [][]string{errorCondition(e)}
	if s.saved.cause == e {
		conditions = s.saved.conditions
	}
	s.saved, s.interposed = savedDiagnostics{valid: e != s.lastError, conditions: conditions}, e != s.lastError
	return nil
}

// errorCondition is the row that SHOW WARNINGS has for an error.
func errorCondition(e *mysqlwire.Error) []string {
	return []string{"Error", strconv.Itoa(int(e.Code)), e.Message}
}

// lexing returns settings that are good enough to read an inquiry under.
func (s *conn) lexing() *mysqlrewrite.Settings {
	if s.settings == nil {
		return new(mysqlrewrite.Settings)
	}
	return s.settings
}

// recall runs a text that holds no upsert, when the proxy has spoken since the client's last statement.
func (s *conn) recall(forward forwarder, head, sql []byte) (mysqlwire.Outcome, error) {
	inquiry, offset, limit := mysqlrewrite.Inquire(sql, s.lexing())
	if inquiry != mysqlrewrite.NoInquiry && s.saved.valid {
		return mysqlwire.Outcome{}, s.listConditions(head, inquiry, offset, limit)
	}
	if mysqlrewrite.ReadsCountUnseen(sql, s.lexing()) {
		head, sql = bytes.Clone(head), bytes.Clone(sql) // They may lie in the connection's buffer, which does not outlast a reply.
		err := s.restoreRowCount()
		if err != nil {
			return mysqlwire.Outcome{}, err
		}
	}
	sql = s.withCounts(sql, s.lexing())
	s.saved, s.interposed = savedDiagnostics{}, false
	return forward(s, head, sql)
}

// withCounts returns a text that reads the counts which the client was told last, wherever it would read the server's.
func (s *conn) withCounts(sql []byte, settings *mysqlrewrite.Settings) []byte {
	told := s.relay.Told()
	counts := mysqlrewrite.Counts{Rows: told.Rows, Warnings: int64(told.Warnings)}
	if told.Failed {
		counts.Warnings, counts.Errors = int64(max(1, len(s.saved.conditions))), 1
	}
	var counted []byte
	if len(sql) < heavyText {
		counted = mysqlrewrite.WithCounts(sql, settings, counts)
	} else {
		counted = s.offloadCounts(sql, settings, counts)
	}
	if counted == nil {
		return sql
	}
	return counted
}

func (s *conn) offloadCounts(sql []byte, settings *mysqlrewrite.Settings, counts mysqlrewrite.Counts) (counted []byte) {
	s.client.Link.Offload(func() { counted = mysqlrewrite.WithCounts(sql, settings, counts) })
	return counted
}

// restoreRowCount gives the server's own ROW_COUNT() the value that the client was told last, if a statement can do that.
func (s *conn) restoreRowCount() error {
	sql := mysqlrewrite.Restoring(s.relay.Told().Rows)
	if sql == "" || s.saved.noise != (mysqlrewrite.Noise{}) { // With noise the proxy has run nothing, and the count stands.
		return nil
	}
	return ignoreServerError(insist(func() error { return s.do(sql) }))
}

func (s *conn) listConditions(head []byte, inquiry mysqlrewrite.Inquiry, offset, limit int) error {
	reply, err := s.call(head, []byte(showWarnings), mysqlwire.Results) // for its column definitions, if nothing else
	if err != nil {
		return s.answerError(err)
	}
	rows := slices.Clone(s.saved.conditions)
	if s.saved.noise != (mysqlrewrite.Noise{}) {
		rows = without(reply.Rows(), s.saved.noise)
	}
	rows = slices.DeleteFunc(rows, func(row []string) bool { return inquiry == mysqlrewrite.ShowErrors && row[0] != "Error" })
	rows = rows[min(offset, len(rows)):]
	reply.SetRows(rows[:min(limit, len(rows))])
	s.relay.DeliverConditions(reply)
	return nil
}
