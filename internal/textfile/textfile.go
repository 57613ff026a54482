// Package textfile turns the bytes of a policy or SQL file into text.
package textfile

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a UTF-8 or UTF-16 file as UTF-8, with no byte order mark. Bytes that are not valid
// UTF-8 stay as they are, so that the file's parser can name the line that has them.
func Decode(file []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarked(file)), file)
	return bytes.TrimLeft(text, "\ufeff"), err
}

// unmarked is the decoder for a file with no byte order mark. The released policy format includes
// UTF-16 with no mark, which x/text cannot recognise; such a file starts with an ASCII character,
// and so with one zero byte.
func unmarked(file []byte) transform.Transformer {
	switch bytes.IndexByte(file[:min(2, len(file))], 0) {
	case 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case 1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	default:
		return transform.Nop
	}
}
