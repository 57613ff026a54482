package mysqllex

import (
	"strings"
	"testing"
)

var (
	mySQL   = Dialect{Version: 80402}
	mariaDB = Dialect{MariaDB: true, Version: 101119}
)

func TestTokens(t *testing.T) {
	for _, c := range []struct {
		dialect   Dialect
		sql, want string
	}{
		{mySQL, `a 'b\' c' d`, `a|'b\' c'|d`},
		{Dialect{NoBackslash: true}, `a 'b\' c`, `a|'b\'|c`},
		{Dialect{ANSIQuotes: true}, `"b\" c`, `"b\"|c`},
		{Dialect{Charset: ShiftJIS}, "'\x95\\' c", "'\x95\\'|c"},
		{mySQL, "1--1 -- c\n2 # d", "1|-|-|1|2"},
		{mySQL, "1.0from 1e1to 1x", "1.0|from|1e1|to|1x"},
		{mySQL, "/*!80402 a */ /*!80403 b */ /*M! c */", "a"},
		{mariaDB, "/*!80000 a */ /*!50600 b */ /*M!101119 c */ /*M!101120 d */", "b|c"},
		{mySQL, "@a.b @@session.c @'d e'", "@a.b|@@session.c|@'d e'"},
	} {
		var words []string
		var cursor Cursor
		for cursor.Open(c.dialect, []byte(c.sql), 0, 0); cursor.Tok.Kind != End; cursor.Next() {
			words = append(words, c.sql[cursor.Tok.Start:cursor.Tok.End])
		}
		got := strings.Join(words, "|")
		if got != c.want {
			t.Errorf("%q: got %q, want %q", c.sql, got, c.want)
		}
	}
}

// FuzzLexer checks that tokens are in order, never empty, and inside the text.
func FuzzLexer(f *testing.F) {
	f.Add([]byte("INSERT /*!50000 IGNORE */ `t` VALUES (1.5e3, 'a\\'', \"b\", ?, :c, @d := [e]) -- f"))
	dialects := []Dialect{
		mySQL, mariaDB,
		{Version: 50744, ANSIQuotes: true, NoBackslash: true, Charset: ASCIISafe},
		{MariaDB: true, Version: 100300, Oracle: true, Brackets: true, Charset: ShiftJIS},
	}
	f.Fuzz(func(t *testing.T, sql []byte) {
		for _, d := range dialects {
			var c Cursor
			for c.Open(d, sql, 0, 0); c.Tok.Kind != End; c.Next() {
				if c.Tok.Start < c.Last || c.Tok.End <= c.Tok.Start || c.Tok.End > len(sql) {
					t.Fatalf("token %v follows %d", c.Tok, c.Last)
				}
			}
		}
	})
}
