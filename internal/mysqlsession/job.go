package mysqlsession

import (
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A channel sends a text in place of the client's statement, so that the reply is in the form that the client expects.
type channel interface {
	send(*job, *mysqlrewrite.Query) error
}

// A job is a statement that may be an upsert. A prepared statement reuses one job for every execution.
type job struct {
	*conn
	channel    channel
	statement  mysqlrewrite.Statement
	readUnder  *mysqlrewrite.Settings
	readWrites mysqlrewrite.Writes
	message    []byte // the statement, and all that follows it
	scope      mysqlrewrite.Scope
	plan       mysqlrewrite.Plan
	first      mysqlrewrite.Query
	lookup     lookup
	planned    bool // the plan may serve another run, if its facts still hold
	spent      time.Duration
	// final is set once the statement must not run again: it may have had effects, or the client has some of its rows.
	final bool
	armed bool // the session may have mysqlrewrite.Arming in force

	engines engineWarning

	args *mysqlwire.Arguments // nil unless the statement is of the binary protocol
	set  int                  // of those arguments
}

// A result is how a statement ended, before the client hears of it.
type result struct {
	reply      *mysqlwire.Reply // nil if it has been streamed
	failed     bool             // of one that has been streamed
	conditions [][]string       // its warnings, if the proxy had to read them
}

func (j *job) start(s *conn, c channel) {
	j.conn, j.channel, j.planned, j.spent, j.set = s, c, false, 0, mysqlwire.AllSets
}

// perform carries out the plan. If the error is a server error, the client has yet to hear it.
func (j *job) perform() (failed bool, err error) {
	j.final, j.deadlock, j.engines = false, nil, engineWarning{}
	err = j.settleVariable()
	if err != nil {
		return true, err
	}
	if j.plan.Action == rewrite.Rejected {
		return true, j.reject()
	}
	out, err := j.attempt()
	out, err = j.withoutLookups(out, err)
	if e, ok := serverError(err); ok && !j.final {
		out, err = j.reconsider(e)
	}
	err = j.forgetAfter(j.orDenial(err))
	j.count()
	if err != nil || out.reply != nil {
		err = j.orDeadlock(err)
	}
	j.restoreEngineWarning(&out, err)
	if err != nil {
		return true, err
	}
	if out.reply != nil {
		j.conclude(out)
	}
	return out.failed, nil
}

// attempt returns a statement's failure as its error.
func (j *job) attempt() (result, error) {
	switch {
	case len(j.plan.Searches()) > 0:
		return j.change()
	case j.plan.Skips():
		return j.ignore()
	case j.plan.Replaces():
		return j.atomically((*transaction).replace)
	case j.plan.Method == mysqlrewrite.Inline, j.plan.Method == mysqlrewrite.Bound:
		return j.inline()
	case j.plan.Method == mysqlrewrite.Verify:
		return j.verify()
	case j.plan.Method == mysqlrewrite.Watch:
		return j.observe()
	case j.plan.Method == mysqlrewrite.Screen:
		err := j.estimate()
		if err != nil {
			return result{}, err
		}
	}
	return j.stream(&j.first)
}

func (j *job) stream(q *mysqlrewrite.Query) (result, error) {
	err := j.send(q)
	if err != nil {
		return result{}, err
	}
	j.saved = savedDiagnostics{}
	outcome, err := j.relay.Forward(mysqlwire.Results)
	j.noteEffects()
	return result{failed: outcome.Failed}, err
}

// asOriginal returns the error that the app's own text gets, if it gets one. The rewritten text's may quote the guard.
func (j *job) asOriginal(e *mysqlwire.Error) error {
	own, err := j.originalPrepareError()
	if own != nil && faultsText(own) {
		e = own
	}
	return firstError(err, e)
}

// originalAmbiguity returns the error that names the app's own ambiguous column, where e may name the guard's.
// MariaDB does not resolve the names in ON DUPLICATE KEY UPDATE when it prepares a statement, but does for EXPLAIN.
func (j *job) originalAmbiguity(e *mysqlwire.Error) error {
	_, err := j.runListed(&mysqlrewrite.Query{Text: append([]byte("EXPLAIN "), j.statement.Text...)}, mysqlwire.DropRows)
	if endsStatement(err) || hasCode(err, mysqlwire.CodeAmbiguousColumn) {
		return err
	}
	return j.asOriginal(e)
}

func (j *job) originalPrepareError() (own *mysqlwire.Error, err error) {
	err = j.asOf(j.readUnder, func() (err error) {
		own, err = j.prepareError(j.statement.Text)
		if own != nil && own.Code == mysqlwire.CodeParseError && len(j.statement.Rest) > 0 {
			own, err = j.prepareError(j.message) // the error quotes what follows, too
		}
		return err
	})
	return own, ignoreServerError(err)
}

// firstError is err unless that is nil.
func firstError(err error, otherwise *mysqlwire.Error) error {
	if err != nil {
		return err
	}
	return otherwise
}

// Origin is the session's origin, with the statement.
func (j *job) Origin() report.Origin {
	from := j.origin()
	from.Statement = j.statement.Redacted()
	return from
}
