package policy

import (
	"fmt"
	"strings"
	"testing"
)

func entries(names ...string) (text string) {
	for _, name := range names {
		text += fmt.Sprintf("[[table]]\nname = %q\n", name)
	}
	return minimal + text
}

func between(listen, upstream string) string {
	return fmt.Sprintf("[[listener]]\nprotocol = 'mysql'\nlisten = %q\nupstream = %q\n", listen, upstream) + fence
}

func TestWhatCannotMeanWhatItSays(t *testing.T) {
	const placeholder, hidden, loop = "looks like a placeholder", "so this one never applies", "p.toml:4: upstream: "
	column := func(name string) string { return listener + fmt.Sprintf("[fence]\ntenant_column = %q\n", name) }
	user := func(name string) string { return minimal + fmt.Sprintf("[[role]]\nuser = %q\n", name) }
	for text, want := range map[string]string{
		column("<your column>"):                       `p.toml:6: tenant_column: "<your column>" ` + placeholder,
		column("{{ column }}"):                        placeholder,
		column("$TENANT_COLUMN"):                      placeholder,
		column("${COLUMN:-org_id}"):                   placeholder,
		column("org_id team_id"):                      "is taken for the name of one column",
		entries("a") + "insert_only = ['id|made_at']": "p.toml:9: insert_only: ",
		user("app_*"):                                 "not for a pattern",
		user("'app'@'%'"):                             "has no host",
		user("app") + "tenant = 'CHANGEME'":           placeholder,
		entries("notes orders"):                       "is taken for the name of one table",
		entries("*", "notes"):                         "p.toml:10: name: the earlier [[table]] named * matches all that notes does",
		entries("notes", "crm.NOTES"):                 hidden,
		entries("crm.*", "crm.note_[ab]?*"):           hidden,
		entries("n*", "no*"):                          hidden,
		entries("n[ab]", "n[ab]"):                     hidden,
		between(":6033", "localhost:6033"):            loop,
		between("localhost:6033", "127.0.0.1:6033"):   loop,
		between("0.0.0.0:6033", "127.0.0.2:6033"):     loop,

		column("org_id"):     "",
		column("your"):       "",
		user("ann@corp.com"): "",
		entries("crm.notes", "notes", "no*", "n*", "*"): "",
		entries("n?", "n*"):                             "",
		entries("n?*", "n*"):                            "",
		entries("crm.*", "notes"):                       "",
		between(":3306", "db.internal:3306"):            "",
		between("10.0.0.1:3306", "127.0.0.1:3306"):      "",
		between("127.0.0.2:3306", "127.0.0.1:3306"):     "",
	} {
		got := parse(t, text).Warnings()
		if len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0], want) {
			t.Errorf("%s\ngot %q, want %q", text, got, want)
		}
	}
}

func TestAWordIsSuggestedByItsMeaning(t *testing.T) {
	for keys, want := range map[string]string{
		"mode = 'on'":      "enforce",
		"mode = true":      "enforce",
		"mode = 'dry-run'": "observe",
		"mode = false":     "off",
		"mode = 'of'":      "off",
		"updates = 'on'":   "fence",
	} {
		_, err := Parse("p.toml", []byte(minimal+keys), nil)
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("did you mean %q?", want)) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
