package mysqlwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

// A rig runs relays between two scripted peers.
type rig struct {
	listener net.Listener
	driver   wire.Driver
}

func newRig(t testing.TB) *rig {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	driver, err := wire.NewDriver()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close(); driver.Close() })
	return &rig{listener, driver}
}

// run has each peer send its bytes and hang up, and returns what the client got.
func (g *rig) run(t testing.TB, fromClient, fromServer []byte, before, task func(*Relay) error) ([]byte, error) {
	must := func(conn net.Conn, err error) net.Conn {
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}
	play := func(conn net.Conn, data []byte) <-chan []byte {
		got := make(chan []byte, 1)
		written := make(chan struct{}) // the relay may hang up first, and must still get every byte
		go func() { _, _ = conn.Write(data); _ = conn.(*net.UnixConn).CloseWrite(); close(written) }()
		go func() { all, _ := io.ReadAll(conn); <-written; _ = conn.Close(); got <- all }()
		return got
	}
	address := g.listener.Addr().String()
	toClient := play(must(net.Dial("unix", address)), fromClient)
	link := wire.NewLink(must(g.listener.Accept()), g.driver)
	if err := link.Dial(t.Context(), address); err != nil {
		t.Fatal(err)
	}
	play(must(g.listener.Accept()), fromServer)
	relay := NewRelay(link)
	err := before(relay)
	if err == nil {
		err = link.Run(func() error { return task(relay) })
	}
	link.Close()
	if p, ok := errors.AsType[*wire.PanicError](err); ok {
		t.Fatalf("%v\n%s", p, p.Stack)
	}
	return <-toClient, err
}

func packets(payloads ...string) (stream []byte) {
	for i, payload := range payloads {
		stream = append(binary.LittleEndian.AppendUint32(stream, uint32(len(payload))|uint32(i)<<24), payload...)
	}
	return stream
}

func with(capabilities uint32) func(*Relay) error {
	return func(r *Relay) error { r.capabilities = capabilities; return nil }
}

const (
	okPacket  = "\x00\x01\x00\x02\x00\x00\x00"
	eofPacket = "\xfe\x00\x00\x02\x00"
	hello     = "\x0a8.4.2\x00\x01\x00\x00\x00abcdefgh\x00\xff\xff\x2d\x02\x00\xff\xff\x15\x00\x00\x00\x00\x00\x00\xff\x00\x00\x00ijklmnopqrst\x00"
)

// FuzzReply checks that streaming a reply and holding it take the same messages, and give the client the same ones.
func FuzzReply(f *testing.F) {
	f.Add(packets("\x01", "column", eofPacket, "\x01a", "\xfb", "\xfe\x00\x00\x0a\x00", okPacket), uint8(Results), false)
	f.Add(packets("\x01", "column", "\x01a", "\xff\x26\x04#23000no"), uint8(Results), true)
	f.Add(packets("\x00\x01\x00\x00\x00\x01\x00\x01\x00\x00\x00\x00", "param", eofPacket, "column", eofPacket), uint8(Prepared), false)
	const runsStatement = 0x80
	f.Add(packets("\x01\x00", eofPacket, "\x00\x00a", eofPacket), uint8(runsStatement), false)
	f.Add(packets("\x01\x01", "new", "\xfe\x00\x00\x0a\x00\x00\x00", "\x01\x00", "\xfe\x00\x00\x02\x00\x00\x00"), uint8(runsStatement), true)
	g := newRig(f)
	f.Fuzz(func(t *testing.T, stream []byte, kind uint8, deprecateEOF bool) {
		shape := []Shape{Results, Prepared}[kind%2]
		before := func(r *Relay) error {
			if kind&runsStatement != 0 {
				r.running = &Statement{columns: [][]byte{[]byte("column")}}
			}
			return with(map[bool]uint32{true: mysql.CLIENT_DEPRECATE_EOF}[deprecateEOF])(r)
		}
		var seqs [2]byte
		_, failed := g.run(t, nil, stream, before, func(r *Relay) error {
			_, err := r.Forward(shape)
			seqs[0] = r.client.seq
			return err
		})
		_, err := g.run(t, nil, stream, before, func(r *Relay) error {
			reply, err := r.Hold(shape, 1<<20)
			if err == nil {
				_, _ = reply.Rows(), reply.Value(true)
				r.Deliver(reply)
			}
			seqs[1] = r.client.seq
			return err
		})
		if err == nil && (failed != nil || seqs[0] != seqs[1]) {
			t.Errorf("streamed %d packets (%v), and held %d", seqs[0], failed, seqs[1])
		}
	})
}

