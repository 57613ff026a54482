package cases

import (
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

type testCase struct {
	name   string
	place  string // file:line
	needs  condition
	only   []string
	policy string
	setup  []step
	steps  []step
}

// A condition holds on a release that is in each of its sets.
type condition []testbed.Releases

func (c condition) holds(release testbed.Release) bool {
	return !slices.ContainsFunc(c, func(set testbed.Releases) bool { return !set.Contain(release) })
}

// An action is the key that starts a step.
type action string

const (
	actionSetup  action = "setup"
	actionRun    action = "run"
	actionOther  action = "other"
	actionAdmin  action = "admin"
	actionDirect action = "direct"
	actionMetric action = "metric"
	actionLogs   action = "logs"
)

// An expectation is the key that says how a step's answer is judged.
type expectation string

const (
	expectSame     expectation = ""
	expectAs       expectation = "as"
	expectLike     expectation = "like"
	expectRejected expectation = "rejected"
	expectAnswers  expectation = "answers"
)

type step struct {
	action action
	place  string
	on     condition

	// These are what each run sends. One with no SQL is left out.
	proxied, direct Statement

	expect expectation
	words  words
	metric metric
}

type metric struct {
	name   string
	labels []string
	value  float64
}

// words are fragments that a text must hold, in their order.
type words []string

const wordsGap = " ... "

func (w words) String() string { return strings.Join(w, wordsGap) }

func (w words) in(text string) bool {
	for _, fragment := range w {
		_, rest, found := strings.Cut(text, fragment)
		if !found {
			return false
		}
		text = rest
	}
	return true
}

// forRelease returns a copy of the case that has only the lines which apply to a release.
func (c testCase) forRelease(release testbed.Release) testCase {
	leftOut := func(s step) bool { return !s.on.holds(release) }
	c.setup = slices.DeleteFunc(slices.Clone(c.setup), leftOut)
	c.steps = slices.DeleteFunc(slices.Clone(c.steps), leftOut)
	return c
}

// translate respells the case's statements in place.
func (c *testCase) translate(respell func(string) string) {
	for _, steps := range [][]step{c.setup, c.steps} {
		for i := range steps {
			steps[i].proxied.SQL = respell(steps[i].proxied.SQL)
			steps[i].direct.SQL = respell(steps[i].direct.SQL)
		}
	}
}

// needsProxy reports whether the case claims that the proxy changes something.
func (c *testCase) needsProxy() bool {
	return slices.ContainsFunc(c.steps, func(s step) bool { return s.expect != expectSame })
}

// chosen returns those of the options that the case is limited to, or all if it names none of them.
func (c *testCase) chosen(options []string) []string {
	named := slices.DeleteFunc(slices.Clone(options), func(option string) bool { return !slices.Contains(c.only, option) })
	if len(named) == 0 {
		return options
	}
	return named
}
