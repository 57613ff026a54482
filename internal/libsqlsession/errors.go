package libsqlsession

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// The server's codes.
const (
	codeParse   = "SQL_PARSE_ERROR"
	codeTimeout = "TRANSACTION_TIMEOUT"
	// codeForwarded is that of every error which a replica gets from its primary.
	codeForwarded = "PROXY_ERROR"
)

// unrunCodes are those with which a server fails a request before it has run any statement of it.
var unrunCodes = []string{codeParse, "SQL_NO_STATEMENT", "SQL_MANY_STATEMENTS", "ARGS_BOTH_POSITIONAL_AND_NAMED"}

// sqldPrefix comes before SQLite's own words in an error of sqld's. Turso's hosted service has none.
const sqldPrefix = "SQLite error: "

// signalWords is SQLite's error for the JSON path that holds a signal, before and since 3.45.
var signalWords = regexp.MustCompile(`(?:JSON path error near|bad JSON path:) '[^']*'`)

var extendedCodes = map[int]string{
	sqliterewrite.ConstraintPrimaryKey: "SQLITE_CONSTRAINT_PRIMARYKEY",
	sqliterewrite.ConstraintUnique:     "SQLITE_CONSTRAINT_UNIQUE",
	sqliterewrite.ConstraintRowid:      "SQLITE_CONSTRAINT_ROWID",
}

// errorFor returns the client's error for a guard's signal, spelt as the server has spelt the guard's own error.
func errorFor(signal sqliterewrite.Signal, raised *hrana.Error, mark string) *hrana.Error {
	var words, code, extended string
	switch signal.Kind {
	case sqliterewrite.Refused:
		words, code, extended = signal.Violation.Message(), "SQLITE_CONSTRAINT", extendedCodes[signal.Violation.Code]
	case sqliterewrite.Denied:
		words, code, extended = rewrite.PermissionDenied(signal.Table), "SQLITE_AUTH", "SQLITE_AUTH"
	case sqliterewrite.Stale:
		words, code, extended = "database schema has changed", "SQLITE_SCHEMA", "SQLITE_SCHEMA"
	case sqliterewrite.Mixed:
		return &hrana.Error{Message: signal.Rejection().Error(), Code: codeRejected}
	case sqliterewrite.Stamped: // Only a probe raises it, and no client hears a probe's error.
	}
	answer := &hrana.Error{Message: signalWords.ReplaceAllLiteralString(raised.Message, words), Code: code}
	if strings.Contains(answer.Message, mark) {
		answer.Message = words
	}
	switch {
	case raised.Code == codeForwarded:
		answer.Code = codeForwarded
	case raised.ExtendedCode != "" || !strings.HasPrefix(raised.Message, sqldPrefix):
		answer.ExtendedCode = extended
	}
	return answer
}

// offsetWords ends an error of SQLite's that names a place: as sqld has it, and as a replica does.
var offsetWords = regexp.MustCompile(`at offset (\d+)\)?$`)

// parameterWords ends sqld's error for a missing argument.
var parameterWords = regexp.MustCompile(`parameter \?(\d+) not found$`)

// withOriginalText returns a server error about a rewritten statement as it would be about the client's own.
func withOriginalText(failure *hrana.Error, s *step) *hrana.Error {
	reworded := *failure
	message := strings.ReplaceAll(failure.Message, s.plan.SQL, s.statement.Text)
	at := offsetWords.FindStringSubmatchIndex(message)
	if at != nil {
		offset, _ := strconv.Atoi(message[at[2]:at[3]]) // The pattern admits only digits.
		message = message[:at[2]] + strconv.Itoa(s.plan.OriginalOffset(offset)) + message[at[3]:]
	}
	// A guard that repeats a bare question mark has to name it, by its number.
	named := parameterWords.FindStringSubmatch(message)
	if named != nil && !strings.Contains(s.statement.Text, "?"+named[1]) {
		message = strings.Replace(message, "?"+named[1], named[1], 1)
	}
	reworded.Message = message
	return &reworded
}

