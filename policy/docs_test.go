package policy

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// shownDefaults returns a section's keys with the values that a minimal policy gives them.
func shownDefaults(t *testing.T, s section) map[string]string {
	p := parse(t, minimal+"[[role]]\nuser = 'u'\n[[table]]\nname = 't'")
	shown := map[string]string{}
	for _, f := range s.fields(p, 0) {
		shown[f.key] = f.show()
	}
	for _, given := range []string{"protocol", "listen", "upstream", "tenant_column", "user", "name"} {
		if _, ok := shown[given]; ok {
			shown[given] = ""
		}
	}
	if s.name == "limits" {
		shown["memory"] = `"2GiB"` // It is less if the test runs in a small container.
	}
	return shown
}

// ownKeys leaves out the keys that a [[table]] takes over from [fence].
func ownKeys(s section) []string {
	return slices.DeleteFunc(s.keys(), func(key string) bool {
		return s.name == "table" && strings.Contains(sectionsWithKey(key), "[fence]")
	})
}

func TestTheReferenceHasEveryKeyAndDefault(t *testing.T) {
	page := readFile(t, "../docs/policy.md")
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (?:`(.*?)`)?[^|]*\\| `(.*?)` \\|")
	for _, s := range sections {
		_, text, _ := strings.Cut(page, "\n## `"+s.header()+"`\n")
		text, _, _ = strings.Cut(text, "\n## ")
		var keys []string
		for _, cells := range row.FindAllStringSubmatch(text, -1) {
			key, shown, example := cells[1], cells[2], cells[3]
			keys = append(keys, key)
			if want := shownDefaults(t, s)[key]; shown != want {
				t.Errorf("%s %s: the page has the default %q, and the code %q", s.header(), key, shown, want)
			}
			// Alone, an example lacks other keys. Its own value must be in order.
			_, err := Parse("example", []byte(s.header()+"\n"+key+" = "+example), nil)
			if err == nil || !strings.Contains(err.Error(), "there is no tenant_column") && !strings.Contains(err.Error(), "there is no [[listener]]") {
				t.Errorf("%s %s: %v", s.header(), key, err)
			}
		}
		equal(t, keys, ownKeys(s))
	}
	for _, block := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if !strings.Contains(block[1], "[[listener]]") {
			block[1] = minimal + block[1]
		}
		parse(t, block[1])
	}
}

func TestTheExampleHasEveryKeyAndDefault(t *testing.T) {
	text := readFile(t, "../config.toml")
	asShipped := parse(t, text)
	text = regexp.MustCompile(`(?m)^# (\[|\w+ = )`).ReplaceAllString(text, "$1")
	uncommented := parse(t, text)
	equal(t, uncommented.fence, asShipped.fence)
	equal(t, showSize(uncommented.Limits.Memory), "2GiB")
	uncommented.Limits.Memory = defaultMemory()
	equal(t, uncommented.Limits, asShipped.Limits)
	equal(t, uncommented.Log, asShipped.Log)
	for _, s := range sections {
		var own string
		for _, block := range strings.Split(text, "\n"+s.header())[1:] {
			block, _, _ = strings.Cut(block, "\n[")
			own += block
		}
		for _, key := range ownKeys(s) {
			if !strings.Contains(own, "\n"+key+" = ") {
				t.Errorf("config.toml lacks %s in %s", key, s.header())
			}
		}
	}
}
