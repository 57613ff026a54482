package libsqlsession

import (
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A job is one request of a client's, and how far it has run.
type job struct {
	request *hrana.Request
	// steps is nil for a request that goes to the server as it is.
	steps []step
	// outcomes has one entry for each step that has been settled.
	outcomes hrana.Outcomes
	// joined holds the requests that the steps stand for, if the job is made of several.
	joined []*job

	// window is how many steps the next round trip may take, or zero for any number.
	window int
	// parsed is set once the server has parsed every step.
	parsed bool
	// unprobed is set if the server cannot parse the job with its probes.
	unprobed bool

	done bool
	// whole is the result of a request that was not answered step by step.
	whole *hrana.Result
}

// A step is one statement of a job.
type step struct {
	hrana.Step
	statement sqliterewrite.Statement
	// several is set if the text has more than one statement, and not all of them only read.
	several bool

	// plan is set each time that a write is planned.
	plan *sqliterewrite.Plan
	// replans counts the times that the facts have turned out to be stale.
	replans int
}

// onlyReads reports whether every statement of a text can go to the server unseen.
func onlyReads(sql string) bool {
	for sql != "" {
		var statement sqliterewrite.Statement
		statement, sql = sqliterewrite.Read(sql)
		if statement.Verb != sqliterewrite.Other {
			return false
		}
	}
	return true
}

func isBlank(sql string) bool {
	scanner := sqlitelex.Scanner{Text: sql}
	token := scanner.Next()
	for scanner.Is(token, ";") {
		token = scanner.Next()
	}
	return token.Kind == sqlitelex.End
}

// needsJob reports whether a request does more than read. A text that is still named by its id is
// one that the server has stored, or has not: neither can write.
func needsJob(r hrana.Request) bool {
	if r.Type == hrana.Describe {
		return false
	}
	for text := range r.Texts {
		switch {
		case text.SQL == nil:
		// After a syntax error in a script, sqld goes on from the next token, and can so run a write
		// that starts in the middle of a statement. In a batch each statement must parse alone.
		case r.Type == hrana.Sequence && !isBlank(*text.SQL), !onlyReads(*text.SQL):
			return true
		}
	}
	return false
}

// stepSize is about how many bytes a step takes beside its text. A script of short statements takes many times its size.
const stepSize = 512

// newJob fails only for want of memory.
func (s *stream) newJob(r *hrana.Request) (*job, error) {
	j := &job{request: r}
	switch {
	case !needsJob(*r):
	case r.Type == hrana.Execute:
		j.steps = []step{newStep(hrana.Step{Stmt: r.Stmt})}
	case r.Type == hrana.Sequence:
		for rest := *r.SQL; rest != ""; {
			if err := s.memory.coverWork(s.ctx, stepSize, 0); err != nil {
				return nil, err
			}
			var next step
			next.statement, rest = sqliterewrite.Read(rest)
			next.Stmt = hrana.NewStmt(next.statement.Text, false)
			if j.steps != nil {
				next.Condition = hrana.Succeeded(len(j.steps) - 1)
			}
			j.steps = append(j.steps, next)
		}
	default:
		if err := s.memory.coverWork(s.ctx, stepSize*len(r.Batch.Steps), 0); err != nil {
			return nil, err
		}
		for _, sent := range r.Batch.Steps {
			j.steps = append(j.steps, newStep(sent))
		}
	}
	return j, s.memory.coverWork(s.ctx, stepSize, 0)
}

func newStep(sent hrana.Step) step {
	s := step{Step: sent}
	if sent.Stmt.SQL == nil {
		return s
	}
	first, rest := sqliterewrite.Read(*sent.Stmt.SQL)
	if rest == "" {
		s.statement = first
	} else {
		s.several = !onlyReads(*sent.Stmt.SQL)
	}
	return s
}

// longRun is how many writes in a row a pipeline must have for them to be joined.
const longRun = 4

// joinWrites makes one batch of each long run of executes that write. Each would otherwise take a round trip.
func joinWrites(jobs []*job) []*job {
	writes := func(j *job) bool { return j.request.Type == hrana.Execute && j.steps != nil && isWrite(j.steps[0]) }
	var joined []*job
	for len(jobs) > 0 {
		count := 0
		for count < len(jobs) && writes(jobs[count]) {
			count++
		}
		if count < longRun {
			joined = append(joined, jobs[0])
			jobs = jobs[1:]
			continue
		}
		batch := &job{request: &hrana.Request{Type: hrana.RunBatch, Batch: &hrana.Batch{}}, joined: jobs[:count]}
		for _, j := range batch.joined {
			batch.steps = append(batch.steps, j.steps[0])
		}
		joined = append(joined, batch)
		jobs = jobs[count:]
	}
	return joined
}

// next returns the number of the first step that has not been settled.
func (j *job) next() int { return len(j.outcomes.Steps) }

// finish gives the job a result as a whole.
func (j *job) finish(result hrana.Result) {
	j.done = true
	j.whole = &result
}

// settle gives the next step its outcome.
func (j *job) settle(outcome hrana.Outcome) {
	j.outcomes.Steps = append(j.outcomes.Steps, outcome)
	if j.next() == len(j.steps) {
		j.end(nil)
	}
}

// passSkipped settles the steps whose conditions are known to be false, up to the first that may run.
func (j *job) passSkipped() {
	for !j.done {
		holds, known := j.steps[j.next()].Condition.Holds(j.outcomes.Steps)
		if holds || !known {
			return
		}
		j.settle(hrana.Outcome{})
	}
}

// end finishes a job whose steps have all been settled or, with an error, one that has failed as a whole.
func (j *job) end(failure *hrana.Error) {
	j.done = true
	j.outcomes.Error = failure
	for i, part := range j.joined {
		part.done = true
		if i < j.next() {
			part.outcomes = hrana.Outcomes{Steps: j.outcomes.Steps[i : i+1], Rest: j.outcomes.Rest}
		} else {
			part.outcomes.Error = failure
		}
	}
}

func (j *job) result() hrana.Result {
	if j.whole != nil {
		return *j.whole
	}
	return j.outcomes.Result(j.request.Type)
}

func isWrite(s step) bool { return s.statement.Verb == sqliterewrite.Write }

func (s *step) isRejected() bool { return s.plan != nil && s.plan.Action == rewrite.Rejected }

// isRewritten reports whether the step runs with a guard. A guard may find its facts stale,
// or owe a ROLLBACK, so nothing may run behind a failed one until the proxy has seen its error.
func (s *step) isRewritten() bool { return s.plan != nil && !s.isRejected() && s.plan.Changed() }
