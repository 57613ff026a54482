package mysqlrewrite

import (
	"bytes"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// changeParts are the places in an UPDATE or a DELETE.
type changeParts struct {
	tables  []mysqllex.TableRef
	from    mysqllex.Span         // the text that gives them
	with    bool                  // it starts with WITH
	outer   bool                  // some join can yield a row of NULLs
	sets    []mysqllex.Assignment // of an UPDATE
	setsAt  int                   // where the first of them starts
	deletes []mysqllex.Path       // the tables named before FROM or USING; none if there is just one
	where   mysqllex.Span         // the condition; if there is none, empty and where it would go
}

// maxJoin is more tables than any server joins. The work on a statement grows with its tables times its assignments.
const maxJoin = 128

func (s *Statement) readChange(c *mysqllex.Cursor) (ok bool) {
	p := &s.change
	defined, with := readWith(c)
	p.with = with
	isUpdate := c.Is("update")
	if !c.Take("update", "delete") {
		return !mentionsUpsert(c) // WITH ... SELECT
	}
	for c.Take("low_priority", "quick", "ignore") {
		continue
	}
	if isUpdate {
		p.readTables(c)
		if !c.Take("set") {
			return false
		}
		p.setsAt = c.Tok.Start
		p.sets, ok = c.Assignments(nil, "where", "order", "limit", c.ReturningWord())
		if !ok {
			return false
		}
	} else if !p.readDeleted(c) {
		return false
	}
	p.where = mysqllex.Span{Start: c.Last, End: c.Last}
	if c.Take("where") {
		var condition mysqllex.Expr
		c.Expr(&condition, "order", "limit", c.ReturningWord())
		if condition.Empty() {
			return false
		}
		p.where = condition.Span
	}
	if len(p.tables) > maxJoin {
		return false
	}
	p.tables = slices.DeleteFunc(p.tables, func(ref mysqllex.TableRef) bool {
		return !ref.Table.Qualifier().IsName() && slices.ContainsFunc(defined, func(name mysqllex.Token) bool {
			return bytes.Equal(mysqllex.Unquote(c.Src, name), mysqllex.Unquote(c.Src, ref.Table.Name()))
		})
	})
	s.Kind = Change
	return len(p.tables) > 0 && (c.Over() || c.IsAny("order", "limit", "returning"))
}

// readDeleted reads DELETE FROM t, DELETE t FROM ... and DELETE FROM t USING ....
func (p *changeParts) readDeleted(c *mysqllex.Cursor) bool {
	second := "from"
	if c.Take("from") {
		second = "using"
	}
	start := *c
	for more := true; more; more = c.TakePunct(',') {
		name, ok := c.Path()
		if !ok || len(p.deletes) > maxJoin {
			return false
		}
		c.TakePunct('*')
		p.deletes = append(p.deletes, name)
	}
	if !c.Take(second) {
		if second == "from" {
			return false
		}
		*c, p.deletes = start, nil
	}
	p.readTables(c)
	return true
}

func (p *changeParts) readTables(c *mysqllex.Cursor) {
	start := c.Tok.Start
	p.tables, p.outer = c.Tables()
	p.from = mysqllex.Span{Start: start, End: max(start, c.Last)}
}
