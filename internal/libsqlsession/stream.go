package libsqlsession

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A link is the server's end of one stream. An error from it ends the stream.
type link interface {
	// send returns a result for each request.
	send(requests []hrana.Request) ([]hrana.Result, error)
	// sendCursor reads a cursor to its end.
	sendCursor(open *hrana.Request) (*hrana.Outcomes, error)
	// sendAside sends requests on a new stream of the same client's, and closes that.
	sendAside(requests []hrana.Request) ([]hrana.Result, error)
}

// A stream fences the statements of one SQLite connection. Over HTTP it lasts for one request.
type stream struct {
	*caller
	link    link
	memory  *charge
	planner sqliterewrite.Session
	state   streamState

	// replaceable is set while the stream has run nothing, so that a new one would serve as well.
	replaceable bool
	// closed is set once a close has been sent.
	closed bool
	// misaddressed is set if the stream may be on another database than its request names.
	misaddressed bool
	// crowded is set once the server has had no room for a second stream.
	crowded bool
	// lookups counts the queries of the catalog.
	lookups int
	// loaded has the tables that were read from the catalog for the jobs in hand.
	loaded []*rewrite.Binding
}

func newStream(c *caller, l link) *stream {
	s := &stream{caller: c, link: l}
	// The token is no part of the key. Whatever is made of the facts reaches a client only
	// in the answer to a statement that the server has accepted from it.
	s.planner = sqliterewrite.Session{Facts: c.fence.facts.Session(c.Endpoint.Upstream, c.key), Mark: c.fence.mark, Loaded: s.noteLoaded}
	return s
}

// A round is what one round trip carries.
type round struct {
	parts []part
	// redefines is set if it may change the schema, so that no later write can be planned yet.
	redefines bool
	// hopeful is set if the client's close goes with a program that may stop.
	hopeful bool
}

// A part is one request of a round. It has a program unless the job goes as it is.
type part struct {
	job     *job
	program *program
}

func (p part) request() *hrana.Request {
	if p.program != nil {
		return &p.program.request
	}
	return p.job.request
}

