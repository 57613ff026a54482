package pglex

import (
	"slices"
	"testing"
)

// FuzzScanWithin holds ScanWithin to Scan, wherever its window ends.
func FuzzScanWithin(f *testing.F) {
	f.Add("SELECT 'a;b'; /* tenant */ ;; -- c\n SELECT $$;$$; /* last */")
	f.Add("INSERT INTO t VALUES (1), (2); E'\\';'; x")
	f.Fuzz(func(t *testing.T, text string) {
		var whole, part Statement
		whole.Scan([]byte(text), 0, Mode{})
		for size := range min(len(text), 200) {
			if !part.ScanWithin([]byte(text), 0, size, Mode{}) {
				continue
			}
			if part.End != whole.End || !slices.Equal(part.Tokens, whole.Tokens) || !slices.Equal(part.Comments, whole.Comments) {
				t.Fatalf("%q within %d bytes ends at %d, want %d", text, size, part.End, whole.End)
			}
		}
	})
}
