package pgsession

import (
	"errors"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

var terminator = []byte{0}

// longScript is the size from which a script of new shapes takes a millisecond or so to plan.
const longScript = 2 << 10

// A script is a Query message on its way to the server.
//
// Nearly always it goes as one message. It is cut where the proxy must hear from
// the server between two statements: to ask the catalog after DDL, or for a
// verdict. A BEGIN of the proxy's then keeps the parts in one transaction.
type script struct {
	c *conn
	message
	mode     pglex.Mode
	encoding string
	// current is the statement in hand.
	current *pglex.Statement
	part    part
	effects [8]pgrewrite.Effect // backs the first part's effects
	// cut is set once the client's ReadyForQuery is the proxy's to send.
	cut           bool
	checkedSyntax bool
	// tag is the command tag of the last statement, if that has run and its tag must wait for the commit.
	tag []byte
}

// A part is the statements that have been read and not yet sent.
type part struct {
	from       int
	statements int
	edits      []pgrewrite.Edit
	trailers   []pgwire.Trailer
	watch      *watch
	effects    []pgrewrite.Effect // other than Plain, in order
	// forgets is set if it changes what names mean, and doubts if it runs code that may.
	forgets, doubts bool
}

func (s *script) text() []byte { return s.body[:len(s.body)-1] }

func (c *conn) query(h pgwire.Header) error {
	if h.Size > c.policy.Limits.StatementSize {
		return c.rejectMessage(h, c.tooLong())
	}
	m, err := c.open(h)
	if err != nil {
		return err
	}
	_, rest, err := pgwire.CutString(m.body)
	if err != nil || len(rest) > 0 {
		return &pgwire.Fatal{Code: pgwire.ProtocolViolation, Message: "fenceproxy: invalid message format"}
	}
	if c.statements.byName[""] != nil {
		c.statements.set("", nil) // a Query destroys the unnamed statement
	}
	s := &c.script
	*s = script{c: c, message: m, part: part{effects: s.effects[:0]}}
	defer func() { *s = script{} }()
	err = s.run()
	switch {
	case errors.Is(err, errSkipped):
		return nil
	case errors.Is(err, errStopped), err == nil && s.cut:
		return c.finishBatch(err != nil, s.tag)
	}
	return err
}

// errSkipped means that an earlier message of the client's has failed, so the server would not have read this one.
var errSkipped = errors.New("the query was skipped")

func (s *script) run() error {
	c := s.c
	if c.modeInDoubt(s.text()) {
		if err := s.catchUp(); err != nil {
			return err
		}
		if err := c.confirmMode(); err != nil {
			return err
		}
	}
	c.now, s.mode, s.encoding = time.Now(), c.mode, c.clientEncoding
	st := newScanner()
	defer release(st)
	s.current = st
	for at := 0; at < len(s.text()) && c.scan(st, s.text(), at, s.mode); at = st.End {
		if at == 0 && st.Last() {
			ran, err := c.runHot(&s.message, st)
			if ran || err != nil {
				return err
			}
		}
		if err := s.statement(st); err != nil {
			return err
		}
		if err := s.yield(); err != nil {
			return err
		}
	}
	if s.cut && s.part.statements == 0 {
		return nil
	}
	return s.send(len(s.text()), s.lastEnding())
}

// yield lets other connections run between the statements of a long script.
func (s *script) yield() error {
	if len(s.body) < longScript {
		return nil
	}
	if err := s.c.own(&s.message); err != nil {
		return err
	}
	return s.c.link.Yield()
}

// catchUp waits for the replies to all that came before the script.
func (s *script) catchUp() error {
	if err := s.c.own(&s.message); err != nil {
		return err
	}
	if err := s.c.relay.AwaitAll(); err != nil || !s.c.relay.Skipping() {
		return err
	}
	if s.cut {
		return errStopped
	}
	return errSkipped
}

func (s *script) statement(st *pglex.Statement) error {
	c := s.c
	effect, subject := pgrewrite.EffectOf(st)
	if c.block.wrapped() && effect == pgrewrite.NeedsBlock {
		// Outside a block the server fails a savepoint with 25P01, and rolls back the implicit transaction.
		if err := s.cutBefore(st); err != nil {
			return err
		}
		if err := c.rollBack(); err != nil {
			return err
		}
	}
	plan, err := s.plan(st)
	if err != nil {
		return err
	}
	// runs is the plan that takes effect now: the statement's own, or that of the statement which it executes.
	runs := plan
	var prepared *statement
	switch effect {
	case pgrewrite.Prepares:
		runs = nil
		plan, prepared = s.prepare(st, plan)
	case pgrewrite.Executes:
		runs, err = s.execute(st, subject)
	}
	if err != nil {
		return err
	}
	if runs != nil && runs.MayRefuse() {
		return s.verify(st, plan, runs, effect)
	}
	s.add(st, plan, effect)
	if runs != nil {
		c.count(runs)
		s.watchFor(runs)
		s.trail(st, runs)
	}
	for _, change := range c.statements.apply(effect, subject, prepared) {
		change.position = s.part.statements - 1
		s.watch().undo = append(s.watch().undo, change)
	}
	if c.block.wrapped() && (effect == pgrewrite.Begins || effect == pgrewrite.Ends) {
		return s.send(st.End, handsOver)
	}
	return nil
}

// errDoomed means that the statement in hand is in a failed transaction, where the catalog cannot be asked.
var errDoomed = errors.New("the transaction has failed")

// plan returns nil for a statement with nothing to fence.
func (s *script) plan(st *pglex.Statement) (*pgrewrite.Plan, error) {
	c := s.c
	if !c.planner.MayWrite(st) {
		return nil, nil
	}
	if err := c.own(&s.message); err != nil {
		return nil, err
	}
	st.Text = s.text()
	plan, err := c.planner.Plan(st, tenant.Claim{}, s)
	if errors.Is(err, errDoomed) {
		// The server's own error comes before any rejection.
		return c.rewriter.Reject(modeChanged), nil
	}
	if plan != nil {
		c.client.Report.Rewrote(time.Since(c.now))
		c.now = time.Now()
	}
	return plan, err
}

// Target makes the script a pgrewrite.Catalog, for which the statements that are not yet sent have run.
func (s *script) Target(name policy.TableName) (*pgrewrite.Target, error) {
	c := s.c
	_, known := c.known(name)
	if known && !s.part.forgets || c.replication {
		return c.Target(name)
	}
	if err := s.readyCatalog(); err != nil {
		return nil, err
	}
	target, err := c.Target(name)
	if err != nil || !s.part.doubts {
		return target, err
	}
	// The answer came before the part has run. It stands only if it holds whatever that part does.
	c.facts.doubt()
	_, known = c.known(name)
	if known {
		return target, nil
	}
	if err := s.cutBefore(s.current); err != nil {
		return nil, err
	}
	return c.Target(name)
}

// HasPreparedWrite makes the script a pgrewrite.PreparedWrites.
func (s *script) HasPreparedWrite() bool { return s.c.HasPreparedWrite() }

// Setting makes the script a pgrewrite.Settings. Whatever comes before the statement in hand runs first.
func (s *script) Setting(name string) (string, error) {
	err := s.catchUp()
	if err == nil && s.part.statements > 0 {
		err = s.cutBefore(s.current)
	}
	if err != nil {
		return "", err
	}
	if s.doomed() {
		return "", errDoomed
	}
	rows, err := s.c.call(pgwire.Call{SQL: "SELECT pg_catalog.current_setting($1, true)", Args: []string{name}})
	if err != nil {
		return "", err
	}
	if len(rows) != 1 || len(rows[0]) != 1 {
		return "", errors.New("current_setting gave no value")
	}
	return rows[0][0], nil
}

// readyCatalog makes it safe to ask the catalog. What comes before the statement in hand must run
// first if it could change the answer, end a failed transaction, or need there to be no snapshot yet.
func (s *script) readyCatalog() error {
	err := s.catchUp()
	p := &s.part
	if err == nil && (p.forgets || p.doubts && s.c.facts.scoped || len(p.effects) > 0 && !s.c.relay.AtRest()) {
		err = s.cutBefore(s.current)
	}
	if err == nil && s.doomed() {
		return errDoomed
	}
	return err
}

// doomed reports whether the next statement runs in a failed transaction. The script must have caught up.
func (s *script) doomed() bool {
	return s.c.relay.Status() == pgwire.BlockFailed && !s.c.relay.BatchOpen()
}

func (s *script) watch() *watch {
	if s.part.watch == nil {
		s.part.watch = &watch{c: s.c, encoding: s.mode.Encoding}
	}
	return s.part.watch
}

func (s *script) watchFor(plan *pgrewrite.Plan) {
	w := s.watch()
	if len(w.plans) == 0 || w.plans[len(w.plans)-1] != plan {
		w.plans = append(w.plans, plan)
	}
}

// add puts a statement in the current part. plan may be nil.
func (s *script) add(st *pglex.Statement, plan *pgrewrite.Plan, effect pgrewrite.Effect) {
	c, p := s.c, &s.part
	p.statements++
	if effect != pgrewrite.Plain {
		p.effects = append(p.effects, effect)
		p.forgets = p.forgets || c.facts.forgetsAt(effect)
	}
	c.facts.note(c.changeOf(st, effect))
	quiet := !c.facts.doubtsAt(effect) || plan != nil && c.callsNothing(st) && c.writesQuietly(plan)
	if !quiet {
		p.doubts = true
		c.facts.doubt()
	}
	if plan != nil {
		p.edits = c.appendEdits(p.edits, plan, st)
		s.watchFor(plan)
	}
}

// prepare returns the plan for a PREPARE, and what to remember of it.
func (s *script) prepare(st *pglex.Statement, plan *pgrewrite.Plan) (*pgrewrite.Plan, *statement) {
	c := s.c
	if !c.worthKeeping(st) {
		return plan, nil
	}
	why := c.noRoomToRemember(st.End - st.Start)
	if why != nil {
		return c.rewriter.Reject(why), nil
	}
	splice := &pgrewrite.Splice{Text: slices.Clone(st.Text[st.Start:st.End]), To: st.End - st.Start}
	if plan != nil {
		for _, edit := range c.appendEdits(nil, plan, st) {
			splice.Edits = append(splice.Edits, pgrewrite.Edit{Start: edit.Start - st.Start, End: edit.End - st.Start, Text: edit.Text})
		}
	}
	prepared := &statement{mode: s.mode}
	c.adopt(prepared, plan, splice)
	return plan, prepared
}

// execute readies the subject of an EXECUTE, and returns its plan if it has one.
func (s *script) execute(st *pglex.Statement, name string) (*pgrewrite.Plan, error) {
	c := s.c
	prepared := c.statements.byName[name]
	if prepared == nil || prepared.splice == nil {
		return nil, nil
	}
	prepared.executeAs(c.planner.Claim(st))
	if s.part.forgets || !c.fresh(prepared) {
		err := s.cutBefore(st)
		if err != nil || s.doomed() {
			return nil, err
		}
		prepared, err = c.refresh(name)
		if err != nil || prepared == nil {
			return nil, err
		}
	}
	return prepared.plan, nil
}
