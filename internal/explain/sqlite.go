package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// SQLite is the Func for SQLite and libSQL.
func SQLite(ctx context.Context, r Request) ([]Statement, error) {
	var all []Statement
	for rest := r.SQL; rest != ""; {
		var statement sqliterewrite.Statement
		statement, rest = sqliterewrite.Read(rest)
		out := Statement{Text: []Piece{{Kept, statement.Text}}}
		var err error
		if statement.Verb == sqliterewrite.Write {
			err = out.explainSQLite(ctx, r, statement)
		} else {
			out.sayNoUpsert(statement.HoldsUpsert)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, out)
	}
	return all, nil
}

func (s *Statement) explainSQLite(ctx context.Context, r Request, statement sqliterewrite.Statement) error {
	role, name := r.Policy.Role(r.Login), statement.Table()
	var db dbconn.Session
	var guessed *guess
	if r.Conn != nil {
		db = r.Conn
	} else {
		stored := policy.TableName{Schema: cmp.Or(name.Schema, "main"), Name: name.Name}
		unquote := func(column string) string { return strings.Trim(column, "`\"") }
		guessed = new(guessTable(statement.Text, r.Policy.Rule(stored), role, unquote))
		var err error
		db, err = dbconn.Scratch(ctx, guessed.definition(stored))
		if err != nil {
			return err
		}
		defer db.Close()
	}
	sources := tenant.SourcesOf(r.Policy, role, tenant.NoStore)
	session := sqliterewrite.Session{Facts: new(sqliterewrite.Cache).Session("", ""), Mark: mark}
	plan, err := session.Plan(statement, sqliterewrite.Request{
		Policy: r.Policy, Role: role, Caller: sources.Caller(statement.Claim(sources, tenant.Claim{})),
		Query: func(sql string) ([][]string, error) { return db.Rows(ctx, sql) },
	})
	if err != nil {
		return err
	}
	if plan.Target == nil && plan.Rejection == nil && (plan.Changed() || plan.Counted()) {
		return noSuchTable(name)
	}
	s.Text = diff(statement.Text, plan.SQL)
	var binding *rewrite.Binding
	if plan.Target != nil {
		binding = plan.Target.Binding
		s.sayBinding(binding)
	}
	if binding != nil && guessed != nil {
		s.sayGuess(*guessed)
	}
	switch {
	case plan.Counted():
		s.sayOutcome(plan.Outcome, binding)
	case plan.Changed() && plan.Action == rewrite.Unfenced:
		s.say("action", "none: it holds no upsert, and only tests that the table has not come to declare ON CONFLICT")
	default:
		s.sayNoUpsert(false)
	}
	if plan.Probe != "" {
		s.say("steps", "a copy with the guard, which writes nothing, runs first")
	}
	return nil
}

// definition creates the guessed table.
func (g guess) definition(name policy.TableName) string {
	var parts, key []string
	for _, column := range g.columns {
		parts = append(parts, sqlitelex.QuoteName(column)+" TEXT")
	}
	for _, column := range g.key {
		key = append(key, sqlitelex.QuoteName(column))
	}
	if key == nil || name.Name == "" || strings.HasPrefix(name.Name, "sqlite_") {
		return ""
	}
	attach := ""
	if !slices.Contains([]string{"main", "temp"}, name.Schema) {
		attach = "ATTACH ':memory:' AS " + sqlitelex.QuoteName(name.Schema) + ";"
	}
	return fmt.Sprintf("%sCREATE TABLE %s.%s (%s, UNIQUE (%s))",
		attach, sqlitelex.QuoteName(name.Schema), sqlitelex.QuoteName(name.Name), strings.Join(parts, ", "), strings.Join(key, ", "))
}
