package pglex

import "regexp"

// parameterLine matches the start of the line that log_parameter_max_length_on_error puts last in the context
// of an error. Its words depend on lc_messages, so it is told by the list of values that follows them.
var parameterLine = regexp.MustCompile(`(^|\n)[^\n$]*\$1 = (NULL|')`)

// WithoutParameters returns the context of an error without the values that the failed portal was bound to.
func WithoutParameters(context string) string {
	found := parameterLine.FindStringIndex(context)
	if found == nil {
		return context
	}
	return context[:found[0]]
}
