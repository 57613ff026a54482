package mysqlrewrite

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// Sent is the keys and tenants of the rows that an INSERT IGNORE or a REPLACE sends, spelt so that the
// proxy can read the stored rows that have those keys. Such a read proves nothing by itself: a trigger,
// a value that the server rounds or another session can lead the statement to other rows.
type Sent struct {
	// Rows counts the rows. Those of a query count as one.
	Rows int
	// Whole is set if every unique key can be read for.
	Whole bool
	// Steady is set if every read is for the same keys as the statement, and no two rows spell a key alike.
	Steady bool

	plan    *Plan
	keys    []int // those that can be read for, as indexes into the table's
	columns []*targetColumn
	selects []string // one for each row
}

// Arguments gives the value of a placeholder as SQL. A bulk execute has several sets of them.
type Arguments struct {
	Sets    int
	Literal func(set, param int, charset string) string
}

// Sent returns nil if the statement's tenants, or all of its keys, cannot be worked out a second time.
func (p *Plan) Sent(args Arguments) *Sent {
	t := p.Target
	if p.Doubt || p.s.params > 0 && args.Literal == nil {
		return nil
	}
	rereadings := p.rereadings()
	worst := sameValue
	s := &Sent{plan: p}
	include := func(parts []mysqlcatalog.KeyPart) bool {
		unknown := func(part mysqlcatalog.KeyPart) bool { return rereadings[t.named(part.Column)] == sideEffects }
		if slices.ContainsFunc(parts, unknown) {
			return false
		}
		for _, part := range parts {
			c := t.named(part.Column)
			worst = min(worst, rereadings[c])
			if !slices.Contains(s.columns, c) {
				s.columns = append(s.columns, c)
			}
		}
		return true
	}
	checked := slices.Clone(p.conflictKey)
	for _, c := range t.owners {
		checked = append(checked, mysqlcatalog.KeyPart{Column: c.Name})
	}
	for i, k := range t.table.Keys {
		if include(k.Parts) {
			s.keys = append(s.keys, i)
		}
	}
	if !include(checked) || len(s.keys) == 0 {
		return nil
	}
	s.Whole = len(s.keys) == len(t.table.Keys)
	repeats := s.spell(args)
	s.Rows, s.Steady = len(s.selects), worst == sameValue && !repeats
	return s
}

// rereadings judges the values that the rows give to the columns of keys and tenants. A column that cannot be read is left out.
func (p *Plan) rereadings() map[*targetColumn]rereading {
	dialect, in := p.s.settings.dialect, &p.s.insert
	found := map[*targetColumn]rereading{}
	var generated []*targetColumn
	// The read computes a generated column from values that have not been through their columns, so it may differ.
	defer func() {
		for _, c := range generated {
			unknown := func(name string) bool {
				source := p.Target.named(name)
				return source != nil && (source.Generated || found[source] == sideEffects)
			}
			if !slices.ContainsFunc(c.Sources, unknown) {
				found[c] = mayDiffer
			}
		}
	}()
	add := func(c *targetColumn) {
		if c != nil && c.Readable && !c.Generated {
			found[c] = rereadingOf(dialect, []byte(c.Default))
		} else if c != nil && c.Readable && c.Expression != "" && !p.Target.table.View {
			generated = append(generated, c)
			for _, name := range c.Sources {
				if source := p.Target.named(name); source != nil && !source.Generated {
					found[source] = rereadingOf(dialect, []byte(source.Default))
				}
			}
		}
	}
	for _, k := range append([]mysqlcatalog.Key{{Parts: p.conflictKey}}, p.Target.table.Keys...) {
		for _, part := range k.Parts {
			add(p.Target.named(part.Column))
		}
	}
	for _, c := range p.Target.owners {
		add(c)
	}
	if in.from == fromQuery {
		source := min(mayDiffer, rereadingOf(dialect, p.s.code[in.source.Start:in.source.End]))
		for c := range found {
			found[c] = min(found[c], source)
		}
		return found
	}
	for c := range found {
		if p.place(c) >= 0 && !in.hasDefault {
			found[c] = sameValue
		}
	}
	for r := range p.s.eachRow() {
		if len(r.values) != len(p.written) {
			clear(found)
			return found
		}
		for i, c := range p.written {
			value := &r.values[i]
			switch {
			case found[c] == sideEffects:
			case value.Kind == mysqllex.ExprBits && c.Class != mysqlcatalog.ClassText && c.Class != mysqlcatalog.ClassBinary:
				found[c] = sideEffects // the column takes it for a number, and a read for a string
			case !value.Constant():
				found[c] = min(found[c], rereadingOf(dialect, p.s.code[value.Start:value.End]))
			}
		}
	}
	return found
}

