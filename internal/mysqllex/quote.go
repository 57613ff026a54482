package mysqllex

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// Unquote returns the name that a token spells. It may share the text's memory.
func Unquote(src []byte, t Token) []byte {
	text := src[t.Start:t.End]
	if t.Kind != Quoted || len(text) < 2 {
		return text
	}
	quote, body := text[len(text)-1:], text[1:len(text)-1]
	if bytes.IndexByte(body, quote[0]) < 0 {
		return body
	}
	return bytes.ReplaceAll(body, []byte{quote[0], quote[0]}, quote)
}

// StringValue returns what a string token stands for.
func StringValue(d Dialect, text []byte) []byte {
	if len(text) < 2 {
		return nil
	}
	quote, body := text[0], text[1:len(text)-1]
	value := make([]byte, 0, len(body))
	for i := 0; i < len(body); i++ {
		c := body[i]
		switch {
		case i+1 == len(body):
		case c == quote:
			i++
		case c == '\\' && !d.NoBackslash:
			i++
			c = body[i]
			at := strings.IndexByte("0bnrtZ", c)
			if at >= 0 {
				c = "\x00\b\n\r\t\x1a"[at]
			} else if c == '%' || c == '_' {
				value = append(value, '\\')
			}
		}
		value = append(value, c)
	}
	return value
}

// AppendString appends text as a literal that reads the same in every mode and character set.
func AppendString(dst []byte, text string) []byte {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' || r == '\'' }) {
		return append(hex.AppendEncode(append(dst, "_utf8mb4 X'"...), []byte(text)), '\'')
	}
	return append(append(append(dst, "_utf8mb4'"...), text...), '\'')
}

func QuoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// QuoteString is AppendString for a caller that builds a string.
func QuoteString(text string) string { return string(AppendString(nil, text)) }
