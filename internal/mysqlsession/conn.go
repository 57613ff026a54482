package mysqlsession

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
	"github.com/fenceproxy/fenceproxy/wire"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// A conn is one client's session.
type conn struct {
	*handler
	client *session.Client
	relay  *mysqlwire.Relay

	policy *policy.Policy // the one in force when the command in hand arrived
	role   policy.Role
	writes mysqlrewrite.Writes // those that the policy has a say in

	// claim is what the comments of the EXECUTE in hand say of the tenant.
	claim tenant.Claim

	settings     *mysqlrewrite.Settings // nil when they may have changed
	settingsEra  int                    // counts the times that they may have
	facts        facts
	prepared     map[uint32]*prepared // only those that the proxy has something to remember of
	lastPrepared uint32
	pipeline     pipeline
	named        map[string]*named
	lostLongData map[uint32]*mysqlwire.Error // by statement, for its next execution
	kept         int                         // the bytes of prepared and named that count towards limits.memory
	interposed   bool                        // the proxy has run a statement of its own since the client's last
	deadlock     *mysqlwire.Error            // that a command has met since the job began
	lastError    *mysqlwire.Error            // with which the last reply that was held ended
	saved        savedDiagnostics            // what the client's last statement left, if the server no longer knows
}

var errQuit = errors.New("the session is over")

var shutdown = &mysqlwire.Error{Code: mysqlwire.CodeShutdown, State: "08S01", Message: "Server shutdown in progress"}

func (s *conn) adopt(p *policy.Policy) {
	s.policy, s.role, s.writes = p, p.Role(s.relay.Identity.User), mysqlrewrite.FencedWrites(p)
	s.facts.temporary = temporaryTable{}
}

