package libsqlsession

import (
	"errors"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

const (
	// maxReplans is how often a statement runs again because its table keeps changing.
	maxReplans = 3
	// leastWindow keeps a batch in which every step fails from being sent whole for each of them.
	leastWindow = 8
)

// settle gives a job the outcomes of its program, as far as that has run.
func (s *stream) settle(p *program, outcomes *hrana.Outcomes) error {
	j := p.job
	failure := unparsed(p, outcomes)
	if failure != nil {
		return s.settleUnparsed(p, failure)
	}
	j.parsed = true
	j.outcomes.Rest = outcomes.Rest
	j.outcomes.Trailer = outcomes.Trailer
	for i := p.first; i < p.limit && outcomes.Steps != nil; i++ {
		next, place := &j.steps[i], p.placeOf(i)
		outcome := outcomes.Steps[place]
		var probe *hrana.Outcome
		if p.hasProbe(next) {
			probe = &outcomes.Steps[place-1]
		}
		again, err := s.judge(next, &outcome, probe)
		if err != nil || again {
			return err
		}
		missed := next.plan != nil && next.plan.IfNoRow != "" && outcome.ChangedNoRow()
		// Behind another write, the probe would change what changes() returns.
		if missed && (s.closed || !slices.ContainsFunc(j.steps[i+1:p.limit], isWrite)) {
			err = s.reportMissed(next, &outcome)
		}
		if err != nil {
			return err
		}
		j.settle(outcome)
		if i < p.gated && !outcome.Succeeded() {
			break
		}
	}
	if outcomes.Error != nil {
		j.end(outcomes.Error)
	}
	j.window = max(leastWindow, 2*(j.next()-p.first))
	j.passSkipped()
	return nil
}

// A source is where a statement came from, for the log.
type source struct {
	caller    *caller
	statement sqliterewrite.Statement
}

func (s source) Origin() report.Origin {
	origin := s.caller.origin()
	origin.Statement = s.statement.Redacted()
	return origin
}

// judge reports a step's outcome, and puts the client's error in it. If again is set, the step
// has changed nothing, and must be planned and run anew. The probe's outcome is nil if it had none.
func (s *stream) judge(next *step, outcome, probe *hrana.Outcome) (again bool, err error) {
	if outcome.Skipped() {
		return false, nil
	}
	from := source{s.caller, next.statement}
	if next.statement.HoldsUpsert && outcome.Error == nil {
		s.Report.Routine(from.Origin())
	}
	s.state.follow(next.statement, outcome.Error)
	switch {
	case next.plan == nil:
	case next.isRejected() && outcome.Error != nil && strings.Contains(outcome.Error.Message, failingName):
		s.Report.Outcome(from, next.plan.Outcome)
		outcome.Error = &hrana.Error{Message: next.plan.Rejection.Error(), Code: codeRejected}
	case next.plan.Probe != "":
		s.reportProbe(from, next.plan, probe)
	case next.isRewritten() && outcome.Error != nil:
		return s.judgeFailure(next, outcome)
	default:
		s.Report.Outcome(from, next.plan.Outcome)
	}
	return false, nil
}

// reportProbe says what enforce would have done with an observed statement.
func (s *stream) reportProbe(from source, plan *sqliterewrite.Plan, probe *hrana.Outcome) {
	if probe != nil && probe.Succeeded() {
		s.Report.Outcome(from, plan.Outcome)
		return
	}
	var signal sqliterewrite.Signal
	if probe != nil && probe.Error != nil {
		signal, _ = sqliterewrite.ReadSignal(s.fence.mark, probe.Error.Message)
	}
	if signal.Kind == sqliterewrite.Stale {
		s.planner.Disprove(plan)
	}
	s.Report.Outcome(from, plan.AfterProbe(signal))
	if signal.Crosses() {
		s.Report.Refusal(from.Origin(), signal.Refusal, policy.Observe)
	}
}

// reportMissed reports a foreign row that a bound has left out, for a statement that has changed no other.
func (s *stream) reportMissed(next *step, outcome *hrana.Outcome) error {
	send := s.link.send
	if s.closed {
		send = s.link.sendAside
	}
	results, err := send([]hrana.Request{{Type: hrana.Execute, Stmt: withSQL(next.Stmt, next.plan.IfNoRow)}})
	if s.closed && err != nil {
		return nil // The client's request is done, and only the report is lost.
	}
	if err != nil || results[0].Error == nil {
		return err
	}
	failure := results[0].Error
	signal, signalled := sqliterewrite.ReadSignal(s.fence.mark, failure.Message)
	switch {
	case failure.Code == codeTimeout:
		*outcome = hrana.Outcome{Error: failure} // The server says only once that the transaction is gone.
	case signalled && signal.Kind == sqliterewrite.Refused:
		s.Report.Refusal(source{s.caller, next.statement}.Origin(), signal.Refusal, policy.Enforce)
	}
	return nil
}

// judgeFailure is judge for a rewritten statement that has failed.
func (s *stream) judgeFailure(next *step, outcome *hrana.Outcome) (again bool, err error) {
	plan, failure := next.plan, outcome.Error
	signal, signalled := sqliterewrite.ReadSignal(s.fence.mark, failure.Message)
	stale, err := s.isStale(next, signal, signalled || plan.MayBeStale(failure.Message))
	if err != nil {
		return false, err
	}
	if stale && next.replans < maxReplans {
		next.replans++
		return true, nil
	}
	from := source{s.caller, next.statement}
	if signal.Kind == sqliterewrite.Mixed {
		s.Report.Opaque(from.Origin(), signal.Rejection(), rewrite.Rejected)
	} else {
		s.Report.Outcome(from, plan.Outcome)
	}
	if signal.Crosses() {
		s.Report.Refusal(from.Origin(), signal.Refusal, policy.Enforce)
	}
	if !signalled {
		outcome.Error = withOriginalText(failure, next)
		return false, nil
	}
	outcome.Error = errorFor(signal, failure, s.fence.mark)
	if signal.Rollback && !s.closed {
		return false, s.rollBack()
	}
	return false, nil
}

// isStale reports whether a statement has failed by facts that no longer hold. suspect is set if its error leaves that open.
func (s *stream) isStale(next *step, signal sqliterewrite.Signal, suspect bool) (bool, error) {
	if signal.Kind == sqliterewrite.Stale {
		s.planner.Disprove(next.plan)
		return true, nil
	}
	if !suspect || s.isFresh(next.plan) {
		return false, nil
	}
	outdated, err := s.planner.Outdated(next.plan, s.planRequest(next.statement, false))
	if broken, ok := errors.AsType[linkError](err); ok {
		return false, broken.error
	}
	// If the catalog cannot be read, the error that the statement has stands.
	return outdated && err == nil, nil
}

// rollBack ends the transaction, as the violation that a refusal stands for would have under OR ROLLBACK.
func (s *stream) rollBack() error {
	results, err := s.link.send([]hrana.Request{{Type: hrana.Execute, Stmt: hrana.NewStmt("ROLLBACK", false)}})
	if err != nil {
		return err
	}
	s.state.follow(sqliterewrite.Statement{Verb: sqliterewrite.Finish}, results[0].Error)
	return nil
}
