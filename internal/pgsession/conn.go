package pgsession

import (
	"errors"
	"io"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

var (
	// errStopped unwinds the handling of a message whose statement has failed. The client has its error.
	errStopped = errors.New("the statement failed")
	// errOver ends a link with nothing more to say or log.
	errOver = errors.New("the session is over")

	shutdown = &pgwire.Fatal{Code: pgwire.AdminShutdown, Message: "terminating connection due to administrator command"}
)

// A conn is one session. Its two tasks never run at once, so it needs no lock.
type conn struct {
	rewriter *pgrewrite.Rewriter
	client   *session.Client
	link     *wire.Link
	relay    *pgwire.Relay
	from     report.Origin

	policy  *policy.Policy
	planner *pgrewrite.Planner
	updates bool // some table has updates = "fence"
	inserts bool

	mode                           pglex.Mode
	clientEncoding, serverEncoding string
	serverVersion                  string
	replication                    bool
	loggedIn, leaving              bool

	facts      facts
	statements registry
	hot        hotStatements
	portals    map[string]portal
	bindBytes  int // what the portals keep of their Bind messages
	block      blockState

	// script is the Query in hand. It lives here so that relaying one allocates nothing.
	script script
	// reporting is the origin of the outcome in hand. It lives here so that reporting one allocates nothing.
	reporting report.Origin
	// simple is set while the message in hand is a Query, which no Sync of the client's will follow.
	simple bool
	// now is when work on the message in hand began, moved on by the time spent waiting for the catalog.
	now time.Time
}

func newConn(h *handler, client *session.Client, from report.Origin) *conn {
	c := &conn{rewriter: h.rewriter, client: client, link: client.Link, relay: pgwire.NewRelay(client.Link), from: from}
	// Two listeners before one server may bind different policies to its tables.
	route := client.Endpoint.Listen + " " + client.Endpoint.Upstream
	c.facts = facts{shared: &h.facts, view: h.facts.cache.Session(route, from.Login)}
	c.relay.OnParameter = c.noteParameter
	c.relay.OnReady = c.facts.ready
	c.relay.Watcher = &watch{c: c}
	return c
}

// serve is the task that reads the client.
func (c *conn) serve(startup *pgwire.Startup) error {
	options := pgwire.LoginOptions{MaySkipPassword: c.client.MaySkipPassword(), ClientConfig: c.client.Endpoint.ClientConfig}
	if err := c.relay.Login(startup, options); err != nil {
		return err
	}
	c.loggedIn = true
	c.link.SetDeadline(time.Time{})
	for !c.leaving {
		h, err := c.next()
		if err == nil {
			err = c.rejectIfShort(h, c.handle(h))
		}
		c.relay.EndMessage(c.keptBytes())
		if err != nil && !errors.Is(err, errStopped) {
			return err
		}
	}
	return c.link.Server.CloseWrite()
}

// next waits for the client's next message, or for the moment to drain.
func (c *conn) next() (pgwire.Header, error) {
	for {
		readable := c.link.Client.Readable()
		if c.link.Draining() && readable && !c.relay.BatchOpen() {
			// A client that never lets its pipeline run dry must reach a boundary too.
			if err := c.relay.Settle(); err != nil {
				return pgwire.Header{}, err
			}
			readable = c.link.Client.Readable()
		}
		if c.link.Draining() && c.relay.AtRest() {
			c.relay.Farewell(shutdown)
			return pgwire.Header{}, errors.Join(errOver, c.relay.Send(pgwire.Terminate, nil, nil))
		}
		if readable {
			return c.relay.Next()
		}
		if err := c.link.Park(); err != nil {
			return pgwire.Header{}, err
		}
	}
}

func (c *conn) handle(h pgwire.Header) error {
	current := c.client.Policy()
	if current != c.policy {
		c.adoptPolicy(current)
	}
	switch {
	case c.relay.AtRest():
		c.atRest()
	case c.relay.Settled() && !c.relay.BatchOpen():
		c.facts.settled()
	}
	if c.relay.Skipping() && h.Type != pgwire.Sync && h.Type != pgwire.Terminate {
		return c.relay.Drop(h)
	}
	c.simple = h.Type == pgwire.Query
	switch h.Type {
	case pgwire.Query:
		return c.query(h)
	case pgwire.Parse:
		return c.parse(h)
	case pgwire.Bind:
		return c.bind(h)
	case pgwire.Describe:
		return c.describe(h)
	case pgwire.Execute:
		c.facts.executed()
		return c.execute(h)
	case pgwire.Close:
		return c.close(h)
	case pgwire.Sync:
		return c.sync(h)
	case pgwire.FunctionCall:
		return c.functionCall(h)
	case pgwire.Terminate:
		c.leaving = true
	case pgwire.Flush, pgwire.CopyData, pgwire.CopyDone, pgwire.CopyFail:
	default:
		// A later server might run SQL from it.
		return &pgwire.Fatal{Code: pgwire.ProtocolViolation, Message: "fenceproxy: invalid frontend message type"}
	}
	return c.relay.Forward(h, nil)
}

func (c *conn) adoptPolicy(p *policy.Policy) {
	c.policy = p
	c.updates = rewrite.FencesUpdates(p)
	c.inserts = rewrite.FencesInserts(p)
	c.planner = c.rewriter.Planner(p, c.from.Login)
	c.planner.Offload = c.link.Offload
	c.planner.Reserve = c.reserveForPlan
	c.relay.HoldLimit = p.Limits.StatementSize
}

// end turns the error that stopped a task into the client's last message, and into the task's result.
func (c *conn) end(err error) error {
	stage := report.Connect
	if c.loggedIn {
		stage = report.Session
	}
	switch {
	case err == nil || errors.Is(err, errOver):
		return err
	case errors.Is(err, pgwire.ErrLoginFailed), wire.Blames(err, wire.Server) && (c.leaving || c.relay.ServerSaidFarewell()):
		return errOver
	case errors.Is(err, io.EOF) && wire.Blames(err, wire.Client) && c.loggedIn && !c.leaving:
		// It may still be reading. The server finishes what it has, and rolls back what is open.
		c.leaving = true
		return c.end(c.link.Server.CloseWrite())
	case errors.Is(err, wire.ErrAborted):
		c.relay.Farewell(shutdown)
		return errOver
	}
	fatal := explain(c.client, c.from, stage, err)
	if fatal != nil {
		c.relay.Farewell(fatal)
		return errOver
	}
	return err
}

func (c *conn) noteParameter(name, value string) {
	switch name {
	case "application_name":
		c.from.Application = value
		return
	case "server_version":
		c.serverVersion = value
	case "standard_conforming_strings":
		c.mode.Backslashes = value == "off"
	case "client_encoding":
		c.clientEncoding = value
	case "server_encoding":
		c.serverEncoding = value
	case "search_path", "session_authorization":
	default:
		return
	}
	// With SQL_ASCII on the client's side, the server takes the bytes as they are.
	c.mode.Encoding = pglex.EncodingOf(c.clientEncoding)
	if c.clientEncoding == "SQL_ASCII" {
		c.mode.Encoding = pglex.EncodingOf(c.serverEncoding)
	}
	c.facts.forget()
}

// origin says who sent a statement, given as its skeleton.
func (c *conn) origin(skeleton string) report.Origin {
	from := c.from
	from.Statement = skeleton
	return from
}

// count reports a run of a plan.
func (c *conn) count(plan *pgrewrite.Plan) {
	if plan.Routine {
		c.client.Report.Routine(c.origin(plan.Skeleton))
	}
	c.reporting = c.origin(plan.Skeleton)
	for _, outcome := range plan.Decided {
		c.client.Report.Outcome(&c.reporting, outcome)
	}
}
