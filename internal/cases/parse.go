package cases

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// failing stands in for a rejected statement in the direct run, so that the session is left as an error leaves it.
const failing = "SELECT no_such_column"

// A line is a key and its value, with the indented lines that continue it.
type line struct{ place, key, value string }

func splitLines(path, text string) ([]line, error) {
	var lines []line
	for i, raw := range strings.Split(text, "\n") {
		place := fmt.Sprintf("%s:%d", path, i+1)
		trimmed := strings.TrimSpace(raw)
		switch {
		case trimmed == "" || raw[0] == '#':
		case raw[0] != ' ' && raw[0] != '\t':
			key, value, _ := strings.Cut(trimmed, " ")
			lines = append(lines, line{place, key, strings.TrimSpace(value)})
		case len(lines) == 0:
			return nil, fmt.Errorf("%s: an indented line has nothing to continue", place)
		default:
			lines[len(lines)-1].value += "\n" + trimmed
		}
	}
	return lines, nil
}

type parser struct {
	onlyWords []string // what an only line may say
	header    testCase // the lines ahead of the first case
	cases     []*testCase
	current   *testCase
	last      *step // the step or setup line that the next line may add to
}

// parse reads one file. The ways are the names that its only lines may use, beside the strategies.
func parse(path, text string, ways []string) ([]*testCase, error) {
	lines, err := splitLines(path, text)
	if err != nil {
		return nil, err
	}
	p := &parser{onlyWords: slices.Concat(strategies, ways)}
	p.current = &p.header
	for _, l := range lines {
		if err := p.add(l); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", l.place, l.key, err)
		}
	}
	if len(p.cases) == 0 {
		return nil, fmt.Errorf("%s: the file has no case", path)
	}
	for _, c := range p.cases {
		if len(c.steps) == 0 {
			return nil, fmt.Errorf("%s: the case has no step", c.place)
		}
	}
	return p.cases, nil
}

func (p *parser) add(l line) error {
	if l.value == "" {
		return errors.New("the key has no value")
	}
	switch l.key {
	case "case", "needs", "only", "policy":
		p.last = nil
		return p.describeCase(l)
	case "setup", "run", "other", "admin", "direct", "metric", "logs":
		return p.addStep(l)
	case "as", "like", "rejected", "answers", "args", "on":
		return p.describeStep(l)
	}
	return errors.New("there is no such key")
}

func (p *parser) describeCase(l line) error {
	switch l.key {
	case "case":
		if slices.ContainsFunc(p.cases, func(c *testCase) bool { return c.name == l.value }) {
			return errors.New("another case has this name")
		}
		p.current = &testCase{
			name: l.value, place: l.place, policy: p.header.policy,
			needs: slices.Clone(p.header.needs), only: slices.Clone(p.header.only), setup: slices.Clone(p.header.setup),
		}
		p.cases = append(p.cases, p.current)
	case "needs":
		releases, err := testbed.ParseReleases(l.value)
		p.current.needs = append(p.current.needs, releases)
		return err
	case "only":
		for word := range strings.FieldsSeq(l.value) {
			if !slices.Contains(p.onlyWords, word) {
				return fmt.Errorf("%q is not one of %v", word, p.onlyWords)
			}
			p.current.only = append(p.current.only, word)
		}
	case "policy":
		p.current.policy += l.value + "\n"
	}
	return nil
}

func (p *parser) addStep(l line) error {
	s := step{action: action(l.key), place: l.place}
	var err error
	switch s.action {
	case actionSetup, actionDirect:
		s.direct.SQL = l.value
	case actionMetric:
		s.metric, err = parseMetric(l.value)
	case actionLogs:
		s.words = strings.Split(l.value, wordsGap)
	default:
		s.proxied.SQL, s.direct.SQL = l.value, l.value
	}
	list := &p.current.steps
	switch {
	case s.action == actionSetup && len(p.current.steps) > 0:
		return errors.New("it runs before the steps, so it must stand before them; admin runs between them")
	case s.action == actionSetup:
		list = &p.current.setup
	case p.current == &p.header:
		return errors.New("a step must be in a case")
	}
	*list = append(*list, s)
	p.last = &(*list)[len(*list)-1]
	return err
}

func parseMetric(text string) (metric, error) {
	malformed := errors.New("the form is NAME [LABEL=VALUE ...] NUMBER")
	fields := strings.Fields(text)
	value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
	if err != nil || len(fields) < 2 {
		return metric{}, malformed
	}
	labels := fields[1 : len(fields)-1]
	if slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(label, "=") }) {
		return metric{}, malformed
	}
	return metric{"fenceproxy_" + fields[0], labels, value}, nil
}

func (p *parser) describeStep(l line) error {
	s := p.last
	switch {
	case s == nil:
		return errors.New("it must follow a step")
	case l.key == "on":
		releases, err := testbed.ParseReleases(l.value)
		s.on = append(s.on, releases)
		return err
	case s.action != actionRun && s.action != actionOther:
		return errors.New("it must follow run or other")
	case l.key == "args":
		return s.setArgs(strings.Split(l.value, "|"))
	case s.expect != expectSame:
		return fmt.Errorf("the step has %q already", s.expect)
	}
	s.expect = expectation(l.key)
	switch s.expect {
	case expectRejected:
		s.direct, s.words = Statement{SQL: failing}, strings.Split(l.value, wordsGap)
	case expectAnswers:
		s.direct, s.words = Statement{}, strings.Split(l.value, wordsGap)
	default:
		s.direct = Statement{SQL: l.value}
	}
	return nil
}

func (s *step) setArgs(args []string) error {
	switch s.expect {
	case expectSame:
		s.proxied.Args, s.direct.Args = args, args
	case expectAs, expectLike:
		s.direct.Args = args
	default:
		return errors.New("it must follow the statement that it belongs to")
	}
	return nil
}
