package mysqlrewrite

import (
	"iter"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A tableList holds the tables that a plan depends on, each once.
type tableList struct {
	tables []listedTable
	// index is nil while there is one table at most, as there is for an upsert.
	index map[policy.TableName]int
}

type listedTable struct {
	ref    Reference
	name   policy.TableName
	target *Target // nil until it has been fetched
}

func (l *tableList) emptied() tableList { return tableList{tables: l.tables[:0]} }

// addAll lists the tables that a statement may write to, where the policy may have a say.
func (l *tableList) addAll(s *Statement, caller tenant.Caller) {
	switch s.Kind {
	case Upsert, Load, Insert:
		if rewrite.MayGovern(s.insert.kind(), caller) {
			l.add(Reference{s, s.table})
		}
	case Change:
		for _, ref := range s.changedTables(caller) {
			l.add(Reference{s, ref.Table})
		}
	case Block:
		for _, inner := range s.inner {
			l.addAll(inner, caller)
		}
	default:
		if s.literal != nil {
			l.addAll(s.literal, caller)
		}
	}
}

func (l *tableList) add(ref Reference) {
	name := ref.Name()
	if len(l.tables) == 1 && l.index == nil {
		l.index = map[policy.TableName]int{l.tables[0].name: 0}
	}
	_, listed := l.index[name]
	if listed {
		return
	}
	if l.index != nil {
		l.index[name] = len(l.tables)
	}
	l.tables = append(l.tables, listedTable{ref: ref, name: name})
}

func (l *tableList) fetch(source Catalog) error {
	for i := range l.tables {
		target, err := source.Target(l.tables[i].ref)
		if err != nil {
			return err
		}
		l.tables[i].target = target
	}
	return nil
}

// target returns the facts about a table that has been listed and fetched.
func (l *tableList) target(ref Reference) *Target {
	if l.index == nil {
		return l.tables[0].target
	}
	return l.tables[l.index[ref.Name()]].target
}

// Targets yields each table that the plan was made from, under the name that the statement has for it.
func (p *Plan) Targets() iter.Seq2[policy.TableName, *Target] {
	return func(yield func(policy.TableName, *Target) bool) {
		for _, table := range p.tables.tables {
			if !yield(table.name, table.target) {
				return
			}
		}
	}
}
