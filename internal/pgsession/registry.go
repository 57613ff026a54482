package pgsession

import (
	"fmt"

	"github.com/fenceproxy/fenceproxy/internal/pgcatalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A statement is a prepared statement that the proxy must remember: one that it
// may have to fence anew, or one with an effect on the session.
type statement struct {
	effect  pgrewrite.Effect
	subject string // the prepared statement that the effect concerns
	change  pgcatalog.Change
	// callsNothing is set if its text is known to run no code of the user's.
	callsNothing bool

	// splice is the client's text, with the edits that the server has. It is nil if only the effect matters.
	splice *pgrewrite.Splice
	mode   pglex.Mode
	// added is the addedBytes of its first plan. It never changes, since the registry has it in a total.
	added int
	// types is the end of the Parse message, from the text's terminator on. It is nil for SQL's PREPARE.
	types []byte
	// described is the server's description of it as first prepared, or nil.
	described *pgwire.Request
	// claim is what a comment says of the tenant: for an EXECUTE its own, and for its subject the latest EXECUTE's.
	claim tenant.Claim

	plan *pgrewrite.Plan // nil if there is nothing to fence under this policy
	// request serves every Bind, Describe and Execute for which nobody waits.
	request *pgwire.Request
	policy  *policy.Policy
	// reclaimed is set if claim has changed since the plan was made.
	reclaimed bool
	lost      bool // the server's copy was closed, and the new one failed
}

// effectsOnly spares an allocation for each BEGIN and COMMIT.
var effectsOnly = func() (all [pgrewrite.Discards + 1][pgcatalog.Commits + 1]statement) {
	for effect := range all {
		for change := range all[effect] {
			all[effect][change] = statement{effect: pgrewrite.Effect(effect), change: pgcatalog.Change(change)}
		}
	}
	return all
}()

func (s *statement) size() int {
	if s == nil || s.splice == nil {
		return 0
	}
	return s.splice.To - s.splice.From
}

func (s *statement) addedSize() int {
	if s == nil {
		return 0
	}
	return s.added
}

// A registry mirrors the server's prepared statements by name. SQL's PREPARE and
// the protocol's Parse share the names. It changes when a message is sent, and
// changes back if the message fails.
type registry struct {
	byName map[string]*statement
	// bytes is the size of the client's texts, and added that of their edits.
	bytes, added int
}

// A change is one entry's old and new value, and the position within its message of the statement that made it.
type change struct {
	name     string
	from, to *statement
	position int
}

func (r *registry) set(name string, s *statement) change {
	old := r.byName[name]
	r.bytes += s.size() - old.size()
	r.added += s.addedSize() - old.addedSize()
	switch {
	case s == nil:
		delete(r.byName, name)
	case r.byName == nil:
		r.byName = map[string]*statement{name: s}
	default:
		r.byName[name] = s
	}
	return change{name: name, from: old, to: s}
}

func (r *registry) revert(c change) {
	if r.byName[c.name] == c.to {
		r.set(c.name, c.from)
	}
}

// apply makes the changes that a statement with that effect will make. prepared is what PREPARE prepares, or nil.
func (r *registry) apply(effect pgrewrite.Effect, name string, prepared *statement) (changes []change) {
	switch {
	case effect == pgrewrite.Prepares && prepared != nil:
		changes = append(changes, r.set(name, prepared))
	case (effect == pgrewrite.Prepares || effect == pgrewrite.Deallocates) && r.byName[name] != nil:
		changes = append(changes, r.set(name, nil))
	case effect == pgrewrite.DeallocateAll || effect == pgrewrite.Discards:
		for name := range r.byName {
			if name != "" {
				changes = append(changes, r.set(name, nil))
			}
		}
	}
	return changes
}

// halfFull reports whether another statement of that size would pass half of a limit.
func (r *registry) halfFull(size int, limits *policy.Limits) bool {
	return len(r.byName) >= limits.PreparedStatements/2 || r.bytes+size > limits.StatementSize/2
}

// full says why there is no room to remember another statement of that size, or is nil.
func (r *registry) full(size int, limits *policy.Limits) *rewrite.Rejection {
	switch {
	case len(r.byName) >= limits.PreparedStatements:
		return &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
			"this connection has limits.prepared_statements (%d) that the proxy must remember; close some", limits.PreparedStatements)}
	case r.bytes+size > limits.StatementSize:
		return &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(
			"this connection's prepared writes are longer together than limits.statement_size (%d bytes); close some", limits.StatementSize)}
	}
	return nil
}
