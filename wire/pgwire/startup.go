package pgwire

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/wire"
)

// The codes that a first packet can carry. A protocol version is major<<16 | minor.
const (
	newestVersion = 3<<16 | 2
	cancelCode    = 1234<<16 | 5678
	sslCode       = 1234<<16 | 5679
	gssCode       = 1234<<16 | 5680

	tlsHandshake = 0x16
	alpn         = "postgresql"
	// extensionPrefix starts a startup parameter that changes the protocol itself.
	extensionPrefix = "_pq_."
)

// A Startup is a client's first packet, after any request for encryption.
type Startup struct {
	// Cancel is set for a cancel request, which has no parameters.
	Cancel bool

	packet   []byte   // for the server, with what the proxy cannot follow taken out
	version  uint32   // as the client asked
	declined []string // protocol extensions
}

// Parameter returns a startup parameter, such as user or database. Of two with
// one name the last counts, as on the server.
func (s *Startup) Parameter(name string) (value string) {
	if s.Cancel {
		return ""
	}
	// parseStartup has checked that these are pairs, and then an empty name.
	fields := strings.Split(string(s.packet[8:]), "\x00")
	for i := 0; fields[i] != ""; i += 2 {
		if fields[i] == name {
			value = fields[i+1]
		}
	}
	return strings.Clone(value)
}

// User returns the login name as the server will take it.
func (s *Startup) User() string {
	user := s.Parameter("user")
	return user[:min(len(user), maxName)]
}

// ReadStartup reads up to the startup packet or cancel request, of at most limit
// bytes. It starts TLS if the client asks and config is not nil, and declines GSS encryption.
func ReadStartup(client *wire.Conn, config *tls.Config, limit int) (*Startup, error) {
	first, err := client.Peek(1)
	if err != nil {
		return nil, err
	}
	if first[0] == tlsHandshake {
		if err := startDirectTLS(client, config); err != nil {
			return nil, err
		}
	}
	var asked []uint32
	for {
		packet, err := readPacket(client, limit)
		if err != nil {
			return nil, err
		}
		code := binary.BigEndian.Uint32(packet[4:])
		switch {
		case code != sslCode && code != gssCode:
			return parseStartup(packet)
		case slices.Contains(asked, code):
			return nil, violation("the client asked twice for encryption")
		case code == sslCode && config != nil && client.TLS() == nil:
			client.WriteString("S")
			if err := client.StartTLS(withALPN(config)); err != nil {
				return nil, err
			}
		default:
			client.WriteString("N")
		}
		asked = append(asked, code)
	}
}

func withALPN(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.NextProtos = []string{alpn}
	return config
}

func startDirectTLS(client *wire.Conn, config *tls.Config) error {
	if config == nil {
		return errors.New("the client began with TLS, and the listener has no tls_cert")
	}
	if err := client.StartTLS(withALPN(config)); err != nil {
		return err
	}
	if client.TLS().NegotiatedProtocol != alpn {
		return violation("a direct TLS connection must ask for the ALPN protocol %q", alpn)
	}
	return nil
}

func readPacket(client *wire.Conn, limit int) ([]byte, error) {
	p, err := client.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(p))
	switch {
	case size < 8:
		return nil, violation("the startup packet has the length %d", size)
	case size > int64(limit):
		return nil, violation("the startup packet is longer than limits.startup_packet (%d bytes)", limit)
	default:
		return client.AppendN(nil, int(size))
	}
}

func parseStartup(packet []byte) (*Startup, error) {
	s := &Startup{version: binary.BigEndian.Uint32(packet[4:])}
	if s.version == cancelCode {
		// The key is the server's own, so any copy of the proxy can pass it on.
		return &Startup{Cancel: true, packet: packet}, nil
	}
	if s.version>>16 != 3 {
		return nil, &Fatal{Code: FeatureNotSupported, Message: fmt.Sprintf(
			"unsupported frontend protocol %d.%d: fenceproxy supports 3.0 to 3.2", s.version>>16, s.version&0xffff)}
	}
	s.packet = binary.BigEndian.AppendUint32(make([]byte, 4, len(packet)), min(s.version, newestVersion))
	for rest := packet[8:]; len(rest) != 1 || rest[0] != 0; {
		name, tail, err := CutString(rest)
		if err != nil || len(name) == 0 {
			return nil, violation("the startup packet is malformed")
		}
		_, tail, err = CutString(tail)
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(string(name), extensionPrefix) {
			s.declined = append(s.declined, string(name))
		} else {
			s.packet = append(s.packet, rest[:len(rest)-len(tail)]...)
		}
		rest = tail
	}
	s.packet = append(s.packet, 0)
	binary.BigEndian.PutUint32(s.packet, uint32(len(s.packet)))
	return s, nil
}

// Connect dials the server, starts TLS if config is not nil, and passes the packet on.
// For a cancel request it then waits until the server has acted on it.
func (s *Startup) Connect(ctx context.Context, link *wire.Link, address string, config *tls.Config) error {
	if err := link.Dial(ctx, address); err != nil {
		return err
	}
	server := link.Server
	if config != nil {
		server.Write(binary.BigEndian.AppendUint32([]byte{0, 0, 0, 8}, sslCode))
		answer, err := server.Peek(1)
		if err != nil {
			return err
		}
		if answer[0] != 'S' {
			return &wire.Error{Side: wire.Server, Err: errors.New(`it does not offer TLS; turn on its ssl, or set upstream_tls = "off"`)}
		}
		server.Discard(1)
		if err := server.StartTLS(withALPN(config)); err != nil {
			return err
		}
	}
	server.Write(s.packet)
	if !s.Cancel {
		return nil
	}
	// The server closes the connection once it has acted on the request.
	_, err := server.Peek(1)
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return nil
}

// negotiation returns the NegotiateProtocolVersion that the client is owed, or
// nil. fromServer is the body of the server's own, or nil.
func (s *Startup) negotiation(fromServer []byte) []byte {
	version := min(s.version, newestVersion)
	if len(fromServer) >= 4 {
		version = binary.BigEndian.Uint32(fromServer)
	} else if version == s.version && len(s.declined) == 0 {
		return nil
	}
	body := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, version), uint32(len(s.declined)))
	for _, name := range s.declined {
		body = append(append(body, name...), 0)
	}
	return append(appendHeader(nil, negotiateVersion, len(body)), body...)
}
