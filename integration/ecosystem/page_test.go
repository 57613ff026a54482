package ecosystem_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A result is what docs/orms.md says of one call on one protocol.
type result struct{ sends, least, answer string }

// A page is docs/orms.md. Each library has a section, with a table of its calls and the lines that set a tenant.
type page string

func readPage(t *testing.T) page {
	text, err := os.ReadFile("../../docs/orms.md")
	check(t, err)
	return page(text)
}

func (p page) section(lib library) string {
	_, rest, _ := strings.Cut(string(p), "\n## "+lib.name+"\n")
	section, _, _ := strings.Cut(rest, "\n## ")
	return section
}

// rows returns the cells of a library's table: the call, the server, and the fields of a result.
// A row with no call continues the one above it.
func (p page) rows(lib library) (rows [][]string) {
	for line := range strings.Lines(p.section(lib)) {
		if !strings.HasPrefix(line, "| ") || strings.HasPrefix(line, "| Call |") {
			continue
		}
		cells := strings.Split(strings.Trim(line, "|\n"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		if cells[0] == "" {
			cells[0] = rows[len(rows)-1][0]
		}
		rows = append(rows, cells)
	}
	return rows
}

var serverWords = map[policy.Protocol]string{policy.Postgres: "PostgreSQL", policy.MySQL: "MySQL"}

func (p page) expect(t *testing.T, lib library, c call, protocol policy.Protocol, got result) {
	want := []string{got.sends, got.least, got.answer}
	server := serverWords[protocol]
	for _, row := range p.rows(lib) {
		if row[0] == c.shown && (row[1] == server || row[1] == "both") && slices.Equal(row[2:], want) {
			return
		}
	}
	t.Errorf("under %s, docs/orms.md lacks the row\n| %s | %s | %s |", lib.name, c.shown, server, strings.Join(want, " | "))
}

// TestPageShowsWhatIsRun needs no server. With TestORMs, it leaves no row or line of the page untested.
func TestPageShowsWhatIsRun(t *testing.T) {
	page := readPage(t)
	for _, lib := range libraries {
		var want, got []string
		for _, c := range lib.calls {
			for protocol, server := range serverWords {
				if c.runsOn(protocol) && (protocol == policy.MySQL || !lib.mysqlOnly) {
					want = append(want, c.shown+" on "+server)
				}
			}
		}
		for _, row := range page.rows(lib) {
			for server := range strings.FieldsSeq(strings.Replace(row[1], "both", "MySQL PostgreSQL", 1)) {
				got = append(got, row[0]+" on "+server)
			}
		}
		slices.Sort(want)
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s has rows for\n%s\nand is tested with\n%s", lib.name, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		lines := shownLines(t, lib)
		_, block, _ := strings.Cut(page.section(lib), "\n```")
		_, block, _ = strings.Cut(block, "\n")
		if !strings.HasPrefix(block, lines+"\n```\n") {
			t.Errorf("the section of %s does not show the lines that are run:\n%s", lib.name, lines)
		}
	}
}

// shownLines returns the lines of a library's app between the comments "shown NAME" and "end", with no indentation.
func shownLines(t *testing.T, lib library) string {
	file := "gorm_test.go"
	if lib.script != "" {
		file = "testdata/" + lib.script
	}
	source, err := os.ReadFile(file)
	check(t, err)
	match := regexp.MustCompile(`(?ms)^( *)(?://|#) shown ` + strings.ToLower(lib.name) + `(\n.*?)\n *(?://|#) end$`).FindStringSubmatch(string(source))
	if match == nil {
		t.Fatalf("%s shows no lines for %s", file, lib.name)
	}
	return strings.TrimSpace(strings.ReplaceAll(match[2], "\n"+match[1], "\n"))
}
