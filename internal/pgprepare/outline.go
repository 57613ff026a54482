package pgprepare

import "github.com/fenceproxy/fenceproxy/internal/pglex"

// An outline is INSERT INTO table [(columns)] VALUES rows ON CONFLICT ..., which is the one form that is prepared.
type outline struct {
	text  []byte
	lexer pglex.Lexer
	// nameEnd and list are indexes into the statement's tokens: where the table's name ends, and the "(" of its columns or zero.
	nameEnd, list int
	// tokens holds those from the first row on, with no group folded into one.
	tokens []pglex.Token
	slots  []slot
	// update and returning are the indexes in tokens of DO UPDATE's SET and of RETURNING, or else len(tokens).
	update, returning int
}

// A slot is a literal or a parameter that is all of a cell or of an assigned value, but for a cast.
type slot struct {
	// from and to are indexes into the outline's tokens. They take in a number's sign, and no cast.
	from, to int
	// place is the number of a cell within its row. For an assignment it is -1, and the column's name is at from-2.
	place int
}

// tableAt is the index of the token at which the table's name starts.
const tableAt = 2

// read reports whether the statement has that form. It reuses the memory of o.
func (o *outline) read(st *pglex.Statement) bool {
	*o = outline{text: st.Text, tokens: o.tokens[:0], slots: o.slots[:0]}
	if !st.Is(0, "insert", "into") || !st.IsName(tableAt) || st.Broken || st.Mode.Backslashes {
		return false
	}
	i := tableAt + 1
	if st.Symbol(i) == '.' && st.IsName(i+1) {
		i += 2
	}
	o.nameEnd = i
	if st.Is(i, "as") {
		i += 2
	}
	if st.Symbol(i) == '(' {
		o.list = i
		i = st.After(i)
	}
	if !st.Is(i, "values") || st.Kind(i+1) != pglex.Rows || !st.Is(i+2, "on", "conflict") {
		return false
	}
	end := st.Tokens[len(st.Tokens)-1].End
	o.lexer = pglex.Lexer{Text: st.Text[:end], Pos: int(st.Tokens[i+1].Start), Mode: st.Mode}
	for t := o.lexer.Code(); t.Kind != pglex.EOF; t = o.lexer.Code() {
		o.tokens = append(o.tokens, t)
	}
	o.findSlots(st.Tokens[i+1].End)
	return true
}

func (o *outline) findSlots(rowsEnd int32) {
	o.update, o.returning = len(o.tokens), len(o.tokens)
	depth, place := 0, 0
	for i, t := range o.tokens {
		symbol := o.lexer.Symbol(t)
		inRows := t.End <= rowsEnd
		switch {
		case symbol == '(' || symbol == '[':
			depth++
			if inRows && depth == 1 {
				place = 0
				o.addSlot(i+1, place)
			}
		case symbol == ')' || symbol == ']':
			depth--
		case inRows && depth == 1 && symbol == ',':
			place++
			o.addSlot(i+1, place)
		case inRows || depth > 0:
		case o.is(i, "set") && o.is(i-1, "update") && o.is(i-2, "do"):
			o.update = i
		case o.is(i, "returning"):
			o.returning = i
			return
		case symbol == '=' && i > o.update && o.isName(i-1) && (i-2 == o.update || o.symbol(i-2) == ','):
			o.addSlot(i+1, -1)
		}
	}
}

// addSlot adds the expression that starts at from, if it is a slot.
func (o *outline) addSlot(from, place int) {
	to := from + 1
	after := to
	switch kind := o.kind(from); {
	case kind == pglex.String || kind == pglex.Param:
		after = o.afterCast(to)
	case o.symbol(from) == '-' && o.kind(to) == pglex.Number:
		to++
		after = to
	case kind != pglex.Number && !o.is(from, "true") && !o.is(from, "false"):
		return
	}
	ends := o.symbol(after) == ',' || o.symbol(after) == ')' || o.kind(after) == pglex.EOF || o.is(after, "where") || o.is(after, "returning")
	if ends {
		o.slots = append(o.slots, slot{from: from, to: to, place: place})
	}
}

// afterCast returns the index that follows "::name" or "::name[]" at i, or else i.
func (o *outline) afterCast(i int) int {
	if o.symbol(i) != ':' || o.symbol(i+1) != ':' || !o.isName(i+2) {
		return i
	}
	if o.symbol(i+3) == '[' && o.symbol(i+4) == ']' {
		return i + 5
	}
	return i + 3
}

// token takes any index.
func (o *outline) token(i int) pglex.Token {
	if i < 0 || i >= len(o.tokens) {
		return pglex.Token{}
	}
	return o.tokens[i]
}

func (o *outline) kind(i int) pglex.Kind { return o.token(i).Kind }
func (o *outline) symbol(i int) byte     { return o.lexer.Symbol(o.token(i)) }
func (o *outline) bytes(i int) []byte    { return o.text[o.token(i).Start:o.token(i).End] }
func (o *outline) isName(i int) bool     { return o.kind(i) == pglex.Word || o.kind(i) == pglex.Quoted }

// is reports whether token i is the keyword. A word after a dot is none.
func (o *outline) is(i int, word string) bool {
	return o.lexer.Is(o.token(i), word) && o.symbol(i-1) != '.'
}