func FuzzLogin(f *testing.F) {
	response := "\x00\x82\x38\x00" + string(make([]byte, 28)) + "app\x00\x02abcaching_sha2_password\x00\x16\x0c_client_name\x08libmysql"
	f.Add(packets(response, "password\x00"), packets(hello, "\x01\x04", okPacket), true)
	f.Add(packets(response, "ab"), packets(hello, "\xfemysql_native_password\x00nonce\x00", okPacket), false)
	g := newRig(f)
	f.Fuzz(func(t *testing.T, fromClient, fromServer []byte, socket bool) {
		admitted := false
		login := func(r *Relay) error {
			return r.Login(Options{MaxPacket: 1 << 10, ClientSocket: socket, Admit: func(Identity, bool) *Error { admitted = true; return nil }})
		}
		_, err := g.run(t, fromClient, fromServer, login, func(r *Relay) error {
			if r.capabilities&^followed != 0 {
				t.Errorf("capabilities %#x were agreed", r.capabilities)
			}
			return nil
		})
		if err == nil && !admitted {
			t.Error("a login was granted unasked")
		}
		parseChangeUser(fromClient, followed)
	})
}

// FuzzArguments checks that what the proxy sends for an execution decodes to the values that the client bound.
func FuzzArguments(f *testing.F) {
	f.Add([]byte("\x17\x01\x00\x00\x00\x00\x01\x00\x00\x00\x02\x01\x01\x00\xfe\x00\x07"), uint8(2), false)
	f.Add([]byte("\x17\x01\x00\x00\x00\x08\x01\x00\x00\x00\x02\x00\x01\x01\x00\x00\xfe\x00\x01k\x07\x01v"), uint8(1), true)
	f.Add([]byte("\xfa\x01\x00\x00\x00\x80\x00\x01\x00\x00\x07\x02"), uint8(1), false)
	f.Fuzz(func(t *testing.T, command []byte, params uint8, named bool) {
		if len(command) == 0 {
			return
		}
		r := &Relay{capabilities: map[bool]uint32{true: mysql.CLIENT_QUERY_ATTRIBUTES}[named]}
		if head, text, ok := r.QueryText(command); ok && len(head)+len(text) != len(command) {
			t.Fatal("a query has lost bytes")
		}
		bound, again := Arguments{Params: int(params)}, Arguments{Params: int(params)}
		bound.AddLongData(command)
		if !r.Bind(&bound, command) || bound.Sets() == 0 {
			return
		}
		for param := range bound.Params {
			if literal := bound.Literal(0, param, "utf8mb4"); !wholeLiteral.MatchString(literal) {
				t.Fatalf("%q is not one literal", literal)
			}
		}
		again.long = bound.long
		same := func(a, b []argument) bool {
			return slices.EqualFunc(a, b, func(a, b argument) bool { return a.indicator == b.indicator && bytes.Equal(a.data, b.data) })
		}
		sent := append(bound.appendHead(nil, 1, bound.types, bound.nulls), bound.data...)
		if !r.Bind(&again, sent) || again.Sets() == 0 || !slices.EqualFunc(bound.sets, again.sets, same) {
			t.Errorf("%q was sent as %q", command, sent)
		}
	})
}

func TestRelayingDoesNotAllocate(t *testing.T) {
	const rounds = 100
	query, result := packets("\x03SELECT 1"), packets("\x01", "column", eofPacket, "\x011", eofPacket)
	// The client has one more command to send, or it would be taken for gone.
	got, err := newRig(t).run(t, bytes.Repeat(query, rounds+2), bytes.Repeat(result, rounds+1), with(0), func(r *Relay) (err error) {
		allocations := testing.AllocsPerRun(rounds, func() {
			var command []byte
			command, _, err = r.Next(wire.Window)
			if err == nil {
				r.Send(command, nil)
				_, err = r.Forward(Results)
			}
		})
		if allocations > 0 {
			t.Errorf("%v allocations for each query", allocations)
		}
		return err
	})
	if err != nil || len(got) != len(result)*(rounds+1) {
		t.Errorf("the client got %d bytes, %v", len(got), err)
	}
}
