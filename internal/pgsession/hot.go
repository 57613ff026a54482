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
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// This file decides which upserts the proxy prepares on a session's server connection. standin.go runs them.

const (
	// maxHot bounds the upserts that one connection has prepared. Each is two or three statements to the server.
	maxHot = 16
	// maxCounted bounds the templates whose runs are counted. Past it the counts start afresh.
	maxCounted = 256
)

var countSeed = maphash.MakeSeed()

// A hotStatement is a template that has come often, with what the proxy has made of it under one set of facts.
type hotStatement struct {
	key    string
	table  policy.TableName
	target *pgrewrite.Target
	// plan is nil if the template cannot be prepared.
	plan   *pgrewrite.Plan
	bounds pgprepare.Bounds
	watch  *watch

	// name, canary and trailer name its statements on the server.
	name, canary, trailer string
	// parses holds the bodies of their Parse messages until those are sent.
	parses [][]byte
}

// size is about how many bytes it holds, its plan included.
func (s *hotStatement) size() int { return 4<<10 + 2*len(s.key) }

// hotStatements is those of one session.
type hotStatements struct {
	// places holds each statement at the index that its names end in. A free place is nil. The server
	// keeps the statements of a freed place until the next one takes it.
	places []*hotStatement
	bytes  int
	counts map[uint64]int
	// prefix starts the names. It is random, so that no other session's statement can ever be taken for one of these.
	prefix string
	// dedicated is set while the server's process is known to be this session's alone.
	dedicated bool
}

// noteProcess compares the process that has answered a question, if one has, with the one that was named at login.
// A pooler makes up the latter, and may give each transaction to a process that has none of the session's statements.
func (h *hotStatements) noteProcess(answered string, named uint32) {
	if answered != "" {
		h.dedicated = answered == strconv.FormatUint(uint64(named), 10)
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

// due counts a run of a template, and reports whether it has now had that many.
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

// hotStatement returns the prepared form of a template, or nil if it must go to the server as it came.
//
// A statement lasts as long as the facts that it was made from: until DDL, a reload or limits.catalog_ttl.
// So one that is no longer used gives up its place soon.
func (c *conn) hotStatement(t *pgprepare.Template, st *pglex.Statement) (*hotStatement, error) {
	s := c.hot.find(t.Key)
	if s != nil {
		target, err := c.Target(s.table)
		if err != nil {
			return nil, err
		}
		if target == s.target {
			return s, nil
		}
		c.hot.drop(s)
	}
	if !c.hot.due(t.Key, c.policy.Limits.PrepareAfter) || !pgcatalog.CallsNothing(st) {
		return nil, nil
	}
	place := c.freePlace()
	if place < 0 {
		return nil, nil
	}
	s, err := c.planHot(t, st, place)
	if s == nil || c.link.Memory().RoomToKeep(c.keptBytes()+s.size()) != nil {
		return nil, err
	}
	c.hot.places[place] = s
	c.hot.bytes += s.size()
	return s, nil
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

// planHot fences a template as if the client had prepared it. sent is the statement that it was lifted from.
func (c *conn) planHot(t *pgprepare.Template, sent *pglex.Statement, place int) (*hotStatement, error) {
	end := bytes.IndexByte(t.Key, 0)
	text, types := t.Key[:end], t.Key[end:]
	st := newScanner()
	defer release(st)
	st.Scan(text, 0, c.mode)
	plan, err := c.planner.Plan(st, tenant.Claim{}, c)
	if plan == nil {
		return nil, err
	}
	s := &hotStatement{key: string(t.Key)}
	for s.table, s.target = range plan.Tables() {
		break // The statement reads no other table.
	}
	facts, known := c.known(s.table)
	if !known || facts.Target != s.target {
		return nil, nil
	}
	// A trigger could tell a template from the client's text, by current_query() or by when a value fails.
	// And the server does not look for a name again when a new table comes to hide the one that it found.
	if !c.hot.dedicated || !facts.Quiet || facts.Shadowable || !fences(plan) {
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
	s.watch = &watch{c: c, plans: []*pgrewrite.Plan{s.plan}, standsIn: t.Form == pgwire.Query}

	if c.hot.prefix == "" {
		c.hot.prefix = "fenceproxy_" + rand.Text()[:12]
	}
	s.name = fmt.Sprint(c.hot.prefix, "_", place)
	s.canary, s.trailer = s.name+"c", s.name+"t"
	noTypes := []byte{0, 0, 0}
	s.parses = [][]byte{parseBody(s.canary, pgprepare.Canary(st), noTypes), parseBody(s.name, splice.String(), types)}
	if plan.Trailer() != "" {
		s.parses = append(s.parses, parseBody(s.trailer, plan.Trailer(), noTypes))
	}
	return s, nil
}

// fences reports whether a plan checks its one upsert, and needs no second statement of the client's values to do so.
func fences(plan *pgrewrite.Plan) bool {
	checked := []rewrite.Action{rewrite.Inlined, rewrite.Verified, rewrite.Observed}
	return len(plan.Decided) == 1 && slices.Contains(checked, plan.Decided[0].Action) && !plan.HasDryRun()
}

// parseBody returns the body of a Parse message. types starts at the text's terminator.
func parseBody(name, sql string, types []byte) []byte {
	return append([]byte(name+"\x00"+sql), types...)
}
