// Package pgsession serves a PostgreSQL client. It reads the client's messages
// from pgwire, has pgrewrite fence the statements in them, and follows what the
// session does to names, prepared statements and transactions.
package pgsession

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

type handler struct {
	rewriter *pgrewrite.Rewriter
	facts    sharedFacts
}

// New returns the handler for PostgreSQL listeners.
func New() session.Handler { return &handler{rewriter: pgrewrite.New(rewrite.NewMark())} }

func (h *handler) Serve(ctx context.Context, client *session.Client) error {
	link, endpoint := client.Link, client.Endpoint
	from := report.Origin{Address: client.Address}
	turnAway := func(err error) error {
		fatal := explain(client, from, report.Connect, err)
		if fatal == nil {
			return err
		}
		link.SetDeadline(time.Now().Add(time.Second))
		return fatal.Tell(link.Client)
	}
	startup, err := pgwire.ReadStartup(link.Client, endpoint.ClientConfig, client.Policy().Limits.StartupPacket)
	if err != nil {
		return turnAway(err)
	}
	from.Login, from.Database = startup.User(), startup.Parameter("database")
	from.Application = startup.Parameter("application_name")
	client.Identify(from.Login, cmp.Or(from.Database, from.Login))
	switch {
	case startup.Cancel:
		// It must get through a full proxy, and older clients send it with no TLS.
	case endpoint.TLS == policy.TLSRequire && link.Client.TLS() == nil:
		return turnAway(&pgwire.Fatal{
			Code: pgwire.InvalidAuthorization, Message: "fenceproxy: this listener requires TLS", Hint: "Connect with sslmode=require or stricter.",
		})
	case client.Surplus:
		return turnAway(&pgwire.Fatal{
			Code: pgwire.TooManyConnections, Message: "sorry, too many clients already", Hint: "fenceproxy is at its limits.connections.",
		})
	}
	if err := startup.Connect(ctx, link, endpoint.Upstream, endpoint.UpstreamConfig); err != nil {
		return turnAway(err)
	}
	if startup.Cancel {
		return nil
	}
	c := newConn(h, client, from)
	c.replication = !slices.Contains([]string{"", "false", "off", "no", "0"}, strings.ToLower(startup.Parameter("replication")))
	err = link.Run(func() error { return c.end(c.serve(startup)) }, func() error { return c.end(c.relay.RelayReplies()) })
	// DDL may commit although its client never hears of that.
	c.facts.ready(pgwire.Idle)
	if errors.Is(err, errOver) {
		return nil
	}
	return err
}

// explain reports a failure, and returns what the client should hear of it, if anything.
func explain(client *session.Client, from report.Origin, stage report.Stage, err error) *pgwire.Fatal {
	fatal, isFatal := errors.AsType[*pgwire.Fatal](err)
	if isFatal {
		client.Report.TurnedAway(from, fatal.Message)
		return fatal
	}
	switch {
	case wire.Blames(err, wire.Server):
		client.Report.UpstreamError(from, stage, err)
		// The cause, with its addresses, is for the DBA's log only.
		if stage == report.Connect {
			// On no other code does libpq go on to its next host, or pg_isready report a failure.
			return &pgwire.Fatal{Code: pgwire.CannotConnectNow, Message: "fenceproxy cannot connect to the server", Hint: "The proxy's log gives the cause."}
		}
		return &pgwire.Fatal{Code: pgwire.ConnectionFailure, Message: "fenceproxy lost its connection to the server"}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return explain(client, from, stage, &pgwire.Fatal{
			Code: pgwire.ProtocolViolation, Message: "fenceproxy: the login took longer than limits.login_timeout",
		})
	case errors.Is(err, pgwire.ErrNoPassword):
		client.Report.TurnedAway(from, err.Error())
	}
	return nil
}
