package cli

import (
	"io"
	"os"
	"strings"
	"unicode"
)

// A colour is an ANSI text attribute.
type colour string

const (
	plain  colour = "0"
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// A painter colours text for a terminal, and leaves it plain for anything else.
type painter struct{ enabled bool }

func painterFor(w io.Writer) painter {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return painter{}
	}
	info, err := file.Stat()
	return painter{enabled: err == nil && info.Mode()&os.ModeCharDevice != 0}
}

func (p painter) paint(c colour, text string) string {
	if !p.enabled {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// oneLine keeps a name from the catalog from moving the cursor, or from ending a comment.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