// spell writes a SELECT for each row, and reports whether two of them spell a key alike.
func (s *Sent) spell(args Arguments) (repeats bool) {
	w := s.plan.writeTo(new(Query))
	if w.s.insert.from == fromQuery {
		s.selects = []string{w.sentQuery(s.columns, args)}
		return false
	}
	seen := map[string]bool{}
	values := map[*targetColumn]string{}
	for set := range max(args.Sets, 1) {
		for r := range w.s.eachRow() {
			w.q.Text = w.q.Text[:0]
			w.put("SELECT ", strconv.Itoa(len(s.selects)), " ", aliasPrefix)
			for _, c := range s.columns {
				w.sentColumn(c, func(c *targetColumn) {
					start := len(w.q.Text)
					if at := w.place(c); at >= 0 && r.values[at].Kind != mysqllex.ExprDefault {
						w.putBound(r.values[at].Span, r.values[at].Params, args, set)
					} else {
						w.omitted(c)
					}
					values[c] = strings.ToLower(string(w.q.Text[start:]))
				})
			}
			s.selects = append(s.selects, string(w.q.Text))
			for _, i := range s.keys {
				spelling, collides := s.keySpelling(i, values)
				repeats = repeats || collides && seen[spelling]
				seen[spelling] = true
			}
		}
	}
	return repeats
}

// keySpelling joins the values of a key, and reports whether another row that spells it so would collide.
func (s *Sent) keySpelling(key int, values map[*targetColumn]string) (spelling string, collides bool) {
	spelling = strconv.Itoa(key)
	for _, part := range s.plan.Target.table.Keys[key].Parts {
		c := s.plan.Target.named(part.Column)
		value := values[c]
		if value == "null" || strings.Contains(value, "uuid()") || c.Auto && value == "0" {
			return "", false
		}
		spelling += "," + value
	}
	return spelling, true
}

// sentQuery spells the app's query with names for its columns. A first arm with no row gives them, as MySQL 5.7 has no other way.
func (w *writer) sentQuery(columns []*targetColumn, args Arguments) string {
	in := &w.s.insert
	w.put("SELECT 0 ", aliasPrefix)
	for _, c := range columns {
		w.sentColumn(c, func(c *targetColumn) {
			if w.place(c) >= 0 {
				w.variable(aliasPrefix, w.place(c))
			} else {
				w.omitted(c)
			}
		})
	}
	w.put(" FROM (SELECT ")
	for i := range w.written {
		w.comma(i)
		w.variable("NULL "+aliasPrefix, i)
	}
	w.put(" FROM DUAL WHERE FALSE UNION ALL ")
	opening, closing := "(", ")"
	if w.s.holds(in.source, "union") && !w.s.settings.dialect.MariaDB && w.s.settings.dialect.Version < 80031 {
		opening, closing = "", "" // older servers take no union in brackets
	}
	w.put(opening)
	w.putBound(in.source, mysqllex.Span{Start: in.sourceParam, End: in.tailParam}, args, 0)
	w.put(closing, ") ", aliasPrefix)
	return string(w.q.Text)
}

