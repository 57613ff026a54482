package pgrewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// A steadiness says what comes of evaluating an expression a second time.
type steadiness uint8

const (
	steady  steadiness = iota // the same value, and no other effect
	minted                    // a value that is new each time, and so does not collide
	unknown                   // there is no telling
)

// callable holds the words that may stand before a "(": syntax, types with a length, and built-in functions.
var callable = func() map[string]steadiness {
	set := map[string]steadiness{}
	for level, words := range map[steadiness]string{
		steady: `and case cast coalesce else greatest in least not nullif or then when
			bit char character decimal interval numeric time timestamp timestamptz varchar varying
			abs btrim concat concat_ws current_setting date date_trunc decode encode left length lower lpad ltrim md5 now
			replace right round rpad rtrim sha256 split_part substr substring textne to_char to_date to_timestamp trim upper`,
		minted: "clock_timestamp gen_random_uuid nextval uuid_generate_v1 uuid_generate_v4 uuidv4 uuidv7",
	} {
		for word := range strings.FieldsSeq(words) {
			set[word] = level
		}
	}
	return set
}()

// A cellKind says where an expression gets its type.
type cellKind uint8

const (
	typedCell   cellKind = iota // from itself
	literalCell                 // from its column: it is a string or NULL
	paramCell                   // from its column, unless the client has declared one
	rowCell                     // its fields get theirs from its column
	defaultCell                 // it is DEFAULT
)

// A cell is an expression that gives a column its value.
type cell struct {
	// start and end are offsets into the text. A large batch has millions of cells, so they are small.
	start, end int32
	kind       cellKind
	steadiness steadiness
}

// readCell classifies the expression text[span.Start:span.End].
func readCell(text []byte, span pglex.Span, mode pglex.Mode) cell {
	c := cell{start: int32(span.Start), end: int32(span.End)}
	l := pglex.Lexer{Text: text[:span.End], Pos: span.Start, Mode: mode}
	// enclosing counts the brackets that were opened before anything else, and are still open.
	first, enclosing := l.Code(), 0
	for ; l.Symbol(first) == '('; first = l.Code() {
		enclosing++
	}
	alone, depth := true, enclosing
	for last, t := first, l.Code(); t.Kind != pglex.EOF; last, t = t, l.Code() {
		symbol := l.Symbol(t)
		alone = alone && symbol == ')'
		switch {
		case l.Is(last, "select") || l.Is(last, "table"):
			c.steadiness = unknown
			return c
		case symbol == '(' || symbol == '[':
			depth++
		case symbol == ')' || symbol == ']':
			depth--
			enclosing = min(enclosing, depth)
		case symbol == ',' && depth == enclosing:
			c.kind = rowCell
		}
		if symbol == '(' && (last.Kind == pglex.Word || last.Kind == pglex.Quoted) {
			level, listed := callable[pglex.Name(text[last.Start:last.End], mode.Encoding)]
			if !listed {
				level = unknown
			}
			c.steadiness = max(c.steadiness, level)
		}
	}
	switch {
	case c.kind == rowCell || l.Is(first, "row"):
		c.kind, c.steadiness = rowCell, unknown
	case !alone:
	case l.Is(first, "default"):
		c.kind = defaultCell
	case first.Kind == pglex.Param:
		c.kind = paramCell
	case l.Is(first, "null"), first.Kind == pglex.String && !strings.ContainsRune("bBxXnN", rune(text[first.Start])):
		c.kind = literalCell
	}
	return c
}

// typing returns what to put around a cell so that, away from its place in
// the INSERT, it still gets the type that it would get there.
func (c *skipCheck) typing(cell cell, f Field) (prefix, suffix string) {
	switch {
	case cell.kind == paramCell:
		// The planner folds the condition away. A parameter whose type is declared keeps that type.
		return " CASE WHEN true OR " + c.inferred(c.cellText(cell), f) + " IS NULL THEN ", " END "
	case cell.kind != literalCell:
		return "", ""
	case f.Column != nil && f.Column.Base == "interval":
		// The fields of an interval column say what the literal '1' means.
		return " CAST(", " AS " + f.Column.Exact + ") "
	}
	return " COALESCE(", ", " + c.nullOf(f) + ") "
}

// inferred spells a parameter so that the server infers its column's type for it.
func (c *skipCheck) inferred(param string, f Field) string {
	if f.Column == nil || f.Column.unifies() && f.Column.Base == f.Column.Declared {
		return "COALESCE(" + param + ", " + c.nullOf(f) + ")"
	}
	return cast(param, f.Column.Declared)
}

// nullOf spells a NULL of the type that a column has now, which may not be the type in the facts.
func (c *skipCheck) nullOf(f Field) string {
	return f.of("(" + cast("NULL", c.gate.qualifiedName()) + ")")
}

func (c *skipCheck) cellText(cell cell) string { return string(c.st.Text[cell.start:cell.end]) }

// wrapCell puts text around a cell of a VALUES list, which lies within one token.
func (c *skipCheck) wrapCell(cell cell, prefix, suffix string) {
	if prefix != "" {
		c.plan.cells = append(c.plan.cells, Edit{int(cell.start), int(cell.start), prefix}, Edit{int(cell.end), int(cell.end), suffix})
	}
}
