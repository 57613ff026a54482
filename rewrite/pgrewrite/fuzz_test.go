package pgrewrite

import (
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
)

func addSeeds(f *testing.F) {
	golden, err := os.ReadFile("testdata/rewrites.golden")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(golden)) {
		if sql, ok := strings.CutPrefix(line, "in "); ok {
			f.Add(sql)
		}
	}
	f.Add("WITH a AS (INSERT INTO t (a) SELECT 1. ON CONFLICT (lower(a)) WHERE b DO UPDATE SET (id, b) = ROW(1, 2)) TABLE a; EXPLAIN (ANALYZE) EXECUTE p (1)")
	f.Add("INSERT INTO docs VALUES (DEFAULT, ('a'), f($1)), (DEFAULT, $2, (1)) ON CONFLICT DO NOTHING; INSERT INTO docs (slug) (VALUES (f())) ON CONFLICT DO NOTHING")
	f.Add("INSERT INTO docs (id, slug) SELECT DISTINCT t.*, 'a' AS b FROM t ON CONFLICT (slug) DO NOTHING; INSERT INTO docs DEFAULT VALUES ON CONFLICT DO NOTHING")
	f.Add("PREPARE p AS INSERT INTO t DEFAULT VALUES ON CONFLICT ON CONSTRAINT c DO UPDATE SET a = E'\\''; COPY (UPDATE t SET a = 1) TO STDOUT")
}

// rewriteAll splices every statement of a text. rejected says that one of them would not run.
func rewriteAll(r *Rewriter, text string, p *policy.Policy) (sent string, rejected bool) {
	whole := Splice{Text: []byte(text), To: len(text)}
	var st pglex.Statement
	for at := 0; at < len(text) && st.Scan(whole.Text, at, pglex.Mode{}); at = st.End {
		EffectOf(&st)
		if plan := planFor(r, &st, p); plan != nil {
			whole.Edits, rejected = plan.AppendEdits(whole.Edits, &st), rejected || plan.Rejection != nil
			plan.ReadTrailer([]string{text, text})
		}
	}
	return whole.String(), rejected
}

// FuzzRewriter holds the rewriter to the real parser: whatever that reads as an
// upsert on a fenced table must be rejected, or must have the guard as its first test.
func FuzzRewriter(f *testing.F) {
	addSeeds(f)
	plain := policyWith(f, "")
	others := []*policy.Policy{
		policyWith(f, "strategy = 'verify'\nupdates = 'fence'\n[[role]]\nuser = 'app'\ntenant = 'a'\nvisible = 'body > slug'"),
		policyWith(f, "mode = 'observe'\n[tenant]\nsetting = 'a.b'"),
	}
	r := New("MARK") // shared, so that a shape which is wrongly reused shows too
	f.Fuzz(func(t *testing.T, text string) {
		for _, p := range others {
			rewriteAll(r, text, p)
		}
		sent, rejected := rewriteAll(r, text, plain)
		if rejected || len(text) > 2000 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return
		}
		tree, err := pg.Parse(sent)
		if err != nil {
			if _, own := pg.Parse(text); own == nil && !strings.Contains(strings.ToLower(text), "default") { // DEFAULT parses anywhere, and fails later
				t.Fatalf("%q became %q: %v", text, sent, err)
			}
			return
		}
		walk(tree.ProtoReflect(), func(m protoreflect.Message) bool {
			switch node := m.Interface().(type) {
			case *pg.CreateFunctionStmt, *pg.RuleStmt, *pg.SubLink, *pg.A_Indices, *pg.A_ArrayExpr:
				return false // out of reach, or a place where the server allows no write
			case *pg.ExplainStmt:
				return slices.ContainsFunc(node.GetOptions(), func(n *pg.Node) bool { return n.GetDefElem().GetDefname() == "analyze" })
			case *pg.InsertStmt:
				clause := node.GetOnConflictClause()
				if clause.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE && node.GetRelation().GetRelname() != "tags" && !guards(clause.GetWhereClause()) {
					t.Fatalf("%q went unfenced as %q", text, sent)
				}
			case *pg.MergeStmt:
				arms := node.GetMergeWhenClauses()
				for _, arm := range arms {
					first := arms[0].GetMergeWhenClause().GetCondition().GetBoolExpr().GetArgs()
					if arm.GetMergeWhenClause().GetCommandType() == pg.CmdType_CMD_INSERT && node.GetRelation().GetRelname() != "tags" &&
						(len(first) != 1 || !guards(first[0])) {
						t.Fatalf("%q went unfenced as %q", text, sent)
					}
				}
			}
			return true
		})
	})
}

// guards reports whether a condition is a CASE whose first test, at any depth, is the tenant's.
func guards(condition *pg.Node) bool {
	arms := condition.GetCaseExpr().GetArgs()
	if len(arms) != 1 {
		return false
	}
	test := arms[0].GetCaseWhen().GetExpr()
	name := test.GetFuncCall().GetFuncname()
	return len(name) == 2 && strings.HasSuffix(name[1].GetString_().GetSval(), "eq") || guards(test)
}

func FuzzCondition(f *testing.F) {
	f.Add("deleted_at IS NULL OR (a.b > 1) -- c")
	f.Fuzz(func(t *testing.T, condition string) {
		if !utf8.ValidString(condition) || CheckCondition(condition) != nil {
			return
		}
		sql, _ := docs(policy.TableName{Name: "docs"}).over("t", condition, pglex.Mode{})
		tree, err := pg.Parse("SELECT WHERE false AND " + sql)
		if err != nil || len(tree.GetStmts()) != 1 ||
			tree.GetStmts()[0].GetStmt().GetSelectStmt().GetWhereClause().GetBoolExpr().GetBoolop() != pg.BoolExprType_AND_EXPR {
			t.Fatalf("%q escapes its brackets in %q: %v", condition, sql, err)
		}
	})
}
