package mysqlrewrite

import (
	"bytes"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// Hints says what a message may do. It errs on the side of too much.
type Hints uint8

// The hints.
const (
	// MayUpsert means that the message must be read before it runs.
	MayUpsert Hints = 1 << iota
	// ChangesSettings means that the session's Settings may be stale afterwards.
	ChangesSettings
	// ChangesTables means that this session may afterwards see tables that others of its login do not.
	ChangesTables
	// ChangesSchema means that any session's tables may have changed.
	ChangesSchema
	// SetsTransaction means that the next transaction may have been given an isolation level or an access mode.
	SetsTransaction
)

// tailLength is how far from its end an upsert usually says DUPLICATE.
const tailLength = 384

// Glance looks at a message without lexing it, so its answer holds under all
// settings. With updates set, an UPDATE or a DELETE counts as an upsert.
func Glance(sql []byte, updates bool) Hints {
	first := firstWord(sql)
	var buf [keywordLength]byte
	verb := lower(&buf, first)
	if string(verb) == "insert" && searchWords(sql[max(0, len(sql)-tailLength):], false)&MayUpsert != 0 {
		return MayUpsert
	}
	semicolon := bytes.IndexByte(sql, ';')
	if semicolon >= 0 && slices.ContainsFunc(sql[semicolon:], isContent) {
		return searchWords(sql, updates)
	}
	switch string(verb) {
	case "select", "show", "begin", "start", "commit", "rollback", "savepoint", "release", "do":
		return 0
	case "update", "delete", "with":
		if updates {
			return MayUpsert
		}
		return 0
	case "insert":
		return searchWords(sql, false) & MayUpsert
	case "alter": // ALTER USER ... REPLACE must work where an expired password allows nothing else
		return ChangesSchema | ChangesSettings
	}
	return searchWords(sql, updates)
}

// MayInsert reports whether a message may hold a plain INSERT or a bulk load. Like Glance, it does not lex.
func MayInsert(sql []byte) bool {
	var buf [keywordLength]byte
	verb := string(lower(&buf, firstWord(sql)))
	switch verb {
	case "insert", "load":
		return true
	case "select", "update", "delete", "show", "commit", "rollback":
		if bytes.IndexByte(sql, ';') < 0 {
			return false
		}
	}
	for word := range bytes.FieldsFuncSeq(sql, func(r rune) bool { return r >= 0x80 || !mysqllex.IsLetter(byte(r)) }) {
		if mysqllex.Spells(word, "insert") || mysqllex.Spells(word, "load") {
			return true
		}
	}
	return false
}

// isContent is false for the bytes that the server drops from the end of a message.
func isContent(c byte) bool { return c != ';' && !mysqllex.IsSpace(c) }

// firstWord skips spaces and those comments that every server skips.
func firstWord(sql []byte) []byte {
	for len(sql) > 0 {
		switch {
		case mysqllex.IsSpace(sql[0]):
			sql = sql[1:]
		case len(sql) > 2 && sql[0] == '/' && sql[1] == '*' && sql[2] != '!' && sql[2] != 'M':
			_, sql, _ = bytes.Cut(sql[2:], []byte("*/"))
		default:
			n := 0
			for n < len(sql) && mysqllex.IsWordByte(sql[n]) {
				n++
			}
			return sql[:n]
		}
	}
	return nil
}

// nextWord skips spaces only. A search for the end of a comment from each word of a text would take quadratic time.
func nextWord(sql []byte) []byte {
	sql = bytes.TrimLeft(sql, " \t\r\n")
	n := 0
	for n < len(sql) && n <= keywordLength && mysqllex.IsWordByte(sql[n]) {
		n++
	}
	return sql[:n]
}

const keywordLength = 13

// lower returns a word in lower case, or nothing if it is longer than any keyword of interest.
func lower(buf *[keywordLength]byte, word []byte) []byte {
	if len(word) > len(buf) {
		return nil
	}
	for i, c := range word {
		buf[i] = c | 0x20
	}
	return buf[:len(word)]
}

// searchWords looks at every run of letters, in strings and comments too.
func searchWords(sql []byte, updates bool) (hints Hints) {
	var buf [keywordLength]byte
	var setting, defining bool
	for i := 0; i < len(sql); i++ {
		if !mysqllex.IsLetter(sql[i]) {
			continue
		}
		start := i
		for i < len(sql) && mysqllex.IsLetter(sql[i]) {
			i++
		}
		if i-start < 2 {
			continue
		}
		switch string(lower(&buf, sql[start:i])) {
		case "duplicate", "ignore", "prepare", "execute":
			hints |= MayUpsert
		case "replace":
			if i == len(sql) || sql[i] != '(' {
				hints |= MayUpsert
			}
		case "update", "delete":
			if updates {
				hints |= MayUpsert
			}
		case "set":
			setting = true
		case "use":
			hints |= ifVerb(sql[:start], ChangesSettings)
		case "call", "end": // a compound statement can call a procedure where no verb shows it
			hints |= ifVerb(sql[:start], ChangesTables)
		case "create", "alter", "drop", "rename", "grant", "revoke":
			defining = true
			if !mysqllex.Spells(nextWord(sql[i:]), "temporary") {
				hints |= ifVerb(sql[:start], ChangesSchema|ChangesSettings) // the database in use may go
			}
		case "temporary":
			if defining {
				hints |= ChangesTables
			}
		default:
			if setting {
				hints |= settingHints(lower(&buf, sql[start:i]))
			}
		}
	}
	return hints
}

// settingHints returns what a SET may change that has this word in lower case, alone or as part of a variable's name.
func settingHints(word []byte) Hints {
	switch string(word) {
	case "mode", "names", "char", "charset", "character", "collation", "limit", "gipk":
		return ChangesSettings
	case "role", "authorization":
		return ChangesTables
	case "transaction", "tx":
		return SetsTransaction
	}
	return 0
}

// ifVerb returns the hints if a statement can start after the text. None can start right after a word of prose.
func ifVerb(before []byte, hints Hints) Hints {
	before = bytes.TrimRight(before, " \t")
	if len(before) == 0 {
		return hints
	}
	word := before[len(bytes.TrimRightFunc(before, func(r rune) bool { return r < 0x80 && mysqllex.IsLetter(byte(r)) })):]
	var buf [keywordLength]byte
	switch string(lower(&buf, word)) {
	case "for", "then", "else", "do", "loop", "repeat", "begin", "atomic":
		return hints
	}
	last := before[len(before)-1]
	if len(word) > 0 || last == '\'' || last == '_' {
		return 0
	}
	return hints
}