// unparsed returns the error of a program that the server has failed unrun, or nil.
func unparsed(p *program, outcomes *hrana.Outcomes) *hrana.Error {
	failure := outcomes.Error
	if p.request.Type == hrana.Execute {
		failure = outcomes.Steps[0].Error
	}
	if failure == nil || !slices.Contains(unrunCodes, failure.Code) {
		return nil
	}
	return failure
}

func (s *stream) settleUnparsed(p *program, failure *hrana.Error) error {
	j := p.job
	switch {
	case j.joined != nil:
		// Only one of the requests is at fault.
		j.done = true
		for i, settled := range j.outcomes.Steps {
			j.joined[i].settle(settled)
		}
		return s.run(j.joined)
	case p.isProbed():
		j.unprobed = true
		return nil
	case failure.Code != codeParse || p.gated == p.first && j.request.Type != hrana.Sequence:
		j.end(failure)
		return nil
	}
	original, err := s.parseError(j)
	if err != nil {
		return err
	}
	if original == nil {
		why := &rewrite.Rejection{Cause: rewrite.Limit, Why: "the server cannot parse this statement with its guard"}
		s.Report.Opaque(source{s.caller, j.steps[max(p.first, p.gated-1)].statement}.Origin(), why, rewrite.Rejected)
		original = &hrana.Error{Message: why.Error(), Code: codeRejected}
	}
	j.end(original)
	return nil
}

// parseError returns the server's error for a job's statements as the client wrote them, or nil if they all parse.
// The error names a line and a column, and not its statement, so the server is asked again. None of them runs.
func (s *stream) parseError(j *job) (*hrana.Error, error) {
	var texts []string
	for _, next := range j.steps {
		texts = append(texts, next.statement.Text)
	}
	at, failure, err := s.firstUnparsed(texts)
	if failure == nil || j.request.Type != hrana.Sequence {
		return failure, err
	}
	// Blanks put the statement where it is in its script.
	placed := []byte(strings.Join(texts[:at], ""))
	for i, b := range placed {
		if b != '\n' {
			placed[i] = ' '
		}
	}
	text := string(placed) + texts[at]
	_, failure, err = s.firstUnparsed([]string{text})
	if failure != nil {
		failure.Message = strings.ReplaceAll(failure.Message, text, *j.request.SQL)
	}
	return failure, err
}

func (s *stream) firstUnparsed(texts []string) (at int, failure *hrana.Error, err error) {
	requests := make([]hrana.Request, len(texts))
	for i, text := range texts {
		steps := []hrana.Step{{Stmt: hrana.NewStmt(succeeding, false)}, {Stmt: hrana.NewStmt(text, false), Condition: hrana.Never()}}
		requests[i] = hrana.Request{Type: hrana.RunBatch, Batch: &hrana.Batch{Steps: steps}}
	}
	results, err := s.link.sendAside(requests)
	for i, result := range results {
		if result.Error != nil && result.Error.Code == codeParse {
			return i, result.Error, nil
		}
	}
	return 0, nil, err
}

// parseWords is the error for a cursor that does not parse. sqld sends it inside the body of a 500.
var parseWords = regexp.MustCompile("(?s)SQL string could not be parsed: .*`")

// rewordCursorFailure is parseError for a cursor over HTTP.
func (s *stream) rewordCursorFailure(p *program, answer *hrana.StatusError) {
	var body struct {
		Error string `json:"error"`
	}
	if hrana.DecodeReply(answer.Body, &body) != nil || !parseWords.MatchString(body.Error) {
		return
	}
	original, _ := s.parseError(p.job) // With no answer, the first error stands.
	if original != nil {
		body.Error = parseWords.ReplaceAllLiteralString(body.Error, original.Message+"`")
		answer.Body = hrana.Encode(&body)
	}
}
