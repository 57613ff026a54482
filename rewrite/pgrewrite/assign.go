package pgrewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A voider makes the assignments of one SET list keep the stored values that the decision names.
type voider struct {
	*builder
	g    *gate
	sets []assignment
	// survivor is set once an assignment of the list is sure to stay.
	survivor bool
	// spares are the columns that stand in for a voided identity column.
	spares []*Column
}

// void spells the voids of a SET list. first is the index of the list's first column among the write's assignments.
func (b *builder) void(sets []assignment, first int, g *gate) *rewrite.Rejection {
	v := &voider{builder: b, g: g, sets: sets}
	for _, a := range sets {
		voided := make([]bool, len(a.columns))
		for i, c := range a.columns {
			voided[i] = g.plan.Voids(first + i)
			if voided[i] && c.partial {
				return g.reject("it assigns a part of the insert-only column " + c.name)
			}
		}
		first += len(a.columns)
		if voided[0] && v.drop(a) {
			continue
		}
		v.survivor = true
		if !slices.Contains(voided, true) {
			continue
		}
		why := v.void(a, voided)
		if why != nil {
			return why
		}
	}
	return nil
}

// drop removes, with a comma next to it, an assignment that cannot be given
// the stored value. It leaves the last one, and any with a parameter.
func (v *voider) drop(a assignment) bool {
	f, _ := v.g.field(a.columns[0].name)
	renumbers := f.Column.Numbering == IdentityAlways && v.isDefault(a.value)
	last := !v.survivor && a.whole == v.sets[len(v.sets)-1].whole
	if a.rowForm || f.Readable && !renumbers || last || strings.Contains(v.text(a.value), "$") {
		return false
	}
	if v.survivor {
		v.replace(span{a.whole.from - 1, a.whole.to}, " ")
	} else {
		v.replace(span{a.whole.from, a.whole.to + 1}, " ")
	}
	return true
}

func (v *voider) void(a assignment, voided []bool) *rewrite.Rejection {
	values, listed := v.assigned(a)
	if !listed {
		v.voidInQuery(a, voided, v.g)
		return nil
	}
	for i, c := range a.columns {
		if !voided[i] {
			continue
		}
		f, _ := v.g.field(c.name)
		isDefault := v.isDefault(values[i])
		switch {
		case isDefault && f.Column.Numbering == IdentityAlways:
			// Such a column takes nothing but DEFAULT, so the assignment goes to another column, which keeps its value.
			spare, found := v.spare()
			if !found {
				return v.g.reject("it gives an identity column a new number")
			}
			v.replace(c.at, " "+pglex.QuoteName(spare.Name)+" ")
			v.replace(values[i], " "+spare.of(v.g.row)+" ")
		case isDefault || v.isColumn(values[i], excluded, f.Name):
			v.replace(values[i], " "+f.of(v.g.row)+" ")
		default:
			v.voidExpression(values[i], f)
		}
	}
	return nil
}

// voidExpression keeps an expression, for the sake of its parameters, in a test that never runs.
// The result is the stored value in the column's own type, whatever that has become.
func (v *voider) voidExpression(value span, f Field) {
	stored := f.of(v.g.row)
	prefix, suffix := "(", ")"
	inner := unbracket(v.st, value)
	switch {
	case inner.to-inner.from > 1:
		// Only a lone parameter or literal takes its type from the column.
	case f.Column.unifies() && f.Column.Declared == f.Column.Base:
		prefix, suffix = "COALESCE(", ", "+stored+")"
	default:
		prefix, suffix = "CAST(", " AS "+f.Column.Declared+")"
	}
	v.wrap(value, " CASE WHEN false AND "+prefix, suffix+" IS NULL THEN "+stored+" ELSE "+stored+" END ")
}

// spare takes a column that the list does not assign, and that can be given its stored value.
func (v *voider) spare() (Field, bool) {
	spare, found := v.g.firstField(func(f Field) bool {
		return f.Column != nil && f.Readable && !f.Column.Generated && f.Column.Numbering != IdentityAlways &&
			!slices.Contains(v.spares, f.Column) && !assigns(v.sets, v.g.Target, f.Column)
	})
	v.spares = append(v.spares, spare.Column)
	return spare, found
}

func assigns(sets []assignment, t *Target, c *Column) bool {
	id := t.idOf(c)
	return slices.ContainsFunc(sets, func(a assignment) bool {
		return slices.ContainsFunc(a.columns, func(assigned column) bool { return t.id(assigned.name) == id })
	})
}

// nthColumn finds the assignment that holds the nth column of a SET list, and the column's place in it.
func nthColumn(sets []assignment, n int) (assignment, int) {
	for n >= len(sets[0].columns) {
		n -= len(sets[0].columns)
		sets = sets[1:]
	}
	return sets[0], n
}

func (b *builder) isDefault(s span) bool { return pglex.IsDefault(b.st.Between(s.from, s.to)) }

// rowBody returns what is inside the brackets of the value of a row-form assignment.
func (b *builder) rowBody(value span) span {
	st := b.st
	value = unbracket(st, value)
	if st.Is(value.from, "row") && st.Symbol(value.from+1) == '(' && st.After(value.from+1) == value.to {
		return span{value.from + 2, value.to - 1}
	}
	return value
}

// assigned returns the expression for each column of an assignment, unless they come from a subquery or a star.
func (b *builder) assigned(a assignment) ([]span, bool) {
	if !a.rowForm {
		return []span{a.value}, true
	}
	body := b.rowBody(a.value)
	if b.isQuery(body) {
		return nil, false
	}
	items := b.items(body)
	return items, len(items) == len(a.columns) && !slices.ContainsFunc(items, func(s span) bool { return s.empty() || b.isStar(s) })
}

func (b *builder) isQuery(s span) bool {
	return b.st.Symbol(s.from) != '(' && startsQuery(b.st, s.from) ||
		find(b.st, s.from, s.to, func(i int) bool {
			return b.st.IsAny(i, "union", "intersect", "except", "limit", "order", "offset", "fetch")
		}) >= 0
}

func (b *builder) isStar(s span) bool { return b.st.Symbol(unbracket(b.st, s).to-1) == '*' }

// items splits a span at its commas.
func (b *builder) items(s span) (items []span) {
	for {
		comma := find(b.st, s.from, s.to, func(i int) bool { return b.st.Symbol(i) == ',' })
		if comma < 0 {
			return append(items, s)
		}
		items, s.from = append(items, span{s.from, comma}), comma+1
	}
}

// voidInQuery rewrites (a, b) = (SELECT ...) to take the kept columns from the
// stored row. The outer join keeps them when the subquery finds nothing.
func (b *builder) voidInQuery(a assignment, voided []bool, g *gate) {
	var list, names []string
	for i, c := range a.columns {
		name := fmt.Sprintf("c%d", i+1)
		names = append(names, name)
		if voided[i] {
			list = append(list, Field{Name: c.name}.of(g.row))
		} else {
			list = append(list, "fenceproxy_sent."+name)
		}
	}
	prefix := " (SELECT " + strings.Join(list, ", ") + " FROM (SELECT) fenceproxy_one LEFT JOIN ("
	body := b.rowBody(a.value)
	if !b.isQuery(body) {
		prefix += "SELECT "
	}
	suffix := ") fenceproxy_sent (" + strings.Join(names, ", ") + ") ON true) "
	if body.empty() {
		b.replace(a.value, prefix+suffix)
		return
	}
	b.patch(before(a.value.from), before(body.from), prefix)
	b.patch(after(body.to-1), after(a.value.to-1), suffix)
}
