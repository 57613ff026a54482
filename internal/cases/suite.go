package cases

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const extension = ".cases"

// A Suite is a directory of case files.
type Suite struct {
	Dir string
	// Fixture runs ahead of each case's setup, and Policy stands in [fence] ahead of each case's policy.
	Fixture []string
	Policy  string
	// Portable says that the dialect must translate the statements.
	Portable bool
	// Share, if not zero, sends each case in one way and under one strategy, in place of all. The next share picks the next of each.
	Share int
}

type file struct {
	name  string
	cases []*testCase
}

// Run runs every case of the suite, as the subtest FILE/CASE.
func (s Suite) Run(t *testing.T, dialect Dialect) {
	files, err := s.load(wayNames(dialect))
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range files {
		t.Run(f.name, func(t *testing.T) {
			for _, c := range f.cases {
				t.Run(c.name, func(t *testing.T) {
					if !c.needs.holds(dialect.Release()) {
						t.Skipf("%s: the case is not for %s", c.place, dialect.Release())
					}
					if err := s.check(t, dialect, c); err != nil {
						t.Fatal(err)
					}
				})
			}
		})
	}
}

// load reads every file of the directory. One with another extension is an error, since its cases would never run.
func (s Suite) load(ways []string) ([]file, error) {
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, entry := range entries {
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(s.Dir, entry.Name())
		name, isCaseFile := strings.CutSuffix(entry.Name(), extension)
		if !isCaseFile {
			return nil, fmt.Errorf("%s: a case file's name ends in %s, and other files go into a subdirectory", path, extension)
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		cases, err := parse(path, string(text), ways)
		if err != nil {
			return nil, err
		}
		files = append(files, file{name, cases})
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no case file", s.Dir)
	}
	return files, nil
}

func wayNames(dialect Dialect) []string {
	var names []string
	for _, way := range dialect.Ways() {
		names = append(names, way.Name)
	}
	return names
}
