package pgrewrite

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// candidates returns the keys that a conflict target could stand for, in the server's order.
func (t *Table) candidates(target *conflictTarget) []*Key {
	return slices.DeleteFunc(slices.Clone(t.Keys), func(k *Key) bool {
		if target.constraint != "" {
			return k.Name != target.constraint
		}
		return target.given && !t.fits(k, target)
	})
}

// candidates adds the keys of plain columns that the target dresses as expressions, such as (t.email::text).
func (b *builder) candidates(target *conflictTarget, t *Table) []*Key {
	keys := t.candidates(target)
	if len(keys) > 0 || target.elements.empty() {
		return keys
	}
	named := t.columnsIn(b.text(target.elements), b.st.Mode)
	return slices.DeleteFunc(slices.Clone(t.Keys), func(k *Key) bool {
		return len(k.Parts) != len(target.columns)+target.expressions || !slices.Equal(t.columnsOf(k, b.st.Mode), named)
	})
}

// arbiters picks from several candidates those whose expressions and predicate
// the target spells too. The server also takes a predicate that is only implied.
func (b *builder) arbiters(candidates []*Key, target *conflictTarget) []*Key {
	if len(candidates) < 2 || target.elements.empty() {
		return candidates
	}
	same := func(sql string, s span) bool {
		return !s.empty() && slices.Equal(atoms(sql, b.st.Mode), atoms(b.text(s), b.st.Mode))
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(k *Key) bool {
		var parts string
		for _, part := range k.Parts {
			parts += " " + part.Text
		}
		return target.expressions > 0 && !same(parts, target.elements) || k.Predicate != "" && !same(k.Predicate, target.predicate)
	})
}

// atoms returns, sorted, the tokens of an expression that the catalog keeps when it prints it: not brackets, casts or qualifiers.
func atoms(sql string, mode pglex.Mode) (all []string) {
	var st pglex.Statement
	st.ScanAll([]byte(sql), 0, mode)
	for i := range st.Tokens {
		switch {
		case strings.IndexByte("(),:.", st.Symbol(i)) >= 0, st.Symbol(i-1) == ':', st.Symbol(i+1) == '.', st.Is(i, "varying"):
		case st.IsName(i):
			all = append(all, st.Name(i))
		default:
			all = append(all, string(st.Bytes(i)))
		}
	}
	slices.Sort(all)
	return all
}

func (t *Table) fits(k *Key, target *conflictTarget) bool {
	var named, indexed []*Column
	for _, name := range target.columns {
		field, _ := t.field(name)
		named = append(named, field.Column)
	}
	for _, part := range k.Parts {
		if part.Column != nil {
			indexed = append(indexed, part.Column)
		}
	}
	within := func(a, b []*Column) bool {
		return !slices.ContainsFunc(a, func(c *Column) bool { return !slices.Contains(b, c) })
	}
	return !k.Exclusion && (k.Predicate == "" || !target.predicate.empty()) &&
		len(k.Parts)-len(indexed) == target.expressions && within(named, indexed) && within(indexed, named)
}

// namesIn lists the words and quoted names of an expression.
func namesIn(sql string, mode pglex.Mode) (names []string) {
	l := pglex.Lexer{Text: []byte(sql), Mode: mode}
	for t := l.Code(); t.Kind != pglex.EOF; t = l.Code() {
		if t.Kind == pglex.Word || t.Kind == pglex.Quoted {
			names = append(names, pglex.Name(l.Text[t.Start:t.End], mode.Encoding))
		}
	}
	return names
}

// columnsIn lists the stored columns that an expression may read.
func (t *Table) columnsIn(sql string, mode pglex.Mode) []*Column {
	names := namesIn(sql, mode)
	whole := strings.Contains(sql, ".*")
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return !whole && !slices.Contains(names, c.Name) })
}

// columnsOf lists the stored columns that a key and its predicate may read.
func (t *Table) columnsOf(k *Key, mode pglex.Mode) []*Column {
	sql := k.Predicate
	for _, part := range k.Parts {
		sql += " " + part.Text
	}
	return t.columnsIn(sql, mode)
}

// over evaluates an expression, written for the stored table, on the row with
// that name. The subquery's own scope binds the expression's names, whatever
// else the statement has in reach. It fails if a view hides one of its columns.
func (t *Table) over(row, sql string, mode pglex.Mode) (string, bool) {
	var list []string
	for _, c := range t.columnsIn(sql, mode) {
		field, ok := t.fieldFor(c)
		if !ok {
			return "", false
		}
		list = append(list, field.of(row)+" AS "+pglex.QuoteName(c.Name))
	}
	if strings.Contains(sql, "--") {
		sql += "\n"
	}
	if len(list) == 0 {
		return "(" + sql + ")", true
	}
	if t.Distributed {
		return "(" + t.qualify(row, sql, mode) + ")", true
	}
	return "(SELECT (" + sql + ") FROM (SELECT " + strings.Join(list, ", ") + ") " + pglex.QuoteName(t.Stored.Name) + ")", true
}

// values spells the parts of a key for a row.
func (t *Table) values(k *Key, row string, mode pglex.Mode) ([]string, bool) {
	values := make([]string, len(k.Parts))
	for i, part := range k.Parts {
		field, ok := t.fieldFor(part.Column)
		values[i] = field.of(row)
		if part.Column == nil {
			values[i], ok = t.over(row, part.Text, mode)
		}
		if !ok {
			return nil, false
		}
	}
	return values, true
}

// collision spells the test that two rows collide on a key. stored spells the
// stored row's side of an expression, so that the caller can keep it indexable.
func (t *Table) collision(k *Key, stored func(sql string) (string, bool), sent string, mode pglex.Mode) (string, bool) {
	values, ok := t.values(k, sent, mode)
	var tests []string
	for i, part := range k.Parts {
		own, shown := stored(part.Text)
		if !ok || !shown {
			return "", false
		}
		c := part.Column
		if c != nil && c.Base != c.Declared {
			// A domain over an enum has no equality operator of its own.
			own, values[i] = cast(own, c.Base), cast(values[i], c.Base)
		}
		test := own + " OPERATOR(" + part.Equals + ".=) " + values[i]
		if part.Collation != "" {
			test += " COLLATE " + part.Collation
		}
		if k.NullsEqual {
			test = "(" + test + " OR " + own + " IS NULL AND " + values[i] + " IS NULL)"
		}
		tests = append(tests, test)
	}
	if k.Predicate != "" {
		own, shown := stored(k.Predicate)
		theirs, _ := t.over(sent, k.Predicate, mode)
		tests, ok = append(tests, own, theirs), shown
	}
	return strings.Join(tests, " AND "), ok
}

// detailed reports whether the server would show this login the key's values in a unique violation.
func (t *Table) detailed(k *Key) bool {
	return !t.RowSecurity && (t.Readable || !t.View && !slices.ContainsFunc(k.Parts, func(p KeyPart) bool {
		field, ok := t.fieldFor(p.Column)
		return !ok || !field.Readable
	}))
}
