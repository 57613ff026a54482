package pgsession

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// An ending is what happens once a part of a script has been sent.
type ending uint8

const (
	// finishes leaves the end of the script, and of its implicit transaction, to the server.
	finishes ending = iota
	// pauses waits for the part, and keeps its transaction open for the next one.
	pauses
	// handsOver waits for the client's BEGIN, COMMIT or ROLLBACK, which takes the wrapper from the proxy.
	handsOver
	// awaitsCommit waits for the last part, whose tag is held until the proxy has committed the wrapper.
	awaitsCommit
)

// lastEnding returns the ending of the script's last part.
func (s *script) lastEnding() ending {
	if s.c.block.wrapped() {
		return awaitsCommit
	}
	return finishes
}

// cutBefore runs all that comes before a statement.
func (s *script) cutBefore(st *pglex.Statement) error {
	waited := time.Now()
	err := s.catchUp()
	st.Text = s.text()
	if err == nil && !s.cut {
		err = s.checkSyntax()
	}
	if err == nil && s.part.statements > 0 {
		err = s.send(st.Start, pauses)
	}
	s.c.now = s.c.now.Add(time.Since(waited))
	return err
}

// checkSyntax has the server read a whole script before its first part runs, if
// a part could commit. The server would have found a syntax error before running any.
func (s *script) checkSyntax() error {
	c, text := s.c, s.text()
	if s.checkedSyntax || !c.relay.AtRest() || len(text) > heavy {
		return nil
	}
	st := newScanner()
	defer release(st)
	commits := false
	for at := 0; !commits && st.Scan(text, at, s.mode) && !st.Last(); at = st.End {
		effect, _ := pgrewrite.EffectOf(st)
		commits = effect == pgrewrite.Ends
	}
	s.checkedSyntax = true
	if !commits {
		return nil
	}
	request := &pgwire.Request{Audience: pgwire.ToNobody}
	err := c.exchange(request, func() error { return c.relay.Try(string(text), nil, request) })
	// The error of exec_parse_message says only that there are several statements.
	if request.Err == nil || request.Err.Routine == "exec_parse_message" {
		return c.resync()
	}
	return errors.Join(err, c.relay.SayError(request.Err))
}

// send sends the current part, which ends at text[to].
func (s *script) send(to int, end ending) error {
	c := s.c
	if end == handsOver {
		s.watch().begins = true
	}
	p := s.part
	s.part = part{from: to}
	for _, effect := range p.effects {
		c.follow(effect)
	}
	copies := slices.Contains(p.effects, pgrewrite.Copies)
	asSent := end == finishes && !s.cut && len(p.edits) == 0
	if asSent && p.watch == nil && !copies {
		c.endBatch()
		return c.pass(&s.message, nil)
	}
	request := &pgwire.Request{MayCopy: copies, Trailers: p.trailers, OwnReady: end != finishes}
	if p.watch != nil {
		request.Watcher = p.watch
	}
	if asSent {
		c.endBatch()
		return c.pass(&s.message, request)
	}
	if err := c.own(&s.message); err != nil {
		return err
	}
	switch {
	case end == pauses && !c.inBlock():
		// BEGIN turns the implicit transaction, with all that it has done, into a block.
		p.edits = append(p.edits, pgrewrite.Edit{Start: to, End: to, Text: "BEGIN"})
		request.HoldTag = p.statements + 1
		c.block.wrap()
	case end == awaitsCommit:
		request.HoldTag = p.statements
	}
	s.cut = end != finishes
	if err := s.transmit(p, to, request); err != nil || end == finishes {
		return err
	}
	if err := c.await(request); err != nil {
		return err
	}
	switch end {
	case handsOver:
		c.block.unwrap()
	case awaitsCommit:
		s.tag = request.Tag
	}
	return s.checkMode()
}

func (s *script) transmit(p part, to int, request *pgwire.Request) error {
	if p.watch == nil {
		p.watch = &watch{c: s.c, encoding: s.mode.Encoding}
	}
	p.watch.splice, request.Watcher = &pgrewrite.Splice{Text: s.text(), From: p.from, To: to, Edits: p.edits}, p.watch
	s.c.endBatch()
	return s.c.sendSplice(pgwire.Query, nil, p.watch.splice, terminator, request)
}

// checkMode stops a script whose rest the server would now read in another way than it would have read the whole.
func (s *script) checkMode() error {
	c := s.c
	if c.mode == s.mode && c.clientEncoding == s.encoding || !sensitive(s.text()[s.part.from:]) {
		return nil
	}
	return c.raise(c.rejection(modeChanged))
}

// trail puts a plan's trailer, if it has one, behind the statement that was added last.
func (s *script) trail(st *pglex.Statement, plan *pgrewrite.Plan) {
	if plan.Trailer() == "" {
		return
	}
	end := int(st.Tokens[len(st.Tokens)-1].End)
	s.part.edits = append(s.part.edits, pgrewrite.Edit{Start: end, End: end, Text: ";" + plan.Trailer()})
	s.part.trailers = append(s.part.trailers, s.c.trailer(plan, s.part.statements, nil))
}

// verify runs one statement as a part by itself, for its verdict. plan has its edits, and may be nil. runs is the plan that it runs.
func (s *script) verify(st *pglex.Statement, plan, runs *pgrewrite.Plan, effect pgrewrite.Effect) error {
	c := s.c
	if err := s.cutBefore(st); err != nil {
		return err
	}
	s.part = part{from: st.Start}
	s.add(st, plan, effect)
	s.watchFor(runs)
	s.trail(st, runs)
	p := s.part
	s.cut, s.part = true, part{from: st.End}
	send := func(prelude []string, request *pgwire.Request) error {
		// In one message, the statement cannot run if its transaction has failed to begin.
		p.edits = slices.Insert(p.edits, 0, pgrewrite.Edit{Start: st.Start, End: st.Start, Text: strings.Join(prelude, ";") + ";"})
		request.SkipTags, request.OwnReady = len(prelude), true
		return s.transmit(p, st.End, request)
	}
	tag, err := c.verify(&execution{plan: runs, send: send}, st.Last())
	c.follow(effect)
	if err != nil {
		return err
	}
	if st.Last() {
		s.tag = tag
		return nil
	}
	return errors.Join(c.relay.Say(tag), s.checkMode())
}