// run takes the jobs to their ends, in order. A round trip carries as many as it can. It ends before a write that
// follows DDL, since that write cannot be planned yet, and behind a rewritten statement, which may have to run again.
func (s *stream) run(jobs []*job) error {
	s.loaded = nil
	for len(jobs) > 0 {
		if jobs[0].done {
			jobs = jobs[1:]
			continue
		}
		if s.closed {
			return hrana.Violation("Stream for this baton was closed")
		}
		r, err := s.planRound(jobs)
		if err != nil {
			return err
		}
		err = s.runRound(r)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) planRound(jobs []*job) (*round, error) {
	r := &round{}
	for i, j := range jobs {
		if j.done {
			continue
		}
		if j.steps == nil {
			r.parts = append(r.parts, part{job: j})
			continue
		}
		p, err := s.planProgram(j, r)
		if err != nil || p == nil {
			return r, err
		}
		r.parts = append(r.parts, part{j, p})
		if p.limit < len(j.steps) {
			break
		}
		if p.mayRunAgain() {
			if i == len(jobs)-2 && jobs[i+1].request.Type == hrana.Close && s.canStartOver(r) {
				r.parts = append(r.parts, part{job: jobs[i+1]})
				r.hopeful = true
			}
			break
		}
	}
	return r, nil
}

// planProgram plans as many of a job's steps as can join the round. It returns nil if none can.
func (s *stream) planProgram(j *job, r *round) (*program, error) {
	limit := j.next()
	for limit < len(j.steps) && (j.window == 0 || limit < j.next()+j.window) {
		next := &j.steps[limit]
		verb := next.statement.Verb
		if verb == sqliterewrite.Write && r.redefines {
			break
		}
		if verb == sqliterewrite.Write {
			err := s.planStep(next, len(r.parts) > 0 || limit > j.next())
			if errors.Is(err, errOutOfTurn) {
				break
			}
			if failure, isServers := errors.AsType[*hrana.Error](err); isServers {
				j.end(failure)
				return nil, nil
			}
			if err != nil {
				return nil, err
			}
		}
		r.redefines = r.redefines || s.state.isRedefinedBy(verb)
		limit++
	}
	if limit == j.next() {
		return nil, nil
	}
	return newProgram(j, limit), nil
}

// canStartOver reports whether the round could be sent again on a new stream, if its last program stopped and its stream
// were then closed. It spares the usual request, a write or a transaction and a close, a second round trip.
func (s *stream) canStartOver(r *round) bool {
	last := len(r.parts) - 1
	leavesNoTrace := func(p part) bool { return p.job.request.Type == hrana.StoreSQL || p.job.request.Type == hrana.Describe }
	for _, earlier := range r.parts[:last] {
		if !leavesNoTrace(earlier) {
			return false
		}
	}
	if !s.replaceable || r.redefines {
		return false
	}
	p := r.parts[last].program
	steps := p.job.steps
	if len(steps) == 1 {
		return true
	}
	// The close rolls back a transaction that the first step has begun.
	mayCommit := func(s step) bool {
		return s.statement.Verb == sqliterewrite.Finish || s.statement.Verb == sqliterewrite.Release
	}
	return steps[0].statement.Verb == sqliterewrite.Begin && !slices.ContainsFunc(steps[:p.gated], mayCommit)
}

func (s *stream) runRound(r *round) error {
	if len(r.parts) == 0 {
		return nil
	}
	if r.parts[0].request().Type == hrana.OpenCursor {
		return s.runCursor(r)
	}
	requests := make([]hrana.Request, len(r.parts))
	for i, p := range r.parts {
		requests[i] = *p.request()
	}
	results, err := s.link.send(requests)
	s.noteSent(r, err)
	if err != nil {
		return err
	}
	outcomes := make([]*hrana.Outcomes, len(r.parts))
	for i, p := range r.parts {
		if p.program != nil {
			outcomes[i], err = hrana.OutcomesOf(&requests[i], results[i])
		}
		if err != nil {
			return err
		}
	}
	if r.hopeful {
		return s.settleHopeful(r, results, outcomes[len(outcomes)-2])
	}
	for i, p := range r.parts {
		if p.program == nil {
			p.job.finish(results[i])
			continue
		}
		err = s.settle(p.program, outcomes[i])
		if err != nil {
			return err
		}
	}
	return nil
}

// settleHopeful takes the results of a round whose last two parts are a program and a close.
// If the program's job is left unfinished, all the round's jobs start over on a new stream.
func (s *stream) settleHopeful(r *round, results []hrana.Result, outcomes *hrana.Outcomes) error {
	p := r.parts[len(r.parts)-2].program
	if len(p.job.steps) == 1 || !p.stopped(outcomes) {
		err := s.settle(p, outcomes)
		if err != nil {
			return err
		}
	}
	if !p.job.done {
		s.closed = false
		return nil
	}
	for i, other := range r.parts {
		if other.program == nil {
			other.job.finish(results[i])
		}
	}
	return nil
}

func (s *stream) runCursor(r *round) error {
	p := r.parts[0].program
	outcomes, err := s.link.sendCursor(&p.request)
	s.noteSent(r, err)
	if answer, answered := errors.AsType[*hrana.StatusError](err); answered {
		s.rewordCursorFailure(p, answer)
	}
	if err != nil {
		return err
	}
	return s.settle(p, outcomes)
}

// noteSent is for a round that may have run, whether or not its answer has come.
func (s *stream) noteSent(r *round, err error) {
	if isUnauthorized(err) {
		return
	}
	s.replaceable = false
	s.closed = slices.ContainsFunc(r.parts, func(p part) bool { return p.job.request.Type == hrana.Close })
	if r.redefines {
		s.fence.facts.Outdate()
		s.planner.Facts.Forget()
	}
}
