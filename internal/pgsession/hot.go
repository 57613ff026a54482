package pgsession

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/pgcatalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/internal/pgprepare"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// This file decides which upserts the proxy prepares on a session's server connection. standin.go runs them.

const (
	// maxHot bounds the upserts that one connection has prepared. Each is up to three statements to the server.
	maxHot = 16
	// maxCounted bounds the upserts whose runs are counted. Past it the counts start afresh.
	maxCounted = 256
)

var countSeed = maphash.MakeSeed()

// A hotStatement is an upsert that has come often, with what the proxy has made of it under one set of facts.
type hotStatement struct {
	// key is a template's, or the text of a statement that the client has prepared. Only the first holds a zero byte.
	key    string
	table  policy.TableName
	target *pgrewrite.Target
	// plan is nil if it cannot be prepared.
	plan   *pgrewrite.Plan
	bounds pgprepare.Bounds

	// name, canary and trailer name its statements on the server.
	name, canary, trailer string
	// parses holds the bodies of their Parse messages until those are sent.
	parses [][]byte
}

// size is about how many bytes it holds, its plan included.
func (s *hotStatement) size() int { return 4<<10 + 2*len(s.key) }

// noTypes ends a Parse message that declares no parameter's type.
var noTypes = []byte{0, 0, 0}

// prepare adds a Parse message. types starts at the text's terminator.
func (s *hotStatement) prepare(name, sql string, types []byte) {
	s.parses = append(s.parses, append([]byte(name+"\x00"+sql), types...))
}

// hotStatements is those of one session.
type hotStatements struct {
	// places holds each statement at the index that its names end in. A free place is nil. The server
	// keeps the statements of a freed place until the next one takes it.
	places []*hotStatement
	bytes  int
	counts map[uint64]int
	// prefix starts the names. It is random, so that no other session's statement can ever be taken for one of these.
	prefix  string
	process processUse
}

// A processUse says whose the server's process is. It is unknown until a question has been answered.
type processUse uint8

const (
	dedicated processUse = iota + 1 // It is this session's alone.
	pooled
)

// noteProcess compares the process that has answered a question, if one has, with the one that was named at login.
// A pooler makes up the latter, and may give each transaction to a process that has none of the session's statements.
func (h *hotStatements) noteProcess(answered string, named uint32) {
	switch answered {
	case "":
	case strconv.FormatUint(uint64(named), 10):
		h.process = dedicated
	default:
		h.process = pooled
	}
}

// follow notes a statement of the client's that is being sent.
func (h *hotStatements) follow(effect pgrewrite.Effect) {
	if effect == pgrewrite.DeallocateAll || effect == pgrewrite.Discards {
		h.places, h.bytes = nil, 0
	}
}

func (h *hotStatements) find(key []byte) *hotStatement {
	for _, s := range h.places {
		if s != nil && s.key == string(key) {
			return s
		}
	}
	return nil
}

func (h *hotStatements) drop(s *hotStatement) {
	h.places[slices.Index(h.places, s)] = nil
	h.bytes -= s.size()
}

// due counts a run of an upsert, and reports whether it has now had that many.
func (h *hotStatements) due(key []byte, runs int) bool {
	if h.counts == nil || len(h.counts) == maxCounted {
		h.counts = map[uint64]int{}
	}
	hash := maphash.Bytes(countSeed, key)
	h.counts[hash]++
	if h.counts[hash] < runs {
		return false
	}
	delete(h.counts, hash)
	return true
}

// findHot returns the hot statement with that key, or nil.
//
// A statement lasts as long as the facts that it was made from: until DDL, a reload or limits.catalog_ttl.
// So one that is no longer used gives up its place soon.
func (c *conn) findHot(key []byte) (*hotStatement, error) {
	s := c.hot.find(key)
	if s == nil {
		return nil, nil
	}
	target, err := c.Target(s.table)
	if err != nil {
		return nil, err
	}
	if target != s.target {
		c.hot.drop(s)
		return nil, nil
	}
	return s, nil
}

