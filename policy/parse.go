package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// maxProblems is how many problems of one file are reported at a time.
const maxProblems = 10

// A ConditionCheck reports whether sql is one condition over a stored row, in that protocol's dialect.
type ConditionCheck func(protocol Protocol, sql string) error

// Load reads and parses a policy file. Relative paths in it start at its directory.
func Load(path string, check ConditionCheck) (*Policy, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	p, err := Parse(path, text, check)
	if err != nil {
		return nil, err
	}
	for i := range p.Listeners {
		l := &p.Listeners[i]
		for _, file := range []*string{&l.TLSCert, &l.TLSKey, &l.TLSClientCA, &l.UpstreamCA, &l.UpstreamCert, &l.UpstreamKey} {
			if *file != "" && !filepath.IsAbs(*file) {
				*file = filepath.Join(filepath.Dir(path), *file)
			}
		}
	}
	return p, nil
}

// Parse validates the text of a policy file. Its error has a line for each
// problem, which starts with name and the line number. Each visible condition must
// pass check, unless that is nil, for at least one protocol that has a listener.
func Parse(name string, text []byte, check ConditionCheck) (*Policy, error) {
	return (&reader{policy: defaults(), check: check}).parse(name, text)
}

// LoadEmbedded reads a policy file for a fence inside the app's own process. It
// needs no [[listener]], and each visible condition must pass check as SQLite's.
func LoadEmbedded(path string, check ConditionCheck) (*Policy, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	return (&reader{policy: defaults(), check: check, embedded: true}).parse(path, text)
}

func (r *reader) parse(name string, text []byte) (*Policy, error) {
	src, err := newSource(name, text)
	if err != nil {
		return nil, err
	}
	var document map[string]any
	if _, err := toml.NewDecoder(bytes.NewReader(src.text)).Decode(&document); err != nil {
		return nil, src.syntaxError(err)
	}
	r.read(document)
	if len(r.problems) == 0 { // A value that could not be read would make validation find problems that are not there.
		r.validate()
	}
	if len(r.problems) > 0 {
		return nil, errors.Join(located(r.problems, src)...)
	}
	r.findWarnings()
	for _, warning := range located(r.warnings, src) {
		r.policy.warnings = append(r.policy.warnings, warning.Error())
	}
	return r.policy, nil
}

// A place is a section of the file or a key in it. The zero value is the whole file.
type place struct {
	section string
	index   int // among the sections of that name
	key     string
}

type problem struct {
	at      place
	message string
	line    int
}

// A reader fills a policy from a TOML document, and collects what is wrong with it.
type reader struct {
	policy   *Policy
	check    ConditionCheck
	embedded bool // the policy is for SQLite in the app's own process, whatever listeners it has
	problems []problem
	warnings []problem
}

func (r *reader) fail(at place, format string, args ...any) {
	if len(r.problems) < maxProblems {
		r.problems = append(r.problems, problem{at: at, message: fmt.Sprintf(format, args...)})
	}
}

// located gives each problem its file and line, and puts them in the file's order.
func located(problems []problem, src *source) (errs []error) {
	for i := range problems {
		problems[i].line = src.lineOf(problems[i].at)
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	for _, p := range problems {
		errs = append(errs, src.errorAt(p.line, p.message))
	}
	return errs
}

func (r *reader) read(document map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(document)) {
		at := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if at < 0 {
			r.unknownSection(name)
			continue
		}
		s := &sections[at]
		tables, repeated := tablesIn(document[name])
		if tables == nil || repeated != s.repeats() {
			r.fail(place{section: name}, "%s must be written as a %s section", name, s.header())
			continue
		}
		for i, table := range tables {
			if repeated {
				s.add(r.policy)
			}
			r.readSection(s, i, table)
		}
	}
}

// tablesIn returns the tables of a [section] or [[section]], or nil for any other value.
func tablesIn(value any) (tables []map[string]any, repeated bool) {
	switch value := value.(type) {
	case map[string]any:
		return []map[string]any{value}, false
	case []map[string]any:
		return value, true
	case []any:
		tables = []map[string]any{}
		for _, item := range value {
			table, ok := item.(map[string]any)
			if !ok {
				return nil, false
			}
			tables = append(tables, table)
		}
		return tables, true
	}
	return nil, false
}

func (r *reader) readSection(s *section, index int, table map[string]any) {
	fields := s.fields(r.policy, index)
	for _, key := range slices.Sorted(maps.Keys(table)) {
		at := place{section: s.name, index: index, key: key}
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == key })
		if i < 0 {
			r.fail(at, "unknown key %q in %s%s", key, s.header(), keyHint(key, s.keys()))
			continue
		}
		err := fields[i].read(table[key])
		if err != nil {
			r.fail(at, "%s: %v", key, err)
		}
	}
}

func (r *reader) unknownSection(name string) {
	at := place{section: name}
	owners := sectionsWithKey(name)
	if owners != "" {
		r.fail(at, "%s stands before any section; it belongs in %s", name, owners)
		return
	}
	var names, headers []string
	for _, s := range sections {
		names = append(names, s.name)
		headers = append(headers, s.header())
	}
	i := slices.Index(names, nearest(name, names))
	if i >= 0 {
		r.fail(at, "unknown section %q; did you mean %s?", name, headers[i])
		return
	}
	r.fail(at, "unknown section %q; the sections are %s", name, strings.Join(headers, ", "))
}

func keyHint(key string, valid []string) string {
	owners := sectionsWithKey(key)
	if owners != "" {
		return "; it belongs in " + owners
	}
	near := nearest(key, valid)
	if near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return "; its keys are " + strings.Join(valid, ", ")
}

// sectionsWithKey names the sections that have the key.
func sectionsWithKey(key string) string {
	var headers []string
	for _, s := range sections {
		if slices.Contains(s.keys(), key) {
			headers = append(headers, s.header())
		}
	}
	return strings.Join(headers, " or ")
}
