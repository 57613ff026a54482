package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// upstream reads an address or a URL. Which of them the listener's protocol takes is checked later.
// No error repeats a URL, since that could hold a token.
func upstream(s string) (string, error) {
	scheme, _, _ := strings.Cut(strings.ToLower(s), "://")
	if scheme != "http" && scheme != "https" && scheme != "libsql" {
		return address(s)
	}
	u, err := url.Parse(s)
	if err != nil || u.Hostname() == "" {
		return "", errors.New(`expected a URL such as "http://127.0.0.1:8080"`)
	}
	if u.User != nil || u.RawQuery != "" {
		return "", errors.New("the URL may have no login, token or options: each client sends its own token, and http:// turns TLS off")
	}
	if strings.Trim(u.Path, "/") != "" || u.Fragment != "" {
		return "", errors.New("the URL may have no path")
	}
	_, err = strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
	if err != nil {
		return "", fmt.Errorf("%q is not a port number", u.Port())
	}
	return u.Scheme + "://" + u.Host, nil
}

// upstreamScheme returns "" unless the upstream is a URL.
func (l *Listener) upstreamScheme() string {
	scheme, _, isURL := strings.Cut(l.Upstream, "://")
	if !isURL || strings.HasPrefix(l.Upstream, "/") {
		return ""
	}
	return scheme
}

// UpstreamAddress returns what to dial: Upstream itself or, if that is a URL, its host and port.
func (l *Listener) UpstreamAddress() string {
	u, err := url.Parse(l.Upstream)
	if err != nil || l.upstreamScheme() == "" {
		return l.Upstream
	}
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}

// validateUpstreamURL checks that the upstream has the form that its protocol takes, and lets a scheme turn TLS on.
func (r *reader) validateUpstreamURL(i int) {
	l := &r.policy.Listeners[i]
	at := func(key string) place { return place{"listener", i, key} }
	scheme := l.upstreamScheme()
	asksForTLS := cmp.Or(l.UpstreamCA, l.UpstreamCert, l.UpstreamServerName) != "" || cmp.Or(l.UpstreamTLS, UpstreamOff) != UpstreamOff
	switch {
	case l.Upstream == "" || l.Protocol == "":
	case l.Protocol != LibSQL && scheme != "":
		r.fail(at("upstream"), "upstream: expected host:port or the absolute path of a Unix socket; only a libsql listener takes a URL")
	case l.Protocol != LibSQL:
	case scheme == "":
		r.fail(at("upstream"), `upstream: a libsql listener takes an http, https or libsql URL, such as "http://127.0.0.1:8080"`)
	case scheme == "http" && asksForTLS:
		r.fail(at("upstream"), "upstream: http:// contradicts the upstream's TLS keys; use https://, or remove them")
	case scheme != "http" && l.UpstreamTLS == UpstreamOff:
		r.fail(at("upstream_tls"), `upstream_tls = "off" contradicts %s://; use http://`, scheme)
	case scheme != "http":
		l.UpstreamTLS = cmp.Or(l.UpstreamTLS, UpstreamVerifyFull)
	}
}
