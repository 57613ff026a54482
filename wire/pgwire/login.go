package pgwire

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/jackc/pgproto3/v2"

	"github.com/fenceproxy/fenceproxy/wire"
)

// maxLoginMessage is the server's own bound on a message during authentication.
const maxLoginMessage = 65535

const (
	scramName     = "SCRAM-SHA-256"
	scramPlusName = "SCRAM-SHA-256-PLUS"
)

// ErrLoginFailed means that the server denied the login, and that the client has its error.
var ErrLoginFailed = errors.New("the server refused the login")

// LoginOptions is what Login needs to know of the listener.
type LoginOptions struct {
	// MaySkipPassword lets through a login that the server grants without asking for anything.
	MaySkipPassword bool
	// ClientConfig is the TLS configuration of the client's leg.
	ClientConfig *tls.Config
}

// Login relays authentication, up to the first ReadyForQuery. Until then it
// passes on nothing from the client but answers to the server's challenges.
func (r *Relay) Login(startup *Startup, options LoginOptions) error {
	challenged := false
	for first := true; ; first = false {
		err := r.relayAnswers()
		if first && errors.Is(err, os.ErrDeadlineExceeded) {
			return &wire.Error{Side: wire.Server, Err: fmt.Errorf("it did not answer the startup packet: %w", err)}
		}
		if err != nil {
			return err
		}
		if first {
			if err := r.checkFirstAnswer(); err != nil {
				return err
			}
		}
		h, message, err := readLoginMessage(r.server)
		if err != nil {
			return err
		}
		body := message[headerSize:]
		if h.Type == negotiateVersion {
			message = startup.negotiation(body)
		} else if first && h.Type != errorResponse {
			r.client.Write(startup.negotiation(nil))
		}
		switch h.Type {
		case authentication:
			message, err = r.challenge(message, challenged, options)
			if err != nil {
				return err
			}
			challenged = true
		case parameterStatus:
			r.noteParameter(body)
		case backendKeyData:
			if len(body) >= 4 {
				r.processID = binary.BigEndian.Uint32(body)
			}
		case errorResponse:
			r.client.Write(message)
			return ErrLoginFailed
		}
		_, err = r.client.Write(message)
		if err != nil || h.Type == readyForQuery {
			r.loggedIn = true
			r.link.Wake()
			return err
		}
	}
}

// checkFirstAnswer catches an upstream of another kind. MariaDB's greeting, for one, reads as a CopyData message.
func (r *Relay) checkFirstAnswer() error {
	start, err := r.server.Peek(1)
	if err != nil {
		return err
	}
	if !slices.Contains([]Type{authentication, negotiateVersion, errorResponse, noticeResponse}, Type(start[0])) {
		return &wire.Error{Side: wire.Server, Err: errors.New("it does not speak PostgreSQL's protocol; check the listener's upstream")}
	}
	return nil
}

// relayAnswers passes on the client's authentication messages until the server has something to say.
func (r *Relay) relayAnswers() error {
	for !r.server.Readable() {
		if !r.client.Readable() {
			if err := r.link.Park(); err != nil {
				return err
			}
			continue
		}
		h, err := peekHeader(r.client)
		if err != nil || h.Type != password {
			return err // A query that the client sends early stays unread until the login is over.
		}
		_, message, err := readLoginMessage(r.client)
		if err != nil {
			return err
		}
		r.server.Write(message)
	}
	return nil
}

func readLoginMessage(c *wire.Conn) (Header, []byte, error) {
	h, err := peekHeader(c)
	if err != nil {
		return h, nil, err
	}
	if h.Size > maxLoginMessage {
		return h, nil, violation("a message of %d bytes came during the login", h.Size)
	}
	message, err := readMessage(c, h)
	return h, message, err
}

// challenge returns what the client gets of an authentication message.
func (r *Relay) challenge(message []byte, challenged bool, options LoginOptions) ([]byte, error) {
	if len(message) < headerSize+4 {
		return nil, violation("the server sent an authentication message with no type")
	}
	switch binary.BigEndian.Uint32(message[headerSize:]) {
	case pgproto3.AuthTypeOk:
		if !challenged && !options.MaySkipPassword {
			return nil, &Fatal{
				Code:    InvalidAuthorization,
				Message: "fenceproxy: the server trusts the proxy's address and asked for no password, but this client is not local",
				Hint:    `Make pg_hba.conf ask the proxy's address for a password, or set passwordless = "any" on the listener.`,
			}
		}
	case pgproto3.AuthTypeSASL:
		return r.offer(message, options.ClientConfig)
	}
	return message, nil
}

// offer deals with SCRAM's channel binding, which ties a login to the certificate that the client saw.
func (r *Relay) offer(message []byte, config *tls.Config) ([]byte, error) {
	mechanisms := bytes.Split(message[headerSize+4:], []byte{0})
	if !slices.ContainsFunc(mechanisms, func(m []byte) bool { return string(m) == scramPlusName }) {
		return message, nil
	}
	upstream := r.server.TLS()
	switch {
	case r.client.TLS() == nil || upstream == nil:
		// libpq gives up if binding is offered on a connection with no TLS.
		return encode(nil, &pgproto3.AuthenticationSASL{AuthMechanisms: []string{scramName}})
	case bytes.Equal(config.Certificates[0].Certificate[0], upstream.PeerCertificates[0].Raw):
		return message, nil
	}
	// The client would bind to the proxy's certificate, which the server does not know. If the offer were
	// removed, the client would say that it could have bound, and the server would take that for a downgrade.
	return nil, r.loginOnBehalf()
}
