package explain

import (
	"cmp"
	"context"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pgcatalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

type postgres struct {
	Request
	rewriter *pgrewrite.Rewriter
	catalog  pgcatalog.Session
}

// Postgres is the Func for PostgreSQL.
func Postgres(ctx context.Context, r Request) ([]Statement, error) {
	e := &postgres{Request: r, rewriter: pgrewrite.New(mark), catalog: pgcatalog.Session{Policy: r.Policy, Login: r.Login}}
	if r.Conn != nil {
		e.catalog.Ask = func(sql string, args ...string) ([][]string, error) { return r.Conn.Rows(ctx, sql, args...) }
		rows, err := e.catalog.Ask("SELECT 1 WHERE NOT pg_catalog.current_setting('standard_conforming_strings')::bool")
		if err != nil {
			return nil, err
		}
		e.catalog.Mode.Backslashes = len(rows) > 0
	}
	var all []Statement
	var st pglex.Statement
	for text := []byte(r.SQL); st.Scan(text, st.End, e.catalog.Mode); {
		s, err := e.explain(&st)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

func (e *postgres) explain(st *pglex.Statement) (s Statement, err error) {
	s.Text = editedPieces(st, nil)
	var shape *pgrewrite.Shape
	if updates := pgrewrite.FencesUpdates(e.Policy); pgrewrite.MayWrite(st, updates) {
		shape = e.rewriter.Read(st, &e.Policy.Limits, updates)
	}
	if shape == nil {
		s.sayNoUpsert(false)
		return s, nil
	}

	who, noTenant := pgrewrite.TenantOf(st, e.Policy, e.Policy.Role(e.Login))
	var plan *pgrewrite.Plan
	var targets []*pgrewrite.Target
	for _, name := range shape.Tables() {
		target, err := e.target(&s, st, name)
		if err != nil {
			return s, err
		}
		if targets = append(targets, target); noTenant != nil && target.Fenced() {
			plan = e.rewriter.Opaque(shape, noTenant, e.Policy)
		}
	}
	if plan == nil {
		plan = e.rewriter.Plan(st, shape, targets, pgrewrite.Caller{Policy: e.Policy, Tenant: who})
	}
	if plan.Rejection != nil {
		s.sayAction(rewrite.Rejected, plan.Rejection)
		return s, nil
	}
	s.Text = editedPieces(st, plan.AppendEdits(nil, st))
	for _, outcome := range plan.Outcomes {
		s.sayAction(outcome.Action, outcome.Why)
		if len(targets) == 1 {
			s.sayStrategy(outcome.Action, &targets[0].Rule)
		}
	}
	if len(plan.Outcomes) == 0 {
		s.sayNoUpsert(plan.Routine)
	}
	return s, nil
}

func (e *postgres) target(s *Statement, st *pglex.Statement, name policy.TableName) (*pgrewrite.Target, error) {
	if e.Conn == nil {
		return e.guessTarget(s, st, name), nil
	}
	target, _, err := e.catalog.Lookup(name)
	if err != nil {
		return nil, err
	}
	if target.Table == nil {
		return nil, noSuchTable(name)
	}
	s.sayBinding(target.Binding())
	return target, nil
}

func (e *postgres) guessTarget(s *Statement, st *pglex.Statement, name policy.TableName) *pgrewrite.Target {
	stored := policy.TableName{Schema: cmp.Or(name.Schema, "public"), Name: name.Name}
	g := guessTable(string(st.Text[st.Start:st.End]), e.Policy.Rule(stored), e.Policy.Role(e.Login),
		func(column string) string { return pglex.Name([]byte(column), pglex.UTF8) })
	key := &pgrewrite.Key{Name: name.Name + "_key"}
	table := &pgrewrite.Table{Names: []policy.TableName{stored}, Stored: stored, Readable: true, Keys: []*pgrewrite.Key{key}}
	for _, column := range g.columns {
		c := &pgrewrite.Column{Name: column, Declared: "text", Base: "text", Exact: "text"}
		table.Columns = append(table.Columns, c)
		table.Fields = append(table.Fields, pgrewrite.Field{Name: column, Column: c, Readable: true})
		if containsFold(g.key, column) {
			key.Parts = append(key.Parts, pgrewrite.KeyPart{Text: column, Column: c, Equals: "pg_catalog"})
		}
	}
	target := pgrewrite.NewTarget(name, table, e.Policy, e.Login, st.Mode)
	s.sayBinding(target.Binding())
	s.sayGuess(g)
	return target
}

func editedPieces(st *pglex.Statement, edits []pgrewrite.Edit) (pieces []Piece) {
	at := st.Start
	for _, edit := range edits {
		pieces = appendPiece(pieces, Kept, string(st.Text[at:edit.Start]))
		pieces = appendPiece(pieces, Removed, string(st.Text[edit.Start:edit.End]))
		pieces = appendPiece(pieces, Added, edit.Text)
		at = edit.End
	}
	return appendPiece(pieces, Kept, strings.TrimRight(string(st.Text[at:st.End]), " \t\r\n"))
}
