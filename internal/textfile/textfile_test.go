package textfile

import "testing"

func TestDecode(t *testing.T) {
	for file, want := range map[string]string{
		"":                              "",
		"a":                             "a",
		"aë\r\n":                        "aë\r\n",
		"\ufeffaë":                      "aë",
		"\ufeff\ufeffaë":                "aë",
		"\xff\xfea\x00\xeb\x00":         "aë",
		"\xfe\xff\x00a\x00\xeb":         "aë",
		"a\x00\xeb\x00":                 "aë",
		"\x00a\x00\xeb":                 "aë",
		"\xff\xfe\x3d\xd8\x00\xde":      "😀",
		"\xff\xfea\x00b":                "a\ufffd",
		"Latin-1 stays: \xeb":           "Latin-1 stays: \xeb",
		"\ufeffLatin-1 stays too: \xeb": "Latin-1 stays too: \xeb",
	} {
		got, err := Decode([]byte(file))
		if string(got) != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", file, got, err, want)
		}
	}
}
