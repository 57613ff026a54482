package policy

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A field ties a key to the variable that holds its value.
type field struct {
	key  string
	set  func(value any) error // takes what the TOML library decoded
	show func() string         // as TOML; empty when unset
	// isSQL is set for a value in which ${NAME} has no meaning of ours.
	isSQL bool
}

// read sets the field from the file's value.
func (f field) read(value any) (err error) {
	if !f.isSQL {
		value, err = expand(value)
	}
	if err != nil {
		return err
	}
	return f.set(value)
}

// print spells the value so that read gives it back.
func (f field) print() string {
	if f.isSQL {
		return f.show()
	}
	return escapeReferences(f.show())
}

func condition(key string, target *string) field {
	f := text(key, target, asIs)
	f.isSQL = true
	return f
}

// describe names a value's type for an error.
func describe(value any) string {
	switch value.(type) {
	case string:
		return "text"
	case int64, float64, bool:
		return fmt.Sprint(value)
	case []any:
		return "a list"
	case time.Time:
		return "a date"
	}
	return "a section"
}

func quote(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			b.WriteString(`\` + string(r))
		case unicode.IsControl(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}

// trimmed returns a text value without the spaces and invisible characters that a paste leaves around it.
func trimmed(value any) (string, error) {
	s, ok := value.(string)
	if !ok {
		return "", fmt.Errorf("expected text in quotes, found %s", describe(value))
	}
	s = strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	switch {
	case s == "":
		return "", errors.New("the value is empty; give one, or leave the key out")
	case strings.ContainsRune(s, 0):
		return "", errors.New("the value holds a NUL character")
	}
	return s, nil
}

func text[T ~string](key string, target *T, parse func(string) (T, error)) field {
	set := func(value any) error {
		s, err := trimmed(value)
		if err != nil {
			return err
		}
		*target, err = parse(s)
		return err
	}
	return field{key: key, set: set, show: func() string {
		if *target == "" {
			return ""
		}
		return quote(string(*target))
	}}
}

// synonyms maps other spellings to a word. They are accepted for every key that takes the word.
var synonyms = map[string]string{"postgresql": "postgres", "pg": "postgres", "mariadb": "mysql", "warning": "warn"}

// meanings maps words that people reach for to those that they may mean. Their spelling would mislead: "on" is nearest to "off".
var meanings = []struct{ said, meant []string }{
	{strings.Fields("on true yes 1 enable enabled active block deny"), strings.Fields("enforce fence refuse reject require verify-full")},
	{strings.Fields("off false no 0 none disable disabled"), strings.Fields("off pass allow")},
	{strings.Fields("audit log monitor report warn permissive dry-run"), strings.Fields("observe")},
}

// suggest returns the word that s most likely stands for, or "".
func suggest(s string, words []string) string {
	for _, meaning := range meanings {
		at := slices.IndexFunc(words, func(word string) bool { return slices.Contains(meaning.meant, word) })
		if at >= 0 && slices.Contains(meaning.said, s) {
			return words[at]
		}
	}
	return nearest(s, words)
}

// pick returns the word that s spells, in any letter case and with _ for -.
func pick[T ~string](s string, words ...T) (T, error) {
	folded := strings.ReplaceAll(strings.ToLower(s), "_", "-")
	var plain, quoted []string
	for _, w := range words {
		if string(w) == folded || string(w) == synonyms[folded] {
			return w, nil
		}
		plain = append(plain, string(w))
		quoted = append(quoted, quote(string(w)))
	}
	message := fmt.Sprintf("%q is not one of %s", s, strings.Join(quoted, ", "))
	if near := suggest(folded, plain); near != "" {
		message += fmt.Sprintf("; did you mean %q?", near)
	}
	return "", errors.New(message)
}

func word[T ~string](key string, target *T, words ...T) field {
	f := text(key, target, func(s string) (T, error) { return pick(s, words...) })
	set := f.set
	f.set = func(value any) error {
		if _, ok := value.(string); !ok {
			// The error for tls = true then lists the words that tls takes.
			value = describe(value)
		}
		return set(value)
	}
	return f
}

func level(key string, target *slog.Level) field {
	name := strings.ToLower(target.String())
	f := word(key, &name, "debug", "info", "warn", "error")
	set := f.set
	f.set = func(value any) error {
		if err := set(value); err != nil {
			return err
		}
		return target.UnmarshalText([]byte(name))
	}
	return f
}

// list takes a list, or one item by itself. An empty list is not nil, which tells it from a key that is left out.
func list[T comparable](key string, target *[]T, parse func(string) (T, error)) field {
	set := func(value any) error {
		items, ok := value.([]any)
		if !ok {
			items = []any{value}
		}
		*target = []T{}
		for _, item := range items {
			s, err := trimmed(item)
			if err != nil {
				return err
			}
			parsed, err := parse(s)
			if err != nil {
				return err
			}
			if !slices.Contains(*target, parsed) {
				*target = append(*target, parsed)
			}
		}
		return nil
	}
	return field{key: key, set: set, show: func() string {
		if *target == nil {
			return ""
		}
		var items []string
		for _, item := range *target {
			items = append(items, quote(fmt.Sprint(item)))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}}
}

func flag(key string, target *bool) field {
	set := func(value any) (err error) {
		s := fmt.Sprint(value) // A flag may be in quotes, as templates write it.
		*target, err = strconv.ParseBool(strings.TrimSpace(s))
		if err != nil {
			return fmt.Errorf("expected true or false, found %q", s)
		}
		return nil
	}
	return field{key: key, set: set, show: func() string { return strconv.FormatBool(*target) }}
}

func number(key string, target *int, least, most int) field {
	set := func(value any) error {
		s := fmt.Sprint(value) // A number may be in quotes, as templates write it.
		n, err := strconv.Atoi(strings.TrimSpace(s))
		if err != nil || n < least || n > most {
			return fmt.Errorf("expected a whole number from %d to %d, found %q", least, most, s)
		}
		*target = n
		return nil
	}
	return field{key: key, set: set, show: func() string { return strconv.Itoa(*target) }}
}

func duration(key string, target *time.Duration, least time.Duration) field {
	set := func(value any) error {
		s := fmt.Sprint(value)
		d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(s), "")))
		switch {
		case err != nil:
			return fmt.Errorf(`%q is not a time with a unit, such as "500ms", "30s" or "2m"`, s)
		case d < least:
			return fmt.Errorf("%v is less than %v", d, least)
		}
		*target = d
		return nil
	}
	return field{key: key, set: set, show: func() string { return quote(target.String()) }}
}

// sizePattern reads MB as MiB, as the settings of both servers do.
var sizePattern = regexp.MustCompile(`^\s*(\d{1,10})\s*(?:([kmg])(?:i?b)?|b)?\s*$`)

func size(key string, target *int, least, most int) field {
	set := func(value any) error {
		s := fmt.Sprint(value)
		parts := sizePattern.FindStringSubmatch(strings.ToLower(s))
		if parts == nil {
			return fmt.Errorf(`%q is not a size, such as 4096, "64KiB" or "256MiB"`, s)
		}
		n, _ := strconv.ParseUint(parts[1], 10, 64) // The pattern admits no more digits than fit.
		n *= map[string]uint64{"": 1, "k": kib, "m": mib, "g": gib}[parts[2]]
		if n < uint64(least) || n > uint64(most) {
			return fmt.Errorf("%s is not from %s to %s", s, showSize(least), showSize(most))
		}
		*target = int(n)
		return nil
	}
	return field{key: key, set: set, show: func() string { return quote(showSize(*target)) }}
}

func showSize(n int) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for n > 0 && n%kib == 0 && len(units) > 1 {
		n /= kib
		units = units[1:]
	}
	return strconv.Itoa(n) + units[0]
}
