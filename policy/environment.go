package policy

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// reference matches ${NAME}, and $${NAME}, which stands for those characters themselves.
var reference = regexp.MustCompile(`\$?\$\{[A-Za-z_]\w*\}`)

// expand puts the environment's values into a text, or into each text of a list.
// It works on decoded values, so a variable can never add a key to the policy.
func expand(value any) (any, error) {
	switch value := value.(type) {
	case string:
		return expandText(value)
	case []any:
		expanded := make([]any, len(value))
		for i, item := range value {
			var err error
			expanded[i], err = expand(item)
			if err != nil {
				return nil, err
			}
		}
		return expanded, nil
	}
	return value, nil
}

func expandText(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		name := strings.Trim(match, "${}")
		value := os.Getenv(name)
		if value == "" && err == nil {
			err = fmt.Errorf("the environment variable %s is not set, or is empty; set it, or write $%s for those characters themselves", name, match)
		}
		return value
	})
	return expanded, err
}

// escapeReferences is the inverse of expandText, for a value that is printed.
func escapeReferences(text string) string { return reference.ReplaceAllString(text, "$$$0") }
