package released

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var release = flag.Bool("release", false, "add what is new to the listings")

// checkListing fails for each line of the file that is not among the current lines.
func checkListing(t *testing.T, file string, current []string) {
	t.Helper()
	slices.Sort(current)
	current = slices.Compact(current)
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if len(text) == 0 && !*release {
		t.Fatalf("%s is empty", file)
	}
	for _, line := range missing(string(text), current) {
		t.Errorf("released, and now gone or changed:\n\t%s", line)
	}
	if !*release || t.Failed() {
		return
	}
	err = os.WriteFile(file, []byte(strings.Join(current, "\n")+"\n"), 0o644)
	if err != nil {
		t.Fatal(err)
	}
}

func missing(listing string, current []string) []string {
	var gone []string
	for line := range strings.Lines(listing) {
		line = strings.TrimRight(line, "\r\n")
		if !slices.Contains(current, line) {
			gone = append(gone, line)
		}
	}
	return gone
}
