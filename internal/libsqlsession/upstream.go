package libsqlsession

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/cache"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
)

// idleTimeout is how long a connection to the server is kept with no request.
const idleTimeout = 30 * time.Second

// An upstream is the server behind one listener, as one load of the policy has it.
// Its connections are shared by all clients, since each request carries its own token.
type upstream struct {
	origin    *url.URL
	transport *http.Transport
	// namesDatabase is set if the origin's host has a first label by which a server picks the database.
	namesDatabase bool
	// askedForToken has the time at which each database last turned away a request with no token.
	askedForToken cache.Cache[time.Time]

	// The lock of upstreams guards these.
	clients  int
	lastLeft time.Time
}

// upstreams holds an upstream for each endpoint that has clients, or had some lately.
type upstreams struct {
	mu         sync.Mutex
	byEndpoint map[*session.Endpoint]*upstream
	stopping   sync.Once
}

// join returns a client's upstream. ctx ends when the process stops serving.
func (all *upstreams) join(ctx context.Context, client *session.Client) *upstream {
	all.stopping.Do(func() { context.AfterFunc(ctx, all.closeIdle) })
	all.mu.Lock()
	defer all.mu.Unlock()
	u := all.byEndpoint[client.Endpoint]
	if u == nil {
		// A new endpoint means a reload, so older ones may have had their last client.
		for endpoint, old := range all.byEndpoint {
			if old.clients == 0 && time.Since(old.lastLeft) > idleTimeout {
				delete(all.byEndpoint, endpoint)
			}
		}
		u = newUpstream(client.Endpoint, &client.Policy().Limits)
		all.byEndpoint[client.Endpoint] = u
	}
	u.clients++
	return u
}

func (all *upstreams) leave(u *upstream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	u.clients--
	u.lastLeft = time.Now()
}

func (all *upstreams) closeIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, u := range all.byEndpoint {
		u.transport.CloseIdleConnections()
	}
}

func newUpstream(endpoint *session.Endpoint, limits *policy.Limits) *upstream {
	origin := &url.URL{Scheme: "http"}
	_, origin.Host, _ = strings.Cut(endpoint.Upstream, "://")
	if endpoint.UpstreamConfig != nil {
		origin.Scheme = "https"
	}
	transport := hrana.NewTransport(endpoint.UpstreamConfig, limits.LoginTimeout)
	transport.MaxIdleConnsPerHost = limits.Connections
	transport.IdleConnTimeout = idleTimeout
	name := origin.Hostname()
	return &upstream{origin: origin, transport: transport, namesDatabase: strings.Contains(name, ".") && net.ParseIP(name) == nil}
}

// requestHeaders are all that the server gets of a client's headers. Others could change how it reads the body.
var requestHeaders = []string{
	"Authorization", "User-Agent", "Origin", "Access-Control-Request-Method", "Access-Control-Request-Headers",
	"X-Namespace", "X-Namespace-Bin", "X-Libsql-Client-Version", "X-Turso-Encryption-Key", "Traceparent", "Tracestate",
}

var jsonContent = []string{"application/json"}

// database returns where a client's request goes.
func (u *upstream) database(r *http.Request) *hrana.Database {
	d := &hrana.Database{Transport: u.transport, Origin: u.origin, Host: u.origin.Host, Header: http.Header{"Content-Type": jsonContent}}
	if !u.namesDatabase && r.Host != "" {
		d.Host = r.Host
	}
	for _, name := range requestHeaders {
		values := r.Header[name]
		if len(values) > 0 {
			d.Header[name] = values[:1]
		}
	}
	return d
}

// keyOf stands for all by which a server may pick the database. The port is left
// out, so that copies of the proxy on one machine agree.
func keyOf(d *hrana.Database) string {
	host := (&url.URL{Host: d.Host}).Hostname()
	// No header holds a line break. One that is empty differs from one that is absent.
	parts := slices.Concat([]string{host}, d.Header["X-Namespace"], []string{"\r"}, d.Header["X-Namespace-Bin"])
	return strings.Join(parts, "\n")
}

var errPasswordless = errors.New(`the server asks for no token, and this client is not local; passwordless = "any" lets it in`)

// requireToken returns errPasswordless if the database serves a request that has no token. Such a server
// takes any token at all, so that a client has one proves nothing. Any other error is the server's.
func (u *upstream) requireToken(ctx context.Context, d *hrana.Database, limits *policy.Limits) error {
	key := []byte(keyOf(d))
	asked, found := u.askedForToken.Get(key, limits.CacheSize)
	if found && time.Since(asked) < limits.CatalogTTL {
		return nil
	}
	anonymous := *d
	anonymous.Header = d.Header.Clone()
	anonymous.Header.Del("Authorization")
	now := time.Now()
	body := hrana.Encode(&hrana.Pipeline{Requests: []hrana.Request{{Type: hrana.Close}}})
	response, err := anonymous.Do(ctx, http.MethodPost, hrana.PipelineV2, body)
	if err == nil {
		_ = response.Body.Close()
		return errPasswordless
	}
	if !isUnauthorized(err) && statusOf(err) != http.StatusForbidden {
		return err
	}
	u.askedForToken.Put(key, now, len(key), limits.CacheSize)
	return nil
}

// statusOf returns the status of the server's answer, or zero if the error is not one.
func statusOf(err error) int {
	answer, answered := errors.AsType[*hrana.StatusError](err)
	if !answered {
		return 0
	}
	return answer.Status
}

// isUnauthorized reports whether the server has turned a request away for its token, and so has run nothing of it.
func isUnauthorized(err error) bool { return statusOf(err) == http.StatusUnauthorized }
