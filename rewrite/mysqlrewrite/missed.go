package mysqlrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A bound hides foreign rows from the app's condition, so the statement cannot tell which of them that would pick.
// A read before it can. Its errors and warnings go to the proxy alone, and the statement then clears them.

// A Search looks for a foreign row that an UPDATE or a DELETE picks in one table.
type Search struct {
	Target *Target
	// Observing is set if the statement is not bounded on that table.
	Observing bool

	plan  *Plan
	bound bound
}

// decideTable decides about one table of an UPDATE or a DELETE, and notes the search for the rows that a bound leaves out.
func (p *Plan) decideTable(ref mysqllex.TableRef, target *Target, write *rewrite.Write, values []*mysqllex.Expr) rewrite.Plan {
	write.Unable = p.s.unsearchable(target, write, values)
	if write.Unable == "" {
		write.Can = rewrite.CanObserve
	}
	decided := target.binding.Decide(write, p.caller)
	ungranted := target.ungranted(target.checkedColumns(decided.Checks))
	switch {
	case ungranted != "":
		return target.binding.Opaque(write.Kind, rewrite.TableHidden, ungranted)
	case decided.Observing && len(decided.Permits) > 0:
		write.Can, write.Unable = 0, "the proxy cannot observe whether an UPDATE moves a row"
		return target.binding.Decide(write, p.caller)
	case len(decided.Checks) > 0 && write.Unable == "":
		b := bound{target: target, qualifier: p.s.qualifierOf(ref), checks: decided.Checks, assigned: write.Assigned, values: values}
		p.searches = append(p.searches, Search{Target: target, Observing: decided.Observing, plan: p, bound: b})
		p.namesMissed = decided.NamesTenants
	}
	return decided
}

// unsearchable says why no read can find the rows that the statement picks. It is empty if one can.
func (s *Statement) unsearchable(target *Target, write *rewrite.Write, values []*mysqllex.Expr) string {
	parts := &s.change
	portion := slices.ContainsFunc(parts.tables, func(ref mysqllex.TableRef) bool { return ref.Portion })
	if parts.with || portion || target.table.View {
		return "the proxy cannot read for its rows through WITH, FOR PORTION OF or a view"
	}
	repeated := []mysqllex.Span{parts.from, parts.where, s.ordering()}
	for i, assignment := range write.Assigned {
		if target.binding.Fenced() && slices.Contains(target.binding.OwnerColumns(), assignment.Column) {
			repeated = append(repeated, values[i].Span)
		}
	}
	unrepeatable := func(at mysqllex.Span) bool {
		return rereadingOf(s.settings.dialect, s.code[at.Start:at.End]) == sideEffects || s.holds(at, "rand", "for", "lock")
	}
	if slices.ContainsFunc(repeated, unrepeatable) || s.holds(mysqllex.Span{End: s.end}, "found_rows") {
		return "its condition cannot be worked out twice: it sets a variable, locks rows, or calls a function that may have effects"
	}
	return ""
}

// ordering returns the ORDER BY and LIMIT of an UPDATE or a DELETE.
func (s *Statement) ordering() mysqllex.Span {
	var c mysqllex.Cursor
	start := s.change.where.End
	c.Open(s.settings.dialect, s.code, start, 0)
	c.SkipTo("returning")
	return mysqllex.Span{Start: start, End: max(start, c.Last)}
}

// Searches lists what to read before an UPDATE or a DELETE.
func (p *Plan) Searches() []Search {
	if p.Method != Bound && p.Action != rewrite.Observed && p.Action != rewrite.Unverified {
		return nil
	}
	return p.searches
}

// ReadsOneTable reports whether the search has no join or subquery, so that a lock on it covers all that it reads.
func (s *Search) ReadsOneTable() bool {
	st := s.plan.s
	readsParents := slices.ContainsFunc(s.bound.checks, func(c rewrite.Check) bool { return c.Lineage != nil })
	return len(st.change.tables) == 1 && !readsParents && !st.holds(mysqllex.Span{End: st.end}, "select", "table")
}

// ByPrimaryKey reports whether the condition gives each column of the primary key a constant.
// The statement then locks that one row whoever owns it, and so does the search.
func (s *Search) ByPrimaryKey(args Arguments) bool {
	keys := s.Target.table.Keys
	if len(keys) == 0 || keys[0].Name != "PRIMARY" || !s.ReadsOneTable() {
		return false
	}
	pinned := s.pinnedColumns(args)
	for _, part := range keys[0].Parts {
		if !slices.Contains(pinned, s.Target.named(part.Column)) {
			return false
		}
	}
	return true
}

// pinnedColumns lists the columns that a condition equates with a constant, if it is a chain of ANDs.
func (s *Search) pinnedColumns(args Arguments) (pinned []*targetColumn) {
	st := s.plan.s
	var c mysqllex.Cursor
	endsTerm := func() bool { return c.Over() || c.Is("and") || c.Tok.Punct == ')' }
	where := st.change.where
	for c.Open(st.settings.dialect, st.code[:where.End], where.Start, st.paramsBefore(where.Start)); !c.Over(); {
		// ORMs put brackets around a term, or around the whole chain.
		for c.TakePunct('(') {
			continue
		}
		column := s.readEquation(&c, args)
		if column != nil && endsTerm() {
			pinned = append(pinned, column)
		}
		for ; !endsTerm(); c.Skip() {
			if c.IsAny("or", "xor", "between") || c.Tok.Punct == '|' {
				return nil
			}
		}
		for c.TakePunct(')') {
			continue
		}
		if !c.Take("and") && !c.Over() {
			return nil
		}
	}
	return pinned
}

