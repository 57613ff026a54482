package pgcatalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// checksOnly matches the functions behind a constraint that change no row for an INSERT, and so fire no other table's triggers.
var checksOnly = regexp.MustCompile(`^(RI_FKey_(check|restrict|noaction|[a-z]+_del)|unique_key_recheck$)`)

// addTrigger notes the columns that a trigger may assign before a row is inserted.
func (r *relation) addTrigger(row []string, mode pglex.Mode) {
	r.runsCode = r.runsCode || !checksOnly.MatchString(row[triggerSource])
	if row[triggerIsInternal] == "t" || row[triggerOnInsertedRows] != "t" {
		return
	}
	r.Triggers = true
	before := row[triggerRunsBefore] == "t"
	r.RevisesRows = r.RevisesRows || mayRevise([]byte(row[triggerSource]), before, r.Stored.Name, mode)
	if !before {
		return
	}
	names, all := assignedBy([]byte(row[triggerSource]), mode)
	// A trigger in C, such as moddatetime, is told its columns in its arguments.
	names = append(names, strings.Split(row[triggerArguments], `\000`)...)
	for _, c := range r.Columns {
		c.Triggered = c.Triggered || all || slices.Contains(names, c.Name)
	}
}

// mayRevise reports whether the source of a trigger may drop the row, or write its table again.
func mayRevise(source []byte, before bool, table string, mode pglex.Mode) bool {
	var st pglex.Statement
	st.ScanAll(source, 0, mode)
	returning := false
	for i := range st.Tokens {
		returning = st.Is(i, "return") || returning && st.Symbol(i) != ';'
		drops := before && returning && (st.Is(i, "null") || st.Is(i-1, "return", "old"))
		runsMore := st.IsAny(i, "execute", "call", "perform") && !st.Is(i+1, "pg_notify")
		if drops || runsMore || st.IsName(i) && st.Name(i) == table {
			return true
		}
	}
	return false
}

// assignedBy lists the fields of NEW that PL/pgSQL source assigns. all is set if it replaces the whole row.
func assignedBy(source []byte, mode pglex.Mode) (names []string, all bool) {
	var st pglex.Statement
	st.ScanAll(source, 0, mode)
	into := false
	for i := range st.Tokens {
		startsCommand := st.Symbol(i-1) == ';' || st.IsAny(i-1, "begin", "then", "else", "loop")
		switch {
		case st.Is(i, "into"):
			into = !st.IsAny(i-1, "insert", "merge")
		case st.Symbol(i) == ';' || st.IsAny(i, "from", "using", "where"):
			into = false
		case st.Is(i, "return"):
			all = all || !returnsGivenRow(&st, i+1)
		case !st.Is(i, "new") || !into && !startsCommand:
		case st.Symbol(i+1) != '.':
			// A CASE expression has THEN NEW too, with no assignment behind it.
			all = all || into || assignsAt(&st, i+1)
		case into || assignsAt(&st, i+3) || st.Symbol(i+3) == '.' || st.Kind(i+3) == pglex.Brackets:
			names = append(names, st.Name(i+2))
		}
	}
	return names, all
}

func assignsAt(st *pglex.Statement, i int) bool { return st.Symbol(i) == ':' || st.Symbol(i) == '=' }

// returnsGivenRow reports whether the expression that starts at token i only chooses among NEW, OLD and NULL.
func returnsGivenRow(st *pglex.Statement, i int) bool {
	inCondition := false
	for ; st.Kind(i) != pglex.EOF && st.Symbol(i) != ';'; i++ {
		switch {
		case st.IsAny(i, "case", "when"):
			inCondition = true
		case st.Is(i, "then"):
			inCondition = false
		case inCondition, st.IsAny(i, "new", "old", "null", "coalesce", "else", "end"):
		case st.Symbol(i) != '(' && st.Symbol(i) != ')' && st.Symbol(i) != ',':
			return false
		}
	}
	return true
}
