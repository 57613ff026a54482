package mysqlrewrite

import (
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// A Query is a statement for the server. Its memory is reused by whatever spells the next one into it.
type Query struct {
	Text []byte
	// Subset is set if the placeholders in Text are not simply the app's. Params then
	// gives, for each of them, the number of the app's placeholder that it stands for.
	Subset bool
	Params []int
	// KeepsID is set for a row of a REPLACE that takes the id from its last try.
	KeepsID bool
	// Noise is what the guard adds to the statement's warnings.
	Noise Noise
}

// Noise counts a guard's uses of two things that MySQL 8 has deprecated.
type Noise struct{ values, assignments int }

// Warnings is how many the server gives for them when it reads the statement.
func (n Noise) Warnings(settings *Settings) (count int) {
	if !settings.dialect.MariaDB && settings.dialect.Version >= 80013 {
		count += n.assignments
	}
	if !settings.dialect.MariaDB && settings.dialect.Version >= 80020 {
		count += n.values
	}
	return count
}

// Claims reports whether a warning is one of those counted, and counts it off.
func (n *Noise) Claims(code, message string) bool {
	count := &n.assignments
	if strings.Contains(message, "VALUES function") {
		count = &n.values
	} else if !strings.Contains(message, "SET variable=expression") {
		return false
	}
	if code != "1287" || *count == 0 {
		return false
	}
	*count--
	return true
}

// A writer splices a query out of the app's text and its own.
type writer struct {
	*Plan
	q   *Query
	pos int // of the app's text that comes next

	edits []edit // that copyTo has yet to make

	guard guardKind
	row   *row // the one row that is sent or screened, if not all are
	retry bool // of that row, by REPLACE
	late  bool // the guard that follows the app's assignments is being written

	reads bool // the query is a SELECT of the proxy's
	peeks bool // and takes no lock

	repeatsParams bool // numberParams has work to do
}

func (p *Plan) writeTo(q *Query) writer {
	*q = Query{Text: q.Text[:0], Params: q.Params[:0]}
	return writer{Plan: p, q: q}
}

func (w *writer) put(texts ...string) {
	for _, text := range texts {
		w.q.Text = append(w.q.Text, text...)
	}
}

func (w *writer) putInt(n int) { w.q.Text = strconv.AppendInt(w.q.Text, int64(n), 10) }

func (w *writer) putSpan(s mysqllex.Span) { w.q.Text = append(w.q.Text, w.s.code[s.Start:s.End]...) }

// copyTo passes on the app's text up to pos.
func (w *writer) copyTo(pos int) {
	for ; len(w.edits) > 0 && w.edits[0].End <= pos; w.edits = w.edits[1:] {
		e := w.edits[0]
		if e.Start >= w.pos { // An edit in text that was dropped is dropped too.
			w.putSpan(mysqllex.Span{Start: w.pos, End: e.Start})
			w.put(e.text)
			w.pos = e.End
		}
	}
	w.putSpan(mysqllex.Span{Start: w.pos, End: pos})
	w.pos = pos
}

// drop passes on the app's text up to s, and leaves s out.
func (w *writer) drop(s mysqllex.Span) {
	w.copyTo(s.Start)
	w.pos = s.End
}

// pick notes that the app's placeholders in that range come next.
func (w *writer) pick(params mysqllex.Span) {
	for n := params.Start; n < params.End; n++ {
		w.q.Params = append(w.q.Params, n)
	}
}

// repeat writes one of the app's expressions out of turn.
func (w *writer) repeat(e *mysqllex.Expr) {
	w.put("(")
	w.putSpan(e.Span)
	w.put(")")
	w.pick(e.Params)
}

// comma separates the items of a list.
func (w *writer) comma(i int) { w.separate(i, ",") }

// separate goes between the terms of a condition.
func (w *writer) separate(i int, operator string) {
	if i > 0 {
		w.put(operator)
	}
}

// spelt returns what a function writes, and leaves it out of the query.
func (w *writer) spelt(write func()) string {
	start := len(w.q.Text)
	write()
	text := string(w.q.Text[start:])
	w.q.Text = w.q.Text[:start]
	return text
}

// assign starts an expression that sets one of the proxy's variables, and is never an error
// or optimised away whatever the value. The caller writes the value, and a closing bracket.
func (w *writer) assign(variable string, n int) {
	w.put("LENGTH(")
	w.variable(variable, n)
	w.put(":=")
	w.q.Noise.assignments++
}

// variable names one of the proxy's variables. A negative n leaves out the number.
func (w *writer) variable(name string, n int) {
	w.put(name)
	if n >= 0 {
		w.putInt(n)
	}
}

// inserted writes the value that the row would have inserted, in a way that works for any column.
func (w *writer) inserted(c *targetColumn) {
	w.put("VALUES(", c.quoted, ")")
	w.q.Noise.values++
}

// sent writes the value that the row would have inserted, by the app's row alias if it has one.
// The proxy adds no alias of its own, which would make the statement cost MySQL a third more.
func (w *writer) sent(c *targetColumn) {
	in := &w.s.insert
	at := w.place(c)
	switch {
	case !in.alias.IsName() || w.Doubt:
		w.inserted(c)
	case w.addsTenant() && c == w.Target.tenant:
		w.put(aliasPrefix)
	case at < 0:
		w.inserted(c)
	case at < len(in.aliasColumns):
		w.putSpan(in.alias.Span)
		w.put(".")
		w.putSpan(in.aliasColumns[at].Span)
	default:
		w.putSpan(in.alias.Span)
		w.put(".", c.quoted)
	}
}

// connectionTenant writes the tenant as a value.
func (w *writer) connectionTenant() {
	if w.tenant.Variable != "" {
		// A prepared statement of MySQL's reads a bare variable as the type that it had at first.
		w.put("CONCAT(@", mysqllex.QuoteName(w.tenant.Variable), ")")
	} else {
		w.q.Text = mysqllex.AppendString(w.q.Text, w.tenant.Value)
	}
}

// hasTenant tests the tenant variable. Unlike a comparison with the empty string, it is true for the number 0.
func (w *writer) hasTenant() {
	w.put("(LENGTH(")
	w.connectionTenant()
	w.put(")>0 IS TRUE)")
}

func (w *writer) fallback(c *targetColumn) {
	if c.Default == "" {
		w.put("NULL")
	} else {
		w.put(c.Default)
	}
}

// stampInRow is stamp for a row of VALUES or SET. There the server can read the column's default itself, which is never stale.
func (w *writer) stampInRow() {
	c := w.Target.tenant
	if w.tenant.Variable == "" || !c.ConstantDefault {
		w.stamp()
		return
	}
	w.put("IF(")
	w.hasTenant()
	w.put(",")
	w.connectionTenant()
	if c.Charset == "" {
		w.put(",DEFAULT(", c.quoted, "))")
	} else { // an explicit collation settles any clash between the variable's and the column's
		w.put(",CONVERT(DEFAULT(", c.quoted, ") USING utf8mb4) COLLATE utf8mb4_bin)")
	}
}

// stamp writes the connection's tenant or, if it turns out to have none, the column's default.
func (w *writer) stamp() {
	if w.tenant.Variable == "" {
		w.connectionTenant()
		return
	}
	w.put("IF(")
	w.hasTenant()
	w.put(",")
	w.connectionTenant()
	w.put(",")
	w.fallback(w.Target.tenant)
	w.put(")")
}
