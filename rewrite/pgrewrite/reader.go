package pgrewrite

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// A reader walks the clauses of one write. It notes where each lies, and builds
// the write's outline: its text with NULL in place of every expression.
//
// Only the outline goes to the real parser. That parser is C, and recurses on
// nested input until the process dies. An outline has no nesting, stays small
// for any number of rows, and hides syntax that is newer than the parser.
type reader struct {
	st      *pglex.Statement
	at, end int
	failed  bool

	outline []byte
	emitted int  // the pieces of the outline
	full    bool // the outline has reached its limit
	// replaced holds the names that are not UTF-8. The outline has a stand-in for each.
	replaced []string
}

const (
	// maxNameParts bounds a run of tokens that is copied into the outline.
	maxNameParts = 8
	// maxOutline and maxOutlineTokens have room to name each of a table's 1,600 columns
	// several times. The parser's tree takes some 200 bytes for each token.
	maxOutline       = 1 << 20
	maxOutlineTokens = 1 << 15
)

func (r *reader) is(words ...string) bool { return r.at+len(words) <= r.end && r.st.Is(r.at, words...) }
func (r *reader) symbol() byte {
	if r.at >= r.end {
		return 0
	}
	return r.st.Symbol(r.at)
}

func (r *reader) emit(text string) {
	r.emitted++
	r.full = r.full || r.emitted > maxOutlineTokens || len(r.outline)+len(text) >= maxOutline
	if r.need(!r.full) {
		r.outline = append(r.outline, text...)
		r.outline = append(r.outline, ' ')
	}
}

// copyToken moves one token into the outline.
func (r *reader) copyToken() {
	text := r.st.Bytes(r.at)
	if r.st.Mode.Encoding != pglex.UTF8 && slices.ContainsFunc(text, func(c byte) bool { return c >= 0x80 }) {
		text = fmt.Appendf(nil, "\"%s%d\"", standIn, len(r.replaced))
		r.replaced = append(r.replaced, r.st.Name(r.at))
	}
	r.emit(string(text))
	r.at++
}

// take copies the keywords if they come next.
func (r *reader) take(words ...string) bool {
	if !r.is(words...) {
		return false
	}
	for range words {
		r.copyToken()
	}
	return true
}

func (r *reader) takeSymbol(symbol byte) bool {
	if r.symbol() != symbol {
		return false
	}
	r.copyToken()
	return true
}

// need fails the reader unless a thing was found, and reports whether the reader is still good.
func (r *reader) need(found bool) bool {
	r.failed = r.failed || !found
	return !r.failed
}

func (r *reader) identifier() {
	if !r.need(r.at < r.end && r.st.IsName(r.at)) {
		return
	}
	if r.st.Kind(r.at) == pglex.Word && strings.EqualFold(string(r.st.Bytes(r.at)), "system_user") {
		// The parser is that of PostgreSQL 16, which was the first to reserve this word.
		r.emit(`"system_user"`)
		r.at++
		return
	}
	unicode := bytes.HasPrefix(r.st.Bytes(r.at)[1:], []byte(`&"`))
	r.copyToken()
	if unicode && r.st.Kind(r.at+1) == pglex.String && r.take("uescape") {
		r.copyToken()
	}
}

func (r *reader) dottedName() span {
	from := r.at
	r.identifier()
	for n := 1; n < maxNameParts && r.takeSymbol('.'); n++ {
		r.identifier()
	}
	return span{from, r.at}
}

// relation reads [ONLY] name [*] [[AS] alias], where a bare alias is none of the next keywords.
func (r *reader) relation(next ...string) span {
	bracketed := r.take("only") && r.takeSymbol('(')
	name := r.dottedName()
	r.need(!bracketed || r.takeSymbol(')'))
	r.takeSymbol('*')
	if r.take("as") || r.at < r.end && r.st.IsName(r.at) && !r.st.IsAny(r.at, next...) {
		r.identifier()
	}
	return name
}

// skip passes tokens up to one, outside brackets and CASE, at which stop holds.
func (r *reader) skip(stop func() bool) span {
	from := r.at
	for cases := 0; r.at < r.end && (cases > 0 || !stop()); r.at = r.st.After(r.at) {
		if r.is("case") {
			cases++
		} else if r.is("end") {
			cases--
		}
	}
	return span{from, r.at}
}

// expression reads up to a comma or one of the keywords.
func (r *reader) expression(next ...string) span {
	s := r.skip(func() bool {
		return r.symbol() == ',' || r.st.IsAny(r.at, next...) && (!r.is("from") || !r.st.Is(r.at-1, "distinct"))
	})
	r.need(!s.empty())
	r.emit("NULL")
	return s
}

// list reads "(item, item, ...)".
func (r *reader) list(item func()) span {
	from, outer := r.at, r.end
	after := r.st.After(r.at)
	if !r.need(r.takeSymbol('(')) {
		return span{from, from}
	}
	r.end = after - 1
	for item(); !r.failed && r.takeSymbol(','); {
		item()
	}
	r.need(r.at == r.end)
	r.at, r.end = after, outer
	r.emit(")")
	return span{from, after}
}

func (r *reader) column() column {
	from := r.at
	r.identifier()
	for n := 1; n < maxNameParts && r.at < r.end; n++ {
		if r.takeSymbol('.') {
			r.identifier()
		} else if r.st.Kind(r.at) == pglex.Brackets {
			r.emit("[0]")
			r.at++
		}
	}
	return column{at: span{from, r.at}}
}

func (r *reader) assignments(next ...string) (sets []assignment) {
	for more := true; more && !r.failed; more = r.takeSymbol(',') {
		a := assignment{whole: span{from: r.at}, rowForm: r.symbol() == '('}
		target := func() { a.columns = append(a.columns, r.column()) }
		if a.rowForm {
			r.list(target)
		} else {
			target()
		}
		r.need(r.takeSymbol('='))
		a.value = r.expression(next...)
		a.whole.to = r.at
		sets = append(sets, a)
	}
	return sets
}

// ending reads [WHERE condition] [RETURNING ...], which must end the write.
func (r *reader) ending(w *write) {
	w.where = span{r.at, r.at}
	if r.take("where") {
		w.where = r.expression("returning")
	}
	r.returning(w)
}

func (r *reader) returning(w *write) {
	w.returning = r.is("returning")
	r.need(w.returning || r.at == r.end)
}
