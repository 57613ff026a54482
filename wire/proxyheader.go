package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"strconv"
	"strings"
)

// The PROXY protocol, as HAProxy specifies it: a line of text in version 1, and
// a fixed signature with a length in version 2.
const (
	proxyV1       = "PROXY "
	proxyV1Max    = 107
	proxyV2       = "\r\n\r\n\x00\r\nQUIT\n"
	proxyV2Prefix = len(proxyV2) + 4
)

var (
	errNoProxyHeader  = errors.New("no PROXY header came from a peer listed in proxy_protocol")
	errBadProxyHeader = errors.New("malformed PROXY header")
)

// ReadProxyHeader consumes a PROXY protocol header of version 1 or 2, and
// returns the client's address. That is the zero value where the header names
// none, as in a health check.
func (c *Conn) ReadProxyHeader() (netip.AddrPort, error) {
	for need := 1; ; {
		p, err := c.Peek(need)
		if err != nil {
			return netip.AddrPort{}, err
		}
		source, size, err := decodeProxyHeader(p)
		if err != nil {
			return netip.AddrPort{}, err
		}
		if size > 0 {
			return source, c.CopyN(io.Discard, size)
		}
		need = len(p) + 1
	}
}

// decodeProxyHeader returns the header's size, or 0 if it needs more of it.
// The size may reach past p, over extensions that are of no use here.
func decodeProxyHeader(p []byte) (source netip.AddrPort, size int, err error) {
	mayStart := func(signature string) bool {
		n := min(len(p), len(signature))
		return string(p[:n]) == signature[:n]
	}
	switch {
	case mayStart(proxyV1):
		return decodeProxyV1(p)
	case mayStart(proxyV2):
		return decodeProxyV2(p)
	}
	return source, 0, errNoProxyHeader
}

func decodeProxyV1(p []byte) (source netip.AddrPort, size int, err error) {
	line, _, whole := bytes.Cut(p[:min(len(p), proxyV1Max)], []byte("\r\n"))
	if !whole {
		if len(p) >= proxyV1Max {
			err = errBadProxyHeader
		}
		return source, 0, err
	}
	words := strings.Split(string(line), " ")
	if words[1] == "UNKNOWN" {
		return source, len(line) + 2, nil
	}
	if len(words) != 6 {
		return source, 0, errBadProxyHeader
	}
	addr, addrErr := netip.ParseAddr(words[2])
	port, portErr := strconv.ParseUint(words[4], 10, 16)
	family := "TCP6"
	if addr.Is4() {
		family = "TCP4"
	}
	if addrErr != nil || portErr != nil || words[1] != family || addr.Zone() != "" {
		return source, 0, errBadProxyHeader
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(port)), len(line) + 2, nil
}

func decodeProxyV2(p []byte) (source netip.AddrPort, size int, err error) {
	const (
		local, proxied = 0x20, 0x21 // the version and the command
		tcp4, tcp6     = 0x11, 0x21 // the family and the transport
	)
	if len(p) < proxyV2Prefix {
		return source, 0, nil
	}
	command, family, body := p[12], p[13], p[proxyV2Prefix:]
	length := int(binary.BigEndian.Uint16(p[14:]))
	var width int
	switch {
	case command != local && command != proxied:
		return source, 0, errBadProxyHeader
	case command == proxied && family == tcp4:
		width = 4
	case command == proxied && family == tcp6:
		width = 16
	default:
		return source, proxyV2Prefix + length, nil
	}
	addresses := 2*width + 4 // The source's and the destination's, each with a port.
	if length < addresses {
		return source, 0, errBadProxyHeader
	}
	if len(body) < addresses {
		return source, 0, nil
	}
	addr, _ := netip.AddrFromSlice(body[:width])
	return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(body[2*width:])), proxyV2Prefix + length, nil
}
