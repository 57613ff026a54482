package pgwire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pgproto3/v2"
	"github.com/xdg-go/scram"

	"github.com/fenceproxy/fenceproxy/wire"
)

// ErrNoPassword means that a client hung up when asked for its password over TLS.
var ErrNoPassword = errors.New("the client left when asked for its password. If it has one, it probably requires SCRAM or " +
	"channel binding, which with TLS on both legs needs the server's own certificate as the listener's tls_cert")

// loginOnBehalf asks the client for its password, inside its TLS, and does SCRAM
// with the server itself. The password is not kept. The server's last word,
// AuthenticationOk or an error, is left for the caller to read.
func (r *Relay) loginOnBehalf() error {
	if err := send(r.client, &pgproto3.AuthenticationCleartextPassword{}); err != nil {
		return err
	}
	h, message, err := readLoginMessage(r.client)
	if wire.Blames(err, wire.Client) || err == nil && h.Type != password {
		return ErrNoPassword
	}
	if err != nil {
		return err
	}
	secret, _, err := CutString(message[headerSize:])
	if err != nil {
		return err
	}
	// The server takes the name from the startup packet. It uses a password as it is if SASLprep fails on it.
	client, err := scram.SHA256.NewClient("", string(secret), "")
	if err != nil {
		client, _ = scram.SHA256.NewClientUnprepped("", string(secret), "")
	}
	conversation := client.WithMinIterations(1).NewConversation()
	first, err := conversation.Step("")
	if err != nil {
		return err
	}
	var answer pgproto3.Message = &pgproto3.SASLInitialResponse{AuthMechanism: scramName, Data: []byte(first)}
	for _, step := range []uint32{pgproto3.AuthTypeSASLContinue, pgproto3.AuthTypeSASLFinal} {
		if err := send(r.server, answer); err != nil {
			return err
		}
		h, err := peekHeader(r.server)
		if err != nil || h.Type == errorResponse {
			return err
		}
		h, message, err := readLoginMessage(r.server)
		if err != nil {
			return err
		}
		if h.Type != authentication || h.Size < 4 || binary.BigEndian.Uint32(message[headerSize:]) != step {
			return violation("the server broke off the SCRAM exchange")
		}
		var reply string
		r.link.OffloadLogin(func() { reply, err = conversation.Step(string(message[headerSize+4:])) })
		if err != nil {
			return &wire.Error{Side: wire.Server, Err: fmt.Errorf("SCRAM: %w", err)}
		}
		answer = &pgproto3.SASLResponse{Data: []byte(reply)}
	}
	return nil
}
