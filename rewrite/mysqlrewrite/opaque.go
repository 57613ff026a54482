package mysqlrewrite

import (
	"bytes"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// maxNesting bounds how far text that runs text is followed.
const maxNesting = 4

// makeBlock lets a compound statement run only if nothing in it needs a fence. The proxy
// could not answer for one statement of many, and the block's handlers could swallow a guard's error.
func (p *Plan) makeBlock(scope *Scope) error {
	for _, inner := range p.s.inner {
		if err := p.judge(inner, scope, 0); err != nil {
			return err
		}
	}
	return nil
}

// judge makes the block's plan at least as strict as one statement in it calls for.
func (p *Plan) judge(s *Statement, scope *Scope, depth int) error {
	unknown := func(why string) {
		if action := rewrite.OpaqueAnywhere(scope.Policy); action > p.Action {
			p.opaque(action, &rewrite.Rejection{Cause: rewrite.Dynamic, Why: why})
		}
	}
	source := &s.dynamic.source
	switch {
	case s.Kind == Execute:
		if scope.Catalog.HoldsUpsert(s.Name()) {
			unknown("a block executes a prepared upsert")
		}
	case s.Kind != Prepare && s.Kind != ExecuteImmediate:
		var plan Plan
		if err := plan.Make(s, scope); err != nil {
			return err
		}
		p.TrustsKeys = p.TrustsKeys || plan.TrustsKeys
		if skipsOnly := s.insert.ignore && len(s.insert.merges) == 0; skipsOnly && plan.Action != rewrite.Unfenced {
			plan.Action, plan.Rejection = rewrite.Unverified, nil
		} else if plan.Rejection == nil && plan.Action != rewrite.Unfenced && plan.Target != nil {
			plan.cannot(rewrite.Dynamic, "it is inside a compound statement")
		}
		if plan.Action > p.Action {
			p.Target = plan.Target
			p.opaque(plan.Action, plan.Rejection)
		}
	case source.Kind == mysqllex.ExprLiteral && depth < maxNesting && (s.code[source.Start] == '\'' || s.code[source.Start] == '"'):
		var text Statement
		text.Read(mysqllex.StringValue(s.settings.dialect, s.code[source.Start:source.End]), s.settings, FencesUpdates(scope.Policy))
		return p.judge(&text, scope, depth+1)
	case p.s.mayBuildUpsert(s):
		unknown("a block runs text that may be one")
	}
	return nil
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
