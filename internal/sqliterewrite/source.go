package sqliterewrite

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// The names of the CTEs that hold the rows as the app gives them, and as they are inserted.
const (
	givenRows = "fenceproxy_given"
	sentRows  = "fenceproxy_sent"
)

// A source is the rows that an INSERT sends, with what the fence adds to them.
type source struct {
	*planner
	// columns lists the columns that get a value: first the app's, of which there are given, and then those that were added.
	columns []rewrite.ColumnID
	given   int
	// positions has each column's place in that list. Of several SQLite takes the first, but for the rowid the last.
	positions map[rewrite.ColumnID]int
	// fallbacks has, by position, what stands in for a NULL of the app's, or the value of an added column.
	fallbacks map[int]string
	// sent is the row that the filter is testing. read is set once it has been read from the CTE.
	sent row
	read bool
	// repeated has the values of the only row, if sent is to repeat them. unrepeatable is set if it has met one that it cannot.
	repeated     []span
	unrepeatable bool
	// rowidKey is a key that is computed from the rowid, if the table has one.
	rowidKey *sqlitecatalog.Key
}

// listedColumns returns the column for each value of a sent row.
func (w *write) listedColumns(table *sqlitecatalog.Table) (columns []rewrite.ColumnID) {
	for _, name := range w.columns {
		columns = append(columns, table.Column(name))
	}
	if w.columns != nil || w.defaultValues {
		return columns
	}
	for id, column := range table.Columns {
		if !column.Hidden {
			columns = append(columns, rewrite.ColumnID(id))
		}
	}
	return columns
}

func (in *insert) newSource(repeats bool) *source {
	columns := in.listedColumns(in.table)
	s := &source{
		planner: in.planner, columns: columns, given: len(columns), rowidKey: keyFromRowid(in.table),
		positions: map[rewrite.ColumnID]int{}, fallbacks: map[int]string{},
	}
	for at, id := range s.columns {
		if id != rewrite.NoColumn && (s.position(id) < 0 || in.table.Columns[id].Rowid) {
			s.positions[id] = at
		}
	}
	s.sent = in.computed(s.value)
	if repeats {
		s.repeated = s.Split(s.Inside(s.rows[0]))
		s.sent = in.computed(s.repeatedValue)
	}
	// VALUES has no DEFAULT, so ORMs send NULL for a tenant that the app left out. That is stamped too.
	if in.first.Stamp != rewrite.NoStamp {
		s.fallbacks[s.place(in.target.Binding.Tenants[0])] = sqlitelex.QuoteString(in.first.Tenant.Value)
	}
	return s
}

// position finds the value that SQLite takes for a column, or returns -1.
func (s *source) position(id rewrite.ColumnID) int {
	at, listed := s.positions[id]
	if !listed {
		return -1
	}
	return at
}

// place is position, and adds the column if the app has not listed it.
func (s *source) place(id rewrite.ColumnID) int {
	if s.position(id) < 0 {
		s.positions[id] = len(s.columns)
		s.columns = append(s.columns, id)
	}
	return s.position(id)
}

// value spells an ordinary column of the sent row. A default that it needs is computed with the row and
// inserted with it, so that one which is random has the same value in the filter and in the table.
func (s *source) value(id rewrite.ColumnID) string {
	s.read = true
	column := &s.table.Columns[id]
	picksRowid := column.Rowid && s.rowidKey != nil
	if s.position(id) < 0 && column.Default == "" && !picksRowid {
		return "NULL"
	}
	at := s.place(id)
	switch {
	case s.fallbacks[at] != "":
	case picksRowid:
		s.fallbacks[at] = s.nextRowid(id)
	case at >= s.given || s.replacesNull(column):
		s.fallbacks[at] = "(" + column.Default + ")"
	}
	return withAffinity(sentRows+"."+valueName(at), column.Affinity)
}

// repeatedValue is value for a single row that has no CTE. Only a literal or a parameter is sure to be the same twice.
func (s *source) repeatedValue(id rewrite.ColumnID) string {
	column := &s.table.Columns[id]
	at := s.position(id)
	var values []string
	switch {
	case column.Rowid && s.rowidKey != nil:
		s.unrepeatable = true
	case at < 0 || at >= s.given:
	case at < len(s.repeated) && isConstant(s.Tokens, s.repeated[at]):
		values = append(values, s.copyOf(s.repeated[at], nil))
	default:
		s.unrepeatable = true
	}
	switch {
	case s.fallbacks[at] != "":
		values = append(values, s.fallbacks[at])
	case column.Default != "" && (at < 0 || s.replacesNull(column)):
		tokens := sqlitelex.Cut(column.Default)
		s.unrepeatable = s.unrepeatable || !isConstant(tokens, tokens.All())
		values = append(values, "("+column.Default+")")
	}
	if values == nil {
		return "NULL"
	}
	return withAffinity(coalesce(values), column.Affinity)
}