// sentColumn adds a value to a SELECT as a string, so that the rows of a union do not convert one another's values.
func (w *writer) sentColumn(c *targetColumn, value func(*targetColumn)) {
	opening, closing := ",CAST(", " AS CHAR) "
	if c.Charset != "" {
		opening, closing = ",CONVERT(", " USING "+c.Charset+") "
	} else if c.Class == mysqlcatalog.ClassBinary {
		closing = " AS BINARY) "
	}
	w.put(opening)
	if c.Generated {
		w.generate(c, value)
	} else {
		value(c)
	}
	w.variable(closing+aliasPrefix+"c", c.index)
}

// generate writes a generated column's expression with the row's values in place of its columns.
func (w *writer) generate(column *targetColumn, value func(*targetColumn)) {
	text, pos := []byte(column.Expression), 0
	var c mysqllex.Cursor
	for c.Open(w.s.settings.dialect, text, 0, 0); !c.Over(); c.Next() {
		if !c.Tok.IsName() || c.Tok.Kind == mysqllex.Word { // The server prints every column's name in quotes.
			continue
		}
		source := w.Target.named(string(mysqllex.Unquote(text, c.Tok)))
		if source != nil {
			w.put(column.Expression[pos:c.Tok.Start], "(")
			value(source)
			w.put(")")
			pos = c.Tok.End
		}
	}
	w.put(column.Expression[pos:])
}

// putBound writes a stretch of the app's text with values in place of its placeholders.
func (w *writer) putBound(at, params mysqllex.Span, args Arguments, set int) {
	if !params.Empty() {
		var c mysqllex.Cursor
		for c.Open(w.s.settings.dialect, w.s.code[:at.End], at.Start, params.Start); !c.Over(); c.Next() {
			if c.Tok.Kind != mysqllex.Param {
				continue
			}
			w.putSpan(mysqllex.Span{Start: at.Start, End: c.Tok.Start})
			if at.Start < c.Tok.Start {
				w.put(" ")
			}
			w.put(args.Literal(set, c.ParamsBefore(), w.s.settings.client))
			at.Start = c.Tok.End
			if at.Start < at.End {
				w.put(" ")
			}
		}
	}
	w.putSpan(at)
}

// omitted writes what a row gets for a column that it gives no value.
func (w *writer) omitted(c *targetColumn) {
	if w.stamps && c == w.Target.tenant {
		w.stamp()
	} else {
		w.fallback(c)
	}
}

// rowValue writes what the sent row gives a column, outside the statement that sends it.
func (w *writer) rowValue(c *targetColumn) {
	switch at := w.place(c); {
	case w.row == nil:
		w.variable(aliasPrefix+"."+aliasPrefix+"c", c.index)
	case at >= 0 && w.row.values[at].Kind != mysqllex.ExprDefault:
		w.repeat(&w.row.values[at])
	default:
		w.omitted(c)
	}
}

// A Lock is what a read takes on the rows that it finds. Under REPEATABLE READ it takes it on the gap where it finds none, too.
type Lock string

// The locks.
const (
	NoLock        Lock = ""
	SharedLock    Lock = " LOCK IN SHARE MODE"
	ExclusiveLock Lock = " FOR UPDATE"
)

// A Spot is one unique key of one sent row. Key is an index into the table's keys.
type Spot struct{ Row, Key int }

// rowsPerRead bounds a read's union, which the server takes more than linear time to resolve.
const rowsPerRead = 200

// Reads yields the queries that look for the stored row at each spot that is wanted. DecodeMatch takes their rows.
// Each names the table once, as LOCK TABLES demands, and reaches it by one key, so that it locks no other row.
func (s *Sent) Reads(wanted func(Spot) bool, lock Lock) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, key := range s.keys {
			var selects []string
			for row, text := range s.selects {
				if wanted(Spot{row, key}) {
					selects = append(selects, text)
				}
			}
			for some := range slices.Chunk(selects, rowsPerRead) {
				if !yield(s.read(key, some, lock)) {
					return
				}
			}
		}
	}
}

