package released

import (
	"fmt"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// TestPolicyFiles pins the keys, their defaults and their spellings, by what a few files load to.
func TestPolicyFiles(t *testing.T) {
	files, err := filepath.Glob("testdata/policies/*.toml")
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, file := range files {
		p, err := policy.Load(file, nil)
		if err != nil {
			t.Fatal(err)
		}
		name := filepath.Base(file)
		lines = appendValues(lines, name+": Policy", reflect.ValueOf(*p))
		lines = appendValues(lines, name+": Roles", reflect.ValueOf(p.Roles()))
		lines = appendValues(lines, name+": Rules", reflect.ValueOf(p.Rules()))
	}
	checkListing(t, "testdata/policies.txt", lines)
}

// appendValues adds a line for each exported field under a value.
func appendValues(lines []string, path string, value reflect.Value) []string {
	_, prints := value.Interface().(fmt.Stringer)
	switch {
	case value.Kind() == reflect.Struct && !prints:
		for field, fieldValue := range value.Fields() {
			// The default of limits.memory depends on the machine.
			if field.IsExported() && field.Name != "Memory" {
				lines = appendValues(lines, path+"."+field.Name, fieldValue)
			}
		}
		return lines
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			lines = appendValues(lines, fmt.Sprintf("%s[%d]", path, i), value.Index(i))
		}
		return append(lines, fmt.Sprintf("%s has %d", path, value.Len()))
	default:
		return append(lines, fmt.Sprintf("%s = %q", path, fmt.Sprint(value)))
	}
}