func isConstant(t *sqlitelex.Tokens, e span) bool {
	kind := t.Kind(e.First)
	return e.Len() == 1 && (kind == sqlitelex.String || kind == sqlitelex.Literal || kind == sqlitelex.Param || t.Is(e.First, "null"))
}

func valueName(position int) string { return "v" + strconv.Itoa(position+1) }

func valueNames(count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = valueName(i)
	}
	return strings.Join(names, ", ")
}

// spell makes the edits. pass is the filter's value for a row that fails nothing, and needsClause says that one is to follow.
func (s *source) spell(filter *choice, pass string, needsClause bool) {
	condition := filter.otherwise(pass)
	if condition == passRow && len(s.fallbacks) == 0 && (!needsClause || s.rows != nil) {
		return
	}
	if s.defaultValues && len(s.columns) == 0 {
		id := s.ordinaryColumn()
		s.fallbacks[s.place(id)] = "(" + cmp.Or(s.table.Columns[id].Default, "NULL") + ")"
	}
	s.listColumns()
	switch {
	case s.rows != nil && !s.read && pass == passRow:
		s.spellInPlace(filter)
	case !s.read && len(s.fallbacks) == 0:
		s.surround(s.source, "SELECT * FROM (", ") WHERE "+condition)
	default:
		s.spellThroughCTE(condition)
	}
}

// listColumns adds to the statement's column list.
func (s *source) listColumns() {
	if len(s.columns) == s.given {
		return
	}
	var names []string
	for _, id := range s.columns[len(s.write.columns):] {
		names = append(names, s.columnName(id))
	}
	if s.write.columns == nil {
		s.after(s.source.First-1, " ("+strings.Join(names, ", ")+")")
		return
	}
	s.after(s.columnList.Limit-1, ", "+strings.Join(names, ", "))
}

// spellInPlace edits the rows of VALUES. The filter goes into the first row, behind every parameter that it may repeat.
// It gives 1 if it does not raise, and no value equals the NULL that is made of that.
func (s *source) spellInPlace(filter *choice) {
	last := s.lastTakenValue()
	carries := filter.arms.Len() > 0 && last.Len() > 0
	if carries {
		s.before(last.First, "nullif(")
	}
	// The only fallback here is the stamp.
	for at, stamp := range s.fallbacks {
		for _, open := range s.rows {
			if at < s.given {
				s.stampValue(open, at, stamp)
			}
		}
	}
	if carries {
		s.after(last.Limit-1, ", nullif("+filter.otherwise(passRow)+", 1))")
	}
	if len(s.columns) > s.given {
		for _, open := range s.rows {
			s.after(s.Inside(open).Limit-1, ", "+s.fallbacks[s.given])
		}
	}
}

// lastTakenValue returns the last value of the first row that SQLite evaluates. It skips one for a column that is listed twice.
func (s *source) lastTakenValue() span {
	values := s.Split(s.Inside(s.rows[0]))
	for at := min(len(values), s.given) - 1; at > 0; at-- {
		if s.position(s.columns[at]) == at {
			return values[at]
		}
	}
	return values[0]
}

func (s *source) stampValue(open, at int, stamp string) {
	values := s.Split(s.Inside(open))
	if at >= len(values) || values[at].Len() == 0 {
		return
	}
	value := values[at]
	isLiteral := value.Len() == 1 && slices.Contains([]sqlitelex.Kind{sqlitelex.String, sqlitelex.Literal}, s.Kind(value.First))
	if !isLiteral {
		s.surround(value, "coalesce(", ", "+stamp+")")
	}
}

// spellThroughCTE gives the rows a name, for the filter to read them by. MATERIALIZED has each value computed once.
func (s *source) spellThroughCTE(condition string) {
	values := make([]string, len(s.columns))
	for at := range values {
		switch {
		case at >= s.given:
			values[at] = s.fallbacks[at]
		case s.fallbacks[at] != "":
			values[at] = "coalesce(" + valueName(at) + ", " + s.fallbacks[at] + ")"
		default:
			values[at] = valueName(at)
		}
	}
	sent := sentRows + "(" + valueNames(len(s.columns)) + ") AS MATERIALIZED ("
	selected := ") SELECT * FROM " + sentRows + " WHERE " + condition
	completed := sent + "SELECT " + strings.Join(values, ", ")
	switch {
	case s.defaultValues:
		s.replace(s.source, "WITH "+completed+selected)
	case len(s.fallbacks) == 0:
		s.surround(s.source, "WITH "+sent, selected)
	default:
		s.surround(s.source, "WITH "+givenRows+"("+valueNames(s.given)+") AS (", "), "+completed+" FROM "+givenRows+selected)
	}
}
