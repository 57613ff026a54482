package sqlitelex

import (
	"slices"
	"strings"
	"testing"
)

var cuts = map[string][]string{
	`a'b''c'"d""e"[f"]` + "`g``h`": {"a", "'b''c'", `"d""e"`, `[f"]`, "`g``h`"},
	`'\' x`:                        {`'\'`, "x"},
	"a/* /* */b/*/c":               {"a", "b"},
	"a--b\rc\nd":                   {"a", "d"},
	"?1?:a@b $c::d $e(')'x'":       {"?1", "?", ":a", "@b", "$c::d", "$e(')", "'x'"},
	"$a(b c)":                      {"$a(b", "c", ")"},
	"x'0a'x''''":                   {"x'0a'", "x''", "''"},
	"1.5e3 .5 0x1Fon 1_000 a$1é":   {"1.5e3", ".5", "0x1F", "on", "1_000", "a$1é"},
	"\xef\xbb\xbfa \vb":            {"a", "b"},
	"a->>'b":                       {"a", "-", ">", ">", "'b"},
}

func TestTokensEndWhereSQLiteEndsThem(t *testing.T) {
	for text, want := range cuts {
		tokens := Cut(text)
		var got []string
		for i := range tokens.All().Limit {
			got = append(got, tokens.Raw(i))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestRedactLeavesNoValue(t *testing.T) {
	got := Redact(`/* secret */ INSERT INTO "t" ("a") VALUES ('secret', "secret", 7, x'00', :b) ON CONFLICT ("a") DO UPDATE SET "a" = "secret", b = "excluded"."b" || 'secret`, 1000)
	const want = `INSERT INTO "t" ("a") VALUES (?, ?, ?, ?, :b) ON CONFLICT ("a") DO UPDATE SET "a" = ?, b = "excluded"."b" || ?`
	if got != want {
		t.Errorf("got %s", got)
	}
}

func FuzzLexer(f *testing.F) {
	for text := range cuts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, end := Scanner{Text: text}, 0
		for token := s.NextOrComment(); token.Kind != End; token = s.NextOrComment() {
			gap := strings.ReplaceAll(text[end:token.Start], byteOrderMark, "")
			if token.End <= token.Start || strings.Trim(gap, " \t\n\v\f\r") != "" {
				t.Fatalf("the token %v follows the gap %q", token, gap)
			}
			end = token.End
		}
		tokens := Cut(text)
		for _, item := range tokens.Split(tokens.All()) {
			tokens.Name(item.First)
			tokens.Inside(item.First)
		}
		Redact(text, len(text))

		for _, quoted := range []string{QuoteName(text), QuoteString(text)} {
			one := Cut(quoted)
			name, _ := one.Name(0)
			if one.All().Len() != 1 || name != text {
				t.Fatalf("%s reads back as %q", quoted, name)
			}
		}
	})
}
