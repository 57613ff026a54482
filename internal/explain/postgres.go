package explain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pgcatalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A postgres explains the statements of one request. It is the catalog of its own planner.
type postgres struct {
	Request
	server  pgcatalog.Server
	version string
	mode    pglex.Mode

	// st is the statement in hand, said what has been said of it, and bindings its tables.
	st       pglex.Statement
	said     Statement
	bindings []*rewrite.Binding
}

// Postgres is the Func for PostgreSQL.
func Postgres(ctx context.Context, r Request) ([]Statement, error) {
	e := &postgres{Request: r}
	if r.Conn != nil {
		e.server = postgresServer(func(sql string, args ...string) ([][]string, error) { return r.Conn.Rows(ctx, sql, args...) })
		rows, err := r.Conn.Rows(ctx, "SELECT pg_catalog.current_setting('server_version'), pg_catalog.current_setting('standard_conforming_strings')")
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			e.version = row[0]
			e.mode.Backslashes = row[1] == "off"
		}
	}
	planner := pgrewrite.New(mark).Planner(r.Policy, r.Login)
	var all []Statement
	for text := []byte(r.SQL); e.st.Scan(text, e.st.End, e.mode); {
		e.said = Statement{Text: editedPieces(&e.st, nil)}
		e.bindings = nil
		plan, err := planner.Plan(&e.st, tenant.Claim{}, e)
		if err != nil {
			return nil, err
		}
		e.sayPlan(plan)
		all = append(all, e.said)
	}
	return all, nil
}

// sayPlan takes nil for a statement with nothing to fence.
func (e *postgres) sayPlan(plan *pgrewrite.Plan) {
	if plan == nil {
		e.said.sayNoUpsert(false)
		return
	}
	if plan.Rejection != nil {
		e.said.sayOutcome(rewrite.Outcome{Action: rewrite.Rejected, Rejection: plan.Rejection}, nil)
		return
	}
	e.said.Text = editedPieces(&e.st, plan.AppendEdits(nil, &e.st))
	var only *rewrite.Binding
	if len(e.bindings) == 1 {
		only = e.bindings[0]
	}
	for _, outcome := range plan.Decided {
		if outcome.Counted() {
			e.said.sayOutcome(outcome, only)
		}
	}
	if !slices.ContainsFunc(plan.Decided, rewrite.Outcome.Counted) {
		e.said.sayNoUpsert(plan.Routine)
	}
}

// Target reads a table's facts or, with no connection, guesses them from the statement.
func (e *postgres) Target(name policy.TableName) (*pgrewrite.Target, error) {
	if e.Conn == nil {
		target := e.guessTarget(&e.said, &e.st, name)
		e.bindings = append(e.bindings, target.Binding())
		return target, nil
	}
	lookup := pgcatalog.Lookup{Server: e.server, Policy: e.Policy, Login: e.Login, Mode: e.mode, Version: e.version}
	answer, err := lookup.Fetch(name)
	if err != nil {
		return nil, err
	}
	target := answer.Facts.Target
	if target.Table == nil {
		return nil, noSuchTable(name)
	}
	e.said.sayBinding(target.Binding())
	e.bindings = append(e.bindings, target.Binding())
	return target, nil
}

// A postgresServer is the DBA's connection, which is in no transaction and shares no facts.
type postgresServer func(sql string, args ...string) ([][]string, error)

func (ask postgresServer) Ask(queries []*pgcatalog.Query) error {
	for _, query := range queries {
		rows, err := ask(query.SQL, query.Args...)
		if err != nil {
			return err
		}
		query.Rows = rows
	}
	return nil
}

func (postgresServer) Transaction() pgcatalog.Transaction { return pgcatalog.Transaction{} }
func (postgresServer) Isolate() string                    { return "" }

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
