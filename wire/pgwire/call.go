package pgwire

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgproto3/v2"
)

// privateName names the proxy's own statement and portal. The unnamed ones are the client's.
const privateName = "fenceproxy"

// A Call is a statement of the proxy's own.
type Call struct {
	SQL  string
	Args []string
	// Bind, in place of Args, is the body of a client's Bind whose parameters the statement takes, as these Types.
	Bind  []byte
	Types []uint32
}

// Call runs a statement within the open batch: it ends no transaction, and leaves the client's statements and portals alone.
func (r *Relay) Call(call Call, request *Request) error {
	bind := new(pgproto3.Bind)
	if call.Bind != nil {
		if err := bind.Decode(call.Bind); err != nil {
			return violation("a Bind message is malformed")
		}
	}
	for _, arg := range call.Args {
		bind.Parameters = append(bind.Parameters, append([]byte{}, arg...))
	}
	bind.DestinationPortal, bind.PreparedStatement, bind.ResultFormatCodes = privateName, privateName, nil
	closePortal := &pgproto3.Close{ObjectType: 'P', Name: privateName}
	return r.private(request, &pgproto3.Parse{Name: privateName, Query: call.SQL, ParameterOIDs: call.Types},
		closePortal, bind, &pgproto3.Execute{Portal: privateName}, closePortal)
}

// Declared returns the parameter types at the end of a Parse message, from the text's terminator on.
func Declared(tail []byte) (types []uint32) {
	for oid := range slices.Chunk(tail[min(3, len(tail)):], 4) {
		if len(oid) == 4 {
			types = append(types, binary.BigEndian.Uint32(oid))
		}
	}
	return types
}

// Try has the server parse and describe a text, and keeps no statement of it.
func (r *Relay) Try(sql string, types []uint32, request *Request) error {
	return r.private(request, &pgproto3.Parse{Name: privateName, Query: sql, ParameterOIDs: types}, &pgproto3.Describe{ObjectType: 'S', Name: privateName})
}

// DescribeStatement describes one of the client's prepared statements.
func (r *Relay) DescribeStatement(name string, request *Request) error {
	return r.sendAll(request, &pgproto3.Describe{ObjectType: 'S', Name: name})
}

// ReplaceStatement gives one of the client's prepared statements a new text.
func (r *Relay) ReplaceStatement(name, sql string, types []uint32, request *Request) error {
	return r.sendAll(request, &pgproto3.Close{ObjectType: 'S', Name: name}, &pgproto3.Parse{Name: name, Query: sql, ParameterOIDs: types})
}

// CloseStatement closes one of the client's prepared statements.
func (r *Relay) CloseStatement(name string, request *Request) error {
	return r.sendAll(request, &pgproto3.Close{ObjectType: 'S', Name: name})
}

// ClosePortal closes one of the client's portals.
func (r *Relay) ClosePortal(name string, request *Request) error {
	return r.sendAll(request, &pgproto3.Close{ObjectType: 'P', Name: name})
}

// private closes the proxy's statement before as well as after, since an error skips the second Close.
func (r *Relay) private(request *Request, messages ...pgproto3.Message) error {
	closing := []pgproto3.Message{&pgproto3.Close{ObjectType: 'S', Name: privateName}}
	return r.sendAll(request, slices.Concat(closing, messages, closing)...)
}

func (r *Relay) sendAll(request *Request, messages ...pgproto3.Message) error {
	var buffer []byte
	for _, m := range messages {
		var err error
		buffer, err = encode(buffer[:0], m)
		if err != nil {
			return err
		}
		if err := r.Send(Type(buffer[0]), buffer[headerSize:], request); err != nil {
			return err
		}
	}
	return nil
}
