package mysqlwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// followed is the capabilities that the relay can frame messages under. The rest are masked:
// compression, optional result metadata, and whatever later servers add.
const followed = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_LONG_FLAG |
	mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_NO_SCHEMA | mysql.CLIENT_ODBC | mysql.CLIENT_LOCAL_FILES |
	mysql.CLIENT_IGNORE_SPACE | mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_INTERACTIVE | mysql.CLIENT_IGNORE_SIGPIPE |
	mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_RESERVED | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_MULTI_STATEMENTS |
	mysql.CLIENT_MULTI_RESULTS | mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_PLUGIN_AUTH | mysql.CLIENT_CONNECT_ATTRS |
	mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA | mysql.CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS | mysql.CLIENT_SESSION_TRACK |
	mysql.CLIENT_DEPRECATE_EOF | mysql.CLIENT_QUERY_ATTRIBUTES | mysql.MULTI_FACTOR_AUTHENTICATION |
	mysql.CLIENT_REMEMBER_OPTIONS

// MariaDB has more capabilities, in bytes that MySQL leaves zero. Progress reports, COM_MULTI
// and a result for each row of a bulk execute are masked.
const (
	mariaBulk          = 1 << 2
	mariaTypeMetadata  = 1 << 3
	mariaCachedColumns = 1 << 4
	mariaFollowed      = mariaBulk | mariaTypeMetadata | mariaCachedColumns
)

const (
	protocolVersion = 10
	// responseHead is the fixed start of a handshake response, which alone is a request for TLS.
	responseHead = 32
)

// A Product is what a server's greeting says that it is.
type Product struct {
	// MariaDB comes from the capabilities, since MariaDB can be started with any version string.
	// From 10.2 on it clears the lowest bit, which MySQL always sets.
	MariaDB bool
	// Version is the greeting's version string, without the "5.5.5-" that MariaDB 10 puts before its own.
	Version string
}

// A greeting is the server's first message.
type greeting struct {
	payload      []byte
	version      string
	capabilities uint32
	nonce        []byte
	lowAt        int // where the capabilities' low half is
}

func parseGreeting(payload []byte) (*greeting, error) {
	d := decoder{rest: payload}
	if d.fixed(1) != protocolVersion {
		return nil, errors.New("it does not speak the MySQL protocol")
	}
	g := &greeting{payload: payload, version: string(d.terminated())}
	d.bytes(4) // connection id
	g.nonce = slices.Clone(d.bytes(8))
	d.bytes(1)
	g.lowAt = len(payload) - len(d.rest)
	low := d.fixed(2)
	d.bytes(3) // character set and status
	g.capabilities = uint32(low | d.fixed(2)<<16)
	d.bytes(11) // the nonce's length, and MariaDB's capabilities
	g.nonce = append(g.nonce, d.bytes(12)...)
	if d.bad || g.capabilities&mysql.CLIENT_PROTOCOL_41 == 0 {
		return nil, errors.New("its greeting is malformed, or older than protocol 4.1")
	}
	return g, nil
}

func (g *greeting) product() Product {
	if g.capabilities&mysql.CLIENT_LONG_PASSWORD != 0 {
		return Product{Version: g.version}
	}
	return Product{MariaDB: true, Version: strings.TrimPrefix(g.version, "5.5.5-")}
}

// offer returns the greeting with only these capabilities in it.
func (g *greeting) offer(capabilities uint32) []byte {
	p := slices.Clone(g.payload)
	binary.LittleEndian.PutUint16(p[g.lowAt:], uint16(capabilities))
	binary.LittleEndian.PutUint16(p[g.lowAt+5:], uint16(capabilities>>16))
	maskMariaDB(p[g.lowAt+14:])
	return p
}

func maskMariaDB(field []byte) {
	binary.LittleEndian.PutUint32(field, binary.LittleEndian.Uint32(field)&mariaFollowed)
}

// An Identity is who a client says it is.
type Identity struct {
	User, Database string
	// Application is the program_name attribute or, failing that, the driver's name.
	Application string

	driver string
	plugin string
	proof  []byte
}

// parseResponse decodes what follows the fixed start of a handshake response.
func parseResponse(rest []byte, capabilities uint32) (Identity, bool) {
	d := decoder{rest: rest}
	id := Identity{User: string(d.terminated())}
	switch {
	case capabilities&mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA != 0:
		id.proof = d.counted()
	case capabilities&mysql.CLIENT_SECURE_CONNECTION != 0:
		id.proof = d.bytes(d.fixed(1))
	default:
		id.proof = d.terminated()
	}
	if capabilities&mysql.CLIENT_CONNECT_WITH_DB != 0 {
		id.Database = string(d.terminated())
	}
	ok := !d.bad
	id.parseTail(&d, capabilities)
	return id, ok
}

func parseChangeUser(payload []byte, capabilities uint32) (Identity, bool) {
	d := decoder{rest: payload}
	d.bytes(1)
	id := Identity{User: string(d.terminated())}
	if capabilities&mysql.CLIENT_SECURE_CONNECTION != 0 {
		id.proof = d.bytes(d.fixed(1))
	} else {
		id.proof = d.terminated()
	}
	id.Database = string(d.terminated())
	ok := !d.bad
	d.bytes(2) // character set
	id.parseTail(&d, capabilities)
	return id, ok
}

// parseTail reads the fields that clients may leave out.
func (id *Identity) parseTail(d *decoder, capabilities uint32) {
	// The server takes a name in quotes for the name inside, and so must the policy.
	n := len(id.User)
	if n > 1 && id.User[0] == '\'' && id.User[n-1] == '\'' {
		id.User = id.User[1 : n-1]
	}
	if capabilities&mysql.CLIENT_PLUGIN_AUTH != 0 {
		id.plugin = string(d.terminated())
	}
	const longest = 100
	for attributes := (decoder{rest: d.counted()}); len(attributes.rest) > 0; {
		name, value := attributes.counted(), attributes.counted()
		value = bytes.ToValidUTF8(value[:min(len(value), longest)], nil)
		switch string(name) {
		case "program_name":
			id.Application = string(value)
		case "_client_name":
			id.driver = string(value)
		}
	}
	if id.Application == "" {
		id.Application = id.driver
	}
}
