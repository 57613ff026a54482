package mysqlwire

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

// Options says how a relay logs its client in.
type Options struct {
	// ClientTLS and ServerTLS are nil where that leg is not encrypted.
	ClientTLS, ServerTLS *tls.Config
	RequireTLS           bool
	// ClientSocket and ServerSocket are set for a leg on a Unix socket, which MySQL trusts as it does TLS.
	ClientSocket, ServerSocket bool
	// MaxPacket bounds each message of the login.
	MaxPacket int
	// Admit can still deny a login that the server has granted. password says whether the client gave one.
	Admit func(who Identity, password bool) *Error
}

// A Denial is a login that the proxy itself denied. The client has been told.
type Denial struct{ Reason *Error }

func (d *Denial) Error() string { return d.Reason.Message }

// ErrRefused is a login that the server denied. The client has been told.
var ErrRefused = errors.New("the server refused the login")

// TurnAway answers a client that has not been greeted. An error before the handshake has no SQLSTATE.
func TurnAway(link *wire.Link, e *Error) {
	client := leg{Conn: link.Client}
	client.write(binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, e.Code), []byte(e.Message))
}

func (r *Relay) deny(code uint16, state, format string, args ...any) error {
	e := &Error{code, state, "fenceproxy: " + fmt.Sprintf(format, args...)}
	r.Fail(e)
	return &Denial{e}
}

// reportServerFailure tells the client, if the server's leg has failed, and returns err.
func (r *Relay) reportServerFailure(err error) error {
	if wire.Blames(err, wire.Server) {
		r.Fail(&Error{mysql.ER_NET_READ_ERROR, "08S01", "fenceproxy: cannot log in to the " + err.Error()})
	}
	return err
}

// Login relays the handshake and the authentication on a link that has been dialled and does not run yet.
func (r *Relay) Login(options Options) error {
	r.options = options
	hello, err := r.greet()
	if err != nil {
		if wire.Blames(err, wire.Server) {
			TurnAway(r.link, &Error{Code: mysql.ER_NET_READ_ERROR, Message: "fenceproxy: cannot log in to the " + err.Error()})
		}
		return err
	}
	r.Product = hello.product()
	response, err := r.response()
	if err != nil {
		return err
	}
	asked := binary.LittleEndian.Uint32(response)
	r.capabilities, r.nonce = asked&hello.capabilities&followed, hello.nonce
	r.MultiStatements = r.has(mysql.CLIENT_MULTI_STATEMENTS)
	// The fields of the response are laid out by what the client asked for.
	who, ok := parseResponse(response[responseHead:], asked)
	if !ok {
		return r.deny(mysql.ER_HANDSHAKE_ERROR, "08S01", "bad handshake")
	}
	const layout = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_PLUGIN_AUTH |
		mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA | mysql.CLIENT_CONNECT_ATTRS
	agreed := r.capabilities | asked&layout
	if options.ServerTLS != nil {
		agreed |= mysql.CLIENT_SSL
	}
	binary.LittleEndian.PutUint32(response, agreed)
	maskMariaDB(response[responseHead-4:])
	if options.ServerTLS != nil {
		r.server.write(response[:responseHead], nil)
		if err := r.server.StartTLS(options.ServerTLS); err != nil {
			return r.reportServerFailure(err)
		}
	}
	r.server.write(response, nil)
	return r.reportServerFailure(r.authenticate(who))
}

func (r *Relay) greet() (*greeting, error) {
	payload, err := r.readLogin(&r.server)
	if err != nil {
		return nil, err
	}
	if len(payload) > 0 && payload[0] == mysql.ERR_HEADER { // The server has too many connections, or has blocked this host.
		r.client.write(payload, nil)
		return nil, ErrRefused
	}
	hello, err := parseGreeting(payload)
	if err == nil && r.options.ServerTLS != nil && hello.capabilities&mysql.CLIENT_SSL == 0 {
		err = errors.New(`it does not offer TLS: give it a certificate, or set upstream_tls = "off"`)
	}
	if err != nil {
		return nil, &wire.Error{Side: wire.Server, Err: err}
	}
	offered := hello.capabilities & followed
	if r.options.ClientTLS != nil {
		offered |= mysql.CLIENT_SSL
	}
	r.client.write(hello.offer(offered), nil)
	return hello, nil
}

// response returns the client's handshake response, from inside TLS if it asks for that.
func (r *Relay) response() ([]byte, error) {
	for encrypted := false; ; encrypted = true {
		payload, err := r.readLogin(&r.client)
		if err != nil {
			return nil, err
		}
		if len(payload) < responseHead || binary.LittleEndian.Uint32(payload)&mysql.CLIENT_PROTOCOL_41 == 0 {
			return nil, r.deny(mysql.ER_HANDSHAKE_ERROR, "08S01", "bad handshake: the client must speak protocol 4.1")
		}
		wantsTLS := binary.LittleEndian.Uint32(payload)&mysql.CLIENT_SSL != 0
		switch {
		case encrypted, !wantsTLS && (!r.options.RequireTLS || r.options.ClientSocket):
			return payload, nil
		case !wantsTLS:
			const secureTransportRequired = 3159
			return nil, r.deny(secureTransportRequired, "HY000", `this listener has tls = "require": connect with TLS`)
		case r.options.ClientTLS == nil:
			return nil, r.deny(mysql.ER_HANDSHAKE_ERROR, "08S01", "this listener has no TLS: set its tls_cert and tls_key")
		}
		if err := r.client.StartTLS(r.options.ClientTLS); err != nil {
			return nil, err
		}
	}
}

func (r *Relay) readLogin(from *leg) ([]byte, error) {
	limit := r.options.MaxPacket
	if from == &r.server {
		limit = wire.Window
	}
	payload, err := from.read(upTo(limit))
	switch {
	case !errors.Is(err, ErrTooLong):
		return payload, err
	case from == &r.server:
		return nil, &wire.Error{Side: wire.Server, Err: errors.New("it does not speak the MySQL protocol")}
	}
	return nil, r.deny(mysql.ER_NET_PACKET_TOO_LARGE, "08S01", "a login packet is larger than limits.startup_packet (%d bytes)", limit)
}

// ChangeUser relays COM_CHANGE_USER and its authentication. After ErrRefused the connection may go on as its old user.
func (r *Relay) ChangeUser(command []byte) error {
	who, ok := parseChangeUser(command, r.capabilities)
	if !ok {
		return r.deny(mysql.ER_HANDSHAKE_ERROR, "08S01", "malformed COM_CHANGE_USER")
	}
	r.Send(command, nil)
	return r.authenticate(who)
}