// readEquation reads the start of a term. It returns the column if that is column = constant, and an index can serve it.
func (s *Search) readEquation(c *mysqllex.Cursor, args Arguments) *targetColumn {
	st := s.plan.s
	var left, right mysqllex.Expr
	c.Primary(&left)
	if left.Kind != mysqllex.ExprColumn || !c.TakePunct('=') || c.Over() {
		return nil
	}
	value := string(st.code[c.Tok.Start:c.Tok.End])
	if c.Tok.Kind == mysqllex.Param {
		value = args.Literal(0, c.ParamsBefore(), st.settings.client)
	}
	c.Primary(&right)
	column := s.Target.column(mysqllex.Unquote(st.code, left.Ref.Name()))
	// The server uses no index to compare text with a number.
	if column == nil || !right.Constant() || column.Charset != "" && strings.ContainsAny(value[:1], "0123456789+-.@") {
		return nil
	}
	return column
}

// Query spells the search for one set of arguments. If it yields a row, Found takes the value in that.
func (s *Search) Query(args Arguments, set int, lock Lock) string {
	w := s.plan.writeTo(new(Query))
	parts, ordering := &w.s.change, w.s.ordering()
	limited := w.s.holds(ordering, "limit")
	isForeign := func() {
		w.put("(")
		w.bound(&s.bound)
		w.put(") IS NOT TRUE")
	}
	w.put("SELECT ")
	if limited { // Only the rows within the limit count, so the test must follow it.
		w.put(aliasPrefix, " FROM (SELECT ")
		isForeign()
		w.put(" ", aliasPrefix, "f,")
	}
	w.missedCrossing(&s.bound)
	w.put(" ", aliasPrefix, " FROM ")
	w.copyOutOfTurn(parts.from)
	w.put(" WHERE TRUE")
	if !parts.where.Empty() {
		w.put(" AND (")
		w.copyOutOfTurn(parts.where)
		w.put(")")
	}
	if limited {
		w.put(" ")
		w.copyOutOfTurn(ordering)
		w.put(string(lock), ") ", aliasPrefix, " WHERE ", aliasPrefix, "f LIMIT 1")
	} else {
		w.put(" AND ")
		isForeign()
		w.put(" LIMIT 1", string(lock))
	}
	return w.withLiterals(args, set)
}

// Found is the refusal for the row that the search has found.
func (s *Search) Found(value string) rewrite.Refusal {
	refusal := rewrite.Refusal{Table: s.Target.Table(), Reason: rewrite.Missed}
	if s.plan.namesMissed {
		refusal.Key, refusal.Crossing = s.plan.decodeCrossing(s.Target, value)
	}
	return refusal
}

// copyOutOfTurn writes a stretch of the app's text, and notes its placeholders.
func (w *writer) copyOutOfTurn(at mysqllex.Span) {
	w.putSpan(at)
	if w.s.params > 0 {
		w.pick(mysqllex.Span{Start: w.s.paramsBefore(at.Start), End: w.s.paramsBefore(at.End)})
	}
}

func (s *Statement) paramsBefore(pos int) int {
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.code[:pos], 0, 0); !c.Over(); {
		c.Next()
	}
	return c.Params
}

// withLiterals returns what has been written, with values in place of its placeholders.
func (w *writer) withLiterals(args Arguments, set int) string {
	w.q.Subset = true
	w.numberParams()
	var text []byte
	var c mysqllex.Cursor
	pos, params := 0, w.q.Params
	for c.Open(w.s.settings.dialect, w.q.Text, 0, 0); len(params) > 0 && !c.Over(); c.Next() {
		if c.Tok.Kind != mysqllex.Param {
			continue
		}
		text = append(text, w.q.Text[pos:c.Tok.Start]...)
		text = append(text, " "+args.Literal(set, params[0], w.s.settings.client)+" "...)
		pos, params = c.Tok.End, params[1:]
	}
	return string(append(text, w.q.Text[pos:]...))
}

// IsolationQuery asks for the session's isolation level.
func (s *Settings) IsolationQuery() string {
	return "SELECT CAST(" + s.isolationVariable() + " AS BINARY) LIMIT 1"
}

func (s *Settings) isolationVariable() string {
	if s.dialect.MariaDB && s.dialect.Version < 110100 || !s.dialect.MariaDB && s.dialect.Version < 50720 {
		return "@@tx_isolation"
	}
	return "@@transaction_isolation"
}

// ClearingQuery empties the server's list of warnings. MariaDB does that only for a statement that names a table.
const ClearingQuery = "SELECT 1 FROM (SELECT 1) " + aliasPrefix + " LIMIT 0"
