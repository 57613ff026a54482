package mysql_test

import (
	"database/sql"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A speller writes one upsert in some awkward way that the session's mode allows.
type speller struct {
	*rapid.T
	mode string
}

func (s speller) pick(label string, options ...string) string {
	return rapid.SampledFrom(options).Draw(s.T, label)
}

func (s speller) gap() string {
	return s.pick("gap", " ", " ", "\n\t", "/**/", "/* ' */", " -- \" ;\n", "#`\n", "/*!999999 ' */", "/*!*/", "/* /* */")
}

func (s speller) words(text string) string {
	var out strings.Builder
	for word := range strings.FieldsSeq(text) {
		out.WriteString(s.pick("case", word, strings.ToLower(word), "/*!40000 "+word+"*/") + s.gap())
	}
	return out.String()
}

func (s speller) name(name string) string {
	quote := "`"
	if strings.Contains(s.mode, "ANSI_QUOTES") {
		quote = `"`
	}
	return s.pick("name", name, "`"+name+"`", quote+name+quote)
}

func (s speller) text(value string) string {
	quote := "'"
	if !strings.Contains(s.mode, "ANSI_QUOTES") {
		quote = s.pick("quote", "'", `"`)
	}
	escape := quote
	if !strings.Contains(s.mode, "NO_BACKSLASH") {
		value, escape = strings.ReplaceAll(value, `\`, `\\`), s.pick("escape", quote, `\`)
	}
	return quote + strings.ReplaceAll(value, quote, escape+quote) + quote
}

// upsert returns a statement, and whether the owners of the rows say that it must be refused.
func (s speller) upsert() (statement string, refused bool) {
	form := s.pick("form", "INSERT", "INSERT IGNORE", "REPLACE", "INSERT IGNORE merging")
	owners := map[int]string{1: "blue", 2: "red", 3: "NULL"}
	var rows []string
	for range rapid.IntRange(1, 3).Draw(s.T, "rows") {
		id, org := rapid.IntRange(1, 5).Draw(s.T, "id"), s.pick("org", "red", "red", "blue", "NULL")
		if owner, taken := owners[id]; taken && owner != org {
			refused = true
		}
		owners[id] = org
		if org != "NULL" {
			org = s.text(org)
		}
		note := s.text(strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{
			`\`, `'`, `"`, "`", ";", "-- ", "/*", "*/", "#", "?", ")", "é", " ON DUPLICATE KEY UPDATE ",
		}), 0, 3).Draw(s.T, "note"), ""))
		rows = append(rows, fmt.Sprintf("(%d,%s%s,%s)", id, s.gap(), org, note))
	}
	statement = s.gap() + s.words(strings.TrimSuffix(form, " merging")+s.pick("into", " INTO", "")) + s.name("items") +
		"(" + s.name("id") + "," + s.name("org") + "," + s.name("note") + ")" + s.words(s.pick("values", "VALUES", "VALUE")) + strings.Join(rows, ",")
	if form == "INSERT" || strings.HasSuffix(form, "merging") {
		statement += s.words("ON DUPLICATE KEY UPDATE") + s.pick("merge", "note=VALUES(note)", "qty=qty--1,note="+s.text(`\'`),
			s.name("items")+"."+s.name("qty")+":=IF(qty,1,2),org=VALUES(org)", "id=LAST_INSERT_ID(id)")
	}
	return statement + s.pick("end", "", ";", s.gap()), refused
}

func TestGeneratedUpsertsDoAsTheOwnersPredict(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
		must(t, flag.Set("rapid.checks", "200"))
	}
	eachServer(t, func(t *testing.T, server *testbed.Server) {
		b := newBed(t, server, "")
		verifying := startProxy(t, server.Listener()+fence+`strategy = "verify"`)
		direct := connect(t, server.DSN(server.Addr, b.database))
		proxied := []*sql.Conn{b.connect(""), connect(t, server.DSN(verifying.Addr, b.database))}
		rapid.Check(t, func(rt *rapid.T) {
			s := speller{T: rt}
			s.mode = s.pick("mode", "STRICT_ALL_TABLES", "", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES")
			statement, refused := s.upsert()
			prepared := rapid.Bool().Draw(rt, "prepared")
			outcome := func(conn *sql.Conn, statement string) (answer string, code uint16, table string) {
				b.expect(conn, 0, "SET sql_mode = '"+s.mode+"'")
				b.expect(conn, 0, "BEGIN")
				defer b.expect(conn, 0, "ROLLBACK")
				answer, err := send(t, conn, statement, prepared)
				table, unread := readRows(conn.QueryContext(t.Context(), "SELECT * FROM items"))
				must(t, unread)
				return answer, codeOf(err), table
			}
			wantAnswer, wantCode, wantTable := outcome(direct, statement)
			if wantCode != 0 {
				rt.Fatalf("the server does not take %q: %d", statement, wantCode)
			}
			if refused {
				_, _, wantTable = outcome(direct, "DO 0")
				wantAnswer, wantCode = "", duplicate
			}
			for _, conn := range proxied {
				if answer, code, table := outcome(conn, statement); answer != wantAnswer || code != wantCode || table != wantTable {
					rt.Fatalf("%q\n got %s %d %s\nwant %s %d %s", statement, answer, code, table, wantAnswer, wantCode, wantTable)
				}
			}
		})
	})
}
