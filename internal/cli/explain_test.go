package cli

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestExplainReadsSQLAsPeopleSaveIt(t *testing.T) {
	explain := func(file string) string {
		var out strings.Builder
		status := Run(t.Context(), []string{"explain", "--config", "../../config.toml"}, strings.NewReader(file), &out, &out)
		if status != exitOK {
			t.Errorf("%q: %s", file, &out)
		}
		return out.String()
	}
	const plain = "INSERT INTO contacts (id, org_id) VALUES (1, 'zoë')\nON CONFLICT (id) DO UPDATE SET note = 2\n"
	want := explain(plain)
	if !strings.Contains(want, "'zoë')\n    ON CONFLICT") || !strings.Contains(want, "{+") {
		t.Fatalf("the plain file gives:\n%s", want)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for name, file := range map[string]string{
		"BOM":    "\ufeff" + plain,
		"UTF-16": utf16,
		"CRLF":   strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":     strings.ReplaceAll(plain, "\n", "\r"),
	} {
		got := explain(file)
		if got != want {
			t.Errorf("%s gives:\n%q\nwant:\n%q", name, got, want)
		}
	}
}
