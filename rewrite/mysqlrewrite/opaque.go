package mysqlrewrite

import (
	"bytes"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// decideBlock lets a compound statement run only if nothing in it needs a fence. The proxy
// could not answer for one statement of many, and the block's handlers could swallow a guard's error.
func (p *Plan) decideBlock() {
	for _, inner := range p.s.inner {
		p.decideInner(inner)
	}
}

// decideInner makes the block's plan at least as strict as one statement in it calls for.
func (p *Plan) decideInner(s *Statement) {
	switch {
	case s.literal != nil:
		p.decideInner(s.literal)
	case s.Kind == Execute:
		if p.scope.Catalog.HoldsUpsert(s.Name()) {
			p.opaqueAnywhere(rewrite.Dynamic, "a block executes a prepared upsert")
		}
	case s.Kind == Prepare, s.Kind == ExecuteImmediate:
		if p.s.mayBuildUpsert(s) {
			p.opaqueAnywhere(rewrite.Dynamic, "a block runs text that may be one")
		}
	default:
		inner := Plan{s: s, scope: p.scope, tables: p.tables, caller: p.caller}
		inner.decide()
		inner.leaveAsSent()
		p.TrustsKeys = p.TrustsKeys || inner.TrustsKeys
		if inner.Action > p.Action {
			p.Target = inner.Target
			p.adopt(rewrite.Plan{Outcome: inner.Outcome()})
		}
	}
}

// leaveAsSent turns the plan of a statement inside a block into one that edits nothing.
func (p *Plan) leaveAsSent() {
	switch {
	case p.Action == rewrite.Unfenced:
	case p.decided.Kind == rewrite.Ignore: // it writes nothing foreign
		p.Action, p.Rejection = rewrite.Unverified, nil
	case p.Rejection != nil, p.Target == nil:
	case p.NeedsProxy():
		p.cannot(rewrite.Dynamic, "it is inside a compound statement")
	default:
		p.Action = rewrite.Unfenced
	}
}

// NeedsProxy reports whether enforce would edit the statement, check it or reject it.
func (p *Plan) NeedsProxy() bool {
	d := &p.decided
	switch {
	case p.Action == rewrite.Unfenced:
		return false
	case p.Rejection != nil, d.Stamp != rewrite.NoStamp:
		return true
	case d.Kind == rewrite.Merge:
		return d.Miss != rewrite.PassOver && (len(d.Checks) > 0 || d.Miss != rewrite.Unjudged)
	}
	return len(d.Checks) > 0
}

// mayBuildUpsert reports whether a block may give an upsert to one of its dynamic statements:
// some string in it has the words, or the text comes from a variable that was set outside.
func (s *Statement) mayBuildUpsert(dynamic *Statement) bool {
	source := dynamic.code[dynamic.dynamic.source.Start:dynamic.dynamic.source.End]
	outside := source[0] == '@'
	var before mysqllex.Token
	var c, inside mysqllex.Cursor
	for c.Open(s.settings.dialect, s.Text, 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		text := s.Text[c.Tok.Start:c.Tok.End]
		if c.Tok.Kind == mysqllex.String {
			for inside.Open(c.Dialect, mysqllex.StringValue(c.Dialect, text), 0, 0); inside.Tok.Kind != mysqllex.End; inside.Next() {
				if atUpsertWords(&inside) || inside.Is("duplicate") {
					return true
				}
			}
		}
		if bytes.EqualFold(text, source) && (c.Says(before, "set") || c.Says(before, "into")) {
			outside = false
		}
		before = c.Tok
	}
	return outside
}

// NoSubsets gives up on a plan that sends statements with only some of the placeholders,
// for a caller that cannot do that, as with EXECUTE ... USING.
func (p *Plan) NoSubsets() {
	if p.s.params == 0 {
		return
	}
	var q Query
	if p.Method == Bound {
		p.First(&q)
	}
	switch {
	case p.Method == Screen:
		p.Action, p.Method = rewrite.Unverified, AsSent
	case p.Method == Replace, q.Subset:
		p.cannot(rewrite.Dynamic, "it takes its values from EXECUTE ... USING")
	}
}
