package pgprepare

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
)

// The OIDs of the types that the server's parser gives to literals.
const (
	inferredType = 0 // A string takes the type that its place asks for, as a parameter with none does.
	boolType     = 16
	int8Type     = 20
	int4Type     = 23
	numericType  = 1700
)

// longestNumber keeps a lifted number within the range of every floating-point type.
const longestNumber = 30

// A Template is a request's statement with a parameter in the place of each literal that fills a slot.
// Each has its literal's type, so the server coerces it as it would the literal.
type Template struct {
	Request
	// Key is the template's text and its parameters' types, as a Parse message ends with them.
	Key []byte

	outline outline
	types   []byte
	// lifted backs the values of the lifted literals.
	lifted []byte
}

// Lift makes the template of the statement of its Request, and reports whether there is one. It reuses the memory of t.
func (t *Template) Lift(st *pglex.Statement) bool {
	o := &t.outline
	if !o.read(st) || !t.bindsAllParameters() {
		return false
	}
	t.Key = t.Key[:0]
	t.types = append(t.types[:0], t.declared()...)
	for len(t.types) < 4*len(t.values) {
		t.types = binary.BigEndian.AppendUint32(t.types, inferredType)
	}
	// The values point into lifted, so it must not move. None is longer than its literal.
	t.lifted = slices.Grow(t.lifted[:0], len(st.Text))
	copied := 0
	for _, s := range o.slots {
		start := len(t.lifted)
		typ, lifted := t.liftLiteral(s)
		if !lifted {
			continue
		}
		t.values = append(t.values, value{data: t.lifted[start:]})
		t.types = binary.BigEndian.AppendUint32(t.types, typ)
		t.Key = append(t.Key, st.Text[copied:o.tokens[s.from].Start]...)
		t.Key = strconv.AppendInt(append(t.Key, '$'), int64(len(t.values)), 10)
		copied = int(o.tokens[s.to-1].End)
		if o.kind(s.to) == pglex.Word && int(o.tokens[s.to].Start) == copied {
			return false // The server reads 1where or $1where as one malformed token.
		}
	}
	t.Key = append(append(t.Key, st.Text[copied:]...), 0)
	t.Key = binary.BigEndian.AppendUint16(t.Key, uint16(len(t.values)))
	t.Key = append(t.Key, t.types...)
	return true
}

// Forget lets go of the bytes that the template has borrowed, and keeps its own memory.
func (t *Template) Forget() {
	clear(t.values)
	t.Request = Request{values: t.values[:0]}
	t.outline = outline{tokens: t.outline.tokens[:0], slots: t.outline.slots[:0]}
}

// bindsAllParameters reports whether the client has bound just as many values as the server would ask of it.
func (t *Template) bindsAllParameters() bool {
	wanted := len(t.declared()) / 4
	for i, token := range t.outline.tokens {
		if token.Kind == pglex.Param {
			wanted = max(wanted, parameterNumber(t.outline.bytes(i)))
		}
	}
	return wanted == len(t.values)
}

// parameterNumber returns 1 for $1. For a number that no parameter can have, it returns one that no request reaches.
func parameterNumber(token []byte) int {
	number, err := strconv.ParseUint(string(token[1:]), 10, 16)
	if err != nil || number == 0 {
		return math.MaxInt32
	}
	return int(number)
}

// liftLiteral appends the value of a slot to lifted, and returns its type. It leaves any but a plainly written literal in the text.
func (t *Template) liftLiteral(s slot) (typ uint32, lifted bool) {
	o := &t.outline
	literal := o.bytes(s.to - 1)
	switch o.kind(s.to - 1) {
	case pglex.Word:
		t.lifted = strconv.AppendBool(t.lifted, o.is(s.from, "true"))
		return boolType, true
	case pglex.String:
		return inferredType, t.liftString(literal)
	case pglex.Number:
		if len(literal) > longestNumber || bytes.ContainsAny(literal, "eE_") {
			return 0, false
		}
		start := len(t.lifted)
		if o.symbol(s.from) == '-' {
			t.lifted = append(t.lifted, '-')
		}
		t.lifted = append(t.lifted, literal...)
		return numberType(t.lifted[start:]), true
	default:
		return 0, false
	}
}

// numberType is the narrowest of the three types that holds the number, sign and all.
func numberType(number []byte) uint32 {
	if bytes.IndexByte(number, '.') >= 0 {
		return numericType
	}
	n, err := strconv.ParseInt(string(number), 10, 64)
	switch {
	case err != nil:
		return numericType
	case n < math.MinInt32 || n > math.MaxInt32:
		return int8Type
	}
	return int4Type
}

// liftString takes a string in single quotes, with no prefix and on no second line.
func (t *Template) liftString(literal []byte) bool {
	if literal[0] != '\'' {
		return false
	}
	rest := literal[1 : len(literal)-1]
	for {
		part, after, quoted := bytes.Cut(rest, []byte("'"))
		t.lifted = append(t.lifted, part...)
		if !quoted {
			return true
		}
		if !bytes.HasPrefix(after, []byte("'")) {
			return false
		}
		t.lifted = append(t.lifted, '\'')
		rest = after[1:]
	}
}

// AppendBind appends the body of a Bind message that gives the unnamed portal the statement of that name, with all the values.
func (t *Template) AppendBind(body []byte, statement string) []byte {
	body = append(body, 0)
	body = append(append(body, statement...), 0)
	body = binary.BigEndian.AppendUint16(body, uint16(len(t.values)))
	for _, v := range t.values {
		var format uint16
		if v.binary {
			format = 1
		}
		body = binary.BigEndian.AppendUint16(body, format)
	}
	body = binary.BigEndian.AppendUint16(body, uint16(len(t.values)))
	for _, v := range t.values {
		size := uint32(len(v.data))
		if v.null {
			size = math.MaxUint32
		}
		body = append(binary.BigEndian.AppendUint32(body, size), v.data...)
	}
	return append(body, t.resultFormats...)
}
