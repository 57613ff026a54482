package dialect

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

// The policy imports no dialect, and so has a list of its own. Its error for an unknown protocol shows that list.
func TestTheTableHasThePolicysProtocols(t *testing.T) {
	_, err := policy.Parse("p.toml", []byte("[[listener]]\nprotocol = 'none of them'"), nil)
	if err == nil {
		t.Fatal("the policy loads")
	}
	_, list, _ := strings.Cut(err.Error(), " is not one of ")
	words := regexp.MustCompile(`\w+`).FindAllString(list, -1)
	if !slices.Equal(words, Protocols()) {
		t.Errorf("the policy has %q, and the table %q", words, Protocols())
	}
}

func TestEveryEntryIsComplete(t *testing.T) {
	for _, d := range All {
		for field, value := range reflect.ValueOf(*d).Fields() {
			if value.IsZero() {
				t.Errorf("%s has no %s", d.Protocol, field.Name)
			}
		}
	}
}
