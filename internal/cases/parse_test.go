package cases

import (
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error that says %q", err, want)
	}
}

func TestMistakesInAFile(t *testing.T) {
	for text, want := range map[string]string{
		"# only a comment":                      "no case",
		"case a":                                "x.cases:1: the case has no step",
		"case a\nrun x\nsa y":                   "x.cases:3: sa: there is no such key",
		"case a\nrun x\nrejected":               "no value",
		"case a\nneeds postgress\nrun x":        `"postgress" is not one of`,
		"case a\nrun x\non mysql>8":             `"mysql>8" is not one of`,
		"case a\nonly verfy\nrun x":             `"verfy" is not one of`,
		"case a\nrun x\ncase a\nrun x":          "another case has this name",
		"run x\ncase a\nrun x":                  "must be in a case",
		"case a\nrun x\ncase b\nas y":           "must follow a step",
		"case a\nadmin x\nas y":                 "must follow run or other",
		"case a\nrun x\nas y\nlike z":           `has "as" already`,
		"case a\nrun x\nrejected y\nargs 1":     "must follow the statement",
		"case a\nrun x\nsetup y":                "must stand before them",
		"case a\nmetric refusals_total":         "the form is",
		"case a\nmetric refusals_total table 1": "the form is",
		"\tcase a":                              "nothing to continue",
	} {
		_, err := parse("x.cases", text, []string{"text"})
		wantError(t, err, want)
	}
}

func TestMistakesInADirectory(t *testing.T) {
	suite := Suite{Dir: t.TempDir()}
	_, err := suite.load(nil)
	wantError(t, err, "no case file")

	if err := os.WriteFile(filepath.Join(suite.Dir, "a.case"), []byte("case a\nrun x"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = suite.load(nil)
	wantError(t, err, "ends in .cases")
}

func TestAFilesFirstLinesHoldForEachCase(t *testing.T) {
	cases, err := parse("x.cases", "policy a\n\tb\nsetup c\ncase one\npolicy d\nsetup e\nrun x\ncase two\nrun x", nil)
	if err != nil {
		t.Fatal(err)
	}
	one, two := cases[0], cases[1]
	if one.policy != "a\nb\nd\n" || len(one.setup) != 2 || two.policy != "a\nb\n" || len(two.setup) != 1 {
		t.Errorf("got %+v and %+v", one, two)
	}
}

func TestLiteralsBecomeParameters(t *testing.T) {
	statement := Statement{SQL: "VALUES (?{1}, ?{'a'}, ?{NULL}, '{2}')"}
	if got := statement.Text(); got != "VALUES (1, 'a', NULL, '{2}')" {
		t.Errorf("as text it is %s", got)
	}
	text, values := statement.Bind(func(position int) string { return "$" + strconv.Itoa(position) })
	want := []any{int64(1), sql.NullString{String: "a", Valid: true}, sql.NullString{String: "NULL"}}
	if text != "VALUES ($1, $2, $3, '{2}')" || !slices.Equal(values, want) {
		t.Errorf("bound it is %s with %v", text, values)
	}
}
