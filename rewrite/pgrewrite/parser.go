package pgrewrite

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// This file is the only one that uses the real parser.

const (
	// maxConditionTokens keeps a policy's condition too short to nest dangerously.
	maxConditionTokens = 1000
	// standIn starts the outline's spelling of a name that is not UTF-8.
	standIn = "\x01"
)

// parseOutline has the real parser check the outline, and takes from its tree
// what each clause does and every name, folded and cut as the server will.
func (r *reader) parseOutline(w *write) error {
	tree, err := pg.Parse(string(r.outline))
	if err != nil || len(tree.GetStmts()) != 1 {
		return errUnknownForm
	}
	var relation *pg.RangeVar
	node := tree.GetStmts()[0].GetStmt()
	switch w.verb {
	case upsertVerb:
		stmt := node.GetInsertStmt()
		clause := stmt.GetOnConflictClause()
		relation = stmt.GetRelation()
		w.doNothing = clause.GetAction() == pg.OnConflictAction_ONCONFLICT_NOTHING
		r.need(len(r.nameColumns(w.insert.columns, stmt.GetCols())) == 0)
		r.nameSets(w.sets, clause.GetTargetList())
		r.nameConflict(&w.conflict, clause.GetInfer())
	case insertVerb:
		relation = node.GetInsertStmt().GetRelation()
		r.need(len(r.nameColumns(w.insert.columns, node.GetInsertStmt().GetCols())) == 0)
	case mergeVerb:
		relation = node.GetMergeStmt().GetRelation()
		r.nameArms(w.arms, node.GetMergeStmt().GetMergeWhenClauses())
	case updateVerb:
		relation = node.GetUpdateStmt().GetRelation()
		r.nameSets(w.sets, node.GetUpdateStmt().GetTargetList())
	case deleteVerb:
		relation = node.GetDeleteStmt().GetRelation()
	case copyVerb, loadVerb:
	}
	if r.failed || relation == nil {
		return errUnknownForm
	}
	w.table = policy.TableName{Schema: r.name(relation.GetSchemaname()), Name: r.name(relation.GetRelname())}
	w.row = pglex.QuoteName(cmp.Or(r.name(relation.GetAlias().GetAliasname()), w.table.Name))
	if relation.GetAlias() == nil && w.table.Schema != "" && w.verb != upsertVerb {
		// The statement may join a table of the same name from another schema.
		w.row = pglex.QuoteName(w.table.Schema) + "." + w.row
	}
	return nil
}

func (r *reader) name(parsed string) string {
	number, standsIn := strings.CutPrefix(parsed, standIn)
	if !standsIn {
		return parsed
	}
	i, err := strconv.Atoi(number)
	if !r.need(err == nil && i >= 0 && i < len(r.replaced)) {
		return parsed
	}
	return r.replaced[i]
}

// nameColumns names columns after the first of targets, and returns the others.
func (r *reader) nameColumns(columns []column, targets []*pg.Node) []*pg.Node {
	if !r.need(len(targets) >= len(columns)) {
		return nil
	}
	for i := range columns {
		target := targets[i].GetResTarget()
		columns[i].name, columns[i].partial = r.name(target.GetName()), len(target.GetIndirection()) > 0
	}
	return targets[len(columns):]
}

func (r *reader) nameSets(sets []assignment, targets []*pg.Node) {
	for _, a := range sets {
		targets = r.nameColumns(a.columns, targets)
	}
	r.need(len(targets) == 0)
}

func (r *reader) nameConflict(target *conflictTarget, clause *pg.InferClause) {
	target.given = clause != nil
	target.constraint = r.name(clause.GetConname())
	for _, node := range clause.GetIndexElems() {
		element := node.GetIndexElem()
		if element.GetExpr() != nil {
			target.expressions++
		} else {
			target.columns = append(target.columns, r.name(element.GetName()))
		}
	}
}

func (r *reader) nameArms(arms []arm, clauses []*pg.Node) {
	if !r.need(len(arms) == len(clauses)) {
		return
	}
	for i := range arms {
		a, clause := &arms[i], clauses[i].GetMergeWhenClause()
		command := clause.GetCommandType()
		switch {
		case command == pg.CmdType_CMD_INSERT && a.insert != nil:
			a.action = insertRow
			r.need(len(r.nameColumns(a.insert.columns, clause.GetTargetList())) == 0)
		case command == pg.CmdType_CMD_UPDATE:
			a.action = updateRow
			r.nameSets(a.sets, clause.GetTargetList())
		case command == pg.CmdType_CMD_DELETE:
			a.action = deleteRow
		default:
			r.need(command == pg.CmdType_CMD_NOTHING)
		}
	}
}

// CheckCondition reports why a policy's condition is not one self-contained expression.
func CheckCondition(sql string) error {
	_, err := conditionColumns(sql)
	return err
}

// conditionColumns checks a condition, and lists the columns that it names outside subqueries.
func conditionColumns(sql string) ([]string, error) {
	l := pglex.Lexer{Text: []byte(sql)}
	depth := 0
	for n, t := 0, l.Code(); t.Kind != pglex.EOF; n, t = n+1, l.Code() {
		symbol := l.Symbol(t)
		switch {
		case n == maxConditionTokens:
			return nil, fmt.Errorf("it is longer than %d tokens", maxConditionTokens)
		case t.Kind == pglex.Param || symbol == ';' || l.Text[t.Start] == 0:
			return nil, errors.New("it must be one expression, with no parameters")
		case symbol == '(':
			depth++
		case symbol == ')':
			depth--
			if depth < 0 {
				return nil, errors.New("it closes a bracket that it did not open")
			}
		}
	}
	tree, err := pg.Parse("SELECT WHERE (" + sql + "\n) IS TRUE")
	if err != nil {
		return nil, err
	}
	var columns []string
	walk(tree.ProtoReflect(), func(m protoreflect.Message) bool {
		switch node := m.Interface().(type) {
		case *pg.SubLink:
			return false
		case *pg.ColumnRef:
			last := node.GetFields()[len(node.GetFields())-1].GetString_()
			if last != nil {
				columns = append(columns, last.GetSval())
			}
		}
		return true
	})
	return columns, nil
}

// walk visits m and, while visit returns true, the messages below it.
func walk(m protoreflect.Message, visit func(protoreflect.Message) bool) {
	if !visit(m) {
		return
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				walk(value.List().Get(i).Message(), visit)
			}
		default:
			walk(value.Message(), visit)
		}
		return true
	})
}
