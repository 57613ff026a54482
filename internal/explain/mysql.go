package explain

import (
	"context"
	"fmt"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
)

// guessedSettings is a MySQL 8.4 session, as mysqlrewrite.SettingsQuery would describe it.
var guessedSettings = []string{"8.4.0", "", "STRICT_TRANS_TABLES", "utf8mb4", "utf8mb4", "utf8mb4_0900_ai_ci", "18446744073709551615"}

// mysqlSteps describes the methods that take more than the one statement shown.
var mysqlSteps = map[mysqlrewrite.Method]string{
	mysqlrewrite.Screen:  "the proxy first reads the rows that have its keys",
	mysqlrewrite.Ignore:  "if it skips any row, the proxy then reads whose row it met",
	mysqlrewrite.Replace: "the proxy locks the tenant's rows that have its keys, and takes it back if it deletes any other",
}

// A mysql is the mysqlrewrite.Catalog for one statement, and notes in its explanation what it is asked.
type mysql struct {
	Request
	ask mysqlrewrite.Querier // nil with no database
	st  *mysqlrewrite.Statement
	out *Statement
}

// MySQL is the Func for MySQL and MariaDB.
func MySQL(ctx context.Context, r Request) ([]Statement, error) {
	e := &mysql{Request: r, st: new(mysqlrewrite.Statement)}
	if r.Conn != nil {
		e.ask = func(sql string) ([][]string, error) {
			rows, err := r.Conn.Rows(ctx, sql)
			if dbconn.Denied(err) {
				err = fmt.Errorf("%w: %w", mysqlrewrite.ErrDenied, err)
			}
			return rows, err
		}
	}
	settings, err := e.settings()
	if err != nil {
		return nil, err
	}
	var all []Statement
	for rest := []byte(r.SQL); len(rest) > 0; rest = e.st.Rest {
		e.st.ReadWrites(rest, settings, mysqlrewrite.FencedWrites(r.Policy))
		e.out = &Statement{Text: []Piece{{Kept, string(e.st.Text)}}}
		err := e.explain()
		if err != nil {
			return nil, err
		}
		all = append(all, *e.out)
	}
	return all, nil
}

// settings returns the session's settings, and leaves it under those that the catalog needs.
func (e *mysql) settings() (*mysqlrewrite.Settings, error) {
	if e.ask == nil {
		return mysqlrewrite.ParseSettings(guessedSettings)
	}
	settings, err := mysqlrewrite.ReadSettings(e.ask, "")
	if err != nil {
		return nil, err
	}
	change := settings.SwitchTo(settings.ForCatalog())
	if change != "" {
		_, err = e.ask(change)
	}
	return settings, err
}

func (e *mysql) explain() error {
	s := e.out
	switch e.st.Kind {
	case mysqlrewrite.Prepare, mysqlrewrite.Execute, mysqlrewrite.ExecuteImmediate:
		s.say("action", "that of the statement which it prepares or runs: explain that text instead")
		return nil
	default:
	}
	var plan mysqlrewrite.Plan
	if err := plan.Make(e.st, &mysqlrewrite.Scope{Policy: e.Policy, Role: e.Policy.Role(e.Login), Catalog: e, Mark: mark, Arms: true}); err != nil {
		return err
	}
	var q mysqlrewrite.Query
	switch plan.Method {
	case mysqlrewrite.AsSent, mysqlrewrite.Screen:
		q.Text = e.st.Text
	case mysqlrewrite.Replace:
		plan.Unguarded(&q)
	default:
		plan.First(&q)
	}
	s.Text = diff(string(e.st.Text), string(q.Text))

	upsert := e.st.Kind == mysqlrewrite.Upsert || e.st.Kind == mysqlrewrite.Load || e.st.Kind == mysqlrewrite.Insert && plan.Action != rewrite.Unfenced
	if plan.Method == mysqlrewrite.Bound || !upsert && plan.Action == rewrite.Unfenced {
		s.sayNoUpsert(e.st.Kind == mysqlrewrite.Routine)
		return nil
	}
	var binding *rewrite.Binding
	if plan.Target != nil {
		binding = plan.Target.Binding()
	}
	s.sayOutcome(plan.Outcome(), binding)
	steps := mysqlSteps[plan.Method]
	if steps != "" {
		s.say("steps", "%s", steps)
	}
	return nil
}

func (e *mysql) HoldsUpsert(string) bool { return false }

func (e *mysql) Target(ref mysqlrewrite.Reference) (*mysqlrewrite.Target, error) {
	name, role, ask := ref.Name(), e.Policy.Role(e.Login), e.ask
	if ask == nil {
		g := guessTable(string(e.st.Text), e.Policy.Rule(name), role, func(column string) string { return strings.Trim(column, "`\"") })
		defer e.out.sayGuess(g)
		ask = g.show
	}
	table, err := mysqlrewrite.Lookup(ask, name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", noSuchTable(name), err)
	}
	err = table.Trace(ask, ref.Settings(), e.Policy)
	if err != nil {
		return nil, fmt.Errorf("the parents of %s: %w", name.Name, err)
	}
	target := mysqlrewrite.NewTarget(table, ref.Settings(), e.Policy, role)
	e.out.sayBinding(target.Binding())
	return target, nil
}

// show answers Lookup as a server with the guessed table would.
func (g guess) show(sql string) (rows [][]string, _ error) {
	switch {
	case strings.HasPrefix(sql, "SHOW FULL COLUMNS"):
		for _, column := range g.columns {
			rows = append(rows, []string{column, "varchar(255)", "utf8mb4_0900_ai_ci", "NO", "", "", "", ""})
		}
	case strings.HasPrefix(sql, "SHOW CREATE TABLE"):
		rows = [][]string{{"t", "CREATE TABLE t (PRIMARY KEY ()) ENGINE=InnoDB"}}
	case strings.HasPrefix(sql, "SHOW INDEX"):
		for _, column := range g.key {
			rows = append(rows, []string{"t", "0", "PRIMARY", "", column, "", "", ""})
		}
	}
	return rows, nil
}