func (s *conn) serve() error {
	s.reset()
	for {
		err := s.idle()
		if err == nil {
			err = s.command()
			if wire.Blames(err, wire.Server) {
				s.relay.Fail(&mysqlwire.Error{Code: mysqlwire.CodeReadError, State: "08S01", Message: "fenceproxy: lost the connection to the server"})
			}
		}
		s.relay.EndCommand(s.kept)
		if errors.Is(err, errQuit) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// idle waits for a command. The session ends here if the proxy drains and no transaction is open.
func (s *conn) idle() error {
	link := s.client.Link
	for {
		if link.Draining() {
			err := s.leaveIfBetweenTransactions()
			if err != nil {
				return err
			}
		}
		if link.Client.Readable() {
			return nil
		}
		if link.Server.Readable() {
			return s.relay.LastWords()
		}
		err := link.Park()
		if err != nil {
			return err
		}
	}
}

func (s *conn) leaveIfBetweenTransactions() error {
	status, err := s.currentStatus()
	if err != nil || status&mysqlwire.StatusInTransaction != 0 {
		return err
	}
	s.relay.Dismiss(shutdown)
	return errQuit
}

func (s *conn) command() error {
	command, own, err := s.relay.Next(s.client.Policy().Limits.StatementSize)
	current := s.client.Policy()
	if current != s.policy {
		s.adopt(current)
	}
	if errors.Is(err, mysqlwire.ErrTooLong) {
		return s.dropped(command, err)
	} else if err != nil {
		return err
	}
	if command[0] != mysqlwire.ComStmtClose && command[0] != mysqlwire.ComStmtReset {
		s.facts.statement++
	}
	switch command[0] {
	case mysqlwire.ComQuery:
		return s.query(command, own)
	case mysqlwire.ComStmtPrepare:
		return s.prepare(command, own)
	case mysqlwire.ComStmtExecute, mysqlwire.ComBulkExecute, mysqlwire.ComStmtSendLongData,
		mysqlwire.ComStmtReset, mysqlwire.ComStmtClose, mysqlwire.ComStmtFetch:
		return s.statementCommand(command, own)
	case mysqlwire.ComQuit:
		s.relay.Quit()
		return errQuit
	case mysqlwire.ComChangeUser:
		return s.changeUser(command)
	}
	return s.plainCommand(command)
}

func (s *conn) plainCommand(command []byte) error {
	kind, shape := command[0], mysqlwire.ShapeOf(command[0])
	if shape == mysqlwire.Unknown {
		s.relay.Fail(&mysqlwire.Error{Code: mysqlwire.CodeUnknownCommand, State: "08S01", Message: "Unknown command"})
		return nil
	}
	multi := len(command) > 1 && command[1] == mysqlwire.MultiStatementsOn
	s.saved = savedDiagnostics{}
	outcome, err := s.forward(command, nil, shape)
	switch {
	case outcome.Failed:
	case kind == mysqlwire.ComInitDB:
		s.apply(mysqlrewrite.ChangesSettings)
	case kind == mysqlwire.ComSetOption:
		s.relay.MultiStatements = multi
	case kind == mysqlwire.ComResetConnection:
		s.reset()
	}
	return err
}

func (s *conn) forward(head, body []byte, shape mysqlwire.Shape) (mysqlwire.Outcome, error) {
	s.relay.Send(head, body)
	return s.relay.Forward(shape)
}

func (s *conn) changeUser(command []byte) error {
	link := s.client.Link
	link.SetDeadline(time.Now().Add(s.policy.Limits.LoginTimeout))
	defer link.SetDeadline(time.Time{})
	err := s.relay.ChangeUser(command)
	if errors.Is(err, mysqlwire.ErrRefused) {
		// Servers differ in how much of the session survives this, so what may have is still remembered.
		s.apply(mysqlrewrite.ChangesSettings | mysqlrewrite.ChangesTables)
		return nil
	}
	s.reset()
	return err
}

// reset forgets what the server forgets with a new login.
func (s *conn) reset() {
	s.client.Identify(s.relay.Identity.User, "")
	s.apply(mysqlrewrite.ChangesSettings)
	s.adopt(s.client.Policy())
	s.prepared, s.named, s.saved, s.lastPrepared = nil, nil, savedDiagnostics{}, 0
	s.lostLongData, s.kept = nil, 0
	s.facts = facts{Session: s.tables.Session(s.client.Endpoint.Upstream, s.relay.Identity.User)}
}

// overLimit reports a statement that is past one of the policy's limits, and returns the client's error.
func (s *conn) overLimit(code uint16, format string, limit int) *mysqlwire.Error {
	why := &rewrite.Rejection{Cause: rewrite.Limit, Why: fmt.Sprintf(format, limit)}
	s.client.Report.Opaque(s.origin(), why, rewrite.Rejected)
	return &mysqlwire.Error{Code: code, State: "42000", Message: why.Error()}
}

// heavyText is the size from which a statement's text is worked on away from the event loop.
// The densest statements take about a millisecond for each 10 KiB.
const heavyText = 64 << 10

// prescan says what a message may do. The search for words is enough for most. Where it finds some that
// would make the session or all sessions drop what they know, the lexer says whether they are verbs or prose.
func (s *conn) prescan(sql []byte, updates bool) mysqlrewrite.Hints {
	if len(sql) < heavyText {
		return s.scan(sql, updates)
	}
	var hints mysqlrewrite.Hints
	s.client.Link.Offload(func() { hints = s.scan(sql, updates) })
	return hints
}

// mayInsert reports whether a message may hold a plain INSERT or a bulk load.
func (s *conn) mayInsert(sql []byte) bool {
	if len(sql) < heavyText {
		return mysqlrewrite.MayInsert(sql)
	}
	var may bool
	s.client.Link.Offload(func() { may = mysqlrewrite.MayInsert(sql) })
	return may
}

func (s *conn) scan(sql []byte, updates bool) mysqlrewrite.Hints {
	words := mysqlrewrite.Glance(sql, updates)
	if words&^mysqlrewrite.MayUpsert == 0 {
		return words
	}
	hints := words&mysqlrewrite.MayUpsert | mysqlrewrite.Effects(sql, s.guessedSettings())
	// With a wrong guess at the settings, a backslash could hide a verb. The server will be asked what it has run.
	if s.settings == nil && words&^hints != 0 && bytes.IndexByte(sql, '\\') >= 0 {
		hints |= words&^mysqlrewrite.ChangesSchema | mysqlrewrite.ChangesTables
	}
	return hints
}
