package libsqlsession

import (
	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

// The proxy's own statements. None reads the database, so none gives a transaction its snapshot.
const (
	succeeding = "SELECT 1"
	// failing takes the place of a rejected statement. The server then checks the token,
	// and keeps the order of the answers and the conditions of a batch.
	failing     = "SELECT " + failingName + "()"
	failingName = "fenceproxy_rejects_this"
	// twoStatements draws the server's own error for a text that has more than one.
	twoStatements = "SELECT 1; SELECT 1"
)

// A program is what one round trip runs of a job: the steps from first up to, and without, limit.
//
// Each step up to the last rewritten one must succeed for any later one to run. If one does not, the
// program stops there, and the next takes up the rest with the client's own conditions.
type program struct {
	job          *job
	first, limit int
	// gated is the number of the step after the last rewritten one, or first if there is none.
	gated int
	// places has the number in the sent batch of each step. A step's probe comes just before it.
	places  []int
	request hrana.Request
}

func (p *program) hasProbe(s *step) bool {
	return s.plan != nil && s.plan.Probe != "" && !p.job.unprobed
}

// mayRunAgain reports whether the server's answer may call for another program for the same steps.
func (p *program) mayRunAgain() bool {
	return p.gated > p.first || p.job.joined != nil || p.isProbed()
}

func (p *program) isProbed() bool {
	for i := p.first; i < p.limit; i++ {
		if p.hasProbe(&p.job.steps[i]) {
			return true
		}
	}
	return false
}

func newProgram(j *job, limit int) *program {
	p := &program{job: j, first: j.next(), gated: j.next(), limit: limit, request: *j.request}
	for i := p.first; i < limit; i++ {
		if j.steps[i].isRewritten() {
			p.gated = i + 1
		}
	}
	if j.request.Type == hrana.Execute && !p.hasProbe(&j.steps[0]) {
		p.request.Stmt = j.steps[0].sent()
		p.places = []int{0}
		return p
	}
	batch := &hrana.Batch{Steps: p.spell(), ReplicationIndex: j.request.ReplicationIndex}
	if j.request.Batch != nil {
		batch.ReplicationIndex = j.request.Batch.ReplicationIndex
	}
	p.request = hrana.Request{Type: hrana.RunBatch, Batch: batch}
	if j.request.Type == hrana.OpenCursor {
		p.request.Type = hrana.OpenCursor
		p.request.CursorID = j.request.CursorID
	}
	return p
}

// The first steps of a program that takes up a job stand for the settled steps in its conditions.
const (
	placeOfSucceeded = iota
	placeOfFailed
	placeOfSkipped
)

func (p *program) spell() []hrana.Step {
	j := p.job
	var steps []hrana.Step
	if p.first > 0 {
		steps = []hrana.Step{
			placeOfSucceeded: {Stmt: hrana.NewStmt(succeeding, false)},
			placeOfFailed:    {Stmt: hrana.NewStmt(failing, false)},
			placeOfSkipped:   {Stmt: hrana.NewStmt(succeeding, false), Condition: hrana.Never()},
		}
	}
	var gate *hrana.Condition
	for i := p.first; i < p.limit; i++ {
		s := &j.steps[i]
		condition := hrana.Both(gate, s.Condition.Renumbered(p.placeOf))
		if p.hasProbe(s) {
			steps = append(steps, hrana.Step{Condition: condition, Stmt: withSQL(s.Stmt, s.plan.Probe)})
		}
		p.places = append(p.places, len(steps))
		if i < p.gated {
			gate = hrana.Succeeded(len(steps))
		}
		steps = append(steps, hrana.Step{Condition: condition, Stmt: s.sent()})
	}
	// A batch with a step that does not parse, or that the token does not allow, fails before any has run.
	for i := p.limit; i < len(j.steps) && !j.parsed; i++ {
		steps = append(steps, hrana.Step{Condition: hrana.Never(), Stmt: j.steps[i].Stmt})
	}
	return steps
}

func (p *program) placeOf(step int) int {
	if step >= p.first {
		return p.places[step-p.first]
	}
	settled := &p.job.outcomes.Steps[step]
	switch {
	case settled.Skipped():
		return placeOfSkipped
	case settled.Error != nil:
		return placeOfFailed
	}
	return placeOfSucceeded
}

// stopped reports whether the outcomes leave steps of the program that its gates have kept from running.
func (p *program) stopped(outcomes *hrana.Outcomes) bool {
	if outcomes.Steps == nil {
		return false
	}
	for i := p.first; i < p.gated; i++ {
		if !outcomes.Steps[p.placeOf(i)].Succeeded() {
			return true
		}
	}
	return false
}

// sent returns what the server gets for the step.
func (s *step) sent() *hrana.Stmt {
	switch {
	case s.several:
		return hrana.NewStmt(twoStatements, false)
	case s.isRejected():
		return hrana.NewStmt(failing, false)
	case s.isRewritten():
		return withSQL(s.Stmt, s.plan.SQL)
	}
	return s.Stmt
}

func withSQL(stmt *hrana.Stmt, sql string) *hrana.Stmt {
	changed := *stmt
	changed.SQL = &sql
	return &changed
}
