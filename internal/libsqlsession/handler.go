// Package libsqlsession serves a client of libSQL, over HTTP or a WebSocket. It joins the protocol
// in package hrana to the SQLite dialect, and keeps nothing of a stream between two HTTP requests.
//
// A request that only reads is sent on, and its reply is not decoded. Any other becomes a job, which
// a stream runs in as few round trips as it can: see stream.run.
package libsqlsession

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/cache"
	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A fence is what the streams of all clients share.
type fence struct {
	facts sqliterewrite.Cache
	// plans has those of the statements with parameters, which apps send again and again.
	plans cache.Cache[*sqliterewrite.Plan]
	mark  string
}

type handler struct {
	upstreams upstreams
	fence     *fence
}

// New returns the handler for libsql listeners.
func New() session.Handler {
	return &handler{upstreams: upstreams{byEndpoint: map[*session.Endpoint]*upstream{}}, fence: &fence{mark: rewrite.NewMark()}}
}

func (h *handler) Serve(ctx context.Context, client *session.Client) error {
	u := h.upstreams.join(ctx, client)
	defer h.upstreams.leave(u)
	return client.ServeRequests(ctx, &conn{Client: client, ctx: ctx, fence: h.fence, upstream: u})
}

// A conn is one client's connection.
type conn struct {
	*session.Client
	// ctx outlasts the client. A request that takes several round trips is not left half done when its client hangs up.
	ctx      context.Context
	fence    *fence
	upstream *upstream
}

// A caller is who sent one HTTP request, and where it goes.
type caller struct {
	*conn
	header   http.Header
	database *hrana.Database
	// key is that of the database.
	key string
}

// maxLabel is how much of a header goes into a log line.
const maxLabel = 100

func (c *caller) origin() report.Origin {
	label := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxLabel)], "") }
	database := cmp.Or(c.header.Get("X-Namespace-Bin"), c.header.Get("X-Namespace"), c.database.Host)
	return report.Origin{Address: c.Address, Application: label(c.header.Get("User-Agent")), Database: label(database)}
}

// ServeHTTP has the list of what is served. sqld runs SQL from many more paths, and takes writes from replicas.
func (c *conn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	database := c.upstream.database(r)
	e := &exchange{caller: caller{c, r.Header, database, keyOf(database)}, w: w, r: r, memory: charge{budget: c.Memory}}
	defer e.memory.release()
	var serve func() error
	switch r.Method + " " + r.URL.Path {
	case "POST " + hrana.PipelineV2, "POST " + hrana.PipelineV3:
		serve = e.servePipeline
	case "POST " + hrana.CursorV3:
		serve = e.serveCursor
	case "GET /":
		serve = e.serveWebSocket
	case "GET /v2", "GET /v3", "GET /health", "GET /version",
		"OPTIONS /v2", "OPTIONS /v3", "OPTIONS " + hrana.PipelineV2, "OPTIONS " + hrana.PipelineV3, "OPTIONS " + hrana.CursorV3:
		e.fail(e.serveEmpty())
		return
	default:
		e.serveUnknown()
		return
	}
	if !c.MaySkipPassword() {
		err := c.upstream.requireToken(c.ctx, e.database, &c.Policy().Limits)
		if err != nil {
			e.fail(err)
			return
		}
	}
	e.fail(serve())
}
