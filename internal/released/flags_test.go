package released

import (
	"regexp"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cli"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  (\w+) `)
	// A flag's line has its letter, its name, a word for its value, and at the end any default.
	flagLine = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  .*?( \(default [^)]*\))?$`)
)

func TestFlags(t *testing.T) {
	checkListing(t, "testdata/flags.txt", describeCommand(t))
}

// describeCommand reads a command's flags from its help, and those of the commands under it.
func describeCommand(t *testing.T, words ...string) []string {
	t.Helper()
	var help strings.Builder
	status := cli.Run(t.Context(), append(words, "--help"), nil, &help, &help)
	if status != 0 {
		t.Fatalf("%s: %s", words, &help)
	}
	command := strings.Join(append([]string{"fenceproxy"}, words...), " ")
	lines := []string{command}
	for _, match := range flagLine.FindAllStringSubmatch(section(help.String(), "Flags:"), -1) {
		letter, name, value, byDefault := match[1], match[2], match[3], match[4]
		if value != "" {
			value = " VALUE"
		}
		lines = append(lines, command+" "+name+value+byDefault)
		if letter != "" {
			lines = append(lines, command+" "+letter+" is "+name)
		}
	}
	for _, match := range commandLine.FindAllStringSubmatch(section(help.String(), "Available Commands:"), -1) {
		lines = append(lines, describeCommand(t, append(words, match[1])...)...)
	}
	return lines
}

func section(help, heading string) string {
	_, text, _ := strings.Cut(help, "\n"+heading+"\n")
	text, _, _ = strings.Cut(text, "\n\n")
	return text
}