// hotTemplate returns the hot statement for a template, or nil if it has none yet. sent is the statement that it was lifted from.
func (c *conn) hotTemplate(t *pgprepare.Template, sent *pglex.Statement) (*hotStatement, error) {
	s, err := c.findHot(t.Key)
	if s != nil || err != nil {
		return s, err
	}
	if !c.hot.due(t.Key, c.policy.Limits.PrepareAfter) || !pgcatalog.CallsNothing(sent) {
		return nil, nil
	}
	// The template is fenced as if the client had prepared it.
	end := bytes.IndexByte(t.Key, 0)
	text, types := t.Key[:end], t.Key[end:]
	st := newScanner()
	defer release(st)
	st.Scan(text, 0, c.mode)
	plan, err := c.planner.Plan(st, tenant.Claim{}, c)
	if plan == nil {
		return nil, err
	}
	s, facts := c.addHot(t.Key, plan)
	// The server does not look for a name again when a new table comes to hide the one that it found.
	if s == nil || !c.mayStandIn(plan, facts) || facts.Shadowable {
		return s, nil
	}
	splice := &pgrewrite.Splice{Text: text, To: len(text), Edits: plan.AppendEdits(nil, st)}
	bounds, same := pgprepare.Check(st, splice.Edits, s.target.Table)
	if !same {
		return s, nil
	}
	// The log shows the statement that the app sent.
	renamed := *plan
	renamed.Skeleton = string(sent.AppendSkeleton(nil))
	s.plan, s.bounds = &renamed, bounds
	// The statement comes first. A session that held the canary's weaker lock while it waited could add a deadlock.
	s.prepare(s.name, splice.String(), types)
	s.prepare(s.canary, pgprepare.Canary(st), noTypes)
	if plan.Trailer() != "" {
		s.prepare(s.trailer, plan.Trailer(), noTypes)
	}
	return s, nil
}

// hotTrailer returns the hot statement for one that the client has prepared, or nil if it has none yet. The proxy prepares only its trailer.
func (c *conn) hotTrailer(bound *statement) (*hotStatement, error) {
	key := bound.splice.Text
	s, err := c.findHot(key)
	if s != nil && s.plan != nil {
		if s.plan.Trailer() != bound.plan.Trailer() {
			return nil, nil // The comment of an EXECUTE has given it another tenant.
		}
		// The client may have prepared the same text again, or under a second name.
		s.plan = bound.plan
	}
	if s != nil || err != nil || !c.hot.due(key, c.policy.Limits.PrepareAfter) {
		return s, err
	}
	st := newScanner()
	defer release(st)
	st.Scan(key, 0, bound.mode)
	s, facts := c.addHot(key, bound.plan)
	if s != nil && c.mayStandIn(bound.plan, facts) && pgcatalog.CallsNothing(st) {
		s.plan = bound.plan
		s.prepare(s.trailer, bound.plan.Trailer(), noTypes)
	}
	return s, nil
}

// mayStandIn reports whether a plan checks its one upsert with no dry run, and whether its table and the connection allow a hot statement.
// A trigger could tell a template from the client's text, by current_query() or by when a value fails. It could also deallocate the trailer.
func (c *conn) mayStandIn(plan *pgrewrite.Plan, facts pgcatalog.Facts) bool {
	checked := []rewrite.Action{rewrite.Inlined, rewrite.Verified, rewrite.Observed}
	if len(plan.Decided) != 1 || !slices.Contains(checked, plan.Decided[0].Action) || plan.HasDryRun() {
		return false
	}
	return facts.Quiet && c.hot.process == dedicated
}

// addHot gives a place to a statement with no plan yet, and returns the facts about the first table of that plan.
// The statement is nil if there is no room, or if the facts will not last.
func (c *conn) addHot(key []byte, plan *pgrewrite.Plan) (*hotStatement, pgcatalog.Facts) {
	h, s := &c.hot, &hotStatement{key: string(key)}
	for s.table, s.target = range plan.Tables() {
		break
	}
	facts, known := c.known(s.table)
	place := c.freePlace()
	if !known || facts.Target != s.target || place < 0 || c.link.Memory().RoomToKeep(c.keptBytes()+s.size()) != nil {
		return nil, facts
	}
	if h.prefix == "" {
		h.prefix = "fenceproxy_" + rand.Text()[:12]
	}
	s.name = fmt.Sprint(h.prefix, "_", place)
	s.canary, s.trailer = s.name+"c", s.name+"t"
	h.places[place] = s
	h.bytes += s.size()
	return s, facts
}

// freePlace returns the first place with no statement whose facts still hold, or -1.
func (c *conn) freePlace() int {
	h := &c.hot
	for place, s := range h.places {
		if s == nil {
			return place
		}
		facts, _ := c.known(s.table)
		if facts.Target != s.target {
			h.drop(s)
			return place
		}
	}
	if len(h.places) == maxHot {
		return -1
	}
	h.places = append(h.places, nil)
	return len(h.places) - 1
}