func (s *Sent) read(key int, selects []string, lock Lock) string {
	w := s.plan.writeTo(new(Query))
	w.reads, w.peeks = true, lock == NoLock
	t, k := w.Target, w.Target.table.Keys[key]
	w.put("SELECT ")
	if w.s.insert.from == fromQuery {
		w.put("DISTINCT ")
	}
	w.put("CAST(CONCAT_WS(' ',", aliasPrefix, ".", aliasPrefix, ",", strconv.Itoa(key), ",IF(", t.named(k.Parts[0].Column).stored, " IS NULL,9,")
	w.verdict()
	w.put(")")
	if lock == ExclusiveLock {
		w.digest()
	} else if w.s.settings.dialect.MariaDB {
		w.put(",'-','-',", w.s.settings.isolationVariable())
	}
	w.readCrossing(key)
	w.put(") AS BINARY) FROM (", strings.Join(selects, " UNION ALL "), ") ", aliasPrefix, " LEFT JOIN ", mysqlcatalog.Qualified(t.name))
	if !t.table.View {
		w.put(" FORCE INDEX (", mysqllex.QuoteName(k.Name), ")")
	}
	w.put(" ON TRUE")
	for _, part := range k.Parts {
		c := t.named(part.Column)
		w.put(" AND ")
		w.compare(c.stored, c, "=", func() { w.rowValue(c) })
	}
	w.put(" WHERE TRUE")
	for _, part := range k.Parts {
		w.put(" AND ")
		w.rowValue(t.named(part.Column))
		w.put(" IS NOT NULL")
	}
	// The limit overrides sql_select_limit. Only a key that is no longer unique reaches it, and then some spot comes twice.
	w.put(" LIMIT ", strconv.Itoa(2*rowsPerRead), string(lock))
	return string(w.q.Text)
}

// digest adds a hash of the stored row, and its auto-increment number.
func (w *writer) digest() {
	w.put(",LEFT(SHA2(CONCAT_WS(','")
	for _, c := range w.Target.columns {
		if c.Readable && !c.Generated {
			w.put(",IFNULL(CRC32(CAST(", c.stored, " AS BINARY)),-1)")
		}
	}
	w.put("),256),32)")
	if auto := w.Target.auto; auto != nil && auto.Readable {
		w.put(",", auto.stored, "+0")
	}
}

// A Match is what a read has found at a spot. A key with a NULL in it has none, as it meets no row.
type Match struct {
	Spot
	Absent, OutOfReach bool
	Reason             rewrite.Reason
	// Digest stands for the stored row's values, and ID is its auto-increment number. Only an ExclusiveLock reads them.
	Digest, ID string
	// Isolation is the session's level. Only the other reads give it, on MariaDB.
	Isolation string
	// Crossing is for Plan.Refusal.
	Crossing string
}

// DecodeMatch decodes the one value in a row of a read.
func DecodeMatch(value string) Match {
	value, crossing, _ := strings.Cut(value, " | ")
	fields := append(strings.Fields(value), "", "", "", "", "", "")
	m := Match{Digest: fields[3], ID: fields[4], Isolation: fields[5], Crossing: crossing}
	m.Row, _ = strconv.Atoi(fields[0])
	m.Key, _ = strconv.Atoi(fields[1])
	m.Reason, m.OutOfReach = decodeReason(fields[2])
	m.Absent = !m.OutOfReach && fields[2] != "0"
	return m
}

// KeyName returns the name of a spot's key.
func (s *Sent) KeyName(at Spot) string { return s.plan.Target.table.Keys[at.Key].Name }

// Covers reports whether the key of that name can be read for.
func (s *Sent) Covers(name string) bool {
	return slices.ContainsFunc(s.keys, func(key int) bool { return s.KeyName(Spot{Key: key}) == name })
}
