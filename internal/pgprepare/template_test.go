package pgprepare

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	pg "github.com/jackc/pgx/v5/pgproto3"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

func encode(t testing.TB, messages ...pg.FrontendMessage) (p []byte) {
	for _, m := range messages {
		var err error
		p, err = m.Encode(p)
		if err != nil {
			t.Fatal(err)
		}
	}
	return p
}

func unnamed(sql string, bind *pg.Bind) []pg.FrontendMessage {
	return []pg.FrontendMessage{&pg.Parse{Query: sql}, bind, &pg.Describe{ObjectType: 'P'}, &pg.Execute{}, &pg.Sync{}}
}

func scan(text []byte) *pglex.Statement {
	st := new(pglex.Statement)
	st.Scan(text, 0, pglex.Mode{})
	return st
}

// lift returns nil if the bytes have no template.
func lift(p []byte) *Template {
	t := new(Template)
	if !t.Read(p) || !t.Lift(scan(t.Text)) {
		return nil
	}
	return t
}

func (t *Template) text() []byte {
	text, _, _ := bytes.Cut(t.Key, []byte{0})
	return text
}

func TestLift(t *testing.T) {
	const head, tail = "INSERT INTO t VALUES ", " ON CONFLICT (a) WHERE b = 'x' DO UPDATE SET "
	for _, c := range []struct{ rows, sets, want, values string }{
		{"(1, - 2, 3.0, 2147483648)", "a = true", "($1, $2, $3, $4)|a = $5", "23 1,23 -2,1700 3.0,20 2147483648,16 true,"},
		{"('it''s', ''::uuid), (NULL, DEFAULT)", "a = t.a + 1, b = 'b' WHERE c = 3", "($1, $2::uuid), (NULL, DEFAULT)|a = t.a + 1, b = $3 WHERE c = 3", "0 it's,0 ,0 b,"},
		{"(1e3, E'a', 'a'\n'b', 1 + 1, f(1, 2), ARRAY[1, 2], 1::text)", "(a, b) = (1, 2) RETURNING 1, a = 1", "", ""},
	} {
		template := lift(encode(t, &pg.Query{String: head + c.rows + tail + c.sets}))
		want := c.want
		if want == "" {
			want = c.rows + "|" + c.sets
		}
		want = head + strings.Replace(want, "|", tail, 1)
		var values strings.Builder
		for i, v := range template.values {
			fmt.Fprintf(&values, "%d %s,", binary.BigEndian.Uint32(template.types[4*i:]), v.data)
		}
		if got := string(template.text()); got != want || values.String() != c.values {
			t.Errorf("got  %s with %s\nwant %s with %s", got, &values, want, c.values)
		}
	}
}

func TestLiftedValuesFollowTheClients(t *testing.T) {
	sent := &pg.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 7}, nil}, ResultFormatCodes: []int16{1}}
	template := lift(encode(t, unnamed("INSERT INTO t VALUES ('a', $2, $1) ON CONFLICT DO NOTHING", sent)...))
	want := encode(t, &pg.Bind{
		PreparedStatement: "s", ParameterFormatCodes: []int16{1, 1, 0}, Parameters: [][]byte{{0, 7}, nil, []byte("a")}, ResultFormatCodes: []int16{1},
	})
	const headerSize = 5
	if got := template.AppendBind(nil, "s"); !bytes.Equal(got, want[headerSize:]) {
		t.Errorf("got %q, want %q", got, want[headerSize:])
	}
}

func TestOnlyAWholeUnnamedRequestIsRead(t *testing.T) {
	whole := unnamed("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", &pg.Bind{})
	for i, named := range []pg.FrontendMessage{
		&pg.Parse{Name: "s"}, &pg.Bind{PreparedStatement: "s"}, &pg.Describe{ObjectType: 'S'}, &pg.Execute{Portal: "p"}, &pg.Flush{},
	} {
		changed := slices.Clone(whole)
		changed[i] = named
		if new(Request).Read(encode(t, changed...)) {
			t.Errorf("a request with %T was read", named)
		}
	}
	p := encode(t, whole...)
	for size := range len(p) + 2 {
		if got := new(Request).Read(append(p, 'S')[:size]); got != (size == len(p)) {
			t.Errorf("Read gives %v for %d bytes of %d", got, size, len(p))
		}
	}
}

func TestBounds(t *testing.T) {
	for _, c := range []struct{ base, exact, within, beyond string }{
		{"smallint", "smallint", "32767 -32768", "32768 1.5 x"},
		{"character varying", "character varying(3)", "abc é", "abcd éé"},
		{"numeric", "numeric(4,2)", "99.99 -0099 9.999 .5", "100 99.995 1e2 NaN"},
	} {
		b, _ := boundOf(&pgrewrite.Column{Declared: c.base, Base: c.base, Exact: c.exact})
		for text := range strings.FieldsSeq(c.within + " " + c.beyond) {
			if got := b.admits(value{data: []byte(text)}); got != slices.Contains(strings.Fields(c.within), text) {
				t.Errorf("%s admits %s: %v", c.exact, text, got)
			}
		}
	}
}

// FuzzTemplate holds that a template binds each of its parameters, and that lifting it again changes nothing.
func FuzzTemplate(f *testing.F) {
	const sql = "INSERT INTO s.t AS x (a, b) VALUES (-1.5, 'it''s'::text), (%s, NULL) ON CONFLICT (a) DO UPDATE SET b = true, a = x.a + %[1]s RETURNING *"
	f.Add(encode(f, &pg.Query{String: fmt.Sprintf(sql, "2")}))
	f.Add(encode(f, unnamed(fmt.Sprintf(sql, "$1"), &pg.Bind{Parameters: [][]byte{[]byte("2")}})...))
	table := &pgrewrite.Table{Columns: []*pgrewrite.Column{
		{Name: "a", Declared: "numeric", Base: "numeric", Exact: "numeric(4,2)"}, {Name: "b", Declared: "text", Base: "text", Exact: "text"},
	}}
	f.Fuzz(func(t *testing.T, p []byte) {
		template := lift(p)
		if template == nil {
			return
		}
		st := scan(template.text())
		bounds, _ := Check(st, nil, table)
		bounds.Admit(template)

		var bind pg.Bind
		if err := bind.Decode(template.AppendBind(nil, "")); err != nil {
			t.Fatal(err)
		}
		again := &Template{Request: Request{Types: template.Key[len(template.text()):], values: template.values}}
		if !again.Lift(st) || !bytes.Equal(again.Key, template.Key) {
			t.Fatalf("%q became %q, and then %q", template.Text, template.Key, again.Key)
		}
	})
}
