package mysqlrewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// decideBlock lets a compound statement run only if nothing in it needs a fence. The proxy
// could not answer for one statement of many, and the block's handlers could swallow a guard's error.
func (p *Plan) decideBlock() {
	texts := p.s.surveyStrings()
	for _, inner := range p.s.inner {
		p.decideInner(inner, &texts)
	}
}

// decideInner makes the block's plan at least as strict as one statement in it calls for.
func (p *Plan) decideInner(s *Statement, texts *blockTexts) {
	switch {
	case s.literal != nil:
		p.decideInner(s.literal, texts)
	case s.Kind == Execute:
		if p.scope.Catalog.HoldsUpsert(s.Name()) {
			p.opaqueAnywhere(rewrite.Dynamic, "a block executes a prepared upsert")
		}
	case s.Kind == Prepare, s.Kind == ExecuteImmediate:
		if texts.mayBeUpsert(s) {
			p.opaqueAnywhere(rewrite.Dynamic, "a block runs text that may be one")
		}
	default:
		inner := Plan{s: s, scope: p.scope, tables: p.tables, caller: p.caller}
		inner.decide()
		inner.leaveAsSent(rewrite.Dynamic, "it is inside a compound statement")
		if inner.Action > p.Action {
			p.Target = inner.Target
			p.adopt(rewrite.Plan{Outcome: inner.Outcome()})
		}
	}
}

// leaveAsSent turns the plan of a statement that the proxy cannot answer for into one that edits nothing.
func (p *Plan) leaveAsSent(cause rewrite.Cause, why string) {
	switch {
	case p.Action == rewrite.Unfenced:
	case p.decided.Kind == rewrite.Ignore && len(p.decided.Permits) == 0 && !p.unpermitted: // it writes nothing foreign
		p.Method, p.Rejection, p.TrustsKeys = AsSent, nil, false
		p.Unverify(why)
	case p.Rejection != nil, p.Target == nil:
	case p.NeedsProxy():
		p.cannot(cause, "%s", why)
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
	case p.Rejection != nil, d.Stamp != rewrite.NoStamp, p.Replaces(), len(d.Permits) > 0:
		return true
	case d.Kind == rewrite.Merge:
		return d.Miss != rewrite.PassOver && (len(d.Checks) > 0 || d.Miss != rewrite.Unjudged)
	}
	return len(d.Checks) > 0
}

// blockTexts is what a block could give to its PREPARE and EXECUTE IMMEDIATE statements.
type blockTexts struct {
	upsertWords bool            // some string in it has the words of an upsert
	assigned    map[string]bool // the user variables that it sets, in lower case
}

func (s *Statement) surveyStrings() blockTexts {
	texts := blockTexts{assigned: map[string]bool{}}
	var before mysqllex.Token
	var c, inside mysqllex.Cursor
	for c.Open(s.settings.dialect, s.Text, 0, 0); c.Tok.Kind != mysqllex.End; c.Next() {
		text := s.Text[c.Tok.Start:c.Tok.End]
		if c.Tok.Kind == mysqllex.String {
			for inside.Open(c.Dialect, mysqllex.StringValue(c.Dialect, text), 0, 0); inside.Tok.Kind != mysqllex.End; inside.Next() {
				texts.upsertWords = texts.upsertWords || atUpsertWords(&inside) || inside.Is("duplicate") || s.inserts && inside.Is("insert")
			}
		}
		if c.Tok.Kind == mysqllex.Variable && (c.Says(before, "set") || c.Says(before, "into")) {
			texts.assigned[strings.ToLower(string(text))] = true
		}
		before = c.Tok
	}
	return texts
}

// mayBeUpsert reports whether a dynamic statement may be given an upsert: some string
// in the block has the words, or its text comes from a variable that was set outside.
func (t *blockTexts) mayBeUpsert(dynamic *Statement) bool {
	source := dynamic.code[dynamic.dynamic.source.Start:dynamic.dynamic.source.End]
	return t.upsertWords || source[0] == '@' && !t.assigned[strings.ToLower(string(source))]
}

// NoSubsets gives up on a plan that sends statements with only some of the placeholders,
// for a caller that cannot do that, as with EXECUTE ... USING.
func (p *Plan) NoSubsets() {
	if p.s.params == 0 {
		return
	}
	var q Query
	if p.Method == Bound || len(p.permits) > 0 {
		p.First(&q)
	}
	switch {
	case p.Method == Screen:
		p.Method = AsSent
		p.Unverify("it takes its values from EXECUTE ... USING")
	case p.Method == Replace, q.Subset:
		p.cannot(rewrite.Dynamic, "it takes its values from EXECUTE ... USING")
	}
}

func (p *Plan) decideUnreadable() {
	s := p.s
	const tooLong = "the statement has too many columns, assignments or statements to read: send it in parts"
	switch {
	case s.items() >= mysqllex.MaxList:
		p.adoptIfStricter(rewrite.LimitOutcome(p.scope.Policy, tooLong))
	case s.settings.dialect.Charset != mysqllex.UTF8 && !isASCII(string(s.Text)):
		p.opaqueAnywhere(rewrite.Encoding, "the proxy cannot read its syntax in the character set "+s.settings.client)
	default:
		p.opaqueAnywhere(rewrite.Syntax, "the proxy cannot read its syntax")
	}
}
