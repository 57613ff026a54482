package mysqlwire

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

// The first bytes of authentication messages.
const (
	authMore       = 0x01
	authNextFactor = 0x02
	authSwitch     = 0xfe
)

// What caching_sha2_password says after authMore, and how a client asks for the RSA key.
const (
	fastAuthDone      = 0x03
	fullAuthNeeded    = 0x04
	cachingKeyRequest = 0x02
	sha256KeyRequest  = 0x01
)

// An exchange is one authentication. Every plugin's messages are relayed unread, but for the two
// that send the password itself: in the clear on a secure leg, and under RSA on any other.
// Where the legs differ, the proxy has to open the one form and make the other.
type exchange struct {
	*Relay
	who      Identity
	password bool // the client's last answer held a secret
	switched bool // the server has asked for another plugin
}

func (r *Relay) authenticate(who Identity) error {
	x := exchange{Relay: r, who: who, password: holdsSecret(who.proof)}
	x.who.proof = nil
	for {
		message, err := r.readLogin(&r.server)
		if err != nil {
			return err
		}
		switch {
		case len(message) == 0:
			return r.server.malformed()
		case message[0] == mysql.OK_HEADER:
			return x.grant(message)
		case message[0] == mysql.ERR_HEADER:
			r.client.write(message, nil)
			return ErrRefused
		}
		if err := x.step(message); err != nil {
			return err
		}
	}
}

// holdsSecret allows for plugins that send an empty password as one NUL.
func holdsSecret(answer []byte) bool { return len(answer) > 1 }

func (x *exchange) grant(message []byte) error {
	if denied := x.options.Admit(x.who, x.password); denied != nil {
		x.Fail(denied)
		return &Denial{denied}
	}
	ok, _ := x.parseOK(message)
	x.Identity, x.status, x.statusKnown = x.who, ok.Status, true
	x.client.write(message, nil)
	return nil
}

func (x *exchange) clientSecure() bool { return x.options.ClientSocket || x.client.TLS() != nil }
func (x *exchange) serverSecure() bool { return x.options.ServerSocket || x.options.ServerTLS != nil }

// step relays one message of the server's, and the client's answer if it calls for one.
func (x *exchange) step(message []byte) error {
	caching := x.who.plugin == mysql.AUTH_CACHING_SHA2_PASSWORD
	switch {
	case message[0] == authSwitch, message[0] == authNextFactor && x.has(mysql.MULTI_FACTOR_AUTHENTICATION):
		d := decoder{rest: message[1:]}
		x.who.plugin, x.switched = string(d.terminated()), true
		x.nonce = bytes.TrimSuffix(d.rest, []byte{0})
		if x.who.plugin == mysql.AUTH_SHA256_PASSWORD {
			// Unlike caching_sha2_password, this plugin does not trust a Unix socket.
			return x.bridge(message, sha256KeyRequest, x.client.TLS() != nil, x.options.ServerTLS != nil)
		}
	case caching && bytes.Equal(message, []byte{authMore, fastAuthDone}):
		x.client.write(message, nil)
		return nil
	case caching && bytes.Equal(message, []byte{authMore, fullAuthNeeded}):
		return x.bridge(message, cachingKeyRequest, x.clientSecure(), x.serverSecure())
	}
	answer, err := x.ask(message)
	if err == nil {
		x.server.write(answer, nil)
	}
	return err
}

func (x *exchange) ask(message []byte) ([]byte, error) {
	x.client.write(message, nil)
	answer, err := x.readLogin(&x.client)
	x.password = holdsSecret(answer)
	return answer, err
}

// bridge gets the password from the client to the server, after the server has asked for it.
func (x *exchange) bridge(prompt []byte, keyRequest byte, clientSecure, serverSecure bool) error {
	clientRequest := keyRequest
	// With no TLS on offer, MySQL's own client gives up here unless told to fetch the key, though
	// it would have had TLS from the server. As a sha256_password client it fetches the key unasked.
	if !clientSecure && x.options.ClientTLS == nil && x.who.driver == "libmysql" && !x.switched {
		prompt = fmt.Appendf([]byte{authSwitch}, "%s\x00%s\x00", mysql.AUTH_SHA256_PASSWORD, x.nonce)
		clientRequest = sha256KeyRequest
	}
	answer, err := x.ask(prompt)
	if err != nil {
		return err
	}
	asksForKey := bytes.Equal(answer, []byte{clientRequest})
	switch {
	case asksForKey && !serverSecure:
		// The server answers with its own key, so the password crosses the proxy sealed.
		x.server.write([]byte{keyRequest}, nil)
		return nil
	case asksForKey:
		answer, err = x.unseal()
		if err != nil {
			return err
		}
	case !x.password || clientSecure == serverSecure:
	case clientSecure:
		answer, err = x.seal(answer, keyRequest)
		if err != nil {
			return err
		}
	default:
		return x.deny(mysql.ER_ACCESS_DENIED_ERROR, "28000", "the password is sealed with the server's own RSA key, which the server "+
			"does not take on a secure connection: connect with TLS (the listener's tls_cert), or let the client fetch the key")
	}
	x.server.write(answer, nil)
	clear(answer)
	return nil
}

var proxyKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// unseal gives the client the proxy's own key, and returns the password with its closing NUL.
func (x *exchange) unseal() (password []byte, err error) {
	var key *rsa.PrivateKey
	var public []byte
	x.link.OffloadLogin(func() {
		key, err = proxyKey()
		if err == nil {
			public, err = x509.MarshalPKIXPublicKey(&key.PublicKey)
		}
	})
	if err != nil {
		return nil, err
	}
	sealed, err := x.ask(append([]byte{authMore}, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})...))
	if err != nil {
		return nil, err
	}
	x.link.OffloadLogin(func() { password, err = rsa.DecryptOAEP(sha1.New(), nil, key, sealed, nil) })
	if err != nil || len(x.nonce) == 0 {
		return nil, x.deny(mysql.ER_ACCESS_DENIED_ERROR, "28000", "the password is not sealed with the key that the proxy sent")
	}
	for i := range password {
		password[i] ^= x.nonce[i%len(x.nonce)]
	}
	x.password = holdsSecret(password)
	return password, nil
}

// seal fetches the server's key, and returns the password under it.
func (x *exchange) seal(password []byte, keyRequest byte) ([]byte, error) {
	defer clear(password)
	x.server.write([]byte{keyRequest}, nil)
	message, err := x.readLogin(&x.server)
	if err != nil {
		return nil, err
	}
	var parsed any
	if block, _ := pem.Decode(bytes.TrimPrefix(message, []byte{authMore})); block != nil {
		parsed, _ = x509.ParsePKIXPublicKey(block.Bytes) // A failure leaves nil, which the next line catches.
	}
	key, ok := parsed.(*rsa.PublicKey)
	if !ok || len(x.nonce) == 0 {
		return nil, &wire.Error{Side: wire.Server, Err: errors.New("it has no RSA key to seal a password with: set upstream_tls")}
	}
	for i := range password {
		password[i] ^= x.nonce[i%len(x.nonce)]
	}
	var sealed []byte
	x.link.OffloadLogin(func() { sealed, err = rsa.EncryptOAEP(sha1.New(), rand.Reader, key, password, nil) })
	if err != nil {
		return nil, x.deny(mysql.ER_ACCESS_DENIED_ERROR, "28000", "the password is too long for the server's RSA key: set upstream_tls")
	}
	return sealed, nil
}
