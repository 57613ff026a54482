package pglex

import "testing"

func TestParametersLeaveAContextInAnyLanguage(t *testing.T) {
	const routine = "SQL statement \"UPDATE log SET n = $1 WHERE $2 = 'a'\"\nPL/pgSQL function note() line 3 at SQL statement"
	for context, want := range map[string]string{
		"":      "",
		routine: routine,
		"unnamed portal with parameters: $1 = 'a', $2 = NULL":            "",
		`portal "p" with parameters: $1 = NULL`:                          "",
		"unbenanntes Portal mit Parametern: $1 = 'two\nlines', $2 = '1'": "",
		"portail non nommé avec les paramètres : « $1 = 'a' »":           "",
		routine + "\nパラメータを持つ無名ポータル: $1 = '$1 = ''a'''":                  routine,
	} {
		if got := WithoutParameters(context); got != want {
			t.Errorf("%q: got %q, want %q", context, got, want)
		}
	}
}
