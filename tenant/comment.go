package tenant

import (
	"bytes"
	"errors"
	"iter"
	"net/url"
	"strings"
	"unicode/utf8"
)

var errMalformed = errors.New("the tenant in its comment is not URL-encoded UTF-8 text")

// FromComment returns the value of key in the body of a sqlcommenter comment,
// such as route='%2Fsync',tenant='bolt'. It is empty if the key is not there.
func FromComment(body []byte, key string) (string, error) {
	for value, err := range commentValues(body, key) {
		return value, err
	}
	return "", nil
}

// commentValues yields each value that a comment gives the key.
func commentValues(body []byte, key string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for len(body) > 0 {
			name, rest, found := bytes.Cut(body, []byte("='"))
			if !found {
				return
			}
			quoted, rest, closed := cutQuoted(rest)
			body = rest
			if string(bytes.Trim(name, ", \t\r\n")) != key {
				continue
			}
			if !yield(decode(quoted, closed)) {
				return
			}
		}
	}
}

// cutQuoted splits text at the first quote that no backslash escapes.
func cutQuoted(text []byte) (quoted, rest []byte, closed bool) {
	for i, c := range text {
		if c == '\'' && (i == 0 || text[i-1] != '\\') {
			return text[:i], text[i+1:], true
		}
	}
	return nil, nil, false
}

func decode(quoted []byte, closed bool) (string, error) {
	// sqlcommenter libraries write a space as %20, so a plus sign is itself.
	text, err := url.PathUnescape(strings.ReplaceAll(string(quoted), `\'`, `'`))
	if !closed || err != nil || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", errMalformed
	}
	return text, nil
}
