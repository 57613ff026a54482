// Package mysqlsession serves the clients of MySQL and MariaDB. It joins the relay of
// mysqlwire to the plans of mysqlrewrite, and runs the statements that those call for.
//
// A session is one task, since the protocol is half-duplex. A message with no upsert in it is
// passed on as it lies in the buffer. Any other becomes a job: a statement, its plan, and a channel
// that runs texts in its place, be that as a query, a prepared statement or EXECUTE.
package mysqlsession

import (
	"context"
	"errors"
	"os/user"
	"sync"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/report"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

type handler struct {
	mark     string
	tables   catalog.Cache[*mysqlrewrite.Target]
	shapes   mysqlrewrite.Shapes
	versions sync.Map // by greeting, the version string that the server has proved to have
}

// New returns the handler for MySQL listeners.
func New() session.Handler { return &handler{mark: rewrite.NewMark()} }

func (h *handler) Serve(ctx context.Context, client *session.Client) error {
	from := report.Origin{Address: client.Address}
	if client.Surplus {
		client.Report.TurnedAway(from, "limits.connections is reached")
		mysqlwire.TurnAway(client.Link, &mysqlwire.Error{Code: mysqlwire.CodeTooManyConnections, Message: "Too many connections"})
		return nil
	}
	if err := client.Link.Dial(ctx, client.Endpoint.Upstream); err != nil {
		client.Report.UpstreamError(from, report.Connect, err)
		mysqlwire.TurnAway(client.Link, &mysqlwire.Error{Code: mysqlwire.CodeReadError, Message: "fenceproxy: cannot reach the server"})
		return nil
	}
	s := &conn{handler: h, client: client, relay: mysqlwire.NewRelay(client.Link)}
	err := s.relay.Login(mysqlwire.Options{
		ClientTLS: client.Endpoint.ClientConfig, ServerTLS: client.Endpoint.UpstreamConfig,
		RequireTLS:   client.Endpoint.TLS == policy.TLSRequire,
		ClientSocket: wire.Network(client.Endpoint.Listen) == "unix", ServerSocket: s.onSocket(),
		MaxPacket: client.Policy().Limits.StartupPacket, Admit: s.admit,
	})
	if err != nil {
		return s.explain(err, report.Connect)
	}
	client.Link.SetDeadline(time.Time{})
	return s.explain(client.Link.Run(s.serve), report.Session)
}

// explain reports the errors that are the DBA's to know of, and returns the others.
func (s *conn) explain(err error, stage report.Stage) error {
	denial, denied := errors.AsType[*mysqlwire.Denial](err)
	switch {
	case denied:
		s.client.Report.TurnedAway(s.origin(), denial.Error())
	case wire.Blames(err, wire.Server):
		s.client.Report.UpstreamError(s.origin(), stage, err)
	case !errors.Is(err, mysqlwire.ErrRefused):
		return err
	}
	return nil
}

func (s *conn) onSocket() bool { return wire.Network(s.client.Endpoint.Upstream) == "unix" }

var systemUser = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return ""
})

// admit keeps the server's trust in the proxy from passing to everyone who can reach the proxy.
// On a Unix socket, the server may let in the proxy's own system user whatever password is given.
func (s *conn) admit(who mysqlwire.Identity, password bool) *mysqlwire.Error {
	if s.client.MaySkipPassword() || password && (!s.onSocket() || who.User != systemUser()) {
		return nil
	}
	return &mysqlwire.Error{
		Code: mysqlwire.CodeAccessDenied, State: "28000",
		Message: `fenceproxy: the server asks this login for no password, and the client is not local; passwordless = "any" on the listener allows that`,
	}
}

func (s *conn) origin() report.Origin {
	who := &s.relay.Identity
	from := report.Origin{Login: who.User, Address: s.client.Address, Application: who.Application, Database: who.Database}
	if s.settings != nil {
		from.Database = s.settings.Database
	}
	return from
}
