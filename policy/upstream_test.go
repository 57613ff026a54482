package policy

import (
	"strings"
	"testing"
)

func libsqlListener(upstream string) string {
	return "[[listener]]\nprotocol = 'libsql'\nlisten = '127.0.0.1:8081'\nupstream = '" + upstream + "'\n"
}

func TestAnUpstreamURLSaysWhereToDialAndWhetherWithTLS(t *testing.T) {
	for given, want := range map[string]string{
		"http://db":                 "http://db db:80 off",
		"HTTP://127.0.0.1:8080/":    "http://127.0.0.1:8080 127.0.0.1:8080 off",
		"https://[::1]":             "https://[::1] [::1]:443 verify-full",
		"libsql://crm.example:8443": "libsql://crm.example:8443 crm.example:8443 verify-full",
	} {
		l := parse(t, libsqlListener(given)+fence).Listeners[0]
		equal(t, l.Upstream+" "+l.UpstreamAddress()+" "+string(l.UpstreamTLS), want)
	}
}

func TestABadUpstreamURLStopsTheLoadAndIsNotRepeated(t *testing.T) {
	for text, want := range map[string]string{
		libsqlListener("db:8080"):                               "takes an http, https or libsql URL",
		libsqlListener("libsql://db?authToken=hunter2"):         "no login, token or options",
		libsqlListener("https://app:hunter2@db"):                "no login, token or options",
		libsqlListener("https://db/hunter2"):                    "no path",
		libsqlListener("https://app:hunter2"):                   "expected a URL",
		libsqlListener("http://db:99999"):                       "not a port",
		libsqlListener("http://127.0.0.1:8081"):                 "this listener's own address",
		libsqlListener("http://db") + "upstream_ca = 'a'\n":     "use https://",
		libsqlListener("https://db") + "upstream_tls = 'off'\n": "use http://",
		strings.Replace(listener, "db:5432", "http://db", 1):    "only a libsql listener takes a URL",
		listener + "[tenant]\nheader = 'authorization'\n":       "holds a token",
		listener + "[tenant]\nheader = 'X Tenant'\n":            "not a plain name",
	} {
		_, err := Parse("p.toml", []byte(text+fence), nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
