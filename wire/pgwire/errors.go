package pgwire

import (
	"fmt"

	"github.com/jackc/pgproto3/v2"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A Notice is the fields of an ErrorResponse or a NoticeResponse.
type Notice = pgproto3.ErrorResponse

// The SQLSTATE codes that the proxy sends or looks for.
const (
	ConnectionFailure    = "08006"
	ProtocolViolation    = "08P01"
	FeatureNotSupported  = "0A000"
	InvalidText          = "22P02"
	UniqueViolation      = "23505"
	ActiveTransaction    = "25001"
	InvalidAuthorization = "28000"
	NoPrivilege          = "42501"
	SyntaxError          = "42601"
	TooManyConnections   = "53300"
	AdminShutdown        = "57P01"
	CannotConnectNow     = "57P03"
)

// A Fatal is a reason to end a connection that its client should hear.
type Fatal struct{ Code, Message, Hint string }

func (f *Fatal) Error() string { return f.Message }

// Tell sends the error to the client, which must be between messages.
func (f *Fatal) Tell(client *wire.Conn) error {
	return send(client, &Notice{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: f.Code, Message: f.Message, Hint: f.Hint})
}

func violation(format string, args ...any) *Fatal {
	return &Fatal{Code: ProtocolViolation, Message: "fenceproxy: " + fmt.Sprintf(format, args...)}
}

func decodeNotice(body []byte) (*Notice, error) {
	n := new(Notice)
	if err := n.Decode(body); err != nil {
		return nil, violation("the server sent an error that cannot be read")
	}
	return n, nil
}

func isFatal(n *Notice) bool {
	return n.SeverityUnlocalized == "FATAL" || n.SeverityUnlocalized == "PANIC" || n.Severity == "FATAL"
}
