package explain

import (
	"regexp"
	"strings"
)

// A Piece is a stretch of a statement's text.
type Piece struct {
	Change Change
	Text   string
}

// A Change is what the proxy does to a piece.
type Change uint8

// The changes.
const (
	Kept Change = iota
	Removed
	Added
)

func appendPiece(pieces []Piece, change Change, text string) []Piece {
	if last := len(pieces) - 1; last >= 0 && pieces[last].Change == change {
		pieces[last].Text += text
		return pieces
	}
	if text == "" {
		return pieces
	}
	return append(pieces, Piece{change, text})
}

// maxComparisons bounds the search for what two texts share. Past it they count as wholly different.
const maxComparisons = 1 << 24

var words = regexp.MustCompile(`(?s)\w+|.`)

// diff works out the changes from a rewriter that gives only its result.
func diff(before, after string) []Piece {
	return appendDiff(nil, words.FindAllString(before, -1), words.FindAllString(after, -1))
}

// appendDiff keeps the common start, then the longest common run, and does the same on each side of that.
func appendDiff(pieces []Piece, a, b []string) []Piece {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	pieces = appendPiece(pieces, Kept, strings.Join(a[:n], ""))
	a, b = a[n:], b[n:]
	i, j, length := longestRun(a, b)
	// One comma or space in common is chance, and keeping it would only split a change in two.
	byChance := length == 1 && len(a) > 1 && len(a[i]) == 1
	if length == 0 || byChance {
		pieces = appendPiece(pieces, Removed, strings.Join(a, ""))
		return appendPiece(pieces, Added, strings.Join(b, ""))
	}
	pieces = appendDiff(pieces, a[:i], b[:j])
	return appendDiff(pieces, a[i:], b[j:])
}

// longestRun returns where the longest run of words that a and b share starts in each, and its length.
func longestRun(a, b []string) (inA, inB, length int) {
	if len(a)*len(b) > maxComparisons {
		return 0, 0, 0
	}
	// runs[j] is the length of the common run that ends at a[i-1] and b[j-1].
	runs := make([]int, len(b)+1)
	for i := range a {
		for j := len(b) - 1; j >= 0; j-- {
			runs[j+1] = 0
			if a[i] == b[j] {
				runs[j+1] = runs[j] + 1
			}
			if n := runs[j+1]; n > length {
				inA, inB, length = i+1-n, j+1-n, n
			}
		}
	}
	return inA, inB, length
}
