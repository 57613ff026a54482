package policy

import (
	"bytes"
	"errors"
	"fmt"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"

	"github.com/fenceproxy/fenceproxy/internal/textfile"
)

// A source is the text of a policy file, in UTF-8 with LF line ends.
type source struct {
	name string
	text []byte
}

// lineEnds also applies inside a multi-line string, so a value does not depend on the editor.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func newSource(name string, file []byte) (*source, error) {
	text, err := textfile.Decode(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &source{name: name, text: []byte(lineEnds.Replace(string(text)))}, nil
}

func (s *source) errorAt(line int, message string) error {
	if line == 0 {
		return fmt.Errorf("%s: %s", s.name, message)
	}
	return fmt.Errorf("%s:%d: %s", s.name, line, message)
}

func (s *source) syntaxError(err error) error {
	parseErr, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return s.errorAt(0, err.Error())
	}
	line, message := parseErr.Position.Line, parseErr.Message
	lines := strings.Split(string(s.text), "\n")
	if 0 < line && line <= len(lines) {
		message += syntaxHint(lines[line-1])
	}
	return s.errorAt(line, message)
}

// syntaxHint names the likely cause of a syntax error on a line, if it is a common one.
func syntaxHint(line string) string {
	switch {
	case strings.ContainsRune(line, utf8.RuneError) || strings.ContainsRune(line, 0):
		return "; the line has bytes that are not text, so save the file as UTF-8"
	case strings.ContainsAny(line, "“”‘’"):
		return `; the line has curly quotes, where TOML needs straight ones (")`
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown fence around the policy"
	case strings.ContainsRune(line, '\u00a0'):
		return "; the line has a no-break space, where TOML needs a plain one"
	case strings.Contains(line, "=") && !strings.ContainsAny(line, `"'`):
		return `; text goes in quotes, as in mode = "enforce"`
	}
	return ""
}

// lineOf returns the line on which a place starts, or 0 for the whole file.
//
// The TOML library keeps one position for all keys of a name, which is wrong in
// repeated sections. So this looks for the shortest start of the file that has
// the place, and leaves it to the library to say what is a key and what a string.
func (s *source) lineOf(at place) int {
	var ends []int
	end := 0
	for line := range bytes.Lines(s.text) {
		end += len(line)
		ends = append(ends, end)
	}
	line := sort.Search(len(ends), func(i int) bool {
		for _, end := range ends[i:] { // A start that ends inside a value does not parse, so try longer ones.
			var document map[string]any
			if toml.Unmarshal(s.text[:end], &document) == nil {
				return at.in(document)
			}
		}
		return false
	})
	if line < len(ends) {
		return line + 1
	}
	if at.key != "" { // The key is missing from the file, so give the line of its section.
		return s.lineOf(place{section: at.section, index: at.index})
	}
	return 0
}

// in reports whether the document has the section, and the key if the place names one.
func (at place) in(document map[string]any) bool {
	value, ok := document[at.section]
	if !ok || at.index == 0 && at.key == "" {
		return ok
	}
	tables, _ := tablesIn(value)
	if at.index >= len(tables) {
		return false
	}
	_, ok = tables[at.index][at.key]
	return ok || at.key == ""
}
