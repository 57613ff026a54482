package mysqlsession

import (
	"slices"
	"strconv"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// savedDiagnostics are what a statement left for SHOW WARNINGS and ROW_COUNT() to find.
// The proxy's own statements wipe that from the server, so the proxy answers in its place.
type savedDiagnostics struct {
	settings   *mysqlrewrite.Settings // nil if the server can answer
	conditions [][]string             // level, code and message
	noise      mysqlrewrite.Noise     // if set, the server still has the conditions, with these among them
	counts     mysqlrewrite.Counts
}

// The limit keeps sql_select_limit from cutting the list.
const showWarnings = "SHOW WARNINGS LIMIT 65535"

// withConditions reads the warnings of the statement that has just run, and takes the guard's own out of them.
func (s *conn) withConditions(reply *mysqlwire.Reply, noise mysqlrewrite.Noise) (result, error) {
	out := result{reply: reply}
	if reply.OK.Warnings == 0 {
		return out, nil
	}
	listed, err := s.exec(showWarnings)
	if err != nil {
		return out, ignoreServerError(err)
	}
	all := listed.Rows()
	out.conditions = without(all, noise)
	reply.OK.HideWarnings(len(all) - len(out.conditions))
	return out, nil
}

func without(conditions [][]string, noise mysqlrewrite.Noise) [][]string {
	return slices.DeleteFunc(conditions, func(row []string) bool { return len(row) < 3 || noise.Claims(row[1], row[2]) })
}

// hideNoise notes that the server has warnings of the guard's, which the client has not been told of.
func (j *job) hideNoise(warnings int, ok *mysqlwire.OK) {
	if warnings > 0 {
		counts := mysqlrewrite.Counts{Rows: int64(ok.Affected), Warnings: int64(ok.Warnings)}
		j.saved = savedDiagnostics{settings: j.readUnder, noise: j.first.Noise, counts: counts}
	}
}

// conclude gives the client a reply that was held.
func (j *job) conclude(out result) {
	j.relay.Deliver(out.reply)
	if j.interposed {
		counts := mysqlrewrite.Counts{Rows: int64(out.reply.OK.Affected), Warnings: int64(out.reply.OK.Warnings)}
		if out.reply.HasRows() {
			counts.Rows = -1
		}
		j.saved = savedDiagnostics{settings: j.lexing(), conditions: out.conditions, counts: counts}
	}
}

// lexing returns settings that are good enough to read an inquiry under.
func (s *conn) lexing() *mysqlrewrite.Settings {
	if s.settings == nil {
		return new(mysqlrewrite.Settings)
	}
	return s.settings
}

// answerError gives the client a server error, and returns any other.
func (s *conn) answerError(err error) error {
	e, ok := serverError(err)
	if !ok {
		return err
	}
	s.relay.Fail(e)
	s.saved = savedDiagnostics{}
	if e == s.lastError {
		return nil
	}
	s.saved = savedDiagnostics{
		settings: s.lexing(), conditions: [][]string{{"Error", strconv.Itoa(int(e.Code)), e.Message}},
		counts: mysqlrewrite.Counts{Rows: -1, Warnings: 1, Errors: 1},
	}
	return nil
}

// inquire answers a text that lists the last statement's conditions. For any other it returns the text to run.
func (s *conn) inquire(head, sql []byte) (run []byte, answered bool, err error) {
	last := s.saved
	inquiry, offset, limit := mysqlrewrite.Inquire(sql, last.settings)
	if inquiry == mysqlrewrite.NoInquiry {
		s.saved = savedDiagnostics{}
		if len(sql) < heavyText {
			if counted := mysqlrewrite.WithCounts(sql, last.settings, last.counts); counted != nil {
				return counted, false, nil
			}
		}
		return sql, false, nil
	}
	reply, err := s.call(head, []byte(showWarnings), mysqlwire.Results) // for its column definitions, if nothing else
	if err != nil {
		return nil, true, s.answerError(err)
	}
	if last.noise != (mysqlrewrite.Noise{}) {
		last.conditions = without(reply.Rows(), last.noise)
	}
	rows := slices.DeleteFunc(slices.Clone(last.conditions), func(row []string) bool {
		return inquiry == mysqlrewrite.ShowErrors && row[0] != "Error"
	})
	rows = rows[min(offset, len(rows)):]
	reply.SetRows(rows[:min(limit, len(rows))])
	s.relay.Deliver(reply)
	s.saved.counts.Rows = -1
	return nil, true, nil
}
